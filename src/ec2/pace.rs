//! Keeps one account's requests in one region within EC2's rate limits.
//!
//! Each of EC2's token buckets has its own limiter, so reads and deletes never wait behind
//! launches. A request needs a *permit* from its limiter before it is sent.

mod backlog;
mod bucket;
mod limiter;
mod limits;
mod queue;

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::action::Action;
use crate::Error;
use limiter::Limiter;
pub(super) use limits::Meter;
pub use limits::{RateLimit, RateLimits};
pub(super) use queue::Priority;

/// The purpose of a look-up that the driver repeats in the background.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Poll {
    Waiters,
    Watchers,
    Notices,
    Naming,
}

pub(super) struct Pacer {
    limiters: HashMap<Meter, Limiter>,
    /// A poll needs a permit from one of these as well, which caps all polls' share of a bucket.
    poll_shares: HashMap<Meter, Limiter>,
}

impl Pacer {
    pub fn new(limits: &RateLimits) -> Self {
        let polled = [Action::DescribeInstances.into(), Meter::UnfilteredDescribes];
        let limiter = |limit: RateLimit| (limit.meter, Limiter::new(limit));
        let shares = limits.iter().filter(|limit| polled.contains(&limit.meter));
        Self {
            limiters: limits.iter().map(limiter).collect(),
            poll_shares: shares.map(RateLimit::share_for_polls).map(limiter).collect(),
        }
    }

    /// Waits for a permit, or fails at once if it would come after `deadline`.
    pub async fn acquire(
        &self,
        meter: Meter,
        priority: Priority,
        deadline: Instant,
    ) -> Result<(), Error> {
        match self.limiters.get(&meter) {
            Some(limiter) => limiter.acquire(priority, deadline).await,
            None => Ok(()),
        }
    }

    /// As [`acquire`](Self::acquire), but within the polls' share, and behind any waiting caller.
    pub async fn acquire_for_poll(
        &self,
        meter: Meter,
        poll: Poll,
        deadline: Instant,
    ) -> Result<(), Error> {
        if let Some(share) = self.poll_shares.get(&meter) {
            // Each kind of poll is its own group, so many watches cannot delay a waiting create.
            share.acquire(Priority { group: poll as u64, ..Priority::default() }, deadline).await?;
        }
        self.acquire(meter, Priority::POLL, deadline).await
    }

    /// How long a call would wait for a permit.
    pub fn wait(&self, meter: Meter) -> Duration {
        self.limiters.get(&meter).map(Limiter::wait).unwrap_or_default()
    }

    /// Fails if [`acquire`](Self::acquire) would, without taking a permit.
    pub fn admit(&self, meter: Meter, deadline: Instant) -> Result<(), Error> {
        self.limiters.get(&meter).map_or(Ok(()), |limiter| limiter.admit(deadline))
    }

    /// Takes back a permit that was not used.
    pub fn give_back(&self, meter: Meter) {
        self.limiters.get(&meter).inspect(|limiter| limiter.give_back());
    }

    pub fn accepted(&self, action: Action) {
        self.limiters.get(&action.into()).inspect(|limiter| limiter.accepted());
    }

    pub fn throttled(&self, action: Action, sent: Instant) {
        self.limiters.get(&action.into()).inspect(|limiter| limiter.throttled(sent));
    }

    pub fn set_failing(&self, action: Action, group: u64, failing: bool) {
        self.limiters.get(&action.into()).inspect(|limiter| limiter.set_failing(group, failing));
    }

    /// Whether all buckets are full and nobody waits, so that a new pacer would grant no more.
    pub fn is_idle(&self) -> bool {
        self.limiters.values().all(Limiter::is_idle)
    }
}

#[cfg(test)]
mod tests;
