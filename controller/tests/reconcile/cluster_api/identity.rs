//! A worker with no Secret acts as its cluster's identity, where that allows its namespace.

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use vmdriver::testkit::mock::ready;

use super::{OURS, inheritance::beside_capa};
use crate::{api_server::text, world::World};

const ROLES: &str = "awsclusterroleidentities";
const NOT_ALLOWED: &str = "ClusterIdentityNotAllowed";
const UNUSABLE: &str = "ClusterIdentityUnusable";

fn reference(kind: &str, name: &str) -> Value {
    json!({ "kind": format!("AWSCluster{kind}Identity"), "name": name })
}

/// A cluster whose identity is the role `team`, assumed from the static identity `key`. The provider
/// lets no namespace use the driver's own identity.
async fn with_role(allowed_namespaces: Value) -> World {
    let cluster = json!({ "spec": { "identityRef": reference("Role", "team") } });
    let mut world = beside_capa("AWSCluster", cluster).await;
    world.start_provider(&[]);
    world.add("namespaces", "test", json!({ "metadata": { "labels": { "team": "a" } } }));
    let [id, secret] = [ready::KEY_ID, ready::SECRET].map(|value| ByteString(value.into()));
    world.add_secret("capa-key", json!({ "AccessKeyID": id, "SecretAccessKey": secret }));
    let key = json!({ "secretRef": "capa-key", "allowedNamespaces": {} });
    world.add("awsclusterstaticidentities", "key", json!({ "spec": key }));
    let role = json!({
        "roleARN": ready::ROLE,
        "externalID": "team-a",
        "sourceIdentityRef": reference("Static", "key"),
        "allowedNamespaces": allowed_namespaces,
    });
    world.add(ROLES, "team", json!({ "spec": role }));
    world
}

fn add_worker(world: &World) {
    world.add_worker("a", json!({ "credentialsSecretRef": null }));
}

#[tokio::test(start_paused = true)]
async fn a_worker_acts_as_the_clusters_role_even_after_the_cluster_is_gone() {
    let mut world = with_role(json!({})).await;
    add_worker(&world);
    world.until_ready_is("a", "VmRunning").await;

    // Another identity may be in another account, so a machine that has a VM keeps its own.
    let other = json!({ "spec": { "identityRef": reference("Role", "other") } });
    world.patch("awsclusters", "capa", other);
    world.pass(60).await;
    assert_eq!(world.ours("a")["spec"]["identityRef"], reference("Role", "team"));

    world.delete("awsclusters", "capa");
    world.delete("clusters", "demo");
    world.start_provider(&[]);
    world.delete_worker("a");
    world.until("its end", |world| world.ours("a").is_null()).await;
    let calls = world.cloud.calls();
    for action in ["RunInstances", "TerminateInstances"] {
        let call = calls.iter().find(|call| call.action == action).unwrap();
        assert_eq!((&*call.caller, &*call.origin), (ready::ROLE, ready::KEY_ID));
    }
    let assumed = calls.iter().find(|call| call.action == "AssumeRole").unwrap();
    assert!(assumed.parameters.contains_key("ExternalId"));
}

#[tokio::test(start_paused = true)]
async fn allowed_namespaces_mean_what_they_do_in_capa() {
    let not_in = |values| json!([{ "key": "team", "operator": "NotIn", "values": values }]);
    for (allowed, reason) in [
        (Value::Null, NOT_ALLOWED),
        (json!({ "selector": {} }), "VmRunning"),
        (json!({ "list": [] }), NOT_ALLOWED),
        (json!({ "list": ["other"], "selector": {} }), NOT_ALLOWED),
        (json!({ "list": ["other", "test"] }), "VmRunning"),
        (json!({ "selector": { "matchLabels": {} } }), NOT_ALLOWED),
        (json!({ "selector": { "matchLabels": { "team": "b" } } }), NOT_ALLOWED),
        (json!({ "list": ["other"], "selector": { "matchLabels": { "team": "a" } } }), "VmRunning"),
        (json!({ "selector": { "matchExpressions": not_in(json!(["b"])) } }), "VmRunning"),
        (json!({ "selector": { "matchExpressions": not_in(json!([])) } }), UNUSABLE),
    ] {
        let mut world = with_role(allowed.clone()).await;
        add_worker(&world);
        world.pass(10).await;
        assert_eq!(world.ready("a")["reason"], reason, "{allowed}");
        assert_eq!(world.cloud.calls().is_empty(), reason != "VmRunning", "{allowed}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_identity_of_a_chain_must_be_usable_and_a_fix_is_noticed() {
    let mut world = with_role(json!({})).await;
    let key = |spec: Value| ("awsclusterstaticidentities", "key", spec);
    let source = |identity: Value| (ROLES, "team", json!({ "sourceIdentityRef": identity }));
    add_worker(&world);
    for ((resource, name, spec), message) in [
        (key(json!({ "allowedNamespaces": null })), "key does not allow the namespace test"),
        (key(json!({ "allowedNamespaces": {}, "secretRef": "aws" })), "needs both AccessKeyID"),
        (source(reference("Role", "team")), "chain of more than 8 roles"),
        (source(reference("Role", "../secrets")), "is not an identity that CAPA accepts"),
        (source(reference("Controller", "mine")), "Identity mine is not an identity"),
        (source(reference("Role", "missing")), "missing cannot be read"),
    ] {
        world.patch(resource, name, json!({ "spec": spec }));
        let is_shown = |world: &World| text(&world.ready("a")["message"]).contains(message);
        assert!(world.until(message, is_shown).await <= 31);
    }
    assert!(world.cloud.calls().is_empty());

    // The driver's own identity may assume a role that an administrator has named.
    let source = json!({ "sourceIdentityRef": reference("Controller", "default") });
    world.patch(ROLES, "team", json!({ "spec": source }));
    world.until_ready_is("a", "VmRunning").await;
}

#[tokio::test(start_paused = true)]
async fn capas_own_identity_stands_for_the_drivers_only_where_the_operator_allows_that() {
    let mut world = beside_capa("AWSCluster", json!({})).await;
    world.start_provider(&[]);
    add_worker(&world);
    world.until_ready_is("a", "OwnIdentityNotAllowed").await;

    let none = json!({ "spec": { "allowedNamespaces": { "list": [] } } });
    world.patch("awsclustercontrolleridentities", "default", none);
    world.start_provider(&["--own-identity-namespaces=test"]);
    world.until_ready_is("a", NOT_ALLOWED).await;
    assert!(world.cloud.vms().is_empty());

    world.patch(OURS, "a", json!({ "spec": { "credentialsSecretRef": { "name": "aws" } } }));
    world.until_ready_is("a", "VmRunning").await;
}
