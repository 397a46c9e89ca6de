//! The metrics and the health of any controller, and their HTTP server.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::RwLock;
use prometheus_client::{
    collector::Collector,
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use vmdriver::process::metrics::Monitored;

pub struct Telemetry {
    registry: RwLock<Registry>,
    leader: Gauge,
    reconcile_errors: Family<[(&'static str, String); 1], Counter>,
    reaches_lease: AtomicBool,
    caches_filled: AtomicBool,
}

impl Telemetry {
    /// Every metric's name begins with `prefix`.
    pub fn new(prefix: &str) -> Arc<Self> {
        let (leader, reconcile_errors) = (Gauge::default(), Family::default());
        let mut registry = Registry::with_prefix(prefix);
        registry.register("leader", "1 while this process holds the Lease", leader.clone());
        let help = "Reconciles that failed on the API server, conflicts aside";
        registry.register("reconcile_errors", help, reconcile_errors.clone());
        Arc::new(Self {
            registry: RwLock::new(registry),
            leader,
            reconcile_errors,
            reaches_lease: AtomicBool::new(false),
            caches_filled: AtomicBool::new(false),
        })
    }

    /// Adds a controller's own metrics.
    pub fn add(&self, collector: impl Collector) {
        self.registry.write().register_collector(Box::new(collector));
    }

    pub fn note_caches_filled(&self) {
        self.caches_filled.store(true, Relaxed);
    }

    pub(super) fn note_lease(&self, reached: bool, leads: bool) {
        self.reaches_lease.store(reached, Relaxed);
        self.leader.set(leads.into());
    }

    pub(super) fn reconcile_errors(&self, kind: &str) -> Counter {
        self.reconcile_errors.get_or_create_owned(&[("kind", kind.to_owned())])
    }

    /// The metrics in Prometheus's text format.
    pub fn scrape(&self) -> Result<String, std::fmt::Error> {
        let mut body = String::new();
        text::encode(&mut body, &self.registry.read()).map(|()| body)
    }
}

impl Monitored for Telemetry {
    fn scrape(&self) -> Result<String, std::fmt::Error> {
        Telemetry::scrape(self)
    }

    fn health(&self) -> Result<(), String> {
        Ok(())
    }

    fn readiness(&self) -> Result<(), String> {
        if !self.reaches_lease.load(Relaxed) {
            Err("cannot reach the Lease".to_owned())
        } else if self.leader.get() == 1 && !self.caches_filled.load(Relaxed) {
            Err("leading, but not all objects have been listed".to_owned())
        } else {
            Ok(())
        }
    }
}
