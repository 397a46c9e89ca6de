//! Puts the provider together.

use std::sync::Arc;

use futures::FutureExt;
use tokio::task::JoinSet;

use super::{
    caches::{Caches, Queues, Waker},
    kinds::VmdriverMachine,
    machine::Machines,
    options::Options,
    owner::Term,
    secrets::{self, CredentialSecrets},
    template::Templates,
};
use crate::{
    runtime::process::{self, Fatal, Leader},
    vm::{
        credentials::Credentials, lifecycle::Services, metrics::MachineMetrics, secrets::Secrets,
    },
};

/// The name of the provider and of its Lease.
pub const NAME: &str = "vmdriver-cluster-api";

/// Runs until a signal comes, or until something fatal happens.
pub async fn run(options: Options) -> Result<(), Fatal> {
    process::run(NAME, None, &options.common, |leader| start(&options, leader)).await
}

/// Spawns all that the leader does. Dropping the tasks ends it as a crash would.
pub fn start(options: &Options, leader: Leader) -> JoinSet<()> {
    let Leader { server, driver, telemetry, .. } = leader;
    let (caches, feeds) = Caches::new(options);
    let queues = Queues::default();
    let policy = secrets::policy(options);
    // Each machine names its own cluster.
    let secrets = Secrets::new(server.clone(), caches.secrets.clone(), "").with_policy(policy);
    let rules = options.common.rules();
    let services = Arc::new(Services::new(server, driver, rules, secrets, &queues.infra_machines));
    let metrics = Arc::new(MachineMetrics::new(caches.infra_machines.clone(), pool_label));
    let waker =
        Waker { caches: caches.clone(), queues: queues.clone(), services: services.clone() };

    let machines =
        Machines { services: services.clone(), caches: caches.clone(), metrics: metrics.clone() };
    let templates = Templates { services: services.clone(), clusters: caches.clusters.clone() };
    let credentials =
        Credentials { services, machines: caches.infra_machines.clone(), term: Term::Secret };
    let secrets = CredentialSecrets { caches: caches.clone(), credentials: Arc::new(credentials) };
    let loops = [
        queues
            .infra_machines
            .run(telemetry.clone(), caches.infra_machines.clone(), machines, Machines::reconcile)
            .boxed(),
        queues
            .templates
            .run(telemetry.clone(), caches.templates.clone(), templates, Templates::reconcile)
            .boxed(),
        queues
            .secrets
            .run(telemetry.clone(), caches.secrets.clone(), secrets, CredentialSecrets::reconcile)
            .boxed(),
        watch_vms(waker.clone()).boxed(),
        async move {
            telemetry.add(metrics);
            telemetry.note_caches_filled();
            std::future::pending().await
        }
        .boxed(),
    ];

    let mut tasks = JoinSet::new();
    feeds.spawn(&waker, &mut tasks);
    for work in loops {
        let caches = caches.clone();
        tasks.spawn(async move { caches.filled().await }.then(|()| work));
    }
    tasks
}

/// The machine's MachineDeployment, as `namespace/name`.
fn pool_label(machine: &VmdriverMachine) -> String {
    machine.deployment().map(|key| format!("{}/{}", key.namespace, key.name)).unwrap_or_default()
}

/// Watches the VMs of each account that a machine names.
async fn watch_vms(waker: Waker) {
    let Waker { caches, services, .. } = waker.clone();
    let accounts = || {
        caches.infra_machines.terms(|term| match term {
            Term::Account(account) => Some(account.clone()),
            _ => None,
        })
    };
    let Services { vms, driver, secrets, .. } = &*services;
    vms.run(driver, secrets, accounts, Arc::new(move |news| waker.vms_changed(news))).await;
}
