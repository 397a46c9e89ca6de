//! Checks that ask the API server directly, and so need neither the Lease nor a cache.

use std::{convert::Infallible, error::Error, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use tokio::time::sleep;
use tracing::warn;

use super::{
    api_server::{ApiServer, brief},
    selection::Selection,
};

const PERMISSION_CHECK_PERIOD: Duration = Duration::from_secs(10);

/// Keeps the controller unready for as long as it may not list all that it watches, or read the
/// Namespace kube-system, which every launch needs.
///
/// A standby watches nothing, and a watch that is open outlasts the permission for it. So without
/// this, a controller that has nothing to write would not notice that its role is gone.
pub async fn monitor_permissions(server: &ApiServer, watched: &[Selection]) -> Infallible {
    loop {
        let samples = watched.iter().map(|selection| selection.sample(server));
        if let Err(error) = futures::future::try_join_all(samples).await {
            warn!("cannot list objects: {}", brief(&error));
        }
        if let Err(error) = Api::<Namespace>::all(server.client.clone()).get("kube-system").await {
            warn!("cannot read the Namespace kube-system: {}", brief(&error));
        }
        sleep(PERMISSION_CHECK_PERIOD).await;
    }
}

/// Fails if any of the objects exists, or if that cannot be found out.
pub async fn ensure_none_left(
    server: &ApiServer,
    vm_owners: &[Selection],
) -> Result<(), Box<dyn Error>> {
    for selection in vm_owners {
        let kind = &selection.resource.kind;
        let found = match selection.sample(server).await {
            Ok(list) => list.items,
            // The kind's CRD is gone, and all its objects with it.
            Err(kube::Error::Api(status)) if status.code == 404 => continue,
            Err(error) => {
                return Err(
                    format!("cannot tell whether a {kind} is left: {}", brief(&error)).into()
                );
            }
        };
        if let Some(object) = found.first() {
            let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
            return Err(format!(
                "the {kind} {namespace}/{name} still exists, and without the controller its VMs \
                 would run on. Delete every {kind}, wait until they are gone, and uninstall again"
            )
            .into());
        }
    }
    Ok(())
}
