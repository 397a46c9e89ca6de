//! The provider's caches, and whom each change wakes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use tokio::task::JoinSet;

use super::{
    contract::{Cluster, Machine, WATCH_FILTER_LABEL},
    kinds::{VmdriverMachine, VmdriverMachineTemplate},
    options::Options,
    owner::Term,
};
use crate::{
    runtime::{
        api_server::Key,
        cache::{Cache, Cached, Change, Feed},
        queue::Queue,
    },
    vm::{lifecycle::Services, secrets::keep_only_credentials, watch::News},
};

#[derive(Clone)]
pub struct Caches {
    pub infra_machines: Cache<VmdriverMachine>,
    pub templates: Cache<VmdriverMachineTemplate>,
    pub machines: Cache<Machine>,
    pub clusters: Cache<Cluster>,
    pub secrets: Cache<Secret>,
}

pub struct Feeds {
    namespace: Option<String>,
    infra_machines: Feed<VmdriverMachine>,
    templates: Feed<VmdriverMachineTemplate>,
    machines: Feed<Machine>,
    clusters: Feed<Cluster>,
    secrets: Feed<Secret>,
}

#[derive(Clone, Default)]
pub struct Queues {
    pub infra_machines: Queue,
    pub templates: Queue,
    pub secrets: Queue,
}

/// Queues whatever depends on an object that has changed.
#[derive(Clone)]
pub struct Waker {
    pub caches: Caches,
    pub queues: Queues,
    pub services: Arc<Services>,
}

impl Caches {
    pub fn new(options: &Options) -> (Self, Feeds) {
        let (infra_machines, templates, secrets) = (Cache::new(), Cache::new(), Cache::new());
        let (machines, clusters) = (Cache::new(), Cache::new());
        let filter = options.watch_filter.as_ref().map(|it| format!("{WATCH_FILTER_LABEL}={it}"));
        let caches = Self {
            infra_machines: infra_machines.0,
            templates: templates.0,
            machines: machines.0,
            clusters: clusters.0,
            secrets: secrets.0,
        };
        let feeds = Feeds {
            namespace: options.namespace.clone(),
            infra_machines: infra_machines.1.selecting(filter.clone()),
            templates: templates.1.selecting(filter),
            machines: machines.1,
            clusters: clusters.1,
            // A management cluster's Secrets are large, and hold the keys of all its clusters.
            secrets: secrets.1.slimming(keep_only_credentials),
        };
        (caches, feeds)
    }

    pub async fn filled(&self) {
        tokio::join!(
            self.infra_machines.filled(),
            self.templates.filled(),
            self.machines.filled(),
            self.clusters.filled(),
            self.secrets.filled(),
        );
    }
}

impl Feeds {
    pub fn spawn(self, waker: &Waker, tasks: &mut JoinSet<()>) {
        let namespace = &self.namespace;
        tasks.spawn(waker.follow(self.infra_machines, namespace, Waker::infra_machine_changed));
        tasks.spawn(waker.follow(self.templates, namespace, Waker::template_changed));
        tasks.spawn(waker.follow(self.machines, namespace, Waker::machine_changed));
        tasks.spawn(waker.follow(self.clusters, namespace, Waker::cluster_changed));
        tasks.spawn(waker.follow(self.secrets, namespace, Waker::secret_changed));
    }
}

impl Waker {
    pub fn vms_changed(&self, news: News<'_>) {
        match news {
            News::Vm(key) => self.queues.infra_machines.add(key),
            News::Account(account) => self.wake(&Term::Account(account.clone())),
        }
    }

    fn follow<K: Cached>(
        &self,
        feed: Feed<K>,
        namespace: &Option<String>,
        changed: fn(&Self, &K),
    ) -> impl Future<Output = ()> + use<K> {
        let waker = self.clone();
        feed.run(self.services.server.clone(), namespace.clone(), move |change| match change {
            Change::Applied(object) => changed(&waker, object),
            Change::Deleted(object) => {
                waker.services.schedule.forget(object);
                changed(&waker, object);
            }
            Change::Relisted => waker.wake_all(),
        })
    }

    fn infra_machine_changed(&self, infra_machine: &VmdriverMachine) {
        self.queues.infra_machines.add(Key::of(infra_machine));
        if let Some(secret) = infra_machine.spec.worker.credentials_secret() {
            self.queues.secrets.add(Key::beside(infra_machine, secret));
        }
    }

    fn template_changed(&self, template: &VmdriverMachineTemplate) {
        self.queues.templates.add(Key::of(template));
        if let Some(secret) = template.spec.template.spec.credentials_secret() {
            self.queues.secrets.add(Key::beside(template, secret));
        }
    }

    fn machine_changed(&self, machine: &Machine) {
        if let Some(key) = machine.infra_machine() {
            self.queues.infra_machines.add(key);
        }
    }

    fn cluster_changed(&self, cluster: &Cluster) {
        self.wake(&Term::Cluster(Key::of(cluster)));
    }

    fn secret_changed(&self, secret: &Secret) {
        let key = Key::of(secret);
        self.caches.machines.find(&key).iter().for_each(|machine| self.machine_changed(machine));
        self.wake(&Term::Secret(key.clone()));
        self.queues.secrets.add(key);
    }

    fn wake(&self, term: &Term) {
        self.queues.infra_machines.add_all(self.caches.infra_machines.find(term));
        self.queues.templates.add_all(self.caches.templates.find(term));
    }

    fn wake_all(&self) {
        let infra_machines = self.caches.infra_machines.all();
        self.services.schedule.keep_only(&infra_machines);
        self.queues.infra_machines.add_all(infra_machines);
        self.queues.templates.add_all(self.caches.templates.all());
        self.queues.secrets.add_all(self.caches.secrets.all());
    }
}
