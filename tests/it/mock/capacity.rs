//! EC2's capacity for launches, by type, zone and market.

use vmdriver::testkit::mock::Capacity;

use super::*;

const NO_CAPACITY: &str = "500 InsufficientInstanceCapacity";

#[tokio::test(start_paused = true)]
async fn a_capacity_rule_applies_only_to_its_own_type_zone_and_market() {
    let (cloud, ec2) = setup();
    cloud.set_capacity(Capacity::none().instance_type("m5.large").zone('a').market("spot"));
    assert_eq!(refusal(spot(&ec2).send().await), NO_CAPACITY);
    assert_eq!(refusal(spot(&ec2).dry_run(true).send().await), "412 DryRunOperation");
    launched(launch(&ec2)).await;
    launched(spot(&ec2).subnet_id(ready::SUBNET_C)).await;
    launched(spot(&ec2).instance_type("m6i.large".into())).await;
    cloud.clear_capacity();
    cloud.set_capacity(Capacity::none().caller("AKIAOTHER"));
    launched(spot(&ec2)).await;
}

#[tokio::test(start_paused = true)]
async fn the_newest_rule_decides_and_a_repeat_needs_no_capacity() {
    let (cloud, ec2) = setup();
    cloud.set_capacity(Capacity::none());
    cloud.set_capacity(Capacity::of(3).zone('a'));
    let first = launched(launch(&ec2).client_token("t")).await;
    assert_eq!(refusal(launch(&ec2).min_count(3).max_count(3).send().await), NO_CAPACITY);
    assert_eq!(launch(&ec2).max_count(5).send().await.unwrap().instances().len(), 2);
    assert_eq!(refusal(launch(&ec2).send().await), NO_CAPACITY);
    assert_eq!(launched(launch(&ec2).client_token("t")).await, first);
}

#[tokio::test(start_paused = true)]
async fn a_capacity_error_can_bind_the_token() {
    let (cloud, ec2) = setup();
    cloud.configure(|settings| settings.failure_binds_token = true);
    cloud.set_capacity(Capacity::none().instance_type("m5.large"));
    let go = || launch(&ec2).client_token("t");
    assert_eq!(refusal(go().send().await), NO_CAPACITY);
    let other_type = go().instance_type("m6i.large".into()).send().await;
    assert_eq!(refusal(other_type), "400 IdempotentParameterMismatch");
    cloud.set_capacity(Capacity::plenty().instance_type("m5.large"));
    launched(go()).await;
}
