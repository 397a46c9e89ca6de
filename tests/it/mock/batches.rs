//! Launches of several VMs, and each answer that EC2 may give where AWS does not say.

use std::collections::BTreeSet;

use tokio::time::sleep;
use vmdriver::testkit::mock::{Capacity, VmChange};

use super::*;

/// The launch index of each VM, in the order of the reply.
async fn indexes(launch: Launch) -> Vec<i32> {
    let reply = launch.send().await.unwrap();
    reply.instances().iter().map(|it| it.ami_launch_index().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_vm_keeps_a_launch_index_and_replies_are_not_in_their_order() {
    let (cloud, ec2) = setup();
    let mut found = indexes(launch(&ec2).max_count(20)).await;
    assert!(!found.is_sorted());
    let seventh = cloud.vms().into_iter().find(|vm| vm.launch_index == 7).unwrap();
    assert_eq!(found[cloud.vms().iter().position(|vm| *vm == seventh).unwrap()], 7);
    found.sort();
    assert_eq!(found, Vec::from_iter(0..20));

    let by_index = ec2.describe_instances().filters(filter("ami-launch-index", &["7"]));
    let reply = by_index.send().await.unwrap();
    let [only] = reply.reservations()[0].instances() else { panic!("{reply:?}") };
    assert_eq!(only.instance_id(), Some(&*seventh.id));
}

#[tokio::test(start_paused = true)]
async fn a_partly_filled_launch_may_have_gaps_and_a_repeat_does_not_fill_them() {
    for sparse in [false, true] {
        let (cloud, ec2) = setup();
        cloud.configure(|it| it.sparse_launch_indexes = sparse);
        cloud.set_capacity(Capacity::of(3));
        let go = || indexes(launch(&ec2).max_count(50).client_token("t"));
        let first = go().await;
        assert_eq!((first.len(), first.iter().any(|index| *index >= 3)), (3, sparse));
        cloud.clear_capacity();
        assert_eq!(go().await, first);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_or_a_subnet_refuses_the_whole_launch_or_fills_a_part() {
    const SMALL: &str = "subnet-00000000000000005";
    for (quota, subnet, code) in [
        (Some(3), ready::SUBNET, "400 VcpuLimitExceeded"),
        (None, SMALL, "400 InsufficientFreeAddressesInSubnet"),
    ] {
        let (cloud, ec2) = setup();
        let small = serde_json::json!({"subnet": {"id": SMALL, "addresses": 3}});
        cloud.add(serde_json::from_value(small).unwrap());
        cloud.configure(|it| it.instance_quota = quota);
        let go = || launch(&ec2).subnet_id(subnet).max_count(5);
        assert_eq!(refusal(go().send().await), code);
        cloud.configure(|it| it.partial_at_limits = true);
        assert_eq!(refusal(go().min_count(4).send().await), code);
        assert_eq!(indexes(go()).await.len(), 3);
        assert_eq!(refusal(go().send().await), code);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeat_after_one_vms_death_gives_an_error_or_all_or_the_survivors() {
    let (cloud, ec2) = setup();
    cloud.configure(|it| (it.token_lifetime, it.linger) = (SECOND, 60 * SECOND));
    let go = || launch(&ec2).max_count(3).client_token("t");
    go().send().await.unwrap();
    cloud.change_vm(&cloud.vms()[0].id, VmChange::Terminate);
    sleep(10 * SECOND).await;
    assert_eq!(refusal(go().send().await), "400 IdempotentInstanceTerminated");
    cloud.configure(|it| it.replay_dead = true);
    assert_eq!(indexes(go()).await.len(), 3);
    cloud.configure(|it| (it.replay_dead, it.replay_survivors) = (false, true));
    assert_eq!(indexes(go()).await.len(), 2);

    // The token outlasts the dead VM, since two others still run.
    sleep(600 * SECOND).await;
    assert_eq!((indexes(go()).await.len(), cloud.vms().len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn vms_of_one_launch_appear_one_by_one_and_a_repeat_may_leave_out_the_hidden() {
    let (cloud, ec2) = setup();
    cloud.configure(|it| it.hide_spread = 100 * SECOND);
    let go = || indexes(launch(&ec2).max_count(20).client_token("t"));
    go().await;
    sleep(50 * SECOND).await;
    let shown = cloud.vms().into_iter().filter(|vm| !vm.hidden).map(|vm| vm.launch_index as i32);
    let shown = BTreeSet::from_iter(shown);
    assert!((1..20).contains(&shown.len()));
    assert_eq!(go().await.len(), 20);
    cloud.configure(|it| it.replay_omits_hidden = true);
    assert_eq!(BTreeSet::from_iter(go().await), shown);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_vms_launch_at_once_and_then_two_a_second() {
    const THROTTLED: &str = "503 RequestLimitExceeded";
    let (cloud, ec2) = setup();
    cloud.configure(|it| it.rate_limit_speed = 1.0);
    let all = || launch(&ec2).max_count(1000).send();
    cloud.set_capacity(Capacity::of(2));
    all().await.unwrap();
    assert_eq!(refusal(all().await), THROTTLED);
    sleep(SECOND).await;
    assert_eq!(refusal(all().await), "500 InsufficientInstanceCapacity");

    cloud.configure(|it| it.charges_max_count = true);
    assert_eq!(refusal(all().await), "500 InsufficientInstanceCapacity");
    cloud.clear_capacity();
    sleep(5 * SECOND).await;
    assert_eq!(refusal(launch(&ec2).max_count(11).send().await), THROTTLED);
    assert_eq!(indexes(launch(&ec2).max_count(10)).await.len(), 10);
}
