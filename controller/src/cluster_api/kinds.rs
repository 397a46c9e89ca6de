//! The provider's custom resources. deploy/cluster-api/crds.yaml is generated from these types.

// The lint takes two columns of one type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

use std::{collections::BTreeMap, time::Duration};

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vmdriver::status::Condition;

use crate::vm::{
    lifecycle::VmStatus,
    secrets::{IdentityRef, SecretRef},
    spec::{Choices, VmSpec},
};

const NODE_STARTUP_TIMEOUT_SECONDS: u32 = 600;

/// What to launch, and which VM came of it.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, KubeSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", namespaced)]
#[kube(kind = "VmdriverMachine", status = "VmdriverMachineStatus", category = "cluster-api")]
// `clusterctl move` sees only the kinds that have this label, and only clusterctl's own install adds it.
// A machine that a move left behind would be deleted with its Machine, and its VM ended.
#[kube(label("clusterctl.cluster.x-k8s.io", ""))]
#[kube(label("cluster.x-k8s.io/v1beta2", "v1alpha1"), doc = "The EC2 VM of one worker Machine.")]
#[kube(validation = Rule::new(
    "!has(oldSelf.spec.region) || (has(self.spec.region) && self.spec.region == oldSelf.spec.region)"
).message("spec.region cannot change, since the VM would be lost"))]
#[kube(validation = Rule::new(
    "!has(oldSelf.spec.clusterName) || \
     (has(self.spec.clusterName) && self.spec.clusterName == oldSelf.spec.clusterName)"
).message("spec.clusterName cannot change, since the VM would be lost"))]
#[kube(
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Type", type_ = "string", json_path = ".status.instanceType"),
    printcolumn(name = "Market", type_ = "string", json_path = ".status.market"),
    printcolumn(name = "Provider-ID", type_ = "string", json_path = ".spec.providerID"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
pub struct VmdriverMachineSpec {
    /// The VM's id, as in its Node's `spec.providerID`. The provider sets it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub provider_id: Option<String>,
    /// The identity of CAPA's that a machine with no `credentialsSecretRef` acts as. Until a VM may
    /// exist, the provider sets it to the cluster's.
    #[serde(rename = "identityRef", skip_serializing_if = "Option::is_none")]
    pub identity_ref: Option<IdentityRef>,
    #[serde(flatten)]
    pub worker: WorkerSpec,
}

/// What to launch, where and as whom.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerSpec {
    /// The AWS region, or "" for the driver's own. If it is unset, the provider fills in that of the
    /// AWSCluster or AWSManagedControlPlane, or else "".
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub region: Option<String>,
    /// The name in the VM's tag `kubernetes.io/cluster/<name>`. If it is unset, the provider fills in
    /// the EKS cluster's name, or else the Cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 106))]
    pub cluster_name: Option<String>,
    /// A Secret with `accessKeyID` and `secretAccessKey`, or `roleARN`, or both. With no Secret, the
    /// cluster's `identityRef` applies. With neither, or with no key, the driver's own identity is used,
    /// which the provider's operator has to allow for this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretRef>,
    /// The VM. Its user data is the Machine's bootstrap data.
    #[serde(default)]
    pub vm: VmSpec,
    /// What `vm` leaves open: an image to look up, and the types, subnets and markets to try.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<Choices>,
    /// How long after the launch the Node may take to become Ready: 600 unless set. From half this time
    /// until its end, the provider looks for the cause of the delay.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 604_800))]
    pub node_startup_timeout_seconds: Option<i32>,
}

/// The state of the VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmdriverMachineStatus {
    #[serde(flatten)]
    pub vm: VmStatus,
    /// Tells Cluster API when to take the provider id and the addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initialization: Option<Initialization>,
    /// The VM's addresses and host names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Address>,
    /// The VM's availability zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_domain: Option<String>,
    /// True for a spot VM. Cluster API then labels the Node `cluster.x-k8s.io/interruptible`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interruptible: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Initialization {
    /// The VM has run, so the provider id will not change any more.
    pub provisioned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// `InternalIP`, `ExternalIP`, `InternalDNS` or `ExternalDNS`.
    pub r#type: String,
    /// The address or the name.
    pub address: String,
}

/// What each machine is made from.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", namespaced)]
#[kube(kind = "VmdriverMachineTemplate", status = "TemplateStatus", category = "cluster-api")]
#[kube(label("clusterctl.cluster.x-k8s.io", ""))]
#[kube(label("cluster.x-k8s.io/v1beta2", "v1alpha1"), doc = "What a MachineDeployment launches.")]
#[kube(
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Resolved\")].reason"
    ),
    printcolumn(name = "CPU", type_ = "string", json_path = ".status.capacity.cpu"),
    printcolumn(name = "Memory", type_ = "string", json_path = ".status.capacity.memory"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct VmdriverMachineTemplateSpec {
    /// Cluster API copies it into each new VmdriverMachine. An edit does not reach those that exist.
    pub template: Template,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    /// For each VmdriverMachine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
    pub spec: WorkerSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// Its labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// Its annotations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
}

/// What the cluster autoscaler needs to know to scale up from no machines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateStatus {
    /// The CPUs, memory and GPUs that a machine has, whichever of the instance types it gets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, String>,
    /// What a machine's Node will say of itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_info: Option<NodeInfo>,
    /// `Resolved`, which says whether the image, types, subnets and groups were found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    /// `amd64` or `arm64`. Unset if the instance types differ in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
    /// The template's label `kubernetes.io/os`, or else `linux`.
    pub operating_system: String,
}

impl WorkerSpec {
    pub fn credentials_secret(&self) -> Option<&str> {
        self.credentials_secret_ref.as_ref().map(|secret| secret.name.as_str())
    }

    pub fn node_startup_timeout(&self) -> Duration {
        let seconds = self.node_startup_timeout_seconds.map(i32::unsigned_abs);
        Duration::from_secs(seconds.unwrap_or(NODE_STARTUP_TIMEOUT_SECONDS).into())
    }
}
