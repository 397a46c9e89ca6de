//! The shared poller, and what watchers hear from it.

use futures::{StreamExt, future::join_all, stream::BoxStream};
use tokio::time::{sleep, timeout};
use vmdriver::testkit::mock::{Fault, VmChange};

use super::*;

const DESCRIBE: &str = "DescribeInstances";

type Watch = BoxStream<'static, Result<WatchVmsResponse, Error>>;

fn watch(rig: &Rig) -> Watch {
    rig.driver.watch(WatchVmsRequest { scope: scope() }).unwrap()
}

/// What a watch sends in the next `seconds`.
async fn heard(watch: &mut Watch, seconds: u64) -> Vec<WatchVmsResponse> {
    watch.take_until(sleep(secs(seconds))).map(Result::unwrap).collect().await
}

fn states(messages: &[WatchVmsResponse]) -> Vec<VmState> {
    messages.iter().flat_map(|message| &message.vms).map(Vm::state).collect()
}

#[tokio::test(start_paused = true)]
async fn a_hundred_watchers_cost_the_calls_of_one_and_none_once_they_leave() {
    let mut calls = Vec::new();
    for watchers in [1, 100] {
        let rig = Rig::new();
        rig.seed(3);
        let mut watches: Vec<_> = (0..watchers).map(|_| watch(&rig)).collect();
        let all = join_all(watches.iter_mut().map(|watch| heard(watch, 120))).await;
        assert!(all.iter().all(|messages| states(messages).len() == 3));
        calls.push(rig.cloud.count(DESCRIBE));

        drop(watches);
        sleep(secs(120)).await;
        assert_eq!(Some(&rig.cloud.count(DESCRIBE)), calls.last());
    }
    assert_eq!(calls[0], calls[1]);
    assert!(calls[0] < 30, "a cluster at rest was polled {} times in two minutes", calls[0]);
}

#[tokio::test(start_paused = true)]
async fn the_drivers_own_changes_show_at_once_after_a_long_rest() {
    let rig = Rig::new();
    let mut watch = watch(&rig);
    assert!(heard(&mut watch, 60).await[0].synced);
    rig.create(create("web")).await.unwrap();
    assert_eq!(states(&heard(&mut watch, 3).await), [VmState::Pending, VmState::Running]);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_waiters_is_polled_sooner_than_one() {
    for (count, due) in [(1, 1500), (100, 1250)] {
        let rig = Rig::new();
        rig.cloud.configure(|settings| settings.end_time = Duration::from_millis(1100));
        let waiting = |id| DeleteVmRequest { provider_id: id, wait: true, ..delete("") };
        let began = Instant::now();
        let ended = join_all(rig.seed(count).into_iter().map(|id| rig.delete(waiting(id)))).await;
        assert!(ended.iter().all(Result::is_ok));
        assert_eq!(began.elapsed(), Duration::from_millis(due));
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_last_message_of_the_first_listing_is_synced() {
    let rig = Rig::new();
    rig.seed(300);
    let messages = heard(&mut watch(&rig), 5).await;
    let (last, others) = messages.split_last().unwrap();
    assert!(last.synced && !others.is_empty() && others.iter().all(|message| !message.synced));
    assert_eq!(states(&messages).len(), 300);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_gets_the_latest_state_and_no_backlog() {
    let rig = Rig::new();
    let mut watch = watch(&rig);
    heard(&mut watch, 1).await;
    rig.create(CreateVmRequest { wait: true, ..create("web") }).await.unwrap();
    rig.delete(DeleteVmRequest { wait: true, ..delete("web") }).await.unwrap();
    assert_eq!(states(&heard(&mut watch, 30).await), [VmState::Terminated]);
}

#[tokio::test(start_paused = true)]
async fn a_new_vm_that_one_poll_misses_is_not_removed() {
    let rig = Rig::new();
    let vm = rig.create(CreateVmRequest { wait: true, ..create("web") }).await.unwrap();
    let mut watch = watch(&rig);
    heard(&mut watch, 1).await;
    rig.cloud.change_vm(&vm.instance_id, VmChange::Hide(secs(60)));
    assert_eq!(heard(&mut watch, 100).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_leaves_the_cluster_is_removed_and_one_that_dies_untagged_is_seen_to_die() {
    let rig = Rig::new();
    let ids = rig.seed(2);
    let mut watch = watch(&rig);
    heard(&mut watch, 60).await;
    rig.cloud.change_vm(&ids[1], VmChange::Terminate);
    ids.iter().for_each(|id| assert!(rig.cloud.change_vm(id, VmChange::Tags(tags(&[])))));

    let first = timeout(secs(11), watch.next()).await.unwrap().unwrap().unwrap();
    assert_eq!(first.removed_provider_ids, [format!("aws:///us-east-1a/{}", ids[0])]);
    assert_eq!((first.vms[0].name.as_str(), first.vms[0].state().is_live()), ("vm-1", false));
}

#[tokio::test(start_paused = true)]
async fn a_failed_poll_is_reported_removes_nothing_and_is_followed_by_an_all_clear() {
    let rig = Rig::new();
    rig.seed(1);
    let mut watch = watch(&rig);
    heard(&mut watch, 1).await;
    rig.cloud.inject(Fault::error(DESCRIBE, 503, "Unavailable", "down").times(4));
    let all_clear = WatchVmsResponse { synced: true, ..Default::default() };
    let mut messages = heard(&mut watch, 60).await;
    assert_eq!(messages[0].error.take().unwrap().reason, "CloudUnavailable");
    assert_eq!(messages, [all_clear.clone(), all_clear]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_outlasts_failed_polls_and_ends_with_the_provider_id() {
    let rig = Rig::new();
    rig.cloud.configure(|settings| settings.start_time = secs(40));
    rig.cloud.inject(Fault::disconnect(DESCRIBE).skip(1).times(8));
    let request = CreateVmRequest { wait: true, ..create("web") };
    let error = rig.create(request.clone()).await.unwrap_err();
    assert_eq!((error.reason(), error.outcome_unknown()), ("WaitTimedOut", true));

    let provider_id = error.metadata("provider_id").unwrap().to_owned();
    assert_eq!(
        rig.create(CreateVmRequest { provider_id, ..request }).await.unwrap().state(),
        VmState::Running
    );
}

#[tokio::test(start_paused = true)]
async fn a_watch_hears_of_a_hanging_ec2_after_one_time_out() {
    let rig = Rig::new();
    let mut watch = watch(&rig);
    heard(&mut watch, 1).await;
    rig.cloud.inject(Fault::delay(DESCRIBE, secs(3600)).forever());
    let first = timeout(secs(32), watch.next()).await.unwrap().unwrap().unwrap();
    assert_eq!(first.error.unwrap().reason, "CloudTimeout");
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_answered_while_listings_fail_or_hang() {
    for fault in
        [Fault::error(DESCRIBE, 503, "Unavailable", "down"), Fault::delay(DESCRIBE, secs(3600))]
    {
        let rig = Rig::new();
        let provider_id = rig.seed(1).remove(0);
        let _watch = watch(&rig);
        rig.cloud.inject(Fault { containing: Some("tag-key".into()), ..fault.forever() });
        let request = DeleteVmRequest { provider_id, wait: true, ..delete("") };
        timeout(secs(3), rig.delete(request)).await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn when_too_many_readers_stall_the_oldest_are_ended() {
    let rig = Rig::new();
    let mut stalled = Vec::new();
    for _ in 0..10 {
        let mut watch = watch(&rig);
        heard(&mut watch, 1).await;
        stalled.push(watch);
        rig.seed(1);
    }
    sleep(secs(20)).await;
    let mut ended = Vec::new();
    for watch in &mut stalled {
        ended.push(watch.next().await.unwrap().is_err_and(|error| error.reason() == "Overloaded"));
    }
    assert_eq!(ended, [[true; 2].as_slice(), &[false; 8]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_large_busy_cluster_is_listed_seldom_and_its_watcher_still_hears_of_each_change() {
    let rig = Rig::new();
    let ids = rig.seed(600);
    let mut watch = watch(&rig);
    heard(&mut watch, 1).await;
    rig.cloud.clear_calls();

    for id in &ids[..10] {
        rig.delete(DeleteVmRequest { provider_id: id.clone(), ..delete("") }).await.unwrap();
        let messages = heard(&mut watch, 1).await;
        assert!(messages.iter().flat_map(|it| &it.vms).any(|vm| vm.instance_id == *id));
    }
    let listings =
        rig.cloud.calls().into_iter().filter(|it| it.parameters.contains_key("MaxResults"));
    assert!(listings.count() <= 4);

    rig.cloud.change_vm(&ids[10], VmChange::Terminate);
    let messages = heard(&mut watch, 5).await;
    assert!(messages.iter().flat_map(|it| &it.vms).any(|vm| vm.instance_id == ids[10]));
}
