//! The provider's caches, and whom each change wakes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    contract::{Cluster, MOVED_ANNOTATION, Machine},
    kinds::{VmdriverMachine, VmdriverMachineTemplate},
    owner::Term,
};
use crate::{
    runtime::{api_server::Key, cache::Cache, queue::Queue},
    vm::{
        lifecycle::{Services, VmOwner},
        secrets::Account,
        watch::News,
        wiring::Wake,
    },
};

#[derive(Clone, Default)]
pub struct Caches {
    pub infra_machines: Cache<VmdriverMachine>,
    pub templates: Cache<VmdriverMachineTemplate>,
    pub machines: Cache<Machine>,
    pub clusters: Cache<Cluster>,
    pub secrets: Cache<Secret>,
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

impl Wake for Waker {
    fn accounts(&self) -> Vec<Account> {
        self.caches.infra_machines.terms(Term::account)
    }

    fn vms_changed(&self, news: News<'_>) {
        match news {
            News::Vm(key) => self.queues.infra_machines.add(key),
            News::Account(account) => self.wake(&Term::Account(account.clone())),
        }
    }

    fn wake_all(&self) {
        let infra_machines = self.caches.infra_machines.all();
        self.services.schedule.keep_only(&infra_machines);
        self.queues.infra_machines.add_all(infra_machines);
        self.queues.templates.add_all(self.caches.templates.all());
        self.queues.secrets.add_all(self.caches.secrets.all());
    }
}

impl Waker {
    pub fn infra_machine_changed(&self, infra_machine: &VmdriverMachine) {
        self.queues.infra_machines.add(Key::of(infra_machine));
        // Its VM now belongs to another management cluster, and is no orphan.
        if infra_machine.annotations().contains_key(MOVED_ANNOTATION) {
            self.services.accounts_to_search.remove(&infra_machine.account());
        }
        if let Some(secret) = infra_machine.spec.worker.credentials_secret() {
            self.queues.secrets.add(Key::beside(infra_machine, secret));
        }
    }

    pub fn template_changed(&self, template: &VmdriverMachineTemplate) {
        self.queues.templates.add(Key::of(template));
        if let Some(secret) = template.spec.template.spec.credentials_secret() {
            self.queues.secrets.add(Key::beside(template, secret));
        }
    }

    pub fn machine_changed(&self, machine: &Machine) {
        if let Some(key) = machine.infra_machine() {
            self.queues.infra_machines.add(key);
        }
    }

    pub fn cluster_changed(&self, cluster: &Cluster) {
        self.wake(&Term::Cluster(Key::of(cluster)));
    }

    pub fn secret_changed(&self, secret: &Secret) {
        let key = Key::of(secret);
        self.caches.machines.find(&key).iter().for_each(|machine| self.machine_changed(machine));
        self.wake(&Term::Secret(key.clone()));
        self.queues.secrets.add(key);
    }

    pub fn wake(&self, term: &Term) {
        self.queues.infra_machines.add_all(self.caches.infra_machines.find(term));
        self.queues.templates.add_all(self.caches.templates.find(term));
    }
}
