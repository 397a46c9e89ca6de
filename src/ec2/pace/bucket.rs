//! A token bucket that slows down when EC2 throttles, and recovers afterwards.
//!
//! The available rate-limiting crates have a fixed rate, and cannot predict a caller's wait.

use std::time::Duration;

use tokio::time::Instant;

use super::limits::RateLimit;

/// The rate is multiplied by the first after a throttled call, and by the second after an accepted
/// one. It then settles near what other clients leave, with one call in twenty throttled.
const SLOW_DOWN: f64 = 0.8;
const SPEED_UP: f64 = 1.01;
const SLOWEST_SHARE: f64 = 0.125;
/// After this long without throttling the full rate is back, however few calls were made.
const RECOVERY_TIME: Duration = Duration::from_secs(30);

pub(super) struct Bucket {
    limit: RateLimit,
    rate: f64,
    tokens: f64,
    refilled: Instant,
    slowed: Option<Instant>,
}

impl Bucket {
    pub fn new(limit: RateLimit) -> Self {
        let tokens = limit.burst.into();
        Self { limit, rate: limit.refill, tokens, refilled: Instant::now(), slowed: None }
    }

    pub fn try_take(&mut self) -> bool {
        let ready = self.time_until(1).is_zero();
        if ready {
            self.tokens -= 1.0;
        }
        ready
    }

    /// Takes back a token that was not used.
    pub fn give_back(&mut self) {
        self.tokens += 1.0;
        self.refill();
    }

    /// How long from now the last of `count` tokens can be taken.
    pub fn time_until(&mut self, count: usize) -> Duration {
        self.refill();
        Duration::from_secs_f64((count as f64 - self.tokens).max(0.0) / self.rate)
    }

    /// The interval at the full rate. A slowdown lasts only seconds, so slots that are reserved
    /// minutes ahead ignore it.
    pub fn time_per_token(&self) -> Duration {
        Duration::from_secs_f64(1.0 / self.limit.refill)
    }

    pub fn is_full(&mut self) -> bool {
        self.time_until(self.limit.burst as usize).is_zero()
    }

    pub fn accepted(&mut self) {
        self.refill();
        self.rate = (self.rate * SPEED_UP).min(self.limit.refill);
    }

    pub fn throttled(&mut self, sent: Instant) {
        // Calls sent before the last slowdown hit the same empty bucket, so they count once.
        if self.slowed.is_some_and(|slowed| sent <= slowed) {
            return;
        }
        self.refill();
        self.tokens = 0.0;
        self.rate = (self.rate * SLOW_DOWN).max(self.limit.refill * SLOWEST_SHARE);
        self.slowed = Some(self.refilled);
    }

    fn refill(&mut self) {
        let now = Instant::now();
        let gained = (now - self.refilled).as_secs_f64() * self.rate;
        self.tokens = (self.tokens + gained).min(self.limit.burst.into());
        self.refilled = now;
        if self.slowed.take_if(|slowed| now - *slowed >= RECOVERY_TIME).is_some() {
            self.rate = self.limit.refill;
        }
    }
}
