//! The Node that a pool with none would get.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use vmdriver::testkit::mock::{Fault, ready};
use vmdriver_controller::pools::autoscaler::contract::{Node, Taint};

use super::autoscaled_pool;
use crate::world::World;

fn labels(node: &Node) -> Value {
    json!(node.metadata.as_ref().unwrap().labels)
}

fn allocatable(node: &Node) -> Value {
    let amounts = node.status.iter().flat_map(|status| &status.allocatable);
    json!(amounts.map(|(name, amount)| (name, &amount.text)).collect::<BTreeMap<_, _>>())
}

#[tokio::test(start_paused = true)]
async fn it_has_the_pools_labels_taints_gpus_and_zone() {
    let mut world = World::new().await;
    let template = json!({
        "vm": { "instanceType": ready::INSTANCE_TYPE_GPU, "blockDevices": [{ "sizeGib": 100 }] },
        "nodeLabels": { "team": "ml" },
        "nodeTaints": [{ "key": "gpu", "value": "yes", "effect": "NoSchedule" }],
    });
    let node = autoscaled_pool(&mut world, 0, template).await.template().await.unwrap();
    let expected = json!({
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "g5.xlarge",
        "team": "ml",
        "topology.kubernetes.io/region": "us-east-1",
        "topology.kubernetes.io/zone": "us-east-1a",
        "vmdriver.internal/market": "on-demand",
        "vmdriver.internal/pool": "pool",
    });
    assert_eq!(labels(&node), expected);
    let expected = json!({
        "cpu": "4",
        "memory": "15464Mi",
        "nvidia.com/gpu": "1",
        "pods": "110",
        "ephemeral-storage": "92160Mi",
    });
    assert_eq!(allocatable(&node), expected);
    let taint = Taint { key: "gpu".into(), value: "yes".into(), effect: "NoSchedule".into() };
    assert_eq!(node.spec.unwrap().taints, [taint]);
    assert!(world.cloud.vms().is_empty());
}

#[tokio::test(start_paused = true)]
async fn with_choices_it_has_only_what_all_of_them_have() {
    let mut world = World::new().await;
    let choices = json!({
        "image": { "ids": [ready::IMAGE, ready::IMAGE_ARM] },
        "instanceTypes": [ready::INSTANCE_TYPE_GPU, "c6g.xlarge", "r5.large"],
        "subnets": { "tags": { "tier": "nodes" } },
        "markets": ["spot", "on-demand"],
    });
    let vm = json!({ "image": null, "instanceType": null, "subnet": null });
    let autoscaler = autoscaled_pool(&mut world, 0, json!({ "vm": vm, "choices": choices })).await;
    let node = autoscaler.template().await.unwrap();
    let expected = json!({
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/region": "us-east-1",
        "vmdriver.internal/pool": "pool",
    });
    assert_eq!(labels(&node), expected);
    let expected =
        json!({ "cpu": "2", "memory": "7682Mi", "pods": "110", "ephemeral-storage": "18432Mi" });
    assert_eq!(allocatable(&node), expected);
}

#[tokio::test(start_paused = true)]
async fn it_follows_an_edit_and_outlasts_an_outage_of_ec2() {
    let mut world = World::new().await;
    let autoscaler = autoscaled_pool(&mut world, 0, json!({})).await;
    assert_eq!(allocatable(&autoscaler.template().await.unwrap())["cpu"], "2");
    world.edit_template(json!({ "vm": { "instanceType": "m5.2xlarge" } }));
    world.pass(3).await;
    assert_eq!(allocatable(&autoscaler.template().await.unwrap())["cpu"], "8");

    world.cloud.inject(Fault::disconnect("DescribeSubnets").forever());
    world.pass(12 * 60).await;
    assert_eq!(allocatable(&autoscaler.template().await.unwrap())["cpu"], "8");
}
