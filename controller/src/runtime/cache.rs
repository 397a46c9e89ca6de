//! A copy of the API server's objects of one kind, with an index.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Debug,
    hash::Hash,
    pin::pin,
    sync::Arc,
};

use futures::StreamExt;
use kube::{
    Resource,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        reflector::{self, ObjectRef, Store, store::Writer},
        watcher::{self, Event},
    },
};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{
    api_server::{ApiServer, Key},
    lenient,
};

/// A kind that can be cached.
pub trait Cached:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    /// Something other than its name by which an object is looked up.
    type Term: Clone + Eq + Hash + Send + Sync;

    /// The terms under which the index lists this object.
    fn terms(&self) -> Vec<Self::Term> {
        Vec::new()
    }

    /// Drops what is never read.
    fn slim(&mut self) {}

    /// Whether anyone needs to hear that `earlier` has become this.
    fn is_news_after(&self, _earlier: &Self) -> bool {
        true
    }
}

/// Clones share the copy.
#[derive(Clone)]
pub struct Cache<K: Cached> {
    store: Store<K>,
    index: Arc<RwLock<Index<K>>>,
}

type Index<K> = HashMap<<K as Cached>::Term, BTreeMap<Key, Arc<K>>>;

/// What fills a [`Cache`].
pub struct Feed<K: Cached> {
    cache: Cache<K>,
    writer: Writer<K>,
    slim: fn(&mut K),
    label_selector: Option<String>,
}

/// What has just happened to a cache.
pub enum Change<'a, K> {
    /// An object came or changed. For a change, this comes once for the old version too.
    Applied(&'a K),
    Deleted(&'a K),
    /// All objects were listed anew, which does not say what was deleted meanwhile.
    Relisted,
}

impl<K: Cached> Cache<K> {
    pub fn new() -> (Self, Feed<K>) {
        let (store, writer) = reflector::store();
        let cache = Self { store, index: Arc::default() };
        (cache.clone(), Feed { cache, writer, slim: K::slim, label_selector: None })
    }

    /// Waits for the first listing, before which an empty cache would pass for an empty cluster.
    pub async fn filled(&self) {
        if self.store.wait_until_ready().await.is_err() {
            // The feed has ended, and so the process is about to.
            std::future::pending().await
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.store.get(&object_ref(key))
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.store.state()
    }

    pub fn is_empty(&self) -> bool {
        self.store.is_empty()
    }

    /// The objects that are listed under `term`, in order of name.
    pub fn find(&self, term: &K::Term) -> Vec<Arc<K>> {
        self.index.read().get(term).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Whether `wanted` holds for an object that is listed under `term`.
    pub fn any(&self, term: &K::Term, wanted: impl Fn(&K) -> bool) -> bool {
        self.index.read().get(term).is_some_and(|listed| listed.values().any(|it| wanted(it)))
    }

    /// What `pick` makes of each term that lists an object.
    pub fn terms<T>(&self, pick: impl Fn(&K::Term) -> Option<T>) -> Vec<T> {
        self.index.read().keys().filter_map(pick).collect()
    }

    pub(super) fn store(&self) -> Store<K> {
        self.store.clone()
    }
}

impl<K: Cached> Feed<K> {
    /// Uses `slim` in place of [`Cached::slim`].
    pub fn slimming(self, slim: fn(&mut K)) -> Self {
        Self { slim, ..self }
    }

    /// Leaves out the objects that a label selector does not pick.
    pub fn selecting(self, label_selector: Option<String>) -> Self {
        Self { label_selector, ..self }
    }

    /// Follows one namespace, or with `None` the whole cluster, for ever. It calls `changed` once the
    /// cache shows each change.
    pub async fn run(
        mut self,
        server: ApiServer,
        namespace: Option<String>,
        changed: impl Fn(Change<'_, K>),
    ) {
        let api = lenient::untyped::<K>(&server, namespace.as_deref());
        let mut config = watcher::Config::default().page_size(lenient::PAGE_SIZE);
        config.label_selector = self.label_selector.take();
        let mut events = pin!(watcher::watcher(api, config).default_backoff());
        while let Some(event) = events.next().await {
            match event.map(|event| typed(event, self.slim)) {
                Ok(Some(event)) => self.apply(&event, &changed),
                Ok(None) => {}
                Err(error) => warn!(kind = %K::kind(&()), "cannot watch: {error}"),
            }
        }
    }

    fn apply(&mut self, event: &Event<K>, changed: impl Fn(Change<'_, K>)) {
        // Held across the store's update, so that no reader finds the index behind the store.
        let mut index = self.cache.index.write();
        let key = match event {
            Event::Apply(object) | Event::Delete(object) => Some(Key::of(object)),
            _ => None,
        };
        let stored = || key.as_ref().and_then(|key| self.cache.get(key));
        let before = stored();
        self.writer.apply_watcher_event(event);
        if let Some(before) = &before {
            unlist(&mut index, before);
        }
        if let Some(now) = stored() {
            list(&mut index, &now);
        }
        if matches!(event, Event::InitDone) {
            index.clear();
            self.cache.all().iter().for_each(|object| list(&mut index, object));
        }
        drop(index);

        if let (Event::Apply(now), Some(before)) = (event, &before) {
            if !now.is_news_after(before) {
                return;
            }
            changed(Change::Applied(before));
        }
        match event {
            Event::Apply(object) => changed(Change::Applied(object)),
            Event::Delete(object) => changed(Change::Deleted(object)),
            Event::InitDone => changed(Change::Relisted),
            Event::Init | Event::InitApply(_) => {}
        }
    }
}

fn typed<K: Cached>(event: Event<DynamicObject>, slim: fn(&mut K)) -> Option<Event<K>> {
    let read = |object| {
        let mut object: K = lenient::read(object)?;
        slim(&mut object);
        Some(object)
    };
    Some(match event {
        Event::Apply(object) => Event::Apply(read(object)?),
        Event::Delete(object) => Event::Delete(read(object)?),
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(read(object)?),
        Event::InitDone => Event::InitDone,
    })
}

fn list<K: Cached>(index: &mut Index<K>, object: &Arc<K>) {
    for term in object.terms() {
        index.entry(term).or_default().insert(Key::of(&**object), object.clone());
    }
}

fn unlist<K: Cached>(index: &mut Index<K>, object: &Arc<K>) {
    let key = Key::of(&**object);
    for term in object.terms() {
        let Some(listed) = index.get_mut(&term) else { continue };
        listed.remove(&key);
        if listed.is_empty() {
            index.remove(&term);
        }
    }
}

pub(super) fn object_ref<K: Cached>(key: &Key) -> ObjectRef<K> {
    match key.namespace.as_str() {
        "" => ObjectRef::new(&key.name),
        namespace => ObjectRef::new(&key.name).within(namespace),
    }
}
