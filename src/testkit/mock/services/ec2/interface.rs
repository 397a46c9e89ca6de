//! Changing a network interface that is attached to a VM.

use super::{Context, Reply, ids};
use crate::testkit::mock::{
    Interface, State,
    clock::after,
    protocol::{Refusal, ensure},
    state::Instance,
};

/// A copy of the interface that the call names, and its VM's instance type. The interface of a new
/// VM is hidden for as long as the VM is.
pub(super) fn named(cx: &mut Context) -> Result<(Interface, String), Refusal> {
    let id = cx.form.require("NetworkInterfaceId")?;
    let usable = |it: &&Instance| it.state(cx.now) != State::Terminated && it.shows(cx.now, cx.rng);
    let found = cx.region.owner(id).filter(usable).and_then(|owner| {
        let interface = owner.interfaces.iter().find(|it| it.id == id)?;
        Some((interface.clone(), owner.launch.instance_type.clone()))
    });
    ids::INTERFACE.found(id, found)
}

/// Stores a copy that [`named`] gave and the call has changed.
pub(super) fn store(cx: &mut Context, changed: Interface) {
    let shown_from = after(cx.now, cx.settings.stale_time);
    if let Some(owner) = cx.region.owner_mut(&changed.id) {
        owner.change_interface(changed, shown_from);
    }
}

pub(super) fn modify(cx: &mut Context) -> Reply {
    let check = cx.form.parse("SourceDestCheck.Value")?;
    let delete = cx.form.parse("Attachment.DeleteOnTermination")?;
    let description = cx.form.get("Description.Value");
    ensure(check.or(delete).is_some() || description.is_some(), || {
        Refusal::combination("No attributes specified.")
    })?;

    let (mut interface, _) = named(cx)?;
    if let Some(check) = check {
        interface = with_source_dest_check(interface, check)?;
    }
    interface.delete_on_termination = delete.unwrap_or(interface.delete_on_termination);
    if let Some(description) = description {
        description.clone_into(&mut interface.description);
    }
    store(cx, interface);
    cx.done()
}

/// EC2 does not change the check of an EFA (gardener/machine-controller-manager-provider-aws#246).
/// That report does not quote the error, so its words are the mock's.
pub(super) fn with_source_dest_check(interface: Interface, on: bool) -> Result<Interface, Refusal> {
    ensure(!interface.is_efa(), || {
        let message = format!(
            "The sourceDestCheck attribute cannot be modified for network interfaces of type '{}'.",
            interface.interface_type
        );
        Refusal::client("OperationNotPermitted", message)
    })?;
    Ok(Interface { source_dest_check: on, ..interface })
}
