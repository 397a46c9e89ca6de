//! Which machines count when a worker picks its zone.

use serde_json::{Value, json};
use vmdriver::testkit::mock::ready;

use super::{OURS, SET_LABEL};
use crate::world::World;

/// Adds a worker of this MachineSet, and returns the last letter of the zone that it comes up in.
async fn launch(world: &mut World, name: &str, machine_set: &str, subnets: Value) -> char {
    world.add_worker(name, json!({ "vm": { "subnet": null }, "choices": { "subnets": subnets } }));
    world.patch(OURS, name, json!({ "metadata": { "labels": { SET_LABEL: machine_set } } }));
    world.until_ready_is(name, "VmRunning").await;
    world.cloud.vm(&world.vm_id(name)).unwrap().zone.pop().unwrap()
}

fn anywhere() -> Value {
    json!({ "tags": { "tier": "nodes" } })
}

#[tokio::test(start_paused = true)]
async fn the_machines_that_a_rollout_will_end_do_not_count() {
    let mut world = World::with_provider(&[]).await;
    for name in ["old-1", "old-2"] {
        launch(&mut world, name, "old", json!({ "ids": [ready::SUBNET] })).await;
    }
    let mut zones = Vec::new();
    for name in ["new-1", "new-2", "new-3"] {
        zones.push(launch(&mut world, name, "new", anywhere()).await);
    }
    zones.sort_unstable();
    assert_eq!(zones, ['a', 'b', 'c']);
}

#[tokio::test(start_paused = true)]
async fn the_successor_of_a_machine_that_is_being_drained_takes_its_zone() {
    let mut world = World::with_provider(&[]).await;
    for name in ["first", "second"] {
        launch(&mut world, name, "set", anywhere()).await;
    }
    let zone = launch(&mut world, "drained", "set", anywhere()).await;
    world.patch("machines", "drained", json!({ "metadata": { "finalizers": ["draining"] } }));
    world.delete("machines", "drained");
    assert_eq!(launch(&mut world, "successor", "set", anywhere()).await, zone);
}

#[tokio::test(start_paused = true)]
async fn a_zone_in_which_a_node_never_joined_is_avoided_by_the_rest_of_its_set() {
    let mut world = World::with_provider(&[]).await;
    for name in ["first", "second"] {
        launch(&mut world, name, "set", anywhere()).await;
        world.report_node(name);
    }
    let zone = launch(&mut world, "stuck", "set", anywhere()).await;
    world.until_ready_is("stuck", "NodeStartupTimeout").await;
    world.delete_worker("stuck");
    assert_ne!(launch(&mut world, "successor", "set", anywhere()).await, zone);
    let cause = format!("us-east-1{zone}, where a new machine has failed (NodeStartupTimeout)");
    assert_eq!(world.ours("successor")["status"]["passedOver"], json!([cause]));
    assert!(world.notes("successor", "FellBack")[0].ends_with(&cause));
}
