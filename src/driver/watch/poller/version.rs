//! Bounds the old snapshots that stalled watchers keep in memory.
//!
//! A watcher holds the snapshot that its reader last had, to work out the changes from. A reader that
//! stops reading would pin it for ever, and each of a thousand could pin another. So watchers hold a
//! snapshot only through a [`Version`], which the poller can empty.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::round::Snapshot;
use crate::{Error, Reason};

const MAX_VERSIONS: usize = 8;

type Slot = Mutex<Option<Snapshot>>;

/// A snapshot, for as long as the poller lets it live.
#[derive(Clone)]
pub(in crate::driver) struct Version(Arc<Slot>);

impl Default for Version {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Some(Snapshot::default()))))
    }
}

impl Version {
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        let message = "too many readers have fallen behind, and this one the furthest: watch again";
        self.0.lock().clone().ok_or_else(|| Error::new(Reason::Overloaded, message))
    }
}

/// The versions that one poller has handed out.
#[derive(Default)]
pub(super) struct Versions {
    latest: Version,
    /// Oldest first.
    older: VecDeque<Weak<Slot>>,
}

impl Versions {
    /// The version for the latest `snapshot`. It is a new one only if the snapshot is.
    pub fn of(&mut self, snapshot: Snapshot) -> Version {
        if !self.latest.snapshot().is_ok_and(|latest| Arc::ptr_eq(&latest, &snapshot)) {
            self.older.push_back(Arc::downgrade(&self.latest.0));
            self.latest = Version(Arc::new(Mutex::new(Some(snapshot))));
            self.older.retain(|slot| slot.strong_count() > 0);
            if self.older.len() > MAX_VERSIONS
                && let Some(oldest) = self.older.pop_front().and_then(|slot| slot.upgrade())
            {
                *oldest.lock() = None;
            }
        }
        self.latest.clone()
    }
}
