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
}

impl StoredVm {
    pub const ANNOTATION: &str = "vmdriver.internal/vm";

    /// `None` also if the annotation was copied from another object.
    pub fn of(object: &impl Resource) -> Option<Self> {
        let stored: Annotation =
            serde_json::from_str(object.annotations().get(Self::ANNOTATION)?).ok()?;
        (stored.machine == full_name(object)).then_some(stored.vm)
    }

    /// The merge patch that writes the annotation, or with `None` removes it.
    pub fn patch(object: &impl Resource, vm: Option<Self>) -> Value {
        let annotation =
            vm.map(|vm| json!(Annotation { machine: full_name(object), vm }).to_string());
        json!({ "metadata": { "annotations": { Self::ANNOTATION: annotation } } })
    }
}

fn full_name(object: &impl Resource) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}
