//! The Machine kind.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vmdriver::status::{self, VmState};

use super::{
    drain::{DrainLimits, NODE_UNHEALTHY_TIMEOUT, VOLUME_DETACH_TIMEOUT},
    node::{NodeTaint, TaintEffect, labels_schema},
};
use crate::{
    pools::nodes::VmIdentity,
    vm::{
        lifecycle::{Images, VmStatus},
        secrets::{Account, SecretRef},
        spec::{Choices, VmSpec},
    },
};

/// On a pool's Machines and their Nodes, with the pool's name.
pub const POOL_LABEL: &str = "vmdriver.internal/pool";
/// On a Machine's Node, with the VM's market: `on-demand`, `spot` or another of EC2's.
pub const MARKET_LABEL: &str = "vmdriver.internal/market";
/// On the Machines that a pool has made, with the UID that the pool had then.
pub const MADE_BY_ANNOTATION: &str = "vmdriver.internal/made-by";
/// On a Machine that its pool is deleting for its Node's health, with the reason of its failure.
pub const REPLACED_FOR_ANNOTATION: &str = "vmdriver.internal/replaced-for";
/// Set by an operator, on a Machine or a pool: try again now. The controller removes it.
pub const RETRY_ANNOTATION: &str = "vmdriver.internal/retry";
/// Set by an operator: this machine goes first when its pool has one too many.
pub const DELETE_FIRST_ANNOTATION: &str = "vmdriver.internal/delete-first";
/// Set by an operator: the pool neither replaces nor removes this machine.
pub const HOLD_ANNOTATION: &str = "vmdriver.internal/hold";
/// Set by an operator: once this Machine is being deleted, its VM ends without waiting for anything.
pub const FORCE_ANNOTATION: &str = "vmdriver.internal/force";

/// What to launch, where and as whom.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, KubeSchema)]
#[kube(group = "vmdriver.internal", version = "v1alpha1", kind = "Machine", namespaced)]
#[kube(status = "MachineStatus", category = "vmdriver", doc = "One EC2 VM and its Node.")]
#[kube(validation = Rule::new(
    "self.spec.region == oldSelf.spec.region || !has(oldSelf.status) || \
     !(has(oldSelf.status.providerID) || has(oldSelf.status.creates) || has(oldSelf.status.pendingCreate))"
).message("spec.region cannot change once a VM may exist, since that VM would be lost"))]
#[kube(
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "VM", type_ = "string", json_path = ".status.vmState"),
    printcolumn(name = "Code", type_ = "string", json_path = ".status.lastFailure.code"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Retry", type_ = "string", json_path = ".status.lastFailure.retry"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Zone", type_ = "string", json_path = ".status.zone", priority = "1"),
    printcolumn(
        name = "Type",
        type_ = "string",
        json_path = ".status.instanceType",
        priority = "1"
    ),
    printcolumn(name = "Image", type_ = "string", json_path = ".status.image", priority = "1"),
    printcolumn(name = "Market", type_ = "string", json_path = ".status.market", priority = "1"),
    printcolumn(
        name = "Next-Attempt",
        type_ = "string",
        json_path = ".status.nextAttemptTime",
        priority = "1"
    ),
    printcolumn(
        name = "Finding",
        type_ = "string",
        json_path = ".status.finding.reason",
        priority = "1"
    ),
    printcolumn(
        name = "Notice",
        type_ = "string",
        json_path = ".status.notices[0].reason",
        priority = "1"
    ),
    printcolumn(name = "Node", type_ = "string", json_path = ".status.nodeName", priority = "1"),
    printcolumn(
        name = "Provider-ID",
        type_ = "string",
        json_path = ".status.providerID",
        priority = "1"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.lastFailure.message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct MachineSpec {
    /// The AWS region. The driver's own if empty.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub region: String,
    /// A Secret with `accessKeyID` and `secretAccessKey`, or `roleARN`, or both. The driver's own
    /// credentials unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretRef>,
    /// The key of a Secret that holds the VM's user data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data_secret_ref: Option<SecretKeyRef>,
    /// The VM. Once it is launched, only a change of its `tags` reaches it.
    pub vm: VmSpec,
    /// What `vm` leaves open: look-ups, and the instance types, zones and markets to fall back across.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<Choices>,
    /// An image's id for each architecture (`x86_64`, `arm64`), to launch in place of what
    /// `choices.image` finds. A pool sets this on its machines, unless its template does.
    #[serde(default, skip_serializing_if = "Images::is_empty")]
    #[schemars(extend("maxProperties" = 8))]
    pub pinned_images: Images,
    /// Labels for the Node. A change reaches the Node in place, and leaves its other labels alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "labels_schema")]
    pub node_labels: BTreeMap<String, String>,
    /// Taints for the Node. A change reaches the Node in place, and leaves its other taints alone. A
    /// pool replaces its machines to add a `NoExecute` taint, which would evict all their pods at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub node_taints: Vec<NodeTaint>,
    /// How long after the launch the Node may take to become Ready.
    #[serde(default = "ten_minutes")]
    #[schemars(range(min = 1, max = 604_800))]
    pub node_startup_timeout_seconds: i32,
    /// How long a Node that had joined may be not Ready or gone, or its VM stopped, before the
    /// machine's pool replaces it: 600 unless set. With 0 or -1, the pool never does.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1, max = 604_800))]
    pub node_unhealthy_timeout_seconds: Option<i32>,
    /// How long a drain may take before the VM is deleted all the same, whatever any
    /// PodDisruptionBudget says. There is no limit unless set, or with -1. 0 does not wait at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1, max = 604_800))]
    pub drain_timeout_seconds: Option<i32>,
    /// How long after a drain the Node's volumes may take to detach: 120 unless set. 0 does not wait
    /// at all, and -1 waits for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1, max = 604_800))]
    pub volume_detach_timeout_seconds: Option<i32>,
}

/// One key of a Secret in the machine's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key.
    #[serde(default = "user_data_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// The state of the VM and its Node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineStatus {
    #[serde(flatten)]
    pub vm: VmStatus,
    /// A hash of the spec that the VM was launched from. It is present only until the annotation
    /// `vmdriver.internal/vm` has that hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launched_from: Option<String>,
}

impl Machine {
    pub fn core(&self) -> Option<&status::MachineStatus> {
        self.status.as_ref().map(|status| &status.vm.core)
    }

    /// The pool that its label names.
    pub fn pool(&self) -> Option<&str> {
        self.labels().get(POOL_LABEL).map(String::as_str)
    }

    /// The labels of its spec, and those for its pool and for its VM's `market`.
    pub fn node_labels(&self, market: Option<&str>) -> BTreeMap<String, String> {
        let mut labels = self.spec.node_labels.clone();
        for (key, value) in [(POOL_LABEL, self.pool()), (MARKET_LABEL, market)] {
            if let Some(value) = value {
                labels.insert(key.to_owned(), value.to_owned());
            }
        }
        labels
    }

    pub fn owning_pool(&self) -> Option<&OwnerReference> {
        let is_ours = |owner: &&OwnerReference| owner.api_version.starts_with("vmdriver.internal/");
        self.owner_references().iter().filter(is_ours).find(|owner| owner.kind == "MachinePool")
    }

    /// Whether it has the annotation, with any value but `false`.
    pub fn is_marked(&self, annotation: &str) -> bool {
        self.annotations().get(annotation).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }

    /// Whether an operator keeps it, with [`HOLD_ANNOTATION`].
    pub fn is_held(&self) -> bool {
        self.is_marked(HOLD_ANNOTATION)
    }

    pub fn is_replaced_as_unhealthy(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() && self.is_marked(REPLACED_FOR_ANNOTATION)
    }

    pub fn vm_is_stopped(&self) -> bool {
        let state = self.core().and_then(|status| status.vm_state);
        matches!(state, Some(VmState::Stopping | VmState::Stopped))
    }

    pub fn vm_is_terminated(&self) -> bool {
        self.core().is_some_and(is_terminated)
    }

    pub fn vm_identity(&self) -> VmIdentity {
        match &self.status {
            Some(status) => self.vm_identity_in(&status.vm),
            None => self.vm_identity_in(&VmStatus::default()),
        }
    }

    /// As [`vm_identity`](Self::vm_identity), for a status that has not been saved yet.
    pub fn vm_identity_in(&self, status: &VmStatus) -> VmIdentity {
        // A Machine is older than its VM, unless it was restored from a backup.
        let launched_after = match self.creation_timestamp() {
            Some(time) if !status.core.was_lost() => Some(time.0),
            _ => None,
        };
        let provider_id = status.provider_id().unwrap_or_default();
        VmIdentity::new(provider_id, &status.details, launched_after, !is_terminated(&status.core))
    }
}

impl MachineSpec {
    pub fn credentials_secret(&self) -> Option<&str> {
        self.credentials_secret_ref.as_ref().map(|secret| secret.name.as_str())
    }

    /// The names of the Secrets with its credentials and its user data.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let user_data = self.user_data_secret_ref.as_ref().map(|secret| secret.name.as_str());
        self.credentials_secret().into_iter().chain(user_data)
    }

    /// Whether `newer` has a `NoExecute` taint that this spec lacks. Kubernetes would evict a Node's pods
    /// for it at once, whatever their disruption budgets say.
    pub fn lacks_evicting_taint_of(&self, newer: &Self) -> bool {
        let mut evicting =
            newer.node_taints.iter().filter(|it| it.effect == TaintEffect::NoExecute);
        evicting.any(|taint| !self.node_taints.contains(taint))
    }

    pub fn node_startup_timeout(&self) -> Duration {
        limit(self.node_startup_timeout_seconds).unwrap_or_default()
    }

    /// `None` if unhealthy machines are never replaced.
    pub fn node_unhealthy_timeout(&self) -> Option<Duration> {
        match self.node_unhealthy_timeout_seconds {
            None => Some(NODE_UNHEALTHY_TIMEOUT),
            Some(0) => None,
            Some(seconds) => limit(seconds),
        }
    }

    pub fn drain_limits(&self) -> DrainLimits {
        DrainLimits {
            pods: self.drain_timeout_seconds.and_then(limit),
            volumes: self.volume_detach_timeout_seconds.map_or(Some(VOLUME_DETACH_TIMEOUT), limit),
            node_down: self.node_unhealthy_timeout().unwrap_or(NODE_UNHEALTHY_TIMEOUT),
        }
    }

    pub(super) fn account(&self, namespace: String) -> Account {
        let secret = self.credentials_secret().map(str::to_owned);
        Account { namespace, cluster: None, region: self.region.clone(), secret, identity: None }
    }
}

fn is_terminated(status: &status::MachineStatus) -> bool {
    matches!(status.vm_state, Some(VmState::Terminating | VmState::Terminated))
}

/// A negative number of seconds is no limit.
fn limit(seconds: i32) -> Option<Duration> {
    u64::try_from(seconds).ok().map(Duration::from_secs)
}

fn ten_minutes() -> i32 {
    600
}

fn user_data_key() -> String {
    "userData".to_owned()
}
