//! The failure of a machine that has no choice left to try.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{RefusedChoice, Retry};
use crate::{Error, Reason, v1::ErrorCode};

/// How often the driver lets a create through to see whether capacity is back.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// An error's message has 1,024 bytes, and must also say how much was left out.
const MAX_MESSAGE_BYTES: usize = 960;

/// Sums up the refusals. Their order makes no difference, so machines with one cause get one message.
pub(super) fn error(refusals: &[RefusedChoice]) -> Error {
    // While any choice may get capacity by itself, nobody has to act.
    let leading = refusals
        .iter()
        .map(|refusal| &refusal.reason)
        .min_by_key(|reason| (!passes_by_itself(reason), *reason));
    let Some(reason) = leading else {
        return Error::invalid("choices", "there is no candidate to choose from");
    };
    let (code, remedy) = if passes_by_itself(reason) {
        (ErrorCode::Transient, "Retry later, or allow more instance types, zones or markets.")
    } else {
        (
            ErrorCode::FailedDependency,
            "Raise the quota or free what is full, or allow more instance types, subnets or markets.",
        )
    };
    let error =
        Error::custom(code, reason, message(refusals)).with_field("choices").with_remedy(remedy);
    if refusals.iter().any(|refusal| refusal.retry == Retry::Retryable) {
        error.with_retry_after(RETRY_AFTER)
    } else {
        error
    }
}

fn passes_by_itself(reason: &str) -> bool {
    Reason::parse(reason).is_some_and(|reason| reason.entry().code == ErrorCode::Transient)
}

/// As in `no choice has room: spot m5.large in us-east-1a, us-east-1b (InsufficientSpotCapacity); ...`
fn message(refusals: &[RefusedChoice]) -> String {
    let mut zones_by_cause: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for RefusedChoice { instance_type, market, reason, zone, .. } in refusals {
        zones_by_cause.entry((instance_type, market, reason)).or_default().insert(zone);
    }
    let mut message = "no choice has room:".to_owned();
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
