//! The controller's time of day, which no jump of the host's clock affects.
//!
//! Timeouts are measured from times that are stored in objects, by the API server or by an earlier
//! leader. So the clock counts monotonic time, and is set by the one clock that all leaders share: the
//! API server's, which each of its answers shows in the `Date` header.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

/// The `Date` header drops the fraction of a second.
const DATE_PRECISION: Duration = Duration::from_secs(1);
/// A clock that is behind gains one second in this many, so a timeout ends at most a tenth early.
const CATCH_UP_DIVISOR: u32 = 10;
/// A clock that is further behind, as after the host was suspended, would need half a day or more to
/// catch up. It is set at once, which has the same effect as a restart after that much downtime.
const MAX_LAG: Duration = Duration::from_hours(1);
const MIN_LOGGED_CORRECTION: Duration = Duration::from_secs(30);

/// Clones share the time.
#[derive(Clone, Debug)]
pub struct Clock(Arc<Mutex<Reading>>);

#[derive(Debug)]
struct Reading {
    time: Timestamp,
    taken_at: Instant,
    is_synchronized: bool,
}

impl Clock {
    /// `time` is used only until the API server first answers.
    pub fn starting_at(time: Timestamp) -> Self {
        let reading = Reading { time, taken_at: Instant::now(), is_synchronized: false };
        Self(Arc::new(Mutex::new(reading)))
    }

    pub fn now(&self) -> Timestamp {
        let reading = self.0.lock();
        after(reading.time, reading.taken_at.elapsed())
    }

    /// The time since `earlier`, or zero if that is in the future.
    pub fn since(&self, earlier: Timestamp) -> Duration {
        between(earlier, self.now())
    }

    /// Corrects the clock by the `Date` of an answer that has just arrived, after `round_trip`.
    ///
    /// It goes back at once, since that only delays timeouts, and since whatever the API server stamps
    /// from now on would otherwise look old. It goes forward gradually.
    pub(super) fn synchronize(&self, date: Timestamp, round_trip: Duration) {
        let mut reading = self.0.lock();
        let taken_at = Instant::now();
        let elapsed = taken_at - reading.taken_at;
        let now = after(reading.time, elapsed);
        let mut time = now.clamp(date, after(date, DATE_PRECISION + round_trip));
        if reading.is_synchronized && between(now, time) <= MAX_LAG {
            time = time.min(after(now, elapsed / CATCH_UP_DIVISOR));
        }
        if time.duration_since(now).unsigned_abs() >= MIN_LOGGED_CORRECTION {
            warn!(from = %now, to = %time, "the API server's clock differs, and is the one in use");
        }
        *reading = Reading { time, taken_at, is_synchronized: true };
    }
}

/// The time from `earlier` to `later`, or zero if they are in the other order.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// Adds `wait` to `time`. The sum saturates, since a stored time can be anything.
pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Drops the fraction of a second, as Kubernetes does when it stores a time.
pub fn in_whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
