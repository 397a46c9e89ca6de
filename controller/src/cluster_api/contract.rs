//! Cluster API's own kinds, labels and annotations, as far as the provider reads them.

use kube::{CustomResource, Resource, ResourceExt};
use serde::{Deserialize, Serialize};

use super::kinds::VmdriverMachine;
use crate::runtime::{
    api_server::{Key, is_deleting},
    cache::Cached,
};

pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
pub const MACHINE_SET_LABEL: &str = "cluster.x-k8s.io/set-name";
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
/// Makes `clusterctl move` take along an object that no Cluster owns.
pub const MOVE_LABEL: &str = "clusterctl.cluster.x-k8s.io/move";

const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
/// Makes any MachineHealthCheck that selects the Machine have it replaced.
pub const REMEDIATE_ANNOTATION: &str = "cluster.x-k8s.io/remediate-machine";
/// `clusterctl move` sets it just before it deletes an object that it has copied.
pub const MOVED_ANNOTATION: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// The reasons that a deleted Machine's condition `Deleting` has until its VM may end.
const BEFORE_THE_VM_ENDS: [&str; 5] = [
    "NotDeleting",
    "WaitingForPreDrainHook",
    "DrainingNode",
    "WaitingForVolumeDetach",
    "WaitingForPreTerminateHook",
];

#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "Cluster", namespaced)]
#[kube(status = "ClusterStatus", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    paused: bool,
    pub infrastructure_ref: Reference,
    pub control_plane_ref: Reference,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterStatus {
    initialization: ClusterInitialization,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterInitialization {
    infrastructure_provisioned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "Machine", namespaced)]
#[kube(status = "MachineStatus", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    pub cluster_name: String,
    pub bootstrap: Bootstrap,
    pub infrastructure_ref: Reference,
    pub failure_domain: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    pub data_secret_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    node_ref: Option<Reference>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

/// Names an object in the same namespace. All is empty where the reference is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_group: String,
    pub kind: String,
    pub name: String,
}

impl Cluster {
    pub fn has_infrastructure(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.initialization.infrastructure_provisioned)
    }

    /// Whether it has its infrastructure and is not paused.
    pub fn is_active(&self) -> bool {
        self.has_infrastructure() && !self.spec.paused
    }
}

impl Cached for Cluster {
    type Term = ();

    fn slim(&mut self) {
        (self.metadata.labels, self.metadata.annotations) = (None, None);
    }

    /// Its status changes with each of its machines, and waking them all each time would not scale.
    fn is_news_after(&self, earlier: &Self) -> bool {
        (&self.spec, &self.status) != (&earlier.spec, &earlier.status)
            || is_deleting(self) != is_deleting(earlier)
    }
}

impl Machine {
    pub fn is_control_plane(&self) -> bool {
        self.labels().contains_key(CONTROL_PLANE_LABEL)
    }

    /// The VmdriverMachine that it names, if its infrastructure is of that kind.
    pub fn infra_machine(&self) -> Option<Key> {
        let Reference { kind, name, .. } = &self.spec.infrastructure_ref;
        (*kind == VmdriverMachine::kind(&())).then(|| Key::beside(self, name))
    }

    pub fn node_name(&self) -> Option<&str> {
        Some(&self.status.as_ref()?.node_ref.as_ref()?.name)
    }

    /// Whether it is not being deleted, or Cluster API has yet to drain its Node and run its hooks.
    pub fn needs_its_vm(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        let deleting = conditions.find(|condition| condition.r#type == "Deleting");
        !is_deleting(self) || deleting.is_some_and(|it| BEFORE_THE_VM_ENDS.contains(&&*it.reason))
    }

    pub fn has_ready_node(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions.any(|condition| condition.r#type == "NodeReady" && condition.status == "True")
    }
}

impl Cached for Machine {
    /// Its bootstrap Secret.
    type Term = Key;

    fn terms(&self) -> Vec<Key> {
        self.spec.bootstrap.data_secret_name.iter().map(|name| Key::beside(self, name)).collect()
    }

    fn slim(&mut self) {
        self.labels_mut().retain(|key, _| key == CONTROL_PLANE_LABEL);
        self.annotations_mut().retain(|key, _| key == REMEDIATE_ANNOTATION);
        if let Some(status) = &mut self.status {
            status.conditions.retain(|it| matches!(&*it.r#type, "NodeReady" | "Deleting"));
        }
    }

    /// Most changes only repeat what the provider has reported.
    fn is_news_after(&self, earlier: &Self) -> bool {
        (&self.spec, &self.status, self.labels(), self.annotations())
            != (&earlier.spec, &earlier.status, earlier.labels(), earlier.annotations())
            || is_deleting(self) != is_deleting(earlier)
    }
}

/// The object's owner of this kind of Cluster API's.
pub fn owner(object: &impl Resource, kind: &str) -> Option<Key> {
    let mut owners = object.owner_references().iter();
    let owner =
        owners.find(|it| it.kind == kind && it.api_version.starts_with("cluster.x-k8s.io/"));
    owner.map(|owner| Key::beside(object, &owner.name))
}

/// The Cluster that the object belongs to. A machine has it in a label, and a template as its owner.
pub fn cluster_of(object: &impl Resource) -> Option<Key> {
    let labelled = object.labels().get(CLUSTER_LABEL).map(|name| Key::beside(object, name));
    labelled.or_else(|| owner(object, "Cluster"))
}

/// Why the object must be left alone for now, if it must.
pub fn pause(object: &impl Resource, cluster: Option<&Cluster>) -> Option<&'static str> {
    if cluster.is_some_and(|cluster| cluster.spec.paused) {
        return Some("the Cluster has spec.paused");
    }
    let has = |annotation| object.annotations().contains_key(annotation);
    if has(PAUSED_ANNOTATION) {
        return Some("it has the annotation cluster.x-k8s.io/paused");
    }
    // The Cluster's pause alone would not save a moved machine's VM, since the Cluster is deleted too.
    (is_deleting(object) && has(MOVED_ANNOTATION)).then_some(
        "its VM is kept for another management cluster, as the annotation \
         clusterctl.cluster.x-k8s.io/delete-for-move says",
    )
}
