//! The API server as one controller sees it, and the names of its objects.

use std::{fmt::Debug, sync::Arc};

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};

use super::{clock::Clock, middleware, telemetry::Telemetry};

/// A client, with the name and the clock that its writes carry.
#[derive(Clone)]
pub struct ApiServer {
    pub client: kube::Client,
    /// It has no limit on requests in flight, so that a renewal never waits behind other requests.
    pub(super) lease_client: kube::Client,
    /// The controller's name: the manager of its fields, the reporter of its events, and its Lease.
    pub manager: &'static str,
    pub clock: Clock,
}

/// A kind whose objects live in a namespace.
pub trait Object:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
{
}

impl<K> Object for K where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
{
}

/// Names an object of a known kind. A Node's namespace is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl ApiServer {
    /// `telemetry` hears of each permission that is missing.
    pub fn new(
        client: kube::Client,
        manager: &'static str,
        clock: Clock,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let lease_client = middleware::synchronize_clock(client, clock.clone());
        let client = middleware::note_missing_permissions(lease_client.clone(), telemetry);
        let client = middleware::limit_in_flight(client);
        Self { client, lease_client, manager, clock }
    }

    pub fn api<K: Object>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The API for the object's kind, in the object's namespace.
    pub fn api_of<K: Object>(&self, object: &K) -> Api<K> {
        self.api(object.meta().namespace.as_deref().unwrap_or_default())
    }
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(object: &impl Resource) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }

    /// The key of the object called `name` in the namespace of `object`.
    pub fn beside(object: &impl Resource, name: &str) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: name.to_owned() }
    }
}

pub fn is_deleting(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// An error's message, without the dump of the whole status that kube adds to an API error.
pub fn brief(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

/// Treats "not found" as success.
pub fn unless_gone<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}
