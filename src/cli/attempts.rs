//! Retries a call after short-lived faults, until the command's time is up.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::output::Output;
use crate::{Error, Reason, client::Client, v1::ErrorCode};

/// The faults that are retried. Others, such as a capacity error, last long enough that a person
/// would rather be told at once.
const SHORT_LIVED: [Reason; 8] = [
    Reason::Throttled,
    Reason::RateLimited,
    Reason::Overloaded,
    Reason::ShuttingDown,
    Reason::LaunchUnsettled,
    Reason::LaunchTooLate,
    Reason::VmNotVisible,
    Reason::WaitTimedOut,
];
/// With less time than this, a call could only replace the real cause with a time-out.
const SHORTEST_CALL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Attempts<'a> {
    client: Client,
    output: &'a Output,
    deadline: Instant,
    pause: Duration,
    /// An earlier call of this command changed something, or may have.
    changed: bool,
}

impl<'a> Attempts<'a> {
    pub fn new(client: Client, timeout: Duration, output: &'a Output) -> Self {
        let deadline = Instant::now() + timeout;
        Self { client, output, deadline, pause: Duration::ZERO, changed: false }
    }

    /// A client whose calls end by the command's deadline.
    pub fn client(&self) -> Client {
        self.client.clone().with_timeout(self.time_left())
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// For work that has waited its turn. A call with no time would fail with an unknown outcome.
    pub fn check_time_left(&self) -> Result<(), Error> {
        if self.time_left().is_zero() {
            let message = "the command's time ran out before it came to this VM";
            return Err(Error::new(Reason::DeadlineExceeded, message)
                .with_remedy("Repeat the command, or give it a longer --timeout."));
        }
        Ok(())
    }

    pub fn record_change(&mut self) {
        self.changed = true;
    }

    /// Makes a call, and retries it unchanged.
    pub async fn repeat<T>(
        &mut self,
        call: impl AsyncFn(Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            match call(self.client()).await {
                Ok(answer) => {
                    self.pause = Duration::ZERO;
                    return Ok(answer);
                }
                Err(error) => self.wait_before_retry(error).await?,
            }
        }
    }

    /// Waits until the next attempt is due, or gives the error back if there is to be none.
    pub async fn wait_before_retry(&mut self, error: Error) -> Result<(), Error> {
        self.changed |= error.outcome_unknown();
        // A VM that has died is reported at once, whoever is to blame.
        if error.is_state_reason() || error.is(Reason::VmTerminated) {
            return Err(error);
        }
        let is_short_lived = SHORT_LIVED.iter().any(|&reason| error.is(reason))
            || error.outcome_unknown()
            || (self.changed && error.is(Reason::DriverUnreachable));
        let may_retry = is_short_lived && error.code() == ErrorCode::Transient;
        let backoff = (self.pause * 2).clamp(Duration::from_millis(100), LONGEST_PAUSE);
        let pause = match error.retry_after().map(|asked| asked.max(backoff)) {
            Some(pause) if may_retry && pause < self.time_left().saturating_sub(SHORTEST_CALL) => {
                pause
            }
            // Even if the last call was refused, an earlier one may have changed something.
            _ => return Err(error.with_outcome_unknown(self.changed)),
        };
        if self.output.is_new(&format!("retry after {}", error.reason())) {
            self.output.note(&format!("trying again after {error}"));
        }
        self.pause = pause.min(LONGEST_PAUSE);
        sleep(pause).await;
        Ok(())
    }
}
