//! The driver's metrics and health.

use std::{fmt, time::Duration};

use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use tokio_util::sync::CancellationToken;

use crate::{ec2, process::metrics::Monitored};

/// In seconds. The range covers an immediate refusal, and a create that waits for its VM.
const BUCKETS: [f64; 13] =
    [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0];

/// Every value is a constant of the program, which bounds the number of series.
type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(super) struct Metrics {
    calls: Family<Labels<3>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    in_flight: Family<Labels<1>, Gauge>,
}

/// What the metrics server reports of the driver.
pub(super) struct Report {
    pub registry: Registry,
    pub draining: CancellationToken,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            calls: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            in_flight: Family::default(),
        }
    }
}

impl Metrics {
    pub fn in_flight(&self, rpc: &'static str) -> Gauge {
        self.in_flight.get_or_create_owned(&[("rpc", rpc)])
    }

    pub fn count_finished(&self, rpc: &'static str, code: &'static str, reason: &'static str) {
        self.in_flight(rpc).dec();
        self.calls.get_or_create(&[("rpc", rpc), ("code", code), ("reason", reason)]).inc();
    }

    pub fn observe_duration(&self, rpc: &'static str, duration: Duration) {
        self.durations.get_or_create(&[("rpc", rpc)]).observe(duration.as_secs_f64());
    }

    pub fn registry(&self, cloud: &ec2::Metrics) -> Registry {
        let mut registry = Registry::with_prefix("vmdriver");
        let help = "Calls that have ended, by rpc, code and reason";
        registry.register("calls", help, self.calls.clone());
        let help = "Time to answer a call that is not a watch, by rpc";
        registry.register("call_duration_seconds", help, self.durations.clone());
        let help = "Calls and watches under way, by rpc";
        registry.register("calls_in_flight", help, self.in_flight.clone());
        cloud.register(&mut registry);
        registry
    }
}

impl Monitored for Report {
    fn scrape(&self) -> Result<String, fmt::Error> {
        let mut body = String::new();
        text::encode(&mut body, &self.registry).map(|()| body)
    }

    /// Health never depends on the cloud: a driver with bad credentials must stay up to report them.
    fn health(&self) -> Result<(), &'static str> {
        if self.draining.is_cancelled() { Err("shutting down") } else { Ok(()) }
    }
}
