//! What a kind has to provide, and to store, for each of its objects to have a VM.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use vmdriver::{
    status::{ChoiceStatus, Condition, MachineStatus, Moment},
    v1,
};

use super::stored_vm::StoredVm;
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

/// A kind whose objects each have one VM, under the object's name.
pub trait VmOwner: Object {
    /// The kind's whole status.
    type Status: AsRef<VmStatus> + PartialEq + Serialize + Send + Sync;

    fn status(&self) -> Option<&Self::Status>;

    /// Where the VM is, and whose credentials reach it.
    fn account(&self) -> Account;

    /// What the object keeps of its VM outside its status.
    fn stored_vm(&self) -> Option<StoredVm>;

    /// The merge patch that keeps `vm` there, or with `None` removes what is kept.
    fn store_vm(&self, vm: Option<StoredVm>) -> Value;

    /// A hash of the fields that the object's VM is launched from, with `choice` filled in if it has
    /// choices. It is stored with the VM.
    fn launch_digest(&self, choice: Option<&v1::Choice>) -> String;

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
    /// For a spec with choices: the one that is in use, and those that had no capacity.
    #[serde(default, skip_serializing_if = "Choosing::is_blank")]
    pub choice: Choosing,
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

/// How far an object has got through its choices.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Choosing {
    #[serde(flatten)]
    pub tried: ChoiceStatus,
    /// A hash of the spec and the choices that these come from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub made_from: String,
    /// The capacity error that ended the current choice's VM at launch, until another is chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub died_of: Option<String>,
    /// A better choice that was not tried, since EC2 had just refused it to another machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_over: Option<String>,
}

impl Choosing {
    /// Whether a capacity error has kept the object from its first choice.
    pub fn has_fallen_back(&self) -> bool {
        !self.tried.refused.is_empty() || self.passed_over.is_some()
    }

    /// Returns to a choice that has launched a VM after all, and forgets what was tried since.
    pub(super) fn go_back_to(&mut self, choice: v1::Choice) {
        let taken = (&choice.instance_type, &choice.subnet, &choice.market);
        let refused = &mut self.tried.refused;
        let place =
            refused.iter().position(|it| (&it.instance_type, &it.subnet, &it.market) == taken);
        refused.truncate(place.unwrap_or_default());
        (self.tried.current, self.passed_over) = (Some(choice.into()), None);
    }

    fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

impl VmStatus {
    /// Where the VM is, or else where it has been asked for.
    pub fn zone(&self) -> Option<&str> {
        let chosen = self.choice.tried.current.as_ref().map(|choice| choice.zone.as_str());
        self.details.zone.as_deref().or(chosen)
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
        self.provider_id().is_some() || self.core.last_create_time(None).is_some()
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
