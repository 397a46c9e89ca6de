//! The exactly-once rules that the simulation does not reach, or whose exact answer matters.

use tokio::time::{sleep, timeout};
use vmdriver::testkit::mock::{Fault, VmChange};

use super::*;

const RUN: &str = "RunInstances";

fn hiding() -> Rig {
    let rig = Rig::new();
    rig.cloud.configure(|settings| settings.hide_time = secs(100));
    rig
}

fn changed(name: &str) -> CreateVmRequest {
    create_with(name, |spec| spec.user_data = b"a fresh join token".into())
}

#[tokio::test(start_paused = true)]
async fn a_launch_is_seen_through_and_remembered_when_its_caller_hangs_up() {
    let rig = hiding();
    rig.cloud.inject(Fault::delay(RUN, secs(5)));
    assert!(timeout(secs(1), rig.create(create("web"))).await.is_err());
    assert_eq!(reason(rig.delete(delete("web")).await), "LaunchUnsettled");

    sleep(secs(5)).await;
    assert_eq!(rig.live(), 1);
    let error = rig.create(changed("web")).await.unwrap_err();
    assert_eq!((error.reason(), error.outcome_unknown()), ("LaunchUnsettled", false));
}

#[tokio::test(start_paused = true)]
async fn a_rate_limited_launch_is_not_sent_once_its_caller_has_gone() {
    let rig = Rig::new();
    for n in 0..5 {
        rig.create(create(&format!("vm-{n}"))).await.unwrap();
    }
    assert!(timeout(Duration::from_millis(100), rig.create(create("late"))).await.is_err());
    sleep(secs(10)).await;
    assert_eq!((rig.cloud.count(RUN), reason(rig.get("late", "").await)), (5, "VmNotFound".into()));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_after_the_first_fifth_of_the_window() {
    let cloud = Cloud::seeded(1);
    let config = Config { visibility_window: secs(50), ..Config::default() };
    cloud.inject(Fault::delay("DescribeInstances", secs(11)));
    let error =
        Driver::new(cloud.sdk_config_in_memory(), config).create(create("web"), soon()).await;
    let error = error.unwrap_err();
    assert_eq!(
        (error.reason(), error.outcome_unknown(), cloud.count(RUN)),
        ("LaunchTooLate", false, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_a_lost_reply_leaves_the_outcome_unknown() {
    let rig = hiding();
    rig.cloud.inject(Fault::disconnect(RUN).after_acting());
    rig.cloud.inject(Fault::error(RUN, 500, "InsufficientInstanceCapacity", "none"));
    let error = rig.create(create("web")).await.unwrap_err();
    assert_eq!((error.reason(), error.outcome_unknown()), ("InsufficientCapacity", true));
    assert_eq!(reason(rig.create(changed("web")).await), "LaunchUnsettled");
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_own_vm_died_returns_its_failure_and_launches_no_other() {
    for replay_dead in [false, true] {
        let rig = Rig::new();
        rig.cloud.configure(|it| (it.replay_dead, it.start_time) = (replay_dead, Duration::ZERO));
        rig.cloud.inject(Fault::kill("Client.InternalError", "Client.InternalError: on launch"));
        rig.cloud.inject(Fault::disconnect(RUN).after_acting());
        assert_eq!(reason(rig.create(create("web")).await), "KmsKeyUnusable");
        assert_eq!(rig.cloud.vms().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_sent_with_other_parameters_is_skipped_after_the_window() {
    let rig = Rig::new();
    let mismatch = Fault::error(RUN, 400, "IdempotentParameterMismatch", "Arguments differ");
    rig.cloud.inject(mismatch);
    for _ in 0..3 {
        assert_eq!(reason(rig.create(create("web")).await), "LaunchUnsettled");
        assert_eq!(reason(rig.delete(delete("web")).await), "LaunchUnsettled");
        sleep(WINDOW / 3).await;
    }
    assert_eq!(rig.create(create("web")).await.unwrap().tags["vmdriver:launch"], "1");
    assert_eq!(rig.cloud.count(RUN), 2);
}

#[tokio::test(start_paused = true)]
async fn tokens_of_vms_that_no_longer_show_are_passed_over() {
    let rig = Rig::new();
    for _ in 0..3 {
        let vm = rig.create(create("web")).await.unwrap();
        rig.delete(DeleteVmRequest { wait: true, ..delete("web") }).await.unwrap();
        rig.cloud.change_vm(&vm.instance_id, VmChange::Forget);
    }
    assert_eq!(
        Rig::on(&rig.cloud).create(create("web")).await.unwrap().tags["vmdriver:launch"],
        "3"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hidden_vms_id_is_not_gone_and_launches_nothing() {
    let rig = hiding();
    let began = rig.cloud.now();
    let provider_id = rig.create(create("web")).await.unwrap().provider_id;
    assert_eq!(reason(rig.get("", &provider_id).await), "VmNotVisible");

    let again =
        CreateVmRequest { provider_id, last_create_time: Some(began.into()), ..create("web") };
    assert_eq!(reason(Rig::on(&rig.cloud).create(again).await), "VmNotVisible");
    assert_eq!(rig.cloud.count(RUN), 1);
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_launch_whose_reply_was_lost_is_not_gone() {
    let rig = hiding();
    rig.cloud.inject(Fault::disconnect(RUN).after_acting().times(4));
    assert!(rig.create(create("web")).await.unwrap_err().outcome_unknown());
    // As a listing would give it, in a moment when the VM showed.
    let provider_id = rig.cloud.vms().remove(0).id;
    for name in ["web", ""] {
        let request = DeleteVmRequest { provider_id: provider_id.clone(), ..delete(name) };
        assert_eq!(reason(rig.delete(request).await), "VmNotVisible", "{name:?}");
    }
    assert_eq!(reason(rig.get("other", "i-0000000000000dead").await), "VmNotFound");
}

#[tokio::test(start_paused = true)]
async fn a_token_does_not_bring_back_a_vm_that_has_left_the_scope() {
    let renamed = [("Name", "quarantined"), ("kubernetes.io/cluster/demo", "owned")];
    for new_tags in [&renamed[..], &[("Name", "web")], &[]] {
        let rig = Rig::new();
        let id = rig.create(create("web")).await.unwrap().instance_id;
        sleep(WINDOW * 2).await;
        rig.cloud.change_vm(&id, VmChange::Tags(tags(new_tags)));
        assert_eq!(reason(rig.create(create("web")).await), "VmNotOwned", "{new_tags:?}");
        assert_eq!(rig.cloud.vms().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn duplicates_are_deleted_only_if_drivers_launched_them_all() {
    let rig = hiding();
    let first = rig.create(create("web")).await.unwrap();
    Rig::on(&rig.cloud).create(changed("web")).await.unwrap();
    sleep(WINDOW).await;
    let copy = rig.cloud.seed(Seed { name: "web".into(), tags: first.tags, ..Seed::default() });
    assert_eq!((reason(rig.delete(delete("web")).await), rig.live()), ("DuplicateVms".into(), 3));

    rig.cloud.change_vm(&copy[0], VmChange::Forget);
    assert_eq!((rig.delete(delete("web")).await.unwrap().len(), rig.live()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_denial_names_the_policys_flag_only_if_the_vm_lacks_the_tag_that_iam_goes_by() {
    for (own_tags, needs_flag) in [(46, false), (47, true)] {
        let rig = Rig::new();
        let tags = (0..own_tags).map(|n| (n.to_string(), "x".to_owned())).collect();
        let request = create_with("web", |spec| spec.tags = tags);
        for action in [RUN, "TerminateInstances"] {
            rig.cloud.inject(Fault::error(action, 403, "UnauthorizedOperation", "no"));
        }
        let launch = rig.create(request.clone()).await.unwrap_err();
        rig.create(request).await.unwrap();
        let termination = rig.delete(delete("web")).await.unwrap_err();
        for denial in [launch, termination] {
            assert_eq!(denial.remedy().contains("--allow-foreign"), needs_flag, "{denial:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_step_shows_on_the_vm_and_only_its_own_spec_or_id_finishes_it() {
    let rig = Rig::new();
    let request = create_with("web", |spec| spec.source_dest_check = Some(false));
    let denied =
        Fault::error("ModifyNetworkInterfaceAttribute", 403, "UnauthorizedOperation", "no");
    rig.cloud.inject(denied);
    let error = rig.create(request.clone()).await.unwrap_err();
    let vm = rig.get("web", "").await.unwrap();
    assert_eq!(
        (error.outcome_unknown(), error.metadata("provider_id")),
        (true, Some(&*vm.provider_id))
    );

    let other = CreateVmRequest { uid: "other".into(), ..request };
    assert_eq!(rig.create(other.clone()).await.unwrap().source_dest_check, Some(true));
    rig.create(CreateVmRequest { provider_id: vm.provider_id, ..other }).await.unwrap();
    assert_eq!(rig.get("web", "").await.unwrap().source_dest_check, Some(false));
}

#[tokio::test(start_paused = true)]
async fn creates_of_one_name_at_once_cost_one_launch() {
    let rig = Rig::new();
    rig.cloud.configure(|settings| settings.latency = Duration::from_millis(50));
    futures::future::try_join_all((0..20).map(|_| rig.create(create("web")))).await.unwrap();
    assert_eq!(rig.cloud.count(RUN), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_lists_nothing_is_not_taken_for_no_vm() {
    let rig = Rig::new();
    rig.seed(1);
    rig.cloud
        .inject(Fault::raw("DescribeInstances", 200, "<DescribeInstancesResponse/>").forever());
    assert_eq!(reason(rig.delete(delete("vm-0")).await), "UnreadableReply");
}
