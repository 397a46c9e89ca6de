//! A MachinePool: reports on its machines, and carries out what [`plan`] decides.

mod act;
mod compare;
mod facts;
mod images;
mod limits;
mod memory;
mod order;
mod plan;
mod report;
mod retry;
mod taints;
mod view;

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt, api::ListParams};
use serde_json::json;

use super::{
    api::{
        Machine, MachinePool, MachineTerm, POOL_LABEL, RETRY_ANNOTATION, UPDATE_IMAGE_ANNOTATION,
    },
    drain,
    metrics::Metrics,
};
use crate::runtime::{
    api_server::{Key, is_deleting},
    queue::RESYNC,
};
use images::{LookUp, Newest};
pub use memory::Memory;
use memory::Trust;
pub use view::Sources;
use view::{RECHECK, View};

/// Each candidate for deletion costs a listing of pods, so only this many more than needed are weighed.
const EXTRA_CANDIDATES: usize = 100;

pub struct Pools {
    pub sources: Sources,
    pub memory: Arc<Memory>,
    pub metrics: Arc<Metrics>,
}

impl Pools {
    pub async fn reconcile(self: Arc<Self>, pool: Arc<MachinePool>) -> kube::Result<Duration> {
        let (server, join_tokens) = (&self.sources.services.server, &self.sources.join_tokens);
        if let Some(delay) = self.memory.delay_left(&pool) {
            return Ok(delay);
        }
        if server.discard_unreadable_status(&*pool).await? {
            return Ok(RESYNC);
        }
        let members = || self.sources.machines.find(&MachineTerm::Pool(Key::of(&*pool)));
        let (newest, look_up_again_in) = self.newest_images(&pool, members).await.unzip();
        let machines = members();
        self.memory.start_delay(&pool, machines.len());
        let mut view = View::new(&self.sources, MachinePool::clone(&pool), machines, newest);
        if view.has_work() {
            view = match self.memory.trust(&pool, &view.active_uids()) {
                Trust::Wait(wait) => return Ok(wait),
                trust => self.confirm(view, trust).await?,
            };
            if let Some(size) = view.pool.size_to_keep(&view.machines) {
                // The change wakes the pool again, and it adopts the machines then.
                let resize = json!({ "spec": { "replicas": size } });
                return server.patch(&view.pool, resize).await.map(|_| RESYNC);
            }
            self.check_removals(&mut view).await?;
        }
        if view.is_finished() {
            join_tokens.delete_all(&view.pool).await?;
            return server.set_finalizer(&view.pool, false).await.map(|_| RESYNC);
        }

        // The status is written first. A failure must be on record before its machine is replaced, and
        // a pool with a finalizer and no status would be taken for a restored one.
        let (status, events) = report::report(&view);
        if view.pool.status.as_ref() != Some(&status) {
            view.pool = server.patch_status(&view.pool, &status).await?;
        }
        for event in events {
            event.publish(server, view.pool.object_ref(&())).await;
        }
        let pin_is_final = view.awaits_machines_until.is_none();
        if pin_is_final && view.newest.as_ref().is_some_and(Newest::grants_update) {
            let done = json!({ "metadata": { "annotations": { UPDATE_IMAGE_ANNOTATION: null } } });
            view.pool = server.patch(&view.pool, done).await?;
        }
        if view.pool.annotations().contains_key(RETRY_ANNOTATION) {
            // Someone may have deleted the token, which the controller cannot see.
            join_tokens.forget(&view.pool);
            let done = json!({ "metadata": { "annotations": { RETRY_ANNOTATION: null } } });
            view.pool = server.patch(&view.pool, done).await?;
        }
        if !is_deleting(&view.pool) {
            view.pool = server.set_finalizer(&view.pool, true).await?;
        }
        // A token comes after the finalizer, so that it cannot outlast the pool.
        let tokens_due_in = join_tokens.update(&mut view.pool, view.plan.create > 0).await?;
        // The taints come before any deletion, whose evicted pods they are for.
        let taints_are_set = taints::update(&view, &self.sources.nodes, server).await;
        if view.has_work() {
            // A write that fails may still have taken effect.
            self.memory.expect(&view.pool, None);
            let active = act::act(&view, server, &self.metrics).await?;
            self.memory.expect(&view.pool, Some(active));
        }
        let waits = [
            view.look_again_in(),
            look_up_again_in,
            tokens_due_in,
            (!taints_are_set).then_some(RECHECK),
        ];
        Ok(waits.into_iter().flatten().min().unwrap_or(RESYNC))
    }

    /// What the template's look-up of images finds, if it has one, and when to ask again.
    async fn newest_images(
        &self,
        pool: &MachinePool,
        members: impl Fn() -> Vec<Arc<Machine>>,
    ) -> Option<(Newest, Duration)> {
        if is_deleting(pool) {
            return None;
        }
        let look_up = LookUp::of(pool, &members(), &self.sources.services)?;
        let inputs = look_up.inputs();
        if let Some(known) = self.memory.newest(pool, &inputs)
            && look_up.is_answered_by(&known.0)
        {
            return Some(known);
        }
        let answer = look_up.send(&self.sources.services).await;
        self.memory.keep_newest(pool, inputs, &answer);
        Some(answer)
    }

    /// The view to act on: with the pool as it is now, and with its machines as they are now unless
    /// the cache is known to have all that the pool has made and deleted.
    async fn confirm(&self, view: View, trust: Trust) -> kube::Result<View> {
        let (server, key) = (&self.sources.services.server, Key::of(&view.pool));
        let pool = server.api_of(&view.pool).get(&key.name).await?;
        let same = pool.resource_version() == view.pool.resource_version();
        // Removing the finalizer cannot be undone, so a finished pool is always checked by a listing.
        if same && trust == Trust::Cache && !view.is_finished() {
            return Ok(view);
        }
        let labelled = ListParams::default().labels(&format!("{POOL_LABEL}={}", key.name));
        let listed = server.list::<Machine>(&key.namespace, labelled).await?;
        let mut machines: Vec<_> = listed.into_iter().map(Arc::new).collect();
        machines.extend(view.strays);
        let view = View::new(&self.sources, pool, machines, view.newest);
        self.memory.expect(&view.pool, Some(view.active_uids()));
        Ok(view)
    }

    /// Plans again with what only the API server knows: the pods on the Nodes that might go, and then
    /// the Nodes as they are now.
    async fn check_removals(&self, view: &mut View) -> kube::Result<()> {
        let Sources { services, nodes, .. } = &self.sources;
        let candidates = candidates(view);
        if candidates.len() > view.plan.delete.len() {
            let nodes_of = |&index: &usize| nodes.cached_of(&view.machines[index].vm_identity());
            let vms: Vec<_> = candidates.iter().map(nodes_of).collect();
            let costs = drain::costs(&services.server, &vms).await;
            for (index, cost) in candidates.into_iter().zip(costs) {
                view.comparisons[index].facts.drain_cost = cost;
            }
            view.make_plan();
        }
        if view.plan.depends_on_nodes {
            view.read_nodes(&self.sources, &*nodes.all_fresh().await?);
            view.make_plan();
        }
        Ok(())
    }
}

/// The machines that the plan deletes as surplus or old, and those that could go in their place.
fn candidates(view: &View) -> Vec<usize> {
    let (facts, planned) = (view.facts(), &view.plan.delete);
    let is_candidate = |&index: &usize| {
        let machine = &facts[index];
        let has_peer = planned.iter().any(|&other| facts[other].is_old() == machine.is_old());
        has_peer && !machine.deleting && !machine.held && !machine.named
    };
    let mut candidates: Vec<_> = (0..facts.len()).filter(is_candidate).collect();
    order::sort_by_who_goes_first(&mut candidates, &facts);
    candidates.truncate(planned.len() + EXTRA_CANDIDATES);
    candidates
}
