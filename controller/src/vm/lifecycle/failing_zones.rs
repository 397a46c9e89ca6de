//! The zones in which a group's Nodes have lately not joined, or its VMs have died at launch.
//!
//! Such a zone has the fewest machines, so an even spread alone would send every replacement there.
//! This is kept in memory: after a restart, a zone whose failed machine is gone is tried once more.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::owner::VmOwner;
use crate::runtime::clock::after;

const AVOID_FOR: Duration = Duration::from_mins(30);

/// Each zone's latest failure, by [`VmOwner::group`].
#[derive(Default)]
pub struct FailingZones(Mutex<HashMap<String, BTreeMap<String, ZoneFailure>>>);

#[derive(Clone)]
pub struct ZoneFailure {
    pub zone: String,
    pub reason: String,
    /// When the VM that failed was launched.
    pub launched_at: Timestamp,
    pub failed_at: Timestamp,
}

impl ZoneFailure {
    pub fn avoided_until(&self) -> Timestamp {
        after(self.failed_at, AVOID_FOR)
    }

    pub fn describe(&self) -> String {
        format!("{}, where a new machine has failed ({})", self.zone, self.reason)
    }

    /// Whether the machine shows that the zone works: it is no older than the failed one, and has joined.
    fn is_disproved_by(&self, machine: &impl VmOwner) -> bool {
        machine.vm_status().is_some_and(|status| {
            status.zone() == Some(self.zone.as_str())
                && status.core.joined_at.is_some()
                && status.core.provisioned_at >= Some(self.launched_at)
        })
    }
}

impl FailingZones {
    pub(super) fn note(&self, group: String, failure: ZoneFailure, now: Timestamp) {
        let mut groups = self.0.lock();
        groups.retain(|_, zones| zones.values().any(|known| now < known.avoided_until()));
        let zones = groups.entry(group).or_default();
        if zones.get(&failure.zone).is_none_or(|known| known.launched_at <= failure.launched_at) {
            zones.insert(failure.zone.clone(), failure);
        }
    }

    /// The zones that the group, which has these `machines`, avoids now. The failure of a VM from before
    /// `retried_at` does not count, since someone may have fixed its cause.
    pub fn avoided<K: VmOwner>(
        &self,
        group: &str,
        machines: &[Arc<K>],
        retried_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Vec<ZoneFailure> {
        let zones = self.0.lock().get(group).cloned().unwrap_or_default();
        let still_counts = |failure: &ZoneFailure| {
            now < failure.avoided_until()
                && retried_at <= Some(failure.launched_at)
                && !machines.iter().any(|machine| failure.is_disproved_by(&**machine))
        };
        zones.into_values().filter(still_counts).collect()
    }
}
