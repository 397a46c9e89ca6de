//! When each object may next take each of its steps, and what it has done that the cache may not show.
//!
//! Every status write brings a reconcile, which must not bring another call. This is kept in
//! memory alone: after a restart each object tries once more, which does no harm.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::time::Instant;

/// How long the cache gets to show a write of our own.
const CACHE_LAG: Duration = Duration::from_secs(5);

/// A step that is repeated at a pace of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timer {
    Create,
    /// Keeps two creates from starting in the same second.
    CreateStart,
    Get,
    Diagnose,
    Tags,
    Drain,
    Delete,
}

/// Each object's entry, by its uid.
#[derive(Default)]
pub struct Schedule(Mutex<HashMap<Option<String>, Entry>>);

#[derive(Default)]
struct Entry {
    attempts: HashMap<Timer, Attempt>,
    /// The versions of the object that we have lately written over, and when.
    overwritten: Vec<(Option<String>, Instant)>,
    /// Where the object's latest create has put its VM, or else the zones that it tries, in order.
    reserved_zones: Vec<String>,
}

/// The latest attempt at a step.
#[derive(Clone)]
pub(super) struct Attempt {
    /// A hash of the attempt's inputs. With other inputs, the next is due at once.
    pub inputs: String,
    pub next: Instant,
    /// Repeats of its failure that the status does not count yet.
    pub uncounted: u32,
}

impl Schedule {
    pub fn forget(&self, object: &impl Resource) {
        self.0.lock().remove(&object.uid());
    }

    pub fn keep_only(&self, objects: &[Arc<impl Resource>]) {
        let uids: HashSet<_> = objects.iter().map(|object| object.uid()).collect();
        self.0.lock().retain(|uid, _| uids.contains(uid));
    }

    pub(super) fn last(&self, object: &impl Resource, timer: Timer) -> Option<Attempt> {
        self.0.lock().get(&object.uid())?.attempts.get(&timer).cloned()
    }

    pub(super) fn set(&self, object: &impl Resource, timer: Timer, attempt: Attempt) {
        self.0.lock().entry(object.uid()).or_default().attempts.insert(timer, attempt);
    }

    pub(super) fn reserved_zones(&self, object: &impl Resource) -> Vec<String> {
        let entries = self.0.lock();
        entries.get(&object.meta().uid).map(|it| it.reserved_zones.clone()).unwrap_or_default()
    }

    pub(super) fn reserve_zones(&self, object: &impl Resource, zones: Vec<String>) {
        self.0.lock().entry(object.uid()).or_default().reserved_zones = zones;
    }

    /// How long to wait, if we have already written over this version of the object. The newer version
    /// brings a reconcile, and acting on this one would only end in a conflict.
    pub fn wait_for_own_write(&self, object: &impl Resource) -> Option<Duration> {
        let entries = self.0.lock();
        let mut overwritten = entries.get(&object.uid())?.overwritten.iter();
        let (_, at) =
            overwritten.rfind(|(version, _)| *version == object.meta().resource_version)?;
        CACHE_LAG.checked_sub(at.elapsed()).filter(|wait| !wait.is_zero())
    }

    pub(super) fn note_write(&self, over: &impl Resource) {
        let mut entries = self.0.lock();
        let overwritten = &mut entries.entry(over.uid()).or_default().overwritten;
        overwritten.retain(|(_, at)| at.elapsed() < CACHE_LAG);
        overwritten.push((over.resource_version(), Instant::now()));
    }
}

impl Attempt {
    pub fn wait(&self, inputs: &str) -> Duration {
        if self.inputs == inputs { self.next - Instant::now() } else { Duration::ZERO }
    }
}
