//! Ranks the zones for a create, so that a group of machines is spread evenly over those that work.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use vmdriver::v1;

use super::{choices::candidates, failing_zones::ZoneFailure, owner::VmOwner, record::Record};

/// Added to the rank of a zone that is avoided. No zone has this many machines.
const AVOIDED: u32 = 1_000_000;

/// The machines that an object is spread over zones with.
pub struct Siblings<K> {
    /// Those that are there to stay. The object may be among them.
    pub machines: Vec<Arc<K>>,
    /// When someone last may have fixed what new machines fail on.
    pub retried_at: Option<Timestamp>,
}

/// Sets the request's `zone_ranks`, and reserves the zone that the driver will try first. Returns the
/// zones that are avoided.
pub(super) async fn rank_zones<K: VmOwner>(
    record: &Record<'_, K>,
    request: &mut v1::CreateVmRequest,
    siblings: &(impl Fn() -> Siblings<K> + Sync),
) -> Vec<ZoneFailure> {
    if request.choices.as_ref().is_none_or(|choices| choices.subnets.is_none()) {
        return Vec::new();
    }
    let services = record.services;
    // If the look-up fails, the create will most likely fail too, and report the cause.
    let candidates = candidates(&services.driver, request).await.unwrap_or_default();
    let Siblings { machines, retried_at } = siblings();
    let (group, now) = (record.owner.group(), services.server.clock.now());
    let avoided = services.failing_zones.avoided(&group, &machines, retried_at, now);

    services.schedule.reserve_zone(&record.owner, &machines, |mut ranks| {
        for failure in &avoided {
            *ranks.entry(failure.zone.clone()).or_default() += AVOIDED;
        }
        request.zone_ranks = ranks;
        first_zone(&candidates, &request.zone_ranks)
    });
    avoided
}

/// The order of markets and types outranks that of zones, so only the zones that have the first
/// candidate's market and type count. Of zones with the same rank, the driver takes the first listed.
fn first_zone(candidates: &[v1::Candidate], ranks: &BTreeMap<String, u32>) -> Option<String> {
    let usable = candidates.iter().filter(|candidate| candidate.recent_refusal.is_none());
    let mut choices = usable.filter_map(|candidate| candidate.choice.as_ref()).peekable();
    let first = *choices.peek()?;
    let best = choices
        .filter(|it| it.market == first.market && it.instance_type == first.instance_type)
        .min_by_key(|it| ranks.get(&it.zone).copied().unwrap_or_default())?;
    Some(best.zone.clone())
}
