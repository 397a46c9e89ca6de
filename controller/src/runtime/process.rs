//! A controller's process: its command line, its connections, and its work for as long as it leads.

use std::{error::Error, io, process::ExitCode, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tracing::info;
use vmdriver::{
    client::Client,
    process::{log, metrics::MetricsServer},
};

use super::{
    api_server::ApiServer, checks, clock::Clock, leader::Lease, options::CommonOptions,
    selection::Selection, telemetry::Telemetry,
};

/// Why the process cannot go on.
type Fatal = Box<dyn Error>;

/// One of the controllers. Its command-line options implement this.
pub trait Program: clap::Parser {
    /// The name of the controller and of its Lease.
    const NAME: &'static str;

    fn common(&self) -> &CommonOptions;

    /// The namespace of the Lease, if it is not the pod's or the kubeconfig's.
    fn lease_namespace(&self) -> Option<&str> {
        None
    }

    /// The objects that have VMs, and so must be gone before the controller is uninstalled.
    fn vm_owners(&self, server: &ApiServer) -> Vec<Selection>;

    /// The other objects that the controller watches.
    fn also_watched(&self, server: &ApiServer) -> Vec<Selection>;

    /// Spawns all that the leader does.
    fn start(&self, leader: Leader) -> JoinSet<()>;

    /// Spawns what every replica does, whether or not it leads.
    fn serve(
        &self,
        _server: &ApiServer,
        _driver: &Client,
    ) -> impl Future<Output = io::Result<JoinSet<()>>> {
        std::future::ready(Ok(JoinSet::new()))
    }

    /// Removes what would outlast an uninstall. It is called only if no VM owner is left.
    fn clean_up(&self, _server: &ApiServer) -> impl Future<Output = kube::Result<()>> {
        std::future::ready(Ok(()))
    }
}

/// What a controller works with once it leads.
pub struct Leader {
    pub server: ApiServer,
    pub driver: Client,
    pub telemetry: Arc<Telemetry>,
    pub lease: ObjectReference,
}

/// Runs a controller until a signal comes or something fatal happens. `--version` prints `version`.
pub async fn run<P: Program>(version: &'static str) -> ExitCode {
    let matches = P::command().version(version).get_matches();
    let program = P::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let work = async {
        let client = connect(program.lease_namespace()).await?;
        let telemetry = Telemetry::new("vmdriver_controller");
        let clock = Clock::starting_at(Timestamp::now());
        let server = ApiServer::new(client, P::NAME, clock, telemetry.clone());
        if program.common().prepare_uninstall {
            prepare_uninstall(&program, &server).await
        } else {
            serve(&program, &server, telemetry).await
        }
    };
    log::run_logged(program.common().log_format, work).await
}

/// Fails while the controller still has VMs to look after.
pub async fn prepare_uninstall(program: &impl Program, server: &ApiServer) -> Result<(), Fatal> {
    checks::ensure_none_left(server, &program.vm_owners(server)).await?;
    program.clean_up(server).await?;
    info!("no machine is left, so the controller can be uninstalled");
    Ok(())
}

/// Finds the API server as kubectl does, or else by the pod's service account. `namespace` replaces
/// the client's default one.
async fn connect(namespace: Option<&str>) -> Result<kube::Client, Fatal> {
    let mut config = kube::Config::infer().await?;
    // An eviction that a disruption budget forbids gets a 429, which must be shown and not retried.
    config.default_retry = false;
    if let Some(namespace) = namespace {
        namespace.clone_into(&mut config.default_namespace);
    }
    Ok(kube::Client::try_from(config)?)
}

async fn serve(
    program: &impl Program,
    server: &ApiServer,
    telemetry: Arc<Telemetry>,
) -> Result<(), Fatal> {
    let options = program.common();
    let driver = Client::connect_lazy(&options.driver)?;
    let _metrics_server = match options.metrics_listen {
        Some(address) => {
            let metrics_server = MetricsServer::start(address, telemetry.clone())?;
            info!("metrics listening on http://{}", metrics_server.address());
            Some(metrics_server)
        }
        None => None,
    };
    let mut servers = program.serve(server, &driver).await?;
    let lease =
        Lease::new(server, telemetry.clone(), options.identity.clone(), options.lease_duration);
    let start = |lease| {
        program.start(Leader {
            server: server.clone(),
            driver,
            telemetry: telemetry.clone(),
            lease,
        })
    };
    let watched = [program.vm_owners(server), program.also_watched(server)].concat();
    tokio::select! {
        outcome = lead(lease, start) => outcome,
        Some(ended) = servers.join_next() => Err(format!("a server ended: {ended:?}").into()),
        never = checks::monitor_permissions(server, &watched) => match never {},
    }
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
