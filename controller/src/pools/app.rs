//! Puts the controller together.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use tokio::task::JoinSet;

use super::{
    access,
    api::{Machine, MachineTerm},
    caches::{Caches, Queues, Waker},
    machine::Machines,
    metrics::Metrics,
    options::Options,
    orphans::Orphans,
    pool::{Memory, Pools},
};
use crate::{
    runtime::{
        api_server::Key,
        patch::has_finalizer,
        process::{self, Fatal, Leader},
        telemetry::Telemetry,
    },
    vm::{
        credentials::Credentials,
        lifecycle::Services,
        metrics::MachineMetrics,
        secrets::{Account, Secrets},
    },
};

/// The name of the controller and of its Lease.
pub const NAME: &str = "vmdriver-controller";
/// The RoleBinding that gives it its rights in a namespace other than its own.
const MACHINE_BINDING: &str = "vmdriver-controller-machines";

/// Runs until a signal comes, or until something fatal happens.
pub async fn run(options: Options) -> Result<(), Fatal> {
    let namespace = options.namespace.as_deref();
    process::run(NAME, namespace, &options.common, |leader| start(&options, leader)).await
}

/// Spawns all that the leader does. Dropping the tasks ends it as a crash would.
pub fn start(options: &Options, leader: Leader) -> JoinSet<()> {
    let Leader { server, driver, telemetry, lease } = leader;
    let home = server.client.default_namespace();
    let namespace = options.machine_namespace.as_deref().unwrap_or(home);
    let (caches, feeds) = Caches::new();
    let queues = Queues::default();
    let rules = options.common.rules();
    let secrets = Secrets::new(server.clone(), caches.secrets.clone(), &options.cluster);
    let services =
        Arc::new(Services::new(server.clone(), driver, rules, secrets, &queues.machines));
    let pool_of = |machine: &Machine| machine.pool().unwrap_or_default().to_owned();
    let machine_metrics = Arc::new(MachineMetrics::new(caches.machines.clone(), pool_of));
    let metrics = Arc::new(Metrics::new(caches.pools.clone()));
    let pool_memory = Arc::<Memory>::default();
    let waker = Waker {
        caches: caches.clone(),
        queues: queues.clone(),
        services: services.clone(),
        pool_memory: pool_memory.clone(),
    };

    let machines = Machines {
        services: services.clone(),
        machines: caches.machines.clone(),
        nodes: caches.nodes.clone(),
        pools: caches.pools.clone(),
        metrics: machine_metrics.clone(),
    };
    let pools = Pools {
        services: services.clone(),
        machines: caches.machines.clone(),
        memory: pool_memory,
        metrics: metrics.clone(),
        replace_after: options.replace_after,
    };
    let credentials = Credentials {
        services: services.clone(),
        machines: caches.machines.clone(),
        term: MachineTerm::Secret,
    };
    let orphans = Orphans {
        services,
        machines: caches.machines.clone(),
        nodes: caches.nodes.clone(),
        age: options.orphan_age,
        delete: options.delete_orphans,
        lease,
    };
    let mut loops: Vec<BoxFuture<'static, ()>> = vec![
        queues
            .machines
            .run(telemetry.clone(), caches.machines.clone(), machines, Machines::reconcile)
            .boxed(),
        queues.pools.run(telemetry.clone(), caches.pools.clone(), pools, Pools::reconcile).boxed(),
        queues
            .secrets
            .run(telemetry.clone(), caches.secrets.clone(), credentials, Credentials::reconcile)
            .boxed(),
        watch_vms(waker.clone()).boxed(),
        orphans.run().boxed(),
        publish(machine_metrics, metrics, telemetry).boxed(),
    ];
    if namespace != home {
        let (binding, caches) = (Key::new(namespace, MACHINE_BINDING), caches.clone());
        loops.push(
            access::hold_binding(server.clone(), binding, move || holds_anything(&caches)).boxed(),
        );
    }

    let mut tasks = JoinSet::new();
    feeds.spawn(&waker, namespace, &mut tasks);
    for work in loops {
        let caches = caches.clone();
        tasks.spawn(async move {
            caches.filled().await;
            work.await;
        });
    }
    tasks
}

/// From now on, scrapes show the machines. Before the caches were filled they would have shown none.
async fn publish(
    machines: Arc<MachineMetrics<Machine>>,
    pools: Arc<Metrics>,
    telemetry: Arc<Telemetry>,
) {
    telemetry.add(machines);
    telemetry.add(pools);
    telemetry.note_caches_filled();
    std::future::pending().await
}

/// Whether anything in the machines' namespace still waits for the controller to let it go.
fn holds_anything(caches: &Caches) -> bool {
    !caches.machines.is_empty()
        || !caches.pools.is_empty()
        || caches.secrets.all().iter().any(|secret| has_finalizer(&**secret))
}

/// Watches the VMs of each account that a Machine or a pool names.
async fn watch_vms(waker: Waker) {
    let Waker { caches, services, .. } = waker.clone();
    let accounts = || {
        let mut accounts: Vec<Account> = caches.machines.terms(|term| match term {
            MachineTerm::Account(account) => Some(account.clone()),
            _ => None,
        });
        accounts.extend(caches.pools.terms(|account| Some(account.clone())));
        accounts
    };
    let Services { vms, driver, secrets, .. } = &*services;
    vms.run(driver, secrets, accounts, Arc::new(move |news| waker.vms_changed(news))).await;
}
