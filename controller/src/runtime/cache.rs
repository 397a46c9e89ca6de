//! A copy of the API server's objects of one kind, with an index.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Debug,
    hash::Hash,
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use kube::{
    Resource,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        reflector::{self, ObjectRef, Store, store::Writer},
        watcher::{self, Event},
    },
};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{
    api_server::{ApiServer, Key},
    lenient,
    selection::{Metadata, Selection},
};

/// Even metadata can be large: `kubectl apply` copies the whole object into an annotation.
const METADATA_PAGE_SIZE: u32 = 20;

/// A kind that can be cached.
pub trait Cached:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    /// Something other than its name by which an object is looked up.
    type Term: Clone + Eq + Hash + Send + Sync;

    /// Whether to ask the API server for nothing but the objects' metadata.
    const METADATA_ONLY: bool = false;

    /// The terms under which the index lists this object.
    fn terms(&self) -> Vec<Self::Term> {
        Vec::new()
    }

    /// Drops the fields that are never read, to save memory.
    fn slim(&mut self) {}

    /// Whether the change from `earlier` to this version should be reported.
    fn is_news_after(&self, _earlier: &Self) -> bool {
        true
    }
}

/// Clones share the objects.
#[derive(Clone)]
pub struct Cache<K: Cached> {
    store: Store<K>,
    writer: Arc<Mutex<Writer<K>>>,
    index: Arc<RwLock<Index<K>>>,
}

type Index<K> = HashMap<<K as Cached>::Term, BTreeMap<Key, Arc<K>>>;

/// What has just happened to a cache.
pub enum Change<'a, K> {
    /// An object was added or changed. A change is reported for the old version too.
    Applied(&'a K),
    Deleted(&'a K),
    /// All objects were listed anew, which does not say what was deleted meanwhile.
    Relisted,
}

impl<K: Cached> Default for Cache<K> {
    fn default() -> Self {
        let (store, writer) = reflector::store();
        Self { store, writer: Arc::new(Mutex::new(writer)), index: Arc::default() }
    }
}

impl<K: Cached> Cache<K> {
    /// Waits for the first listing.
    pub async fn filled(self) {
        // The wait fails only if the writer is dropped, and `self` holds the writer.
        let _ = self.store.wait_until_ready().await;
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

    /// Applies `pick` to each term in the index, and collects the results.
    pub fn terms<T>(&self, pick: impl Fn(&K::Term) -> Option<T>) -> Vec<T> {
        self.index.read().keys().filter_map(pick).collect()
    }

    pub(super) fn store(&self) -> Store<K> {
        self.store.clone()
    }

    /// Keeps the cache up to date, for ever. It calls `changed` once the cache shows each change.
    pub async fn follow(
        self,
        server: ApiServer,
        selection: Selection,
        changed: impl Fn(Change<'_, K>),
    ) {
        let mut events = watch::<K>(&server, &selection);
        while let Some(event) = events.next().await {
            match event {
                Ok(Some(event)) => self.apply(&event, &changed),
                Ok(None) => {}
                Err(error) => warn!(kind = %K::kind(&()), "cannot watch: {error}"),
            }
        }
    }

    fn apply(&self, event: &Event<K>, changed: impl Fn(Change<'_, K>)) {
        // The lock is held across the store's update, so that no reader finds the index behind the store.
        let mut index = self.index.write();
        let key = match event {
            Event::Apply(object) | Event::Delete(object) => Some(Key::of(object)),
            _ => None,
        };
        let stored = || key.as_ref().and_then(|key| self.get(key));
        let before = stored();
        self.writer.lock().apply_watcher_event(event);
        if let Some(before) = &before {
            remove_from_index(&mut index, before);
        }
        if let Some(now) = stored() {
            add_to_index(&mut index, &now);
        }
        if matches!(event, Event::InitDone) {
            index.clear();
            self.all().iter().for_each(|object| add_to_index(&mut index, object));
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

/// The events of a watch. An object that cannot be read gives `None`.
fn watch<K: Cached>(
    server: &ApiServer,
    selection: &Selection,
) -> BoxStream<'static, watcher::Result<Option<Event<K>>>> {
    let label_selector = selection.label_selector.clone();
    let config = watcher::Config { label_selector, ..watcher::Config::default() };
    if K::METADATA_ONLY {
        let untyped = |object: Metadata| DynamicObject {
            types: None,
            metadata: object.metadata,
            data: serde_json::json!({}),
        };
        let events = watcher::watcher(
            selection.api::<Metadata>(server),
            config.page_size(METADATA_PAGE_SIZE),
        );
        events.default_backoff().map_ok(move |event| parse(event, untyped)).boxed()
    } else {
        let events = watcher::watcher(
            selection.api::<DynamicObject>(server),
            config.page_size(lenient::PAGE_SIZE),
        );
        events.default_backoff().map_ok(|event| parse(event, std::convert::identity)).boxed()
    }
}

fn parse<T, K: Cached>(event: Event<T>, untyped: fn(T) -> DynamicObject) -> Option<Event<K>> {
    let read = |object| {
        let mut object: K = lenient::read(untyped(object))?;
        object.slim();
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

fn add_to_index<K: Cached>(index: &mut Index<K>, object: &Arc<K>) {
    for term in object.terms() {
        index.entry(term).or_default().insert(Key::of(&**object), object.clone());
    }
}

fn remove_from_index<K: Cached>(index: &mut Index<K>, object: &Arc<K>) {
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
