//! A Node that never joins gets a cause.

use serde_json::json;
use vmdriver::testkit::mock::{Console, Fault, VmChange, ready};

use crate::world::{World, condition, node};

const SECRET: &str = "abcdef.0123456789abcdef";
const VERSION_SKEW: &str = "error execution phase preflight: unable to fetch the kubeadm-config \
    ConfigMap: failed to decode cluster configuration data: no kind \"ClusterConfiguration\" is \
    registered for version \"kubeadm.k8s.io/v1beta4\"";

/// No Node joins, and every console shows why.
async fn skewed_world() -> World {
    let mut world = World::new().await;
    world.kubelet = |_| None;
    let console = format!("+ kubeadm join --token {SECRET}\r\n{VERSION_SKEW}\r\n");
    world.cloud.add_console(Console::new("*", &console));
    world
}

#[tokio::test(start_paused = true)]
async fn the_cause_shows_when_the_node_is_overdue_and_outlives_the_machine() {
    let mut world = skewed_world().await;
    world.add_pool(1, json!({ "nodeStartupTimeoutSeconds": 120 }));
    let name = world.until_machines(1).await.remove(0);
    let found =
        |world: &World| world.machine(&name)["status"]["finding"]["reason"] == "VersionSkew";
    assert!((55..70).contains(&world.until("the finding", found).await));
    assert_eq!(world.machine(&name)["status"]["reason"], "WaitingForNode");
    assert!(world.has_metric(r#"machine_findings{pool="pool",reason="VersionSkew"} 1"#));

    let failure = world.until_reason(&name, "NodeStartupTimeout").await["lastFailure"].take();
    assert_eq!(
        (&failure["finding"], &failure["code"]),
        (&json!("VersionSkew"), &json!("INVALID_PARAMETER"))
    );
    assert_eq!(failure["field"], "spec.vm.image");
    world.until_pool_reason("NodeStartupTimeout").await;
    let grouped = condition(&world.pool(), "MachinesReady")["message"].to_string();
    assert!(grouped.contains(&format!("NodeStartupTimeout (VersionSkew) on {name}")), "{grouped}");
    assert_eq!(world.cloud.count("GetConsoleOutput"), 2);

    world.edit_pool(json!({ "replicas": 0 }));
    world.until_gone(&name).await;
    assert_eq!(world.pool()["status"]["recentFailures"][0]["finding"], "VersionSkew");
    assert_eq!(world.notes(&name, "VersionSkew").len(), 1);
    let notes = world.notes(&name, "NodeStartupTimeout");
    assert!(notes.len() == 1 && notes[0].contains("VersionSkew"), "{notes:?}");
    let written = json!([world.api.versions("machines", &name), world.api.list("events")]);
    assert!(!written.to_string().contains(SECRET));
}

#[tokio::test(start_paused = true)]
async fn a_cause_that_shows_late_is_in_the_first_event_and_goes_when_the_node_joins() {
    let mut world = World::new().await;
    world.kubelet = |_| None;
    world.add_machine("a", json!({ "nodeStartupTimeoutSeconds": 400 }));
    let asked = |world: &World| !world.machine("a")["status"]["diagnosedAt"].is_null();
    world.until("the first diagnosis", asked).await;
    assert_eq!(condition(&world.machine("a"), "Diagnosed")["reason"], "ConsoleEmpty");

    world.cloud.change_vm(&world.vm_id("a"), VmChange::Console(VERSION_SKEW.into()));
    assert_eq!(
        world.until_reason("a", "NodeStartupTimeout").await["finding"]["reason"],
        "VersionSkew"
    );
    let reads = world.cloud.count("GetConsoleOutput");
    world.start();
    world
        .throughout(60, "it asks no more", |world| world.cloud.count("GetConsoleOutput") == reads)
        .await;
    assert!(world.notes("a", "NodeStartupTimeout").iter().all(|note| note.contains("VersionSkew")));

    world.kubelet = |vm| Some(node(vm));
    let status = world.until_reason("a", "NodeReady").await;
    assert!(status["finding"].is_null() && condition(&world.machine("a"), "Diagnosed").is_null());
}

#[tokio::test(start_paused = true)]
async fn an_expired_token_shows_soon_after_kubeadm_gives_up() {
    let mut world = World::new().await;
    world.kubelet = |_| None;
    world.cloud.add_console(Console::new("*", "[preflight] Running pre-flight checks\r\n"));
    world.add_machine("a", json!({ "nodeStartupTimeoutSeconds": 600 }));
    world.pass(290).await;
    let asked = |world: &World| !world.machine("a")["status"]["diagnosedAt"].is_null();
    world.until("the first diagnosis", asked).await;
    assert_eq!(condition(&world.machine("a"), "Diagnosed")["reason"], "NothingFound");

    world.pass(30).await;
    let gave_up = "error execution phase preflight: couldn't validate the identity of the API \
        Server: could not find a JWS signature in the cluster-info ConfigMap for token ID \"abcdef\"";
    world.cloud.change_vm(&world.vm_id("a"), VmChange::Console(gave_up.into()));
    let found = |world: &World| {
        world.machine("a")["status"]["finding"]["reason"] == "JoinCredentialsRejected"
    };
    assert!(world.until("the finding", found).await < 40);
    world.until_reason("a", "NodeStartupTimeout").await;
    assert_eq!(world.cloud.count("GetConsoleOutput"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_diagnosis_that_fails_for_a_moment_is_repeated() {
    let mut world = skewed_world().await;
    world.cloud.inject(Fault::error("GetConsoleOutput", 503, "Unavailable", "No.").forever());
    world.add_machine("a", json!({ "nodeStartupTimeoutSeconds": 20 }));
    world.until_reason("a", "NodeStartupTimeout").await;
    world.cloud.clear_faults();
    let found =
        |world: &World| world.machine("a")["status"]["lastFailure"]["finding"] == "VersionSkew";
    assert!(world.until("the finding", found).await < 40);
}

#[tokio::test(start_paused = true)]
async fn without_the_rights_a_pool_works_as_before_and_says_so_once() {
    let mut world = skewed_world().await;
    let actions = ["GetConsoleOutput", "DescribeInstanceStatus", "DescribeSpotInstanceRequests"];
    actions.iter().for_each(|action| world.cloud.deny(ready::KEY_ID, action));
    world.add_pool(1, json!({ "nodeStartupTimeoutSeconds": 60 }));
    let name = world.until_machines(1).await.remove(0);
    world.until_reason(&name, "NodeStartupTimeout").await;
    let diagnosed = condition(&world.machine(&name), "Diagnosed");
    assert_eq!(
        (&diagnosed["status"], &diagnosed["reason"]),
        (&json!("False"), &json!("AccessDenied"))
    );
    world.kubelet = |vm| vm.parameters.contains_key("Monitoring.Enabled").then(|| node(vm));
    world.edit_template(json!({ "vm": { "monitoring": true } }));
    world.until_pool_is_ready(1).await;

    world.start();
    world.pass(5).await;
    world.cloud.clear_calls();
    let calls = |world: &World| actions.iter().map(|it| world.cloud.count(it)).sum::<u64>();
    let before = calls(&world);
    world.throughout(300, "nothing is asked", |world| calls(world) == before).await;
    assert_eq!(condition(&world.pool(), "NoticesWatched")["reason"], "AccessDenied");
    assert_eq!(world.pool()["status"]["reason"], "AllMachinesReady");
    assert_eq!(world.notes("pool", "NoticesNotWatched").len(), 1);
    assert!(world.has_metric(r#"pool_notices_unwatched{pool="pool"} 1"#));

    actions.iter().for_each(|action| world.cloud.allow(ready::KEY_ID, action));
    world.until("the watch", |world| condition(&world.pool(), "NoticesWatched").is_null()).await;
}
