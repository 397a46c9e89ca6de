//! A Machine's life: create its VM, follow the VM and its Node, and remove both.

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, api::Patch};
use serde_json::json;
use vmdriver::{
    status::{Observation, Operation},
    v1,
};

use super::{
    api::{
        MADE_BY_ANNOTATION, Machine, MachinePool, MachineTerm, REPLACED_FOR_ANNOTATION,
        RETRY_ANNOTATION,
    },
    claim,
    drain::Drainer,
    join_tokens::{JoinTokens, UserData},
    node_marks,
    nodes::{Node, NodeReader},
};
use crate::{
    runtime::{
        api_server::{ApiServer, Key, is_deleting, unless_gone},
        cache::Cache,
        patch::{self, has_finalizer},
        queue::RESYNC,
    },
    vm::{
        lifecycle::{self, Deletion, Launch, Record, Services, Siblings, VmOwner},
        metrics::MachineMetrics,
    },
};

/// A pool wakes its machines once it has a token. This timer is a fallback for a lost wake-up.
const TOKEN_RECHECK: Duration = Duration::from_secs(30);

pub struct Machines {
    pub services: Arc<Services>,
    pub machines: Cache<Machine>,
    pub nodes: Arc<NodeReader>,
    pub drainer: Arc<Drainer>,
    pub pools: Cache<MachinePool>,
    pub join_tokens: Arc<JoinTokens>,
    pub metrics: Arc<MachineMetrics<Machine>>,
}

impl Machines {
    pub async fn reconcile(self: Arc<Self>, machine: Arc<Machine>) -> kube::Result<Duration> {
        let services = &*self.services;
        if let Some(wait) = services.schedule.wait_for_own_write(&*machine) {
            return Ok(wait);
        }
        // With this annotation and no status it would pass for new, although a create may be under way.
        if ApiServer::has_unreadable_status(&*machine) && machine.is_marked(MADE_BY_ANNOTATION) {
            let unmark = json!({ "metadata": { "annotations": { MADE_BY_ANNOTATION: null } } });
            return services.server.patch(&*machine, unmark).await.map(|_| RESYNC);
        }
        let let_go = is_deleting(&*machine) && !has_finalizer(&*machine);
        if let_go || services.server.discard_unreadable_status(&*machine).await? {
            return Ok(RESYNC);
        }
        let mut record = Record::open(services, Machine::clone(&machine), self.is_new(&machine));
        if machine.annotations().contains_key(RETRY_ANNOTATION) {
            self.retry(&mut record).await?;
        }
        if is_deleting(&*machine) {
            self.delete(&mut record).await?
        } else {
            self.keep(&mut record).await?
        }
        Ok(record.come_back_in())
    }

    /// Acts on the `retry` annotation, and removes it.
    async fn retry(&self, record: &mut Record<'_, Machine>) -> kube::Result<()> {
        let (server, machine) = (&self.services.server, &record.owner);
        self.services.schedule.forget(machine);
        // A broken machine has no call to repeat. What it waits for is its pool's back-off.
        if record.status.core.needs_replacement()
            && !is_deleting(machine)
            && let Some(pool) = self.pool_of(machine)
        {
            let retry = json!({ "metadata": { "annotations": { RETRY_ANNOTATION: "now" } } });
            let (api, params) = (server.api_of(&*pool), server.patch_params());
            unless_gone(api.patch(&pool.name_any(), &params, &Patch::Merge(retry)).await)?;
        }
        record.patch(json!({ "metadata": { "annotations": { RETRY_ANNOTATION: null } } })).await
    }

    /// Whether an empty status means that nothing has happened yet, rather than that it was lost.
    ///
    /// A restored Machine has our finalizer and no status. So does one that a pool has just made, but
    /// that one names its pool's current UID, which a restore changes.
    fn is_new(&self, machine: &Machine) -> bool {
        !has_finalizer(machine) || self.pool_of(machine).is_some_and(|pool| pool.made(machine))
    }

    async fn keep(&self, record: &mut Record<'_, Machine>) -> kube::Result<()> {
        if !has_finalizer(&record.owner) {
            // The status comes first: a Machine with the finalizer and no status is taken for a restored one.
            record.save().await?;
            record.set_finalizer(true).await?;
        }
        // The pool marked it for deletion, but it recovered first.
        if record.owner.is_marked(REPLACED_FOR_ANNOTATION) && record.status.core.is_ready() {
            let annotations = json!({ REPLACED_FOR_ANNOTATION: null });
            record.patch(json!({ "metadata": { "annotations": annotations } })).await?;
        }
        self.services.secrets.hold(&record.owner.account()).await?;
        if record.status.provider_id().is_some() {
            self.follow(record).await?;
            let tags = record.owner.spec.vm.tags();
            lifecycle::update_tags(record, tags).await?;
        }
        if record.status.core.needs_create() {
            let Some(launch) = self.launch_with_token(&record.owner) else {
                record.come_back_within(TOKEN_RECHECK);
                let since = record.owner.creation_timestamp().map(|time| time.0);
                return record.save_soon(since).await;
            };
            let machine = record.owner.clone();
            let siblings = || Siblings {
                machines: self.siblings(&machine),
                retried_at: self
                    .pool_of(&machine)
                    .and_then(|pool| pool.status.as_ref()?.retried_at),
            };
            lifecycle::create(record, launch, siblings).await?;
        }
        Ok(())
    }

    /// Records what has become of the VM and its Node.
    async fn follow(&self, record: &mut Record<'_, Machine>) -> kube::Result<()> {
        let had_joined = record.status.core.joined_at.is_some();
        let node_is_ready = self.has_ready_node(record);
        let retry_after = match claim::refutation(record) {
            Some(error) => {
                record.observe(Observation::Failed { operation: Operation::Get, error: &error })
            }
            None => lifecycle::follow(record, node_is_ready).await,
        };
        let startup_timeout = record.owner.spec.node_startup_timeout();
        if !self.has_ready_node(record) {
            lifecycle::diagnose(record, startup_timeout).await;
        }
        let nodes = self.nodes_of(record);
        let marked = node_marks::apply(record, &nodes, &self.nodes).await;
        let mut node = nodes.first().map(|node| node.report());
        // No pod can land on such a Node, so a rollout must not drain another one in its favour.
        if let (Some(report), Err(problem)) = (&mut node, &marked)
            && report.ready
            && !record.status.core.node_ready
            && nodes[0].has_startup_taint()
        {
            report.ready = false;
            (report.reason, report.message) = ("it still has the start-up taint", problem.as_str());
        }
        record.observe(Observation::NodeReported { node, startup_timeout });
        // If the provider id is gone, the VM died at launch. The next launch waits like any retry.
        if record.status.provider_id().is_none() {
            let launch = self.launch(&record.owner);
            lifecycle::postpone_create(record, launch, retry_after).await?;
        }
        record.save_soon(record.create_began()).await?;
        if !had_joined && let Some(saved) = record.owner.core() {
            self.metrics.count_join(saved);
        }
        Ok(())
    }

    /// Drains the Node, terminates the VM, removes the Node, and only then lets the Machine go.
    async fn delete(&self, record: &mut Record<'_, Machine>) -> kube::Result<()> {
        let node_is_ready = self.has_ready_node(record);
        // The driver would refuse to end that VM, but only after its Node had been drained.
        if let Some(error) = claim::refutation(record) {
            record.observe(Observation::DeleteStarted);
            record.observe(Observation::Failed { operation: Operation::Delete, error: &error });
            return record.save().await;
        }
        let mut deletion = lifecycle::prepare_deletion(record, node_is_ready).await?;
        if let Deletion::Due(termination) = deletion {
            let pool = self.pool_of(&record.owner);
            if !self.drainer.drain_machine(record, pool.as_deref()).await {
                return record.save().await;
            }
            deletion = termination.send(record).await?;
        }
        if !matches!(deletion, Deletion::Done) {
            return Ok(());
        }
        // The Node goes only now, since a kubelet that still ran would register it again.
        let mut nodes = self.nodes_of(record);
        if !claim::is_confirmed(&record.status) {
            nodes.retain(|node| node_marks::were_applied(record, node));
        }
        for node in nodes {
            unless_gone(self.nodes.api().delete(&node.name_any(), &patch::only(&*node)).await)?;
        }
        lifecycle::finish_deletion(record).await
    }

    fn launch(&self, machine: &Machine) -> Launch {
        let user_data = machine.spec.user_data_secret_ref.as_ref().map(|secret| {
            self.services.secrets.user_data(&Key::beside(machine, &secret.name), &secret.key)
        });
        let spec = user_data.transpose().and_then(|user_data| {
            Ok(v1::VmSpec {
                user_data: user_data.unwrap_or_default(),
                ..machine.spec.vm.to_proto()?
            })
        });
        let (spec, choices) = match machine.spec.choices() {
            Ok(choices) => (spec, choices),
            Err(error) => (Err(error), None),
        };
        let looks_up_image = choices.as_ref().is_some_and(|choices| choices.image.is_some());
        let pinned_images = looks_up_image.then(|| machine.spec.pinned_images.clone());
        Launch {
            spec,
            choices,
            pinned_images: pinned_images.unwrap_or_default(),
            filled_user_data: None,
        }
    }

    /// `None` while the machine's pool is making a join token.
    fn launch_with_token(&self, machine: &Machine) -> Option<Launch> {
        let mut launch = self.launch(machine);
        if let Ok(spec) = &launch.spec {
            match self.join_tokens.fill_in(self.pool_of(machine).as_deref(), &spec.user_data) {
                Ok(UserData::AsWritten) => {}
                Ok(UserData::WithToken(user_data)) => launch.filled_user_data = Some(user_data),
                Ok(UserData::NotYet) => return None,
                Err(error) => launch.spec = Err(error),
            }
        }
        Some(launch)
    }

    /// The machines of its pool that will stay. A new VM goes to the zone that has the fewest of them.
    fn siblings(&self, machine: &Machine) -> Vec<Arc<Machine>> {
        let (Some(pool), Ok(wanted)) = (machine.pool(), machine.spec.wanted()) else {
            return Vec::new();
        };
        let now = self.services.server.clock.now();
        let owner = self.pool_of(machine);
        let mut siblings = self.machines.find(&MachineTerm::Pool(Key::beside(machine, pool)));
        siblings.retain(|sibling| {
            let will_be_replaced = sibling.vm_status().is_some_and(|status| {
                status.core.needs_replacement() || status.ending(now).is_some()
            });
            let is_outdated = sibling.provider_id().is_some()
                && (!sibling.has_vm_of(&wanted)
                    || sibling.spec.lacks_evicting_taint_of(&machine.spec));
            let is_due_to_go = owner.as_ref().is_some_and(|pool| {
                pool.is_removing(sibling)
                    || pool.max_age_time(sibling).is_some_and(|time| time <= now)
            });
            !(is_deleting(&**sibling) || will_be_replaced || is_outdated || is_due_to_go)
        });
        siblings
    }

    fn pool_of(&self, machine: &Machine) -> Option<Arc<MachinePool>> {
        self.pools.get(&Key::beside(machine, machine.pool()?)).filter(|pool| pool.owns(machine))
    }

    /// From the cache, a Ready one first.
    fn nodes_of(&self, record: &Record<'_, Machine>) -> Vec<Arc<Node>> {
        self.nodes.cached_of(&record.owner.vm_identity_in(&record.status))
    }

    fn has_ready_node(&self, record: &Record<'_, Machine>) -> bool {
        self.nodes_of(record).first().is_some_and(|node| node.is_ready())
    }
}
