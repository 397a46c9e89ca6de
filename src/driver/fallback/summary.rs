//! The error of a create whose every candidate was refused.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::refusals::Refusal;
use crate::{Error, Reason, v1::ErrorCode};

/// How often the driver lets a launch through to see whether capacity is back.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// Leaves enough of an error's 1,024 bytes to say how much was left out.
const MAX_MESSAGE_BYTES: usize = 960;

/// Sums up the refusals. Their order makes no difference, so machines with one cause get one message.
pub(super) fn error(refusals: &[Refusal]) -> Error {
    let errors = || refusals.iter().map(|refusal| &refusal.error);
    // While any choice may get capacity by itself, nobody has to act.
    let capacity_errors = errors().filter(|error| error.is_capacity_error());
    let Some(leading) =
        capacity_errors.min_by_key(|it| (it.code() != ErrorCode::Transient, it.reason()))
    else {
        let no_candidate = || Error::invalid("choices", "there is no candidate to choose from");
        return errors().next().cloned().unwrap_or_else(no_candidate);
    };
    let remedy = if leading.code() == ErrorCode::Transient {
        "Retry later, or allow more instance types, zones or markets."
    } else {
        "Raise the quota or free what is full, or allow more instance types, subnets or markets."
    };
    let reason = leading.kind().unwrap_or(Reason::InsufficientCapacity);
    let mut error = Error::new(reason, message(refusals)).with_field("choices").with_remedy(remedy);
    if let Some(said) = leading.cloud() {
        error = error.with_cloud(said.clone());
    }
    if errors().any(Error::is_retryable) {
        error.with_retry_after(RETRY_AFTER)
    } else {
        error.permanent()
    }
}

/// As in `no choice has capacity: spot m5.large in us-east-1a, us-east-1b (InsufficientSpotCapacity); ...`
fn message(refusals: &[Refusal]) -> String {
    let mut zones_by_cause: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for Refusal { choice, error } in refusals {
        let cause = (&choice.instance_type, &choice.market, error.reason());
        zones_by_cause.entry(cause).or_default().insert(&choice.zone);
    }
    let mut message = "no choice has capacity:".to_owned();
    for (shown, ((instance_type, market, reason), zones)) in zones_by_cause.iter().enumerate() {
        let separator = if shown == 0 { "" } else { ";" };
        let zones = Vec::from_iter(zones.iter().copied()).join(", ");
        let part = format!("{separator} {market} {instance_type} in {zones} ({reason})");
        if message.len() + part.len() > MAX_MESSAGE_BYTES {
            return format!("{message}{separator} and {} more", zones_by_cause.len() - shown);
        }
        message += &part;
    }
    message
}
