//! The data of the Secrets that the controller's objects name.
//!
//! A namespace may hold many large Secrets that are none of the controller's business. So the watch of
//! Secrets gets only their metadata, and a Secret's data is fetched once an object names it.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};
use parking_lot::Mutex;

use crate::runtime::{
    api_server::{ApiServer, Key},
    cache::{Cache, Cached},
};

/// A kind whose objects refer to Secrets in their own namespace.
pub trait NamesSecrets {
    fn secret_names(&self) -> Vec<&str>;
}

pub struct Contents {
    server: ApiServer,
    metadata: Cache<Secret>,
    /// An entry stays for as long as its Secret exists, since a watch of VMs may outlast the objects.
    entries: Mutex<HashMap<Key, Arc<Entry>>>,
}

#[derive(Default)]
struct Entry {
    /// The cached version that the last fetch was made for. It is locked during a fetch, so that one
    /// request serves all of a pool's machines.
    fetched_for: tokio::sync::Mutex<Option<String>>,
    secret: Mutex<Option<Arc<Secret>>>,
}

impl Cached for Secret {
    type Term = ();

    const METADATA_ONLY: bool = true;

    fn slim(&mut self) {
        self.metadata.annotations = None;
        self.metadata.owner_references = None;
    }
}

/// A Secret's own reconcile needs only its metadata.
impl NamesSecrets for Secret {
    fn secret_names(&self) -> Vec<&str> {
        Vec::new()
    }
}

impl Contents {
    pub(super) fn new(server: ApiServer, metadata: Cache<Secret>) -> Self {
        Self { server, metadata, entries: Mutex::default() }
    }

    /// The Secret with its current metadata and the data that was last loaded. It is `None` if the
    /// Secret does not exist, or has not been loaded since it was created.
    pub fn get(&self, key: &Key) -> Option<Arc<Secret>> {
        let current = self.metadata.get(key)?;
        let entry = self.entries.lock().get(key)?.clone();
        let mut loaded = entry.secret.lock();
        let secret = loaded.as_mut().filter(|secret| secret.uid() == current.uid())?;
        if secret.metadata != current.metadata {
            Arc::make_mut(secret).metadata = current.metadata.clone();
        }
        Some(secret.clone())
    }

    /// Fetches the Secret's data, unless the Secret is unchanged since the last time.
    pub async fn load(&self, key: &Key) -> kube::Result<()> {
        if self.metadata.get(key).is_none() {
            return Ok(());
        }
        let entry = self.entries.lock().entry(key.clone()).or_default().clone();
        let mut fetched_for = entry.fetched_for.lock().await;
        let version = self.metadata.get(key).and_then(|secret| secret.resource_version());
        if *fetched_for != version {
            let fetched = self.server.api::<Secret>(&key.namespace).get_opt(&key.name).await?;
            *entry.secret.lock() = fetched.map(|Secret { metadata, data, type_, .. }| {
                let metadata = ObjectMeta { uid: metadata.uid, ..ObjectMeta::default() };
                Arc::new(Secret { metadata, data, type_, ..Secret::default() })
            });
            *fetched_for = version;
        }
        Ok(())
    }

    /// Drops the data under `key`, unless a Secret of that name exists.
    pub fn forget_if_deleted(&self, key: &Key) {
        if self.metadata.get(key).is_none() {
            self.entries.lock().remove(key);
        }
    }

    pub fn forget_all_deleted(&self) {
        self.entries.lock().retain(|key, _| self.metadata.get(key).is_some());
    }
}
