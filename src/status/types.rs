//! A machine's status, as it is stored.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Condition, ConditionStatus};
use crate::ControllerReason::{
    NodeNotFound, NodeNotReady, NodeStartupTimeout, NodeWithoutProviderID,
};

/// The spec that is recorded after a status was lost, when any spec may have been sent.
pub(super) const UNKNOWN_SPEC: &str = "unknown";
pub(super) const TRANSIENT: &str = "TRANSIENT";

/// The state of one machine. Whatever is unset is left out of its JSON, never written as null.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MachineStatus {
    /// The VM's id, as in a Node's `spec.providerID`.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// When the provider id became known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioned_at: Option<Timestamp>,
    /// The VM's state when it was last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vm_state: Option<VmState>,
    /// The Node that has the provider id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// Whether that Node is Ready.
    #[serde(default, skip_serializing_if = "is_false")]
    pub node_ready: bool,
    /// Why that Node is not Ready, in its own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_message: Option<String>,
    /// When that Node was first Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined_at: Option<Timestamp>,
    /// Why no Node has joined so far, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
    /// Whether the machine is being deleted.
    #[serde(default, skip_serializing_if = "is_false")]
    pub deleting: bool,
    /// What was last done, and how it went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_operation: Option<LastOperation>,
    /// The current failure, until its operation succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<Failure>,
    /// An earlier failure that the TRANSIENT one in `lastFailure` may be hiding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupted_failure: Option<Failure>,
    /// The create that has been started and not answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_create: Option<CreateRecord>,
    /// The latest create that did not definitely fail, for each of the last two specs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub creates: Vec<CreateRecord>,
    /// `Ready`, and those that others have set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schemars", schemars(extend(
        "x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]
    )))]
    pub conditions: Vec<Condition>,
}

/// What was last done to a machine, and how it went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LastOperation {
    /// What was done.
    #[serde(rename = "type")]
    pub operation: Operation,
    /// How it went.
    pub state: OperationState,
    /// Who must act, if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<String>,
    /// The same, for people.
    pub description: String,
    /// When any of the above last changed.
    pub last_update_time: Timestamp,
}

/// A failure, from its first sight to its latest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Failure {
    /// What failed.
    pub operation: Operation,
    /// Who must act: UNAUTHORIZED, INVALID_PARAMETER, FAILED_DEPENDENCY or TRANSIENT.
    pub code: String,
    /// Whether it can pass with nobody acting. For a VM that died: whether a new one can succeed.
    pub retry: Retry,
    /// The stable name of the cause.
    pub reason: String,
    /// For a `NodeStartupTimeout`: the name of its likeliest cause, such as `VersionSkew`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub finding: String,
    /// What happened.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remedy: String,
    /// The part of the request at fault.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field: String,
    /// The cloud's own error code.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cloud_code: String,
    /// The cloud's id for the request at `lastSeen`.
    #[serde(rename = "requestID", default, skip_serializing_if = "String::is_empty")]
    pub request_id: String,
    /// When it began. An unbroken run of TRANSIENT failures counts as one.
    pub first_seen: Timestamp,
    /// When it was last written, which a repeat is at most once a minute.
    pub last_seen: Timestamp,
    /// How often it had been seen by then.
    pub count: u32,
    /// Whether it has raised a Warning event.
    #[serde(default, skip_serializing_if = "is_false")]
    pub warned: bool,
    /// Whether a VM died before it ran, so that only a running VM clears the failure.
    #[serde(default, skip_serializing_if = "is_false")]
    pub died_at_launch: bool,
}

/// The likeliest reason why a VM's Node has not joined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Finding {
    /// Who must act.
    pub code: String,
    /// The stable name of the cause, such as `VersionSkew`.
    pub reason: String,
    /// What was found. It never quotes the VM's console.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remedy: String,
    /// The part of the request at fault.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field: String,
}

/// The start of a create.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CreateRecord {
    /// A hash of the spec that was sent.
    pub spec: String,
    /// When the call began.
    pub started_at: Timestamp,
}

/// What a controller does to a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum Operation {
    /// Making the VM.
    Create,
    /// Looking at the VM. A failure says nothing about the VM itself.
    Get,
    /// Judging the VM and its Node. No retry of a call cures such a failure.
    HealthCheck,
    /// Removing the VM.
    Delete,
}

/// How an operation went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum OperationState {
    /// It is under way and has not failed.
    Processing,
    /// It is done.
    Successful,
    /// It failed, and no retry has succeeded yet.
    Failed,
}

/// Whether a failure can pass with nobody acting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum Retry {
    /// It can.
    Retryable,
    /// Someone has to change the request, the credentials or the account.
    Permanent,
}

/// A VM's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum VmState {
    /// It is starting.
    Pending,
    /// It runs.
    Running,
    /// It is stopping.
    Stopping,
    /// It is stopped, and can be started.
    Stopped,
    /// It is on its way out.
    Terminating,
    /// It is gone.
    Terminated,
}

impl MachineStatus {
    /// Whether the `Ready` condition is True.
    pub fn is_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == ConditionStatus::True)
    }

    /// Whether a create is due: there is no VM, or the create that launched it did not finish.
    pub fn needs_create(&self) -> bool {
        let unfinished = |f: &Failure| f.operation == Operation::Create && !f.died_at_launch;
        !self.deleting
            && (self.provider_id.is_none() || self.last_failure.as_ref().is_some_and(unfinished))
    }

    /// Whether the VM died after it ran, or its Node never joined: what a new machine may cure.
    pub fn needs_replacement(&self) -> bool {
        self.last_failure.as_ref().is_some_and(Failure::calls_for_replacement)
            && !self.was_stopped_by_someone()
    }

    /// Since when a Node that had joined has been not Ready or gone, or someone has had the VM stopped.
    /// It may come back, so replace the machine only after a time limit, and see
    /// [`PoolControls`](super::PoolControls).
    pub fn unhealthy_since(&self) -> Option<Timestamp> {
        let failure = self.last_failure.as_ref()?;
        (failure.is_unhealthy_node() || self.was_stopped_by_someone()).then_some(failure.first_seen)
    }

    /// A stopped VM still has its disks. If AWS has stopped it, the failure is TRANSIENT.
    fn was_stopped_by_someone(&self) -> bool {
        matches!(self.vm_state, Some(VmState::Stopping | VmState::Stopped))
            && self
                .last_failure
                .as_ref()
                .is_some_and(|f| f.calls_for_replacement() && !f.is_transient())
    }

    /// Whether the status was lost, and no create since can have launched anything. Any VM that
    /// the machine has is then from before the loss.
    pub fn was_lost(&self) -> bool {
        self.creates.first().is_some_and(CreateRecord::is_of_lost_status)
    }

    /// The `last_create_time` for the next call: the start of the latest create that did not
    /// definitely fail. For a create, read it before observing `CreateStarted`.
    pub fn last_create_time(&self) -> Option<prost_types::Timestamp> {
        self.latest_create().map(to_proto)
    }

    /// The `start_time` for the create that `CreateStarted` has just recorded. A create with a
    /// provider id is not recorded, and needs none.
    pub fn start_time(&self) -> Option<prost_types::Timestamp> {
        self.pending_create.as_ref().map(|create| to_proto(create.started_at))
    }

    pub(super) fn latest_create(&self) -> Option<Timestamp> {
        self.creates.iter().chain(&self.pending_create).map(|create| create.started_at).max()
    }

    pub(super) fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == "Ready")
    }
}

impl CreateRecord {
    /// Whether it stands for the creates, if any, that a lost status had on record.
    pub fn is_of_lost_status(&self) -> bool {
        self.spec == UNKNOWN_SPEC
    }
}

impl Failure {
    pub(super) fn is_transient(&self) -> bool {
        self.code == TRANSIENT
    }

    pub(super) fn calls_for_replacement(&self) -> bool {
        self.operation == Operation::HealthCheck && !self.is_about_joined_node()
    }

    /// Whether a Node that had joined is not Ready, or is gone.
    pub(super) fn is_unhealthy_node(&self) -> bool {
        self.reason == NodeNotReady || self.reason == NodeNotFound
    }

    /// Whether the VM may be healthy, and the fault lies with a Node that has joined.
    pub(super) fn is_about_joined_node(&self) -> bool {
        self.is_unhealthy_node() || self.reason == NodeWithoutProviderID
    }

    /// Whether both failures are one problem with the Node, even if its message has changed.
    pub(super) fn is_same_node_trouble(&self, other: &Self) -> bool {
        (self.is_unhealthy_node() && other.is_unhealthy_node())
            || (self.reason == NodeStartupTimeout && other.reason == NodeStartupTimeout)
    }
}

impl VmState {
    pub(super) fn is_dead(self) -> bool {
        matches!(self, Self::Terminating | Self::Terminated)
    }
}

fn to_proto(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: 0 }
}

fn is_false(value: &bool) -> bool {
    !value
}
