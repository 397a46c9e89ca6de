//! One bucket, and the calls that wait for its tokens.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout_at},
};

use super::{
    backlog::Backlog,
    bucket::Bucket,
    limits::{Meter, RateLimit},
    queue::{Priority, Queue},
};
use crate::{Error, Reason};

const MIN_RETRY_AFTER: Duration = Duration::from_millis(100);

/// Hands out permits. A call is queued only if its permit would come before its deadline, which
/// also bounds the queue.
#[derive(Clone)]
pub(super) struct Limiter(Arc<Mutex<State>>);

struct State {
    meter: Meter,
    bucket: Bucket,
    queue: Queue,
    backlog: Backlog,
    /// Whether a task is handing out permits.
    serving: bool,
}

impl Limiter {
    pub fn new(limit: RateLimit) -> Self {
        Self(Arc::new(Mutex::new(State {
            meter: limit.meter,
            bucket: Bucket::new(limit),
            queue: Queue::new(),
            backlog: Backlog::new(),
            serving: false,
        })))
    }

    /// Waits for a permit, or fails at once if it would come after `deadline`.
    pub async fn acquire(&self, priority: Priority, deadline: Instant) -> Result<(), Error> {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let (waiter, permit) = oneshot::channel();
        {
            let mut state = self.0.lock();
            let wait = state.wait_for(priority);
            // A full bucket shows that the callers with reserved slots did not come back.
            if state.is_idle() {
                state.backlog.clear();
            }
            if state.queue.is_empty() && state.bucket.try_take() {
                return Ok(());
            }
            if wait > time_left {
                return Err(state.refuse(priority, time_left));
            }
            state.queue.join(priority, waiter);
            if !std::mem::replace(&mut state.serving, true) {
                tokio::spawn(self.clone().serve());
            }
        }
        match timeout_at(deadline, permit).await {
            Ok(Ok(())) => Ok(()),
            // The bucket slowed down while this call waited, or other groups joined the queue.
            _ => Err(self.0.lock().refuse(priority, time_left)),
        }
    }

    /// How long a call would wait for a permit.
    pub fn wait(&self) -> Duration {
        self.0.lock().wait_for(Priority::default())
    }

    /// Fails if [`acquire`](Self::acquire) would, without taking a permit.
    pub fn admit(&self, deadline: Instant) -> Result<(), Error> {
        let time_left = deadline.saturating_duration_since(Instant::now());
        if self.wait() > time_left {
            return Err(self.0.lock().refuse(Priority::default(), time_left));
        }
        Ok(())
    }

    pub fn give_back(&self) {
        self.0.lock().bucket.give_back();
    }

    pub fn accepted(&self) {
        self.0.lock().bucket.accepted();
    }

    pub fn throttled(&self, sent: Instant) {
        self.0.lock().bucket.throttled(sent);
    }

    pub fn set_failing(&self, group: u64, failing: bool) {
        self.0.lock().queue.set_failing(group, failing);
    }

    pub fn is_idle(&self) -> bool {
        self.0.lock().is_idle()
    }

    /// Hands out permits as the bucket refills, until the queue is empty.
    async fn serve(self) {
        loop {
            let pause = {
                let mut state = self.0.lock();
                state.queue.forget_closed();
                while !state.queue.is_empty() && state.bucket.try_take() {
                    if let Some(waiter) = state.queue.next() {
                        // A caller that hangs up just now wastes one token.
                        let _ = waiter.send(());
                    }
                }
                if state.queue.is_empty() {
                    state.serving = false;
                    return;
                }
                state.bucket.time_until(1)
            };
            sleep(pause).await;
        }
    }
}

impl State {
    fn is_idle(&mut self) -> bool {
        self.queue.is_empty() && self.bucket.is_full()
    }

    fn wait_for(&mut self, priority: Priority) -> Duration {
        self.queue.forget_closed();
        self.bucket.time_until(self.queue.place_of(priority))
    }

    fn refuse(&mut self, priority: Priority, time_left: Duration) -> Error {
        // Retry once the queue's wait has shrunk to half of the time that this call had.
        let soonest = self.wait_for(priority).saturating_sub(time_left / 2).max(MIN_RETRY_AFTER);
        let retry_after = match priority.caller {
            Some(caller) => self.backlog.reserve(caller, soonest, self.bucket.time_per_token()),
            None => soonest,
        };
        let message =
            format!("the rate limit of {} would delay this call past its deadline", self.meter);
        Error::new(Reason::RateLimited, message).with_retry_after(retry_after)
    }
}
