//! What WatchNotices tells, how soon, and how many polls that takes.

use futures::{StreamExt, future::join_all, stream::BoxStream};
use tokio::time::{sleep, timeout};
use vmdriver::testkit::mock::{Fault, StatusCheck, VmChange};

use super::*;

const STATUS: &str = "DescribeInstanceStatus";
const SPOT: &str = "DescribeSpotInstanceRequests";
const INTERRUPTION: &str = "SpotInterruptionAnnounced";

type Watch = BoxStream<'static, Result<WatchNoticesResponse, Error>>;

pub fn on_spot(spec: &mut VmSpec) {
    spec.market = Some(Market { r#type: "spot".into(), ..Market::default() });
}

fn of(cluster: &str) -> Option<Scope> {
    Some(Scope { cluster: cluster.into(), ..Scope::default() })
}

fn watch(rig: &Rig, scope: Option<Scope>) -> Watch {
    rig.driver.watch_notices(WatchNoticesRequest { scope }).unwrap()
}

async fn spot_vm(rig: &Rig, cluster: &str) -> Vm {
    let request = CreateVmRequest { scope: of(cluster), wait: true, ..create_with("a", on_spot) };
    rig.create(request).await.unwrap()
}

async fn spot_vm_that_keeps_the_polls_going(rig: &Rig) {
    rig.create(create_with("bystander", on_spot)).await.unwrap();
}

async fn within(seconds: u64, watch: &mut Watch) -> WatchNoticesResponse {
    timeout(secs(seconds), watch.next()).await.expect("no message").unwrap().unwrap()
}

async fn is_silent(watch: &mut Watch, seconds: u64) -> bool {
    timeout(secs(seconds), watch.next()).await.is_err()
}

fn reasons(message: &WatchNoticesResponse) -> Vec<&str> {
    message.notices.iter().map(|it| it.cause.as_ref().unwrap().reason.as_str()).collect()
}

fn schedule(code: &str, days: u64) -> VmChange {
    VmChange::Schedule { code: code.into(), after: secs(days * 86_400) }
}

#[tokio::test(start_paused = true)]
async fn even_a_clusters_first_spot_vm_has_its_notice_within_15_seconds_until_it_ends() {
    for change in [VmChange::Interrupt, VmChange::MarkForTermination(secs(120))] {
        let rig = Rig::new();
        let mut watch = watch(&rig, scope());
        assert_eq!(within(1, &mut watch).await, WatchNoticesResponse::default());
        assert!(is_silent(&mut watch, 7).await);

        let vm = rig.create(create_with("a", on_spot)).await.unwrap();
        assert!(rig.cloud.change_vm(&vm.instance_id, change));
        let due = prost_types::Timestamp::from(rig.cloud.now() + secs(120));
        rig.cloud.inject(Fault::throttle(SPOT));
        let message = within(15, &mut watch).await;
        assert_eq!(reasons(&message), [INTERRUPTION]);
        let notice = &message.notices[0];
        assert!(notice.ends_vm && notice.provider_id == vm.provider_id);
        assert_eq!(notice.not_before.unwrap().seconds, due.seconds);

        assert!(is_silent(&mut watch, 100).await);
        assert_eq!(within(30, &mut watch).await, WatchNoticesResponse::default());
    }
}

#[tokio::test(start_paused = true)]
async fn events_and_failed_checks_stand_until_they_are_over_the_most_urgent_first() {
    let rig = Rig::new();
    let vms = rig.seed(3);
    let change = |vm: usize, change| assert!(rig.cloud.change_vm(&vms[vm], change));
    change(0, VmChange::Impair(StatusCheck::Ebs));
    change(1, schedule("system-reboot", 1));
    change(1, VmChange::Impair(StatusCheck::System));
    change(2, schedule("instance-retirement", 14));

    let mut watch = watch(&rig, scope());
    let first = within(1, &mut watch).await;
    let failed = "StatusCheckFailed";
    assert_eq!(reasons(&first), ["RetirementScheduled", failed, failed, "MaintenanceScheduled"]);
    let shape = first.notices.iter().map(|it| (it.ends_vm, it.not_before.is_some()));
    assert!(shape.eq([(true, true), (false, false), (false, false), (false, true)]));
    assert!(is_silent(&mut watch, 300).await);

    change(0, VmChange::Recover);
    change(1, VmChange::Terminate);
    change(2, VmChange::CancelEvents);
    assert_eq!(within(31, &mut watch).await, WatchNoticesResponse::default());
}

#[tokio::test(start_paused = true)]
async fn an_event_that_has_happened_is_no_notice_although_ec2_still_lists_it() {
    let rig = Rig::new();
    let reboot = VmChange::Schedule { code: "system-reboot".into(), after: secs(100) };
    rig.cloud.change_vm(&rig.seed(1)[0], reboot);
    let mut watch = watch(&rig, scope());
    assert_eq!(reasons(&within(1, &mut watch).await), ["MaintenanceScheduled"]);
    assert_eq!(within(131, &mut watch).await, WatchNoticesResponse::default());
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_stops_keeps_its_retirement_and_loses_its_interruption() {
    let rig = Rig::new();
    let id = spot_vm(&rig, "demo").await.instance_id;
    spot_vm_that_keeps_the_polls_going(&rig).await;
    rig.cloud.change_vm(&id, schedule("instance-retirement", 3));
    rig.cloud.change_vm(&id, VmChange::Interrupt);
    let mut watch = watch(&rig, scope());
    assert_eq!(reasons(&within(1, &mut watch).await), [INTERRUPTION, "RetirementScheduled"]);

    rig.cloud.change_vm(&id, VmChange::Stop);
    assert_eq!(reasons(&within(15, &mut watch).await), ["RetirementScheduled"]);
}

#[tokio::test(start_paused = true)]
async fn the_vm_of_an_interruption_that_is_long_over_is_not_looked_up_again() {
    let rig = Rig::new();
    rig.cloud.change_vm(&spot_vm(&rig, "demo").await.instance_id, VmChange::Interrupt);
    spot_vm_that_keeps_the_polls_going(&rig).await;
    sleep(secs(900)).await;
    rig.cloud.clear_calls();
    assert_eq!(within(1, &mut watch(&rig, scope())).await, WatchNoticesResponse::default());
    // The one look-up is for the clusters that have spot VMs.
    assert_eq!((rig.cloud.count(SPOT), rig.cloud.count("DescribeInstances")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn more_notices_than_fit_a_message_give_the_most_urgent_and_an_error() {
    let rig = Rig::new();
    let vms = rig.seed(600);
    for id in &vms[1..] {
        (0..20).for_each(|_| assert!(rig.cloud.change_vm(id, schedule("system-reboot", 1))));
    }
    rig.cloud.change_vm(&vms[0], schedule("instance-retirement", 14));
    let message = within(5, &mut watch(&rig, scope())).await;
    assert_eq!(message.error.as_ref().map(|it| &*it.reason), Some("MessageTooLarge"));
    assert_eq!(reasons(&message)[..2], ["RetirementScheduled", "MaintenanceScheduled"]);
    assert!(prost::Message::encoded_len(&message) < 3 << 20);
}

#[tokio::test(start_paused = true)]
async fn only_the_scopes_vms_are_reported() {
    let rig = Rig::new();
    let ours = rig.seed_tagged(1, &[("pool", "a")]);
    let others = [rig.seed_tagged(1, &[("pool", "b")]), rig.cloud.seed(Seed::default())];
    for id in others.iter().flatten().chain(&ours) {
        rig.cloud.change_vm(id, VmChange::Impair(StatusCheck::Instance));
    }
    rig.cloud.change_vm(&spot_vm(&rig, "other").await.instance_id, VmChange::Interrupt);

    let (mut pool, mut other) =
        (watch(&rig, tagged_scope(&[("pool", "a")])), watch(&rig, of("other")));
    assert_eq!(reasons(&within(1, &mut other).await), [INTERRUPTION]);
    let message = within(1, &mut pool).await;
    assert!(matches!(&message.notices[..], [only] if only.provider_id.ends_with(&ours[0])));
}

#[tokio::test(start_paused = true)]
async fn the_polls_are_as_many_for_250_clusters_as_for_one_and_end_with_the_last_watcher() {
    for with_spot in [false, true] {
        let mut counts = Vec::new();
        for size in [1, 250] {
            let rig = Rig::new();
            rig.seed(size);
            if with_spot {
                spot_vm(&rig, "cluster-0").await;
            }
            rig.cloud.clear_calls();
            let mut watches = Vec::new();
            for n in 0..size {
                watches.push(watch(&rig, of(&format!("cluster-{n}"))));
                within(1, &mut watches[n]).await;
            }
            let silent = join_all(watches.iter_mut().map(|watch| is_silent(watch, 118))).await;
            assert!(silent.iter().all(|&silent| silent));
            drop(watches);
            sleep(secs(300)).await;
            counts.push([STATUS, SPOT, "DescribeInstances"].map(|it| rig.cloud.count(it)));
        }
        let expected = if with_spot { [16, 24, 2] } else { [16, 0, 24] };
        assert_eq!(counts, [expected; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn spot_is_polled_only_while_a_watched_cluster_has_a_spot_vm() {
    let rig = Rig::new();
    let vm = spot_vm(&rig, "other").await;
    let mut ours = watch(&rig, scope());
    within(1, &mut ours).await;
    assert!(is_silent(&mut ours, 62).await);
    assert_eq!(rig.cloud.count(SPOT), 0);

    rig.cloud.change_vm(&vm.instance_id, VmChange::Interrupt);
    let mut other = watch(&rig, of("other"));
    assert_eq!(reasons(&within(1, &mut other).await), [INTERRUPTION], "in the first message");

    sleep(secs(200)).await;
    rig.cloud.clear_calls();
    sleep(secs(200)).await;
    assert_eq!(rig.cloud.count(SPOT), 0);
}

#[tokio::test(start_paused = true)]
async fn a_missing_right_ends_the_watches_that_need_it_after_one_call() {
    for action in [STATUS, SPOT] {
        let rig = Rig::new();
        spot_vm(&rig, "demo").await;
        rig.cloud.deny(ready::KEY_ID, action);
        let (ours, mut without_spot) = (watch(&rig, scope()), watch(&rig, of("other")));

        let sent: Vec<_> = timeout(secs(1), ours.collect()).await.unwrap();
        let [Err(denial)] = &sent[..] else { panic!("{sent:?}") };
        assert_eq!((denial.reason(), &*denial.cloud().unwrap().action), ("AccessDenied", action));
        assert_eq!(without_spot.next().await.unwrap().is_ok(), action == SPOT);
        sleep(secs(600)).await;
        assert_eq!(rig.cloud.count(action), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_poll_keeps_the_notices_and_says_so() {
    let rig = Rig::new();
    rig.cloud.change_vm(&rig.seed(1)[0], schedule("instance-stop", 3));
    let mut watch = watch(&rig, scope());
    let before = within(1, &mut watch).await;

    rig.cloud.inject(Fault::error(STATUS, 503, "Unavailable", "Try again.").forever());
    let stale = within(40, &mut watch).await;
    assert_eq!(reasons(&stale), ["RetirementScheduled"]);
    assert_eq!(stale.error.unwrap().reason, "CloudUnavailable");

    rig.cloud.clear_faults();
    assert_eq!(within(40, &mut watch).await, before);
}

#[tokio::test(start_paused = true)]
async fn a_status_poll_that_hangs_holds_no_spot_notice_back() {
    let rig = Rig::new();
    rig.cloud.change_vm(&spot_vm(&rig, "demo").await.instance_id, VmChange::Interrupt);
    rig.cloud.inject(Fault::delay(STATUS, secs(3600)).forever());
    let first = within(15, &mut watch(&rig, scope())).await;
    assert_eq!(reasons(&first), [INTERRUPTION]);
    assert!(first.error.is_some(), "the list is not known to be whole");
}

#[tokio::test(start_paused = true)]
async fn every_page_is_read_and_pages_without_end_are_an_error() {
    let rig = Rig::new();
    for id in rig.seed(23) {
        rig.cloud.change_vm(&id, VmChange::Impair(StatusCheck::System));
    }
    rig.cloud.configure(|settings| (settings.max_page, settings.ragged_pages) = (5, true));
    let mut watch = watch(&rig, scope());
    assert_eq!(within(5, &mut watch).await.notices.len(), 23);

    rig.cloud.configure(|settings| settings.endless_pages = true);
    assert!(within(120, &mut watch).await.error.is_some());
}
