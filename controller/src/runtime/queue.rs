//! The objects that are due for a reconcile, and the loop that reconciles them.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, FuturesUnordered},
};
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

/// How many objects of one kind are reconciled at once. In a large scale-up most of them are waiting
/// for the driver, and this leaves room for the rest.
const CONCURRENCY: u16 = 320;
/// This is longer than any call to the driver, so only an API server that hangs makes a reconcile reach it.
const RECONCILE_LIMIT: Duration = Duration::from_secs(180);
const RETRY: Duration = Duration::from_secs(5);
/// Every object is reconciled at least this often.
pub const RESYNC: Duration = Duration::from_secs(600);

/// Reconciles an object, and returns how long to wait before the next reconcile.
pub type Reconcile<K> =
    Arc<dyn Fn(Arc<K>) -> BoxFuture<'static, kube::Result<Duration>> + Send + Sync>;

/// A queue holds each object at most once, which bounds its size. Clones share the contents.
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

    /// Reconciles each object that is added, for ever.
    pub async fn run<K: Cached>(
        self,
        telemetry: Arc<Telemetry>,
        cache: Cache<K>,
        reconcile: Reconcile<K>,
    ) {
        let errors = telemetry.reconcile_errors(&K::kind(&()));
        let reconcile = |object: Arc<K>, _: Arc<()>| {
            let (name, errors) = (object.name_any(), errors.clone());
            let (cache, reconcile) = (cache.clone(), reconcile.clone());
            let work = tokio::time::timeout(RECONCILE_LIMIT, async move {
                // The object may have changed since it was taken from the queue.
                match cache.get(&Key::of(&*object)) {
                    Some(latest) => reconcile(latest).await,
                    None => Ok(RESYNC),
                }
            });
            let action = work.map(move |outcome| {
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
            });
            polled_only_when_woken(action).boxed()
        };
        let keys = stream::unfold(self, |queue| async { Some((queue.next().await, queue)) })
            .map(|key| Ok::<_, Infallible>(object_ref::<K>(&key)));
        let config = Config::default().concurrency(CONCURRENCY);
        applier(
            reconcile,
            |_, never, _| match *never {},
            Arc::new(()),
            cache.store(),
            keys,
            config,
        )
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

/// kube polls every reconcile under way whenever one of them is woken. A `FuturesUnordered` passes on
/// only the wake-ups of its own future, which makes the other polls nearly free.
async fn polled_only_when_woken<F: Future>(work: F) -> F::Output {
    FuturesUnordered::from_iter([work]).select_next_some().await
}
