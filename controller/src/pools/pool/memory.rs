//! What the controller remembers of each pool between reconciles. Losing it costs one listing, and
//! one look-up of images.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::images::Newest;
use crate::pools::api::MachinePool;

/// A reconcile looks at every machine, and every machine's change asks for a reconcile. So the
/// next one is delayed this long for each machine, or the cost would grow with the square of their number.
const DELAY_PER_MACHINE: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// How long the cache gets to show the pool's own writes.
const CACHE_LAG: Duration = Duration::from_secs(2);

/// The uids of a pool's machines that are not being deleted.
pub type Uids = HashSet<String>;

/// By the pool's uid.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<Option<String>, Entry>>);

#[derive(Default)]
struct Entry {
    delayed_until: Option<Instant>,
    /// What the machines were when the pool last listed them or acted, and when that was.
    expected: Option<(Uids, Instant)>,
    /// The latest look-up of images: its inputs, its answer, and until when that holds.
    newest: Option<(String, Newest, Instant)>,
}

/// Which list of machines a pool may act on. If the cache lacked the machines that the pool has just
/// made, the pool would make them again.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    Cache,
    /// Neither yet: the cache is probably about to catch up.
    Wait(Duration),
    Listing,
}

impl Memory {
    pub fn forget(&self, pool: &MachinePool) {
        self.0.lock().remove(&pool.uid());
    }

    pub fn keep_only(&self, pools: &[Arc<MachinePool>]) {
        self.0.lock().retain(|uid, _| pools.iter().any(|pool| pool.metadata.uid == *uid));
    }

    pub(super) fn delay_left(&self, pool: &MachinePool) -> Option<Duration> {
        let until = self.0.lock().get(&pool.uid())?.delayed_until?;
        Some(until - Instant::now()).filter(|left| !left.is_zero())
    }

    pub(super) fn start_delay(&self, pool: &MachinePool, machines: usize) {
        let delay = DELAY_PER_MACHINE.saturating_mul(machines.try_into().unwrap_or(u32::MAX));
        self.0.lock().entry(pool.uid()).or_default().delayed_until =
            Some(Instant::now() + delay.min(LONGEST_DELAY));
    }

    /// With `None`, nothing is known of the machines until they have been listed.
    pub(super) fn expect(&self, pool: &MachinePool, active: Option<Uids>) {
        self.0.lock().entry(pool.uid()).or_default().expected =
            active.map(|uids| (uids, Instant::now()));
    }

    /// The answer to a look-up with these inputs, and how long it still holds.
    pub(super) fn newest(&self, pool: &MachinePool, inputs: &str) -> Option<(Newest, Duration)> {
        let (asked, newest, until) = self.0.lock().get(&pool.uid())?.newest.clone()?;
        (asked == inputs && Instant::now() < until).then(|| (newest, until - Instant::now()))
    }

    pub(super) fn keep_newest(
        &self,
        pool: &MachinePool,
        inputs: String,
        answer: &(Newest, Duration),
    ) {
        self.0.lock().entry(pool.uid()).or_default().newest =
            Some((inputs, answer.0.clone(), Instant::now() + answer.1));
    }

    pub(super) fn trust(&self, pool: &MachinePool, cached: &Uids) -> Trust {
        match self.0.lock().get(&pool.uid()).and_then(|entry| entry.expected.as_ref()) {
            Some((expected, _)) if expected == cached => Trust::Cache,
            Some((_, at)) if at.elapsed() < CACHE_LAG => {
                Trust::Wait(CACHE_LAG.saturating_sub(at.elapsed()))
            }
            // The cache is far behind, or someone else has added or deleted a machine.
            _ => Trust::Listing,
        }
    }
}
