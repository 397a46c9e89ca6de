//! Asks Cluster API to replace a Machine whose VM is dead, or is about to be.
//!
//! The provider only marks the Machine. A MachineHealthCheck deletes it, within the limits that its
//! owner has set on how many may go at once.

use kube::ResourceExt;
use serde_json::json;
use vmdriver::{ControllerReason, status::VmState};

use super::{
    contract::{Machine, REMEDIATE_ANNOTATION},
    kinds::VmdriverMachine,
};
use crate::{
    runtime::{api_server::is_deleting, events::Event},
    vm::lifecycle::Record,
};

/// Begins the annotation's value, which tells our mark from a person's.
const OUR_MARK: &str = "vmdriver: ";

/// Sets the mark, or takes ours back if its cause has gone, as when AWS cancels a retirement.
pub async fn ask_if_due(
    record: &mut Record<'_, VmdriverMachine>,
    machine: &Machine,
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
    let is_dead = matches!(core.vm_state, Some(VmState::Terminating | VmState::Terminated));
    let death = core.last_failure.as_ref().filter(|_| is_dead && core.needs_replacement());
    let notice = record.status.ending(record.services.server.clock.now());
    death.map(|death| &death.reason).or(notice.map(|(_, notice)| &notice.reason)).cloned()
}
