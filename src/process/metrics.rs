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

    fn health(&self) -> Result<(), &'static str>;

    fn readiness(&self) -> Result<(), &'static str> {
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

fn answer(check: Result<(), &'static str>) -> (StatusCode, String) {
    match check {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    struct Unready;

    impl Monitored for Unready {
        fn scrape(&self) -> Result<String, fmt::Error> {
            Ok("# EOF\n".to_owned())
        }

        fn health(&self) -> Result<(), &'static str> {
            Ok(())
        }

        fn readiness(&self) -> Result<(), &'static str> {
            Err("not yet")
        }
    }

    fn start() -> MetricsServer {
        MetricsServer::start(([127, 0, 0, 1], 0).into(), Arc::new(Unready)).unwrap()
    }

    async fn fetch(server: &MetricsServer, path: &str) -> String {
        let mut stream = TcpStream::connect(server.address()).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }

    #[tokio::test]
    async fn each_route_answers_for_the_program() {
        let server = start();
        for (path, status, body) in [
            ("/metrics", "200", "# EOF\n"),
            ("/healthz", "200", "ok\n"),
            ("/readyz", "503", "not yet\n"),
        ] {
            let answer = fetch(&server, path).await;
            assert!(answer[9..].starts_with(status) && answer.ends_with(body), "{answer}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_beyond_the_limit_waits_until_an_idle_one_is_closed() {
        let server = start();
        let began = tokio::time::Instant::now();
        let connect = |_| std::net::TcpStream::connect(server.address()).unwrap();
        let _idle: Vec<_> = (0..MAX_CONNECTIONS).map(connect).collect();
        // A paused clock jumps to the next timer while bytes are in transit. This keeps the jumps small.
        let _ticker = AbortOnDropHandle::new(tokio::spawn(async {
            loop {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }));
        assert!(fetch(&server, "/healthz").await.ends_with("ok\n"));
        assert!(began.elapsed() >= CONNECTION_TIMEOUT);
    }
}
