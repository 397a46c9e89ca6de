//! Whether the VM that a Machine names is really its own.
//!
//! A Machine's provider id can come from its annotation, in which anyone who may write the Machine can
//! name any VM. The Node with that id is read on the Machine's word, since a restored Machine whose
//! credentials fail must not be taken for one with no Node. But the Node is changed, drained or deleted
//! only once EC2 has shown the VM under the Machine's name.

use kube::ResourceExt;
use vmdriver::{Error, Reason, v1};

use super::api::Machine;
use crate::vm::{
    details::VmDetails,
    lifecycle::{Record, VmOwner, VmStatus},
    watch::Lookup,
};

/// Whether EC2 has ever shown the VM under the Machine's name.
///
/// A status gets its details from a call of the driver, which checks the name, or from the watch, which
/// the Machine does not follow while there is a [`refutation`].
pub fn is_confirmed(status: &VmStatus) -> bool {
    status.details != VmDetails::default()
}

/// The failure to show if the claim is unconfirmed, and the watch has the live VM under another name.
pub fn refutation(record: &Record<'_, Machine>) -> Option<Error> {
    if is_confirmed(&record.status) {
        return None;
    }
    let vm = watched_vm(record)?;
    if !vm.state().is_live() || vm.name == record.owner.name_any() {
        return None;
    }
    let message = format!("the live VM {} has another name", vm.provider_id);
    Some(Error::new(Reason::VmNotOwned, message).with_field("provider_id"))
}

/// Whether the watch shows the VM under the Machine's name right now.
pub fn vm_has_machines_name(record: &Record<'_, Machine>) -> bool {
    watched_vm(record).is_some_and(|vm| vm.name == record.owner.name_any())
}

fn watched_vm(record: &Record<'_, Machine>) -> Option<Box<v1::Vm>> {
    let (services, account) = (record.services, record.owner.account());
    let scope = services.secrets.scope(&account).ok()?;
    match services.vms.look_up(&account, &scope, record.status.provider_id()?) {
        Lookup::Found(vm) => Some(vm),
        _ => None,
    }
}
