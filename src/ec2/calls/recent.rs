//! Shares a look-up among those who ask for it at once, and keeps its answer briefly.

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

const KEEP_FOR: Duration = Duration::from_secs(30);
const MAX_ANSWERS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// A look-up serves callers that come later too, so no caller's deadline is its own.
const TIME_TO_ANSWER: Duration = Duration::from_secs(120);

pub(in crate::ec2) type Found<T> = Result<Arc<[T]>, Error>;
/// Resolves to the answer, and to the time at which it came.
type LookUp<T> = Shared<BoxFuture<'static, (Found<T>, Instant)>>;

/// The latest look-ups of one kind, by a digest of the question.
pub(in crate::ec2) struct Recent<T>(Mutex<LruCache<[u8; 32], LookUp<T>>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_ANSWERS)))
    }
}

impl<T: Send + Sync + 'static> Recent<T> {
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
        let mut recent = self.0.lock();
        let serving = recent.get(&key).filter(|earlier| still_serves(earlier)).cloned();
        let shared = serving.unwrap_or_else(|| {
            let started = start(look_up(Instant::now() + TIME_TO_ANSWER).boxed());
            recent.put(key, started.clone());
            started
        });
        shared.map(|(found, _)| found).boxed()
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

/// A failure or an empty answer is not kept, so that a fix shows at the next call.
fn still_serves<T>(look_up: &LookUp<T>) -> bool {
    match look_up.clone().now_or_never() {
        None => true,
        Some((found, at)) => found.is_ok_and(|it| !it.is_empty()) && at.elapsed() < KEEP_FOR,
    }
}
