//! What an object keeps of its VM in an annotation. Unlike a status, that is part of every backup.

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::spec_tags::SpecTags;

/// What must outlive a status, which a restore from a backup drops.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredVm {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub provisioned_at: Timestamp,
    /// The digest of the spec that launched it, unless that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launched_from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec_tags: Option<SpecTags>,
}

#[derive(Serialize, Deserialize)]
struct Annotation {
    /// The object's namespace and name. Someone who copies it must not get a second claim on its VM.
    machine: String,
    #[serde(flatten)]
    vm: StoredVm,
    /// It takes the place of `launchedFrom`, which never changes for a VM. During an upgrade the previous
    /// release can lead again, and it would replace a machine whose digest it does not recognise.
    #[serde(rename = "launchedFromRevised", skip_serializing_if = "Option::is_none")]
    revised_digest: Option<String>,
}

impl Annotation {
    fn of(object: &impl Resource) -> Option<Self> {
        let stored: Self =
            serde_json::from_str(object.annotations().get(StoredVm::ANNOTATION)?).ok()?;
        (stored.machine == full_name(object)).then_some(stored)
    }

    fn new(object: &impl Resource, mut vm: StoredVm) -> Self {
        let earlier = Self::of(object).filter(|earlier| earlier.vm.provider_id == vm.provider_id);
        let mut revised_digest = None;
        if let Some(first) = earlier.and_then(|earlier| earlier.vm.launched_from)
            && vm.launched_from.as_ref().is_some_and(|digest| *digest != first)
        {
            revised_digest = vm.launched_from.replace(first);
        }
        Self { machine: full_name(object), vm, revised_digest }
    }
}

impl StoredVm {
    pub const ANNOTATION: &str = "vmdriver.internal/vm";

    /// `None` also if the annotation was copied from another object.
    pub fn of(object: &impl Resource) -> Option<Self> {
        let Annotation { vm, revised_digest, .. } = Annotation::of(object)?;
        Some(Self { launched_from: revised_digest.or(vm.launched_from), ..vm })
    }

    /// The merge patch that writes the annotation, or with `None` removes it.
    pub fn patch(object: &impl Resource, vm: Option<Self>) -> Value {
        let annotation = vm.map(|vm| json!(Annotation::new(object, vm)).to_string());
        json!({ "metadata": { "annotations": { Self::ANNOTATION: annotation } } })
    }
}

fn full_name(object: &impl Resource) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}
