//! The MachinePool kind.

use std::ops::Not;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vmdriver::status;

use super::{
    machine::{MADE_BY_ANNOTATION, Machine, MachineSpec},
    schema::{number_or_percentage, template_rules},
};
use crate::{
    runtime::{api_server::is_deleting, cache::Cached},
    vm::{lifecycle::Images, secrets::Account},
};

/// Set by an operator: roll to the newest image, once. The controller removes it.
pub const UPDATE_IMAGE_ANNOTATION: &str = "vmdriver.internal/update-image";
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
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"))]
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
#[serde(rename_all = "camelCase")]
pub struct MachinePoolSpec {
    /// How many machines there should be.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 10_000))]
    pub replicas: i32,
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
    /// While it is true, the pool makes, changes and deletes no machine.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub paused: bool,
    /// Whether the pool rolls to a newer image that `choices.image` finds: `Manual` unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_updates: Option<ImageUpdates>,
    /// What the machines are to be.
    pub template: MachineTemplate,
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
    /// A change that would launch another VM replaces the machines that have one. Any other change
    /// reaches the machines in place.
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
    /// Machines whose VM cannot be looked at, as during an outage of EC2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_replicas: Option<u32>,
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
    /// How many machines it should have now.
    pub fn desired(&self) -> u32 {
        if is_deleting(self) { 0 } else { self.spec.replicas.unsigned_abs() }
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

fn one() -> i32 {
    1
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
