//! A host's clock that differs from the mock cloud's, and can be set.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use aws_config::SdkConfig;
use aws_smithy_async::time::TimeSource;
use vmdriver::testkit::mock::Cloud;

/// Clones are the same clock.
#[derive(Clone, Debug)]
pub struct WrongClock {
    cloud: Cloud,
    seconds_ahead: Arc<AtomicI64>,
}

impl WrongClock {
    pub fn new(cloud: &Cloud, seconds_ahead: i64) -> Self {
        Self { cloud: cloud.clone(), seconds_ahead: Arc::new(seconds_ahead.into()) }
    }

    pub fn seconds_ahead(&self) -> i64 {
        self.seconds_ahead.load(Relaxed)
    }

    pub fn set(&self, seconds_ahead: i64) {
        self.seconds_ahead.store(seconds_ahead, Relaxed);
    }

    pub fn time(&self) -> SystemTime {
        let by = Duration::from_secs(self.seconds_ahead().unsigned_abs());
        if self.seconds_ahead() < 0 { self.cloud.now() - by } else { self.cloud.now() + by }
    }

    /// The settings for a driver on a host with this clock.
    pub fn sdk_config(&self) -> SdkConfig {
        self.cloud.sdk_config_in_memory().into_builder().time_source(self.clone()).build()
    }
}

impl TimeSource for WrongClock {
    fn now(&self) -> SystemTime {
        self.time()
    }
}
