//! Remembers where EC2 has lately had no room.
//!
//! A refused launch costs as much of the account's rate limit as one that succeeds. If each machine
//! of a large pool found each shortage out for itself, most of the limit would go on refusals.
//!
//! None of this bears on launching only once. A refusal from memory sends nothing, and losing the
//! memory costs a few requests.

mod needs;

use std::{num::NonZeroUsize, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::Error;
use needs::Supply;
pub(super) use needs::{Demand, Needs};

const REMEMBER_FOR: Duration = Duration::from_secs(180);
const RECHECK_EVERY: Duration = Duration::from_secs(30);
const MAX_SHORTAGES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub(super) struct Shortages {
    known: Mutex<LruCache<Supply, Shortage>>,
    found_one: Notify,
}

struct Shortage {
    refusal: Error,
    /// It holds for VMs of at least this size. Under a quota, a smaller one may still fit.
    vcpus: u32,
    recheck_at: Instant,
    forget_at: Instant,
}

impl Default for Shortages {
    fn default() -> Self {
        Self { known: Mutex::new(LruCache::sparse(MAX_SHORTAGES)), found_one: Notify::new() }
    }
}

impl Shortage {
    fn blocks(&self, needs: &Needs) -> bool {
        Instant::now() < self.forget_at && needs.vcpus >= self.vcpus
    }
}

impl Shortages {
    /// Takes note of EC2's refusal of a launch, if it shows a lack of room.
    pub fn refused(&self, needs: &Needs, refusal: &Error) {
        let Some(supply) = needs.short_of(refusal) else { return };
        let (now, mut known) = (Instant::now(), self.known.lock());
        let earlier = known.peek(&supply).filter(|earlier| earlier.blocks(needs));
        let refused_vcpus = if supply.is_quota() { needs.vcpus } else { 0 };
        let shortage = Shortage {
            refusal: refusal.clone().with_metadata("remembered", "true"),
            vcpus: earlier.map_or(refused_vcpus, |earlier| earlier.vcpus),
            recheck_at: now + RECHECK_EVERY,
            forget_at: now + REMEMBER_FOR,
        };
        known.put(supply, shortage);
        self.found_one.notify_waiters();
    }

    /// EC2 had room for a launch.
    pub fn launched(&self, needs: &Needs) {
        let mut known = self.known.lock();
        for supply in needs.supplies() {
            if known.peek(supply).is_some_and(|shortage| shortage.blocks(needs)) {
                known.pop(supply);
            }
        }
    }

    /// What a launch would meet, as far as is known.
    pub fn recent_refusal(&self, needs: &Needs) -> Option<Error> {
        standing_refusal(&self.known.lock(), needs)
    }

    /// Resolves as soon as there is known to be no room, which may be at once. It never does for the
    /// one launch that is let through to see whether room is back.
    pub async fn until_refused(&self, needs: &Needs) -> Error {
        loop {
            // This hears of every shortage from now on, so none slips in before the wait begins.
            let found_one = self.found_one.notified();
            match self.ask(needs) {
                None => found_one.await,
                Some(refusal) if refusal.is_due_for_recheck() => std::future::pending().await,
                Some(refusal) => return refusal,
            }
        }
    }

    /// As [`recent_refusal`](Self::recent_refusal), but a recheck that is due becomes the caller's.
    fn ask(&self, needs: &Needs) -> Option<Error> {
        let mut known = self.known.lock();
        let refusal = standing_refusal(&known, needs)?;
        for supply in needs.supplies().filter(|_| refusal.is_due_for_recheck()) {
            if let Some(shortage) = known.peek_mut(supply).filter(|it| it.blocks(needs)) {
                shortage.recheck_at = Instant::now() + RECHECK_EVERY;
            }
        }
        Some(refusal)
    }
}

/// Where several supplies are short, a recheck is due only once it is for all of them.
fn standing_refusal(known: &LruCache<Supply, Shortage>, needs: &Needs) -> Option<Error> {
    let shortages = needs.supplies().filter_map(|supply| known.peek(supply));
    let latest = shortages.filter(|it| it.blocks(needs)).max_by_key(|it| it.recheck_at)?;
    let refusal = latest.refusal.clone();
    Some(if latest.recheck_at <= Instant::now() { refusal.due_for_recheck() } else { refusal })
}
