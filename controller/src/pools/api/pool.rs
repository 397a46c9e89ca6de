//! The MachinePool kind.

use std::{collections::BTreeSet, ops::Not, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vmdriver::status;

use super::{
    machine::{MADE_BY_ANNOTATION, Machine, MachineSpec},
    schema::{machine_names, number_or_percentage, template_rules},
};
use crate::{
    runtime::{api_server::is_deleting, cache::Cached, clock::after},
    vm::{lifecycle::Images, secrets::Account},
};

/// Set by an operator: roll to the newest image, once. The controller removes it.
pub const UPDATE_IMAGE_ANNOTATION: &str = "vmdriver.internal/update-image";
/// In the user data of a pool with `joinToken`, this stands for the token.
pub const JOIN_TOKEN_PLACEHOLDER: &str = "__VMDRIVER_JOIN_TOKEN__";
/// The type of a condition that is there only while it is False.
pub const NOTICES_WATCHED: &str = "NoticesWatched";
/// The type of a condition that is False while too many Nodes are unhealthy to replace any.
pub const REPAIR_ALLOWED: &str = "RepairAllowed";
/// The type of a condition that is there only while the pool cannot remove or add a machine.
pub const BLOCKED: &str = "Blocked";

/// How many machines to keep, and what they are to be.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, KubeSchema)]
#[kube(group = "vmdriver.internal", version = "v1alpha1", kind = "MachinePool", namespaced)]
#[kube(
    status = "MachinePoolStatus",
    category = "vmdriver",
    doc = "A number of Machines from one template."
)]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(validation = Rule::new("size(self.metadata.name) <= 63")
    .message("the name labels the pool's machines, so it can have at most 63 characters"))]
#[kube(
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failedReplicas"),
    printcolumn(name = "Unknown", type_ = "integer", json_path = ".status.unknownReplicas"),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Available\")].status"
    ),
    printcolumn(name = "Code", type_ = "string", json_path = ".status.failedMachines[0].code"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Next-Replacement",
        type_ = "string",
        json_path = ".status.nextReplacementTime",
        priority = "1"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"MachinesReady\")].message",
        priority = "1"
    )
)]
#[x_kube(validation = Rule::new(
    "!(string(self.maxSurge) in ['0', '0%'] && string(self.maxUnavailable) in ['0', '0%'])"
).message("maxSurge and maxUnavailable cannot both be zero, or no update could begin"))]
#[x_kube(validation = Rule::new("has(self.minReplicas) == has(self.maxReplicas)")
    .message("set both minReplicas and maxReplicas, or neither"))]
#[x_kube(validation = Rule::new("self.?minReplicas.orValue(0) <= self.?maxReplicas.orValue(10000)")
    .message("minReplicas cannot be more than maxReplicas"))]
#[serde(rename_all = "camelCase")]
pub struct MachinePoolSpec {
    /// How many machines there should be. If it is left out, the controller fills in the size that the
    /// pool has. A new pool starts at `minReplicas`, or else at 1, or with the machines that it adopts
    /// if they are more. Leave it out where an autoscaler sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 10_000))]
    pub replicas: Option<i32>,
    /// The controller raises a lower `replicas` to this. With `maxReplicas`, it lets
    /// cluster-autoscaler scale the pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 10_000))]
    pub min_replicas: Option<i32>,
    /// The controller lowers a higher `replicas` to this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 10_000))]
    pub max_replicas: Option<i32>,
    /// The names of machines to delete. If the same write lowers `replicas` by as many, no other
    /// machine goes and none is replaced. The controller removes each name once its Machine is gone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(schema_with = "machine_names")]
    pub remove_machines: BTreeSet<String>,
    /// How many more there may be during an update: a number, or a percentage, rounded up.
    #[serde(default = "one_machine")]
    #[schemars(schema_with = "number_or_percentage")]
    pub max_surge: IntOrString,
    /// How many fewer may be ready: a number, or a percentage, rounded down.
    #[serde(default = "no_machine")]
    #[schemars(schema_with = "number_or_percentage")]
    pub max_unavailable: IntOrString,
    /// If more machines than this are unhealthy, none is replaced: a number, or a percentage of those
    /// that have joined, rounded down. It is always at least one machine.
    #[serde(default = "two_in_five")]
    #[schemars(schema_with = "number_or_percentage")]
    pub max_unhealthy: IntOrString,
    /// A machine is replaced once its VM is this old, the oldest first. There is no limit unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 600))]
    pub max_age_seconds: Option<i32>,
    /// If set, even to `{}`, the controller keeps a short-lived bootstrap token, and puts it into each
    /// new VM's user data in place of `__VMDRIVER_JOIN_TOKEN__`. The controller needs `--join-tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_token: Option<JoinToken>,
    /// While it is true, the pool makes, changes and deletes no machine.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub paused: bool,
    /// Whether the pool rolls to a newer image that `choices.image` finds: `Manual` unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_updates: Option<ImageUpdates>,
    /// What the machines are to be.
    pub template: MachineTemplate,
}

/// The bootstrap tokens with which a pool's VMs join the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JoinToken {
    /// The group that the tokens authenticate as. The default is the one that kubeadm lets join.
    #[serde(default = "kubeadm_group")]
    #[schemars(length(max = 256), extend("pattern" = "^system:bootstrappers:[a-z0-9:-]*[a-z0-9]$"))]
    pub group: String,
}

/// A bootstrap token that a pool has made, without its secret part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IssuedToken {
    /// The token's public id. Its Secret in kube-system is named `bootstrap-token-ID`.
    #[schemars(extend("pattern" = "^[a-z0-9]{6}$"))]
    pub id: String,
    /// When it stops working.
    pub expires_at: Timestamp,
}

/// When a pool rolls to a newer image.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ImageUpdates {
    /// When it is given the annotation `vmdriver.internal/update-image`.
    Manual,
    /// Whenever there is one.
    Automatic,
}

/// What a pool's machines are to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = template_rules()))]
pub struct MachineTemplate {
    /// A change that would launch another VM, or that adds a `NoExecute` taint, replaces the machines
    /// that have a VM. Any other change reaches the machines in place.
    pub spec: MachineSpec,
}

/// The state of the pool's machines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachinePoolStatus {
    #[serde(flatten)]
    pub core: status::PoolStatus,
    /// The pool in one word: the commonest failure, or else what it is waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How many machines the pool is scaling to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_replicas: Option<u32>,
    /// The label selector of the pool's Machines and Nodes. A HorizontalPodAutoscaler scales nothing
    /// that has no selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// Machines whose VM cannot be looked at, as during an outage of EC2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_replicas: Option<u32>,
    /// The machines that would have been replaced but for the annotation `vmdriver.internal/hold`.
    /// They do not count towards `replicas`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(schema_with = "machine_names")]
    pub set_aside_machines: BTreeSet<String>,
    /// When the next machine is to be replaced, unless it recovers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_replacement_time: Option<Timestamp>,
    /// Until when a restored pool waits for its machines to be restored, before it makes new ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaits_machines_until: Option<Timestamp>,
    /// Slows down replacement while new machines keep failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    /// When the user data last changed, or a retry was asked for. An older machine whose Node does not
    /// join is replaced with no wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retried_at: Option<Timestamp>,
    /// A salted hash of the user data, to notice when that changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data_digest: Option<String>,
    /// For a template with `choices.image`: the images that the pool has pinned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<PoolImages>,
    /// With `joinToken`: the tokens that the controller has yet to delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub join_tokens: Vec<IssuedToken>,
}

/// The images that a pool's look-up has found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolImages {
    /// The ids that its machines are launched from, by architecture.
    #[serde(default)]
    pub pinned: Images,
    /// What the look-up finds now, where that is another image.
    #[serde(default, skip_serializing_if = "Images::is_empty")]
    pub newer: Images,
    /// A hash of the look-up and its region.
    #[serde(default)]
    pub found_by: String,
}

/// The replacements of machines that failed young.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backoff {
    /// How many rounds there have been, with no quiet hour between them.
    pub rounds: u32,
    /// When the first round was. Only a machine that was made since can be a replacement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_time: Option<Timestamp>,
    /// When the latest round was.
    pub last_time: Timestamp,
}

impl MachinePool {
    /// When the machine reaches `maxAgeSeconds`. One that has never joined has no such time: its
    /// replacement would probably fare no better, and the back-off is there for that.
    pub fn max_age_time(&self, machine: &Machine) -> Option<Timestamp> {
        let max_age = Duration::from_secs(self.spec.max_age_seconds?.unsigned_abs().into());
        let status = machine.core().filter(|status| status.joined_at.is_some())?;
        Some(after(status.provisioned_at?, max_age))
    }

    pub fn max_surge(&self) -> usize {
        hundredths(&self.spec.max_surge, self.desired() as usize).div_ceil(100)
    }

    pub fn max_unavailable(&self) -> usize {
        hundredths(&self.spec.max_unavailable, self.desired() as usize) / 100
    }

    /// A percentage is of the machines that have `joined`. One that is still booting says nothing
    /// about an outage, so scaling up must not raise the limit.
    pub fn max_unhealthy(&self, joined: usize) -> usize {
        hundredths(&self.spec.max_unhealthy, joined) / 100
    }

    pub fn account(&self) -> Account {
        self.spec.template.spec.account(self.namespace().unwrap_or_default())
    }

    pub fn owns(&self, machine: &Machine) -> bool {
        self.labels_match(machine) && self.is_owner_of(machine)
    }

    /// Whether it owns a machine that no longer has its label.
    pub fn has_lost(&self, machine: &Machine) -> bool {
        !self.labels_match(machine) && self.is_owner_of(machine)
    }

    /// Whether the machine has its label, and no controller but an earlier pool of its name.
    pub fn may_adopt(&self, machine: &Machine) -> bool {
        let namesake = machine.owning_pool().filter(|owner| owner.name == self.name_any());
        let mut controllers =
            machine.owner_references().iter().filter(|it| it.controller == Some(true));
        self.labels_match(machine)
            && controllers.all(|controller| Some(controller) == namesake)
            && !is_deleting(self)
            && !is_deleting(machine)
    }

    /// Whether this very pool made the machine, rather than one that it was restored from.
    pub fn made(&self, machine: &Machine) -> bool {
        machine.annotations().get(MADE_BY_ANNOTATION) == self.metadata.uid.as_ref()
    }

    fn labels_match(&self, machine: &Machine) -> bool {
        machine.pool() == self.metadata.name.as_deref()
    }

    fn is_owner_of(&self, machine: &Machine) -> bool {
        machine.owning_pool().is_some_and(|owner| Some(&owner.uid) == self.metadata.uid.as_ref())
    }
}

impl Cached for MachinePool {
    /// The account that its template names.
    type Term = Account;

    fn terms(&self) -> Vec<Account> {
        vec![self.account()]
    }
}

/// A number of machines, or a percentage of `total`, in hundredths of a machine.
fn hundredths(amount: &IntOrString, total: usize) -> usize {
    match amount {
        IntOrString::Int(count) => (count.unsigned_abs() as usize).saturating_mul(100),
        IntOrString::String(percentage) => {
            total.saturating_mul(percentage.trim_end_matches('%').parse().unwrap_or(0))
        }
    }
}

fn kubeadm_group() -> String {
    "system:bootstrappers:kubeadm:default-node-token".to_owned()
}

fn one_machine() -> IntOrString {
    IntOrString::Int(1)
}

fn no_machine() -> IntOrString {
    IntOrString::Int(0)
}

fn two_in_five() -> IntOrString {
    IntOrString::String("40%".to_owned())
}
