//! Lets go of a credentials Secret once no machine needs it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;

use super::lifecycle::{Services, VmOwner, VmStatus};
use crate::runtime::{
    api_server::{Key, is_deleting},
    cache::{Cache, Cached},
    queue::RESYNC,
};

pub struct Credentials<K: Cached> {
    pub services: Arc<Services>,
    pub machines: Cache<K>,
    /// The term under which the cache lists the machines that name a Secret.
    pub term: fn(Key) -> K::Term,
}

impl<K: Cached + VmOwner> Credentials<K> {
    pub async fn reconcile(self: Arc<Self>, secret: Arc<Secret>) -> kube::Result<Duration> {
        let Services { server, secrets, .. } = &*self.services;
        let key = Key::of(&*secret);
        // Credentials that never launched anything can be deleted and made anew.
        let needs = |machine: &K| {
            machine.account().secret.as_ref() == Some(&key.name)
                && (!is_deleting(&*secret) || may_have_vm(machine))
        };
        if !secrets.is_held(&secret) || self.machines.any(&(self.term)(key.clone()), needs) {
            return Ok(RESYNC);
        }
        // A create is recorded before `check_held`, so either this listing shows the create or
        // `check_held` refuses it.
        let listed = server.list::<K>(&key.namespace, ListParams::default()).await?;
        if !listed.iter().any(needs) {
            secrets.set_held(&secret, false).await?;
        }
        Ok(RESYNC)
    }
}

/// Whether the machine may have a VM. It has none only if its status says
/// that every create so far has definitely failed.
fn may_have_vm(machine: &impl VmOwner) -> bool {
    machine.vm_status().is_none_or(VmStatus::may_have_vm) || machine.stored_vm().is_some()
}
