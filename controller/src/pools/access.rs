//! Keeps the controller's rights in a namespace for as long as it has VMs to end there.
//!
//! Deleting a namespace deletes its RoleBindings along with everything else, and the controller
//! could then neither see its objects go nor remove their finalizers. But a binding that a finalizer
//! holds back still grants its rights.

use std::time::Duration;

use k8s_openapi::api::rbac::v1::RoleBinding;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::runtime::{
    api_server::{ApiServer, Key, brief, is_deleting},
    queue::RESYNC,
};

/// Kubernetes waits five seconds before it empties a deleted namespace, so this is soon enough.
const POLL: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Has a finalizer on `binding` whenever `needed` says so, for ever.
pub async fn hold_binding(server: ApiServer, binding: Key, needed: impl Fn() -> bool) {
    let mut settled: Option<(bool, Instant)> = None;
    loop {
        let wanted = needed();
        // Someone may replace a binding that is in use, so a hold is checked now and then.
        let is_due =
            |(held, at): (bool, Instant)| held != wanted || (held && at.elapsed() > RESYNC);
        if settled.is_none_or(is_due) {
            match set_hold(&server, &binding, wanted).await {
                Ok(()) => settled = Some((wanted, Instant::now())),
                Err(error) => {
                    warn!(
                        name = binding.name,
                        "cannot hold or release the RoleBinding: {}",
                        brief(&error)
                    );
                    sleep(AFTER_FAILURE).await;
                }
            }
        }
        sleep(POLL).await;
    }
}

async fn set_hold(server: &ApiServer, key: &Key, wanted: bool) -> kube::Result<()> {
    match server.api::<RoleBinding>(&key.namespace).get_opt(&key.name).await? {
        // No finalizer can be added to an object that is being deleted.
        Some(binding) if !(wanted && is_deleting(&binding)) => {
            server.set_finalizer(&binding, wanted).await.map(drop)
        }
        // With none, the rights come from outside the namespace and outlast it.
        _ => Ok(()),
    }
}
