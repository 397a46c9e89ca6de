//! Ranks the zones for a create, so that a group of machines is spread evenly over those that work.

mod tally;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use prost_reflect::prost::Message;
use tokio::time::Instant;
use vmdriver::{client::Client, v1};

use super::{
    choices::{candidates, resolve_request},
    failing_zones::{FailingZones, ZoneFailure},
    owner::VmOwner,
    schedule::Schedule,
};
use crate::runtime::{digest::digest, memo::Memo};
use tally::Tally;

/// Counting a group's machines for each create would cost the square of their number. So a count is
/// kept for this long for each machine, and meanwhile only follows the group's own creates.
const COUNT_LASTS_PER_MACHINE: Duration = Duration::from_millis(10);
const COUNT_LASTS_AT_MOST: Duration = Duration::from_secs(10);
/// How long the zones that a spec's choices allow are kept.
const ZONES_LAST: Duration = Duration::from_secs(10);

/// The machines that an object is spread over zones with.
pub struct Siblings<K> {
    /// Those that are there to stay. The object may be among them.
    pub machines: Vec<Arc<K>>,
    /// When someone last may have fixed what new machines fail on.
    pub retried_at: Option<Timestamp>,
}

/// What the creates of all groups share.
#[derive(Default)]
pub(super) struct Spread {
    /// By [`VmOwner::group`].
    counts: Mutex<HashMap<String, Count>>,
    /// By a hash of what was looked up. A look-up that failed has no zones.
    zones: Memo<String, BTreeSet<String>>,
}

struct Count {
    tally: Tally,
    avoided: Vec<ZoneFailure>,
    expires: Instant,
}

/// What a group's machines are counted from, besides the machines themselves.
pub(super) struct Sources<'a> {
    pub schedule: &'a Schedule,
    pub failing_zones: &'a FailingZones,
    pub now: Timestamp,
}

impl Spread {
    /// The zones that the request's choices allow, or `None` if they leave no subnet open.
    pub async fn zones_of(
        &self,
        driver: &Client,
        request: &v1::CreateVmRequest,
    ) -> Option<BTreeSet<String>> {
        request.choices.as_ref()?.subnets.as_ref()?;
        let key = digest(&[&resolve_request(request).encode_to_vec()]);
        let is_known = self.zones.latest(&key).is_some_and(|zones| !zones.is_empty());
        let max_age = if is_known { ZONES_LAST } else { Duration::ZERO };
        let look_up = async {
            // If the look-up fails, the create will most likely fail too, and report the cause.
            let candidates = candidates(driver, request).await.unwrap_or_default();
            candidates.into_iter().filter_map(|candidate| Some(candidate.choice?.zone)).collect()
        };
        Some(self.zones.get(&key, max_age, look_up).await)
    }

    /// Orders `zones` for the owner's create, and reserves them. Returns them with those that are avoided.
    ///
    /// Many objects can create before the cache shows any of their VMs. They choose under one lock here,
    /// so each counts those before it.
    pub fn rank<K: VmOwner>(
        &self,
        owner: &K,
        mut zones: BTreeSet<String>,
        siblings: impl Fn() -> Siblings<K>,
        sources: &Sources<'_>,
    ) -> (Vec<String>, Vec<ZoneFailure>) {
        let (group, uid) = (owner.group(), owner.uid().unwrap_or_default());
        let mut counts = self.counts.lock();
        let now = Instant::now();
        counts.retain(|_, count| now < count.expires);
        let Count { tally, avoided, .. } =
            counts.entry(group).or_insert_with_key(|group| count(group, siblings(), sources));
        tally.set(&uid, Vec::new());

        zones.extend(tally.zones().cloned());
        zones.extend(avoided.iter().map(|failure| failure.zone.clone()));
        // The hash breaks ties, so that the first machines of many small groups spread out too.
        let mut zones = Vec::from_iter(zones);
        zones.sort_by_cached_key(|zone| digest(&[owner.name_any().as_bytes(), zone.as_bytes()]));
        let order = tally.order(zones, |zone| avoided.iter().any(|failure| failure.zone == zone));

        tally.set(&uid, order.clone());
        sources.schedule.reserve_zones(owner, order.clone());
        (order, avoided.clone())
    }

    /// Moves the owner's reservation to where its VM is, or with `None` gives it up.
    pub fn settle(&self, owner: &impl VmOwner, zone: Option<String>, schedule: &Schedule) {
        let (group, order) = (owner.group(), Vec::from_iter(zone));
        let mut counts = self.counts.lock();
        if let Some(count) = counts.get_mut(&group) {
            count.tally.set(&owner.uid().unwrap_or_default(), order.clone());
        }
        schedule.reserve_zones(owner, order);
    }

    /// Has the owner's group counted anew for its next create.
    pub fn recount(&self, owner: &impl VmOwner) {
        self.counts.lock().remove(&owner.group());
    }
}

fn count<K: VmOwner>(group: &str, siblings: Siblings<K>, sources: &Sources<'_>) -> Count {
    let Siblings { machines, retried_at } = siblings;
    let mut tally = Tally::default();
    for machine in &machines {
        let order = match machine.vm_status().and_then(|status| status.zone()) {
            Some(zone) => vec![zone.to_owned()],
            None => sources.schedule.reserved_zones(&**machine),
        };
        tally.set(&machine.uid().unwrap_or_default(), order);
    }
    let size = machines.len().try_into().unwrap_or(u32::MAX);
    Count {
        tally,
        avoided: sources.failing_zones.avoided(group, &machines, retried_at, sources.now),
        expires: Instant::now()
            + COUNT_LASTS_PER_MACHINE.saturating_mul(size).min(COUNT_LASTS_AT_MOST),
    }
}
