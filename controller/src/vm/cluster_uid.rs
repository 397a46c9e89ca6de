//! Tells this Kubernetes cluster's VMs from those of another cluster that was given the same name.
//!
//! Each new VM is tagged with the UID of the Namespace kube-system, which lasts as long as the cluster.
//! The tag matters only for a VM that no object knows by its provider id. So objects that are restored
//! into a new cluster keep their VMs, although those have the old cluster's UID.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use tokio::sync::OnceCell;
use vmdriver::{ControllerReason::ClusterUidUnreadable, Error, v1};

use crate::runtime::api_server::{ApiServer, brief};

pub const TAG: &str = "vmdriver.internal/kube-system-uid";

/// This cluster's UID, which is read when it is first needed.
#[derive(Default)]
pub struct ClusterUid(OnceCell<String>);

impl ClusterUid {
    pub async fn get(&self, server: &ApiServer) -> Result<&str, Error> {
        self.0.get_or_try_init(|| read(server)).await.map(String::as_str)
    }
}

/// The UID of the cluster that launched `vm`, if the VM has the tag.
pub fn of(vm: &v1::Vm) -> Option<&str> {
    vm.tags.get(TAG).map(String::as_str)
}

async fn read(server: &ApiServer) -> Result<String, Error> {
    match Api::<Namespace>::all(server.client.clone()).get("kube-system").await {
        Ok(namespace) => Ok(namespace.uid().unwrap_or_default()),
        Err(error) => {
            let message = format!("cannot read the Namespace kube-system: {}", brief(&error));
            Err(ClusterUidUnreadable.error(message))
        }
    }
}
