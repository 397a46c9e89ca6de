//! The ordinary life of machines and pools.

use std::time::Duration;

use serde_json::json;
use vmdriver::testkit::mock::{Fault, Resource, ready};

use crate::{
    api_server::GUARDED,
    world::{World, condition, key},
};

#[tokio::test(start_paused = true)]
async fn a_machine_gets_one_vm_and_then_nothing_is_written() {
    let mut world = World::new().await;
    world.add_machine("a", json!({}));
    let status = world.until_reason("a", "NodeReady").await;
    assert_eq!(status["providerID"], format!("aws:///us-east-1a/{}", world.vm_id("a")));
    world.until("Running", |world| world.machine("a")["status"]["vmState"] == "Running").await;

    let writes = world.api.writes();
    world.start();
    world.throughout(700, "nothing is written", |world| world.api.writes() == writes).await;
    assert_eq!(world.cloud.vms().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shown_and_ends_when_its_cause_does() {
    let mut world = World::new().await;
    world.patch("secrets", "aws", json!({ "data": key("not-the-secret") }));
    world.add_machine("a", json!({ "vm": { "instanceProfile": "late" } }));
    let status = world.until_reason("a", "AuthFailure").await;
    assert_eq!(status["lastFailure"]["field"], "spec.credentialsSecretRef");

    // A fix in the Secret is tried at once, and one in AWS at the next regular attempt.
    world.patch("secrets", "aws", json!({ "data": key(ready::SECRET) }));
    let next = |world: &World| world.machine("a")["status"]["reason"] == "InstanceProfileNotFound";
    assert!(world.until("the next failure", next).await < 5);
    let permanent =
        |world: &World| world.machine("a")["status"]["lastFailure"]["retry"] == "Permanent";
    world.until("the end of its grace", permanent).await;
    world.cloud.add(Resource::profile("late"));
    let cured = |world: &World| world.machine("a")["status"]["lastFailure"].is_null();
    assert!((265..=305).contains(&world.until("its recovery", cured).await));
    assert!(world.events("a").contains(&"Recovered".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_drains_before_it_terminates_and_leaves_nothing() {
    let mut world = World::new().await;
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    let node = world.vm_id("a");
    world.add_pod("db", &node, json!({ GUARDED: "" }));
    world.delete("machines", "a");
    world.delete("secrets", "aws");
    world.until_reason("a", "DrainBlocked").await;
    assert_eq!(world.api.get("nodes", &node).unwrap()["spec"]["unschedulable"], true);
    world.throughout(60, "the VM lives", |world| world.live_vms().len() == 1).await;

    world.patch("pods", "db", json!({ "metadata": { "labels": null } }));
    world.until_gone("a").await;
    assert!(world.live_vms().is_empty());
    assert!(world.api.list("pods").is_empty() && world.api.list("nodes").is_empty());
    world.until("the Secret's release", |world| world.api.get("secrets", "aws").is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_dies_during_a_launch_loses_no_vm() {
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(40));
    world.cloud.inject(Fault::delay("RunInstances", Duration::from_secs(10)).after_acting());
    world.add_machine("a", json!({}));
    world.until("the launch", |world| !world.cloud.vms().is_empty()).await;
    world.start();
    world.delete("machines", "a");
    world.until_reason("a", "LaunchUnsettled").await;
    world.until_gone("a").await;
    assert_eq!((world.cloud.vms().len(), world.live_vms().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_rollout_replaces_every_machine_within_its_limits() {
    let mut world = World::new().await;
    world.add_pool(3, json!({}));
    world.until_pool_is_ready(3).await;
    let before = world.api.versions("machinepools", "pool").len();

    world.edit_template(json!({ "vm": { "instanceType": "m5.xlarge" } }));
    world.throughout(60, "the surge is one", |world| world.live_vms().len() <= 4).await;
    world.until_pool_is_ready(3).await;
    assert!(world.live_vms().iter().all(|vm| vm.instance_type == "m5.xlarge"));
    assert_eq!(world.cloud.vms().len(), 6);
    for pool in &world.api.versions("machinepools", "pool")[before..] {
        assert_eq!(condition(pool, "Available")["status"], "True", "{pool}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_lags_makes_no_machine_too_many() {
    let mut world = World::new().await;
    world.add_pool(0, json!({}));
    world.until_pool_is_ready(0).await;
    world.api.lag_watches("machines", Duration::from_secs(25));
    world.edit_pool(json!({ "replicas": 3 }));
    world.throughout(200, "there are three at most", |world| world.names().len() <= 3).await;
    world.until_pool_is_ready(3).await;
    assert_eq!(world.cloud.vms().len(), 3);
}
