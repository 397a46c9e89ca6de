//! The caches of all kinds, and whom each change wakes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use tokio::task::JoinSet;

use super::{
    api::{Machine, MachinePool, MachineTerm},
    nodes::Node,
    pool,
};
use crate::{
    runtime::{
        api_server::Key,
        cache::{Cache, Cached, Change, Feed},
        queue::Queue,
    },
    vm::{lifecycle::Services, watch::News},
};

#[derive(Clone)]
pub struct Caches {
    pub machines: Cache<Machine>,
    pub pools: Cache<MachinePool>,
    pub secrets: Cache<Secret>,
    pub nodes: Cache<Node>,
}

pub struct Feeds(Feed<Machine>, Feed<MachinePool>, Feed<Secret>, Feed<Node>);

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
}

impl Caches {
    pub fn new() -> (Self, Feeds) {
        let (machines, pools) = (Cache::new(), Cache::new());
        let (secrets, nodes) = (Cache::new(), Cache::new());
        (
            Self { machines: machines.0, pools: pools.0, secrets: secrets.0, nodes: nodes.0 },
            Feeds(machines.1, pools.1, secrets.1, nodes.1),
        )
    }

    pub async fn filled(&self) {
        tokio::join!(
            self.machines.filled(),
            self.pools.filled(),
            self.secrets.filled(),
            self.nodes.filled(),
        );
    }
}

impl Feeds {
    pub fn spawn(self, waker: &Waker, namespace: &str, tasks: &mut JoinSet<()>) {
        tasks.spawn(waker.follow(self.0, Some(namespace), Waker::machine_changed));
        tasks.spawn(waker.follow(self.1, Some(namespace), Waker::pool_changed));
        tasks.spawn(waker.follow(self.2, Some(namespace), Waker::secret_changed));
        tasks.spawn(waker.follow(self.3, None, Waker::node_changed));
    }
}

impl Waker {
    pub fn vms_changed(&self, news: News<'_>) {
        match news {
            News::Vm(key) => self.queues.machines.add(key),
            News::Account(account) => {
                self.wake_machines(&MachineTerm::Account(account.clone()));
                self.queues.pools.add_all(self.caches.pools.find(account));
            }
        }
    }

    fn follow<K: Cached>(
        &self,
        feed: Feed<K>,
        namespace: Option<&str>,
        changed: fn(&Self, &K, bool),
    ) -> impl Future<Output = ()> + use<K> {
        let waker = self.clone();
        feed.run(self.services.server.clone(), namespace.map(str::to_owned), move |change| {
            match change {
                Change::Applied(object) => changed(&waker, object, false),
                Change::Deleted(object) => changed(&waker, object, true),
                Change::Relisted => waker.wake_all(),
            }
        })
    }

    fn machine_changed(&self, machine: &Machine, deleted: bool) {
        if deleted {
            self.services.schedule.forget(machine);
        } else {
            self.queues.machines.add(Key::of(machine));
        }
        for pool in machine.pool().into_iter().chain(machine.owning_pool().map(|it| &*it.name)) {
            self.queues.pools.add(Key::beside(machine, pool));
        }
        if let Some(secret) = machine.spec.credentials_secret() {
            self.queues.secrets.add(Key::beside(machine, secret));
        }
    }

    fn pool_changed(&self, pool: &MachinePool, deleted: bool) {
        if deleted {
            self.pool_memory.forget(pool);
        }
        self.queues.pools.add(Key::of(pool));
    }

    fn secret_changed(&self, secret: &Secret, _deleted: bool) {
        self.wake_machines(&MachineTerm::Secret(Key::of(secret)));
        self.queues.secrets.add(Key::of(secret));
    }

    fn node_changed(&self, node: &Node, _deleted: bool) {
        for term in node.terms() {
            self.wake_machines(&MachineTerm::Node(term));
        }
    }

    fn wake_machines(&self, term: &MachineTerm) {
        self.queues.machines.add_all(self.caches.machines.find(term));
    }

    fn wake_all(&self) {
        let machines = self.caches.machines.all();
        self.services.schedule.keep_only(&machines);
        self.queues.machines.add_all(machines);
        let pools = self.caches.pools.all();
        self.pool_memory.keep_only(&pools);
        self.queues.pools.add_all(pools);
        self.queues.secrets.add_all(self.caches.secrets.all());
    }
}
