//! The SDK settings that every client uses.

use std::time::Duration;

use aws_config::{BehaviorVersion, timeout::TimeoutConfig};

/// Pinned, so that an update of the SDK changes none of its defaults.
pub(super) fn behavior_version() -> BehaviorVersion {
    BehaviorVersion::v2026_12_14()
}

pub(super) fn timeouts() -> TimeoutConfig {
    TimeoutConfig::builder()
        .connect_timeout(Duration::from_millis(3100))
        .operation_attempt_timeout(Duration::from_secs(30))
        .build()
}
