//! Machines whose annotation names a VM that is not theirs.

use serde_json::{Value, json};
use vmdriver_controller::{pools::api::POOL_LABEL, runtime::patch::FINALIZER};

use crate::world::World;

/// No VM in the cloud has it.
const UNKNOWN_ID: &str = "aws:///us-east-1a/i-0123456789abcdef0";

/// Returns a world with the ready Machine "neighbour", which runs a pod, and that Machine's provider id.
async fn world_with_neighbour() -> (World, Value) {
    let mut world = World::new().await;
    world.add_machine("neighbour", json!({}));
    let provider_id = world.until_reason("neighbour", "NodeReady").await["providerID"].take();
    world.add_pod("web", &world.vm_id("neighbour"), json!({}));
    world.pass(5).await;
    (world, provider_id)
}

/// Stops the controller, and adds the Machine "claimant".
fn add_claimant(world: &mut World, provider_id: &Value) {
    world.stop();
    world.add_machine("claimant", json!({ "nodeLabels": { "taken": "yes" } }));
    world.patch("machines", "claimant", json!({ "metadata": { "finalizers": [FINALIZER] } }));
    let now = world.clock.now();
    let vm = json!({ "machine": "test/claimant", "providerID": provider_id, "provisionedAt": now });
    world.annotate("machines", "claimant", "vm", json!(vm.to_string()));
}

#[tokio::test(start_paused = true)]
async fn another_machines_node_is_neither_labelled_nor_drained() {
    for is_deleted_at_once in [true, false] {
        let (mut world, provider_id) = world_with_neighbour().await;
        let node = world.node_of("neighbour");
        add_claimant(&mut world, &provider_id);
        if !is_deleted_at_once {
            world.start();
            world.pass(70).await;
            assert_eq!(world.machine("claimant")["status"]["nodeName"], node["metadata"]["name"]);
        }
        world.delete("machines", "claimant");
        world.start();
        world.pass(70).await;
        assert_eq!((world.node_of("neighbour"), world.api.list("pods").len()), (node, 1));
        assert_eq!(world.machine("claimant")["status"]["reason"], "VmNotOwned");
    }
}

#[tokio::test(start_paused = true)]
async fn another_machines_node_is_not_tainted_for_a_rollout() {
    let (mut world, provider_id) = world_with_neighbour().await;
    let node = world.node_of("neighbour");
    add_claimant(&mut world, &provider_id);
    world.patch(
        "machines",
        "claimant",
        json!({ "metadata": { "labels": { POOL_LABEL: "pool" } } }),
    );
    // The claimant is not up to date, and its replacement never joins.
    world.kubelet = |_| None;
    world.add_pool(1, json!({}));
    world.start();
    world.pass(70).await;
    assert_eq!((world.node_of("neighbour"), world.live_vms().len()), (node, 2));
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_vm_ec2_does_not_show_is_neither_labelled_nor_deleted() {
    let mut world = World::new().await;
    world.add("nodes", "other", json!({ "spec": { "providerID": UNKNOWN_ID } }));
    world.set_node_ready("other", "Unknown");
    let nodes = world.api.list("nodes");
    add_claimant(&mut world, &json!(UNKNOWN_ID));
    world.start();
    world.pass(70).await;
    assert_eq!(world.machine("claimant")["status"]["nodeName"], "other");
    world.delete("machines", "claimant");
    world.until_gone("claimant").await;
    assert_eq!(world.api.list("nodes"), nodes);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_machine_once_labelled_is_deleted_although_ec2_has_forgotten_the_vm() {
    let mut world = World::new().await;
    let applied = json!({ "machine": "test/claimant" }).to_string();
    world.add("nodes", "own", json!({ "spec": { "providerID": UNKNOWN_ID } }));
    world.annotate("nodes", "own", "applied", json!(applied));
    add_claimant(&mut world, &json!(UNKNOWN_ID));
    world.delete("machines", "claimant");
    world.start();
    world.until_gone("claimant").await;
    assert!(world.api.list("nodes").is_empty());
}
