//! No VM is replaced without need, or ended without a drain.

use serde_json::{Value, json};
use vmdriver::testkit::mock::{self, Fault, ready};

use crate::{
    api_server::GUARDED,
    world::{World, condition, key, node},
};

/// A Ready Node that only its name ties to the VM, as with no cloud controller manager.
fn anonymous_node(vm: &mock::Vm) -> Option<Value> {
    let mut node = node(vm);
    let name = format!("ip-{}.ec2.internal", vm.interfaces[0].private_ip.replace('.', "-"));
    (node["metadata"]["name"], node["spec"]) = (json!(name), json!({}));
    Some(node)
}

#[tokio::test(start_paused = true)]
async fn a_node_with_no_provider_id_is_kept_and_in_the_end_drained() {
    let mut world = World::new().await;
    world.kubelet = anonymous_node;
    world
        .add_pool(1, json!({ "nodeStartupTimeoutSeconds": 30, "nodeUnhealthyTimeoutSeconds": 30 }));
    let name = world.until_machines(1).await.remove(0);
    let status = world.until_reason(&name, "NodeWithoutProviderID").await;
    world.throughout(150, "it is kept", |world| world.names() == [name.clone()]).await;
    assert_eq!(world.events(&name), ["NodeWithoutProviderID"]);

    world.add_pod("db", status["nodeName"].as_str().unwrap(), json!({ GUARDED: "" }));
    world.edit_pool(json!({ "replicas": 0 }));
    world.until_reason(&name, "DrainBlocked").await;
    assert_eq!(world.live_vms().len(), 1);
    world.delete("pods", "db");
    world.until_gone(&name).await;
    assert!(world.api.list("nodes").is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_node_of_whoever_has_a_dead_vms_address_is_left_alone() {
    let mut world = World::new().await;
    world.kubelet = anonymous_node;
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeWithoutProviderID").await;
    world.cloud.change_vm(&world.vm_id("a"), mock::VmChange::Terminate);
    world.until_reason("a", "VmTerminated").await;
    world.delete("machines", "a");
    world.until_gone("a").await;
    assert_eq!(world.api.list("nodes")[0]["spec"], json!({}));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_registers_anew_while_its_vm_cannot_be_ended_is_drained_again() {
    let mut world = World::new().await;
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    let id = world.vm_id("a");
    world.cloud.change_vm(&id, mock::VmChange::Protect(true));
    world.delete("machines", "a");
    world.until_reason("a", "TerminationProtected").await;

    world.patch("nodes", &id, json!({ "spec": { "unschedulable": null } }));
    world.add_pod("db", &id, json!({ GUARDED: "" }));
    world.cloud.change_vm(&id, mock::VmChange::Protect(false));
    world.throughout(400, "the VM lives", |world| world.live_vms().len() == 1).await;
    assert_eq!(condition(&world.machine("a"), "Drained")["reason"], "DrainBlocked");
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_was_taken_for_dead_and_runs_is_drained() {
    let mut world = World::new().await;
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    world.add_pod("db", &world.vm_id("a"), json!({ GUARDED: "" }));
    world.stop();
    world.patch("machines", "a", json!({ "status": { "vmState": "Terminated" } }));
    world.delete("machines", "a");
    world.start();
    world.until_reason("a", "DrainBlocked").await;
    assert_eq!(world.live_vms().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_volumes_up_to_a_limit() {
    let mut world = World::new().await;
    let attached =
        json!({ "status": { "volumesAttached": [{ "name": "vol-1", "devicePath": "" }] } });
    for name in ["prompt", "stuck"] {
        world.add_machine(name, json!({}));
        world.until_reason(name, "NodeReady").await;
        world.patch("nodes", &world.vm_id(name), attached.clone());
    }
    world.pass(1).await;
    world.delete("machines", "prompt");
    world.delete("machines", "stuck");
    world.until_reason("prompt", "WaitingForVolumes").await;
    world.throughout(60, "both live", |world| world.live_vms().len() == 2).await;

    world.patch("nodes", &world.vm_id("prompt"), json!({ "status": { "volumesAttached": null } }));
    assert!(world.until_gone("prompt").await < 10);
    assert!((45..70).contains(&world.until_gone("stuck").await));
    assert_eq!(world.events("stuck"), ["VolumeDetachTimedOut"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_can_take_no_time_or_for_ever() {
    let mut world = World::new().await;
    for (name, limit) in [("hasty", 0), ("patient", -1)] {
        world.add_machine(name, json!({ "drainTimeoutSeconds": limit }));
        world.until_reason(name, "NodeReady").await;
        world.add_pod(name, &world.vm_id(name), json!({ GUARDED: "" }));
        world.delete("machines", name);
    }
    assert!(world.until_gone("hasty").await < 10);
    world.throughout(700, "the other lives", |world| world.live_vms().len() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn an_orphan_is_drained_before_it_is_deleted() {
    let mut world = World::new().await;
    world.add_pool(0, json!({}));
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    world.add_pod("db", &world.vm_id("a"), json!({ GUARDED: "" }));
    world.take("machines");
    world.flags = vec!["--delete-orphans", "--orphan-age=5s"];
    world.start();
    world.throughout(60, "the VM lives", |world| world.live_vms().len() == 1).await;
    world.patch("pods", "db", json!({ "metadata": { "labels": null } }));
    assert!(world.until("its end", |world| world.live_vms().is_empty()).await < 20);
    assert!(world.api.list("pods").is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_changes_no_vm_replaces_none() {
    let mut world = World::new().await;
    world.add_pool(2, json!({ "drainTimeoutSeconds": 600 }));
    let names = world.until_pool_is_ready(2).await;
    world.add_secret("aws-2", key(ready::SECRET));
    for edit in [
        json!({ "drainTimeoutSeconds": null }),
        json!({ "vm": { "sourceDestCheck": true, "market": { "type": "on-demand" } } }),
        json!({ "credentialsSecretRef": { "name": "aws-2" } }),
        json!({ "region": ready::REGION }),
        json!({ "credentialsSecretRef": null, "region": "" }),
    ] {
        world.edit_template(edit);
        world.throughout(20, "the machines stay", |world| world.names() == names).await;
        for machine in world.api.list("machines") {
            assert_eq!(condition(&machine, "UpToDate")["status"], "True");
            assert!(machine["spec"]["drainTimeoutSeconds"].is_null());
            let secret = &world.pool()["spec"]["template"]["spec"]["credentialsSecretRef"];
            assert_eq!(machine["spec"]["credentialsSecretRef"], *secret);
        }
    }
    assert!(world.api.list("secrets").iter().all(|it| it["metadata"]["finalizers"][0].is_null()));

    world.edit_template(json!({ "region": "us-west-2" }));
    world.until_pool_is_ready(2).await;
    assert!(world.live_vms().iter().all(|vm| vm.region == "us-west-2"));
}

#[tokio::test(start_paused = true)]
async fn machines_keep_their_credentials_while_the_templates_do_not_work() {
    let mut world = World::new().await;
    world.add_pool(1, json!({}));
    let names = world.until_pool_is_ready(1).await;
    let secret =
        |world: &World| world.machine(&names[0])["spec"]["credentialsSecretRef"]["name"].take();
    world.edit_template(json!({ "credentialsSecretRef": { "name": "aws-2" } }));
    world.until_pool_reason("SecretNotFound").await;
    world.add_secret("aws-2", key("not-the-secret"));
    world.until_pool_reason("AuthFailure").await;
    world
        .throughout(400, "it keeps them", |world| world.names() == names && secret(world) == "aws")
        .await;

    world.patch("secrets", "aws-2", json!({ "data": key(ready::SECRET) }));
    assert!(world.until("the move", |world| secret(world) == "aws-2").await < 10);
    world.until_pool_reason("AllMachinesReady").await;
}

#[tokio::test(start_paused = true)]
async fn the_remedy_for_a_deleted_secret_can_be_followed() {
    let mut world = World::new().await;
    world.add_pool(1, json!({}));
    let first = world.until_pool_is_ready(1).await.remove(0);
    world.delete("secrets", "aws");
    world.pass(1).await;
    world.edit_pool(json!({ "replicas": 2 }));
    let second = world.until_machines(2).await.remove(1);
    let status = world.until_reason(&second, "SecretNotFound").await;
    assert!(status["lastFailure"]["remedy"].as_str().unwrap().contains("another name"), "{status}");

    world.add_secret("aws-2", key(ready::SECRET));
    world.edit_template(json!({ "credentialsSecretRef": { "name": "aws-2" } }));
    assert_eq!(world.until_pool_is_ready(2).await, [first, second]);
    world.until("the old Secret going", |world| world.api.get("secrets", "aws").is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_whose_create_never_reached_ec2_can_be_deleted() {
    let mut world = World::new().await;
    world.cloud.inject(Fault::error("*", 401, "AuthFailure", "No.").forever());
    world.add("machines", "a", json!({ "spec": { "vm": {} } }));
    world.until_reason("a", "InvalidRequest").await;
    world.delete("machines", "a");
    assert!(world.until_gone("a").await < 5);
}
