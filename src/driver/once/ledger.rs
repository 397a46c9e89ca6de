//! Holds each name's [`Memory`] while it matters, and lets one call at a time launch under a name.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{
    memory::{Memory, Window},
    token::Token,
};
use crate::{
    Error, Reason,
    driver::scope::Scope,
    ec2::{Instance, LaunchAnswer},
};

const MAX_NAMES: usize = 100_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(in crate::driver) struct Ledger {
    window: Window,
    records: Arc<Mutex<Records>>,
}

struct Records {
    by_name: HashMap<Key, Record>,
    swept: Instant,
}

/// `<region> <cluster> <name>`, none of which can hold a space. The identity is no part of it, since
/// new credentials are no reason for a new VM.
type Key = Arc<str>;

fn key(scope: &Scope, name: &str) -> Key {
    format!("{} {} {name}", scope.region, scope.cluster).into()
}

#[derive(Default)]
struct Record {
    /// How many calls have it open. It must outlast them: a look-up that began before a window ended
    /// is judged by that window, however late its answer comes.
    open_entries: usize,
    launch_lock: Arc<tokio::sync::Mutex<()>>,
    memory: Memory,
}

/// One name's record, held open.
pub(in crate::driver) struct Entry {
    ledger: Ledger,
    key: Key,
}

/// The right to launch under a name. It is held from the choice of a token until the last send has
/// its answer.
pub(in crate::driver) struct LaunchLock {
    entry: Entry,
    _held: OwnedMutexGuard<()>,
}

impl Ledger {
    pub fn new(window: Window) -> Self {
        let records = Records { by_name: HashMap::new(), swept: Instant::now() };
        Self { window, records: Arc::new(Mutex::new(records)) }
    }

    /// Call this before the look-up whose result the entry is to judge.
    pub fn open(&self, scope: &Scope, name: &str) -> Entry {
        self.open_key(key(scope, name))
    }

    fn open_key(&self, key: Key) -> Entry {
        let mut records = self.records.lock();
        let now = Instant::now();
        if now - records.swept >= SWEEP_EVERY {
            records.by_name.retain(|_, record| record.is_needed(now));
            records.swept = now;
        }
        records.by_name.entry(Arc::clone(&key)).or_default().open_entries += 1;
        Entry { ledger: self.clone(), key }
    }

    /// Until when `id` may be a VM of this driver's that a look-up begun at `asked` has missed.
    ///
    /// A launch whose reply was lost may have any id, and a caller can have that id from a listing.
    pub fn hidden_until(
        &self,
        scope: &Scope,
        id: &str,
        name: Option<&str>,
        asked: Instant,
    ) -> Option<Instant> {
        let named = key(scope, name.unwrap_or_default());
        let may_be = |(key, record): (&Key, &Record)| {
            let launch = record.memory.unsettled(asked)?;
            let fits = match (&launch.instance_id, name) {
                (Some(known), _) => known == id,
                (None, Some(_)) => *key == named,
                (None, None) => key.starts_with(&*named),
            };
            fits.then_some(launch.until)
        };
        self.records.lock().by_name.iter().filter_map(may_be).max()
    }

    /// Settles the launch of `instance`, if it is dead.
    pub fn saw(&self, scope: &Scope, instance: &Instance) {
        if !instance.is_live() {
            self.open(scope, &instance.vm.name).saw(instance);
        }
    }
}

impl Record {
    fn is_needed(&self, now: Instant) -> bool {
        self.open_entries > 0 || !self.memory.has_expired(now)
    }
}

impl Entry {
    fn with<T>(&self, f: impl FnOnce(&mut Record) -> T) -> T {
        f(self.ledger.records.lock().by_name.entry(Arc::clone(&self.key)).or_default())
    }

    pub fn read<T>(&self, f: impl FnOnce(&Memory) -> T) -> T {
        self.with(|record| f(&record.memory))
    }

    /// Settles the name's launch, if `instance` is its VM and is dead.
    pub fn saw(&self, instance: &Instance) {
        self.with(|record| record.memory.saw(instance));
    }

    /// Whether a launch is waiting to be sent, or is on its way.
    pub fn is_launching(&self) -> bool {
        self.with(|record| record.launch_lock.try_lock().is_err())
    }

    /// `None` if another call has the lock.
    pub fn try_lock(&self) -> Result<Option<LaunchLock>, Error> {
        // Forgetting a launch could double it, so a full ledger takes no more.
        if self.ledger.records.lock().by_name.len() > MAX_NAMES {
            return Err(Error::new(Reason::Overloaded, "the driver has too many recent launches"));
        }
        let held = self.with(|record| Arc::clone(&record.launch_lock).try_lock_owned().ok());
        let entry = || self.ledger.open_key(Arc::clone(&self.key));
        Ok(held.map(|held| LaunchLock { entry: entry(), _held: held }))
    }

    /// Resolves once no call has the lock.
    pub async fn unlocked(&self) {
        let lock = self.with(|record| Arc::clone(&record.launch_lock));
        drop(lock.lock().await);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut records = self.ledger.records.lock();
        let Some(record) = records.by_name.get_mut(&self.key) else { return };
        record.open_entries -= 1;
        if !record.is_needed(Instant::now()) {
            records.by_name.remove(&self.key);
        }
    }
}

impl LaunchLock {
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Records EC2's answer to a send of `token`, in a call that began at `began`.
    pub fn record(&self, token: Token, answer: &LaunchAnswer, began: Instant) {
        let window = self.entry.ledger.window;
        self.entry
            .with(|record| record.memory.record(token, answer, began, Instant::now(), window));
    }
}
