//! The objects that need a look, and the loop that reconciles them.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use kube::{
    ResourceExt,
    runtime::{Config, applier, controller::Action},
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::warn;

use super::{
    api_server::{Key, brief},
    cache::{Cache, Cached, object_ref},
    telemetry::Telemetry,
};

/// How many objects of one kind are reconciled at once.
const CONCURRENCY: u16 = 64;
/// Longer than a call to the driver. Only an API server that hangs takes this long.
const RECONCILE_LIMIT: Duration = Duration::from_secs(180);
const RETRY: Duration = Duration::from_secs(5);
/// Everything is looked at this often, whatever happens.
pub const RESYNC: Duration = Duration::from_secs(600);

/// It holds each object once, which bounds it. Clones share it.
#[derive(Clone, Default)]
pub struct Queue {
    keys: Arc<Mutex<BTreeSet<Key>>>,
    added: Arc<Notify>,
}

impl Queue {
    pub fn add(&self, key: Key) {
        self.keys.lock().insert(key);
        self.added.notify_one();
    }

    pub fn add_all<K: Cached>(&self, objects: Vec<Arc<K>>) {
        objects.iter().for_each(|object| self.add(Key::of(&**object)));
    }

    /// Reconciles whatever is added, for ever. `reconcile` says when to come back.
    pub async fn run<K: Cached, R: Send + Sync + 'static, F>(
        self,
        telemetry: Arc<Telemetry>,
        cache: Cache<K>,
        reconciler: R,
        reconcile: fn(Arc<R>, Arc<K>) -> F,
    ) where
        F: Future<Output = kube::Result<Duration>> + Send + 'static,
    {
        let errors = telemetry.reconcile_errors(&K::kind(&()));
        let reconcile = |object: Arc<K>, reconciler| {
            let (name, errors) = (object.name_any(), errors.clone());
            let cache = cache.clone();
            let work = tokio::time::timeout(RECONCILE_LIMIT, async move {
                // Other reconciles run between now and when the object was picked.
                match cache.get(&Key::of(&*object)) {
                    Some(latest) => reconcile(reconciler, latest).await,
                    None => Ok(RESYNC),
                }
            });
            work.map(move |outcome| {
                let failed = |problem: String| {
                    errors.inc();
                    warn!(kind = %K::kind(&()), name, "will try again: {problem}");
                    RETRY
                };
                Ok::<_, Infallible>(Action::requeue(match outcome {
                    Ok(Ok(after)) => after.min(RESYNC),
                    // The cache was behind, and the newer version brings its own reconcile.
                    Ok(Err(kube::Error::Api(status))) if status.is_conflict() => RETRY,
                    Ok(Err(kube::Error::Api(status))) if status.is_not_found() => RETRY,
                    Ok(Err(error)) => failed(brief(&error)),
                    Err(elapsed) => failed(elapsed.to_string()),
                }))
            })
            .boxed()
        };
        let keys = stream::unfold(self, |queue| async { Some((queue.next().await, queue)) })
            .map(|key| Ok::<_, Infallible>(object_ref::<K>(&key)));
        let config = Config::default().concurrency(CONCURRENCY);
        let reconciler = Arc::new(reconciler);
        applier(reconcile, |_, never, _| match *never {}, reconciler, cache.store(), keys, config)
            .for_each(|_| async {})
            .await;
    }

    async fn next(&self) -> Key {
        loop {
            if let Some(key) = self.keys.lock().pop_first() {
                return key;
            }
            self.added.notified().await;
        }
    }
}
