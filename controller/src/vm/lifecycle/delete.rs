//! Ending a VM, and knowing when none is left.
//!
//! It takes two steps, so that a drain can come between them. The first makes sure that the status
//! names the VM, without which its Node could not be found.

use std::time::Duration;

use kube::ResourceExt;
use prost_reflect::prost::Message;
use tracing::info;
use vmdriver::{
    ControllerReason::VmOfAnotherCluster,
    Error, Reason,
    status::{Observation, Operation, VmState},
    v1,
};

use super::{
    adopt::check_may_adopt,
    follow::{as_node_without_vm, node_shows_vm_exists},
    owner::VmOwner,
    record::Record,
    schedule::Timer,
    slots::Slot,
};
use crate::{
    runtime::digest::digest,
    vm::{details::VmDetails, watch::Lookup},
};

/// How often the driver is asked about a terminating VM that the watch does not show.
const POLL: Duration = Duration::from_secs(30);
/// Twice the driver's default visibility window: by then EC2 shows the VM of any launch.
const SURELY_VISIBLE: Duration = Duration::from_mins(10);

/// Where a deletion stands.
pub enum Deletion<'a> {
    /// No VM is left. Nothing more need be saved.
    Done,
    /// There is nothing to do for now. The status says why.
    Waiting,
    /// The VM is known, and may be ended now.
    Due(Box<Termination<'a>>),
}

/// A permit to send one delete.
pub struct Termination<'a> {
    scope: Result<v1::Scope, Error>,
    node_is_ready: bool,
    _slot: Slot<'a>,
}

/// Records that the object is being deleted, and finds its VM.
pub async fn prepare_deletion<'a, K: VmOwner>(
    record: &mut Record<'a, K>,
    node_is_ready: bool,
) -> kube::Result<Deletion<'a>> {
    let services = record.services;
    record.observe(Observation::DeleteStarted);
    let scope = record.scope();
    let mut watch_shows_it_ending = false;
    if let (Ok(scope), Some(id)) = (&scope, record.status.provider_id())
        && let Lookup::Found(vm) = services.vms.look_up(&record.owner.account(), scope, id)
    {
        record.observe(Observation::VmToDelete(&vm));
        if vm.state() == v1::VmState::Terminated {
            record.observe(Observation::Deleted { gone: true });
            return Ok(Deletion::Done);
        }
        watch_shows_it_ending = !vm.state().is_live();
    }
    if watch_shows_it_ending || !record.is_due(Timer::Delete, &inputs(&scope, node_is_ready)) {
        return record.save().await.map(|()| Deletion::Waiting);
    }
    let Some(_slot) = record.take_slot(&services.delete_slots) else {
        let since = record.owner.meta().deletion_timestamp.as_ref().map(|time| time.0);
        return record.save_soon(since).await.map(|()| Deletion::Waiting);
    };

    let termination = Termination { scope, node_is_ready, _slot };
    // The drain finds the Node through the status. The status may not show the VM yet, or may show it
    // as terminated only because a look-up once missed it.
    if record.status.details == VmDetails::default()
        || record.status.core.vm_state == Some(VmState::Terminated)
    {
        match termination.get(record).await {
            Ok(vm) if record.status.provider_id().is_some() => {
                record.observe(Observation::VmToDelete(&vm));
            }
            Ok(vm) => {
                if let Err(error) = check_may_adopt(record, &vm).await {
                    return termination.failed(record, &error).await;
                }
                // A create that was never answered had launched it.
                record.save_outcome(Timer::Delete, Observation::Created(&vm), None).await?;
            }
            Err(error) => return termination.failed(record, &error).await,
        }
    }
    Ok(Deletion::Due(Box::new(termination)))
}

/// Lets the object go, once its deletion is [`Deletion::Done`].
pub async fn finish_deletion<K: VmOwner>(record: &mut Record<'_, K>) -> kube::Result<()> {
    // Another finalizer keeps the object in view, so its status should say that the VM is gone.
    if record.owner.finalizers().len() > 1 {
        record.save().await?;
    }
    record.set_finalizer(false).await?;
    info!(machine = record.owner.name_any(), "deleted");
    Ok(())
}

impl<'a> Termination<'a> {
    /// Sends the delete, and saves how it went. The answer is never [`Deletion::Due`].
    pub async fn send<K: VmOwner>(self, record: &mut Record<'_, K>) -> kube::Result<Deletion<'a>> {
        if record.has_events() {
            record.save().await?;
        }
        if K::COMES_ONE_BY_ONE {
            record.services.deletes.gather().await;
        }
        match self.delete(record).await {
            Ok(left) if left.is_empty() => {
                record.observe(Observation::Deleted { gone: true });
                Ok(Deletion::Done)
            }
            Ok(_) => self.wait(record, Observation::Deleted { gone: false }).await,
            Err(error) => self.failed(record, &error).await,
        }
    }

    async fn delete<K: VmOwner>(&self, record: &Record<'_, K>) -> Result<Vec<v1::Vm>, Error> {
        let v1::GetVmRequest { scope, name, provider_id, last_create_time, .. } =
            record.get_request(self.scope.clone()?);
        let request = v1::DeleteVmRequest {
            scope,
            name,
            provider_id,
            last_create_time,
            ..Default::default()
        };
        let left = record.services.driver.delete_vm(request).await?.vms;
        if left.is_empty() && node_shows_vm_exists(&record.status, self.node_is_ready) {
            // A VM that has only just ended still shows.
            self.get(record).await?;
        }
        Ok(left)
    }

    async fn get<K: VmOwner>(&self, record: &Record<'_, K>) -> Result<v1::Vm, Error> {
        match record.services.driver.get_vm(record.get_request(self.scope.clone()?)).await {
            Ok(found) => Ok(found.vm.unwrap_or_default()),
            Err(error) if node_shows_vm_exists(&record.status, self.node_is_ready) => {
                Err(as_node_without_vm(error))
            }
            Err(error) => Err(error),
        }
    }

    async fn failed<K: VmOwner>(
        self,
        record: &mut Record<'_, K>,
        error: &Error,
    ) -> kube::Result<Deletion<'a>> {
        if has_no_vm(record, error) {
            record.observe(Observation::Deleted { gone: true });
            return Ok(Deletion::Done);
        }
        self.wait(record, Observation::Failed { operation: Operation::Delete, error }).await
    }

    async fn wait<K: VmOwner>(
        self,
        record: &mut Record<'_, K>,
        seen: Observation<'_>,
    ) -> kube::Result<Deletion<'a>> {
        let retry_after = record.save_outcome(Timer::Delete, seen, None).await?;
        record.postpone(
            Timer::Delete,
            inputs(&self.scope, self.node_is_ready),
            retry_after.or(Some(POLL)),
        );
        Ok(Deletion::Waiting)
    }
}

/// A hash that changes whenever a delete that failed may now succeed.
fn inputs(scope: &Result<v1::Scope, Error>, node_is_ready: bool) -> String {
    let scope = scope.as_ref().map_or_else(|e| e.to_string().into(), Message::encode_to_vec);
    digest(&[&scope, &[node_is_ready.into()]])
}

/// Whether the object is known to have no VM, now that a get or a delete has failed with `error`.
fn has_no_vm<K: VmOwner>(record: &Record<'_, K>, error: &Error) -> bool {
    if error.is(Reason::VmNotFound) {
        return true;
    }
    // The driver knows of a launch under this name.
    if error.is(Reason::LaunchUnsettled) || error.is(Reason::VmNotVisible) {
        return false;
    }
    // The name's only live VM is another cluster's. Once ours could no longer be hidden, there is none.
    if error.reason() == VmOfAnotherCluster {
        let clock = &record.services.server.clock;
        let mut creates = record.status.core.creates.iter();
        return creates.all(|create| clock.since(create.started_at) >= SURELY_VISIBLE);
    }
    // Each create is recorded before it is sent. If all have definitely failed, nothing was launched,
    // and a look-up that fails in the same way must not keep the object for ever.
    !record.status.may_have_vm()
}
