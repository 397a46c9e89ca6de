//! The rule for which choice a machine creates with next.

mod used_up;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Retry;
use crate::{
    Error,
    v1::{self, ErrorCode},
};

/// A round ends after this many refusals, which bounds the stored status. The next round gets
/// further, since the driver then lists those choices as refused.
const MAX_REFUSALS: usize = 64;

/// What a machine stores about its choices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChoiceStatus {
    /// The choice that creates are sent with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<StoredChoice>,
    /// The choices that had no capacity in this round. A round ends when none is left to try.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<RefusedChoice>,
}

/// One way to fill in a spec, as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StoredChoice {
    /// The image's id.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// The instance type.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub instance_type: String,
    /// The subnet's id.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subnet: String,
    /// The ids of the security groups that are added to the spec's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<String>,
    /// The market, such as `spot`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub market: String,
    /// The subnet's zone.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub zone: String,
}

/// A choice that had no capacity. Its image and groups are left out, since capacity does not depend on them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RefusedChoice {
    /// The instance type.
    pub instance_type: String,
    /// The subnet's id.
    pub subnet: String,
    /// The subnet's zone.
    pub zone: String,
    /// The market.
    pub market: String,
    /// What it met, such as `InsufficientCapacity`.
    pub reason: String,
    /// Whether that can pass with nobody acting.
    pub retry: Retry,
}

/// What follows from [`next_choice`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NextChoice {
    /// Store this before any create is sent.
    pub status: ChoiceStatus,
    /// The choice to create with now, or else the failure to report and to wait on.
    pub create_with: Result<v1::Choice, Error>,
}

/// Says which choice to create with.
///
/// Call it with no `failure` before each attempt, and again with the failure of each create until it
/// gives an error.
///
/// - The stored choice is kept while the outcome of its create is unknown.
/// - After a definite capacity error it moves on: to the zone with the fewest of the pool's other
///   machines, by `machines_by_zone`, and there to the first of the `candidates`.
/// - Any other failure is returned, since another choice would not cure it.
/// - When no choice is left, the error says what each one met, and the next attempt starts afresh.
///
/// Another choice is another spec, so each create has to carry `last_create_time`. Make the choice a
/// part of the `spec` in [`CreateStarted`](super::Observation::CreateStarted), and the status sees to that.
///
/// `candidates` is ResolveSpec's answer. It is read only where [`needs_candidates`] says so.
pub fn next_choice(
    stored: &ChoiceStatus,
    failure: Option<&Error>,
    candidates: &[v1::Candidate],
    machines_by_zone: &BTreeMap<String, u32>,
) -> NextChoice {
    let mut status = stored.clone();
    let create_with = match (stored.current.clone().map(v1::Choice::from), failure) {
        (Some(current), None) => Ok(current),
        (None, None) => status.choose(candidates, machines_by_zone),
        (Some(current), Some(failure))
            if needs_candidates(stored, Some(failure)) && !candidates.is_empty() =>
        {
            if failure.is_capacity_error() {
                status.refused.push(RefusedChoice::new(&current, failure));
                status.choose(candidates, machines_by_zone)
            } else {
                // Or a machine whose image or subnet has been replaced would ask for it for ever.
                if !candidates.iter().any(|candidate| candidate.choice.as_ref() == Some(&current)) {
                    status.current = None;
                }
                Err(failure.clone())
            }
        }
        (_, Some(failure)) => Err(failure.clone()),
    };
    NextChoice { status, create_with }
}

/// Whether [`next_choice`] would read the candidates. If they cannot be had after a failure, give it
/// none, and it keeps the stored choice.
pub fn needs_candidates(stored: &ChoiceStatus, failure: Option<&Error>) -> bool {
    let Some(failure) = failure else { return stored.current.is_none() };
    let blames_the_spec =
        matches!(failure.code(), ErrorCode::InvalidParameter | ErrorCode::FailedDependency);
    !failure.outcome_unknown() && (failure.is_capacity_error() || blames_the_spec)
}

impl ChoiceStatus {
    /// Makes the best candidate that is still open the current choice.
    fn choose(
        &mut self,
        candidates: &[v1::Candidate],
        machines_by_zone: &BTreeMap<String, u32>,
    ) -> Result<v1::Choice, Error> {
        let untried: Vec<(&v1::Choice, Option<Error>)> = candidates
            .iter()
            .filter_map(|candidate| {
                Some((
                    candidate.choice.as_ref()?,
                    candidate.recent_refusal.clone().map(Error::from),
                ))
            })
            .filter(|(choice, _)| !self.refused.iter().any(|refused| refused.is_of(choice)))
            .collect();

        // The driver would answer any other recent refusal from memory, so asking is no use.
        let open = untried
            .iter()
            .filter(|(_, refusal)| refusal.as_ref().is_none_or(Error::is_due_for_recheck));
        let best = open.min_by_key(|(choice, refusal)| {
            (refusal.is_some(), machines_by_zone.get(&choice.zone).copied().unwrap_or_default())
        });
        if self.refused.len() < MAX_REFUSALS
            && let Some(&(choice, _)) = best
        {
            self.current = Some(choice.clone().into());
            return Ok(choice.clone());
        }

        let mut refusals = std::mem::take(self).refused;
        refusals.extend(
            untried.iter().filter_map(|(choice, refusal)| {
                Some(RefusedChoice::new(choice, refusal.as_ref()?))
            }),
        );
        Err(used_up::error(&refusals))
    }
}

impl RefusedChoice {
    fn new(choice: &v1::Choice, refusal: &Error) -> Self {
        Self {
            instance_type: choice.instance_type.clone(),
            subnet: choice.subnet.clone(),
            zone: choice.zone.clone(),
            market: choice.market.clone(),
            reason: refusal.reason().to_owned(),
            retry: if refusal.is_retryable() { Retry::Retryable } else { Retry::Permanent },
        }
    }

    fn is_of(&self, choice: &v1::Choice) -> bool {
        (&self.instance_type, &self.subnet, &self.market)
            == (&choice.instance_type, &choice.subnet, &choice.market)
    }
}

impl From<v1::Choice> for StoredChoice {
    fn from(choice: v1::Choice) -> Self {
        let v1::Choice { image, instance_type, subnet, security_groups, market, zone } = choice;
        Self { image, instance_type, subnet, security_groups, market, zone }
    }
}

impl From<StoredChoice> for v1::Choice {
    fn from(stored: StoredChoice) -> Self {
        let StoredChoice { image, instance_type, subnet, security_groups, market, zone } = stored;
        Self { image, instance_type, subnet, security_groups, market, zone }
    }
}
