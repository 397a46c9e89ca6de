//! Holds each name's [`Memory`] while it matters, keeps it in step with the journal, and lets one
//! call at a time launch under a name.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    journal::{self, Contents, Journal, Store},
    memory::{Memory, Unsettled, Window},
};
use crate::{
    Error, Reason,
    driver::scope::Scope,
    ec2::{Clocks, Ec2, Instance, LaunchAnswer},
};

const MAX_NAMES: usize = 100_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// A caller's answer waits no longer than this for the journal to record it.
const MAX_TIME_TO_RECORD: Duration = Duration::from_secs(2);
/// How often a launch is announced, while others keep tidying up the name's file.
const MAX_ANNOUNCEMENTS: usize = 3;

#[derive(Clone)]
pub(in crate::driver) struct Ledger {
    window: Window,
    records: Arc<Mutex<Records>>,
    journal: Option<Arc<Journal>>,
    _journal_sweeper: Option<Arc<AbortOnDropHandle<()>>>,
}

struct Records {
    by_name: HashMap<Key, Record>,
    swept: Instant,
}

/// `<region> <cluster> <name>`, none of which can hold a space. The identity is no part of it, since
/// new credentials are no reason for a new VM.
pub(super) type Key = Arc<str>;

pub(super) fn key(scope: &Scope, name: &str) -> Key {
    format!("{} {} {name}", scope.region, scope.cluster).into()
}

#[derive(Default)]
struct Record {
    /// How many calls have it open. It must outlast them: a look-up that began before a window ended
    /// is judged by that window, however late its answer comes.
    open_entries: usize,
    launch_lock: Arc<tokio::sync::Mutex<()>>,
    memory: Memory,
    /// What this driver last read from the name's file, or wrote to it. It is locked during both, so
    /// that the driver never takes its own write for another's.
    on_disk: Arc<tokio::sync::Mutex<Contents>>,
    /// Set if this process has sent a launch under the name.
    launched: Option<Launched>,
}

/// Where to look for the VM of a launch.
#[derive(Clone)]
pub(super) struct Launched {
    pub ec2: Weak<Ec2>,
    pub cluster_tag: String,
    pub name: String,
}

/// One name's record, held open.
pub(in crate::driver) struct Entry {
    ledger: Ledger,
    key: Key,
    file: Arc<str>,
}

/// The right to launch under a name. It is held from the choice of a token until the last send has
/// its answer.
pub(in crate::driver) struct LaunchLock {
    entry: Entry,
    _held: OwnedMutexGuard<()>,
}

impl Ledger {
    /// With a journal, this has to be called inside a tokio runtime.
    pub fn new(window: Window, store: Option<Arc<dyn Store>>, clocks: &Clocks) -> Self {
        let records = Records { by_name: HashMap::new(), swept: Instant::now() };
        let journal = store.map(|store| Arc::new(Journal::new(store, clocks.clone(), window)));
        let sweeper = journal.clone().map(|journal| {
            let task = tokio::spawn(async move { journal.keep_sweeping().await });
            Arc::new(AbortOnDropHandle::new(task))
        });
        Self { window, records: Arc::new(Mutex::new(records)), journal, _journal_sweeper: sweeper }
    }

    /// Call this before the look-up whose result the entry is to judge.
    pub fn open(&self, scope: &Scope, name: &str) -> Entry {
        self.open_key(key(scope, name), journal::file_of(scope, name).into())
    }

    fn open_key(&self, key: Key, file: Arc<str>) -> Entry {
        let mut records = self.records.lock();
        let now = Instant::now();
        if now - records.swept >= SWEEP_EVERY {
            records.by_name.retain(|_, record| record.is_needed(now));
            records.swept = now;
        }
        records.by_name.entry(Arc::clone(&key)).or_default().open_entries += 1;
        Entry { ledger: self.clone(), key, file }
    }

    /// Until when `id` may be a VM of any name in the cluster that a look-up begun at `asked` has missed.
    ///
    /// A launch whose reply was lost may have any id, and a caller can have that id from a listing.
    pub async fn any_hidden_until(
        &self,
        scope: &Scope,
        id: &str,
        asked: Instant,
        deadline: Instant,
    ) -> Result<Option<Instant>, Error> {
        let on_disk = match &self.journal {
            Some(journal) => in_time(deadline, "read", journal.read_cluster(scope)).await?,
            None => Vec::new(),
        };
        let (records, cluster) = (self.records.lock(), key(scope, ""));
        let in_cluster = records.by_name.iter().filter(|(key, _)| key.starts_with(&*cluster));
        let launches = in_cluster.filter_map(|(_, record)| record.memory.latest()).chain(&on_disk);
        let hidden = launches.filter(|launch| launch.until > asked && launch.may_have_launched(id));
        Ok(hidden.map(|launch| launch.until).max())
    }

    /// Settles the launch of `instance`, if it is dead.
    pub async fn saw(&self, scope: &Scope, instance: &Instance, deadline: Instant) {
        if !instance.is_live() {
            // If the journal fails, the launch stays in it, which only makes its name wait.
            let entry = self.open(scope, &instance.vm.name);
            let _ = entry.update(std::slice::from_ref(instance), deadline).await;
        }
    }

    /// The launches of this process whose VMs EC2 may still hide.
    pub(super) fn own_unsettled(&self) -> Vec<(Launched, Unsettled)> {
        let (records, now) = (self.records.lock(), Instant::now());
        let own = |it: &Record| Some((it.launched.clone()?, it.memory.unsettled(now)?.clone()));
        records.by_name.values().filter_map(own).collect()
    }
}

async fn in_time<T>(
    deadline: Instant,
    verb: &str,
    operation: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let too_slow = |_| journal::failure(verb, &io::Error::other("the disk does not answer"));
    timeout_at(deadline, operation).await.map_err(too_slow)?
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

    async fn lock_file(&self) -> OwnedMutexGuard<Contents> {
        self.with(|record| Arc::clone(&record.on_disk)).lock_owned().await
    }

    /// Takes in what the journal has of the name, and settles its launch if `dead` has that launch's VM.
    pub async fn update(&self, dead: &[Instance], deadline: Instant) -> Result<(), Error> {
        let settle = || self.with(|record| dead.iter().any(|instance| record.memory.saw(instance)));
        let Some(journal) = &self.ledger.journal else {
            settle();
            return Ok(());
        };
        let update = async {
            let mut on_disk = self.lock_file().await;
            let stored = journal.read(&self.file).await?;
            if stored.contents != *on_disk {
                *on_disk = stored.contents;
                if let Some(launch) = stored.launch {
                    self.with(|record| record.memory.adopt(launch));
                }
            }
            // A launch that is under way may have written the file anew, and will write it again.
            if settle() && !self.is_launching() {
                let _ = journal.write(&self.file, &mut on_disk, None, false).await;
            }
            Ok(())
        };
        in_time(deadline, "read", update).await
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
        let entry = || self.ledger.open_key(Arc::clone(&self.key), Arc::clone(&self.file));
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

    /// Writes to the journal that `launch` is about to be sent. It may be sent only if this returns true.
    /// False means that another driver has launched under the name since this one chose its token.
    pub(super) async fn announce(
        &self,
        launch: &Unsettled,
        launched: Launched,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let entry = &self.entry;
        entry.with(|record| record.launched = Some(launched));
        let Some(journal) = &entry.ledger.journal else { return Ok(true) };
        let write = async {
            let mut on_disk = entry.lock_file().await;
            let earlier = entry.read(|memory| memory.unsettled(Instant::now()).cloned());
            if earlier.as_ref().is_some_and(|earlier| earlier.token != launch.token) {
                return Ok(false);
            }
            let began = launch.until - entry.ledger.window.0;
            let until = earlier.as_ref().map_or(launch.until, |it| it.until.max(launch.until));
            let launch = Unsettled { until, ..launch.clone() };
            for _ in 0..MAX_ANNOUNCEMENTS {
                if journal.write(&entry.file, &mut on_disk, Some(&launch), true).await? {
                    return Ok(true);
                }
                // The file has changed. That is no launch if a sweep has removed an expired record,
                // or another driver has put one back after EC2 refused its launch.
                let stored = journal.read(&entry.file).await?;
                if earlier.is_some() || stored.launch.is_some_and(|other| other.until > began) {
                    break;
                }
                *on_disk = stored.contents;
            }
            Ok(false)
        };
        in_time(deadline, "write", write).await
    }

    /// Records EC2's answer to a send of `launch`.
    pub(super) async fn record(&self, launch: &Unsettled, answer: &LaunchAnswer) {
        let window = self.entry.ledger.window;
        self.entry.with(|record| record.memory.record(launch, answer, Instant::now(), window));
        self.save().await;
    }

    /// Takes back the announcement of a launch that has made no VM for this name.
    pub(super) async fn withdraw(&self) {
        self.save().await;
    }

    /// Replaces an announcement with what is in memory. If this write is lost, the announcement
    /// stands: the launch counts as unanswered, which is safe.
    async fn save(&self) {
        let Entry { ledger, file, .. } = &self.entry;
        let Some(journal) = &ledger.journal else { return };
        let write = async {
            let mut on_disk = self.entry.lock_file().await;
            let latest = self.entry.read(|memory| memory.latest().cloned());
            journal.write(file, &mut on_disk, latest.as_ref(), false).await
        };
        let _ = in_time(Instant::now() + MAX_TIME_TO_RECORD, "write", write).await;
    }
}

/// The error of a launch whose task has failed.
pub(super) fn panicked() -> Error {
    Error::new(Reason::DriverPanicked, "the driver failed on a launch").with_outcome_unknown(true)
}
