//! How a failure is recorded, repeated, announced, retried and cleared.

use std::time::Duration;

use super::{Event, Failure, Operation, OperationState, Retry, types::TRANSIENT, update::Update};
use crate::{
    ControllerReason::{NodeStartupTimeout, Recovered},
    Error,
    v1::ErrorCode,
};

const MAX_NOTE_BYTES: usize = 1024;
/// The delay after a retryable error that names none.
const DEFAULT_RETRY: Duration = Duration::from_secs(1);

impl Failure {
    fn has_cause_of(&self, other: &Self) -> bool {
        (self.operation, &self.reason, &self.message)
            == (other.operation, &other.reason, &other.message)
    }

    /// Whether it raises a Warning without waiting to see if it passes.
    fn is_urgent(&self) -> bool {
        self.retry == Retry::Permanent || self.calls_for_replacement()
    }

    /// Takes over the history of the failure that this one continues.
    fn continue_from(&mut self, earlier: &Self, uncounted: u32) {
        self.first_seen = earlier.first_seen;
        self.count = earlier.count.saturating_add(uncounted).saturating_add(1);
        self.warned = earlier.warned;
        if self.has_cause_of(earlier) {
            self.died_at_launch |= earlier.died_at_launch;
            // A restarted driver starts the grace period again, and so reports the fault as retryable.
            if earlier.retry == Retry::Permanent && !self.is_transient() {
                self.retry = Retry::Permanent;
            }
        }
    }
}

impl Update<'_> {
    pub(super) fn fail(&mut self, operation: Operation, error: &Error, died_at_launch: bool) {
        self.record(self.first_sight(operation, error, died_at_launch), error.retry_after());
    }

    pub(super) fn fail_again(&mut self, failure: Failure) {
        self.record(Failure { last_seen: self.moment.now, ..failure }, None);
    }

    fn record(&mut self, mut failure: Failure, retry_after: Option<Duration>) {
        let current = self.status.last_failure.take();
        self.link_to_history(&mut failure, current.as_ref());

        let lasted = self.moment.since(failure.first_seen);
        let warns = failure.is_urgent() || lasted >= self.rules.warn_after;
        failure.warned |= warns;
        self.retry_after = Some(self.delay(&failure, retry_after, lasted));

        let verdict = |f: &Failure| (f.retry, f.warned, f.died_at_launch);
        if let Some(current) = current
            && current.has_cause_of(&failure)
            && verdict(&current) == verdict(&failure)
            && self.moment.since(current.last_seen) < self.rules.refresh_interval
        {
            self.uncounted = self.uncounted.saturating_add(1);
            self.status.last_failure = Some(current);
            return;
        }

        self.uncounted = 0;
        if warns {
            self.events.push(Event {
                warning: true,
                reason: failure.reason.clone(),
                action: failure.operation,
                note: note(&failure),
                first_seen: failure.first_seen,
                count: failure.count,
            });
        }
        self.set_failure(failure);
    }

    /// Makes `failure` the current one.
    pub(super) fn set_failure(&mut self, failure: Failure) {
        let description = format!("{}: {}", failure.reason, failure.message);
        let code = Some(failure.code.clone());
        self.set_operation(failure.operation, OperationState::Failed, code, &description);
        self.status.last_failure = Some(failure);
    }

    pub(super) fn succeed(&mut self, operation: Operation, description: &str) {
        self.clear_failure(operation);
        self.set_operation(operation, OperationState::Successful, None, description);
    }

    /// Clears the current failure. There is a `Recovered` event only if the same operation had failed.
    pub(super) fn clear_failure(&mut self, succeeded: Operation) {
        self.uncounted = 0;
        let cleared = [self.status.interrupted_failure.take(), self.status.last_failure.take()];
        let mut cleared = cleared.into_iter().flatten();
        if let Some(failure) = cleared.find(|f| f.warned && f.operation == succeeded) {
            self.events.push(Event {
                warning: false,
                reason: Recovered.to_string(),
                action: succeeded,
                note: format!("Recovered from {}", failure.reason),
                first_seen: self.moment.now,
                count: 1,
            });
        }
    }

    fn first_sight(&self, operation: Operation, error: &Error, died_at_launch: bool) -> Failure {
        let is_timeout = error.reason() == NodeStartupTimeout;
        let finding = if is_timeout { self.status.finding.as_ref() } else { None };
        let cloud = error.cloud().cloned().unwrap_or_default();
        Failure {
            operation,
            code: code_name(error.code()).to_owned(),
            retry: if error.is_retryable() { Retry::Retryable } else { Retry::Permanent },
            reason: error.reason().to_owned(),
            finding: finding.map(|finding| finding.reason.clone()).unwrap_or_default(),
            message: error.message().to_owned(),
            remedy: error.remedy().to_owned(),
            field: error.field().to_owned(),
            cloud_code: cloud.code,
            request_id: cloud.request_id,
            first_seen: self.moment.now,
            last_seen: self.moment.now,
            count: 1,
            warned: false,
            died_at_launch,
        }
    }

    fn link_to_history(&mut self, failure: &mut Failure, current: Option<&Failure>) {
        let interrupted = self.status.interrupted_failure.take();
        let Some(current) = current.filter(|f| f.operation == failure.operation) else { return };

        // Two transient causes that alternate must still back off, and warn.
        let both_transient = current.is_transient() && failure.is_transient();
        if current.has_cause_of(failure) || both_transient || current.is_same_node_trouble(failure)
        {
            failure.continue_from(current, self.uncounted);
            self.status.interrupted_failure = interrupted;
        } else if failure.is_transient() {
            // Throttling or a driver's restart does not show that the fault is gone.
            let count = current.count.saturating_add(self.uncounted);
            self.status.interrupted_failure = Some(Failure { count, ..current.clone() });
        } else if let Some(resumed) = interrupted.filter(|f| f.has_cause_of(failure)) {
            failure.continue_from(&resumed, 0);
        }
    }

    /// Waiting as long again as the failure has lasted doubles the delay, and needs no counter.
    fn delay(&self, failure: &Failure, asked: Option<Duration>, lasted: Duration) -> Duration {
        let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        let jitter = |span: u64| (span as f64 * self.moment.jitter.clamp(0.0, 1.0)) as u64;
        // A health check has no call to repeat. It needs a look when its Warning falls due.
        if failure.operation == Operation::HealthCheck && !failure.warned {
            return self.rules.warn_after.saturating_sub(lasted);
        }
        if failure.retry == Retry::Permanent || failure.operation == Operation::HealthCheck {
            let wait = millis(self.rules.permanent_retry);
            return Duration::from_millis(wait - jitter(wait / 10));
        }
        let asked = asked.filter(|asked| !asked.is_zero()).unwrap_or(DEFAULT_RETRY);
        // Stop short of the limit by the jitter's share, so that machines stay spread once they reach it.
        let wait = millis(asked.saturating_add(lasted)).min(millis(self.rules.max_backoff) / 6 * 5);
        Duration::from_millis(wait + jitter(wait / 5)).max(asked)
    }
}

pub(super) fn code_name(code: ErrorCode) -> &'static str {
    match code {
        ErrorCode::Unauthorized => "UNAUTHORIZED",
        ErrorCode::InvalidParameter => "INVALID_PARAMETER",
        ErrorCode::FailedDependency => "FAILED_DEPENDENCY",
        ErrorCode::Transient | ErrorCode::Unspecified => TRANSIENT,
    }
}

/// An event's note. If it is too long the message is cut, not the remedy: the status has both in full.
fn note(failure: &Failure) -> String {
    let cut = |text: &str, limit: usize| text[..text.floor_char_boundary(limit)].to_owned();
    let remedy = match failure.remedy.as_str() {
        "" => String::new(),
        remedy => cut(&format!(". {remedy}"), MAX_NOTE_BYTES / 2),
    };
    let message = format!("{}: {}", failure.code, failure.message.trim_end_matches('.'));
    cut(&message, MAX_NOTE_BYTES - remedy.len()) + &remedy
}
