//! An uninstall is refused while machines exist, and a new install keeps its permissions.

use clap::Parser;
use serde_json::{Value, json};
use vmdriver_controller::{
    cluster_api,
    pools::{app::NAME, options::Options},
    runtime::process::{Program, prepare_uninstall},
};

use crate::world::World;

const BINDING: &str = "vmdriver-controller-machines";
/// The fake API server keeps all objects in one namespace, whichever a request names.
const MACHINE_NAMESPACE: &str = "--machine-namespace=machines";

fn controller() -> Options {
    Options::parse_from([NAME, "--cluster=demo", MACHINE_NAMESPACE])
}

async fn refusal(program: &impl Program, world: &World) -> String {
    prepare_uninstall(program, &world.server()).await.unwrap_err().to_string()
}

fn binding(world: &World) -> Option<Value> {
    world.api.get("rolebindings", BINDING)
}

#[tokio::test(start_paused = true)]
async fn an_uninstall_is_refused_while_anything_may_have_a_vm() {
    let mut world = World::new().await;
    world.stop();
    let provider = cluster_api::Options::parse_from([cluster_api::NAME]);
    for (resource, kind) in [("machinepools", "MachinePool"), ("machines", "Machine")] {
        world.add(resource, "a", json!({}));
        assert!(refusal(&controller(), &world).await.starts_with(&format!("the {kind} test/a ")));
        world.delete(resource, "a");
    }
    prepare_uninstall(&provider, &world.server()).await.unwrap();
    world.add("vmdrivermachines", "a", json!({}));
    assert!(refusal(&provider, &world).await.starts_with("the VmdriverMachine test/a "));
    prepare_uninstall(&controller(), &world.server()).await.unwrap();

    world.api.deny("GET", "machines", true);
    assert!(refusal(&controller(), &world).await.starts_with("cannot tell"));
}

/// An uninstall with machines deleted the binding, and the next install has deleted the last machine.
async fn after_a_forced_uninstall() -> World {
    let mut world = World::new().await;
    let role =
        json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": BINDING });
    world.add("rolebindings", BINDING, json!({ "roleRef": role }));
    world.add("namespaces", "machines", json!({ "metadata": { "finalizers": ["contents"] } }));
    world.flags = vec![MACHINE_NAMESPACE];
    world.start();
    world.add_machine("a", json!({}));
    world.until_reason("a", "NodeReady").await;
    world.pass(2).await;

    world.delete("rolebindings", BINDING);
    world.start();
    world.delete("machines", "a");
    world.until_gone("a").await;
    world.throughout(30, "the binding stays", |world| binding(world).is_some()).await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_binding_that_an_uninstall_deleted_stays_until_its_namespace_goes() {
    let mut world = after_a_forced_uninstall().await;
    world.delete("namespaces", "machines");
    assert!(world.until("the binding's removal", |world| binding(world).is_none()).await <= 11);
}

#[tokio::test(start_paused = true)]
async fn the_next_uninstall_removes_that_binding() {
    let world = after_a_forced_uninstall().await;
    prepare_uninstall(&controller(), &world.server()).await.unwrap();
    assert_eq!(binding(&world), None);
}
