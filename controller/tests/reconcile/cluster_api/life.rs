//! A worker's life under Cluster API's contract.

use std::time::Duration;

use serde_json::{Value, json};
use vmdriver::testkit::mock::{Console, Fault, VmChange, ready};

use super::{OURS, annotation};
use crate::{
    api_server::text,
    world::{World, condition, key},
};

const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
const MACHINE_FINALIZER: &str = "machine.cluster.x-k8s.io";

fn mark(world: &World, name: &str) -> Value {
    world.machine(name)["metadata"]["annotations"][REMEDIATE].take()
}

async fn world_with_a_worker(changes: Value) -> World {
    let mut world = World::with_provider(&[]).await;
    world.add_worker("a", changes);
    world.until_ready_is("a", "VmRunning").await;
    world.report_node("a");
    world.until("its Node", |world| world.ours("a")["status"]["nodeReady"] == true).await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_worker_waits_its_turn_reports_its_vm_and_ends_it() {
    let mut world = World::with_provider(&[]).await;
    let provisioned =
        |is| json!({ "status": { "initialization": { "infrastructureProvisioned": is } } });
    let bootstrap =
        |name: Option<&str>| json!({ "spec": { "bootstrap": { "dataSecretName": name } } });
    world.patch("clusters", "demo", provisioned(false));
    let interface = json!({ "subnet": ready::SUBNET, "publicIp": true });
    world.add_worker("a", json!({ "vm": { "subnet": null, "networkInterfaces": [interface] } }));
    world.patch("machines", "a", bootstrap(None));
    world.until_ready_is("a", "WaitingForClusterInfrastructure").await;
    world.patch("clusters", "demo", provisioned(true));
    world.until_ready_is("a", "WaitingForBootstrapData").await;
    assert!(world.cloud.vms().is_empty());
    world.patch("machines", "a", bootstrap(Some("a")));
    assert!(world.until("Ready", |world| world.ready("a")["status"] == "True").await < 15);

    let (ours, vm) = (world.ours("a"), world.live_vms().remove(0));
    assert_eq!(ours["spec"]["providerID"], format!("aws:///us-east-1a/{}", vm.id));
    assert_eq!(ours["status"]["initialization"]["provisioned"], true);
    assert_eq!(ours["status"]["failureDomain"], "us-east-1a");
    let public = json!({ "type": "ExternalIP", "address": vm.interfaces[0].public_ip });
    assert!(ours["status"]["addresses"].as_array().unwrap().contains(&public), "{ours}");
    assert_eq!(vm.tags["kubernetes.io/cluster/demo"], "owned");
    let gauge =
        r#"test_machines{pool="test/md",ready="true",code="",reason="VmRunning",retry=""} 1"#;
    assert!(world.telemetry.scrape().unwrap().contains(gauge));

    world.report_node("a");
    world.pass(5).await;
    let writes = world.api.writes();
    world.start_provider(&[]);
    world.throughout(700, "nothing is written", |world| world.api.writes() == writes).await;
    assert_eq!(world.ready("a"), condition(&ours, "Ready"));

    // The deletion needs nothing but the object and its credentials.
    world.delete("clusters", "demo");
    world.delete("machines", "a");
    world.delete("secrets", "aws");
    world.delete(OURS, "a");
    world.until("the Secret's release", |world| world.api.get("secrets", "aws").is_none()).await;
    assert!(world.ours("a").is_null() && world.live_vms().is_empty());
}

#[tokio::test(start_paused = true)]
async fn only_a_vm_that_has_run_counts_as_provisioned() {
    let mut world = World::with_provider(&[]).await;
    world.cloud.configure(|settings| settings.start_time = Duration::from_secs(40));
    world.cloud.inject(Fault::kill("Server.InternalError", "Server.InternalError: at launch"));
    world.add_worker("a", json!({}));
    world.until_ready_is("a", "VmRunning").await;

    assert_eq!(world.cloud.vms().len(), 2);
    for version in world.api.versions(OURS, "a") {
        if !version["status"]["initialization"].is_null() {
            assert!(text(&version["spec"]["providerID"]).ends_with(&world.vm_id("a")));
        }
    }
    assert!(world.api.writes().iter().all(|write| write != "PATCH machines/a"));
}

#[tokio::test(start_paused = true)]
async fn vms_that_die_at_launch_are_launched_ever_more_slowly() {
    let mut world = World::with_provider(&[]).await;
    world.cloud.configure(|settings| settings.start_time = Duration::from_secs(5));
    world.cloud.inject(Fault::kill("Server.InternalError", "Server.InternalError").forever());
    world.add_worker("a", json!({}));
    world.pass(300).await;
    let launches = world.cloud.vms().len();
    assert!((3..=8).contains(&launches), "{launches}");
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_creates_and_deletes() {
    let mut world = world_with_a_worker(json!({})).await;
    world.patch("clusters", "demo", json!({ "spec": { "paused": true } }));
    world.pass(1).await;
    world.add_worker("b", json!({}));
    world.patch(OURS, "b", annotation("cluster.x-k8s.io/paused", Some("")));
    world.delete_worker("a");
    world.pass(60).await;
    assert_eq!(world.live_vms().iter().map(|vm| vm.name()).collect::<Vec<_>>(), ["a"]);
    assert_eq!(condition(&world.ours("a"), "Paused")["status"], "True");

    world.patch("clusters", "demo", json!({ "spec": { "paused": false } }));
    assert!(world.until("a's end", |world| world.ours("a").is_null()).await < 30);
    assert_eq!(world.cloud.vms().len(), 1);
    world.patch(OURS, "b", annotation("cluster.x-k8s.io/paused", None));
    world.until_ready_is("b", "VmRunning").await;
    assert_eq!(condition(&world.ours("b"), "Paused")["status"], "False");
}

#[tokio::test(start_paused = true)]
async fn a_move_keeps_the_vm_and_a_copy_gets_its_own() {
    let mut world = world_with_a_worker(json!({})).await;
    let mut moved = world.ours("a");
    moved["status"].take();
    // The provider may hear of the Cluster's deletion first, and then no pause holds it back.
    let cluster = world.api.delete("clusters", "demo").unwrap();
    world.patch(OURS, "a", annotation("clusterctl.cluster.x-k8s.io/delete-for-move", Some("")));
    world.delete(OURS, "a");
    world.throughout(60, "the VM runs", |world| world.live_vms().len() == 1).await;
    assert!(text(&condition(&world.ours("a"), "Paused")["message"]).contains("delete-for-move"));

    world.stop();
    world.patch(OURS, "a", json!({ "metadata": { "finalizers": null } }));
    world.add("clusters", "demo", json!({ "spec": {}, "status": cluster["status"] }));
    world.patch("machines", "a", json!({ "status": null }));
    let mut bare = moved.clone();
    bare["metadata"]["annotations"].take();
    world.add(OURS, "a", bare);
    world.start_provider(&[]);
    world.until_ready_is("a", "VmRunning").await;
    world.throughout(700, "it is Ready", |world| world.ready("a")["status"] == "True").await;
    assert_eq!(world.ours("a")["status"]["initialization"]["provisioned"], true);
    assert_eq!(world.cloud.vms().len(), 1);

    world.add_worker("copy", moved["spec"].clone());
    let annotations = &moved["metadata"]["annotations"];
    world.patch(OURS, "copy", json!({ "metadata": { "annotations": annotations } }));
    world.until_ready_is("copy", "VmRunning").await;
    assert_ne!(world.ours("copy")["spec"]["providerID"], moved["spec"]["providerID"]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_names_another_machine_is_no_owner() {
    let mut world = world_with_a_worker(json!({})).await;
    let mut copy = world.ours("a");
    copy["status"].take();
    copy["metadata"]["finalizers"].take();
    world.add(OURS, "copy", copy);
    world.throughout(60, "there is one VM", |world| world.cloud.vms().len() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_dead_vm_is_handed_over_and_a_stopped_or_unreachable_one_is_not() {
    let mut world = world_with_a_worker(json!({})).await;
    world.patch("secrets", "aws", json!({ "data": key("wrong") }));
    let shown = |world: &World| text(&world.ready("a")["message"]).starts_with("UNAUTHORIZED");
    world.until("the failed look", shown).await;
    assert_eq!(world.ready("a")["status"], "True");
    world.patch("secrets", "aws", json!({ "data": key(ready::SECRET) }));

    world.cloud.change_vm(&world.vm_id("a"), VmChange::Stop);
    world.until_ready_is("a", "VmStopped").await;
    world.throughout(60, "it is kept", |world| mark(world, "a").is_null()).await;

    world.cloud.change_vm(&world.vm_id("a"), VmChange::Terminate);
    world.until("the mark", |world| mark(world, "a") == "vmdriver: VmTerminated").await;
    assert!(world.events("a").contains(&"ReplacementRequested".to_owned()));
    assert_eq!(world.cloud.vms().len(), 1);
}

/// As after a move to a management cluster whose driver is in another account.
#[tokio::test(start_paused = true)]
async fn a_vm_that_does_not_show_is_not_given_up_while_its_node_is_ready() {
    let mut world = World::with_provider(&[]).await;
    let provider_id = "aws:///us-east-1a/i-0123456789abcdef0";
    world.add_worker("a", json!({ "providerID": provider_id }));
    world.report_node("a");
    let doubts = |world: &World| text(&world.ready("a")["message"]).contains("NodeWithoutVm");
    world.until("the doubt", doubts).await;
    assert!(mark(&world, "a").is_null() && world.cloud.vms().is_empty());

    world.patch("machines", "a", json!({ "metadata": { "finalizers": [MACHINE_FINALIZER] } }));
    world.delete_worker("a");
    world.throughout(60, "it is kept", |world| !world.ours("a").is_null()).await;
    world.patch("machines", "a", json!({ "status": { "conditions": [] } }));
    world.until("its end", |world| world.ours("a").is_null()).await;
}

#[tokio::test(start_paused = true)]
async fn a_mark_follows_what_aws_announces_and_a_persons_mark_stays() {
    let mut world = world_with_a_worker(json!({ "vm": { "market": { "type": "spot" } } })).await;
    let id = world.vm_id("a");
    assert_eq!(world.ours("a")["status"]["interruptible"], true);
    let (code, after) = ("instance-retirement".to_owned(), Duration::from_hours(240));
    world.cloud.change_vm(&id, VmChange::Schedule { code, after });
    world.until("the mark", |world| mark(world, "a") == "vmdriver: RetirementScheduled").await;
    assert_eq!(world.ready("a")["status"], "True");
    world.cloud.change_vm(&id, VmChange::CancelEvents);
    world.until("its removal", |world| mark(world, "a").is_null()).await;

    world.patch("machines", "a", annotation(REMEDIATE, Some("")));
    world.throughout(60, "it stays", |world| mark(world, "a") == "").await;
    world.patch("machines", "a", annotation(REMEDIATE, None));

    world.cloud.change_vm(&id, VmChange::Interrupt);
    assert!(world.until("the mark", |world| !mark(world, "a").is_null()).await <= 15);
    assert!(
        text(&world.ready("a")["message"]).starts_with("TRANSIENT SpotInterruptionAnnounced: ")
    );
}

#[tokio::test(start_paused = true)]
async fn machines_that_retire_together_are_marked_one_by_one_while_there_is_time() {
    let mut world = World::with_provider(&[]).await;
    for name in ["a", "b", "c"] {
        world.add_worker(name, json!({}));
        world.until_ready_is(name, "VmRunning").await;
        world.report_node(name);
    }
    for name in ["a", "b", "c"] {
        let (code, after) = ("instance-retirement".to_owned(), Duration::from_mins(25));
        world.cloud.change_vm(&world.vm_id(name), VmChange::Schedule { code, after });
    }
    world.until("the first mark", |world| !mark(world, "a").is_null()).await;
    world.throughout(60, "b waits for a", |world| mark(world, "b").is_null()).await;

    world.add_worker("new", json!({}));
    world.delete_worker("a");
    world.throughout(60, "b waits for the new Node", |world| mark(world, "b").is_null()).await;
    world.report_node("new");
    assert!(world.until("the second mark", |world| !mark(world, "b").is_null()).await < 40);

    // Nothing replaces b, and c waits only until ten minutes before its end.
    assert!(world.until("the third mark", |world| !mark(world, "c").is_null()).await > 200);
    assert_eq!(world.live_vms().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_overdue_node_gets_its_diagnosis_and_may_still_join() {
    let mut world = World::with_provider(&[]).await;
    let line = "error execution phase preflight: unable to fetch the kubeadm-config ConfigMap: failed \
                to decode cluster configuration data: no kind \"ClusterConfiguration\" is registered \
                for version \"kubeadm.k8s.io/v1beta4\"\n";
    world.cloud.add_console(Console::new("a", line));
    world.add_worker("a", json!({ "nodeStartupTimeoutSeconds": 120 }));
    world.until_ready_is("a", "VersionSkew").await;
    assert!(world.until_ready_is("a", "NodeStartupTimeout").await.contains("VersionSkew"));
    assert!(mark(&world, "a").is_null());

    world.report_node("a");
    world.until_ready_is("a", "VmRunning").await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_filter_picks_the_objects() {
    let mut world = World::with_provider(&[]).await;
    world.stop();
    for name in ["blue", "green"] {
        world.add_worker(name, json!({}));
        let labels = json!({ "cluster.x-k8s.io/watch-filter": name });
        world.patch(OURS, name, json!({ "metadata": { "labels": labels } }));
    }
    world.start_provider(&["--watch-filter=blue"]);
    world.until_ready_is("blue", "VmRunning").await;
    assert!(world.ours("green")["status"].is_null());
}

#[tokio::test(start_paused = true)]
async fn a_vmdriver_machine_that_is_deleted_alone_keeps_its_vm_until_its_machine_is_drained() {
    let mut world = world_with_a_worker(json!({})).await;
    let stage =
        |reason| json!({ "status": { "conditions": [{ "type": "Deleting", "reason": reason }] } });
    world.patch("machines", "a", json!({ "metadata": { "finalizers": [MACHINE_FINALIZER] } }));
    world.delete(OURS, "a");
    world.throughout(30, "the VM runs", |world| world.live_vms().len() == 1).await;
    assert!(text(&condition(&world.ours("a"), "Deleting")["message"]).contains("Machine a"));
    assert_eq!(world.ready("a")["status"], "True");

    for reason in ["NotDeleting", "DrainingNode"] {
        world.patch("machines", "a", stage(reason));
        world.delete("machines", "a");
        world.throughout(15, "the VM runs", |world| world.live_vms().len() == 1).await;
    }
    world.patch("machines", "a", stage("WaitingForInfrastructureDeletion"));
    assert!(world.until("its end", |world| world.ours("a").is_null()).await < 30);
    assert!(world.live_vms().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_vmdriver_machine_does_not_wait_for_a_machine_whose_cluster_is_deleted() {
    let mut world = world_with_a_worker(json!({})).await;
    world.patch("clusters", "demo", json!({ "metadata": { "finalizers": ["example.com/slow"] } }));
    world.delete(OURS, "a");
    world.throughout(15, "the VM runs", |world| world.live_vms().len() == 1).await;
    world.delete("clusters", "demo");
    assert!(world.until("its end", |world| world.ours("a").is_null()).await < 30);
}
