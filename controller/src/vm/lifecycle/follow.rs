//! Learning what has become of a VM: from the watch, or else by asking for it.

use std::time::Duration;

use prost_reflect::prost::Message;
use vmdriver::{
    ControllerReason, Error, Reason,
    status::{Observation, Operation, VmState},
    v1,
};

use super::{
    owner::{VmOwner, VmStatus},
    record::Record,
    schedule::Timer,
};
use crate::{runtime::digest::digest, vm::watch::Lookup};

/// How long a VM may be missing from the watch before the driver is asked for it by id, and how
/// often from then on.
const WATCH_LAG: Duration = Duration::from_secs(30);

/// Observes the VM and its notices, without saving, and returns when to look again.
pub async fn follow<K: VmOwner>(
    record: &mut Record<'_, K>,
    node_is_ready: bool,
) -> Option<Duration> {
    let provider_id = record.status.provider_id()?;
    let scope = record.scope();
    let lookup = match &scope {
        Ok(scope) => record.services.vms.look_up(&record.owner.account(), scope, provider_id),
        Err(error) => Lookup::Failed(error.clone()),
    };
    if matches!(&lookup, Lookup::Found(vm) if vm.state().is_live()) {
        show_notices(record);
    }
    match (lookup, scope) {
        (Lookup::Found(vm), _) => record.observe(Observation::Vm(&vm)),
        (Lookup::Failed(error), _) => {
            record.observe(Observation::Failed { operation: Operation::Get, error: &error })
        }
        (Lookup::Missing, Ok(scope)) => ask_for_vm(record, scope, node_is_ready).await,
        _ => None,
    }
}

/// Copies the VM's notices to the status. A dead VM keeps its last ones, which say why it died.
fn show_notices<K: VmOwner>(record: &mut Record<'_, K>) {
    let provider_id = record.status.provider_id().unwrap_or_default();
    let Some(notices) = record.services.vms.notices(&record.owner.account(), provider_id) else {
        return;
    };
    for notice in &notices {
        if !record.status.notices.iter().any(|known| known.reason == notice.reason) {
            record.announce(notice.event());
        }
    }
    record.status.notices = notices;
}

async fn ask_for_vm<K: VmOwner>(
    record: &mut Record<'_, K>,
    scope: v1::Scope,
    node_is_ready: bool,
) -> Option<Duration> {
    let services = record.services;
    let known_since = record.status.core.provisioned_at.unwrap_or_default();
    let known_for = services.server.clock.now().duration_since(known_since).unsigned_abs();
    if known_for < WATCH_LAG {
        record.come_back_within(WATCH_LAG - known_for);
        return None;
    }
    let request = record.get_request(scope);
    let inputs = digest(&[&request.encode_to_vec()]);
    if !record.is_due(Timer::Get, &inputs) {
        return None;
    }
    let retry_after = match services.driver.get_vm(request).await {
        Ok(response) => record.observe(Observation::Vm(&response.vm.unwrap_or_default())),
        Err(error) => {
            let vm_exists = node_shows_vm_exists(&record.status, node_is_ready);
            let error = if vm_exists { as_node_without_vm(error) } else { error };
            record.observe(Observation::Failed { operation: Operation::Get, error: &error })
        }
    };
    record.postpone(Timer::Get, inputs, retry_after.or(Some(WATCH_LAG)));
    retry_after
}

/// Whether a Ready Node contradicts the answer "no such VM". Another account's credentials give that
/// answer for every VM, and believing it would replace a healthy pool, undrained, and leave its VMs running.
pub(super) fn node_shows_vm_exists(status: &VmStatus, node_is_ready: bool) -> bool {
    node_is_ready
        && !matches!(status.core.vm_state, Some(VmState::Terminating | VmState::Terminated))
}

/// Turns `VmNotFound` into a failure that does not count the VM as gone. Other errors stay as they are.
pub(super) fn as_node_without_vm(error: Error) -> Error {
    if !error.is(Reason::VmNotFound) {
        return error;
    }
    let message = "the credentials show no such VM, yet its Node is Ready";
    ControllerReason::NodeWithoutVm.error(message).with_field("scope.credentials")
}
