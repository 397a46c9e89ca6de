//! EC2's time of day, as the `Date` header of its replies shows it.
//!
//! The exactly-once rules compare the present with EC2's launch times. AWS accepts requests from a
//! host whose clock is minutes off, so the host's clock cannot be trusted for this.
//!
//! `Date` has only whole seconds, so a driver with a wrong clock can mistake a VM that was launched just
//! before a call for the call's own. If that VM is dead, the call reports its failure instead of
//! launching another, and the next call launches.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        interceptors::{
            BeforeDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextRef,
        },
    },
    error::BoxError,
};
use aws_smithy_async::time::SharedTimeSource;
use aws_smithy_types::{
    DateTime,
    config_bag::{Storable, StoreReplace},
    date_time::Format,
};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;

/// Clocks this close count as agreeing. A `Date` is in whole seconds, and takes time to arrive.
const TOLERANCE: Duration = Duration::from_secs(2);
const DATE_RESOLUTION: Duration = Duration::from_secs(1);
/// A skew of at least this much is logged.
const NOTABLE_SKEW_SECONDS: u64 = 5;

/// What a clock showed at one instant. It advances with monotonic time, so setting the host's clock
/// does not affect it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockReading {
    time: SystemTime,
    taken: Instant,
}

impl ClockReading {
    pub fn taken_now(time: SystemTime) -> Self {
        Self { time, taken: Instant::now() }
    }

    /// What that clock shows, or showed, at `instant`.
    pub fn at(self, instant: Instant) -> SystemTime {
        let moved = match instant.checked_duration_since(self.taken) {
            Some(later) => self.time.checked_add(later),
            None => self.time.checked_sub(self.taken - instant),
        };
        moved.unwrap_or(self.time)
    }
}

/// The host's clock and EC2's. As an interceptor of the SDK, it reads the date of every reply.
#[derive(Clone, Debug)]
pub(crate) struct Clocks {
    host: SharedTimeSource,
    ec2: Arc<Mutex<Option<Bounds>>>,
    /// The seconds by which the host's clock is ahead of EC2's.
    skew: Gauge,
}

/// What the replies so far show of EC2's clock.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    earliest: ClockReading,
    latest: ClockReading,
}

impl Clocks {
    pub(in crate::ec2) fn new(host: SharedTimeSource, skew: Gauge) -> Self {
        Self { host, ec2: Arc::default(), skew }
    }

    /// The clock that signs requests.
    pub fn host(&self) -> ClockReading {
        ClockReading::taken_now(self.host.now())
    }

    /// EC2's clock, erring on the early side, which makes VMs and creates look newer than they are.
    ///
    /// The host's clock stands in until the first reply, so read this after a look-up, not before.
    pub fn ec2(&self) -> ClockReading {
        let host = self.host();
        let Some(bounds) = *self.ec2.lock() else { return host };
        // A host clock that agrees with the replies' dates is more precise than they are.
        let ahead = host.time.duration_since(bounds.earliest.at(host.taken));
        if ahead.is_ok_and(|ahead| ahead <= TOLERANCE) { host } else { bounds.earliest }
    }

    /// The seconds by which the host's clock is ahead of EC2's, once a reply has shown that.
    pub fn skew(&self) -> Option<i64> {
        self.ec2.lock().map(|_| self.skew.get())
    }

    /// The most that `clock` can be behind EC2's. Zero if they agree, or if it is ahead.
    pub fn lag_of(&self, clock: ClockReading) -> Duration {
        let latest = self.ec2.lock().map_or_else(|| self.host(), |bounds| bounds.latest);
        let lag = latest.at(clock.taken).duration_since(clock.time);
        lag.ok().filter(|lag| *lag > TOLERANCE).unwrap_or_default()
    }

    /// Narrows the bounds by a reply, whose `date` was written at some time in the last `round_trip`.
    fn observe(&self, date: SystemTime, round_trip: Duration) {
        let (mut earliest, mut latest) = (date, date + DATE_RESOLUTION + round_trip);
        let (mut bounds, now) = (self.ec2.lock(), Instant::now());
        if let Some(known) = *bounds {
            let both = (earliest.max(known.earliest.at(now)), latest.min(known.latest.at(now)));
            // If they contradict each other, a clock has drifted or been set, and the new reply counts.
            if both.0 <= both.1 {
                (earliest, latest) = both;
            }
        }
        let reading = |time| ClockReading { time, taken: now };
        *bounds = Some(Bounds { earliest: reading(earliest), latest: reading(latest) });

        let host = self.host.now();
        let seconds =
            DateTime::from(host).secs() - DateTime::from(host.clamp(earliest, latest)).secs();
        let before = self.skew.set(seconds);
        if seconds.unsigned_abs() >= NOTABLE_SKEW_SECONDS
            && before.unsigned_abs() < NOTABLE_SKEW_SECONDS
        {
            tracing::warn!(seconds_ahead = seconds, "this host's clock differs from EC2's");
        }
    }
}

#[derive(Debug)]
struct SentAt(Instant);

impl Storable for SentAt {
    type Storer = StoreReplace<Self>;
}

impl Intercept for Clocks {
    fn name(&self) -> &'static str {
        "Clocks"
    }

    fn read_before_transmit(
        &self,
        _: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        state: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        state.interceptor_state().store_put(SentAt(Instant::now()));
        Ok(())
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        state: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let reply = context.response();
        // "No such instance" is a 400. Most other failures may be a proxy's, with a clock of its own.
        if !matches!(reply.status().as_u16(), 200 | 400) {
            return Ok(());
        }
        let date = reply.headers().get("date");
        let date = date.and_then(|date| DateTime::from_str(date, Format::HttpDate).ok());
        if let (Some(Ok(date)), Some(SentAt(sent))) =
            (date.map(SystemTime::try_from), state.load::<SentAt>())
        {
            self.observe(date, sent.elapsed());
        }
        Ok(())
    }
}
