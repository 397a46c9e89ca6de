//! The caller's clock, as a request's `start_time` gives it.

use jiff::{SignedDuration, Timestamp};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_last_create_time_is_read_by_the_callers_clock_if_that_is_slow() {
    let rig = Rig::start(&[]).await;
    let slow = Timestamp::now() - SignedDuration::from_mins(10);
    let last_create_time = Some(std::time::SystemTime::from(slow).into());
    for (start, reason) in [
        (Some(slow + SignedDuration::from_secs(1)), Reason::LaunchUnsettled),
        (Some(Timestamp::MIN), Reason::LaunchUnsettled),
        (Some(Timestamp::now()), Reason::VmNotFound),
        (Some(Timestamp::MAX), Reason::VmNotFound),
        (None, Reason::VmNotFound),
    ] {
        let get = GetVmRequest {
            scope: scope(),
            name: "a".into(),
            last_create_time,
            start_time: start.map(|time| std::time::SystemTime::from(time).into()),
            ..Default::default()
        };
        fails(rig.client().get_vm(get).await, reason);
    }
    assert_eq!(rig.metric("vmdriver_clock_skew_seconds"), Some(0));
}
