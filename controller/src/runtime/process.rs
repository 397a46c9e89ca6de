//! A controller's process: its log, its connection, and its work for as long as it leads.

use std::{error::Error, process::ExitCode, sync::Arc};

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tracing::{error, info};
use vmdriver::{
    client::Client,
    process::{log, metrics::MetricsServer},
};

use super::{
    api_server::ApiServer, clock::Clock, leader::Lease, options::CommonOptions,
    telemetry::Telemetry,
};

/// Why the process cannot go on.
pub type Fatal = Box<dyn Error>;

/// What a controller works with once it leads.
pub struct Leader {
    pub server: ApiServer,
    pub driver: Client,
    pub telemetry: Arc<Telemetry>,
    pub lease: ObjectReference,
}

/// Runs the controller called `name` until a signal comes, or until something fatal happens.
/// `namespace` is that of its Lease, if not the pod's or the kubeconfig's.
pub async fn run(
    name: &'static str,
    namespace: Option<&str>,
    options: &CommonOptions,
    start: impl FnOnce(Leader) -> JoinSet<()>,
) -> Result<(), Fatal> {
    let driver = Client::connect_lazy(&options.driver)?;
    let client = connect(namespace).await?;
    let server = ApiServer { client, manager: name, clock: Clock::System };
    let telemetry = Telemetry::new("vmdriver_controller");
    let _http = match options.metrics_listen {
        Some(address) => Some(MetricsServer::start(address, telemetry.clone())?),
        None => None,
    };
    let lease =
        Lease::new(&server, telemetry.clone(), options.identity.clone(), options.lease_duration);
    lead(lease, |lease| start(Leader { server, driver, telemetry, lease })).await
}

/// Reads the command line, or ends the process. `version` is what `--version` prints.
pub fn parse_options<O: clap::Parser>(version: &'static str) -> O {
    let matches = O::command().version(version).get_matches();
    O::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

pub fn start_logging(format: log::Format) {
    drop(log::install(format));
}

/// Finds the API server as kubectl does, or else by the pod's service account. `namespace` replaces
/// the client's default one.
async fn connect(namespace: Option<&str>) -> Result<kube::Client, Fatal> {
    let mut config = kube::Config::infer().await?;
    // A 429 is how an eviction says that a disruption budget forbids it, which must be shown.
    config.default_retry = false;
    if let Some(namespace) = namespace {
        namespace.clone_into(&mut config.default_namespace);
    }
    Ok(kube::Client::try_from(config)?)
}

/// Waits for the lease, and then runs the tasks that `start` spawns until a signal comes. They are
/// meant to run for ever, so one that ends or panics is fatal, as is the loss of the lease.
async fn lead(
    mut lease: Lease,
    start: impl FnOnce(ObjectReference) -> JoinSet<()>,
) -> Result<(), Fatal> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop = async || {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let mut tasks = tokio::select! {
        reference = lease.acquire() => start(reference),
        () = stop() => return Ok(()),
    };

    // Every step survives a crash, so work under way is simply dropped.
    let outcome = tokio::select! {
        () = lease.keep() => return Err("lost the lease".into()),
        ended = tasks.join_next() => Err(format!("a control loop ended: {ended:?}").into()),
        () = stop() => Ok(()),
    };
    tasks.shutdown().await;
    lease.release().await;
    info!("stopped");
    outcome
}

pub fn exit_code(outcome: Result<(), Fatal>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("{error}");
            ExitCode::FAILURE
        }
    }
}
