//! Nodes that die, and what an operator can do and see.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use vmdriver::{
    client::Client,
    testkit::mock::{Fault, Resource, VmChange},
};
use vmdriver_controller::{
    runtime::cache::Cache,
    vm::{
        secrets::{Account, Secrets},
        watch::{News, VmWatches},
    },
};

use crate::{
    api_server::{GUARDED, NAMESPACE, text},
    world::{World, condition},
};

fn set_ready(world: &World, machine: &str, ready: bool) {
    let condition = if ready {
        json!({ "type": "Ready", "status": "True" })
    } else {
        json!({ "type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "cni plugin not initialized" })
    };
    world.patch("nodes", &world.vm_id(machine), json!({ "status": { "conditions": [condition] } }));
}

fn seconds_until(world: &World, time: &Value) -> i64 {
    text(time).parse::<Timestamp>().unwrap().duration_since(world.clock.now()).as_secs()
}

#[track_caller]
fn assert_metric(world: &World, sample: &str) {
    let scraped = world.telemetry.scrape().unwrap();
    assert!(scraped.contains(&format!("{sample}\n")), "no {sample} in\n{scraped}");
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_is_a_failure_at_once_and_is_replaced_after_ten_minutes_unless_set() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    let names = world.until_pool_is_ready(2).await;
    set_ready(&world, &names[0], false);
    assert!(
        world.until("FAILED 1", |world| world.pool()["status"]["failedReplicas"] == 1).await < 2
    );
    let failure = &world.machine(&names[0])["status"]["lastFailure"];
    assert!(text(&failure["message"]).ends_with("KubeletNotReady: cni plugin not initialized"));
    assert_metric(
        &world,
        r#"machines{pool="pool",ready="false",code="FAILED_DEPENDENCY",reason="NodeNotReady",retry="Retryable"} 1"#,
    );
    let warned =
        world.until("a Warning", |world| world.events(&names[0]) == ["NodeNotReady"]).await;
    assert!((58..=62).contains(&warned), "{warned}");
    // Its budget cannot protect a pod that no longer runs.
    world.add_pod("db", &world.vm_id(&names[0]), json!({ GUARDED: "" }));
    assert!((535..=550).contains(&world.until_gone(&names[0]).await));

    let names = world.until_pool_is_ready(2).await;
    world.edit_template(json!({ "nodeUnhealthyTimeoutSeconds": -1 }));
    set_ready(&world, &names[0], false);
    world.throughout(620, "it is kept", |world| world.names() == names).await;

    set_ready(&world, &names[0], true);
    world.edit_template(json!({ "nodeUnhealthyTimeoutSeconds": 300 }));
    world.until_pool_is_ready(2).await;
    world.delete("nodes", &world.vm_id(&names[1]));
    world.until_pool_reason("NodeNotFound").await;
    assert!(
        (295..=300)
            .contains(&seconds_until(&world, &world.pool()["status"]["nextReplacementTime"]))
    );
    assert!((295..=310).contains(&world.until_gone(&names[1]).await));
    assert_eq!(world.until_pool_is_ready(2).await[0], names[0]);
    assert!(world.events("pool").contains(&"ReplacingMachine".to_owned()));
    assert_metric(&world, r#"replacements_total{pool="pool",cause="NodeNotFound"} 1"#);
    assert_metric(&world, "node_join_seconds_count 4");
}

#[tokio::test(start_paused = true)]
async fn repair_stops_while_too_many_nodes_are_unhealthy() {
    let mut world = World::new().await;
    world.add_pool(5, json!({ "nodeUnhealthyTimeoutSeconds": 60 }));
    let names = world.until_pool_is_ready(5).await;
    names[..3].iter().for_each(|name| set_ready(&world, name, false));
    world.until_pool_reason("TooManyUnhealthy").await;
    world.throughout(200, "all are kept", |world| world.names() == names).await;
    assert!(world.events("pool").contains(&"TooManyUnhealthy".to_owned()));
    assert_metric(&world, r#"pool_repair_stopped{pool="pool"} 1"#);

    // The outage ends, and the Nodes come back one by one, but for the last.
    set_ready(&world, &names[0], true);
    world.pass(30).await;
    set_ready(&world, &names[1], true);
    assert!((25..=40).contains(&world.until_gone(&names[2]).await));
    assert_eq!(world.until_pool_is_ready(5).await[..2], names[..2]);
}

#[tokio::test(start_paused = true)]
async fn interruptions_cause_no_back_off() {
    let mut world = World::new().await;
    world.add_pool(1, json!({ "vm": { "market": { "type": "spot" } } }));
    for _ in 0..4 {
        let name = world.until_pool_is_ready(1).await.remove(0);
        let (code, message) =
            ("Server.SpotInstanceTermination".to_owned(), "Taken back.".to_owned());
        world.cloud.change_vm(&world.vm_id(&name), VmChange::Kill { code, message });
        let status = world.until_reason(&name, "SpotInterrupted").await;
        assert_eq!(
            [&status["market"], &status["lastFailure"]["code"], &status["lastFailure"]["retry"]],
            ["spot", "TRANSIENT", "Retryable"]
        );
        assert!(world.until_gone(&name).await <= 32);
        assert_eq!(world.events(&name), ["SpotInterrupted"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_pool_changes_nothing_and_still_reports() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    let names = world.until_pool_is_ready(2).await;
    world.edit_pool(json!({ "paused": true, "replicas": 3 }));
    world.edit_template(json!({ "vm": { "instanceType": "m5.xlarge" } }));
    world.until_pool_reason("Paused").await;
    world.cloud.change_vm(&world.vm_id(&names[0]), VmChange::Terminate);
    world.throughout(120, "nothing changes", |world| world.names() == names).await;
    assert_eq!(world.pool()["status"]["failedReplicas"], 1);
    world.edit_pool(json!({ "paused": false }));
    assert!(world.until_pool_is_ready(3).await.iter().all(|name| !names.contains(name)));
}

#[tokio::test(start_paused = true)]
async fn an_annotation_brings_the_next_attempt_forward() {
    let mut world = World::new().await;
    world.cloud.inject(Fault::kill("Client.InvalidKMSKey.InvalidState", "The key is disabled."));
    world.add_machine("dead", json!({}));
    world.until_reason("dead", "KmsKeyUnusable").await;
    assert_metric(&world, r#"machines_died_at_launch{pool="",reason="KmsKeyUnusable"} 1"#);
    world.add_machine("refused", json!({ "vm": { "instanceProfile": "late" } }));
    world
        .until("its verdict", |world| {
            world.machine("refused")["status"]["lastFailure"]["retry"] == "Permanent"
        })
        .await;
    assert!(
        (265..=300).contains(&seconds_until(
            &world,
            &world.machine("refused")["status"]["nextAttemptTime"]
        ))
    );

    world.cloud.add(Resource::profile("late"));
    for name in ["dead", "refused"] {
        world.annotate("machines", name, "retry", json!("now"));
        assert!(
            world
                .until("a retry", |world| world.machine(name)["status"]["reason"] == "NodeReady")
                .await
                < 10
        );
        let machine = world.machine(name);
        assert!(machine["metadata"]["annotations"]["vmdriver.internal/retry"].is_null());
        assert!(machine["status"]["nextAttemptTime"].is_null());
    }
}

#[tokio::test(start_paused = true)]
async fn annotations_choose_which_machine_goes_and_which_stays() {
    let mut world = World::new().await;
    world.add_pool(3, json!({ "nodeUnhealthyTimeoutSeconds": 30 }));
    let names = world.until_pool_is_ready(3).await;
    world.annotate("machines", &names[1], "delete-first", json!("true"));
    world.annotate("machines", &names[0], "hold", json!("true"));
    world.pass(1).await;
    world.edit_pool(json!({ "replicas": 2 }));
    assert_eq!(world.until_pool_is_ready(2).await, [names[0].clone(), names[2].clone()]);

    set_ready(&world, &names[0], false);
    world.until_machines(3).await;
    world
        .throughout(200, "it is held", |world| {
            world.live_vms().iter().any(|vm| vm.name() == names[0])
        })
        .await;
    assert_eq!(world.pool()["status"]["readyReplicas"], 2);
    world.annotate("machines", &names[0], "hold", Value::Null);
    assert!(!world.until_pool_is_ready(2).await.contains(&names[0]));
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_loses_its_label_is_released_and_replaced_at_once() {
    let mut world = World::new().await;
    world.add_pool(1, json!({}));
    let name = world.until_pool_is_ready(1).await.remove(0);
    world.pass(30).await;
    world.patch("machines", &name, json!({ "metadata": { "labels": null } }));
    assert!(world.until("another", |world| world.names().len() == 2).await < 3);
    assert_eq!(world.machine(&name)["metadata"]["ownerReferences"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_pools_columns_and_events_show_a_rollout_an_outage_and_a_deletion() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    world.until_pool_is_ready(2).await;
    world.edit_template(json!({ "vm": { "instanceType": "m5.xlarge" } }));
    world.until_pool_is_ready(2).await;
    for pool in world.api.versions("machinepools", "pool") {
        let rolling = condition(&pool, "RollingOut")["status"] == "True";
        assert_eq!(pool["status"]["reason"] == "RollingOut", rolling, "{pool}");
    }

    world.cloud.inject(Fault::error("*", 503, "Unavailable", "Try again.").forever());
    world.until("the outage", |world| world.pool()["status"]["unknownReplicas"] == 2).await;
    let status = world.pool()["status"].take();
    assert_eq!(
        json!([status["readyReplicas"], status["failedReplicas"], status["reason"]]),
        json!([2, 0, "CloudUnavailable"])
    );
    world.cloud.clear_faults();
    world.until_pool_reason("AllMachinesReady").await;

    world.delete("machinepools", "pool");
    world.until_pool_reason("Deleting").await;
    assert_eq!(condition(&world.pool(), "Available")["status"], "False");
    world.until("its end", |world| world.pool().is_null()).await;
    let mut events = world.events("pool");
    events.sort();
    assert_eq!(events, ["RolloutFinished", "RolloutStarted", "ScalingDown", "ScalingUp"]);
}

#[tokio::test(start_paused = true)]
async fn a_pool_goes_up_and_down_in_ten_writes_for_each_machine() {
    let mut world = World::new().await;
    world.add_pool(5, json!({}));
    world.until_pool_is_ready(5).await;
    world.edit_pool(json!({ "replicas": 0 }));
    world.until_pool_is_ready(0).await;
    let mut writes = world.api.writes();
    writes.retain(|write| write.contains(" machines") || write.contains(" nodes"));
    assert!(writes.len() <= 5 * 10, "{writes:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_vms_that_panics_takes_its_supervisor_with_it() {
    let mut world = World::new().await;
    let secrets = Secrets::new(world.server(), Cache::default(), "demo");
    let driver = Client::connect_lazy(&world.driver.url()).unwrap();
    let account = Account {
        namespace: NAMESPACE.to_owned(),
        cluster: None,
        region: String::new(),
        secret: None,
        identity: None,
    };
    let supervisor = tokio::spawn(async move {
        let listener = Arc::new(|_: News<'_>| panic!("on purpose"));
        VmWatches::default().run(&driver, &secrets, || vec![account.clone()], listener).await;
    });
    world.pass(5).await;
    let ended = tokio::time::timeout(Duration::ZERO, supervisor).await;
    assert!(ended.unwrap().unwrap_err().is_panic());
}
