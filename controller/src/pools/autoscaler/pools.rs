//! Reads and resizes pools for the autoscaler.
//!
//! A cache may not show the latest write yet, least of all one that another replica made. So a pool's
//! size always comes from the API server, as does all that a write depends on.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use kube::{ResourceExt, api::ListParams};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tonic::Status;
use tracing::info;

use super::{
    contract::{InstanceError, NodeRef},
    group::{Group, Shrink, Target, size_limits},
    stand_in::StandIn,
};
use crate::{
    pools::{
        api::{Machine, MachinePool, MachineTerm, POOL_LABEL},
        caches::Caches,
        nodes::{NodeReader, NodeTerm, instance_id},
    },
    runtime::{
        api_server::{ApiServer, Key, brief},
        cache::Cached,
    },
};

/// Each write of a pool's status conflicts with ours. A busy pool has a few in a second.
const MAX_ATTEMPTS: usize = 10;

pub struct Pools {
    server: ApiServer,
    namespace: String,
    caches: Caches,
    nodes: NodeReader,
    /// The autoscaler deletes several Nodes at once, whose writes would conflict with each other.
    writing: Mutex<()>,
}

impl Pools {
    pub fn new(server: ApiServer, namespace: &str, caches: Caches) -> Self {
        let nodes = NodeReader::new(&server, caches.nodes.clone());
        Self { server, namespace: namespace.to_owned(), caches, nodes, writing: Mutex::default() }
    }

    pub fn all_cached(&self) -> Vec<Arc<MachinePool>> {
        self.caches.pools.all()
    }

    pub fn cached(&self, name: &str) -> Result<Arc<MachinePool>, Status> {
        self.caches.pools.get(&self.key(name)).ok_or_else(no_such_pool)
    }

    pub async fn read(&self, name: &str) -> Result<MachinePool, Status> {
        // The caller's text goes into a URL only if it is known to be a pool's name.
        let api = self.server.api_of(&*self.cached(name)?);
        api.get_opt(name).await.map_err(unavailable)?.ok_or_else(no_such_pool)
    }

    /// The pool, with its machines as the cache has them.
    pub fn group(&self, pool: MachinePool, cannot_create: Option<InstanceError>) -> Group {
        let machines = self.cached_machines(&pool);
        Group::new(pool, machines, &self.nodes, cannot_create)
    }

    /// A Node that is on its way out or set aside is in no pool. It is no part of the size, and would
    /// otherwise be counted in place of a Node that is still to come.
    pub fn pool_of(&self, node: &NodeRef) -> Option<Arc<MachinePool>> {
        if let Some(stand_in) = StandIn::parse(&node.provider_id) {
            return self.cached(stand_in.pool).ok();
        }
        let machine = self.machine_of(node)?;
        let pool = self.cached(machine.pool()?).ok()?;
        let is_extra = pool.is_losing(&machine) || pool.has_set_aside(&machine.name_any());
        (pool.owns(&machine) && !is_extra).then_some(pool)
    }

    pub async fn increase(&self, name: &str, delta: i32) -> Result<(), Status> {
        let _writing = self.writing.lock().await;
        for _ in 0..MAX_ATTEMPTS {
            let (pool, limits) = self.read_autoscaled(name).await?;
            let size = pool.desired().cast_signed().saturating_add(delta);
            if size > *limits.end() {
                return Err(Status::failed_precondition(format!(
                    "{size} machines would be more than the pool's maxReplicas, {}",
                    limits.end()
                )));
            }
            if self.resize(&pool, json!({ "spec": { "replicas": size } })).await? {
                return Ok(());
            }
        }
        Err(keeps_changing())
    }

    pub async fn take_back(&self, name: &str, count: usize) -> Result<(), Status> {
        self.shrink(name, None, |group| group.take_back(count)).await
    }

    /// If one of the Nodes is not the pool's, none is deleted.
    pub async fn delete(&self, name: &str, nodes: &[NodeRef]) -> Result<(), Status> {
        let pool = self.cached(name)?;
        // By name, so that a machine that is named twice counts once.
        let mut targets = BTreeMap::new();
        for node in nodes {
            let target = self.target(&pool, node).ok_or_else(|| {
                let node = format!("{:.253}", node.name);
                Status::failed_precondition(format!("the Node {node:?} is not in the pool {name}"))
            })?;
            targets.insert(target.name.clone(), target);
        }
        let targets: Vec<_> = targets.into_values().collect();
        // Whether a Node may go depends on its own machine alone, which spares a large pool a listing.
        let only = targets.iter().all(|target| target.is_node).then_some(&*targets);
        self.shrink(name, only, |group| group.delete(&targets, self.server.clock.now())).await
    }

    /// Reads afresh all of the pool's machines, or `only` some, and writes what `decide` makes of them.
    async fn shrink(
        &self,
        name: &str,
        only: Option<&[Target]>,
        decide: impl Fn(&Group) -> Shrink,
    ) -> Result<(), Status> {
        let _writing = self.writing.lock().await;
        for _ in 0..MAX_ATTEMPTS {
            // The pool names a machine that it is removing until that one is gone. With the pool read
            // first, every earlier removal shows in the pool or in the machines.
            let (pool, _) = self.read_autoscaled(name).await?;
            let machines = match only {
                Some(targets) => self.reread_machines(&pool, targets).await,
                None => self.list_machines(&pool).await,
            };
            let machines = machines.map_err(unavailable)?;
            // A listing can outlast the time between two writes of the status, which change nothing here.
            let (latest, _) = self.read_autoscaled(name).await?;
            if latest.spec != pool.spec {
                continue;
            }

            let group = Group::new(latest, machines.clone(), &self.nodes, None);
            let (pool, shrink) = (&group.pool, decide(&group));
            let removal = pool.removal_patch(&shrink.machines, shrink.unmade, &machines);
            if shrink.count() == 0 || self.resize(pool, removal).await? {
                return shrink.refusal.map_or(Ok(()), |why| Err(Status::failed_precondition(why)));
            }
        }
        Err(keeps_changing())
    }

    /// Writes `patch`, and returns false if the pool has changed since it was read.
    /// After any other failure the write may have been made, and so must not be tried again.
    async fn resize(&self, pool: &MachinePool, patch: Value) -> Result<bool, Status> {
        match self.server.patch(pool, patch).await {
            Ok(resized) => {
                let (from, to) = (pool.desired(), resized.desired());
                info!(pool = pool.name_any(), from, to, "the autoscaler has resized the pool");
                Ok(true)
            }
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
            Err(error) => Err(unavailable(error)),
        }
    }

    async fn read_autoscaled(
        &self,
        name: &str,
    ) -> Result<(MachinePool, RangeInclusive<i32>), Status> {
        let pool = self.read(name).await?;
        let limits = size_limits(&pool).ok_or_else(|| {
            Status::failed_precondition(format!(
                "the pool {name} is paused, is being deleted, or lacks minReplicas and maxReplicas"
            ))
        })?;
        Ok((pool, limits))
    }

    fn cached_machines(&self, pool: &MachinePool) -> Vec<Arc<Machine>> {
        self.caches.machines.find(&MachineTerm::Pool(Key::of(pool)))
    }

    async fn list_machines(&self, pool: &MachinePool) -> kube::Result<Vec<Arc<Machine>>> {
        let labelled = ListParams::default().labels(&format!("{POOL_LABEL}={}", pool.name_any()));
        let listed = self.server.list::<Machine>(&self.namespace, labelled).await?;
        Ok(listed.into_iter().map(Arc::new).collect())
    }

    async fn reread_machines(
        &self,
        pool: &MachinePool,
        targets: &[Target],
    ) -> kube::Result<Vec<Arc<Machine>>> {
        let api = self.server.api::<Machine>(&self.namespace);
        let mut machines = Vec::new();
        for machine in self.cached_machines(pool) {
            let name = machine.name_any();
            if targets.iter().any(|target| target.name == name) {
                machines.extend(api.get_opt(&name).await?.map(Arc::new));
            } else {
                machines.push(machine);
            }
        }
        Ok(machines)
    }

    /// `None` if the Node is not the pool's.
    fn target(&self, pool: &MachinePool, node: &NodeRef) -> Option<Target> {
        if let Some(stand_in) = StandIn::parse(&node.provider_id) {
            let target = Target { name: stand_in.name.to_owned(), is_node: false };
            return (stand_in.pool == pool.name_any()).then_some(target);
        }
        let machine = self.machine_of(node).filter(|machine| pool.owns(machine))?;
        // For an instance with no Node, the autoscaler puts the id in place of a name.
        Some(Target { name: machine.name_any(), is_node: !node.name.contains('/') })
    }

    fn machine_of(&self, node: &NodeRef) -> Option<Arc<Machine>> {
        let find = |term| self.caches.machines.find(&MachineTerm::Node(term));
        if let Some(id) = instance_id(&node.provider_id) {
            return find(NodeTerm::Instance(id.to_owned())).into_iter().next();
        }
        // With no instance id, only the Node's host name and addresses can tell.
        let cached = self.caches.nodes.get(&Key::new("", &node.name))?;
        cached.terms().into_iter().flat_map(find).find(|machine| {
            let own_nodes = self.nodes.cached_of(&machine.vm_identity());
            own_nodes.iter().any(|own| own.name_any() == node.name)
        })
    }

    fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }
}

fn no_such_pool() -> Status {
    Status::not_found("there is no MachinePool with the group's id as its name")
}

fn keeps_changing() -> Status {
    Status::aborted("the pool keeps changing, and has not been resized")
}

fn unavailable(error: kube::Error) -> Status {
    Status::unavailable(format!("a request to the API server has failed: {}", brief(&error)))
}
