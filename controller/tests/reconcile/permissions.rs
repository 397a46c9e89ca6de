//! A controller that the API server forbids to do its work is not ready.

use std::time::Duration;

use clap::Parser;
use serde_json::json;
use tokio::task::JoinSet;
use vmdriver::process::metrics::Monitored;
use vmdriver_controller::{
    cluster_api,
    pools::{app::NAME, options::Options},
    runtime::{checks, leader::Lease, process::Program},
};

use crate::world::World;

fn is_ready(world: &World) -> bool {
    world.telemetry.readiness().is_ok()
}

/// A controller is never ready before it has reached its Lease.
async fn with_lease() -> World {
    let mut world = World::new().await;
    let duration = Duration::from_secs(15);
    Lease::new(&world.server(), world.telemetry.clone(), None, duration).acquire().await;
    world.until("readiness", is_ready).await;
    world
}

async fn assert_needs_to_read(program: impl Program, resources: &[&str]) {
    let mut world = with_lease().await;
    let server = world.server();
    let watched = [program.vm_owners(&server), program.also_watched(&server)].concat();
    let mut monitor = JoinSet::new();
    monitor.spawn(async move { checks::monitor_permissions(&server, &watched).await });
    for resource in resources {
        world.api.deny("*", resource, true);
        world.pass(11).await;
        world.throughout(45, "it is not ready", |world| !is_ready(world)).await;
        world.api.deny("*", resource, false);
        assert!(world.until("readiness", is_ready).await <= 21);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_controller_is_not_ready_while_it_may_not_list_what_it_watches() {
    let controller = Options::parse_from([NAME, "--cluster=demo"]);
    assert_needs_to_read(controller, &["machines", "machinepools", "secrets", "nodes"]).await;
    let provider = cluster_api::Options::parse_from([cluster_api::NAME]);
    assert_needs_to_read(provider, &["vmdrivermachines", "clusters", "secrets"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_controller_is_not_ready_while_its_writes_are_forbidden() {
    let mut world = with_lease().await;
    world.api.deny("PATCH", "machines", true);
    world.add_machine("a", json!({}));
    world.pass(1).await;
    world.throughout(60, "it is not ready", |world| !is_ready(world)).await;
    world.api.deny("PATCH", "machines", false);
    world.until("readiness", is_ready).await;
}

#[tokio::test(start_paused = true)]
async fn a_controller_is_not_ready_while_a_step_of_a_drain_is_forbidden() {
    for (method, resource) in [("PATCH", "nodes"), ("GET", "pods"), ("POST", "pods")] {
        let mut world = with_lease().await;
        world.add_machine("a", json!({}));
        world.until_reason("a", "NodeReady").await;
        world.add_pod("app", &world.vm_id("a"), json!({}));
        world.api.deny(method, resource, true);
        world.delete("machines", "a");
        world.until_reason("a", "DrainBlocked").await;
        world.throughout(30, "it is not ready", |world| !is_ready(world)).await;
        world.api.deny(method, resource, false);
        world.until("readiness", is_ready).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_controller_is_not_ready_while_it_may_not_read_kube_system() {
    assert_needs_to_read(Options::parse_from([NAME, "--cluster=demo"]), &["namespaces"]).await;
}
