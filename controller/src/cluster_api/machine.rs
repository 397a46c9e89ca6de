//! A VmdriverMachine's life: wait for Cluster API, create the VM, follow it, and end it.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use serde_json::json;
use vmdriver::{
    ControllerReason, Error,
    status::{Observation, Operation, VmState},
    v1,
};

use super::{
    bootstrap,
    caches::Caches,
    contract::{self, Cluster, Machine},
    inherit::{self, Inheritance},
    inherited::{FRESH, Inherited, POLLED},
    kinds::{Address, VmdriverMachine, VmdriverMachineStatus},
    owner::Term,
    replacement,
};
use crate::{
    runtime::{
        api_server::{Key, is_deleting},
        patch::has_finalizer,
        queue::RESYNC,
    },
    vm::{
        lifecycle::{self, Deletion, Launch, Services, Siblings, VmOwner},
        metrics::MachineMetrics,
        watch::Lookup,
    },
};

/// A condition that is present while a deleted VmdriverMachine waits for its Machine.
const DELETING: &str = "Deleting";

type Record<'a> = lifecycle::Record<'a, VmdriverMachine>;

pub struct Machines {
    pub services: Arc<Services>,
    pub caches: Caches,
    pub inherited: Arc<Inherited>,
    pub metrics: Arc<MachineMetrics<VmdriverMachine>>,
}

/// The objects of Cluster API's that a VmdriverMachine belongs to.
struct Owners {
    machine: Arc<Machine>,
    cluster: Arc<Cluster>,
}

impl Owners {
    /// Cluster API drains no Node of a Cluster that is being deleted.
    fn need_vm(&self) -> bool {
        self.machine.needs_its_vm() && !is_deleting(&*self.cluster)
    }
}

impl Machines {
    pub async fn reconcile(
        self: Arc<Self>,
        infra_machine: Arc<VmdriverMachine>,
    ) -> kube::Result<Duration> {
        let services = &*self.services;
        if let Some(wait) = services.schedule.wait_for_own_write(&*infra_machine) {
            return Ok(wait);
        }
        let let_go = is_deleting(&*infra_machine) && !has_finalizer(&*infra_machine);
        if let_go || services.server.discard_unreadable_status(&*infra_machine).await? {
            return Ok(RESYNC);
        }
        let machine = self.machine_of(&infra_machine);
        let cluster =
            contract::cluster_of(&*infra_machine).and_then(|it| self.caches.clusters.get(&it));
        let owners = machine.clone().zip(cluster.clone());
        let owners = owners.map(|(machine, cluster)| Owners { machine, cluster });
        if owners.is_none() && !is_deleting(&*infra_machine) {
            return Ok(RESYNC);
        }

        // One that was moved or restored has our finalizer and no status.
        let mut record =
            Record::open(services, (*infra_machine).clone(), !has_finalizer(&*infra_machine));
        let pause = contract::pause(&*infra_machine, cluster.as_deref());
        show_pause(&mut record, pause).await?;
        if pause.is_some() {
            return Ok(RESYNC);
        }
        self.inherited.load_identity(&infra_machine.account(), POLLED).await;
        if is_deleting(&*infra_machine) {
            match owners {
                Some(owners) if owners.need_vm() && record.status.provider_id().is_some() => {
                    self.await_drain(&mut record, &owners).await?;
                }
                _ => delete(&mut record, machine.as_deref()).await?,
            }
        } else if let Some(owners) = owners {
            self.keep(&mut record, &owners).await?;
        }
        Ok(record.come_back_in())
    }

    async fn keep(&self, record: &mut Record<'_>, owners: &Owners) -> kube::Result<()> {
        if !has_finalizer(&record.owner) {
            let inheritance = self.inherit(record, owners).await;
            // The status comes before the finalizer, or a crash would leave what looks like a lost one.
            record.save().await?;
            let Some(inheritance) = inheritance else { return Ok(()) };
            let (region, cluster) = inheritance.place(&record.owner.spec.worker);
            // From here on the object alone says where its VM is, so that it can be deleted after its
            // cluster.
            record.patch(json!({ "spec": { "region": region, "clusterName": cluster } })).await?;
            record.set_finalizer(true).await?;
        }
        let inheritance = self.inherited.of(&owners.cluster, POLLED).await;
        if let Ok(inheritance) = &inheritance {
            self.follow_identity(record, inheritance).await?;
        }
        self.services.secrets.hold(&record.owner.account()).await?;
        if record.status.provider_id().is_some() {
            self.follow(record, owners).await?;
            replacement::ask_if_due(record, &owners.machine, &self.caches.infra_machines).await?;
            // While the cluster's tags are not known, none may be taken for removed.
            if let Ok(inheritance) = &inheritance {
                let tags = inheritance.tags_for(&record.owner.spec.worker);
                lifecycle::update_tags(record, tags).await?;
            }
        }
        if record.status.core.needs_create() && !is_deleting(&*owners.machine) {
            let launch = self.launch(&record.owner, owners).await;
            let machine_set = record.owner.machine_set();
            let siblings =
                || Siblings { machines: self.siblings(machine_set.clone()), retried_at: None };
            lifecycle::create(record, launch, siblings).await?;
        }
        Ok(())
    }

    /// Gives the machine its cluster's identity. Once a VM may exist the identity stays, since another
    /// could be in another account.
    async fn follow_identity(
        &self,
        record: &mut Record<'_>,
        inheritance: &Inheritance,
    ) -> kube::Result<()> {
        let identity = inheritance.identity_for(&record.owner.spec.worker);
        if record.status.may_have_vm() || record.owner.spec.identity_ref == identity {
            return Ok(());
        }
        record.patch(json!({ "spec": { "identityRef": identity } })).await?;
        self.inherited.load_identity(&record.owner.account(), FRESH).await;
        Ok(())
    }

    /// Keeps the VM of a VmdriverMachine that was deleted ahead of its Machine, since only the
    /// Machine's deletion drains the Node.
    async fn await_drain(&self, record: &mut Record<'_>, owners: &Owners) -> kube::Result<()> {
        let message = format!(
            "the VM is kept until the Machine {} is deleted and Cluster API has drained its Node",
            owners.machine.name_any()
        );
        record.set_condition(DELETING, true, ControllerReason::Deleting, &message);
        self.follow(record, owners).await?;
        replacement::ask_if_due(record, &owners.machine, &self.caches.infra_machines).await
    }

    /// The owning Machine, if that refers back to it. A copy of a VmdriverMachine has the original's owner, and must
    /// neither launch with that Machine's bootstrap data nor have that Machine replaced.
    fn machine_of(&self, infra_machine: &VmdriverMachine) -> Option<Arc<Machine>> {
        let machine = self.caches.machines.get(&contract::owner(infra_machine, "Machine")?)?;
        (machine.infra_machine()? == Key::of(infra_machine)).then_some(machine)
    }

    /// The machines that are there to stay, and so count when a new one picks its zone. Those of a
    /// MachineDeployment's other MachineSets are being rolled away, and a Machine that is being drained
    /// keeps its VmdriverMachine until the end.
    fn siblings(&self, machine_set: Option<Key>) -> Vec<Arc<VmdriverMachine>> {
        let Some(machine_set) = machine_set else { return Vec::new() };
        let mut siblings = self.caches.infra_machines.find(&Term::MachineSet(machine_set));
        siblings.retain(|sibling| {
            let is_draining = self.machine_of(sibling).is_some_and(|it| is_deleting(&*it));
            !(is_draining || is_deleting(&**sibling))
        });
        siblings
    }

    /// What a new machine inherits, if its launch may begin. If not, the status says why.
    async fn inherit(&self, record: &mut Record<'_>, owners: &Owners) -> Option<Inheritance> {
        let max_age = if record.status.core.last_failure.is_some() { POLLED } else { FRESH };
        let mut wait = |reason: ControllerReason, message| {
            record.set_condition("Ready", false, reason, message);
            None
        };
        let inheritance = if owners.machine.is_control_plane() {
            Err(workers_only())
        } else if !owners.cluster.has_infrastructure() {
            return wait(
                ControllerReason::WaitingForClusterInfrastructure,
                "the Cluster has no infrastructure yet",
            );
        } else if owners.machine.spec.bootstrap.data_secret_name.is_none() {
            return wait(
                ControllerReason::WaitingForBootstrapData,
                "the Machine has no bootstrap data yet",
            );
        } else {
            self.inherited.of(&owners.cluster, max_age).await
        };
        match inheritance {
            Ok(inheritance) => {
                // The wait is over, though in a large scale-up the create may be a while off.
                record.set_condition(
                    "Ready",
                    false,
                    ControllerReason::Creating,
                    "there is no VM yet",
                );
                Some(inheritance)
            }
            Err(error) => {
                record
                    .observe(Observation::NotSent { operation: Operation::Create, error: &error });
                None
            }
        }
    }

    /// Records what has become of the VM, and what the Machine says of its Node.
    async fn follow(&self, record: &mut Record<'_>, owners: &Owners) -> kube::Result<()> {
        let (name, ready) = (owners.machine.node_name(), owners.machine.has_ready_node());
        let had_joined = record.status.core.joined_at.is_some();
        show_addresses(record).await?;
        let retry_after = lifecycle::follow(record, ready).await;
        // A move drops the Machine's status too, so a missing Node there proves nothing.
        if name.is_some() || !record.status.core.was_lost() {
            let startup_timeout = record.owner.spec.worker.node_startup_timeout();
            if !ready {
                lifecycle::diagnose(record, startup_timeout).await;
            }
            record.observe(Observation::Node { name, ready, startup_timeout });
        }
        // The VM died at launch, and the next one must wait like any retry.
        if record.status.provider_id().is_none() {
            let launch = self.launch(&record.owner, owners).await;
            lifecycle::postpone_create(record, launch, retry_after).await?;
        }
        // Cluster API looks for the Node only once it knows that the VM runs.
        let runs = record.status.core.vm_state == Some(VmState::Running);
        let since = if runs { None } else { record.create_began() };
        record.save_soon(since).await?;
        if !had_joined && let Some(saved) = record.owner.vm_status() {
            self.metrics.count_join(&saved.core);
        }
        Ok(())
    }

    async fn launch(&self, infra_machine: &VmdriverMachine, owners: &Owners) -> Launch {
        let (spec, choices) = match self.put_together(infra_machine, owners).await {
            Ok((spec, choices)) => {
                (Ok(spec), (choices != v1::Choices::default()).then_some(choices))
            }
            Err(error) => (Err(error), None),
        };
        Launch { spec, choices, pinned_images: Default::default(), filled_user_data: None }
    }

    async fn put_together(
        &self,
        infra_machine: &VmdriverMachine,
        Owners { machine, cluster }: &Owners,
    ) -> Result<(v1::VmSpec, v1::Choices), Error> {
        if machine.is_control_plane() {
            return Err(workers_only());
        }
        let inheritance = self.inherited.of(cluster, POLLED).await?;
        let (mut vm, mut choices) = inheritance.complete(&infra_machine.spec.worker)?;
        if let Some(zone) = &machine.spec.failure_domain {
            inherit::confine(&mut choices, zone)?;
        }
        vm.user_data = bootstrap::user_data(&self.services.secrets.contents, machine).await?;
        Ok((vm, choices))
    }
}

/// Cluster API has drained the Node by now, and removes it once this object is gone.
async fn delete(record: &mut Record<'_>, machine: Option<&Machine>) -> kube::Result<()> {
    record.status.core.conditions.retain(|condition| condition.kind != DELETING);
    let node_is_ready = machine.is_some_and(Machine::has_ready_node);
    let mut deletion = lifecycle::prepare_deletion(record, node_is_ready).await?;
    if let Deletion::Due(termination) = deletion {
        deletion = termination.send(record).await?;
    }
    if matches!(deletion, Deletion::Done) {
        lifecycle::finish_deletion(record).await?;
    }
    Ok(())
}

async fn show_pause(record: &mut Record<'_>, pause: Option<&str>) -> kube::Result<()> {
    let reason =
        if pause.is_some() { ControllerReason::Paused } else { ControllerReason::NotPaused };
    let message = pause.unwrap_or_default();
    let is_shown = record.status.condition("Paused").is_some_and(|shown| shown.message == message);
    record.set_condition("Paused", pause.is_some(), reason, message);
    // A new object's first status is about to be written anyway.
    let can_wait = pause.is_none() && !has_finalizer(&record.owner);
    if is_shown || can_wait { Ok(()) } else { record.save().await }
}

/// Writes all the addresses of a running VM. The common status has only the first.
async fn show_addresses(record: &mut Record<'_>) -> kube::Result<()> {
    let (services, account) = (record.services, record.owner.account());
    let scope = services.secrets.scope(&account).ok();
    let lookup = scope.zip(record.status.provider_id());
    let vm = match lookup.map(|(scope, id)| services.vms.look_up(&account, &scope, id)) {
        Some(Lookup::Found(vm)) if vm.state() == v1::VmState::Running => vm,
        _ => return Ok(()),
    };
    let address = |v1::Address { r#type, address }| Address { r#type, address };
    let addresses: Vec<_> = vm.addresses.into_iter().map(address).collect();
    let stored = record.owner.status.clone().unwrap_or_default();
    if stored.addresses != addresses {
        let status = VmdriverMachineStatus { addresses, ..stored };
        record.owner = services.server.patch_status(&record.owner, &status).await?;
    }
    Ok(())
}

fn workers_only() -> Error {
    let message = "this provider makes workers only: a control plane's bootstrap data holds the \
                   cluster's keys, which must not be plain user data, and its VMs need a load balancer";
    ControllerReason::ControlPlaneNotSupported.error(message)
}
