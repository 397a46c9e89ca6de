//! Clocks that jump or disagree do not make timeouts end early.

use std::time::Duration;

use serde_json::json;

use crate::world::World;

const ELEVEN_MINUTES: i64 = 11 * 60;

/// A pool of one machine whose Node never joins. The machine is replaced after ten minutes.
async fn waiting_for_a_node() -> (World, Vec<String>) {
    let mut world = World::new().await;
    world.kubelet = |_| None;
    world.add_pool(1, json!({}));
    let names = world.until_machines(1).await;
    world.pass(30).await;
    (world, names)
}

async fn assert_replaced_on_time(mut world: World, names: Vec<String>) {
    world.throughout(480, "the machine is kept", |world| world.names() == names).await;
    let seconds = world.until("a replacement", |world| world.names() != names).await;
    assert!(seconds < 180, "{seconds}");
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_starts_with_a_wrong_clock_keeps_its_timeouts() {
    for jump in [ELEVEN_MINUTES, -ELEVEN_MINUTES] {
        let (mut world, names) = waiting_for_a_node().await;
        world.jump_clock(jump);
        world.start();
        assert_replaced_on_time(world, names).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_the_api_servers_clock_does_not_end_a_timeout() {
    let (world, names) = waiting_for_a_node().await;
    world.api.jump_clock(ELEVEN_MINUTES);
    // Any request shows the controller the new time.
    world.edit_pool(json!({ "maxSurge": 2 }));
    assert_replaced_on_time(world, names).await;
}

#[tokio::test(start_paused = true)]
async fn the_clock_goes_back_at_once_and_forward_gradually() {
    let mut world = World::new().await;
    world.stop();
    let server = world.server();
    let lag_after = async |seconds| {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        server.api::<k8s_openapi::api::core::v1::Secret>("test").get("aws").await.unwrap();
        world.api.now().duration_since(server.clock.now()).as_secs_f64().round() as i64
    };
    assert_eq!(lag_after(0).await, 0);
    world.api.jump_clock(ELEVEN_MINUTES);
    assert_eq!(lag_after(100).await, ELEVEN_MINUTES - 10);
    assert!(lag_after(7000).await.abs() <= 1);
    for jump in [-ELEVEN_MINUTES, 24 * 60 * 60] {
        world.api.jump_clock(jump);
        assert!(lag_after(0).await.abs() <= 1, "{jump}");
    }
}
