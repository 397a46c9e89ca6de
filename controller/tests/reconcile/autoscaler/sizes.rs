//! Groups, their Nodes, and changes of size.

use futures::future::join_all;
use serde_json::{Value, json};
use tonic::Code;
use vmdriver::testkit::mock;
use vmdriver_controller::pools::autoscaler::contract::{InstanceState, WhichGroup};

use super::{Autoscaler, answer, autoscaled_pool, node_of, unregistered};
use crate::world::{World, condition, node};

#[tokio::test(start_paused = true)]
async fn a_pool_goes_up_from_zero_and_loses_just_the_named_nodes() {
    let mut world = World::new().await;
    let autoscaler = autoscaled_pool(&mut world, 0, json!({})).await;
    assert_eq!(autoscaler.groups().await, [("pool".to_owned(), 0, 5)]);
    autoscaler.increase(3).await.unwrap();
    assert_eq!((autoscaler.size().await, autoscaler.instances().await.len()), (3, 3));

    let names = world.until_pool_is_ready(3).await;
    let nodes: Vec<_> = names.iter().map(|name| node_of(&world, name)).collect();
    for (instance, node) in autoscaler.instances().await.into_iter().zip(&nodes) {
        assert_eq!(instance.id, node.provider_id);
        assert_eq!(instance.status.unwrap().state(), InstanceState::Running);
        assert_eq!(autoscaler.group_of(node).await.as_deref(), Some("pool"));
    }

    // The removal is on record when the call returns, though no controller leads.
    world.stop();
    autoscaler.delete(&nodes[1..2]).await.unwrap();
    world.pass(1).await;
    assert_eq!((autoscaler.size().await, autoscaler.group_of(&nodes[1]).await), (2, None));
    world.start();
    assert_eq!(world.until_pool_is_ready(2).await, [names[0].clone(), names[2].clone()]);

    let deletes = [&nodes[..1], &nodes[2..]].map(|node| autoscaler.delete(node));
    assert!(join_all(deletes).await.iter().all(Result::is_ok));
    world.until_machines(0).await;
    assert_eq!((autoscaler.size().await, world.cloud.vms().len()), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn replicas_whose_watches_have_stalled_see_each_others_writes() {
    let mut world = World::new().await;
    let first = autoscaled_pool(&mut world, 2, json!({})).await;
    let second = Autoscaler::start(&world).await;
    let node = node_of(&world, &world.names()[0]);
    assert!(second.group_of(&node).await.is_some());
    for resource in ["machinepools", "machines"] {
        world.api.stall_watches(resource, true);
    }

    // Each of these reads the pool before the other has written.
    world.api.answer_after(std::time::Duration::from_millis(200));
    let increases = join_all([first.increase(1), second.increase(2)]).await;
    assert!(increases.iter().all(Result::is_ok), "{increases:?}");
    assert_eq!((first.size().await, second.size().await), (5, 5));
    for autoscaler in [&first, &second, &first] {
        autoscaler.delete(&[node.clone(), node.clone()]).await.unwrap();
        assert_eq!(second.size().await, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_request_is_refused_and_changes_nothing() {
    let mut world = World::new().await;
    let autoscaler = autoscaled_pool(&mut world, 2, json!({})).await;
    let names = world.names();
    world.add_machine("alone", json!({}));
    world.until_reason("alone", "NodeReady").await;
    let [own, held, foreign] = [&names[0], &names[1], "alone"].map(|name| node_of(&world, name));
    let hold = json!({ "metadata": { "annotations": { "vmdriver.internal/hold": "true" } } });
    world.patch("machines", &names[1], hold);
    assert_eq!(autoscaler.group_of(&foreign).await, None);

    let (invalid, refused) = (Code::InvalidArgument, Code::FailedPrecondition);
    let of_another_pool = unregistered(&format!("vmdriver://other/{}", names[0]));
    for (outcome, code, text) in [
        (autoscaler.increase(0).await, invalid, "delta"),
        (autoscaler.increase(4).await, refused, "maxReplicas"),
        (autoscaler.increase(i32::MAX).await, refused, "maxReplicas"),
        (autoscaler.decrease(1).await, invalid, "delta"),
        (autoscaler.decrease(i32::MIN).await, refused, "have VMs"),
        (autoscaler.delete(&[own.clone(), foreign]).await, refused, "not in the pool"),
        (autoscaler.delete(&[of_another_pool]).await, refused, "not in the pool"),
        (autoscaler.delete(&[held]).await, refused, "vmdriver.internal/hold"),
        (autoscaler.delete(&[unregistered(&own.provider_id)]).await, refused, "has a Node"),
    ] {
        let status = outcome.unwrap_err();
        assert!(status.code() == code && status.message().contains(text), "{text}: {status}");
    }
    let unknown = WhichGroup { id: "../secrets/aws".into() };
    let outcome = answer(autoscaler.client().node_group_target_size(unknown)).await;
    assert_eq!(outcome.unwrap_err().code(), Code::NotFound);

    world.edit_pool(json!({ "minReplicas": 2 }));
    assert!(autoscaler.delete(&[own]).await.unwrap_err().message().contains("minReplicas"));
    world.throughout(30, "all stay", |world| world.live_vms().len() == 3).await;
    assert_eq!(autoscaler.size().await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_is_paused_being_deleted_or_has_no_limits_is_no_group() {
    let changes: [fn(&World); 3] = [
        |world| world.edit_pool(json!({ "paused": true })),
        |world| world.edit_pool(json!({ "minReplicas": null, "maxReplicas": null })),
        |world| world.delete("machinepools", "pool"),
    ];
    for change in changes {
        let mut world = World::new().await;
        let autoscaler = autoscaled_pool(&mut world, 1, json!({})).await;
        let node = node_of(&world, &world.names()[0]);
        world.stop();
        change(&world);
        world.pass(1).await;
        assert_eq!((autoscaler.groups().await, autoscaler.group_of(&node).await), (vec![], None));
        for outcome in [autoscaler.increase(1).await, autoscaler.delete(&[node]).await] {
            assert_eq!(outcome.unwrap_err().code(), Code::FailedPrecondition);
        }
        assert_eq!(world.pool()["spec"]["replicas"], 1);
    }
}

#[tokio::test(start_paused = true)]
async fn no_machine_looks_unregistered_because_of_how_its_node_spells_the_id() {
    fn with_id(vm: &mock::Vm, provider_id: String) -> Option<Value> {
        let mut node = node(vm);
        node["spec"]["providerID"] = json!(provider_id);
        Some(node)
    }
    let kubelets: [fn(&mock::Vm) -> Option<Value>; 4] = [
        |vm| with_id(vm, format!("aws:////{}", vm.id)),
        |vm| with_id(vm, vm.id.clone()),
        |vm| with_id(vm, format!("k3s://{}", vm.id)),
        |vm| with_id(vm, String::new()),
    ];
    for kubelet in kubelets {
        let mut world = World::new().await;
        world.kubelet = kubelet;
        let autoscaler = autoscaled_pool(&mut world, 0, json!({})).await;
        autoscaler.increase(1).await.unwrap();
        let name = world.until_machines(1).await.remove(0);
        world.until("a Node", |world| world.machine(&name)["status"]["nodeName"].is_string()).await;

        let node = node_of(&world, &name);
        let ids: Vec<_> = autoscaler.instances().await.into_iter().map(|it| it.id).collect();
        assert_eq!(ids.concat(), node.provider_id);
        assert_eq!(autoscaler.group_of(&node).await.as_deref(), Some("pool"));
        autoscaler.delete(&[node]).await.unwrap();
        world.until_machines(0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_resize_whose_answer_is_lost_counts_once() {
    let mut world = World::new().await;
    let autoscaler = autoscaled_pool(&mut world, 2, json!({})).await;
    let names = world.names();
    let node = [node_of(&world, &names[0])];
    world.stop();

    world.api.lose_next_answer();
    let outcome = autoscaler.increase(1).await.map_err(|status| status.code());
    assert_eq!((outcome, autoscaler.size().await), (Err(Code::Unavailable), 3));

    world.api.lose_next_answer();
    assert_eq!(autoscaler.delete(&node).await.unwrap_err().code(), Code::Unavailable);
    autoscaler.delete(&node).await.unwrap();
    assert_eq!(autoscaler.size().await, 2);

    world.start();
    assert_eq!(world.until_pool_is_ready(2).await[0], names[1]);
    assert_eq!(world.cloud.vms().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_machine_whose_node_has_vanished_is_not_given_up_as_one_that_never_joined() {
    let mut world = World::new().await;
    let autoscaler = autoscaled_pool(&mut world, 2, json!({})).await;
    let name = world.names().remove(0);
    let node = node_of(&world, &name);
    world.delete("nodes", &node.name);
    world.until_reason(&name, "NodeNotFound").await;
    world.pass(1).await;

    // The autoscaler would lower the size of a group that lists too few instances.
    assert_eq!(autoscaler.instances().await.len(), 2);
    let refusal = autoscaler.delete(&[unregistered(&node.provider_id)]).await.unwrap_err();
    assert!(refusal.message().contains("had joined"), "{refusal}");
    world.throughout(30, "its VM stays", |world| world.has_live_vm(&name)).await;
    assert_eq!(autoscaler.size().await, 2);
}

#[tokio::test(start_paused = true)]
async fn an_unhealthy_node_stays_during_an_outage_and_gets_its_full_time_after_it() {
    let mut world = World::new().await;
    // The pool itself repairs nothing, and a Node counts as dead after ten minutes.
    let template = json!({ "nodeUnhealthyTimeoutSeconds": -1 });
    let autoscaler = autoscaled_pool(&mut world, 3, template).await;
    let names = world.names();
    let [down, ready] = [0, 2].map(|index| [node_of(&world, &names[index])]);
    let is_refused = async || {
        autoscaler.delete(&down).await.is_err_and(|refusal| refusal.message().contains("outage"))
    };
    world.set_nodes_of(&names[..2], "Unknown");
    world.pass(610).await;
    assert!(is_refused().await);
    autoscaler.delete(&ready).await.unwrap();

    world.set_nodes_of(&names[1..2], "True");
    let has_ended = |world: &World| condition(&world.pool(), "RepairAllowed")["status"] == "True";
    world.until("the outage's end", has_ended).await;
    world.pass(580).await;
    assert!(is_refused().await);
    world.pass(30).await;
    autoscaler.delete(&down).await.unwrap();
    assert_eq!(world.until_pool_is_ready(1).await, names[1..2]);
}

#[tokio::test(start_paused = true)]
async fn a_held_machine_that_has_a_replacement_does_not_hide_a_scale_up() {
    let mut world = World::new().await;
    let autoscaler = autoscaled_pool(&mut world, 1, json!({})).await;
    let name = world.names().remove(0);
    let held = node_of(&world, &name);
    world.annotate("machines", &name, "hold", json!("yes"));
    world.pass(3).await;
    assert_eq!(autoscaler.group_of(&held).await.as_deref(), Some("pool"));

    world.edit_template(json!({ "vm": { "instanceType": "m6i.large" } }));
    world.until("a replacement", |world| world.pool()["status"]["readyReplicas"] == 2).await;
    world.kubelet = |_| None;
    autoscaler.increase(1).await.unwrap();
    world.pass(10).await;

    // The autoscaler expects as many new Nodes as the size exceeds the group's Nodes by.
    let instances = autoscaler.instances().await;
    let states: Vec<_> = instances.into_iter().map(|it| it.status.unwrap().state()).collect();
    assert_eq!(states, [InstanceState::Running, InstanceState::Creating]);
    assert_eq!(autoscaler.group_of(&held).await, None);
    let refusal = autoscaler.delete(&[held]).await.unwrap_err();
    assert!(refusal.message().contains("vmdriver.internal/hold"), "{refusal}");
}
