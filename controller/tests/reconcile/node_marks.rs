//! The labels and taints that Machines give their Nodes.

use serde_json::{Value, json};
use vmdriver::testkit::mock;
use vmdriver_controller::pools::api::{MARKET_LABEL, POOL_LABEL, STARTUP_TAINT};

use crate::world::{World, node};

fn taint(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": value, "effect": "NoSchedule" })
}

/// It registers with the start-up taint, and with a label and a taint of someone else's.
fn starting_node(vm: &mock::Vm) -> Option<Value> {
    let mut node = node(vm);
    node["metadata"]["labels"] = json!({ "theirs": "1" });
    node["spec"]["taints"] = json!([taint(STARTUP_TAINT, ""), taint("theirs", "1")]);
    Some(node)
}

#[tokio::test(start_paused = true)]
async fn a_node_gets_its_marks_as_its_start_up_taint_goes_and_they_change_in_place() {
    let mut world = World::new().await;
    world.kubelet = starting_node;
    let labels = json!({ "team": "a", "tier": "db", "theirs": "1" });
    let taints = json!([taint("gpu", "a"), taint("db", "a"), taint("theirs", "1")]);
    world.add_pool(1, json!({ "nodeLabels": labels, "nodeTaints": taints }));
    let names = world.until_pool_is_ready(1).await;

    let versions = world.api.versions("nodes", &world.vm_id(&names[0]));
    let [_registered, marked] = &versions[..] else { panic!("not one write: {versions:#?}") };
    assert_eq!(
        marked["metadata"]["labels"],
        json!({ "team": "a", "tier": "db", "theirs": "1", POOL_LABEL: "pool", MARKET_LABEL: "on-demand" })
    );
    assert_eq!(
        marked["spec"]["taints"],
        json!([taint("theirs", "1"), taint("gpu", "a"), taint("db", "a")])
    );

    // What is the controller's to remove is on the Node, so a new controller knows it too.
    world.stop();
    let labels = json!({ "team": "b", "tier": null, "theirs": null });
    world.edit_template(json!({ "nodeLabels": labels, "nodeTaints": [taint("gpu", "b")] }));
    world.start();
    let wanted =
        json!({ "team": "b", "theirs": "1", POOL_LABEL: "pool", MARKET_LABEL: "on-demand" });
    let has_them = |world: &World| world.node_of(&names[0])["metadata"]["labels"] == wanted;
    world.until("the new labels", has_them).await;
    let taints = world.node_of(&names[0])["spec"]["taints"].take();
    assert_eq!(taints, json!([taint("theirs", "1"), taint("gpu", "b")]));

    let tampering = json!({ "metadata": { "labels": { "team": null } } });
    world.patch("nodes", &world.vm_id(&names[0]), tampering);
    world.until("the label's return", has_them).await;
    assert_eq!((world.until_pool_is_ready(1).await, world.cloud.vms().len()), (names, 1));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_to_be_replaced_does_not_get_the_labels_of_its_replacement() {
    let mut world = World::new().await;
    world.add_pool(1, json!({}));
    let old = world.until_pool_is_ready(1).await.remove(0);
    world.edit_template(
        json!({ "vm": { "instanceType": "m6i.large" }, "nodeLabels": { "fast": "yes" } }),
    );
    world.until_gone(&old).await;
    let versions = world.api.versions("nodes", &world.vm_id(&old));
    assert!(versions.iter().all(|node| node["metadata"]["labels"]["fast"].is_null()));
    assert_eq!(world.node_of(&world.names()[0])["metadata"]["labels"]["fast"], "yes");
}

#[tokio::test(start_paused = true)]
async fn a_taint_that_evicts_pods_comes_with_a_rollout_and_goes_in_place() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    let mut names = world.until_pool_is_ready(2).await;
    // A pod that tolerates one value need not tolerate another.
    for value in ["a", "b"] {
        let evicting = json!({ "key": "team", "value": value, "effect": "NoExecute" });
        let has_it = |node: &Value| {
            node["spec"]["taints"].as_array().is_some_and(|taints| taints.contains(&evicting))
        };
        world.edit_template(json!({ "nodeTaints": [evicting] }));
        let old = std::mem::replace(&mut names, world.until_pool_is_ready(2).await);
        world.pass(5).await;
        for name in &old {
            assert!(!world.api.versions("nodes", &world.vm_id(name)).iter().any(has_it), "{name}");
        }
        assert!(names.iter().all(|name| has_it(&world.node_of(name))));
    }

    world.edit_template(json!({ "nodeTaints": null }));
    let is_bare = |world: &World, name: &str| world.node_of(name)["spec"]["taints"] == json!([]);
    world.until("no taint", |world| names.iter().all(|name| is_bare(world, name))).await;
    assert_eq!(world.until_pool_is_ready(2).await, names);
}

#[tokio::test(start_paused = true)]
async fn a_machine_is_not_ready_while_its_node_cannot_lose_the_start_up_taint() {
    let mut world = World::new().await;
    world.kubelet = starting_node;
    world.api.deny("PATCH", "nodes", true);
    world.add_machine("a", json!({}));
    let message = |world: &World| world.machine("a")["status"]["nodeMessage"].to_string();
    world.until("the cause", |world| message(world).contains("cannot be labelled")).await;
    let is_ready = |world: &World| world.machine("a")["status"]["reason"] == "NodeReady";
    world.throughout(70, "it is not ready", |world| !is_ready(world)).await;
    assert_eq!(world.notes("a", "NodeNotLabelled").len(), 1);
    world.api.deny("PATCH", "nodes", false);
    assert!(world.until("readiness", is_ready).await <= 30);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_only_the_vms_host_name_is_not_labelled() {
    let mut world = World::new().await;
    world.kubelet = |vm| {
        let mut node = node(vm);
        node["spec"] = json!({});
        Some(node)
    };
    world.add_machine("a", json!({ "nodeLabels": { "team": "a" } }));
    world.until_reason("a", "NodeWithoutProviderID").await;
    world.pass(40).await;
    assert!(world.node_of("a")["metadata"]["labels"].is_null());
}
