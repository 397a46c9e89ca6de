//! Tells each caller that a limiter has refused when to retry.
//!
//! If all were told the queue's current wait, they would return together and nearly all be refused
//! again. So each caller gets a reserved slot, one permit later than the previous one.

use std::{num::NonZeroUsize, time::Duration};

use lru::LruCache;
use tokio::time::Instant;

const MAX_SLOTS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const MAX_AHEAD: Duration = Duration::from_secs(3600);

pub(super) struct Backlog {
    /// Each caller's slot. A caller that retries early keeps its slot, so it delays nobody.
    slots: LruCache<u64, Instant>,
    next_free: Instant,
}

impl Backlog {
    pub fn new() -> Self {
        Self { slots: LruCache::sparse(MAX_SLOTS), next_free: Instant::now() }
    }

    /// Reserves a slot at least `soonest` from now and `interval` after the previous slot. Returns
    /// the time until then.
    pub fn reserve(&mut self, caller: u64, soonest: Duration, interval: Duration) -> Duration {
        let now = Instant::now();
        let kept = self.slots.get(&caller).filter(|at| **at > now).copied();
        let at = kept.unwrap_or_else(|| {
            let at = self.next_free.max(now + soonest.min(MAX_AHEAD)).min(now + MAX_AHEAD);
            self.next_free = at + interval;
            self.slots.put(caller, at);
            at
        });
        (at - now).max(soonest)
    }

    /// Cancels all reserved slots.
    pub fn clear(&mut self) {
        if !self.slots.is_empty() {
            *self = Self::new();
        }
    }
}
