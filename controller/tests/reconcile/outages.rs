//! A fault that is not a VM's own costs no VM, and makes no more than a bounded number.

use std::time::Duration;

use k8s_openapi::ByteString;
use serde_json::json;
use vmdriver::testkit::mock::{Fault, VmChange, ready};

use crate::{
    api_server::{GUARDED, text},
    world::{World, condition, node},
};

fn nothing_is_ended(world: &World) -> bool {
    world.live_vms().len() == world.cloud.vms().len()
        && world.names().iter().all(|name| !world.is_deleting(name))
}

#[tokio::test(start_paused = true)]
async fn scaling_up_during_an_outage_does_not_release_the_brake() {
    let mut world = World::new().await;
    world
        .add_pool(4, json!({ "nodeUnhealthyTimeoutSeconds": 60, "nodeStartupTimeoutSeconds": 90 }));
    let names = world.until_pool_is_ready(4).await;
    // The rest of the cluster is well, so only the pool's own limit applies.
    for index in 0..9 {
        let status = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
        world.add("nodes", &format!("other-{index}"), json!({ "status": status }));
    }
    world.kubelet = |_| None;
    world.set_nodes_of(&names, "Unknown");
    world.edit_pool(json!({ "replicas": 10 }));
    world.throughout(240, "nothing is ended", nothing_is_ended).await;
    assert_eq!(world.pool()["status"]["reason"], "TooManyUnhealthy");

    world.kubelet = |vm| Some(node(vm));
    world.set_nodes_of(&names, "True");
    world.until_pool_is_ready(10).await;
    assert!(nothing_is_ended(&world));
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_cluster_stops_the_repair_of_pools_of_one() {
    let mut world = World::new().await;
    world.add_pool(1, json!({ "nodeUnhealthyTimeoutSeconds": 60 }));
    for index in 1..6 {
        world.add(
            "machinepools",
            &format!("pool-{index}"),
            json!({ "spec": world.pool()["spec"] }),
        );
    }
    let names = world.until_machines(6).await;
    for name in &names {
        world.until_reason(name, "NodeReady").await;
    }
    world.set_nodes_of(&names, "Unknown");
    world.throughout(200, "nothing is ended", nothing_is_ended).await;
    let message = condition(&world.pool(), "RepairAllowed")["message"].to_string();
    assert!(message.contains("6 of the cluster's 6"), "{message}");

    // The last Node gets its full time after the others are back.
    world.set_nodes_of(&names[1..], "True");
    assert!((60..100).contains(&world.until_gone(&names[0]).await));
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_was_replaced_before_an_outage_is_kept_during_it_unless_a_person_deleted_it() {
    let mut world = World::new().await;
    world.add_pool(3, json!({ "nodeUnhealthyTimeoutSeconds": 30 }));
    let names = world.until_pool_is_ready(3).await;
    world.cloud.deny(ready::KEY_ID, "TerminateInstances");
    world.set_nodes_of(&names[..1], "Unknown");
    world.until_reason(&names[0], "AccessDenied").await;

    world.set_nodes_of(&names[1..], "Unknown");
    world.cloud.allow(ready::KEY_ID, "TerminateInstances");
    world.annotate("machines", &names[0], "retry", json!("now"));
    world.throughout(60, "it lives", |world| world.has_live_vm(&names[0])).await;
    assert_eq!(condition(&world.machine(&names[0]), "Drained")["reason"], "TooManyUnhealthy");
    world.delete("machines", &names[1]);
    assert!(world.until_gone(&names[1]).await < 10);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_a_stalled_watch_misses_is_neither_replaced_nor_ended_undrained() {
    let mut world = World::new().await;
    world.add_pool(0, json!({ "nodeStartupTimeoutSeconds": 30 }));
    world.until_pool_is_ready(0).await;
    world.api.stall_watches("nodes", true);
    world.edit_pool(json!({ "replicas": 1 }));
    let name = world.until_machines(1).await.remove(0);
    world.until_reason(&name, "NodeStartupTimeout").await;
    world.add_pod("db", &world.vm_id(&name), json!({ GUARDED: "" }));
    world.throughout(120, "nothing is ended", nothing_is_ended).await;
    assert_eq!(world.pool()["status"]["reason"], "NodeIsReady");

    world.edit_pool(json!({ "replicas": 0 }));
    world.until_reason(&name, "DrainBlocked").await;
    world.api.deny("GET", "nodes", true);
    world.delete("pods", "db");
    world.until_reason(&name, "NodeUnreadable").await;
    world.api.deny("GET", "nodes", false);
    world.until_gone(&name).await;
    world.api.stall_watches("nodes", false);
    world.until("the Node's removal", |world| world.api.list("nodes").is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn denied_terminations_leave_a_pool_with_at_most_twice_its_size() {
    let mut world = World::new().await;
    world.kubelet = |_| None;
    world.cloud.deny(ready::KEY_ID, "TerminateInstances");
    world.add_pool(3, json!({ "nodeStartupTimeoutSeconds": 10 }));
    world.throughout(300, "six live at most", |world| world.live_vms().len() <= 6).await;
    assert_eq!(condition(&world.pool(), "Blocked")["reason"], "TooManyVms");

    world.kubelet = |vm| Some(node(vm));
    world.cloud.allow(ready::KEY_ID, "TerminateInstances");
    world.until_pool_is_ready(3).await;
}

#[tokio::test(start_paused = true)]
async fn nodes_that_never_join_are_replaced_ever_slower_until_someone_corrects_or_retries() {
    let mut world = World::new().await;
    world.kubelet = |_| None;
    world.flags = vec!["--replace-after=60s"];
    world.start();
    world.add_pool(2, json!({ "nodeStartupTimeoutSeconds": 10 }));
    let fixes: [fn(&World); 3] = [
        |world| {
            let data = json!({ "userData": ByteString("corrected".into()) });
            world.patch("secrets", "bootstrap", json!({ "data": data }));
        },
        |world| world.annotate("machines", &world.names()[0], "retry", json!("now")),
        |world| world.annotate("machinepools", "pool", "retry", json!("now")),
    ];
    for fix in fixes {
        world.until("a back-off", |world| world.pool()["status"]["backoff"]["rounds"] == 1).await;
        world.pass(30).await;
        let (names, launched) = (world.names(), world.cloud.vms().len());
        assert_eq!(world.pool()["status"]["reason"], "NodeStartupTimeout");
        fix(&world);
        assert!(world.until_gone(&names[0]).await < 10);
        world.throughout(40, "one round", |world| world.cloud.vms().len() <= launched + 2).await;
        assert!(world.pool()["status"]["backoff"].is_null());
    }
    assert!(!world.events("pool").contains(&"TooManyUnhealthy".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_stopped_vm_is_replaced_like_any_unhealthy_node() {
    let mut world = World::new().await;
    world.add_pool(3, json!({ "nodeUnhealthyTimeoutSeconds": 120 }));
    let names = world.until_pool_is_ready(3).await;
    world.add_pod("db", &world.vm_id(&names[0]), json!({ GUARDED: "" }));
    world.cloud.change_vm(&world.vm_id(&names[0]), VmChange::Stop);
    assert!((120..160).contains(&world.until_gone(&names[0]).await));

    let names = world.until_pool_is_ready(3).await;
    for name in &names {
        world.cloud.change_vm(&world.vm_id(name), VmChange::Stop);
    }
    world.throughout(240, "they are kept", |world| world.names() == names).await;
    assert_eq!(world.pool()["status"]["reason"], "TooManyUnhealthy");
}

#[tokio::test(start_paused = true)]
async fn the_node_of_a_vm_that_joins_and_dies_while_the_controller_is_down_is_removed() {
    // The controller goes down after the answer to its create, or before it.
    for answer_after in [0, 10] {
        let mut world = World::new().await;
        world.cloud.configure(|settings| settings.start_time = Duration::from_secs(20));
        let delay = Duration::from_secs(answer_after);
        world.cloud.inject(Fault::delay("RunInstances", delay).after_acting());
        world.add_machine("a", json!({}));
        world.until("the launch", |world| !world.cloud.vms().is_empty()).await;
        world.pass(2).await;
        world.stop();
        let id = world.vm_id("a");
        world.until("its Node", |world| world.api.get("nodes", &id).is_some()).await;
        let (code, message) = ("Server.SpotInstanceTermination".to_owned(), "Gone.".to_owned());
        world.cloud.change_vm(&id, VmChange::Kill { code, message });
        world.set_node_ready(&id, "Unknown");
        world.pass(5).await;

        world.start();
        assert!(
            world.until("its removal", |world| world.api.get("nodes", &id).is_none()).await < 90
        );
        let status = world.until_reason("a", "NodeReady").await;
        assert_ne!(text(&status["nodeName"]), id);
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_node_that_has_the_vms_address_is_left_alone() {
    let mut world = World::new().await;
    world.kubelet = |_| None;
    let strangers = [("gce", "gce://project/zone/a"), ("on-premises", "")];
    for (name, provider_id) in strangers {
        world.add("nodes", name, json!({ "spec": { "providerID": provider_id } }));
    }
    world.pass(5).await;
    world.add_machine("a", json!({}));
    let address = world.until_reason("a", "WaitingForNode").await["privateIP"].take();
    assert!(address.is_string());
    for (name, _) in strangers {
        let addresses = json!([{ "type": "InternalIP", "address": address }]);
        world.patch("nodes", name, json!({ "status": { "addresses": addresses } }));
        world.set_node_ready(name, "True");
    }
    world.pass(5).await;
    let before = world.api.list("nodes");
    world.delete("machines", "a");
    world.until_gone("a").await;
    assert_eq!(world.api.list("nodes"), before);
}
