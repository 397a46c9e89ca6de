//! The metrics and the health of any controller, and their HTTP server.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use parking_lot::RwLock;
use prometheus_client::{
    collector::Collector,
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BACKLOG: u32 = 128;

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

    /// Serves `/metrics`, `/healthz` and `/readyz` until the handle is dropped.
    pub async fn serve(self: Arc<Self>, address: SocketAddr) -> io::Result<AbortOnDropHandle<()>> {
        let named =
            |error: io::Error| io::Error::other(format!("cannot listen on {address}: {error}"));
        let listener = vmdriver::process::tcp::listen(address, BACKLOG).map_err(named)?;
        info!("metrics listening on http://{}", listener.local_addr()?);
        let routes = Router::new()
            .route("/metrics", get(metrics))
            // Whatever a restart would cure ends the process by itself.
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .with_state(self);
        // It retries a failed accept, and so never returns.
        let serving = async { drop(axum::serve(listener, routes).await) };
        Ok(AbortOnDropHandle::new(tokio::spawn(serving)))
    }
}

async fn metrics(State(telemetry): State<Arc<Telemetry>>) -> Response {
    match telemetry.scrape() {
        Ok(body) => ([(CONTENT_TYPE, OPEN_METRICS)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// A standby is ready too, or a rolling update would wait for it for ever.
async fn readiness(State(telemetry): State<Arc<Telemetry>>) -> (StatusCode, &'static str) {
    if !telemetry.reaches_lease.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "cannot reach the Lease\n")
    } else if telemetry.leader.get() == 1 && !telemetry.caches_filled.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "leading, but not all objects have been listed\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
