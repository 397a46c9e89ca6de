//! A pool replaces machines that have reached its `maxAgeSeconds`.

use serde_json::json;
use vmdriver::testkit::mock::{Capacity, ready};

use crate::world::{World, condition};

fn serving(world: &World) -> usize {
    let is_serving = |name: &&String| {
        world.machine(name)["status"]["reason"] == "NodeReady" && !world.is_deleting(name)
    };
    world.names().iter().filter(is_serving).count()
}

fn markets(world: &World) -> Vec<String> {
    world.names().iter().map(|name| world.machine(name)["status"]["market"].to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn old_machines_are_replaced_one_by_one_which_brings_the_pool_back_to_spot() {
    let mut world = World::new().await;
    world.cloud.set_capacity(Capacity::of(0).market("spot"));
    world.add_pool(2, json!({ "choices": { "markets": ["spot", "on-demand"] } }));
    world.edit_pool(json!({ "maxAgeSeconds": 600 }));
    let old = world.until_pool_is_ready(2).await;
    assert_eq!(markets(&world), [r#""on-demand""#; 2]);
    world.cloud.set_capacity(Capacity::of(9).market("spot"));

    world.throughout(560, "they stay", |world| world.names() == old).await;
    let is_in_budget = |world: &World| serving(world) >= 2 && world.live_vms().len() <= 3;
    world.throughout(180, "it keeps within its budget", is_in_budget).await;
    assert_eq!(markets(&world), [r#""spot""#; 2]);
    let notes = world.notes("pool", "ReplacingMachine");
    assert!(
        notes.len() == 2 && notes.iter().all(|note| note.contains("MaxAgeReached")),
        "{notes:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_pool_whose_replacements_cannot_launch_keeps_its_old_machines() {
    let mut world = World::new().await;
    world.add_pool(3, json!({}));
    world.edit_pool(json!({ "maxAgeSeconds": 600, "maxUnavailable": 2 }));
    world.until_pool_is_ready(3).await;
    world.cloud.set_capacity(Capacity::of(0).instance_type(ready::INSTANCE_TYPE));
    world.throughout(700, "all serve", |world| serving(world) == 3).await;
    assert_eq!(world.names().len(), 4);
    assert_eq!(condition(&world.pool(), "RollingOut")["reason"], "MaxAgeReached");
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_a_clock_never_takes_a_pool_below_its_size() {
    const HOUR: i64 = 60 * 60;
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    world.edit_pool(json!({ "maxAgeSeconds": 1200, "maxUnavailable": 2 }));
    let names = world.until_pool_is_ready(2).await;
    // The controller's host has no say, and a short jump of the API server's clock is made up slowly.
    world.jump_clock(24 * HOUR);
    world.start();
    world.pass(5).await;
    for jump in [HOUR / 2, -24 * HOUR] {
        world.api.jump_clock(jump);
        world.edit_pool(json!({ "maxUnhealthy": jump.abs() % 7 }));
        world.throughout(30, "they stay", |world| world.names() == names).await;
    }
    // A long one cannot be told from a long time asleep, and starts an ordinary rollout.
    world.api.jump_clock(48 * HOUR);
    world.start();
    world.throughout(120, "two serve", |world| serving(world) >= 2).await;
    assert_eq!(world.cloud.vms().len(), 4);
}
