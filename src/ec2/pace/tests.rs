use futures::future::join_all;
use tokio::time::sleep;

use super::*;
use crate::Reason;

const RUN: Action = Action::RunInstances;
const DESCRIBE: Meter = Meter::Requests(Action::DescribeInstances);

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// Makes a call for each entry of `groups`, and returns their waits in tenths of a second.
async fn waits(pacer: &Pacer, groups: impl IntoIterator<Item = u64>) -> Vec<u128> {
    let began = Instant::now();
    let calls = groups.into_iter().map(|group| async move {
        pacer
            .acquire(RUN.into(), Priority { group, ..Priority::default() }, began + secs(600.0))
            .await
            .unwrap();
        began.elapsed().as_millis() / 100
    });
    join_all(calls).await
}

#[tokio::test(start_paused = true)]
async fn a_burst_goes_at_once_and_the_rest_at_the_refill_rate() {
    let pacer = Pacer::new(&RateLimits::default());
    assert_eq!(waits(&pacer, [0; 8]).await, [0, 0, 0, 0, 0, 5, 10, 15]);
}

#[tokio::test(start_paused = true)]
async fn without_limits_nothing_waits() {
    assert_eq!(waits(&Pacer::new(&RateLimits::none()), [0; 8]).await, [0; 8]);
}

#[tokio::test(start_paused = true)]
async fn a_permit_after_the_deadline_is_refused_at_once_and_the_retry_gets_one() {
    let pacer = Pacer::new(&RateLimits::default());
    let late = async {
        let began = Instant::now();
        let error =
            pacer.acquire(RUN.into(), Priority::default(), began + secs(2.0)).await.unwrap_err();
        assert!(error.is(Reason::RateLimited) && began.elapsed().is_zero());
        assert!(pacer.wait(DESCRIBE).is_zero());

        sleep(error.retry_after().unwrap()).await;
        pacer.acquire(RUN.into(), Priority::default(), Instant::now() + secs(2.0)).await.unwrap();
    };
    tokio::join!(biased; waits(&pacer, [0; 25]), late);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_hangs_up_gives_up_its_place() {
    let pacer = Pacer::new(&RateLimits::default());
    assert!(tokio::time::timeout(secs(0.1), waits(&pacer, [0; 25])).await.is_err());
    assert_eq!(waits(&pacer, [0]).await, [4]);
}

#[tokio::test(start_paused = true)]
async fn throttling_slows_the_limiter_for_thirty_seconds() {
    let pacer = Pacer::new(&RateLimits::default());
    let sent = Instant::now();
    pacer.throttled(RUN, sent);
    pacer.throttled(RUN, sent);
    assert_eq!(waits(&pacer, [0; 2]).await, [6, 12]);

    sleep(secs(30.0)).await;
    assert_eq!(waits(&pacer, [0; 7]).await, [0, 0, 0, 0, 0, 5, 10]);
}

#[tokio::test(start_paused = true)]
async fn failing_groups_share_one_permit_in_five() {
    let pacer = Pacer::new(&RateLimits::default());
    (1..=3).for_each(|group| pacer.set_failing(RUN, group, true));
    let failing = (0..65).map(|call| 1 + call % 3);
    let healthy = waits(&pacer, failing.chain([0; 8])).await.split_off(65);
    assert_eq!(healthy, [5, 10, 15, 20, 30, 35, 40, 45]);
}

#[tokio::test(start_paused = true)]
async fn refused_callers_get_successive_slots_and_an_early_retry_keeps_its_slot() {
    let pacer = Pacer::new(&RateLimits::default());
    let refuse = async |caller| {
        let priority = Priority { caller: Some(caller), ..Priority::default() };
        let refusal = pacer.acquire(RUN.into(), priority, Instant::now()).await.unwrap_err();
        refusal.retry_after().unwrap().as_millis()
    };
    waits(&pacer, [0; 5]).await;
    assert_eq!(
        join_all([1, 2, 3, 2, 2, 4].map(&refuse)).await,
        [500, 1000, 1500, 1000, 1000, 2000]
    );

    // These callers never come back, so they must not delay callers that are refused later.
    join_all((5..1000).map(&refuse)).await;
    sleep(secs(3.0)).await;
    waits(&pacer, [0; 5]).await;
    assert_eq!(refuse(1000).await, 500);

    // A slowdown ends long before most slots are due, so it does not spread the slots out.
    pacer.throttled(RUN, Instant::now());
    assert_eq!(join_all([1001, 1002, 1003].map(&refuse)).await, [1000, 1500, 2000]);
}

#[tokio::test(start_paused = true)]
async fn polls_get_half_of_a_bucket_and_a_wait_does_not_queue_behind_watches() {
    let (pacer, began) = (Pacer::new(&RateLimits::default()), Instant::now());
    let poll = async |kind| {
        pacer.acquire_for_poll(DESCRIBE, kind, began + secs(600.0)).await.unwrap();
        began.elapsed().as_secs_f64()
    };
    let watches = join_all([Poll::Watchers; 250].map(&poll));
    let later = async {
        sleep(secs(5.0)).await;
        (pacer.wait(DESCRIBE), poll(Poll::Waiters).await)
    };
    let (watches, (callers_wait, waiter_served_at)) = tokio::join!(watches, later);
    assert_eq!(watches.into_iter().fold(0.0, f64::max).round(), 20.0);
    assert!(
        callers_wait.is_zero() && waiter_served_at < 5.3,
        "{callers_wait:?} {waiter_served_at}"
    );
}
