//! The metrics of one kind's machines. Gauges are read from the cache at each scrape, so they have no
//! series for what is gone.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{family::Family, gauge::Gauge, histogram::Histogram},
};
use vmdriver::{ControllerReason, status::MachineStatus};

use super::{
    details::VmDetails,
    lifecycle::{TAGS_UP_TO_DATE, VmOwner},
};
use crate::runtime::{
    cache::{Cache, Cached},
    clock::between,
};

/// From a prepared image to the default startup timeout, and beyond.
const JOIN_BUCKETS: [f64; 10] = [15.0, 30.0, 45.0, 60.0, 90.0, 120.0, 180.0, 300.0, 600.0, 1200.0];

/// The most series of machines by zone, type and market. A pool can allow hundreds of combinations.
const MAX_PLACEMENT_SERIES: usize = 1000;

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
        let [died_at_launch, findings, notices, tag_failures] =
            [(); 4].map(|()| Family::<Labels<2>, Gauge>::default());
        let mut placements = BTreeMap::<[String; 4], i64>::new();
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
                if let Some(condition) = status.condition(TAGS_UP_TO_DATE) {
                    tag_failures.get_or_create(&labels(&condition.reason)).inc();
                }
                if let VmDetails {
                    zone: Some(zone),
                    instance_type: Some(kind),
                    market: Some(market),
                    ..
                } = &status.details
                {
                    let placement = [&pool.1, zone, kind, market].map(String::clone);
                    *placements.entry(placement).or_default() += 1;
                }
            }
            let ready = ("ready", core.is_some_and(MachineStatus::is_ready).to_string());
            let code = ("code", failure.map(|it| it.code.clone()).unwrap_or_default());
            let retry = ("retry", failure.map(|it| format!("{:?}", it.retry)).unwrap_or_default());
            machines.get_or_create(&[pool, ready, code, reason, retry]).inc();
        }
        let help = "Machines, by pool, ready and reason, and by the code and retry of any failure";
        encode(encoder, "machines", help, &machines)?;
        let help = "Machines whose latest VM died before it ran, by pool and reason";
        encode(encoder, "machines_died_at_launch", help, &died_at_launch)?;
        let help = "Machines whose VM is not their first choice, by pool";
        encode(encoder, "machines_fell_back", help, &fell_back)?;
        let help = "Machines whose Node is overdue for a known cause, by pool and reason";
        encode(encoder, "machine_findings", help, &findings)?;
        let help = "AWS's current notices for the machines' VMs, by pool and reason";
        encode(encoder, "machine_notices", help, &notices)?;
        let help = "Machines whose change of tags fails, by pool and reason";
        encode(encoder, "machine_tag_failures", help, &tag_failures)?;
        let help = "Machines that have a VM, by pool, zone, instance_type and market";
        encode(encoder, "machine_vms", help, &placement_gauges(placements))?;
        let help = "Time from a launch to a Ready Node";
        encode(encoder, "node_join_seconds", help, &self.join_seconds)
    }
}

impl<K: Cached> fmt::Debug for MachineMetrics<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MachineMetrics").finish_non_exhaustive()
    }
}

/// A gauge for each of the most common placements, and one with the label values `other` for the rest.
fn placement_gauges(counts: BTreeMap<[String; 4], i64>) -> Family<Labels<4>, Gauge> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let gauges = Family::<Labels<4>, Gauge>::default();
    for (rank, (placement, count)) in counts.into_iter().enumerate() {
        let [pool, zone, kind, market] =
            if rank < MAX_PLACEMENT_SERIES { placement } else { ["other"; 4].map(str::to_owned) };
        let labels = [("pool", pool), ("zone", zone), ("instance_type", kind), ("market", market)];
        gauges.get_or_create(&labels).inc_by(count);
    }
    gauges
}

pub fn encode(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    metric: &impl EncodeMetric,
) -> fmt::Result {
    metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
}

#[cfg(test)]
mod tests {
    use prometheus_client::{encoding::text, registry::Registry};

    use super::*;

    #[test]
    fn the_rarest_placements_share_one_series() {
        let placement = |number: i64| [number.to_string(), "a".into(), "t".into(), "spot".into()];
        let counts = (1..=1003).map(|number| (placement(number), number)).collect();
        let (mut registry, mut scraped) = (Registry::default(), String::new());
        registry.register("vms", "", placement_gauges(counts));
        text::encode(&mut scraped, &registry).unwrap();
        assert_eq!(scraped.lines().filter(|line| line.starts_with("vms{")).count(), 1001);
        assert!(scraped.contains("market=\"other\"} 6\n"));
    }
}
