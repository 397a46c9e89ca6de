//! A pool's size, its limits, and the removal of named machines.

use std::sync::Arc;

use serde_json::{Value, json};
use vmdriver::testkit::mock::Capacity;
use vmdriver_controller::pools::api::{Machine, MachinePool};

use crate::world::{World, condition};

/// Sends the write with which an autoscaler removes machines.
fn remove(world: &World, names: &[&str]) {
    let pool: MachinePool = serde_json::from_value(world.pool()).unwrap();
    let read = |machine: Value| Arc::new(serde_json::from_value::<Machine>(machine).unwrap());
    let members: Vec<_> = world.api.list("machines").into_iter().map(read).collect();
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    world.patch("machinepools", "pool", pool.removal_patch(&names, 0, &members));
}

fn replicas(world: &World) -> Value {
    world.pool()["spec"]["replicas"].take()
}

#[tokio::test(start_paused = true)]
async fn named_machines_go_and_no_other_wherever_the_controller_crashes() {
    for writes in 0..5 {
        let mut world = World::new().await;
        world.add_pool(4, json!({}));
        let names = world.until_pool_is_ready(4).await;
        // By itself, the pool would remove this one.
        world.annotate("machines", &names[3], "delete-first", json!("yes"));
        world.pass(2).await;
        let named = [names[0].as_str(), names[1].as_str()];

        world.api.hang_writes_after(Some(writes));
        remove(&world, &named);
        world.until("the crash", |world| world.api.has_hung()).await;
        remove(&world, &named);
        world.api.hang_writes_after(None);
        world.start();
        assert_eq!(world.until_pool_is_ready(2).await, names[2..]);

        let is_pruned = |world: &World| world.pool()["spec"]["removeMachines"].is_null();
        world.until("an empty list", is_pruned).await;
        remove(&world, &named);
        assert_eq!((replicas(&world), world.cloud.vms().len()), (json!(2), 4));
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_machine_that_is_held_stays_and_costs_no_other() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    let names = world.until_pool_is_ready(2).await;
    world.annotate("machines", &names[0], "hold", json!("yes"));
    world.pass(2).await;
    remove(&world, &[names[0].as_str()]);
    world.throughout(30, "both stay", |world| world.live_vms().len() == 2).await;
    world.annotate("machines", &names[0], "hold", Value::Null);
    assert_eq!(world.until_pool_is_ready(1).await, names[1..]);
}

#[tokio::test(start_paused = true)]
async fn removing_a_replacement_that_cannot_launch_does_not_shrink_the_pool() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    let old = world.until_pool_is_ready(2).await;
    world.cloud.set_capacity(Capacity::of(0).instance_type("m6i.large"));
    world.edit_template(json!({ "vm": { "instanceType": "m6i.large" } }));
    let replacement = world.until_machines(3).await.remove(2);
    remove(&world, &[replacement.as_str()]);
    world.until_gone(&replacement).await;
    world.pass(10).await;
    assert_eq!(replicas(&world), 2);
    assert!(old.iter().all(|name| !world.is_deleting(name) && world.has_live_vm(name)));
}

#[tokio::test(start_paused = true)]
async fn a_pool_keeps_within_its_limits_and_keeps_its_size_when_replicas_is_dropped() {
    let mut world = World::new().await;
    world.stop();
    world.add_pool(0, json!({}));
    world.edit_pool(json!({ "replicas": null, "minReplicas": 2, "maxReplicas": 4 }));
    world.start();
    world.until_pool_is_ready(2).await;
    assert_eq!(replicas(&world), 2);
    assert_eq!(world.pool()["status"]["selector"], "vmdriver.internal/pool=pool");

    world.edit_pool(json!({ "replicas": 9 }));
    let names = world.until_pool_is_ready(4).await;
    assert_eq!((replicas(&world), world.cloud.vms().len()), (json!(4), 4));

    // As `kubectl apply` does once the manifest no longer has the field.
    world.edit_pool(json!({ "replicas": null }));
    world.throughout(20, "they stay", |world| world.live_vms().len() == 4).await;
    assert_eq!((replicas(&world), world.names()), (json!(4), names));

    world.edit_pool(json!({ "replicas": 0 }));
    world.until_pool_is_ready(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_pool_with_a_broken_template_stays_small_until_that_is_corrected() {
    let mut world = World::new().await;
    world.kubelet = |_| None;
    world.add_pool(400, json!({ "vm": { "image": "not-an-image" } }));
    world.until_machines(100).await;
    world.throughout(8, "no more come", |world| world.names().len() == 100).await;
    assert_eq!(
        condition(&world.pool(), "MachinesReady")["reason"],
        world.pool()["status"]["reason"]
    );
    assert_eq!(world.pool()["status"]["failedReplicas"], 100);

    world.edit_template(json!({ "vm": { "image": vmdriver::testkit::mock::ready::IMAGE } }));
    world.until("growth", |world| world.names().len() > 100).await;
}
