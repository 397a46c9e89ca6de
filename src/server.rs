//! The gRPC server: listeners, limits and shutdown around a [`Driver`].

mod call;
mod limits;
mod metrics;
mod rpc;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::time::timeout;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::{AbortOnDropHandle, TaskTracker},
};
use tonic_health::{ServingStatus, server::HealthReporter};

pub use crate::process::transport::{Address, tls::TlsFiles};
use crate::{
    driver::Driver,
    process::{
        metrics::MetricsServer,
        transport::{Listener, tls},
    },
};
pub use limits::Limits;
use metrics::{Metrics, Report};
pub use rpc::allow::AllowList;
use rpc::standard;

const MAX_CONNECTIONS: usize = 4096;
/// Streams that a connection may open beyond the limits, so that a call too many is refused at
/// once and a health check is answered, where the client would otherwise queue them.
const SPARE_STREAMS: u32 = 1024;
/// Bytes that a connection may send ahead, for each of its streams. h2 closes a connection whose
/// small unread frames, at 256 bytes each, come to half of its window; and a client that has run
/// out of window cuts its messages into just such frames.
const WINDOW_PER_STREAM: u32 = 4096;
const MAX_WINDOW: u32 = 1 << 30;
/// Bytes that one stream may send ahead, which are held if nothing reads them.
const STREAM_WINDOW: u32 = 128 << 10;
/// Pings find the watches whose caller has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// How long the last replies get to reach their callers.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: Address,
    pub tls: Option<TlsFiles>,
    /// Permits plain text beyond loopback.
    pub insecure: bool,
    pub metrics_listen: Option<SocketAddr>,
    pub allow: AllowList,
    pub limits: Limits,
    /// How long calls and launches get to finish at shutdown.
    pub shutdown_timeout: Duration,
}

/// A running server. Dropping it ends its calls at once.
pub struct Server {
    address: Address,
    metrics_server: Option<MetricsServer>,
    driver: Driver,
    health: HealthReporter,
    lifecycle: Lifecycle,
    shutdown_timeout: Duration,
    grpc: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
    _stop_on_drop: DropGuard,
}

/// The two steps of a shutdown.
#[derive(Clone)]
struct Lifecycle {
    /// New calls are refused, and watches end.
    draining: CancellationToken,
    /// The calls that are left end too.
    stopped: CancellationToken,
    calls: TaskTracker,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: Address::Tcp(([127, 0, 0, 1], 0).into()),
            tls: None,
            insecure: false,
            metrics_listen: None,
            allow: AllowList::default(),
            limits: Limits::default(),
            shutdown_timeout: Duration::from_secs(25),
        }
    }
}

impl Server {
    /// Serves on a free loopback port, with the default limits.
    pub async fn loopback(driver: Driver) -> io::Result<Self> {
        Self::start(driver, Config::default()).await
    }

    /// Returns once the server accepts connections.
    pub async fn start(driver: Driver, config: Config) -> io::Result<Self> {
        check_exposure(&config)?;
        let tls = match config.tls {
            Some(files) => Some(tls::Acceptor::load(files).await?),
            None => None,
        };
        let listener = Listener::bind(&config.listen).await?;
        let address = listener.address()?;
        let lifecycle = Lifecycle::new();

        let metrics = Arc::new(Metrics::default());
        let metrics_server = match config.metrics_listen {
            Some(address) => {
                let registry = metrics.registry(driver.metrics());
                let report = Report { registry, draining: lifecycle.draining.clone() };
                Some(MetricsServer::start(address, Arc::new(report))?)
            }
            None => None,
        };

        let service = rpc::Service::new(driver.clone(), config.allow, &lifecycle.draining);
        let (health, health_service) = tonic_health::server::health_reporter();
        for name in rpc::NAMES {
            health.set_service_status(name, ServingStatus::Serving).await;
        }
        let routes = limits::wrap(service.routes(), &config.limits, &lifecycle, metrics);
        let routes = standard::add(routes, health_service).map_err(io::Error::other)?;

        let Limits { calls, watchers, .. } = config.limits;
        let streams = calls.saturating_add(watchers).saturating_add(SPARE_STREAMS);
        let grpc = tonic::transport::Server::builder()
            .max_concurrent_streams(streams)
            .initial_connection_window_size(
                streams.saturating_mul(WINDOW_PER_STREAM).min(MAX_WINDOW),
            )
            .initial_stream_window_size(STREAM_WINDOW)
            // With the default, h2 closes the connection of a caller that cancels many calls at once.
            .http2_max_pending_accept_reset_streams(Some(streams as usize))
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .add_routes(routes)
            .serve_with_incoming_shutdown(
                listener.incoming(tls, MAX_CONNECTIONS),
                lifecycle.stopped.clone().cancelled_owned(),
            );

        Ok(Self {
            address,
            metrics_server,
            driver,
            health,
            shutdown_timeout: config.shutdown_timeout,
            grpc: AbortOnDropHandle::new(tokio::spawn(grpc)),
            _stop_on_drop: lifecycle.stopped.clone().drop_guard(),
            lifecycle,
        })
    }

    /// Where it listens, with the real port in place of 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The address as a plain-text gRPC endpoint.
    pub fn url(&self) -> String {
        match &self.address {
            Address::Tcp(address) => format!("http://{address}"),
            unix @ Address::Unix(_) => unix.to_string(),
        }
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_server.as_ref().map(MetricsServer::address)
    }

    /// Turns health to not serving, and lets calls and launches finish within the limit.
    ///
    /// It listens meanwhile, so that probes and late callers are told why they are turned away.
    pub async fn shutdown(self) {
        for service in [""].iter().chain(rpc::NAMES) {
            self.health.set_service_status(service, ServingStatus::NotServing).await;
        }
        let Lifecycle { draining, stopped, calls } = &self.lifecycle;
        draining.cancel();
        calls.close();
        tracing::info!(calls = calls.len(), "shutting down");

        let finished = async {
            calls.wait().await;
            self.driver.drain().await;
        };
        if timeout(self.shutdown_timeout, finished).await.is_err() {
            tracing::warn!(calls = calls.len(), "out of time: ending the calls and launches left");
        }
        stopped.cancel();
        // A peer that keeps a health watch open never lets its connection close.
        let _ = timeout(LINGER, self.grpc).await;
    }
}

impl Lifecycle {
    fn new() -> Self {
        let stopped = CancellationToken::new();
        Self { draining: stopped.child_token(), stopped, calls: TaskTracker::new() }
    }
}

fn check_exposure(config: &Config) -> io::Result<()> {
    let address = &config.listen;
    if address.is_local() || config.tls.is_some() {
        return Ok(());
    }
    if config.insecure {
        tracing::warn!(%address, "no TLS: whoever reaches this address can use the AWS account");
        return Ok(());
    }
    Err(io::Error::other(format!(
        "{address} is beyond loopback, where whoever reaches it could use the AWS account: \
         give --tls-cert, --tls-key and --tls-client-ca for mutual TLS, or --insecure-no-tls"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_it_takes_tls_or_the_insecure_flag() {
        let exposed = Config { listen: "0.0.0.0:50051".parse().unwrap(), ..Config::default() };
        let files = TlsFiles { cert: "a".into(), key: "b".into(), client_ca: "c".into() };
        assert!(check_exposure(&exposed).is_err());
        assert!(check_exposure(&Config { tls: Some(files), ..exposed.clone() }).is_ok());
        assert!(check_exposure(&Config { insecure: true, ..exposed }).is_ok());
    }
}
