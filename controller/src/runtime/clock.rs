//! The time of day, which tests can tie to tokio's paused clock.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// It read `epoch` at `started`, and has moved with tokio's clock since.
    Tokio {
        epoch: Timestamp,
        started: Instant,
    },
}

impl Clock {
    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Tokio { epoch, started } => after(epoch, started.elapsed()),
        }
    }

    /// Zero if `earlier` is still to come, as when another writer's clock was ahead.
    pub fn since(self, earlier: Timestamp) -> Duration {
        between(earlier, self.now())
    }
}

/// Zero if `later` is not later.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// A stored time can be anything, so the sum stops at the last time there is.
pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Kubernetes stores times without their fraction.
pub fn in_whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
