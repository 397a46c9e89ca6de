//! Writes that send only what changed, and fail if someone else wrote first.

use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::api_server::{ApiServer, Object, unless_gone};

/// The finalizer on all that must outlast a VM: its object, and the Secret with its credentials.
pub const FINALIZER: &str = "vmdriver.internal/vms";

impl ApiServer {
    pub fn patch_params(&self) -> PatchParams {
        PatchParams { field_manager: Some(self.manager.to_owned()), ..PatchParams::default() }
    }

    /// Applies a JSON merge patch to all but the status.
    pub async fn patch<K: Object>(&self, old: &K, patch: Value) -> kube::Result<K> {
        self.api_of(old).patch(&old.name_any(), &self.patch_params(), &guarded(old, patch)).await
    }

    pub async fn patch_spec<K: Object>(&self, old: &K, new: &impl Serialize) -> kube::Result<K> {
        self.patch(old, json!({ "spec": between(&json!(old)["spec"], &json!(new)) })).await
    }

    pub async fn patch_status<K: Object>(&self, old: &K, new: &impl Serialize) -> kube::Result<K> {
        let patch = guarded(old, json!({ "status": between(&json!(old)["status"], &json!(new)) }));
        self.api_of(old).patch_status(&old.name_any(), &self.patch_params(), &patch).await
    }

    /// Adds or removes the controller's finalizer, unless that is already done.
    pub async fn set_finalizer<K: Object>(&self, object: &K, wanted: bool) -> kube::Result<K> {
        if has_finalizer(object) == wanted {
            return Ok(object.clone());
        }
        let finalizers = finalizers_with(object, FINALIZER, wanted);
        self.patch(object, json!({ "metadata": { "finalizers": finalizers } })).await
    }

    /// Deletes the object unless it has changed since it was read, and returns whether it did.
    pub async fn delete_unchanged<K: Object>(&self, object: &K) -> kube::Result<bool> {
        let preconditions =
            Preconditions { uid: object.uid(), resource_version: object.resource_version() };
        let params = DeleteParams::default().preconditions(preconditions);
        match self.api_of(object).delete(&object.name_any(), &params).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
            outcome => unless_gone(outcome).map(|()| true),
        }
    }
}

pub fn has_finalizer(object: &impl Resource) -> bool {
    object.finalizers().iter().any(|name| name == FINALIZER)
}

/// The object's finalizers, with or without this one.
pub fn finalizers_with<'a>(
    object: &'a impl Resource,
    finalizer: &'a str,
    wanted: bool,
) -> Vec<&'a str> {
    let others = object.finalizers().iter().map(String::as_str).filter(|&name| name != finalizer);
    others.chain(wanted.then_some(finalizer)).collect()
}

/// Limits a delete to this object, so that it cannot hit a later one with the same name.
pub fn only(object: &impl Resource) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: object.uid(), resource_version: None })
}

/// Adds the object's version. A merge patch replaces whole lists, and could otherwise undo another write.
fn guarded(object: &impl Resource, mut patch: Value) -> Patch<Value> {
    patch["metadata"]["resourceVersion"] = json!(object.resource_version());
    Patch::Merge(patch)
}

/// The JSON merge patch from `old` to `new`. In it, null removes a field.
fn between(old: &Value, new: &Value) -> Value {
    let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else {
        return new.clone();
    };
    let changed = before.keys().chain(after.keys()).filter(|&key| old[key] != new[key]);
    Map::from_iter(changed.map(|key| (key.clone(), between(&old[key], &new[key])))).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_what_changed() {
        let old =
            json!({ "same": 1, "gone": 2, "inner": { "same": 1, "gone": 2 }, "list": [1, 2] });
        let new = json!({ "same": 1, "new": 3, "inner": { "same": 1 }, "list": [1] });
        let patch = json!({ "gone": null, "new": 3, "inner": { "gone": null }, "list": [1] });
        assert_eq!(between(&old, &new), patch);
        assert_eq!(between(&Value::Null, &new), new);
    }
}
