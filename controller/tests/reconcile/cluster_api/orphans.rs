//! The VMs that no VmdriverMachine has, and the accounts that are no longer polled.

use serde_json::json;

use super::{OURS, annotation};
use crate::world::World;

const QUICK: &str = "--orphan-age=10s";

async fn world_with_a_worker() -> World {
    let mut world = World::with_provider(&[QUICK]).await;
    world.add_worker("a", json!({}));
    world.until_ready_is("a", "VmRunning").await;
    world
}

/// Deletes the Cluster and its worker, and removes the worker's finalizer by hand.
fn force_deletion(world: &World) {
    world.delete("clusters", "demo");
    world.delete("machines", "a");
    world.patch(OURS, "a", json!({ "metadata": { "finalizers": null } }));
    world.delete(OURS, "a");
}

async fn assert_not_polled(world: &mut World) {
    world.pass(30).await;
    let calls = world.cloud.calls().len();
    world.throughout(120, "AWS is not called", |world| world.cloud.calls().len() == calls).await;
}

#[tokio::test(start_paused = true)]
async fn a_vm_whose_finalizer_was_removed_is_reported_even_after_its_cluster_has_gone() {
    let mut world = world_with_a_worker().await;
    force_deletion(&world);
    let is_counted = |world: &World| world.has_metric("orphaned_vms 1");
    world.until("the metric", is_counted).await;
    world.throughout(60, "it is counted", is_counted).await;
    assert!(world.api.list("events").iter().any(|event| event["reason"] == "OrphanedVm"));
    assert_eq!(world.live_vms().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_drivers_own_account_is_searched_for_a_cluster_with_no_machine() {
    let mut world = world_with_a_worker().await;
    world.take(OURS);
    world.start_provider(&[QUICK, "--own-identity-namespaces=test"]);
    world.until("the metric", |world| world.has_metric("orphaned_vms 1")).await;
}

#[tokio::test(start_paused = true)]
async fn a_deleted_cluster_is_not_polled() {
    let mut world = world_with_a_worker().await;
    world.delete_worker("a");
    world.until("its end", |world| world.ours("a").is_null()).await;
    world.delete("clusters", "demo");
    assert_not_polled(&mut world).await;
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_was_moved_away_has_no_orphans_and_is_not_polled() {
    let mut world = world_with_a_worker().await;
    world.patch("clusters", "demo", json!({ "spec": { "paused": true } }));
    world.patch(OURS, "a", annotation("clusterctl.cluster.x-k8s.io/delete-for-move", Some("")));
    force_deletion(&world);
    assert_not_polled(&mut world).await;
    assert!(world.has_metric("orphaned_vms 0"));
}

#[tokio::test(start_paused = true)]
async fn another_management_clusters_vm_is_reported_and_neither_adopted_nor_ended() {
    let mut world = world_with_a_worker().await;
    world.take(OURS);
    world.take("machines");
    world.delete("secrets", "a");
    world.become_another_cluster();
    world.start_provider(&[QUICK]);
    world.add_worker("a", json!({}));
    world.until_ready_is("a", "VmOfAnotherCluster").await;
    world.until("the metric", |world| world.has_metric("other_cluster_vms 1")).await;
    world.delete_worker("a");
    world.until("its end", |world| world.ours("a").is_null()).await;
    assert_eq!(world.live_vms().len(), 1);
}
