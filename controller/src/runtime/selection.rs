//! Which objects of a kind a controller watches.

use kube::{
    Api, Resource,
    api::{ApiResource, ListParams, ObjectList},
    core::{DynamicObject, DynamicResourceScope, PartialObjectMeta},
};

use super::api_server::ApiServer;

/// An object of any kind, of which the API server sends only the metadata.
pub(super) type Metadata = PartialObjectMeta<DynamicObject>;

#[derive(Clone, Debug)]
pub struct Selection {
    pub resource: ApiResource,
    /// `None` stands for all namespaces.
    pub namespace: Option<String>,
    pub label_selector: Option<String>,
}

impl Selection {
    /// All objects of the kind `K` in one namespace, or with `None` in the whole cluster.
    pub fn of<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        let namespace = namespace.map(str::to_owned);
        Self { resource: ApiResource::erase::<K>(&()), namespace, label_selector: None }
    }

    pub fn with_labels(self, label_selector: Option<String>) -> Self {
        Self { label_selector, ..self }
    }

    /// The API for these objects, as either [`DynamicObject`] or [`Metadata`].
    pub(super) fn api<T>(&self, server: &ApiServer) -> Api<T>
    where
        T: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    {
        let client = server.client.clone();
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &self.resource),
            None => Api::all_with(client, &self.resource),
        }
    }

    /// Lists at most one of the objects.
    pub(super) async fn sample(&self, server: &ApiServer) -> kube::Result<ObjectList<Metadata>> {
        let mut params = ListParams::default().limit(1);
        params.label_selector.clone_from(&self.label_selector);
        self.api::<Metadata>(server).list(&params).await
    }
}
