//! Parses objects one by one, so that an unreadable object does not affect the others.
//!
//! A schema accepts values that our types cannot hold, such as a time in the year 9999. Parsed as a
//! whole, a listing with one such object would fail, and nothing at all would be reconciled.

use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, ListParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::warn;
use vmdriver::ControllerReason::StatusUnreadable;

use super::{
    api_server::{ApiServer, Object},
    events::Event,
    selection::Selection,
};

/// Pages are small, since an object takes many times its size while it is being read.
pub(super) const PAGE_SIZE: u32 = 100;
/// Marks, in memory only, an object that was read without its status. It holds the reason why.
const UNREADABLE_STATUS: &str = "vmdriver.internal/unreadable-status";

/// Parses an object, leaving out its status if that is unreadable. Returns `None` if the rest is too.
pub(super) fn read<K>(object: DynamicObject) -> Option<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let DynamicObject { mut metadata, mut data, .. } = object;
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        // This annotation holds a copy of the whole object.
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        annotations.remove(UNREADABLE_STATUS);
    }
    data["metadata"] = json!({});
    let read = K::deserialize(&data).or_else(|error| {
        data.as_object_mut().map(|fields| fields.remove("status"));
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(UNREADABLE_STATUS.to_owned(), error.to_string());
        K::deserialize(&data)
    });
    match read {
        Ok(mut object) => {
            *object.meta_mut() = metadata;
            Some(object)
        }
        Err(error) => {
            warn!(kind = %K::kind(&()), name = metadata.name, "cannot be read: {error}");
            None
        }
    }
}

impl ApiServer {
    /// Lists a namespace's objects from the API server, for when a cache may be out of date.
    pub async fn list<K: Object>(
        &self,
        namespace: &str,
        params: ListParams,
    ) -> kube::Result<Vec<K>> {
        let api = Selection::of::<K>(Some(namespace)).api::<DynamicObject>(self);
        let mut params = params.limit(PAGE_SIZE);
        let mut objects = Vec::new();
        loop {
            let page = api.list(&params).await?;
            objects.extend(page.items.into_iter().filter_map(read::<K>));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// Whether the object was read without its status.
    pub fn has_unreadable_status(object: &impl Resource) -> bool {
        object.annotations().contains_key(UNREADABLE_STATUS)
    }

    /// Removes a status that could not be read, and says whether it did. The next reconcile then
    /// builds it anew, as after a restore from a backup.
    pub async fn discard_unreadable_status<K: Object>(&self, object: &K) -> kube::Result<bool> {
        let Some(problem) = object.annotations().get(UNREADABLE_STATUS) else { return Ok(false) };
        self.patch_status(object, &Value::Null).await?;
        let note = format!("The status could not be read, and is built anew: {problem}");
        Event::warning(StatusUnreadable, "Get", note).publish(self, object.object_ref(&())).await;
        Ok(true)
    }
}
