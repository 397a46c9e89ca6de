//! Objects that have lost their status, their UID or their owner.

use std::time::Duration;

use serde_json::{Value, json};
use vmdriver::testkit::mock::VmChange;

use crate::{
    api_server::GUARDED,
    world::{World, condition},
};

/// Makes the objects again as a restore does: with new UIDs and no status.
pub fn restore(world: &World, resource: &str, objects: &[Value], change: impl Fn(&mut Value)) {
    for mut object in objects.iter().cloned() {
        object.as_object_mut().unwrap().remove("status");
        change(&mut object["metadata"]);
        world.api.create(resource, object).unwrap();
    }
}

async fn assert_same_pool(world: &mut World, names: &[String]) {
    assert_eq!(world.until_pool_is_ready(names.len()).await, names);
    world
        .throughout(90, "no VM comes or goes", |world| {
            world.names() == names && world.cloud.vms().len() == names.len()
        })
        .await;
    assert_eq!(world.live_vms().len(), names.len());
    for machine in world.api.list("machines") {
        assert_eq!(
            machine["metadata"]["ownerReferences"][0]["uid"],
            world.pool()["metadata"]["uid"]
        );
        assert_eq!(condition(&machine, "UpToDate")["status"], "True");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_pool_has_the_same_vms() {
    let mut world = World::new().await;
    world.add_pool(3, json!({}));
    let names = world.until_pool_is_ready(3).await;
    for owner in ["stripped", "mapped", "stale"] {
        for keeps_annotations in [true, false] {
            let (pools, machines) = (world.take("machinepools"), world.take("machines"));
            world.start();
            restore(&world, "machinepools", &pools, |_| {});
            // Backup tools restore one kind after the other, while the controller runs.
            world.pass(20).await;
            assert_eq!(world.pool()["status"]["reason"], "AwaitingRestore");
            let uid = world.pool()["metadata"]["uid"].take();
            restore(&world, "machines", &machines, |metadata| {
                match owner {
                    "stripped" => metadata["ownerReferences"] = json!([]),
                    "mapped" => metadata["ownerReferences"][0]["uid"] = uid.clone(),
                    _ => {}
                }
                if !keeps_annotations {
                    metadata["annotations"] = json!({});
                }
            });
            assert_same_pool(&mut world, &names).await;
        }
    }
}

/// Returns a world that has lost a pool of three, that pool's template, and its Machines.
async fn lost_pool() -> (World, Value, Vec<Value>) {
    let mut world = World::new().await;
    world.add_pool(3, json!({}));
    world.until_pool_is_ready(3).await;
    let template = world.take("machinepools")[0]["spec"]["template"].take();
    let machines = world.take("machines");
    world.start();
    (world, template, machines)
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_is_applied_again_without_replicas_keeps_the_machines_that_it_finds() {
    let autoscaled = json!({ "minReplicas": 0, "maxReplicas": 5 });
    for mut spec in [json!({}), autoscaled, json!({ "paused": true })] {
        let (mut world, template, machines) = lost_pool().await;
        restore(&world, "machines", &machines, |metadata| metadata["ownerReferences"] = json!([]));
        let names = world.names();
        spec["template"] = template;
        world.add("machinepools", "pool", json!({ "spec": spec }));
        world.pass(10).await;
        assert_eq!(world.pool()["spec"]["replicas"], 3, "{spec}");
        world.edit_pool(json!({ "paused": null }));
        assert_same_pool(&mut world, &names).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_autoscaled_pool_grows_by_the_machines_that_are_restored_after_it() {
    let (mut world, template, machines) = lost_pool().await;
    let spec = json!({ "minReplicas": 0, "maxReplicas": 5, "template": template });
    world.add("machinepools", "pool", json!({ "spec": spec }));
    for (size, machine) in machines.chunks(1).enumerate() {
        world.pass(10).await;
        assert_eq!(world.pool()["spec"]["replicas"], size);
        restore(&world, "machines", machine, |metadata| metadata["ownerReferences"] = json!([]));
    }
    let names = world.names();
    assert_same_pool(&mut world, &names).await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_remembers_that_a_vm_is_from_another_spec() {
    let mut world = World::new().await;
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    world.patch("machines", "a", json!({ "spec": { "vm": { "keyName": "admin" } } }));
    let machines = world.take("machines");
    restore(&world, "machines", &machines, |_| {});
    world.start();
    world.until_reason("a", "NodeReady").await;
    assert_eq!(condition(&world.machine("a"), "UpToDate")["reason"], "SpecDiffers");
}

#[tokio::test(start_paused = true)]
async fn a_restored_machine_that_is_deleted_at_once_waits_for_its_secret_and_is_drained() {
    for keeps_annotations in [true, false] {
        let mut world = World::new().await;
        world.add_machine("a", json!({}));
        world.until_reason("a", "NodeReady").await;
        world.add_pod("db", &world.vm_id("a"), json!({ GUARDED: "" }));
        let (secrets, mut machines) = (world.take("secrets"), world.take("machines"));
        if !keeps_annotations {
            machines[0]["metadata"]["annotations"] = json!({});
        }
        restore(&world, "machines", &machines, |_| {});
        world.delete("machines", "a");
        world.start();
        world.until_reason("a", "SecretNotFound").await;
        world.throughout(400, "it waits", |world| !world.machine("a").is_null()).await;

        restore(&world, "secrets", &secrets, |_| {});
        let blocked =
            |world: &World| condition(&world.machine("a"), "Drained")["reason"] == "DrainBlocked";
        world.until("the drain", blocked).await;
        assert_eq!(world.live_vms().len(), 1);
        world.delete("pods", "db");
        world.until_gone("a").await;
        assert!(world.live_vms().is_empty() && world.api.list("nodes").is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_launches_nothing_while_ec2_may_hide_the_vm() {
    let mut world = World::new().await;
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    let machines = world.take("machines");
    // Until then, the driver's own memory of the launch would prevent a second one.
    world.pass(310).await;
    world.cloud.change_vm(&world.vm_id("a"), VmChange::Hide(Duration::from_secs(100)));
    restore(&world, "machines", &machines, |metadata| metadata["annotations"] = json!({}));
    world.start();
    world.until_reason("a", "LaunchUnsettled").await;
    world.until_reason("a", "NodeReady").await;
    assert_eq!(world.cloud.vms().len(), 1);

    // Once no VM can be hidden, one that has none gets one.
    restore(&world, "machines", &machines, |metadata| metadata["name"] = json!("copy"));
    let copy = world.until_reason("copy", "NodeReady").await;
    assert_ne!(copy["providerID"], world.machine("a")["status"]["providerID"]);
}

#[tokio::test(start_paused = true)]
async fn a_status_that_cannot_be_read_is_built_anew_and_holds_up_nothing() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    let names = world.until_pool_is_ready(2).await;
    let too_late = "9999-12-31T23:59:59Z";
    world.patch("machines", &names[0], json!({ "status": { "joinedAt": too_late } }));
    world.patch(
        "machines",
        &names[1],
        json!({ "status": { "provisionedAt": "9999-12-30T00:00:00Z" } }),
    );
    world.patch(
        "machinepools",
        "pool",
        json!({ "status": { "backoff": { "rounds": 1, "lastTime": too_late } } }),
    );
    let ready = json!({ "type": "Ready", "status": "True", "lastHeartbeatTime": too_late });
    world.patch("nodes", &world.vm_id(&names[1]), json!({ "status": { "conditions": [ready] } }));
    world.start();
    world.pass(5).await;
    assert_same_pool(&mut world, &names).await;
    assert_eq!(world.events(&names[0]), ["StatusUnreadable"]);
    assert_ne!(world.machine(&names[0])["status"]["joinedAt"], too_late);
}
