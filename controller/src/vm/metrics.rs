//! The metrics of one kind's machines. Gauges are read from the cache at each scrape, so they have no
//! series for what is gone.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{family::Family, gauge::Gauge, histogram::Histogram},
};
use vmdriver::{ControllerReason, status::MachineStatus};

use super::lifecycle::VmOwner;
use crate::runtime::{
    cache::{Cache, Cached},
    clock::between,
};

/// From a prepared image to the default startup timeout, and beyond.
const JOIN_BUCKETS: [f64; 10] = [15.0, 30.0, 45.0, 60.0, 90.0, 120.0, 180.0, 300.0, 600.0, 1200.0];

pub type Labels<const N: usize> = [(&'static str, String); N];

pub struct MachineMetrics<K: Cached> {
    machines: Cache<K>,
    /// Gives the value of a machine's `pool` label.
    pool_of: fn(&K) -> String,
    join_seconds: Histogram,
}

impl<K: Cached> MachineMetrics<K> {
    pub fn new(machines: Cache<K>, pool_of: fn(&K) -> String) -> Self {
        Self { machines, pool_of, join_seconds: Histogram::new(JOIN_BUCKETS) }
    }

    /// Counts the time that the machine took to join, if it has joined and its start is known.
    pub fn count_join(&self, status: &MachineStatus) {
        if !status.was_lost()
            && let Some((began, joined)) = status.provisioned_at.zip(status.joined_at)
        {
            self.join_seconds.observe(between(began, joined).as_secs_f64());
        }
    }
}

impl<K: Cached + VmOwner> Collector for MachineMetrics<K> {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let encoder = &mut encoder;
        let machines = Family::<Labels<5>, Gauge>::default();
        let fell_back = Family::<Labels<1>, Gauge>::default();
        let [died_at_launch, findings, notices] =
            [(); 3].map(|()| Family::<Labels<2>, Gauge>::default());
        for machine in self.machines.all() {
            let pool = ("pool", (self.pool_of)(&machine));
            let core = machine.vm_status().map(|status| &status.core);
            let failure = core.and_then(|status| status.last_failure.as_ref());
            let reason = machine.vm_status().and_then(|status| status.reason.clone());
            let reason =
                ("reason", reason.unwrap_or_else(|| ControllerReason::Creating.to_string()));
            if failure.is_some_and(|failure| failure.died_at_launch) {
                died_at_launch.get_or_create(&[pool.clone(), reason.clone()]).inc();
            }
            if let Some(status) = machine.vm_status() {
                let labels = |reason: &str| [pool.clone(), ("reason", reason.to_owned())];
                let has_fallen_back = !status.passed_over.is_empty();
                fell_back.get_or_create(std::array::from_ref(&pool)).inc_by(has_fallen_back.into());
                if let Some(finding) = &status.core.finding {
                    findings.get_or_create(&labels(&finding.reason)).inc();
                }
                for notice in &status.notices {
                    notices.get_or_create(&labels(&notice.reason)).inc();
                }
            }
            let ready = ("ready", core.is_some_and(MachineStatus::is_ready).to_string());
            let code = ("code", failure.map(|it| it.code.clone()).unwrap_or_default());
            let retry = ("retry", failure.map(|it| format!("{:?}", it.retry)).unwrap_or_default());
            machines.get_or_create(&[pool, ready, code, reason, retry]).inc();
        }
        encode(encoder, "machines", "Machines, by what their status says", &machines)?;
        let help = "Machines whose latest VM died before it ran";
        encode(encoder, "machines_died_at_launch", help, &died_at_launch)?;
        let help = "Machines whose VM is not their first choice";
        encode(encoder, "machines_fell_back", help, &fell_back)?;
        let help = "Machines whose Node is overdue for a known cause";
        encode(encoder, "machine_findings", help, &findings)?;
        encode(
            encoder,
            "machine_notices",
            "What AWS has announced of the machines' VMs",
            &notices,
        )?;
        let help = "Time from a launch to a Ready Node";
        encode(encoder, "node_join_seconds", help, &self.join_seconds)
    }
}

impl<K: Cached> fmt::Debug for MachineMetrics<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MachineMetrics").finish_non_exhaustive()
    }
}

pub fn encode(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    metric: &impl EncodeMetric,
) -> fmt::Result {
    metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
}
