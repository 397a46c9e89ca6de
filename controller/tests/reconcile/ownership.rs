//! Whose VM is it? Orphans, and two Kubernetes clusters that were given one name.

use std::time::Duration;

use serde_json::{Value, json};
use vmdriver::testkit::mock::{Fault, Seed, VmChange};
use vmdriver_controller::{pools::app::NAME as LEASE, vm::cluster_uid};

use crate::{
    restore::restore,
    world::{World, node},
};

const SWEEP: [&str; 2] = ["--delete-orphans", "--orphan-age=10s"];

impl World {
    /// Stops the controller, and leaves the API server as that of another cluster would be: with
    /// another UID and no Node.
    pub fn become_another_cluster(&mut self) {
        self.take("nodes");
        self.take("namespaces");
        self.add("namespaces", "kube-system", json!({}));
    }

    /// Adds a running VM as the controller launches them, but without the cluster's UID.
    fn seed_untagged_vm(&self, name: &str) {
        let tags = [("vmdriver.internal/namespace".to_owned(), "test".to_owned())].into();
        self.cloud.seed(Seed {
            name: name.into(),
            cluster: "demo".into(),
            tags,
            by_driver: true,
            ..Seed::default()
        });
    }

    fn register_node(&self, machine: &str) {
        self.api.create("nodes", node(&self.cloud.vm(&self.vm_id(machine)).unwrap())).unwrap();
    }
}

/// A second cluster with `--delete-orphans`, beside the first one's VMs `a` and `b`. Also returns the
/// first one's Machines.
async fn second_cluster() -> (World, Vec<Value>) {
    let mut world = World::new().await;
    for name in ["a", "b"] {
        world.add_machine(name, json!({}));
        world.until_reason(name, "NodeReady").await;
    }
    let machines = world.take("machines");
    world.become_another_cluster();
    world.flags = SWEEP.into();
    world.start();
    (world, machines)
}

#[tokio::test(start_paused = true)]
async fn another_clusters_vms_are_reported_and_never_adopted_ended_or_swept() {
    let (mut world, _) = second_cluster().await;
    world.add_machine("a", json!({}));
    let status = world.until_reason("a", "VmOfAnotherCluster").await;
    assert!(status["providerID"].is_null());
    world.until("the metric", |world| world.has_metric("other_cluster_vms 2")).await;

    world.delete("machines", "a");
    assert!(world.until_gone("a").await < 5);
    world.throughout(60, "both run", |world| world.live_vms().len() == 2).await;
    assert_eq!(world.events(LEASE), ["ClusterNameShared"]);
    assert!(world.has_metric("orphaned_vms 0"));
}

#[tokio::test(start_paused = true)]
async fn a_restored_machine_that_never_had_a_vm_does_not_take_the_other_clusters() {
    let (mut world, _) = second_cluster().await;
    world.add_machine("a", json!({}));
    world.until_reason("a", "VmOfAnotherCluster").await;
    let machines = world.take("machines");
    restore(&world, "machines", &machines, |_| {});
    world.start();
    world.until_reason("a", "VmOfAnotherCluster").await;

    // With its status lost, it may have a hidden VM of its own, and so waits.
    world.delete("machines", "a");
    assert!(world.until_gone("a").await > 300);
    assert_eq!(world.live_vms().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_restore_into_a_new_cluster_keeps_its_vms_and_sweeps_only_with_proof() {
    let (mut world, machines) = second_cluster().await;
    // The backup is from before b.
    restore(&world, "machines", &machines[..1], |_| {});
    world.register_node("a");
    world.until_reason("a", "NodeReady").await;
    world.until("the metric", |world| world.has_metric("orphaned_vms 1")).await;
    world.throughout(60, "both run", |world| world.live_vms().len() == 2).await;
    assert!(world.has_metric("other_cluster_vms 0"));

    world.register_node("b");
    world.until("the orphan's end", |world| world.live_vms().len() == 1).await;
    world.delete("machines", "a");
    world.until_gone("a").await;
    assert_eq!((world.cloud.vms().len(), world.live_vms().len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_pools_machines_find_their_vms_in_a_new_cluster_even_without_annotations() {
    let mut world = World::new().await;
    world.add_pool(1, json!({}));
    let name = world.until_pool_is_ready(1).await.remove(0);
    let machines = world.take("machines");
    world.take("machinepools");
    world.become_another_cluster();
    restore(&world, "machines", &machines, |metadata| metadata["annotations"] = json!({}));
    world.register_node(&name);
    world.start();
    world.until_reason(&name, "NodeReady").await;
    assert_eq!(world.cloud.vms().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_names_no_cluster_is_reported_but_neither_adopted_nor_swept() {
    let mut world = World::new().await;
    world.kubelet = |_| None;
    world.seed_untagged_vm("a");
    world.seed_untagged_vm("b");
    world.flags = SWEEP.into();
    world.start();
    world.add_machine("a", json!({}));
    world.until_reason("a", "VmOfAnotherCluster").await;
    world.until("the metric", |world| world.has_metric("orphaned_vms 1")).await;
    world.delete("machines", "a");
    world.throughout(60, "both run", |world| world.live_vms().len() == 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_a_vm_with_all_its_tags_is_no_orphan() {
    let mut world = World::new().await;
    world.flags = SWEEP.into();
    world.start();
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    let mut tags = world.live_vms().remove(0).tags;
    tags.insert("Name".to_owned(), "copy".to_owned());
    world.cloud.seed(Seed { tags, ..Seed::default() });
    world.throughout(60, "both run", |world| world.live_vms().len() == 2).await;
    assert!(world.has_metric("orphaned_vms 0"));
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_made_again_adopts_its_namesakes_vm() {
    let mut world = World::new().await;
    world.add_machine("a", json!({}));
    let before = world.until_reason("a", "NodeReady").await;
    world.take("machines");
    world.start();
    world.add_machine("a", json!({}));
    assert_eq!(world.until_reason("a", "NodeReady").await["providerID"], before["providerID"]);
}

#[tokio::test(start_paused = true)]
async fn a_create_that_was_sent_without_the_tag_is_repeated_without_it() {
    let mut world = World::new().await;
    world.cloud.inject(Fault::delay("DescribeInstances", Duration::from_secs(600)).forever());
    world.add_machine("a", json!({}));
    let pending = |world: &World| world.machine("a")["status"]["pendingCreate"]["spec"].take();
    world.until("the create", |world| !pending(world).is_null()).await;
    world.stop();
    world.cloud.clear_faults();
    world.restart_driver().await;
    let untagged = pending(&world).as_str().unwrap().strip_prefix("tagged-").unwrap().to_owned();
    world.patch("machines", "a", json!({ "status": { "pendingCreate": { "spec": untagged } } }));
    world.start();
    world.until_reason("a", "NodeReady").await;
    assert!(!world.live_vms()[0].tags.contains_key(cluster_uid::TAG));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_launched_until_the_clusters_uid_can_be_read() {
    let mut world = World::new().await;
    world.take("namespaces");
    world.start();
    world.add_machine("a", json!({}));
    world.until_reason("a", "ClusterUidUnreadable").await;
    assert!(world.cloud.vms().is_empty());
    world.add("namespaces", "kube-system", json!({}));
    world.until_reason("a", "NodeReady").await;
    let uid = world.api.get("namespaces", "kube-system").unwrap()["metadata"]["uid"].take();
    assert_eq!(uid, world.live_vms()[0].tags[cluster_uid::TAG]);
}

#[tokio::test(start_paused = true)]
async fn the_last_machines_vm_is_found_after_its_finalizer_was_removed() {
    let mut world = World::new().await;
    // The driver's own region is another, so only the Machine's account shows this VM.
    world.add_machine("a", json!({ "region": "us-west-2" }));
    world.until_reason("a", "NodeReady").await;
    world.patch("machines", "a", json!({ "metadata": { "finalizers": null } }));
    world.delete("machines", "a");
    let waited = world.until("the metric", |world| world.has_metric("orphaned_vms 1")).await;
    assert!(waited > 500, "a young VM is no orphan");
    assert_eq!(world.events(LEASE), ["OrphanedVm"]);
}

#[tokio::test(start_paused = true)]
async fn the_drivers_own_account_is_searched_with_no_machine_and_no_pool() {
    let mut world = World::new().await;
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    world.take("machines");
    world.flags = vec!["--orphan-age=10s"];
    world.start();
    world.until("the metric", |world| world.has_metric("orphaned_vms 1")).await;
    assert_eq!(world.live_vms().len(), 1);

    world.cloud.change_vm(&world.vm_id("a"), VmChange::Terminate);
    world.until("its end", |world| world.has_metric("orphaned_vms 0")).await;
}
