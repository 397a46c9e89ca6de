//! The counts of calls, and the HTTP server for `/metrics` and `/healthz`.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, response::IntoResponse, routing::get};
use futures::StreamExt;
use http::{StatusCode, header::CONTENT_TYPE};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    call::Rpc,
    transport::{self, Listener},
};
use crate::ec2;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// From a refusal to a create that waits for its VM.
const BUCKETS: [f64; 13] =
    [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0];
const MAX_CONNECTIONS: usize = 128;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Every value is a constant of the program, which bounds the number of series.
type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(super) struct Metrics {
    calls: Family<Labels<3>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    in_flight: Family<Labels<1>, Gauge>,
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
    pub fn in_flight(&self, rpc: Rpc) -> Gauge {
        self.in_flight.get_or_create_owned(&[("rpc", rpc.name())])
    }

    pub fn finished(&self, rpc: Rpc, code: &'static str, reason: &'static str, took: Duration) {
        self.in_flight(rpc).dec();
        self.calls.get_or_create(&[("rpc", rpc.name()), ("code", code), ("reason", reason)]).inc();
        if !rpc.is_watch() {
            self.durations.get_or_create(&[("rpc", rpc.name())]).observe(took.as_secs_f64());
        }
    }

    pub fn registry(&self, cloud: &ec2::Metrics) -> Registry {
        let mut registry = Registry::with_prefix("vmdriver");
        registry.register("calls", "Calls that have ended", self.calls.clone());
        registry.register("call_duration_seconds", "Time to answer", self.durations.clone());
        registry.register("calls_in_flight", "Calls and watches under way", self.in_flight.clone());
        cloud.register(&mut registry);
        registry
    }
}

/// Serves until the handle is dropped. Returns the address with its real port.
pub(super) fn spawn(
    address: SocketAddr,
    registry: Registry,
    draining: &CancellationToken,
) -> io::Result<(SocketAddr, AbortOnDropHandle<()>)> {
    let listener = transport::bind_tcp(address)?;
    let address = listener.local_addr()?;
    let (registry, draining) = (Arc::new(registry), draining.clone());
    let routes = Router::new()
        .route("/metrics", get(move || std::future::ready(scrape(&registry))))
        .route("/healthz", get(move || std::future::ready(health(&draining))));

    let connections = Listener::Tcp(listener).incoming(None, MAX_CONNECTIONS);
    let serving = connections.for_each_concurrent(None, move |connection| {
        let routes = TowerToHyperService::new(routes.clone());
        async move {
            let Ok(connection) = connection else { return };
            // Anyone may connect here, so a connection gets one request and little time.
            let exchange = hyper::server::conn::http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(connection), routes);
            let _ = tokio::time::timeout(CONNECTION_TIMEOUT, exchange).await;
        }
    });
    Ok((address, AbortOnDropHandle::new(tokio::spawn(serving))))
}

fn scrape(registry: &Registry) -> axum::response::Response {
    let mut body = String::new();
    match text::encode(&mut body, registry) {
        Ok(()) => ([(CONTENT_TYPE, OPEN_METRICS)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// Never depends on the cloud: a driver with bad credentials must stay up to report them.
fn health(draining: &CancellationToken) -> (StatusCode, &'static str) {
    if draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
