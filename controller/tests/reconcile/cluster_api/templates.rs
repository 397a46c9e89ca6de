//! What a template tells the cluster autoscaler.

use serde_json::{Value, json};
use vmdriver::testkit::mock::ready;

use super::{owner, worker_spec};
use crate::world::{World, condition, key};

const TEMPLATES: &str = "vmdrivermachinetemplates";

async fn status_of(world: &mut World, name: &str, types: &[&str]) -> Value {
    let image = json!({ "name": ready::IMAGE_NAME, "owners": ["self"] });
    let spec = worker_spec(json!({
        "vm": { "image": null, "instanceType": null },
        "choices": { "image": image, "instanceTypes": types },
    }));
    let metadata = json!({ "ownerReferences": [owner("Cluster", "demo")] });
    world.add(
        TEMPLATES,
        name,
        json!({ "metadata": metadata, "spec": { "template": { "spec": spec } } }),
    );
    let status = |world: &World| world.api.get(TEMPLATES, name).unwrap()["status"].take();
    world.until("its status", |world| !status(world).is_null()).await;
    status(world)
}

#[tokio::test(start_paused = true)]
async fn a_template_has_the_least_of_each_resource() {
    let mut world = World::with_provider(&[]).await;
    let gpu = status_of(&mut world, "gpu", &["g5.xlarge"]).await;
    assert_eq!(gpu["capacity"], json!({ "cpu": "4", "memory": "16384Mi", "nvidia.com/gpu": "1" }));
    assert_eq!(gpu["nodeInfo"], json!({ "architecture": "amd64", "operatingSystem": "linux" }));

    // One has the fewest CPUs, another the least memory, and only the third a GPU.
    let mixed = status_of(&mut world, "mixed", &["g5.xlarge", "r5.large", "c6i.xlarge"]).await;
    assert_eq!(mixed["capacity"], json!({ "cpu": "2", "memory": "8192Mi" }));

    let arm = status_of(&mut world, "arm", &["m7g.large"]).await;
    assert_eq!(arm["nodeInfo"]["architecture"], "arm64");
    let both = status_of(&mut world, "both", &["m7g.large", "m5.large"]).await;
    assert_eq!(both["nodeInfo"], json!({ "operatingSystem": "linux" }));
}

#[tokio::test(start_paused = true)]
async fn a_failed_look_up_is_shown_and_keeps_the_last_figures() {
    let mut world = World::with_provider(&[]).await;
    let before = status_of(&mut world, "t", &["m5.large"]).await;
    world.patch("secrets", "aws", json!({ "data": key("wrong") }));
    let template = |world: &World| world.api.get(TEMPLATES, "t").unwrap();
    let failed = |world: &World| condition(&template(world), "Resolved")["status"] == "False";
    assert!(world.until("the failure", failed).await < 15);
    assert_eq!(template(&world)["status"]["capacity"], before["capacity"]);
    let message = condition(&template(&world), "Resolved")["message"].to_string();
    assert!(message.starts_with("\"UNAUTHORIZED "), "{message}");

    // With no machine, the template alone makes its Secret move with the cluster.
    let labels = &world.api.get("secrets", "aws").unwrap()["metadata"]["labels"];
    assert_eq!(*labels, json!({ "clusterctl.cluster.x-k8s.io/move": "" }));
}

#[tokio::test(start_paused = true)]
async fn a_paused_clusters_template_is_left_alone() {
    let mut world = World::with_provider(&[]).await;
    let before = status_of(&mut world, "t", &["m5.large"]).await;
    world.patch("clusters", "demo", json!({ "spec": { "paused": true } }));
    world.pass(1).await;
    let larger = json!({ "choices": { "instanceTypes": ["c6i.xlarge"] } });
    world.patch(TEMPLATES, "t", json!({ "spec": { "template": { "spec": larger } } }));
    let status = |world: &World| world.api.get(TEMPLATES, "t").unwrap()["status"].take();
    world.throughout(30, "its status stays", |world| status(world) == before).await;

    world.patch("clusters", "demo", json!({ "spec": { "paused": false } }));
    assert!(world.until("news", |world| status(world)["capacity"]["cpu"] == "4").await < 15);
}
