//! When each object may next take each of its steps, and what it has done that the cache may not show.
//!
//! Every status write brings a reconcile, which must not bring another call. This is kept in
//! memory alone: after a restart each object tries once more, which does no harm.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::time::Instant;
use vmdriver::status::NextChoice;

use super::owner::VmOwner;

/// How long the cache gets to show a write of our own.
const CACHE_LAG: Duration = Duration::from_secs(5);

/// A step that is repeated at a pace of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timer {
    Create,
    Get,
    Diagnose,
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
    /// The zone of the object's latest choice, or `Some(None)` if no choice was left.
    chosen_zone: Option<Option<String>>,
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

    /// Runs `choose` with the number of `siblings` in each zone, and notes the zone that it picks.
    ///
    /// Many objects can choose before the cache shows any of their choices. They choose under one lock
    /// here, so each counts those before it.
    pub(super) fn choose_zone<K: VmOwner>(
        &self,
        object: &K,
        siblings: &[Arc<K>],
        choose: impl FnOnce(&BTreeMap<String, u32>) -> NextChoice,
    ) -> NextChoice {
        let mut entries = self.0.lock();
        let mut by_zone = BTreeMap::new();
        for sibling in siblings.iter().filter(|it| it.meta().uid != object.meta().uid) {
            let status = sibling.vm_status();
            let noted = entries.get(&sibling.meta().uid).and_then(|it| it.chosen_zone.as_ref());
            let zone = match (status.and_then(|it| it.details.zone.as_deref()), noted) {
                (None, Some(noted)) => noted.as_deref(),
                _ => status.and_then(|status| status.zone()),
            };
            if let Some(zone) = zone {
                *by_zone.entry(zone.to_owned()).or_default() += 1;
            }
        }
        let next = choose(&by_zone);
        let zone = next.status.current.as_ref().map(|choice| choice.zone.clone());
        entries.entry(object.uid()).or_default().chosen_zone = Some(zone);
        next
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
