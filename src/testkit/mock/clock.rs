//! Wall time that follows tokio's clock.

use std::time::{Duration, SystemTime};

use aws_smithy_async::time::TimeSource;
use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    epoch: Timestamp,
    start: Instant,
}

impl Clock {
    pub fn starting_at(epoch: Timestamp) -> Self {
        Self { epoch, start: Instant::now() }
    }

    pub fn timestamp(&self) -> Timestamp {
        after(self.epoch, self.start.elapsed())
    }
}

impl TimeSource for Clock {
    fn now(&self) -> SystemTime {
        self.timestamp().into()
    }
}

/// Saturates, since durations come from the control API.
pub(super) fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}
