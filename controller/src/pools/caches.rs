//! The caches of all kinds, and whom each change wakes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    api::{Machine, MachinePool, MachineTerm},
    join_tokens::JoinTokens,
    nodes::Node,
    pool,
};
use crate::{
    runtime::{
        api_server::Key,
        cache::{Cache, Cached},
        queue::Queue,
    },
    vm::{lifecycle::Services, secrets::Account, watch::News, wiring::Wake},
};

#[derive(Clone, Default)]
pub struct Caches {
    pub machines: Cache<Machine>,
    pub pools: Cache<MachinePool>,
    pub secrets: Cache<Secret>,
    pub nodes: Cache<Node>,
}

#[derive(Clone, Default)]
pub struct Queues {
    pub machines: Queue,
    pub pools: Queue,
    pub secrets: Queue,
}

/// Queues whatever depends on an object that has changed.
#[derive(Clone)]
pub struct Waker {
    pub caches: Caches,
    pub queues: Queues,
    pub services: Arc<Services>,
    pub pool_memory: Arc<pool::Memory>,
    pub join_tokens: Arc<JoinTokens>,
}

impl Wake for Waker {
    fn accounts(&self) -> Vec<Account> {
        let mut accounts: Vec<Account> = self.caches.machines.terms(|term| match term {
            MachineTerm::Account(account) => Some(account.clone()),
            _ => None,
        });
        accounts.extend(self.caches.pools.terms(|account| Some(account.clone())));
        accounts
    }

    fn vms_changed(&self, news: News<'_>) {
        match news {
            News::Vm(key) => self.queues.machines.add(key),
            News::Account(account) => {
                self.wake_machines(&MachineTerm::Account(account.clone()));
                self.queues.pools.add_all(self.caches.pools.find(account));
            }
        }
    }

    fn wake_all(&self) {
        let machines = self.caches.machines.all();
        self.services.schedule.keep_only(&machines);
        self.queues.machines.add_all(machines);
        let pools = self.caches.pools.all();
        self.pool_memory.keep_only(&pools);
        self.join_tokens.keep_only(&pools);
        self.queues.pools.add_all(pools);
        self.queues.secrets.add_all(self.caches.secrets.all());
    }
}

impl Waker {
    pub fn machine_changed(&self, machine: &Machine) {
        self.queues.machines.add(Key::of(machine));
        for pool in machine.pool().into_iter().chain(machine.owning_pool().map(|it| &*it.name)) {
            self.queues.pools.add(Key::beside(machine, pool));
        }
        if let Some(secret) = machine.spec.credentials_secret() {
            self.queues.secrets.add(Key::beside(machine, secret));
        }
    }

    pub fn pool_changed(&self, pool: &MachinePool) {
        match self.caches.pools.get(&Key::of(pool)) {
            None => {
                self.pool_memory.forget(pool);
                self.join_tokens.forget(pool);
            }
            // This is the version before the change. Machines may be failing on its setting.
            Some(latest) if latest.spec.join_token != pool.spec.join_token => {
                self.join_tokens.wake_machines(pool);
            }
            Some(_) => {}
        }
        self.queues.pools.add(Key::of(pool));
    }

    pub fn secret_changed(&self, secret: &Secret) {
        self.wake_machines(&MachineTerm::Secret(Key::of(secret)));
        self.queues.secrets.add(Key::of(secret));
        // New user data ends a pool's back-off.
        let mut pools = self.caches.pools.all();
        pools
            .retain(|pool| pool.spec.template.spec.secrets().any(|name| name == secret.name_any()));
        self.queues.pools.add_all(pools);
    }

    pub fn node_changed(&self, node: &Node) {
        for term in node.terms() {
            let term = MachineTerm::Node(term);
            self.wake_machines(&term);
            // The rollout may have been undone before the cache showed the taint.
            if node.has_replacement_taint() {
                for machine in self.caches.machines.find(&term) {
                    if let Some(pool) = machine.pool() {
                        self.queues.pools.add(Key::beside(&*machine, pool));
                    }
                }
            }
        }
    }

    fn wake_machines(&self, term: &MachineTerm) {
        self.queues.machines.add_all(self.caches.machines.find(term));
    }
}
