//! Shares a look-up among those who ask for it at once, and keeps its answer for later callers.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use lru::LruCache;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::{Error, Reason};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(30);
const MAX_ANSWERS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// A look-up also serves callers that come later, so it cannot use the first caller's deadline.
const TIME_TO_ANSWER: Duration = Duration::from_secs(120);

pub(super) type Found<T> = Result<Arc<[T]>, Error>;
/// Resolves to the answer, and to the time at which it came.
type LookUp<T> = Shared<BoxFuture<'static, (Found<T>, Instant)>>;

/// The latest look-ups of one kind, by a digest of the question.
pub(super) struct Cache<T> {
    look_ups: Mutex<LruCache<[u8; 32], LookUp<T>>>,
    /// How long an answer is served.
    lifetime: fn(&[T]) -> Duration,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self::with_lifetime(|_| DEFAULT_LIFETIME)
    }
}

impl<T> Cache<T> {
    pub fn with_lifetime(lifetime: fn(&[T]) -> Duration) -> Self {
        Self { look_ups: Mutex::new(LruCache::sparse(MAX_ANSWERS)), lifetime }
    }
}

impl<T: Send + Sync + 'static> Cache<T> {
    /// The answer to `question`. If there is none and none is on its way, `look_up` is given a
    /// deadline and runs in a task of its own.
    pub fn ask<F>(
        &self,
        question: &[u8],
        look_up: impl FnOnce(Instant) -> F,
    ) -> BoxFuture<'static, Found<T>>
    where
        F: Future<Output = Result<Vec<T>, Error>> + Send + 'static,
    {
        let key = Sha256::digest(question).into();
        let mut look_ups = self.look_ups.lock();
        let current = look_ups.get(&key).filter(|earlier| self.is_current(earlier)).cloned();
        let shared = current.unwrap_or_else(|| {
            let started = start(look_up(Instant::now() + TIME_TO_ANSWER).boxed());
            look_ups.put(key, started.clone());
            started
        });
        shared.map(|(found, _)| found).boxed()
    }

    /// A failure or an empty answer is not served again, so that a fix shows at the next call.
    fn is_current(&self, look_up: &LookUp<T>) -> bool {
        match look_up.clone().now_or_never() {
            None => true,
            Some((Ok(found), at)) => !found.is_empty() && at.elapsed() < (self.lifetime)(&found),
            Some((Err(_), _)) => false,
        }
    }
}

fn start<T: Send + Sync + 'static>(
    look_up: BoxFuture<'static, Result<Vec<T>, Error>>,
) -> LookUp<T> {
    let task = tokio::spawn(async { (look_up.await.map(Arc::from), Instant::now()) });
    let panicked = |_| {
        (Err(Error::new(Reason::DriverPanicked, "the driver failed on a look-up")), Instant::now())
    };
    task.map(move |ended| ended.unwrap_or_else(panicked)).boxed().shared()
}
