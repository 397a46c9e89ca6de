//! Work moves before AWS takes a VM.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;
use vmdriver::testkit::mock::{StatusCheck, VmChange};

use crate::{
    api_server::GUARDED,
    world::{World, condition, node},
};

pub const DAY: Duration = Duration::from_hours(24);

pub fn schedule(world: &World, machine: &str, code: &str, after: Duration) {
    let event = VmChange::Schedule { code: code.into(), after };
    assert!(world.cloud.change_vm(&world.vm_id(machine), event));
}

#[tokio::test(start_paused = true)]
async fn interrupted_machines_are_drained_and_replaced_at_once_and_together() {
    let mut world = World::new().await;
    world.add_pool(3, json!({ "vm": { "market": { "type": "spot" } } }));
    let names = world.until_pool_is_ready(3).await;
    let ids: Vec<_> = names.iter().map(|name| world.vm_id(name)).collect();
    for (index, id) in ids[..2].iter().enumerate() {
        world.add_pod(&format!("free-{index}"), id, json!({}));
        world.add_pod(&format!("guarded-{index}"), id, json!({ GUARDED: "" }));
        assert!(world.cloud.change_vm(id, VmChange::Interrupt));
    }
    let moved = |world: &World| world.live_vms().len() == 5 && world.api.list("pods").len() == 2;
    assert!(world.until("two replacements and two evictions", moved).await < 20);
    assert_eq!(world.events(&names[0]), ["SpotInterruptionAnnounced"]);

    // A budget holds its pod until AWS ends the VM.
    assert!(world.until_gone(&names[0]).await > 90);
    assert_eq!(world.until_pool_is_ready(3).await[0], names[2]);
    assert_eq!(world.cloud.vms().len(), 5);
    assert!(
        world.has_metric(r#"replacements_total{pool="pool",cause="SpotInterruptionAnnounced"} 2"#)
    );
    assert!(world.pool()["status"]["backoff"].is_null());
}

#[tokio::test(start_paused = true)]
async fn a_distant_retirement_keeps_to_the_limits_of_a_rollout() {
    let mut world = World::new().await;
    world.add_pool(3, json!({}));
    let names = world.until_pool_is_ready(3).await;
    let before = world.api.versions("machinepools", "pool").len();
    names.iter().for_each(|name| schedule(&world, name, "instance-retirement", 14 * DAY));
    world
        .until("all three to go", |world| {
            assert!(world.live_vms().len() <= 4);
            names.iter().all(|name| world.machine(name).is_null())
        })
        .await;
    world.until_pool_is_ready(3).await;
    assert_eq!(world.cloud.vms().len(), 6);
    for pool in &world.api.versions("machinepools", "pool")[before..] {
        assert_eq!(condition(pool, "Available")["status"], "True", "{pool}");
    }
    let notes = world.notes("pool", "ReplacingMachine");
    assert!(notes.len() == 3 && notes[0].contains("RetirementScheduled"), "{notes:?}");
}

#[tokio::test(start_paused = true)]
async fn other_notices_are_shown_while_they_last_and_replace_nothing() {
    let mut world = World::new().await;
    world.add_pool(1, json!({}));
    let name = world.until_pool_is_ready(1).await.remove(0);
    schedule(&world, &name, "system-reboot", DAY);
    world.cloud.change_vm(&world.vm_id(&name), VmChange::Impair(StatusCheck::System));
    let notices = |world: &World| world.machine(&name)["status"]["notices"].take();
    world.until("both", |world| notices(world).as_array().is_some_and(|it| it.len() == 2)).await;
    assert!(world.has_metric(r#"machine_notices{pool="pool",reason="MaintenanceScheduled"} 1"#));

    let writes = world.api.writes();
    world.start();
    world.throughout(90, "nothing is written", |world| world.api.writes() == writes).await;
    let mut events = world.events(&name);
    events.sort();
    assert_eq!(events, ["MaintenanceScheduled", "StatusCheckFailed"]);

    world.cloud.change_vm(&world.vm_id(&name), VmChange::Recover);
    world.cloud.change_vm(&world.vm_id(&name), VmChange::CancelEvents);
    world.until("their end", |world| notices(world).is_null()).await;
    assert_eq!(world.cloud.vms().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn vms_that_all_retire_soon_get_replacements_first_and_a_budget_holds_until_aws_acts() {
    let mut world = World::new().await;
    world.add_pool(3, json!({}));
    let names = world.until_pool_is_ready(3).await;
    world.add_pod("db", &world.vm_id(&names[0]), json!({ GUARDED: "" }));
    world.kubelet = |_| None;
    let retires_in = Duration::from_mins(25);
    names.iter().for_each(|name| schedule(&world, name, "instance-retirement", retires_in));
    let retirement = Instant::now() + retires_in;
    world.until("three replacements", |world| world.live_vms().len() == 6).await;
    let all_serve = |world: &World| names.iter().all(|name| !world.is_deleting(name));
    world.throughout(60, "none is drained", all_serve).await;

    world.kubelet = |vm| Some(node(vm));
    assert!(world.until_gone(&names[1]).await < 20);
    let left = (retirement - Instant::now()).as_secs();
    world.throughout(left - 5, "the VM lives", |world| world.has_live_vm(&names[0])).await;
    assert!(world.until_gone(&names[0]).await < 60);
}
