//! The trial: it tests each assumption, ends all that it launched, and touches no other VM.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use vmdriver::{
    testkit::mock::{Capacity, Cloud, Fault, Seed, VmChange, ready},
    tools::doctor::{CLUSTER, Verdict},
    v1::{BlockDevice, NetworkInterface, VmSpec},
};

use super::{RUN, examine, examine_until, on_the_launch, trial, vms};

#[tokio::test(start_paused = true)]
async fn the_trial_tests_each_assumption_on_vms_that_join_nothing_and_leave_nothing() {
    let cloud = Cloud::seeded(1);
    cloud.configure(|it| (it.hide_time, it.rate_limit_speed) = (Duration::from_secs(30), 1.0));
    let interface = NetworkInterface {
        subnet: ready::SUBNET.into(),
        ipv6_address_count: Some(1),
        ipv6_prefix_count: Some(1),
        delete_on_termination: Some(false),
        ..NetworkInterface::default()
    };
    let spec = VmSpec {
        image: ready::IMAGE.into(),
        instance_type: ready::INSTANCE_TYPE.into(),
        user_data: b"kubeadm join".into(),
        tags: [("kubernetes.io/cluster/demo".into(), "owned".into())].into(),
        network_interfaces: vec![interface; 2],
        block_devices: vec![BlockDevice {
            delete_on_termination: Some(false),
            ..Default::default()
        }],
        ..VmSpec::default()
    };
    let checks = examine(&cloud, trial(spec)).await;
    assert_eq!(checks.failed(), [""; 0], "{:#?}", checks.0);
    let passed = checks.subjects(Verdict::Passed);
    for assumption in [
        "a token launches one VM",
        "a spent token is remembered",
        "a 4xx launches nothing",
        "tags are there from the start",
        "a new VM shows in time",
        "a reply's Date is right",
        "an IPv6 prefix shows in time",
        "an IPv6 prefix has one holder",
        "a batch's VMs differ in index",
        "a token launches one batch",
        "a batch's VMs are found by name",
        "a renamed VM is found",
        "clean-up",
    ] {
        assert!(passed.contains(&assumption), "{assumption}: {:#?}", checks.0);
    }

    let vm = &cloud.vms()[0];
    assert_eq!(
        Vec::from_iter(vm.tags.keys()),
        ["Name", &format!("kubernetes.io/cluster/{CLUSTER}"), "vmdriver:launch", "vmdriver:spec"]
    );
    assert_eq!(vms(&cloud), (3, 0));
    assert!(cloud.vms().iter().all(|vm| !vm.parameters.contains_key("UserData")));
    assert_eq!(cloud.leftovers(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_forgets_a_spent_token_is_reported_and_all_vms_are_ended() {
    let cloud = Cloud::seeded(1);
    cloud.configure(|it| it.token_lifetime = Duration::ZERO);
    assert_eq!(
        examine(&cloud, trial(ready::spec())).await.failed(),
        ["a spent token is remembered"]
    );
    assert_eq!(vms(&cloud), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_shows_too_late_is_reported_and_still_ended() {
    let cloud = Cloud::seeded(1);
    cloud.configure(|it| it.hide_time = Duration::from_secs(300));
    assert_eq!(examine(&cloud, trial(ready::spec())).await.failed(), ["a new VM shows in time"]);
    assert_eq!(vms(&cloud), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_first_shows_without_its_tags_is_reported() {
    let cloud = Cloud::seeded(1);
    cloud.configure(|it| it.hide_time = Duration::from_secs(10));
    let untag = async {
        sleep(Duration::from_secs(5)).await;
        let mut vm = cloud.vms().remove(0);
        vm.tags.remove("team");
        cloud.change_vm(&vm.id, VmChange::Tags(vm.tags));
    };
    let spec = VmSpec { tags: [("team".into(), "a".into())].into(), ..ready::spec() };
    let (checks, ()) = tokio::join!(examine(&cloud, trial(spec)), untag);
    assert_eq!(checks.failed(), ["tags are there from the start"]);
}

#[tokio::test(start_paused = true)]
async fn a_launch_whose_replies_are_all_lost_is_found_and_ended() {
    let cloud = Cloud::seeded(1);
    cloud.configure(|it| it.hide_time = Duration::from_secs(100));
    cloud.inject(on_the_launch(Fault::disconnect(RUN).after_acting().forever()));
    let checks = examine(&cloud, trial(ready::spec())).await;
    assert_eq!((checks.failed(), vms(&cloud)), (vec!["launch"], (1, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_a_resend_says_nothing_of_the_send_before_it() {
    let cloud = Cloud::seeded(1);
    cloud.configure(|it| it.hide_time = Duration::from_secs(100));
    cloud.inject(on_the_launch(Fault::disconnect(RUN).after_acting()));
    cloud.inject(Fault::error(RUN, 403, "UnauthorizedOperation", "No.").forever().skip(2));
    let checks = examine(&cloud, trial(ready::spec())).await;
    assert_eq!((checks.failed(), vms(&cloud)), (vec!["launch"], (1, 0)), "{:#?}", checks.0);
}

#[tokio::test(start_paused = true)]
async fn after_a_permanent_refusal_it_does_not_wait_for_a_hidden_vm() {
    let cloud = Cloud::seeded(1);
    cloud.set_capacity(Capacity::none());
    let began = tokio::time::Instant::now();
    assert_eq!(examine(&cloud, trial(ready::spec())).await.failed(), ["launch"]);
    assert!(began.elapsed() < Duration::from_secs(10));

    cloud.clear_capacity();
    let existing = NetworkInterface { id: ready::NETWORK_INTERFACE.into(), ..Default::default() };
    let (subnet, security_groups, network_interfaces) = (String::new(), vec![], vec![existing]);
    let spec = VmSpec { subnet, security_groups, network_interfaces, ..ready::spec() };
    assert!(examine(&cloud, trial(spec)).await.text("launch").contains("existing interface"));
    assert_eq!(vms(&cloud), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_it_may_not_end_is_named() {
    let cloud = Cloud::seeded(1);
    cloud.deny(ready::KEY_ID, "TerminateInstances");
    let checks = examine(&cloud, trial(ready::spec())).await;
    let left = format!("left in us-east-1: {}", cloud.vms()[0].id);
    assert!(checks.text("clean-up").contains(&left), "{:#?}", checks.0);
}

#[tokio::test(start_paused = true)]
async fn an_interruption_at_any_moment_leaves_no_vm() {
    let mut launched = Vec::new();
    for tenths in (0..270).step_by(5) {
        let cloud = Cloud::seeded(tenths);
        cloud.configure(|it| {
            (it.latency, it.hide_time) = (Duration::from_millis(400), Duration::from_secs(3));
            it.deny_unknown_ids = tenths % 2 == 0;
        });
        let stop = CancellationToken::new();
        let interrupt = async {
            sleep(Duration::from_millis(100 * tenths)).await;
            stop.cancel();
        };
        let run = examine_until(cloud.sdk_config_in_memory(), trial(ready::spec()), &stop);
        let (checks, ()) = tokio::join!(run, interrupt);
        // A request that was still on its way would arrive now.
        sleep(Duration::from_secs(5)).await;
        assert_eq!((checks.failed(), vms(&cloud).1), (vec![], 0), "after {tenths} tenths");
        launched.push(vms(&cloud).0);
    }
    launched.dedup();
    assert_eq!(launched, [0, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_not_settled_by_the_token_that_is_under_test() {
    let cloud = Cloud::seeded(1);
    cloud.configure(|it| {
        (it.token_lifetime, it.hide_time) = (Duration::ZERO, Duration::from_secs(100));
    });
    // The fifth launch repeats the spent token. Its VM is hidden, while the first one shows.
    // The batch's replies are lost too.
    cloud.inject(Fault::disconnect(RUN).after_acting().forever().skip(4));
    let checks = examine(&cloud, trial(ready::spec())).await;
    let failed = vec!["a spent token is remembered", "a batch's VMs differ in index"];
    assert_eq!((checks.failed(), vms(&cloud)), (failed, (4, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_new_vm_that_one_look_up_shows_and_the_next_misses_fails_no_check() {
    for seed in 0..20 {
        let cloud = Cloud::seeded(seed);
        cloud.configure(|it| (it.hide_time, it.flicker) = (Duration::from_secs(200), 0.3));
        cloud.configure(|it| it.deny_unknown_ids = seed % 2 == 0);
        let spec = VmSpec { source_dest_check: Some(false), ..ready::spec() };
        let checks = examine(&cloud, trial(spec)).await;
        assert_eq!((checks.failed(), vms(&cloud)), (vec![], (3, 0)), "{seed}: {:#?}", checks.0);
    }
}

#[tokio::test(start_paused = true)]
async fn it_leaves_alone_the_vms_of_the_cluster_and_of_another_trial() {
    let cloud = Cloud::seeded(1);
    for cluster in ["demo", CLUSTER] {
        let name = "doctor-0123456789abcdef".into();
        cloud.seed(Seed { name, cluster: cluster.into(), ..Seed::default() });
    }
    let others = cloud.vms();
    // With no reply to name its VM, it has to search for that.
    cloud.inject(on_the_launch(Fault::disconnect(RUN).after_acting().forever()));
    examine(&cloud, trial(ready::spec())).await;
    let live = Vec::from_iter(cloud.vms().into_iter().filter(|vm| vm.state.is_live()));
    assert_eq!((cloud.vms().len(), live), (3, others));
}

#[tokio::test(start_paused = true)]
async fn the_vm_has_the_scopes_tags_since_a_policy_may_require_them() {
    let cloud = Cloud::seeded(1);
    let mut plan = trial(VmSpec { tags: [("role".into(), "node".into())].into(), ..ready::spec() });
    let tags = [("cost-centre", "7"), ("role", ""), ("kubernetes.io/cluster/other", "owned")];
    plan.scope.tags = tags.map(|(key, value)| (key.into(), value.into())).into();
    assert_eq!(examine(&cloud, plan).await.failed(), [""; 0]);
    let mut tags = cloud.vms().remove(0).tags;
    tags.retain(|key, _| key != "Name" && !key.contains("vmdriver"));
    assert_eq!(tags, [("cost-centre".into(), "7".into()), ("role".into(), "node".into())].into());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_launched_a_vm_is_reported_and_the_vm_is_ended() {
    let cloud = Cloud::seeded(1);
    let subnet = serde_json::json!({"subnet": {"id": "subnet-00000000000000000"}});
    cloud.add(serde_json::from_value(subnet).unwrap());
    cloud.inject(Fault::error(RUN, 400, "InvalidSubnetID.NotFound", "no").after_acting().skip(1));
    let checks = examine(&cloud, trial(ready::spec())).await;
    assert_eq!((checks.failed(), vms(&cloud)), (vec!["a 4xx launches nothing"], (4, 0)));
}

/// What RunInstances answers with this VM.
fn launch_reply(id: &str, launch_time: &str) -> Fault {
    let body = format!(
        "<RunInstancesResponse><instancesSet><item><instanceId>{id}</instanceId>
         <instanceState><code>0</code><name>pending</name></instanceState>
         <placement><availabilityZone>us-east-1a</availabilityZone></placement>
         <launchTime>{launch_time}</launchTime></item></instancesSet></RunInstancesResponse>"
    );
    Fault::raw(RUN, 200, &body)
}

#[tokio::test(start_paused = true)]
async fn a_repeat_that_launches_a_second_vm_is_reported_and_both_are_ended() {
    let cloud = Cloud::seeded(1);
    let second = cloud.seed(Seed::default()).remove(0);
    cloud.inject(launch_reply(&second, "2026-01-01T00:00:00Z").skip(3));
    let checks = examine(&cloud, trial(ready::spec())).await;
    assert_eq!((checks.failed(), vms(&cloud)), (vec!["a token launches one VM"], (4, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_date_that_is_off_the_launch_time_is_reported() {
    let cloud = Cloud::seeded(1);
    let id = cloud.seed(Seed::default()).remove(0);
    cloud.inject(on_the_launch(launch_reply(&id, "2001-01-01T00:00:00Z")));
    let checks = examine(&cloud, trial(ready::spec())).await;
    assert_eq!(checks.failed().first(), Some(&"a reply's Date is right"), "{:#?}", checks.0);
}

#[tokio::test(start_paused = true)]
async fn only_a_refusal_of_the_prefix_itself_shows_that_it_has_one_holder() {
    const ASSIGN: &str = "AssignIpv6Addresses";
    let interface = NetworkInterface {
        subnet: ready::SUBNET.into(),
        ipv6_prefix_count: Some(1),
        ..NetworkInterface::default()
    };
    let (subnet, security_groups, network_interfaces) = (String::new(), vec![], vec![interface; 2]);
    let spec = VmSpec { subnet, security_groups, network_interfaces, ..ready::spec() };
    for fault in [
        Fault::raw(ASSIGN, 200, "<AssignIpv6AddressesResponse></AssignIpv6AddressesResponse>"),
        Fault::error(ASSIGN, 400, "InvalidNetworkInterfaceID.NotFound", "no").forever(),
    ] {
        let cloud = Cloud::seeded(1);
        cloud.inject(fault);
        let checks = examine(&cloud, trial(spec.clone())).await;
        assert_eq!(checks.failed(), ["an IPv6 prefix has one holder"], "{:#?}", checks.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_cannot_be_had_whole_is_unchecked_and_no_failure() {
    let crowded = (0..46).map(|n| (n.to_string(), String::new())).collect();
    for (room, tags, launched) in [(1, [].into(), 1), (2, [].into(), 2), (9, crowded, 1)] {
        let cloud = Cloud::seeded(1);
        cloud.set_capacity(Capacity::of(room));
        let checks = examine(&cloud, trial(VmSpec { tags, ..ready::spec() })).await;
        assert_eq!((checks.failed(), vms(&cloud)), (vec![], (launched, 0)), "{:#?}", checks.0);
        assert!(checks.subjects(Verdict::Unchecked).contains(&"a batch's VMs differ in index"));
    }
}

#[tokio::test(start_paused = true)]
async fn each_broken_assumption_about_a_batch_is_reported_and_its_vms_are_ended() {
    let item = |id: &str, index| {
        format!(
            "<item><instanceId>{id}</instanceId><amiLaunchIndex>{index}</amiLaunchIndex></item>"
        )
    };
    let reply = |ids: &[String], indexes: [usize; 2]| {
        let items = item(&ids[0], indexes[0]) + &item(&ids[1], indexes[1]);
        let body = format!(
            "<RunInstancesResponse><instancesSet>{items}</instancesSet></RunInstancesResponse>"
        );
        Fault::raw(RUN, 200, &body)
    };
    // The batch follows the dry run, the refused launch and three for the first VM.
    for (indexes, skip, times, assumption) in [
        ([0, 0], 5, 1, "a batch's VMs differ in index"),
        ([0, 1], 6, 1, "a token launches one batch"),
        ([0, 1], 5, 2, "a batch's VMs are found by name"),
    ] {
        let cloud = Cloud::seeded(1);
        let strangers = cloud.seed(Seed { count: 2, ..Seed::default() });
        cloud.inject(reply(&strangers, indexes).skip(skip).times(times));
        let checks = examine(&cloud, trial(ready::spec())).await;
        assert_eq!((checks.failed(), vms(&cloud).1), (vec![assumption], 0), "{:#?}", checks.0);
    }
}
