//! What a request's `last_create_time` says about a VM that EC2 may still hide.
//!
//! The time names a create of the caller's. If this driver answered that create, its ledger already
//! has all that came of it, and what is left in doubt is the create that one named in turn. Otherwise
//! another driver may have launched a VM then, and the name has to wait for a visibility window.
//!
//! The caller read the time off its own clock, which may be wrong. Taking a create for older than it
//! is could double its VM, while taking it for newer only makes the caller wait. So the driver reads
//! the time by the slowest clock that it knows: EC2's, its own host's (a sidecar's caller shares
//! that), and the caller's if the request has a `start_time`.

use std::{num::NonZeroUsize, time::SystemTime};

use lru::LruCache;
use parking_lot::Mutex;
use prost_types::Timestamp;
use tokio::time::Instant;

use super::{
    ledger::{self, Entry, Key},
    memory::CreateTimes,
};
use crate::{
    Error,
    driver::{Driver, first_seen::FirstSeen, scope::Scope},
    ec2::ClockReading,
};

const MAX_CREATES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
/// A caller whose time has moved on this often, while its creates were held back, would wait for ever.
const MAX_MOVES: u8 = 3;

/// The times that a request has from its caller's clock.
#[derive(Default)]
pub(in crate::driver) struct CallerTimes {
    start: Option<SystemTime>,
    clock: Option<ClockReading>,
    /// Starts as `last_create_time`, and moves back if this driver knows that create.
    in_doubt: Mutex<Option<SystemTime>>,
}

impl CallerTimes {
    pub fn new(start: Option<Timestamp>, last_create: Option<Timestamp>) -> Result<Self, Error> {
        let time = |field: &str, time: Option<Timestamp>| {
            let invalid = |_| Error::invalid(field, "is not a time");
            time.map(SystemTime::try_from).transpose().map_err(invalid)
        };
        let start = time("start_time", start)?;
        let in_doubt = Mutex::new(time("last_create_time", last_create)?);
        Ok(Self { start, clock: start.map(ClockReading::taken_now), in_doubt })
    }

    /// This call, if it is a create that a later one can name.
    pub(super) fn as_create(&self) -> Option<CreateTimes> {
        let earlier = *self.in_doubt.lock();
        self.start
            .filter(|&start| Some(start) != earlier)
            .map(|start| CreateTimes { start, earlier })
    }
}

/// What the driver remembers of its callers' creates. Forgetting any of it only makes a wait longer.
pub(in crate::driver) struct CallersCreates {
    /// For each create that has ended here, by name and start, the earlier one that is in doubt.
    answered: Mutex<LruCache<(Key, SystemTime), Option<SystemTime>>>,
    first_heard: FirstSeen<(Key, SystemTime)>,
    /// For each name that is held back, the time that holds it, and how often that has moved on.
    held_back: Mutex<LruCache<Key, (SystemTime, u8)>>,
}

impl Default for CallersCreates {
    fn default() -> Self {
        Self {
            answered: Mutex::new(LruCache::sparse(MAX_CREATES)),
            first_heard: FirstSeen::default(),
            held_back: Mutex::new(LruCache::sparse(MAX_CREATES)),
        }
    }
}

/// Records a create as answered when it is dropped. Until then the create may yet launch a VM, and a
/// later call that names it must not take the ledger for complete.
pub(in crate::driver) struct Answering<'a> {
    creates: &'a CallersCreates,
    key: Key,
    times: &'a CallerTimes,
}

impl Drop for Answering<'_> {
    fn drop(&mut self) {
        if let Some(CreateTimes { start, earlier }) = self.times.as_create() {
            self.creates.answered.lock().put((Key::clone(&self.key), start), earlier);
        }
    }
}

/// A create of the caller's whose visibility window is still open.
pub(super) struct RecentCreate {
    /// The latest that it can have begun, by EC2's clock.
    pub began: SystemTime,
    pub window_ends: Instant,
}

impl CallersCreates {
    /// Call this when a create begins.
    pub fn begin<'a>(&'a self, scope: &Scope, name: &str, times: &'a CallerTimes) -> Answering<'a> {
        self.recognise(scope, name, times);
        Answering { creates: self, key: ledger::key(scope, name), times }
    }

    /// Passes over the caller's last create, if this process has answered it.
    pub fn recognise(&self, scope: &Scope, name: &str, times: &CallerTimes) {
        let mut in_doubt = times.in_doubt.lock();
        if let Some(time) = *in_doubt
            && let Some(&earlier) = self.answered.lock().get(&(ledger::key(scope, name), time))
        {
            *in_doubt = earlier;
        }
    }

    /// Call this for a create that nothing holds back.
    pub fn note_progress(&self, scope: &Scope, name: &str) {
        self.held_back.lock().pop(&ledger::key(scope, name));
    }

    /// Call this for a create that its `last_create_time` holds back. Fails if it always would.
    pub fn check_progress(
        &self,
        scope: &Scope,
        name: &str,
        times: &CallerTimes,
    ) -> Result<(), Error> {
        let Some(time) = *times.in_doubt.lock() else { return Ok(()) };
        let mut held_back = self.held_back.lock();
        let (earlier, moves) = held_back.get_or_insert_mut(ledger::key(scope, name), || (time, 0));
        *moves = if time > *earlier { moves.saturating_add(1) } else { 0 };
        *earlier = time;

        let problem = if times.start == Some(time) {
            "is this very call's start_time, so the call would wait for itself"
        } else if *moves >= MAX_MOVES {
            "moves on with each call, and names no start_time that this driver has seen"
        } else {
            return Ok(());
        };
        let remedy = "Send each create's own start as start_time. As last_create_time send that of the previous create or, if your calls go to several drivers, that of the latest which did not definitely fail.";
        Err(Error::invalid("last_create_time", problem).with_remedy(remedy))
    }
}

/// Passes over the caller's last create, if it is the one whose launch the name's entry holds. That
/// is how a driver recognises a create from before its restart.
pub(super) fn recognise_launch(entry: &Entry, times: &CallerTimes) {
    let mut in_doubt = times.in_doubt.lock();
    if let Some(create) = entry.read(|memory| memory.latest()?.create)
        && *in_doubt == Some(create.start)
    {
        *in_doubt = create.earlier;
    }
}

impl Driver {
    /// The caller's create of `vm` that is in doubt, unless its window had ended when a look-up began
    /// at `asked`.
    ///
    /// Call this after the look-up, whose reply may be the first to show EC2's clock.
    pub(super) fn recent_create(
        &self,
        scope: &Scope,
        vm: &str,
        times: &CallerTimes,
        asked: Instant,
    ) -> Option<RecentCreate> {
        let time = (*times.in_doubt.lock())?;
        let clocks = self.clients.clocks();
        let callers_lag = times.clock.map(|clock| clocks.lag_of(clock));
        let lag = clocks.lag_of(clocks.host()).max(callers_lag.unwrap_or_default());
        let began = time.checked_add(lag).unwrap_or(time);
        let age = self.ec2_time_at(asked).duration_since(began).unwrap_or_default();
        let by_the_clocks = asked + self.window.0.checked_sub(age)?;

        // Whatever the clocks say, the create began before this driver first heard of it. That ends
        // the window of a time in the future, which would otherwise stay open until then.
        let heard = self.callers_creates.first_heard.see((ledger::key(scope, vm), time), asked);
        let window_ends = by_the_clocks.min(heard + self.window.0);
        (window_ends > asked).then_some(RecentCreate { began, window_ends })
    }
}
