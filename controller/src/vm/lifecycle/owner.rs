//! What a kind has to provide, and to store, for each of its objects to have a VM.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use vmdriver::{
    status::{Condition, MachineStatus, Moment},
    v1,
};

use super::{spec_tags::SpecTags, stored_choice, stored_vm::StoredVm};
use crate::{
    runtime::api_server::Object,
    vm::{
        details::VmDetails,
        notices::{Urgency, VmNotice},
        secrets::Account,
    },
};

/// The condition that a status has from the first diagnosis until the Node joins. It is False if a
/// check could not be made.
pub(super) const DIAGNOSED: &str = "Diagnosed";
/// The condition that a status has, as False, while a change of the VM's tags fails.
pub const TAGS_UP_TO_DATE: &str = "TagsUpToDate";

/// A kind whose objects each have one VM, under the object's name.
pub trait VmOwner: Object {
    /// The kind's whole status.
    type Status: AsRef<VmStatus> + PartialEq + Serialize + Send + Sync;

    /// Whether a large group's objects are made and deleted a few each second, and not all at once.
    /// Their calls are then gathered for a moment, so that they can share the driver's requests to EC2.
    const COMES_ONE_BY_ONE: bool = false;

    fn status(&self) -> Option<&Self::Status>;

    /// Where the VM is, and whose credentials reach it.
    fn account(&self) -> Account;

    /// What the object keeps of its VM outside its status.
    fn stored_vm(&self) -> Option<StoredVm>;

    /// The merge patch that keeps `vm` there, or with `None` removes what is kept.
    fn store_vm(&self, vm: Option<StoredVm>) -> Value;

    /// Objects with the same group launch alike, so a zone in which one has failed is avoided by all.
    fn group(&self) -> String;

    /// The name of the object's pool, which a new VM is tagged with.
    fn pool_name(&self) -> Option<&str>;

    /// A hash of the fields that the object's VM is launched from, with the choice that `vm` shows
    /// filled in. Without `vm`, the choice is left open. The hash is stored with the VM.
    fn launch_digest(&self, vm: Option<&v1::Vm>) -> String;

    /// The [`launch_digest`](Self::launch_digest) of the create that made the VM, if it is known.
    fn launched_from(&self) -> Option<String>;

    /// The digest to assume for a VM that has the object's name, but whose create was not recorded.
    fn presume_launched_from(&self, vm: &v1::Vm) -> Option<String>;

    /// The status to write: `vm`, and the kind's own fields and conditions that follow from it.
    fn full_status(
        &self,
        vm: VmStatus,
        launched_from: Option<&str>,
        moment: Moment,
    ) -> Self::Status;

    fn vm_status(&self) -> Option<&VmStatus> {
        self.status().map(AsRef::as_ref)
    }

    /// From the status, or else from the stored VM, which is written first and outlives the status.
    fn provider_id(&self) -> Option<String> {
        let in_status = self.vm_status().and_then(VmStatus::provider_id).map(str::to_owned);
        in_status.or_else(|| Some(self.stored_vm()?.provider_id))
    }
}

/// The part of a status that is the same for every kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmStatus {
    #[serde(flatten)]
    pub core: MachineStatus,
    #[serde(flatten)]
    pub details: VmDetails,
    /// Why the VM is not the spec's first choice: the better ones, each with its cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<String>,
    /// Only read: the controller moves what it says to `passedOver`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "stored_choice::schema")]
    pub choice: Option<Value>,
    /// The spec's tags on the VM. They are remembered so that one that leaves the spec can be removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec_tags: Option<SpecTags>,
    /// When the driver last answered why the Node has not joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnosed_at: Option<Timestamp>,
    /// What AWS has announced or noticed about the VM. Any that ends the VM comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<VmNotice>,
    /// When a create or delete that has failed is tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_attempt_time: Option<Timestamp>,
    /// The machine in one word: its current failure, or else what it is waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl VmStatus {
    pub fn zone(&self) -> Option<&str> {
        self.details.zone.as_deref()
    }

    /// The most urgent of the notices that end the VM.
    pub fn ending(&self, now: Timestamp) -> Option<(Urgency, &VmNotice)> {
        let ending = self.notices.iter().filter_map(|it| Some((it.urgency(now)?, it)));
        ending.min_by_key(|&(urgency, _)| urgency)
    }

    pub fn provider_id(&self) -> Option<&str> {
        self.core.provider_id.as_deref()
    }

    /// Whether a VM may exist. It is false only if every create so far has definitely failed.
    pub fn may_have_vm(&self) -> bool {
        self.provider_id().is_some() || self.core.last_create_time().is_some()
    }

    /// Turns each field at fault from a path in the driver's request into one in the object.
    pub fn rename_fields(&mut self, rename: impl Fn(&str) -> String) {
        let of_failure = self.core.last_failure.as_mut().map(|failure| &mut failure.field);
        let of_finding = self.core.finding.as_mut().map(|finding| &mut finding.field);
        for field in of_failure.into_iter().chain(of_finding) {
            *field = rename(field);
        }
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.core.conditions.iter().find(|condition| condition.kind == kind)
    }
}
