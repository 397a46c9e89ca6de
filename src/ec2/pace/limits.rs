//! The size and refill rate of each of EC2's token buckets.

use std::{fmt, str::FromStr, sync::Arc};

use crate::ec2::action::{Action, Service};

/// What one of EC2's buckets counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ec2) enum Meter {
    Requests(Action),
    /// Each instance in a launch takes a token, beside the one for the request.
    LaunchedInstances,
    /// Each instance in a termination takes a token, beside the one for the request.
    TerminatedInstances,
    /// Look-ups with no filter and no paging have a smaller bucket than the others.
    UnfilteredDescribes,
}

impl From<Action> for Meter {
    fn from(action: Action) -> Self {
        Self::Requests(action)
    }
}

impl fmt::Display for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Requests(action) => action.name(),
            Self::LaunchedInstances => "LaunchedInstances",
            Self::TerminatedInstances => "TerminatedInstances",
            Self::UnfilteredDescribes => "UnfilteredDescribes",
        })
    }
}

/// EC2's published figures, for every bucket that the driver draws on.
fn published() -> impl Iterator<Item = RateLimit> {
    let of_actions = Action::ALL.iter().filter_map(|&action| match action.service() {
        Service::Ec2(burst, refill) | Service::Ssm(burst, refill) => {
            Some(RateLimit { meter: action.into(), burst, refill })
        }
        Service::Sts => None,
    });
    of_actions.chain([
        RateLimit { meter: Meter::LaunchedInstances, burst: 1000, refill: 2.0 },
        RateLimit { meter: Meter::TerminatedInstances, burst: 1000, refill: 20.0 },
        RateLimit { meter: Meter::UnfilteredDescribes, burst: 50, refill: 10.0 },
    ])
}

/// One bucket's limit, written `ACTION=BURST/REFILL`, with the refill in calls a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub(super) meter: Meter,
    pub(super) burst: u32,
    pub(super) refill: f64,
}

impl RateLimit {
    /// The part of the limit that all of an account's background polls may use together.
    pub(super) fn share_for_polls(self) -> Self {
        Self { burst: self.burst.div_ceil(2), refill: self.refill / 2.0, ..self }
    }
}

impl FromStr for RateLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "expected ACTION=BURST/REFILL, such as RunInstances=5/2";
        let (action, figures) = text.split_once('=').ok_or(form)?;
        let (burst, refill) = figures.split_once('/').ok_or(form)?;

        let meters = || published().map(|limit| limit.meter);
        let meter = meters().find(|meter| meter.to_string() == action.trim()).ok_or_else(|| {
            let names: Vec<_> = meters().map(|meter| meter.to_string()).collect();
            format!("ACTION is one of {}", names.join(", "))
        })?;
        let burst = burst.trim().parse().ok().filter(|burst| *burst >= 1);
        let refill = refill.trim().parse().ok().filter(|refill| (0.001..=1e6).contains(refill));
        Ok(Self {
            meter,
            burst: burst.ok_or("BURST is a whole number, 1 or more")?,
            refill: refill.ok_or("REFILL is a number of calls a second, from 0.001 to 1000000")?,
        })
    }
}

/// The limits of all buckets. The default is EC2's published figures.
#[derive(Clone, Debug)]
pub struct RateLimits(Arc<[RateLimit]>);

impl Default for RateLimits {
    fn default() -> Self {
        Self(published().collect())
    }
}

impl RateLimits {
    /// No pacing at all.
    pub fn none() -> Self {
        Self(Arc::default())
    }

    /// These limits, with `limit` in place of the one for the same bucket.
    pub fn with(self, limit: RateLimit) -> Self {
        Self(self.iter().filter(|other| other.meter != limit.meter).chain([limit]).collect())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = RateLimit> {
        self.0.iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_replaces_the_published_one() {
        let meter = Action::RunInstances.into();
        let limits = RateLimits::default().with("RunInstances=50/0.5".parse().unwrap());
        let launches: Vec<_> = limits.iter().filter(|limit| limit.meter == meter).collect();
        assert_eq!(launches, [RateLimit { meter, burst: 50, refill: 0.5 }]);
    }

    #[test]
    fn a_bad_limit_names_its_bad_part() {
        for (text, part) in [
            ("RunInstances", "expected"),
            ("RunInstance=5/2", "ACTION is"),
            ("AssumeRole=5/2", "ACTION is"),
            ("RunInstances=0/2", "BURST is"),
            ("RunInstances=5/0", "REFILL is"),
            ("RunInstances=5/NaN", "REFILL is"),
            ("RunInstances=5/inf", "REFILL is"),
        ] {
            assert!(text.parse::<RateLimit>().unwrap_err().starts_with(part), "{text}");
        }
    }
}
