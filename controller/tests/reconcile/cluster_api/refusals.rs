//! What the provider will not do, and how it says so.

use std::io::Read;

use flate2::{Compression, read::GzEncoder};
use k8s_openapi::ByteString;
use serde_json::json;
use sha2::{Digest, Sha256};
use vmdriver::testkit::mock::{Fault, ready};

use super::OURS;
use crate::{
    api_server::text,
    world::{World, key},
};

fn set_bootstrap(world: &World, name: &str, value: &[u8], format: Option<&str>) {
    let format = format.map(|format| ByteString(format.into()));
    let data = json!({ "value": ByteString(value.to_vec()), "format": format });
    world.patch("secrets", name, json!({ "data": data }));
}

/// The mock records only a digest of it.
fn has_user_data(world: &World, name: &str, data: &[u8]) -> bool {
    let digest: String = Sha256::digest(data).iter().map(|byte| format!("{byte:02x}")).collect();
    let vm = world.cloud.vm(&world.vm_id(name)).unwrap();
    vm.parameters["UserData"] == format!("sha256:{digest}")
}

#[tokio::test(start_paused = true)]
async fn a_control_plane_machine_gets_no_vm() {
    let mut world = World::with_provider(&[]).await;
    world.add_worker("a", json!({}));
    let labels = json!({ "cluster.x-k8s.io/control-plane": "" });
    world.patch("machines", "a", json!({ "metadata": { "labels": labels } }));
    let message = world.until_ready_is("a", "ControlPlaneNotSupported").await;
    assert!(message.starts_with("INVALID_PARAMETER ControlPlaneNotSupported: "), "{message}");
    assert_eq!(world.ours("a")["status"]["lastFailure"]["retry"], "Permanent");
    world.throughout(400, "EC2 is not called", |world| world.cloud.calls().is_empty()).await;
    world.delete(OURS, "a");
    assert!(world.ours("a").is_null());
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_being_deleted_gets_no_vm() {
    let mut world = World::with_provider(&[]).await;
    world.add_worker("a", json!({}));
    world.patch("machines", "a", json!({ "metadata": { "finalizers": ["hook"] } }));
    world.delete("machines", "a");
    // Its twin shows that the provider runs, and that nothing else keeps such a worker from a VM.
    world.add_worker("twin", json!({}));
    world.until_ready_is("twin", "VmRunning").await;
    world.throughout(60, "only the twin has a VM", |world| world.cloud.vms().len() == 1).await;
    assert_eq!(world.ready("a")["reason"], "Creating");
}

#[tokio::test(start_paused = true)]
async fn a_worker_whose_key_never_worked_is_deleted_and_releases_its_secret() {
    let mut world = World::with_provider(&[]).await;
    world.patch("secrets", "aws", json!({ "data": key("wrong") }));
    world.add_worker("a", json!({}));
    world.until_ready_is("a", "AuthFailure").await;
    world.delete("secrets", "aws");
    world.delete(OURS, "a");
    let all_gone =
        |world: &World| world.ours("a").is_null() && world.api.get("secrets", "aws").is_none();
    assert!(world.until("its end", all_gone).await < 5);
}

#[tokio::test(start_paused = true)]
async fn a_bootstrap_secret_with_credentials_is_refused() {
    let mut world = World::with_provider(&[]).await;
    world.add_worker("a", json!({}));
    world.patch(
        "secrets",
        "aws",
        json!({ "data": { "value": ByteString("#cloud-config".into()) } }),
    );
    world.patch("machines", "a", json!({ "spec": { "bootstrap": { "dataSecretName": "aws" } } }));
    world.until_ready_is("a", "UserDataHoldsCredentials").await;
    assert_eq!(world.ours("a")["status"]["lastFailure"]["field"], "Machine.spec.bootstrap");
    assert!(world.cloud.vms().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_drivers_identity_is_only_for_the_namespaces_that_are_allowed_it() {
    let mut world = World::with_provider(&["--own-identity-namespaces=other,testing"]).await;
    world.add_secret("role", json!({ "roleARN": ByteString(ready::ROLE.into()) }));
    world.add_worker("own", json!({ "credentialsSecretRef": null }));
    world.add_worker("assumed", json!({ "credentialsSecretRef": { "name": "role" } }));
    for name in ["own", "assumed"] {
        let message = world.until_ready_is(name, "OwnIdentityNotAllowed").await;
        assert!(message.starts_with("UNAUTHORIZED "), "{message}");
    }
    world.start_provider(&[]);
    world.throughout(60, "AWS is not called", |world| world.cloud.calls().is_empty()).await;

    world.start_provider(&["--own-identity-namespaces=other, test"]);
    world.until_ready_is("own", "VmRunning").await;
    world.until_ready_is("assumed", "VmRunning").await;
    world.start_provider(&["--own-identity-namespaces=*"]);
    world.delete_worker("own");
    world.until("its end", |world| world.ours("own").is_null()).await;
}

#[tokio::test(start_paused = true)]
async fn the_other_controllers_hold_on_a_secret_is_left_alone() {
    let mut world = World::with_provider(&[]).await;
    let theirs = json!(["vmdriver.internal/vms"]);
    world.patch("secrets", "aws", json!({ "metadata": { "finalizers": theirs } }));
    world.add_worker("a", json!({}));
    world.until_ready_is("a", "VmRunning").await;
    let finalizers =
        |world: &World| world.api.get("secrets", "aws").unwrap()["metadata"]["finalizers"].take();
    assert_ne!(finalizers(&world), theirs);
    world.delete_worker("a");
    world.pass(60).await;
    assert_eq!(finalizers(&world), theirs);
}

#[tokio::test(start_paused = true)]
async fn the_other_controller_does_not_take_a_workers_vm_for_an_orphan() {
    let mut world = World::with_provider(&[]).await;
    world.add_worker("a", json!({}));
    world.until_ready_is("a", "VmRunning").await;
    // The double knows no API groups, so Cluster API's Machine would pass for that controller's.
    world.take("machines");
    world.flags = vec!["--delete-orphans", "--orphan-age=10s"];
    world.start();
    world.add_pool(0, json!({}));
    world.throughout(60, "the VM runs", |world| world.live_vms().len() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn only_cloud_init_data_that_is_too_large_is_compressed() {
    let mut world = World::with_provider(&[]).await;
    let padded = |start: &str, size| format!("{start:size$}").into_bytes();
    let (fits, large) = (padded("#cloud-config\n", 16_384), padded("#cloud-config\n", 16_385));
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..17_000).map(|_| random.u8(..)).collect();
    for (name, value, format) in [
        ("fits", &fits, Some("cloud-config")),
        ("large", &large, Some("cloud-config")),
        ("unmarked", &large, None),
        ("ignition", &padded("{}", 16_385), Some("ignition")),
        ("unknown", &padded("{}", 16_385), None),
        ("noise", &noise, Some("cloud-config")),
    ] {
        world.add_worker(name, json!({}));
        set_bootstrap(&world, name, value, format);
    }
    for name in ["fits", "large", "unmarked"] {
        world.until_ready_is(name, "VmRunning").await;
    }
    for name in ["ignition", "unknown", "noise"] {
        world.until_ready_is(name, "BootstrapDataTooLarge").await;
    }

    let mut packed = Vec::new();
    GzEncoder::new(&large[..], Compression::best()).read_to_end(&mut packed).unwrap();
    assert_eq!(packed[4..8], [0; 4], "the header has a time");
    assert!(has_user_data(&world, "fits", &fits));
    assert!(has_user_data(&world, "large", &packed) && has_user_data(&world, "unmarked", &packed));

    set_bootstrap(&world, "ignition", b"{}", Some("ignition"));
    let cured = |world: &World| world.ready("ignition")["status"] == "True";
    assert!(world.until("its launch", cured).await < 15);
}

#[tokio::test(start_paused = true)]
async fn machines_with_one_cause_have_one_message() {
    let mut world = World::with_provider(&[]).await;
    for (name, id) in [("md-x", "0123456789abcdef1"), ("md-y", "0123456789abcdef2")] {
        let said = format!("no md-xy for '{name}' on aws:///us-east-1a/i-{id} with eni-{id}.");
        let refusal = Fault::error("RunInstances", 400, "InvalidParameterValue", &said);
        world.cloud.inject(refusal.containing(name).forever());
        world.add_worker(name, json!({}));
    }
    let failed = |world: &World, name| text(&world.ready(name)["message"]).contains("md-xy");
    world.until("both failures", |world| failed(world, "md-x") && failed(world, "md-y")).await;
    assert_eq!(world.ready("md-x")["message"], world.ready("md-y")["message"]);
    assert!(text(&world.ours("md-y")["status"]["lastFailure"]["message"]).contains("'md-y'"));

    for name in ["p", "q"] {
        world.add_worker(name, json!({}));
        world.delete("secrets", name);
    }
    let first = world.until_ready_is("p", "BootstrapDataUnavailable").await;
    assert_eq!(world.until_ready_is("q", "BootstrapDataUnavailable").await, first);
}
