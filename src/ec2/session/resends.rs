//! The few, short pauses between the sends of one request.
//!
//! The SDK's own retries are off. They would repeat a launch after a capacity error, which uses up the
//! rate limit, and would hide whether an earlier send got an answer.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use crate::{Error, classify};

/// The resends that one request has left, and the error of its latest send.
pub(crate) struct Resends {
    pauses: ExponentialBackoff,
    deadline: Instant,
    last: Option<Error>,
}

impl Resends {
    pub fn until(deadline: Instant) -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_times(3)
            .with_jitter()
            .build();
        Self { pauses, deadline, last: None }
    }

    /// Allows no resend after `deadline`, if that is sooner than the one it had.
    pub fn end_by(&mut self, deadline: Instant) {
        self.deadline = self.deadline.min(deadline);
    }

    pub fn has_failed(&self) -> bool {
        self.last.is_some()
    }

    /// Whether a send so far may have changed something.
    fn outcome_unknown(&self) -> bool {
        self.last.as_ref().is_some_and(Error::outcome_unknown)
    }

    /// Pauses before another send if `error` is transient. Otherwise returns the call's error.
    pub async fn after(&mut self, error: Error) -> Result<(), Error> {
        let is_transient = classify::worth_resending(&error);
        self.after_if(is_transient, error).await
    }

    /// As [`after`](Self::after), where the caller decides whether the error is transient.
    pub async fn after_if(&mut self, is_transient: bool, error: Error) -> Result<(), Error> {
        let error = error.with_outcome_unknown(self.outcome_unknown());
        match self.pauses.next() {
            Some(pause) if is_transient && Instant::now() + pause < self.deadline => {
                self.last = Some(error);
                sleep(pause).await;
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// The error for a call that ran out of time. An earlier send's fault says more than `timeout`.
    pub fn cut_short(&self, timeout: Error) -> Error {
        let unknown = timeout.outcome_unknown();
        self.last.clone().unwrap_or(timeout).with_outcome_unknown(unknown)
    }
}
