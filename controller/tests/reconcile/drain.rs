//! A drain waits for what pods ask of it, and a pool disturbs as few pods as it can.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    api_server::{BUDGET, GUARDED},
    world::{World, condition, node},
};

/// A ready pool of one whose rollout is blocked by the guarded pod `db`, and the old machine's name.
async fn blocked_rollout(template: Value) -> (World, String) {
    let mut world = World::new().await;
    world.add_pool(1, template);
    let old = world.until_pool_is_ready(1).await.remove(0);
    world.add_pod("db", &world.vm_id(&old), json!({ GUARDED: "" }));
    world.edit_template(json!({ "vm": { "monitoring": true } }));
    world.until_reason(&old, "DrainBlocked").await;
    (world, old)
}

/// A ready Machine `a` with these pods on its Node.
async fn machine_with_pods(pods: Value) -> World {
    let mut world = World::new().await;
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    for (name, pod) in pods.as_object().unwrap() {
        let mut pod = pod.clone();
        pod["spec"]["nodeName"] = json!(world.vm_id("a"));
        world.add("pods", name, pod);
    }
    world
}

fn evictions(world: &World, pod: &str) -> usize {
    let eviction = format!("POST pods/{pod}/eviction");
    world.api.writes().iter().filter(|&write| *write == eviction).count()
}

#[tokio::test(start_paused = true)]
async fn a_rollout_waits_for_a_budget_with_no_limit_and_the_pool_says_so() {
    let (mut world, old) = blocked_rollout(json!({})).await;
    world.throughout(700, "the VM lives", |world| world.has_live_vm(&old)).await;
    assert_eq!(world.pool()["status"]["reason"], "DrainBlocked");
    let message = condition(&world.pool(), "Blocked")["message"].to_string();
    assert!(message.contains(&old) && message.contains("test/db"), "{message}");
    assert_eq!(world.notes("pool", "DrainBlocked").len(), 1);
    assert!(world.has_metric(r#"pool_blocked{pool="pool",reason="DrainBlocked"} 1"#));
    let labels = world.node_of(&old)["metadata"]["labels"].take();
    assert_eq!(labels["node.kubernetes.io/exclude-from-external-load-balancers"], "true");

    world.annotate("machines", &old, "force", json!("true"));
    assert!(world.until_gone(&old).await < 10);
    assert_eq!(world.notes(&old, "DrainSkipped").len(), 1);
    world.until_pool_reason("AllMachinesReady").await;
    assert!(condition(&world.pool(), "Blocked").is_null());
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_a_node_that_is_down_for_a_moment_but_not_for_a_dead_one() {
    let (mut world, old) = blocked_rollout(json!({ "nodeUnhealthyTimeoutSeconds": 120 })).await;
    let id = world.vm_id(&old);
    for status in ["Unknown", "True", "Unknown"] {
        world.set_node_ready(&id, status);
        world.throughout(80, "the VM lives", |world| world.has_live_vm(&old)).await;
    }
    assert!((35..85).contains(&world.until_gone(&old).await));
    assert!(world.notes(&old, "DrainSkipped")[0].contains("the Node is dead"));
}

#[tokio::test(start_paused = true)]
async fn a_drain_does_not_take_an_outage_for_the_death_of_its_node() {
    let (mut world, old) = blocked_rollout(json!({ "nodeUnhealthyTimeoutSeconds": 30 })).await;
    world.set_nodes_of(&world.names(), "Unknown");
    world.throughout(150, "the VM lives", |world| world.has_live_vm(&old)).await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_asks_not_to_be_disrupted_is_waited_for_and_one_that_asks_to_be_skipped_is_not()
{
    let with =
        |field: &str, key: &str, value: &str| json!({ "metadata": { field: { key: value } } });
    let mut world = machine_with_pods(json!({
        "autoscaler": with("annotations", "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        "cluster-api": with("labels", "cluster.x-k8s.io/drain", "wait-completed"),
        "karpenter": with("annotations", "karpenter.sh/do-not-disrupt", "true"),
        "skipped": with("labels", "cluster.x-k8s.io/drain", "skip"),
        "plain": {},
    }))
    .await;
    world.delete("machines", "a");
    for pod in ["autoscaler", "cluster-api", "karpenter"] {
        world.throughout(20, "the VM lives", |world| world.has_live_vm("a")).await;
        let message = condition(&world.machine("a"), "Drained")["message"].to_string();
        assert!(message.contains(&format!("test/{pod}")), "{message}");
        world.patch("pods", pod, json!({ "status": { "phase": "Succeeded" } }));
    }
    world.until_gone("a").await;
    assert_eq!((evictions(&world, "plain"), world.api.list("pods").len()), (1, 4));
}

#[tokio::test(start_paused = true)]
async fn critical_pods_go_once_the_others_have_ended() {
    let mut world = machine_with_pods(json!({
        "agent": { "spec": { "priorityClassName": "system-node-critical" } },
        "slow": { "metadata": { "finalizers": ["example.com/slow"] } },
    }))
    .await;
    world.delete("machines", "a");
    world.throughout(30, "the agent stays", |world| evictions(world, "agent") == 0).await;
    world.patch("pods", "slow", json!({ "metadata": { "finalizers": null } }));
    assert!(world.until_gone("a").await < 15);
    assert_eq!(evictions(&world, "agent"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_tolerates_the_cordon_is_evicted_once_within_its_budget_and_not_waited_for() {
    let mut world = machine_with_pods(json!({})).await;
    let spec = json!({ "nodeName": world.vm_id("a"), "tolerations": [{ "operator": "Exists" }] });
    world.add("pods", "pod", json!({ "metadata": { "labels": { GUARDED: "" } }, "spec": spec }));
    world.delete("machines", "a");
    world.until_reason("a", "DrainBlocked").await;

    world.patch("pods", "pod", json!({ "metadata": { "labels": null } }));
    let refused = evictions(&world, "pod");
    let took = world
        .until("its removal", |world| {
            // Its replacement lands on the same Node.
            if world.api.get("pods", "pod").is_none() {
                world.add("pods", "pod", json!({ "spec": spec }));
            }
            world.machine("a").is_null()
        })
        .await;
    assert!(took < 15, "{took}");
    assert_eq!(evictions(&world, "pod"), refused + 1);
}

/// Deletes the Machine `a`, and lets a minute pass. Pods with these names and labels tolerate the cordon,
/// and come back to its Node whenever they are evicted, which refills the budget `shared`.
async fn drain_returning_pods(pods: [(&str, Value); 2]) -> World {
    let mut world = machine_with_pods(json!({})).await;
    let status = json!({ "disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2 });
    let selector = json!({ "matchLabels": { BUDGET: "shared" } });
    let budget = json!({ "spec": { "selector": selector }, "status": status });
    world.add("poddisruptionbudgets", "shared", budget.clone());
    let spec = json!({ "nodeName": world.vm_id("a"), "tolerations": [{ "operator": "Exists" }] });
    let status = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
    for second in 0..60 {
        for (name, labels) in &pods {
            if world.api.get("pods", name).is_none() {
                let pod =
                    json!({ "metadata": { "labels": labels }, "spec": spec, "status": status });
                world.add("pods", name, pod);
                world.patch("poddisruptionbudgets", "shared", budget.clone());
            }
        }
        if second == 2 {
            world.delete("machines", "a");
        }
        world.pass(1).await;
    }
    world
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_comes_back_is_left_alone_while_another_is_guarded() {
    let mut world =
        drain_returning_pods([("app", json!({})), ("db", json!({ GUARDED: "" }))]).await;
    assert_eq!(evictions(&world, "app"), 1);

    // The guarded pod is replaced too, so now both are newer than the drain.
    let db = world.api.delete("pods", "db").unwrap();
    let labels = &db["metadata"]["labels"];
    world.add("pods", "db", json!({ "metadata": { "labels": labels }, "spec": db["spec"] }));
    world.throughout(30, "the VM lives", |world| world.has_live_vm("a")).await;
    assert_eq!(evictions(&world, "app"), 1);

    world.patch("pods", "db", json!({ "metadata": { "labels": null } }));
    assert!(world.until_gone("a").await < 30);
    assert!(world.api.list("pods").is_empty());
}

#[tokio::test(start_paused = true)]
async fn pods_that_come_back_are_left_alone_until_their_budget_lets_all_of_them_go() {
    let shared = json!({ BUDGET: "shared" });
    let mut world = drain_returning_pods([("one", shared.clone()), ("two", shared)]).await;
    assert_eq!((evictions(&world, "one"), world.has_live_vm("a")), (1, true));
    let message = condition(&world.machine("a"), "Drained")["message"].to_string();
    assert!(message.contains("PodDisruptionBudget shared"), "{message}");

    world.patch("poddisruptionbudgets", "shared", json!({ "status": { "disruptionsAllowed": 2 } }));
    assert!(world.until_gone("a").await < 30);
    assert!(world.api.list("pods").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_drains_time_limit_starts_when_the_drain_does() {
    let mut world = World::new().await;
    world.add_machine("a", json!({ "drainTimeoutSeconds": 60 }));
    world.until_reason("a", "NodeReady").await;
    world.add_pod("db", &world.vm_id("a"), json!({ GUARDED: "" }));
    world.api.deny("GET", "nodes", true);
    world.delete("machines", "a");
    world.until_reason("a", "NodeUnreadable").await;
    world.pass(70).await;

    world.api.deny("GET", "nodes", false);
    world.throughout(55, "the VM lives", |world| world.has_live_vm("a")).await;
    assert!(world.until_gone("a").await < 40);
}

#[tokio::test(start_paused = true)]
async fn a_scale_down_takes_the_machine_that_is_cheapest_to_drain() {
    let mut world = World::new().await;
    world.add_pool(4, json!({}));
    let names = world.until_pool_is_ready(4).await;
    let budget = json!({
        "spec": { "selector": { "matchLabels": { GUARDED: "" } } },
        "status": { "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1 },
    });
    world.add("poddisruptionbudgets", "db", budget);
    world.add_pod("db", &world.vm_id(&names[0]), json!({ GUARDED: "" }));
    for (pod, machine) in [("a", 1), ("b", 1), ("c", 2)] {
        world.add_pod(pod, &world.vm_id(&names[machine]), json!({}));
    }
    for size in [3, 2, 1] {
        world.edit_pool(json!({ "replicas": size }));
        assert_eq!(world.until_pool_is_ready(size).await, names[..size]);
    }
}

#[tokio::test(start_paused = true)]
async fn old_nodes_are_tainted_until_the_rollout_is_undone() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    let names = world.until_pool_is_ready(2).await;
    let own = json!({ "key": "gpu", "effect": "NoSchedule" });
    let ours = json!({ "key": "vmdriver.internal/to-be-replaced", "effect": "PreferNoSchedule" });
    world.patch("nodes", &world.vm_id(&names[0]), json!({ "spec": { "taints": [own] } }));
    let taints = |world: &World| {
        json!([
            world.node_of(&names[0])["spec"]["taints"],
            world.node_of(&names[1])["spec"]["taints"]
        ])
    };
    world.pass(1).await;

    world.kubelet = |vm| (!vm.parameters.contains_key("Monitoring.Enabled")).then(|| node(vm));
    world.edit_template(json!({ "vm": { "monitoring": true } }));
    assert!(world.until("taints", |world| taints(world) == json!([[own, ours], [ours]])).await < 5);
    world.edit_template(json!({ "vm": { "monitoring": null } }));
    assert!(world.until("no taints", |world| taints(world) == json!([[own], []])).await < 5);
    assert_eq!(world.until_pool_is_ready(2).await, names);
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_evicts_itself_leaves_a_drain_that_the_next_one_finishes() {
    let own = json!({ "spec": { "priorityClassName": "system-cluster-critical" } });
    for pod in [json!({}), own] {
        let mut world = machine_with_pods(json!({ "controller": pod, "other": {} })).await;
        // It ends before it hears that its own eviction went through.
        world.api.answer_after(Duration::from_secs(1));
        world.delete("machines", "a");
        world.until("its eviction", |world| world.api.get("pods", "controller").is_none()).await;
        world.stop();
        world.throughout(20, "the VM lives", |world| world.has_live_vm("a")).await;
        assert_eq!(world.node_of("a")["spec"]["unschedulable"], true);
        world.start();
        world.until_gone("a").await;
        assert!(world.api.list("pods").is_empty() && world.live_vms().is_empty());
    }
}
