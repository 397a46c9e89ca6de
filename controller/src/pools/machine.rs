//! A Machine's life: create its VM, follow the VM and its Node, and remove both.

use std::{sync::Arc, time::Duration};

use kube::{Api, ResourceExt};
use serde_json::json;
use vmdriver::{
    status::{Observation, VmState},
    v1,
};

use super::{
    api::{Machine, MachinePool, MachineTerm, RETRY_ANNOTATION},
    drain::drain,
    nodes::Node,
};
use crate::{
    runtime::{
        api_server::{Key, is_deleting, unless_gone},
        cache::Cache,
        patch::{self, has_finalizer},
        queue::RESYNC,
    },
    vm::{
        lifecycle::{self, Deletion, Launch, Record, Services, VmOwner, VmStatus},
        metrics::MachineMetrics,
    },
};

pub struct Machines {
    pub services: Arc<Services>,
    pub machines: Cache<Machine>,
    pub nodes: Cache<Node>,
    pub pools: Cache<MachinePool>,
    pub metrics: Arc<MachineMetrics<Machine>>,
}

impl Machines {
    pub async fn reconcile(self: Arc<Self>, machine: Arc<Machine>) -> kube::Result<Duration> {
        let services = &*self.services;
        if let Some(wait) = services.schedule.wait_for_own_write(&*machine) {
            return Ok(wait);
        }
        let let_go = is_deleting(&*machine) && !has_finalizer(&*machine);
        if let_go || services.server.discard_unreadable_status(&*machine).await? {
            return Ok(RESYNC);
        }
        let mut record = Record::open(services, Machine::clone(&machine), self.is_new(&machine));
        if machine.annotations().contains_key(RETRY_ANNOTATION) {
            services.schedule.forget(&*machine);
            record
                .patch(json!({ "metadata": { "annotations": { RETRY_ANNOTATION: null } } }))
                .await?;
        }
        match is_deleting(&*machine) {
            true => self.delete(&mut record).await?,
            false => self.keep(&mut record).await?,
        }
        Ok(record.come_back_in())
    }

    /// Whether an empty status means that nothing has happened yet, rather than that it was lost.
    ///
    /// A restored Machine has our finalizer and no status. Of new ones only a pool's are like that,
    /// and a restore gives their pool another UID.
    fn is_new(&self, machine: &Machine) -> bool {
        !has_finalizer(machine) || self.pool_of(machine).is_some_and(|pool| pool.made(machine))
    }

    async fn keep(&self, record: &mut Record<'_, Machine>) -> kube::Result<()> {
        if !has_finalizer(&record.owner) {
            // In this order, so that `is_new` holds wherever the controller is killed.
            record.save().await?;
            record.set_finalizer(true).await?;
        }
        self.services.secrets.hold(&record.owner.account()).await?;
        if record.status.provider_id().is_some() {
            self.follow(record).await?;
        }
        if record.status.core.needs_create() {
            let launch = self.launch(&record.owner);
            let machine = record.owner.clone();
            lifecycle::create(record, launch, || self.siblings(&machine)).await?;
        }
        Ok(())
    }

    /// Records what has become of the VM and its Node.
    async fn follow(&self, record: &mut Record<'_, Machine>) -> kube::Result<()> {
        let had_joined = record.status.core.joined_at.is_some();
        let retry_after = lifecycle::follow(record, self.has_ready_node(&record.status)).await;
        let startup_timeout = record.owner.spec.node_startup_timeout();
        if !self.has_ready_node(&record.status) {
            lifecycle::diagnose(record, startup_timeout).await;
        }
        let nodes = self.nodes_of(&record.status);
        let node = nodes.first().map(|node| node.report());
        record.observe(Observation::NodeReported { node, startup_timeout });
        // The VM died at launch, and the next one must wait like any retry.
        if record.status.provider_id().is_none() {
            let launch = self.launch(&record.owner);
            lifecycle::postpone_create(record, launch, retry_after).await?;
        }
        record.save_soon(record.create_began()).await?;
        if let Some(saved) = record.owner.core().filter(|_| !had_joined) {
            self.metrics.count_join(saved);
        }
        Ok(())
    }

    /// Drains the Node, terminates the VM, removes the Node, and only then lets the Machine go.
    async fn delete(&self, record: &mut Record<'_, Machine>) -> kube::Result<()> {
        let node_is_ready = self.has_ready_node(&record.status);
        let mut deletion = lifecycle::prepare_deletion(record, node_is_ready).await?;
        if let Deletion::Due(termination) = deletion {
            // A pool's latest limits hold for its old machines too, which keep their old spec.
            let pool = self.pool_of(&record.owner);
            let limits = pool
                .as_ref()
                .map_or(&record.owner.spec, |pool| &pool.spec.template.spec)
                .drain_limits();
            let nodes = self.nodes_of(&record.status);
            if !drain(record, &nodes, limits).await {
                return record.save().await;
            }
            deletion = termination.send(record).await?;
        }
        if !matches!(deletion, Deletion::Done) {
            return Ok(());
        }
        // Any sooner, and the kubelet would register it again.
        let api = Api::<Node>::all(self.services.server.client.clone());
        for node in self.nodes_of(&record.status) {
            unless_gone(api.delete(&node.name_any(), &patch::only(&*node)).await)?;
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
        Launch { spec, choices, pinned_images: pinned_images.unwrap_or_default() }
    }

    /// The machines of its pool that are there to stay, and so count when it picks a zone.
    fn siblings(&self, machine: &Machine) -> Vec<Arc<Machine>> {
        let (Some(pool), Ok(wanted)) = (machine.pool(), machine.spec.wanted()) else {
            return Vec::new();
        };
        let (literal, now) = (machine.spec.literal_digest(), self.services.server.clock.now());
        let mut siblings = self.machines.find(&MachineTerm::Pool(Key::beside(machine, pool)));
        siblings.retain(|sibling| {
            let is_doomed = sibling.vm_status().is_some_and(|status| {
                status.core.needs_replacement() || status.ending(now).is_some()
            });
            let is_outdated =
                sibling.provider_id().is_some() && !sibling.has_vm_of(&wanted, &literal);
            !(is_deleting(&**sibling) || is_doomed || is_outdated)
        });
        siblings
    }

    fn pool_of(&self, machine: &Machine) -> Option<Arc<MachinePool>> {
        self.pools.get(&Key::beside(machine, machine.pool()?)).filter(|pool| pool.owns(machine))
    }

    fn nodes_of(&self, status: &VmStatus) -> Vec<Arc<Node>> {
        let is_live =
            !matches!(status.core.vm_state, Some(VmState::Terminating | VmState::Terminated));
        self.nodes.of_vm(status.provider_id().unwrap_or_default(), &status.details, is_live)
    }

    fn has_ready_node(&self, status: &VmStatus) -> bool {
        self.nodes_of(status).first().is_some_and(|node| node.is_ready())
    }
}
