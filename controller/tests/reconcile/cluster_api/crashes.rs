//! The provider and its driver are killed before each of the provider's writes in turn.

use std::time::Duration;

use serde_json::json;
use vmdriver::testkit::mock::Capacity;

use crate::{api_server::text, world::World};

/// A worker that has to fall back, in a cloud that hides new VMs, and a provider that got no further
/// than this many writes. `None` if that was enough for the VM to be seen running.
async fn killed_after(writes: usize) -> Option<World> {
    let mut world = World::with_provider(&[]).await;
    world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(20));
    world.cloud.set_capacity(Capacity::none().instance_type("m5.large"));
    world.api.hang_writes_after(Some(writes));
    let choices = json!({ "instanceTypes": ["m5.large", "m5a.large"] });
    world.add_worker("a", json!({ "vm": { "instanceType": null }, "choices": choices }));
    let runs = |world: &World| world.ready("a")["status"] == "True";
    world.until("a write that hangs", |world| world.api.has_hung() || runs(world)).await;
    if runs(&world) {
        return None;
    }
    world.stop();
    world.restart_driver().await;
    world.api.hang_writes_after(None);
    // The first choice would now launch a second VM.
    world.cloud.clear_capacity();
    Some(world)
}

#[tokio::test(start_paused = true)]
async fn wherever_it_is_killed_a_worker_gets_one_vm() {
    let mut with_a_vm = 0;
    for writes in 0.. {
        let Some(mut world) = killed_after(writes).await else { break };
        with_a_vm += world.cloud.vms().len();
        world.start_provider(&[]);
        world.until_ready_is("a", "VmRunning").await;
        assert_eq!(world.cloud.vms().len(), 1, "after {writes} writes");
        assert!(text(&world.ours("a")["spec"]["providerID"]).ends_with(&world.vm_id("a")));
    }
    assert!(with_a_vm >= 2, "no crash came between a launch and its record");
}

#[tokio::test(start_paused = true)]
async fn wherever_it_is_killed_a_deleted_worker_leaves_no_vm() {
    let mut with_a_vm = 0;
    for writes in 0.. {
        let Some(mut world) = killed_after(writes).await else { break };
        with_a_vm += world.cloud.vms().len();
        world.delete_worker("a");
        world.start_provider(&[]);
        world.until("its end", |world| world.ours("a").is_null()).await;
        assert!(world.live_vms().is_empty(), "after {writes} writes");
    }
    assert!(with_a_vm >= 2, "no crash came between a launch and its record");
}
