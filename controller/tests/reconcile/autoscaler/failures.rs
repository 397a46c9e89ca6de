//! Which failures make the autoscaler back off, and what its deletes of failed instances may remove.

use serde_json::json;
use vmdriver::testkit::mock::{Capacity, Fault, ready};
use vmdriver_controller::pools::autoscaler::contract::{ErrorClass, InstanceState};

use super::{Autoscaler, autoscaled_pool, unregistered};
use crate::world::World;

/// The seconds between two of the autoscaler's loops.
const LOOP: u64 = 10;

fn refuse_launches(world: &World, code: &str, message: &str) {
    world.cloud.inject(Fault::error("RunInstances", 400, code, message).forever());
}

/// Deletes the failed instances, as each loop does, and returns their error codes.
async fn delete_failed(autoscaler: &Autoscaler) -> Vec<String> {
    let (nodes, errors): (Vec<_>, Vec<_>) = autoscaler.failed().await.into_iter().unzip();
    autoscaler.delete(&nodes).await.unwrap();
    errors.into_iter().map(|error| error.code).collect()
}

#[tokio::test(start_paused = true)]
async fn no_capacity_a_quota_and_a_permanent_failure_show_in_the_next_loop() {
    let cases: [(fn(&World), _, _); 3] = [
        (
            |world| world.cloud.set_capacity(Capacity::none()),
            "InsufficientCapacity",
            ErrorClass::OutOfResources,
        ),
        (
            |world| refuse_launches(world, "VcpuLimitExceeded", "over the vCPU limit"),
            "InstanceQuotaExceeded",
            ErrorClass::OutOfResources,
        ),
        (
            |world| refuse_launches(world, "UnauthorizedOperation", "not authorized"),
            "AccessDenied",
            ErrorClass::Other,
        ),
    ];
    for (break_launches, reason, class) in cases {
        let mut world = World::new().await;
        let autoscaler = autoscaled_pool(&mut world, 1, json!({})).await;
        let healthy = world.names();
        break_launches(&world);
        autoscaler.increase(2).await.unwrap();
        world.pass(LOOP).await;

        let failed = autoscaler.failed().await;
        for (node, error) in &failed {
            assert_eq!(error.class(), class);
            assert_eq!(autoscaler.group_of(node).await.as_deref(), Some("pool"));
        }
        assert_eq!(delete_failed(&autoscaler).await, [reason; 2]);
        assert_eq!(world.until_machines(1).await, healthy);
        // The autoscaler may hold an older list.
        autoscaler.delete(&[failed[0].0.clone()]).await.unwrap();
        assert_eq!(autoscaler.size().await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_and_a_lost_answer_never_show() {
    for fault in [Fault::throttle("RunInstances"), Fault::disconnect("RunInstances")] {
        let mut world = World::new().await;
        let autoscaler = autoscaled_pool(&mut world, 0, json!({})).await;
        world.cloud.inject(fault.forever());
        autoscaler.increase(1).await.unwrap();
        let name = world.until_machines(1).await.remove(0);
        let has_lasted =
            |world: &World| world.machine(&name)["status"]["lastFailure"]["warned"] == true;
        world.until("a lasting failure", has_lasted).await;
        let status = autoscaler.instances().await.remove(0).status.unwrap();
        assert_eq!((status.state(), status.error), (InstanceState::Creating, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_secret_shows_once_it_has_lasted_and_a_node_that_never_joins_at_its_time_limit() {
    let no_secret = json!({ "userDataSecretRef": { "name": "missing" } });
    let no_node = json!({ "nodeStartupTimeoutSeconds": 60 });
    for (template, reason) in [(no_secret, "SecretNotFound"), (no_node, "NodeStartupTimeout")] {
        let mut world = World::new().await;
        world.kubelet = |_| None;
        let autoscaler = autoscaled_pool(&mut world, 0, template).await;
        autoscaler.increase(1).await.unwrap();
        world.pass(3 * LOOP).await;
        assert_eq!(autoscaler.failed().await, []);
        let name = world.names().remove(0);
        let has_lasted =
            |world: &World| world.machine(&name)["status"]["lastFailure"]["warned"] == true;
        world.until("a lasting failure", has_lasted).await;
        assert_eq!(delete_failed(&autoscaler).await, [reason]);
        world.until_machines(0).await;
        assert!(world.live_vms().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_finds_no_image_fails_with_no_machine() {
    let mut world = World::new().await;
    let denied = Fault::error("DescribeImages", 403, "UnauthorizedOperation", "not authorized");
    world.cloud.inject(denied.forever());
    let choices = json!({ "image": { "ssmParameter": ready::PARAMETER } });
    let template = json!({ "vm": { "image": null }, "choices": choices });
    let autoscaler = autoscaled_pool(&mut world, 0, template).await;
    assert!(autoscaler.template().await.unwrap_err().message().starts_with("AccessDenied: "));

    autoscaler.increase(2).await.unwrap();
    world.pass(LOOP).await;
    assert_eq!(delete_failed(&autoscaler).await, ["AccessDenied"; 2]);
    assert_eq!((autoscaler.size().await, world.names().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_rollout_that_fails_does_not_shrink_the_pool() {
    for (max_surge, max_unavailable) in [(1, 0), (0, 1), (1, 1)] {
        let mut world = World::new().await;
        let autoscaler = autoscaled_pool(&mut world, 3, json!({})).await;
        world.cloud.set_capacity(Capacity::none());
        world.edit_pool(json!({ "maxSurge": max_surge, "maxUnavailable": max_unavailable }));
        world.edit_template(json!({ "vm": { "instanceType": "m5a.large" } }));
        for _ in 0..6 {
            world.pass(LOOP).await;
            assert!(delete_failed(&autoscaler).await.is_empty());
        }
        // This is what the autoscaler tries after 15 minutes.
        for instance in autoscaler.instances().await {
            if instance.status.unwrap().state() == InstanceState::Creating {
                let refusal = autoscaler.delete(&[unregistered(&instance.id)]).await.unwrap_err();
                assert!(refusal.message().contains("rollout"), "{refusal}");
            }
        }
        assert!(autoscaler.decrease(-1).await.is_err());

        // A scale-up of the same pool still fails fast.
        autoscaler.increase(1).await.unwrap();
        world.pass(LOOP).await;
        assert_eq!(delete_failed(&autoscaler).await, ["InsufficientCapacity"]);
        world.pass(3 * LOOP).await;
        assert_eq!((autoscaler.size().await, world.live_vms().len()), (3, 3 - max_unavailable));
    }
}

#[tokio::test(start_paused = true)]
async fn machines_within_the_minimum_keep_trying() {
    let mut world = World::new().await;
    let autoscaler = autoscaled_pool(&mut world, 0, json!({})).await;
    world.cloud.set_capacity(Capacity::none());
    world.edit_pool(json!({ "minReplicas": 2, "replicas": 3 }));
    for expected in [1, 0] {
        world.pass(LOOP).await;
        assert_eq!(delete_failed(&autoscaler).await.len(), expected);
    }
    world.cloud.clear_capacity();
    world.until_pool_is_ready(2).await;
}

#[tokio::test(start_paused = true)]
async fn an_old_list_of_failures_does_not_cost_a_machine_that_has_joined_since() {
    let mut world = World::new().await;
    let autoscaler = autoscaled_pool(&mut world, 0, json!({})).await;
    world.cloud.set_capacity(Capacity::none());
    autoscaler.increase(1).await.unwrap();
    world.pass(LOOP).await;
    let (stand_in, _) = autoscaler.failed().await.remove(0);

    world.cloud.clear_capacity();
    world.until_pool_is_ready(1).await;
    assert!(autoscaler.delete(&[stand_in]).await.unwrap_err().message().contains("has a Node"));
    assert_eq!(autoscaler.size().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_decrease_takes_back_only_what_has_no_vm() {
    let mut world = World::new().await;
    let autoscaler = autoscaled_pool(&mut world, 1, json!({})).await;
    world.kubelet = |_| None;
    autoscaler.increase(1).await.unwrap();
    world.pass(LOOP).await;
    let with_vms = world.names();
    world.cloud.set_capacity(Capacity::none());
    autoscaler.increase(2).await.unwrap();
    world.pass(LOOP).await;

    autoscaler.decrease(-1).await.unwrap();
    assert!(autoscaler.decrease(-3).await.unwrap_err().message().starts_with("only 1 of 3"));
    assert_eq!((autoscaler.size().await, world.until_machines(2).await), (2, with_vms));
}
