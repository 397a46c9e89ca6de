//! Puts the controller together.

use std::{io, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use tokio::task::JoinSet;
use tracing::info;
use vmdriver::client::Client;

use super::{
    access,
    api::{Machine, MachinePool, MachineSpec, MachineTerm},
    autoscaler,
    caches::{Caches, Queues, Waker},
    dead_nodes,
    drain::Drainer,
    join_tokens::JoinTokens,
    machine::Machines,
    metrics::Metrics,
    nodes::{Node, NodeReader},
    options::Options,
    orphans::Orphans,
    pool::{Memory, Pools, Sources},
};
use crate::{
    runtime::{
        api_server::{ApiServer, Key},
        options::CommonOptions,
        patch::has_finalizer,
        process::{Leader, Program},
        selection::Selection,
    },
    vm::{
        credentials::Credentials,
        lifecycle::Services,
        metrics::MachineMetrics,
        orphans::OrphanSearch,
        secrets::{NamesSecrets, Secrets},
        wiring::{Wake, Wiring},
    },
};

/// The name of the controller and of its Lease.
pub const NAME: &str = "vmdriver-controller";
/// The RoleBinding that grants the controller its permissions in a namespace other than its own.
const MACHINE_BINDING: &str = "vmdriver-controller-machines";

impl Program for Options {
    const NAME: &'static str = NAME;

    fn common(&self) -> &CommonOptions {
        &self.common
    }

    fn lease_namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    fn vm_owners(&self, server: &ApiServer) -> Vec<Selection> {
        let namespace = Some(machine_namespace(self, server));
        vec![Selection::of::<MachinePool>(namespace), Selection::of::<Machine>(namespace)]
    }

    fn also_watched(&self, server: &ApiServer) -> Vec<Selection> {
        let namespace = Some(machine_namespace(self, server));
        vec![Selection::of::<Secret>(namespace), Selection::of::<Node>(None)]
    }

    fn start(&self, leader: Leader) -> JoinSet<()> {
        start(self, leader)
    }

    async fn serve(&self, server: &ApiServer, driver: &Client) -> io::Result<JoinSet<()>> {
        let (namespace, cluster) = (machine_namespace(self, server), self.cluster.as_str());
        let sources = autoscaler::Sources { server, driver, namespace, cluster };
        let mut tasks = JoinSet::new();
        if let Some(address) = autoscaler::start(&self.autoscaler, sources, &mut tasks).await? {
            info!("autoscaler listening on {address}");
        }
        Ok(tasks)
    }

    async fn clean_up(&self, server: &ApiServer) -> kube::Result<()> {
        match machine_binding(self, server) {
            Some(binding) => access::release_binding(server, &binding).await,
            None => Ok(()),
        }
    }
}

/// Spawns all that the leader does. Dropping the tasks ends it as a crash would.
pub fn start(options: &Options, leader: Leader) -> JoinSet<()> {
    let Leader { server, driver, telemetry, lease } = leader;
    let caches = Caches::default();
    let queues = Queues::default();
    let rules = options.common.rules();
    let secrets = Secrets::new(server.clone(), caches.secrets.clone(), &options.cluster);
    let services =
        Arc::new(Services::new(server.clone(), driver, rules, secrets, &queues.machines));
    let pool_of = |machine: &Machine| machine.pool().unwrap_or_default().to_owned();
    let machine_metrics = Arc::new(MachineMetrics::new(caches.machines.clone(), pool_of));
    let metrics = Arc::new(Metrics::new(caches.pools.clone()));
    let pool_memory = Arc::<Memory>::default();
    let join_tokens = Arc::new(JoinTokens {
        server: server.clone(),
        is_allowed: options.join_tokens,
        machines: caches.machines.clone(),
        machine_queue: queues.machines.clone(),
        pool_queue: queues.pools.clone(),
        entries: Default::default(),
    });
    let waker = Waker {
        caches: caches.clone(),
        queues: queues.clone(),
        services: services.clone(),
        pool_memory: pool_memory.clone(),
        join_tokens: join_tokens.clone(),
    };

    let nodes = Arc::new(NodeReader::new(&server, caches.nodes.clone()));
    let drainer = Arc::new(Drainer::new(services.clone(), nodes.clone(), caches.machines.clone()));
    let machines = Machines {
        services: services.clone(),
        machines: caches.machines.clone(),
        nodes: nodes.clone(),
        drainer: drainer.clone(),
        pools: caches.pools.clone(),
        join_tokens: join_tokens.clone(),
        metrics: machine_metrics.clone(),
    };
    let sources = Sources {
        services: services.clone(),
        machines: caches.machines.clone(),
        nodes: nodes.clone(),
        join_tokens,
        replace_after: options.replace_after,
        calm_at: Default::default(),
    };
    let pools = Pools { sources, memory: pool_memory, metrics: metrics.clone() };
    let dead_nodes = dead_nodes::remove(services.clone(), caches.machines.clone(), nodes.clone());
    let credentials = Credentials {
        services: services.clone(),
        machines: caches.machines.clone(),
        term: MachineTerm::Secret,
    };
    let search = OrphanSearch::new(
        services.clone(),
        caches.machines.clone(),
        options.orphan_age,
        &telemetry,
        lease,
    );
    let orphans = Orphans {
        services: services.clone(),
        drainer,
        nodes,
        namespace: machine_namespace(options, &server).to_owned(),
        delete: options.delete_orphans,
    };

    let namespace = Some(machine_namespace(options, &server));
    let watched = waker.clone();
    let mut wiring = Wiring::new(services, telemetry, waker);
    wiring.watch(&caches.machines, Selection::of::<Machine>(namespace), Waker::machine_changed);
    wiring.watch(&caches.pools, Selection::of::<MachinePool>(namespace), Waker::pool_changed);
    wiring.watch(&caches.secrets, Selection::of::<Secret>(namespace), Waker::secret_changed);
    wiring.watch(&caches.nodes, Selection::of::<Node>(None), Waker::node_changed);
    wiring.reconcile(&queues.machines, &caches.machines, machines, Machines::reconcile);
    wiring.reconcile(&queues.pools, &caches.pools, pools, Pools::reconcile);
    wiring.reconcile(&queues.secrets, &caches.secrets, credentials, Credentials::reconcile);
    wiring.run(dead_nodes);
    wiring.run(orphans.run(search, move || watched.accounts()));
    if let Some(binding) = machine_binding(options, &server) {
        wiring.run(access::hold_binding(server, binding, move || holds_anything(&caches)));
    }
    wiring.publish(machine_metrics);
    wiring.publish(metrics);
    wiring.start()
}

fn machine_namespace<'a>(options: &'a Options, server: &'a ApiServer) -> &'a str {
    options.machine_namespace.as_deref().unwrap_or(server.client.default_namespace())
}

/// There is none if the machines are in the controller's own namespace.
fn machine_binding(options: &Options, server: &ApiServer) -> Option<Key> {
    let namespace = machine_namespace(options, server);
    (namespace != server.client.default_namespace()).then(|| Key::new(namespace, MACHINE_BINDING))
}

/// Whether anything in the machines' namespace still needs the controller to remove its finalizer.
fn holds_anything(caches: &Caches) -> bool {
    !caches.machines.is_empty()
        || !caches.pools.is_empty()
        || caches.secrets.all().iter().any(|secret| has_finalizer(&**secret))
}

impl NamesSecrets for MachineSpec {
    fn secret_names(&self) -> Vec<&str> {
        self.secrets().collect()
    }
}

impl NamesSecrets for Machine {
    fn secret_names(&self) -> Vec<&str> {
        self.spec.secret_names()
    }
}

impl NamesSecrets for MachinePool {
    fn secret_names(&self) -> Vec<&str> {
        self.spec.template.spec.secret_names()
    }
}
