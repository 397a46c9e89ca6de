//! The HTTP server for `/metrics`, `/healthz` and `/readyz`.

use std::{fmt, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
    serve::Listener,
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::tcp;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
// Anyone may connect, so connections are few, and each gets one request and little time.
const MAX_CONNECTIONS: usize = 128;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// What a program reports about itself. A check that fails gives the reason.
pub trait Monitored: Send + Sync + 'static {
    /// The metrics in the OpenMetrics text format.
    fn scrape(&self) -> Result<String, fmt::Error>;

    fn health(&self) -> Result<(), String>;

    fn readiness(&self) -> Result<(), String> {
        self.health()
    }
}

/// Serves until it is dropped.
pub struct MetricsServer {
    address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

type Program = State<Arc<dyn Monitored>>;

impl MetricsServer {
    pub fn start(address: SocketAddr, program: Arc<dyn Monitored>) -> io::Result<Self> {
        let listener = tcp::listen(address, tcp::BACKLOG)
            .map_err(|error| tcp::cannot_listen(&address, &error))?;
        let address = listener.local_addr()?;
        let routes = Router::new()
            .route("/metrics", get(scrape))
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .with_state(program);
        Ok(Self { address, _task: AbortOnDropHandle::new(tokio::spawn(serve(listener, routes))) })
    }

    /// Where it listens, with the real port in place of 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn serve(mut listener: TcpListener, routes: Router) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        // Unlike tokio's accept, axum's waits and tries again after an error.
        let (stream, _) = Listener::accept(&mut listener).await;
        let exchange = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        connections.spawn(timeout(CONNECTION_TIMEOUT, exchange));
    }
}

async fn scrape(State(program): Program) -> Response {
    match program.scrape() {
        Ok(body) => ([(CONTENT_TYPE, OPEN_METRICS)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn health(State(program): Program) -> (StatusCode, String) {
    answer(program.health())
}

async fn readiness(State(program): Program) -> (StatusCode, String) {
    answer(program.readiness())
}

fn answer(check: Result<(), String>) -> (StatusCode, String) {
    match check {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}
