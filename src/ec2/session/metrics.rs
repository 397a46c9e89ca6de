//! Metrics of the driver's requests to AWS. Every label comes from a fixed set.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{Error, Reason, boot_log, ec2::action::Action};

const NOTICE_REASONS: [Reason; 4] = [
    Reason::SpotInterruptionAnnounced,
    Reason::RetirementScheduled,
    Reason::MaintenanceScheduled,
    Reason::StatusCheckFailed,
];

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Histograms = Family<Labels<1>, Histogram, fn() -> Histogram>;

#[derive(Clone)]
pub struct Metrics {
    calls: Family<Labels<2>, Counter>,
    throttled: Family<Labels<1>, Counter>,
    unclassified: Family<Labels<1>, Counter>,
    duration: Histograms,
    queue_wait: Histograms,
    batch_size: Histograms,
    clock_skew: Gauge,
    boot_findings: Family<Labels<1>, Counter>,
    notices: Family<Labels<1>, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.01, 2.0, 14));
        let sizes = || Histogram::new(exponential_buckets(1.0, 2.0, 11));
        Self {
            calls: Family::default(),
            throttled: Family::default(),
            unclassified: Family::default(),
            duration: Family::new_with_constructor(seconds),
            queue_wait: Family::new_with_constructor(seconds),
            batch_size: Family::new_with_constructor(sizes),
            clock_skew: Gauge::default(),
            boot_findings: from_zero(boot_log::boot_reasons()),
            notices: from_zero(NOTICE_REASONS),
        }
    }
}

/// Starts each counter at zero, since PromQL's `increase` misses a series that begins at 1.
fn from_zero(reasons: impl IntoIterator<Item = Reason>) -> Family<Labels<1>, Counter> {
    let family = Family::<Labels<1>, Counter>::default();
    for reason in reasons {
        family.get_or_create(&[("reason", reason.as_str())]).inc_by(0);
    }
    family
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let Self {
            calls,
            throttled,
            unclassified,
            duration,
            queue_wait,
            batch_size,
            clock_skew,
            boot_findings,
            notices,
        } = self.clone();
        let help = "Requests sent to EC2, by action and outcome: ok, error, throttled or no_answer";
        registry.register("cloud_calls", help, calls);
        let help = "Requests that EC2 throttled, by action";
        registry.register("cloud_throttled", help, throttled);
        let help = "Errors from EC2 that the driver has no rule for, by action";
        registry.register("unclassified_errors", help, unclassified);
        let help = "Time that EC2 took to answer, by action";
        registry.register("cloud_call_duration_seconds", help, duration);
        let help = "Time that a request waited for the driver's rate limit, by action";
        registry.register("queue_wait_seconds", help, queue_wait);
        let help = "Names, ids or VMs in one request, by action";
        registry.register("batch_size", help, batch_size);
        let help = "How far this host's clock is ahead of EC2's";
        registry.register("clock_skew_seconds", help, clock_skew);
        let help = "Causes that DiagnoseVm found on consoles, by reason";
        registry.register("boot_findings", help, boot_findings);
        let help = "AWS's notices for the VMs of watched clusters, by reason";
        registry.register("notices", help, notices);
    }

    pub(crate) fn boot_finding(&self, reason: Reason) {
        self.boot_findings.get_or_create(&[("reason", reason.as_str())]).inc();
    }

    pub(crate) fn notice(&self, reason: Reason) {
        self.notices.get_or_create(&[("reason", reason.as_str())]).inc();
    }

    pub(in crate::ec2) fn clock_skew(&self) -> Gauge {
        self.clock_skew.clone()
    }

    pub(in crate::ec2) fn sent(&self, action: Action, took: Duration, error: Option<&Error>) {
        let by_action = [("action", action.name())];
        let outcome = match error {
            None => "ok",
            Some(error) if error.is(Reason::Throttled) => {
                self.throttled.get_or_create(&by_action).inc();
                "throttled"
            }
            Some(error) if error.cloud().is_some() => "error",
            Some(_) => "no_answer",
        };
        if error.is_some_and(|error| error.is(Reason::Unclassified)) {
            self.unclassified.get_or_create(&by_action).inc();
        }
        self.calls.get_or_create(&[("action", action.name()), ("outcome", outcome)]).inc();
        self.duration.get_or_create(&by_action).observe(took.as_secs_f64());
    }

    pub(in crate::ec2) fn queued(&self, action: Action, waited: Duration) {
        self.queue_wait.get_or_create(&[("action", action.name())]).observe(waited.as_secs_f64());
    }

    pub(in crate::ec2) fn batched(&self, action: Action, keys: usize) {
        self.batch_size.get_or_create(&[("action", action.name())]).observe(keys as f64);
    }
}
