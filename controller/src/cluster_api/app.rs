//! Puts the provider together.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use tokio::task::JoinSet;

use super::{
    caches::{Caches, Queues, Waker},
    contract::{Cluster, Machine, WATCH_FILTER_LABEL},
    inherited::Inherited,
    kinds::{VmdriverMachine, VmdriverMachineTemplate},
    machine::Machines,
    options::Options,
    orphans,
    owner::Term,
    secrets::{self, CredentialSecrets},
    template::Templates,
};
use crate::{
    runtime::{
        api_server::ApiServer,
        options::CommonOptions,
        process::{Leader, Program},
        selection::Selection,
    },
    vm::{
        credentials::Credentials,
        lifecycle::Services,
        metrics::MachineMetrics,
        orphans::OrphanSearch,
        secrets::{NamesSecrets, Secrets},
        wiring::Wiring,
    },
};

/// The name of the provider and of its Lease.
pub const NAME: &str = "vmdriver-cluster-api";

impl Program for Options {
    const NAME: &'static str = NAME;

    fn common(&self) -> &CommonOptions {
        &self.common
    }

    fn vm_owners(&self, _server: &ApiServer) -> Vec<Selection> {
        vec![self.filtered::<VmdriverMachine>()]
    }

    fn also_watched(&self, _server: &ApiServer) -> Vec<Selection> {
        let templates = self.all::<VmdriverMachineTemplate>();
        vec![templates, self.all::<Machine>(), self.all::<Cluster>(), self.all::<Secret>()]
    }

    fn start(&self, leader: Leader) -> JoinSet<()> {
        start(self, leader)
    }
}

impl Options {
    /// The objects of a kind in the watched namespaces.
    fn all<K: kube::Resource<DynamicType = ()>>(&self) -> Selection {
        Selection::of::<K>(self.namespace.as_deref())
    }

    /// Those of [`all`](Self::all) that pass `--watch-filter`.
    fn filtered<K: kube::Resource<DynamicType = ()>>(&self) -> Selection {
        let filter =
            self.watch_filter.as_ref().map(|value| format!("{WATCH_FILTER_LABEL}={value}"));
        self.all::<K>().with_labels(filter)
    }
}

/// Spawns all that the leader does. Dropping the tasks ends it as a crash would.
pub fn start(options: &Options, leader: Leader) -> JoinSet<()> {
    let Leader { server, driver, telemetry, lease } = leader;
    let caches = Caches::default();
    let queues = Queues::default();
    let policy = secrets::policy(options);
    // Each machine names its own cluster.
    let secrets = Secrets::new(server.clone(), caches.secrets.clone(), "").with_policy(policy);
    let rules = options.common.rules();
    let services = Arc::new(Services::new(server, driver, rules, secrets, &queues.infra_machines));
    let metrics = Arc::new(MachineMetrics::new(caches.infra_machines.clone(), pool_label));
    let waker =
        Waker { caches: caches.clone(), queues: queues.clone(), services: services.clone() };
    let inherited = Arc::new(Inherited::new(waker.clone(), options.capa_namespace.clone()));

    let machines = Machines {
        services: services.clone(),
        caches: caches.clone(),
        inherited: inherited.clone(),
        metrics: metrics.clone(),
    };
    let search = OrphanSearch::new(
        services.clone(),
        caches.infra_machines.clone(),
        options.orphan_age,
        &telemetry,
        lease,
    );
    let orphans = orphans::run(search, services.clone(), caches.clone(), inherited.clone());
    let templates = Templates {
        services: services.clone(),
        clusters: caches.clusters.clone(),
        inherited: inherited.clone(),
    };
    let credentials = Credentials {
        services: services.clone(),
        machines: caches.infra_machines.clone(),
        term: Term::Secret,
    };
    let secrets = CredentialSecrets { caches: caches.clone(), credentials: Arc::new(credentials) };

    let mut wiring = Wiring::new(services, telemetry, waker);
    wiring.watch(
        &caches.infra_machines,
        options.filtered::<VmdriverMachine>(),
        Waker::infra_machine_changed,
    );
    wiring.watch(
        &caches.templates,
        options.filtered::<VmdriverMachineTemplate>(),
        Waker::template_changed,
    );
    wiring.watch(&caches.machines, options.all::<Machine>(), Waker::machine_changed);
    wiring.watch(&caches.clusters, options.all::<Cluster>(), Waker::cluster_changed);
    wiring.watch(&caches.secrets, options.all::<Secret>(), Waker::secret_changed);
    wiring.reconcile(&queues.infra_machines, &caches.infra_machines, machines, Machines::reconcile);
    wiring.reconcile(&queues.templates, &caches.templates, templates, Templates::reconcile);
    wiring.reconcile(&queues.secrets, &caches.secrets, secrets, CredentialSecrets::reconcile);
    wiring.run(orphans);
    wiring.run(inherited.poll());
    wiring.publish(metrics);
    wiring.start()
}

/// The machine's MachineDeployment, as `namespace/name`.
fn pool_label(machine: &VmdriverMachine) -> String {
    machine.deployment().map(|key| format!("{}/{}", key.namespace, key.name)).unwrap_or_default()
}

impl NamesSecrets for VmdriverMachine {
    fn secret_names(&self) -> Vec<&str> {
        Vec::from_iter(self.spec.worker.credentials_secret())
    }
}

impl NamesSecrets for VmdriverMachineTemplate {
    fn secret_names(&self) -> Vec<&str> {
        Vec::from_iter(self.spec.template.spec.credentials_secret())
    }
}
