//! Keeps the controller's permissions in a namespace for as long as it needs them there.
//!
//! Deleting a namespace deletes its RoleBindings along with everything else, and the controller
//! could then neither see its objects go nor remove their finalizers. But a binding that a finalizer
//! holds back still grants its permissions.

use std::time::Duration;

use k8s_openapi::api::{core::v1::Namespace, rbac::v1::RoleBinding};
use kube::Api;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::runtime::{
    api_server::{ApiServer, Key, brief, is_deleting, unless_gone},
    queue::RESYNC,
};

/// Kubernetes waits five seconds before it empties a deleted namespace, so this is soon enough.
const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);

/// Keeps a finalizer on `binding` whenever `needed` says so, for ever.
pub async fn hold_binding(server: ApiServer, binding: Key, needed: impl Fn() -> bool) {
    loop {
        let wanted = needed();
        let wait = set_hold(&server, &binding, wanted).await.unwrap_or_else(|error| {
            warn!(name = binding.name, "cannot hold or release the RoleBinding: {}", brief(&error));
            RETRY
        });
        let next_check = Instant::now() + wait;
        while needed() == wanted && Instant::now() < next_check {
            sleep(POLL).await;
        }
    }
}

/// Removes the finalizer, so that an uninstall leaves no binding behind.
pub async fn release_binding(server: &ApiServer, key: &Key) -> kube::Result<()> {
    match server.api::<RoleBinding>(&key.namespace).get_opt(&key.name).await? {
        Some(binding) => unless_gone(server.set_finalizer(&binding, false).await),
        None => Ok(()),
    }
}

/// Adds or removes the finalizer, and returns when to check it again.
async fn set_hold(server: &ApiServer, key: &Key, wanted: bool) -> kube::Result<Duration> {
    // With no binding, the permissions come from outside the namespace and outlast it.
    let Some(binding) = server.api::<RoleBinding>(&key.namespace).get_opt(&key.name).await? else {
        return Ok(RESYNC);
    };
    if is_deleting(&binding) {
        // No finalizer can be added to an object that is being deleted.
        if wanted {
            return Ok(RESYNC);
        }
        // An earlier uninstall deleted the binding, and the install that runs now took it over as it
        // was. Releasing it would take this controller's permissions away for good.
        if !is_deleting(&Api::<Namespace>::all(server.client.clone()).get(&key.namespace).await?) {
            return Ok(RETRY);
        }
    }
    server.set_finalizer(&binding, wanted).await.map(|_| RESYNC)
}
