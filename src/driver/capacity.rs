//! Remembers EC2's recent capacity errors: no capacity, a quota, a full subnet, a low spot price.
//!
//! A refused launch costs as much of the account's rate limit as one that succeeds. If each machine
//! of a large pool had to get each error for itself, most of the limit would go on refusals.
//!
//! The exactly-once rules do not depend on this. Answering from memory sends nothing to EC2, and
//! losing the memory costs a few requests.

mod needs;

use std::{num::NonZeroUsize, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{first_seen::FirstSeen, scope::Scope};
use crate::{Error, Reason, ec2::Instance, v1::Vm};
use needs::Limit;
pub(super) use needs::{Demand, Needs};

const REMEMBER_FOR: Duration = Duration::from_secs(180);
const RECHECK_EVERY: Duration = Duration::from_secs(30);
const MAX_ERRORS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub(super) struct CapacityErrors {
    known: Mutex<LruCache<Limit, CapacityError>>,
    new_error: Notify,
    /// The VMs that EC2 has taken back. Each counts once, although EC2 shows it for an hour.
    reclaimed: FirstSeen<String>,
}

struct CapacityError {
    refusal: Error,
    /// The error applies to VMs of at least this size. Under a quota, a smaller one may still fit.
    vcpus: u32,
    recheck_at: Instant,
    forget_at: Instant,
}

/// What the remembered errors say about a launch.
enum Answer {
    NothingKnown,
    Refused(Error),
    /// Send it despite an error, to see whether capacity is back.
    Recheck,
}

impl Default for CapacityErrors {
    fn default() -> Self {
        Self {
            known: Mutex::new(LruCache::sparse(MAX_ERRORS)),
            new_error: Notify::new(),
            reclaimed: FirstSeen::default(),
        }
    }
}

impl CapacityError {
    fn blocks(&self, needs: &Needs) -> bool {
        Instant::now() < self.forget_at && needs.vcpus >= self.vcpus
    }
}

impl CapacityErrors {
    /// Remembers EC2's refusal of a launch, if it is a capacity error.
    pub fn refused(&self, needs: &Needs, refusal: &Error) {
        let Some(limit) = needs.reached_by(refusal) else { return };
        let (now, mut known) = (Instant::now(), self.known.lock());
        let earlier = known.peek(&limit).filter(|earlier| earlier.blocks(needs));
        let is_news = earlier.is_none();
        let refused_vcpus = if limit.is_quota() { needs.vcpus } else { 0 };
        let error = CapacityError {
            refusal: refusal.clone().with_metadata("remembered", "true"),
            vcpus: earlier.map_or(refused_vcpus, |earlier| earlier.vcpus),
            recheck_at: now + RECHECK_EVERY,
            forget_at: now + REMEMBER_FOR,
        };
        known.put(limit, error);
        // Each member of a batch reports its refusal, and each signal wakes every waiting launch.
        if is_news {
            self.new_error.notify_waiters();
        }
    }

    /// Counts a VM that EC2 has ended for lack of capacity as a capacity error.
    pub fn saw(&self, scope: &Scope, instance: &Instance) {
        let cause = instance.state_reason.as_ref();
        if cause.is_some_and(|cause| cause.is_capacity_error() || cause.is(Reason::SpotInterrupted))
        {
            self.reclaimed(scope, &instance.vm);
        }
    }

    /// EC2 has taken `vm` back, or is about to. Its replacement should go elsewhere if it can.
    pub fn reclaimed(&self, scope: &Scope, vm: &Vm) {
        if self.reclaimed.get(&vm.instance_id).is_some() {
            return;
        }
        let now = Instant::now();
        self.reclaimed.see(vm.instance_id.clone(), now);
        let reason = match vm.market.as_str() {
            "spot" => Reason::InsufficientSpotCapacity,
            _ => Reason::InsufficientCapacity,
        };
        let error = CapacityError {
            refusal: Error::new(reason, "EC2 has just taken back a VM of this type in this zone"),
            vcpus: 0,
            // No launch has been refused, so a VM that has no other choice may try at once.
            recheck_at: now,
            forget_at: now + REMEMBER_FOR,
        };
        self.known.lock().put(Limit::reclaimed(scope, vm), error);
    }

    /// EC2 accepted a launch, so the errors that would have blocked it no longer apply.
    pub fn launched(&self, needs: &Needs) {
        let mut known = self.known.lock();
        for limit in needs.limits() {
            if known.peek(limit).is_some_and(|error| error.blocks(needs)) {
                known.pop(limit);
            }
        }
    }

    /// The remembered error that a launch would get, if there is one.
    pub fn recent_refusal(&self, needs: &Needs) -> Option<Error> {
        applicable_error(&self.known.lock(), needs).map(|error| error.refusal.clone())
    }

    /// Resolves as soon as a remembered error applies to the launch, which may be at once. Now and then
    /// one launch is let through to see whether capacity is back, and for that one it never resolves.
    pub async fn until_refused(&self, needs: &Needs) -> Error {
        loop {
            // Subscribe before the check, so that an error that arrives between the two is not missed.
            let new_error = self.new_error.notified();
            match self.ask(needs) {
                Answer::NothingKnown => new_error.await,
                Answer::Recheck => std::future::pending().await,
                Answer::Refused(refusal) => return refusal,
            }
        }
    }

    /// If a recheck is due, the caller makes it and the next one is put off.
    fn ask(&self, needs: &Needs) -> Answer {
        let mut known = self.known.lock();
        let Some(error) = applicable_error(&known, needs) else { return Answer::NothingKnown };
        if Instant::now() < error.recheck_at {
            return Answer::Refused(error.refusal.clone());
        }
        for limit in needs.limits() {
            if let Some(error) = known.peek_mut(limit).filter(|it| it.blocks(needs)) {
                error.recheck_at = Instant::now() + RECHECK_EVERY;
            }
        }
        Answer::Recheck
    }
}

/// If several errors apply to a launch, this is the one whose recheck is due last.
fn applicable_error<'a>(
    known: &'a LruCache<Limit, CapacityError>,
    needs: &Needs,
) -> Option<&'a CapacityError> {
    let errors = needs.limits().filter_map(|limit| known.peek(limit));
    errors.filter(|it| it.blocks(needs)).max_by_key(|it| it.recheck_at)
}
