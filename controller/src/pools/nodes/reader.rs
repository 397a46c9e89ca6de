//! Reads Nodes from the cache, or from the API server where a stalled watch must not decide.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use kube::{Api, ResourceExt, api::ListParams};
use tokio::sync::Mutex;

use super::{
    identity::VmIdentity,
    node::{Node, NodeTerm},
};
use crate::runtime::{
    api_server::ApiServer,
    cache::{Cache, Cached},
};

const PAGE_SIZE: u32 = 250;

pub struct NodeReader {
    api: Api<Node>,
    cache: Cache<Node>,
    listings_started: AtomicU64,
    /// The latest listing, with its number. The lock is held while a listing is under way.
    latest: Mutex<(u64, Arc<NodeList>)>,
}

/// Some Nodes as they were at one moment.
#[derive(Default)]
pub struct NodeList {
    all: Vec<Arc<Node>>,
    by_term: HashMap<NodeTerm, Vec<Arc<Node>>>,
}

impl NodeReader {
    pub fn new(server: &ApiServer, cache: Cache<Node>) -> Self {
        let api = Api::all(server.client.clone());
        Self { api, cache, listings_started: AtomicU64::default(), latest: Mutex::default() }
    }

    /// For writes.
    pub fn api(&self) -> &Api<Node> {
        &self.api
    }

    /// The VM's Nodes in the cache, a Ready one first.
    pub fn cached_of(&self, vm: &VmIdentity) -> Vec<Arc<Node>> {
        vm.nodes(|term| self.cache.find(term))
    }

    pub fn all_cached(&self) -> NodeList {
        NodeList::new(self.cache.all())
    }

    /// Reads afresh those of the VM's Nodes that the cache knows of.
    pub async fn reread(&self, vm: &VmIdentity) -> kube::Result<Vec<Arc<Node>>> {
        let mut nodes = Vec::new();
        for known in self.cached_of(vm) {
            let by_name = format!("metadata.name={}", known.name_any());
            nodes.extend(self.list(ListParams::default().fields(&by_name)).await?);
        }
        Ok(NodeList::new(nodes).of(vm))
    }

    /// All Nodes, from a listing that started after this call did. Callers that wait at the same time
    /// share one listing.
    pub async fn all_fresh(&self) -> kube::Result<Arc<NodeList>> {
        let started_before = self.listings_started.load(Ordering::SeqCst);
        let mut latest = self.latest.lock().await;
        if latest.0 <= started_before {
            let number = self.listings_started.fetch_add(1, Ordering::SeqCst) + 1;
            *latest = (number, Arc::new(NodeList::new(self.list(ListParams::default()).await?)));
        }
        Ok(latest.1.clone())
    }

    async fn list(&self, params: ListParams) -> kube::Result<Vec<Arc<Node>>> {
        let (mut params, mut nodes) = (params.limit(PAGE_SIZE), Vec::new());
        loop {
            let page = self.api.list(&params).await?;
            for mut node in page.items {
                node.slim();
                nodes.push(Arc::new(node));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(nodes);
            }
        }
    }
}

impl NodeList {
    fn new(all: Vec<Arc<Node>>) -> Self {
        let mut by_term = HashMap::<_, Vec<_>>::new();
        for node in &all {
            for term in node.terms() {
                by_term.entry(term).or_default().push(node.clone());
            }
        }
        Self { all, by_term }
    }

    pub fn all(&self) -> &[Arc<Node>] {
        &self.all
    }

    /// The VM's Nodes, a Ready one first.
    pub fn of(&self, vm: &VmIdentity) -> Vec<Arc<Node>> {
        vm.nodes(|term| self.by_term.get(term).cloned().unwrap_or_default())
    }
}
