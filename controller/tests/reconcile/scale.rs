//! What large pools cost, counted in calls and writes. scripts/bench-controller measures the times.

use std::time::Duration;

use serde_json::json;
use vmdriver::testkit::mock::{Capacity, Fault};

use crate::{
    choices::{three_zones, vms_by_zone},
    world::World,
};

/// All calls to the cloud so far.
pub fn ec2_calls(world: &World) -> u64 {
    world.cloud.counts().values().flat_map(|outcomes| outcomes.values()).sum()
}

#[tokio::test(start_paused = true)]
async fn a_large_pool_shares_its_launches_and_takes_few_calls_and_writes() {
    const SIZE: usize = 240;
    let mut world = World::new().await;
    world.add_pool(SIZE as u32, three_zones());
    let seconds = world.until("the last launch", |world| world.cloud.vms().len() == SIZE).await;
    assert!(seconds <= 10, "{seconds} s");
    world.until_pool_is_ready(SIZE).await;
    assert_eq!(vms_by_zone(&world), [SIZE / 3; 3]);
    assert!(world.cloud.count("RunInstances") <= 24, "{:?}", world.cloud.counts());
    let writes = world.api.writes().len();
    assert!(writes <= SIZE * 11 / 2, "{writes} writes");

    world.edit_pool(json!({ "replicas": 0 }));
    world.until_pool_is_ready(0).await;
    assert!(ec2_calls(&world) <= 3 * SIZE as u64, "{:?}", world.cloud.counts());
}

#[tokio::test(start_paused = true)]
async fn machines_that_fall_back_together_spread_evenly() {
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.latency = Duration::from_secs(2));
    world.cloud.set_capacity(Capacity::none().zone('a'));
    world.add_pool(36, three_zones());
    world.until_pool_is_ready(36).await;
    assert_eq!(vms_by_zone(&world), [0, 18, 18]);
}

#[tokio::test(start_paused = true)]
async fn a_shared_launch_whose_answer_and_journal_are_lost_is_not_repeated() {
    const SIZE: usize = 30;
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(100));
    let slow = Fault::delay("RunInstances", Duration::from_secs(20));
    world.cloud.inject(slow.after_acting().forever());
    world.add_pool(SIZE as u32, json!({}));
    world.until("the launches", |world| world.cloud.vms().len() == SIZE).await;
    assert!(world.cloud.count("RunInstances") < SIZE as u64 / 2, "no launch was shared");

    world.stop();
    world.cloud.clear_faults();
    world.restart_driver().await;
    world.start();
    let names = world.names();
    assert_eq!(world.until_pool_is_ready(SIZE).await, names);
    assert_eq!(world.cloud.vms().len(), SIZE);
}

#[tokio::test(start_paused = true)]
async fn nor_is_it_repeated_if_the_statuses_cannot_be_read_either() {
    const SIZE: usize = 12;
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(100));
    let slow = Fault::delay("RunInstances", Duration::from_secs(20));
    world.cloud.inject(slow.after_acting().forever());
    world.add_pool(SIZE as u32, json!({}));
    world.until("the launches", |world| world.cloud.vms().len() == SIZE).await;

    world.stop();
    for name in world.names() {
        world.patch("machines", &name, json!({ "status": { "joinedAt": "9999-12-31T23:59:59Z" } }));
    }
    world.cloud.clear_faults();
    world.restart_driver().await;
    world.start();
    world.until_pool_is_ready(SIZE).await;
    assert_eq!(world.cloud.vms().len(), SIZE);
}
