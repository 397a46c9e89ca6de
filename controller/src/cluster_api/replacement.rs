//! Asks Cluster API to replace a Machine whose VM is dead, or is about to be.
//!
//! The provider only marks the Machine. A MachineHealthCheck deletes it, within the limits that its
//! owner has set on how many may go at once.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use vmdriver::{ControllerReason, status::VmState};

use super::{
    contract::{Machine, REMEDIATE_ANNOTATION},
    kinds::VmdriverMachine,
    owner::Term,
};
use crate::{
    runtime::{api_server::is_deleting, cache::Cache, clock::between, events::Event},
    vm::lifecycle::{Record, VmOwner},
};

/// This long before AWS ends a VM, its Machine no longer waits for others to be replaced.
const LAST_CALL: Duration = Duration::from_mins(10);
/// How often a Machine that waits for others looks again.
const RECHECK: Duration = Duration::from_secs(30);
/// Begins the annotation's value, which tells our mark from a person's.
const OUR_MARK: &str = "vmdriver: ";

/// Sets the mark, or takes ours back if its cause has gone, as when AWS cancels a retirement.
pub async fn ask_if_due(
    record: &mut Record<'_, VmdriverMachine>,
    machine: &Machine,
    infra_machines: &Cache<VmdriverMachine>,
) -> kube::Result<()> {
    let server = &record.services.server;
    let cause = cause(record);
    let is_due = match machine.annotations().get(REMEDIATE_ANNOTATION) {
        None => cause.is_some(),
        Some(mark) => cause.is_none() && mark.starts_with(OUR_MARK),
    };
    if !is_due || is_deleting(machine) {
        return Ok(());
    }
    if cause.is_some() && waits_for_a_sibling(record, infra_machines) {
        record.come_back_within(RECHECK);
        return Ok(());
    }
    let mark = cause.as_ref().map(|cause| format!("{OUR_MARK}{cause}"));
    let patch = json!({ "metadata": { "annotations": { REMEDIATE_ANNOTATION: mark } } });
    server.patch(machine, patch).await?;
    if let Some(cause) = cause {
        let note = format!("Marked the Machine for its MachineHealthCheck to replace: {cause}");
        record.announce(Event::normal(ControllerReason::ReplacementRequested, "HealthCheck", note));
        record.save().await?;
    }
    Ok(())
}

/// A stopped VM can be started and a late Node can still join, so those are left to the health check's
/// own rules. A failed create is no cause either: a new machine would fail alike.
fn cause(record: &Record<'_, VmdriverMachine>) -> Option<String> {
    let core = &record.status.core;
    if is_dead(record) && core.needs_replacement() {
        return core.last_failure.as_ref().map(|death| death.reason.clone());
    }
    let (_, notice) = record.status.ending(record.services.server.clock.now())?;
    Some(notice.reason.clone())
}

fn is_dead(record: &Record<'_, VmdriverMachine>) -> bool {
    matches!(record.status.core.vm_state, Some(VmState::Terminating | VmState::Terminated))
}

/// A MachineHealthCheck deletes every marked Machine before it has a replacement. So while there is
/// time, the Machines of a MachineSet are marked one by one: the most urgent first, and the next
/// once all the others have Ready Nodes.
fn waits_for_a_sibling(
    record: &Record<'_, VmdriverMachine>,
    infra_machines: &Cache<VmdriverMachine>,
) -> bool {
    let services = record.services;
    let now = services.server.clock.now();
    let ends_at = record.status.ending(now).and_then(|(_, notice)| notice.not_before);
    let (Some(ends_at), Some(machine_set)) = (ends_at, record.owner.machine_set()) else {
        return false;
    };
    if is_dead(record) || between(now, ends_at) <= LAST_CALL {
        return false;
    }
    let own_place = (Some(ends_at), record.owner.name_any());
    infra_machines.any(&Term::MachineSet(machine_set), |sibling| {
        // The watch shows all notices at once, while the statuses get them one by one.
        let provider_id = sibling.provider_id().unwrap_or_default();
        let notices = services.vms.notices(&sibling.account(), &provider_id).unwrap_or_default();
        match notices.iter().find(|notice| notice.ends_vm) {
            Some(notice) => (notice.not_before, sibling.name_any()) < own_place,
            None => {
                let has_ready_node = sibling.vm_status().is_some_and(|it| it.core.node_ready);
                is_deleting(sibling) || !has_ready_node
            }
        }
    })
}
