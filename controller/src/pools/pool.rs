//! A MachinePool: reports on its machines, and carries out what [`plan`] decides.

mod act;
mod images;
mod memory;
mod plan;
mod report;
mod standing;
mod view;

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt, api::ListParams};
use serde_json::json;

use super::{
    api::{Machine, MachinePool, MachineTerm, POOL_LABEL, UPDATE_IMAGE_ANNOTATION},
    metrics::Metrics,
};
use crate::{
    runtime::{
        api_server::{Key, is_deleting},
        cache::Cache,
        queue::RESYNC,
    },
    vm::lifecycle::Services,
};
use images::{LookUp, Newest};
pub use memory::Memory;
use memory::Trust;
use view::View;

pub struct Pools {
    pub services: Arc<Services>,
    pub machines: Cache<Machine>,
    pub memory: Arc<Memory>,
    pub metrics: Arc<Metrics>,
    pub replace_after: Duration,
}

impl Pools {
    pub async fn reconcile(self: Arc<Self>, pool: Arc<MachinePool>) -> kube::Result<Duration> {
        let server = &self.services.server;
        if let Some(rest) = self.memory.rest_left(&pool) {
            return Ok(rest);
        }
        if server.discard_unreadable_status(&*pool).await? {
            return Ok(RESYNC);
        }
        let (newest, look_up_again_in) = self.newest_images(&pool).await.unzip();
        let machines = self.machines.find(&MachineTerm::Pool(Key::of(&*pool)));
        self.memory.start_rest(&pool, machines.len());
        let mut view = self.view(MachinePool::clone(&pool), machines, newest);
        if view.has_work() {
            view = match self.memory.trust(&pool, &view.active_uids()) {
                Trust::Wait(wait) => return Ok(wait),
                trust => self.confirm(view, trust).await?,
            };
        }
        if view.is_finished() {
            return server.set_finalizer(&view.pool, false).await.map(|_| RESYNC);
        }

        // Before anything else: a failure is to be on record before its machine is replaced, and a
        // pool with a finalizer and no status is taken for a restored one.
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
        if !is_deleting(&view.pool) {
            view.pool = server.set_finalizer(&view.pool, true).await?;
        }
        if view.has_work() {
            // Should a write fail, it may have taken effect all the same.
            self.memory.expect(&view.pool, None);
            let active = act::act(&view, server, &self.metrics).await?;
            self.memory.expect(&view.pool, Some(active));
        }
        Ok(view.look_again_in().into_iter().chain(look_up_again_in).min().unwrap_or(RESYNC))
    }

    /// What the template's look-up of images finds, if it has one, and when to ask again.
    async fn newest_images(&self, pool: &MachinePool) -> Option<(Newest, Duration)> {
        let look_up = LookUp::of(pool, &self.services).filter(|_| !is_deleting(pool))?;
        let inputs = look_up.inputs();
        if let Some(known) = self.memory.newest(pool, &inputs) {
            return Some(known);
        }
        let answer = look_up.send(&self.services).await;
        self.memory.keep_newest(pool, inputs, &answer);
        Some(answer)
    }

    /// The view to act on: with the pool as it is now, and with its machines as they are now unless
    /// the cache is known to have all that the pool has made and deleted.
    async fn confirm(&self, view: View, trust: Trust) -> kube::Result<View> {
        let (server, key) = (&self.services.server, Key::of(&view.pool));
        let pool = server.api_of(&view.pool).get(&key.name).await?;
        let same = pool.resource_version() == view.pool.resource_version();
        // Letting the pool go is final, and the listing that it takes is an empty one.
        if same && trust == Trust::Cache && !view.is_finished() {
            return Ok(view);
        }
        let labelled = ListParams::default().labels(&format!("{POOL_LABEL}={}", key.name));
        let listed = server.list::<Machine>(&key.namespace, labelled).await?;
        let mut machines: Vec<_> = listed.into_iter().map(Arc::new).collect();
        machines.extend(view.strays);
        let view = self.view(pool, machines, view.newest);
        self.memory.expect(&view.pool, Some(view.active_uids()));
        Ok(view)
    }

    fn view(&self, pool: MachinePool, machines: Vec<Arc<Machine>>, newest: Option<Newest>) -> View {
        View::new(&self.services, self.replace_after, pool, machines, newest)
    }
}
