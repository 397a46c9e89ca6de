//! The metrics and the readiness that every controller has.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use prometheus_client::{
    collector::Collector,
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::time::Instant;
use vmdriver::process::metrics::Monitored;

/// How long a forbidden request keeps the controller unready. A failed reconcile is retried sooner.
const FORBIDDEN_FOR: Duration = Duration::from_secs(20);

pub struct Telemetry {
    registry: RwLock<Registry>,
    leader: Gauge,
    reconcile_errors: Family<[(&'static str, String); 1], Counter>,
    readiness: Mutex<Readiness>,
}

#[derive(Default)]
struct Readiness {
    reaches_lease: bool,
    caches_filled: bool,
    /// When a request was last forbidden.
    forbidden_at: Option<Instant>,
}

impl Telemetry {
    /// Every metric's name begins with `prefix`.
    pub fn new(prefix: &str) -> Arc<Self> {
        let (leader, reconcile_errors) = (Gauge::default(), Family::default());
        let mut registry = Registry::with_prefix(prefix);
        registry.register("leader", "1 while this process holds the Lease", leader.clone());
        let help = "Reconciles that failed on the API server, conflicts aside, by kind";
        registry.register("reconcile_errors", help, reconcile_errors.clone());
        let registry = RwLock::new(registry);
        Arc::new(Self { registry, leader, reconcile_errors, readiness: Mutex::default() })
    }

    /// Adds a controller's own metrics.
    pub fn add(&self, collector: Box<dyn Collector>) {
        self.registry.write().register_collector(collector);
    }

    pub fn note_caches_filled(&self) {
        self.readiness.lock().caches_filled = true;
    }

    pub(super) fn note_lease(&self, reached: bool, leads: bool) {
        self.readiness.lock().reaches_lease = reached;
        self.leader.set(leads.into());
    }

    /// Makes the controller unready for a while.
    pub(super) fn note_missing_permission(&self) {
        self.readiness.lock().forbidden_at = Some(Instant::now());
    }

    pub(super) fn reconcile_errors(&self, kind: &str) -> Counter {
        self.reconcile_errors.get_or_create_owned(&[("kind", kind.to_owned())])
    }

    /// The metrics in the OpenMetrics text format.
    pub fn scrape(&self) -> Result<String, fmt::Error> {
        let mut body = String::new();
        text::encode(&mut body, &self.registry.read()).map(|()| body)
    }
}

impl Monitored for Telemetry {
    fn scrape(&self) -> Result<String, fmt::Error> {
        Telemetry::scrape(self)
    }

    /// The process exits on any failure that a restart would cure, so while it runs it is healthy.
    fn health(&self) -> Result<(), &'static str> {
        Ok(())
    }

    /// A standby is ready too, or a rolling update would wait for it for ever.
    fn readiness(&self) -> Result<(), &'static str> {
        let readiness = self.readiness.lock();
        if !readiness.reaches_lease {
            Err("cannot reach the Lease")
        } else if readiness.forbidden_at.is_some_and(|at| at.elapsed() < FORBIDDEN_FOR) {
            Err("the API server forbids requests; the log says which")
        } else if self.leader.get() == 1 && !readiness.caches_filled {
            Err("leading, but not all objects have been listed")
        } else {
            Ok(())
        }
    }
}
