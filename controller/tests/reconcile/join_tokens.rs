//! The bootstrap tokens that a pool puts into its user data.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use vmdriver::testkit::mock::{self, Fault};
use vmdriver_controller::pools::api::JOIN_TOKEN_PLACEHOLDER;

use crate::world::{World, condition};

struct Token {
    text: String,
    expires_at: Timestamp,
}

async fn world_with(flags: &[&'static str], replicas: u32, template: Value) -> World {
    let mut world = World::new().await;
    world.stop();
    set_user_data(&world, &format!("join {JOIN_TOKEN_PLACEHOLDER}"));
    world.add_pool(replicas, template);
    world.edit_pool(json!({ "joinToken": {} }));
    world.flags = flags.to_vec();
    world.start();
    world
}

fn set_user_data(world: &World, text: &str) {
    world.patch("secrets", "bootstrap", json!({ "data": { "userData": ByteString(text.into()) } }));
}

fn tokens(world: &World) -> Vec<Token> {
    let read = |secret: Value| {
        let data = serde_json::from_value::<Secret>(secret).unwrap().data?;
        let value = |key: &str| data.get(key).map(|it| String::from_utf8(it.0.clone()).unwrap());
        let text = format!("{}.{}", value("token-id")?, value("token-secret")?);
        Some(Token { text, expires_at: value("expiration")?.parse().unwrap() })
    };
    world.api.list("secrets").into_iter().filter_map(read).collect()
}

/// The existing token that is in the VM's user data, of which the mock keeps only a hash.
fn token_of(world: &World, vm: &mock::Vm) -> Token {
    let is_in_it = |token: &Token| {
        let hash = Sha256::digest(format!("join {}", token.text));
        let hex: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        vm.parameters["UserData"] == format!("sha256:{hex}")
    };
    tokens(world).into_iter().find(is_in_it).unwrap()
}

#[tokio::test(start_paused = true)]
async fn machines_share_a_token_that_lasts_until_they_join_and_ends_with_their_pool() {
    let mut world = world_with(&["--join-tokens"], 3, json!({})).await;
    let first = world.until_pool_is_ready(3).await;
    // Just before the first token is withdrawn, and just after.
    for (wait, size, distinct_tokens) in [(850, 4, 1), (60, 5, 2)] {
        world.pass(wait).await;
        world.edit_pool(json!({ "replicas": size }));
        world.until_pool_is_ready(size).await;
        let vms = world.cloud.vms();
        let used: BTreeSet<_> = vms.iter().map(|vm| token_of(&world, vm).text).collect();
        assert_eq!((vms.len(), used.len()), (size, distinct_tokens));
        for vm in &vms {
            assert!(token_of(&world, vm).expires_at > vm.launch_time + Duration::from_mins(15));
        }
    }
    assert_eq!(world.names()[..3], first);
    assert!(world.pool()["status"]["retriedAt"].is_null());

    let mut shown = world.api.versions("machinepools", "pool");
    shown.extend(world.names().iter().flat_map(|name| world.api.versions("machines", name)));
    let shown = json!([shown, world.api.list("events")]).to_string();
    assert!(tokens(&world).iter().all(|token| !shown.contains(&token.text[7..])));

    world.start();
    world.delete("machinepools", "pool");
    world.until("its end", |world| world.pool().is_null()).await;
    assert_eq!(tokens(&world).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_idle_pool_has_no_token() {
    let mut world =
        world_with(&["--join-tokens"], 1, json!({ "nodeStartupTimeoutSeconds": 60 })).await;
    world.until_pool_is_ready(1).await;
    assert_eq!(tokens(&world).len(), 1);
    world.api.jump_clock(2 * 60 * 60);
    world.start();
    world.until("its deletion", |world| tokens(world).is_empty()).await;
    world.throughout(60, "none is made", |world| tokens(world).is_empty()).await;
    assert!(world.pool()["status"]["joinTokens"].is_null());
}

#[tokio::test(start_paused = true)]
async fn a_vm_whose_create_was_cut_off_is_kept_although_the_next_create_has_another_token() {
    for loses_driver in [false, true] {
        let mut world = world_with(&["--join-tokens"], 1, json!({})).await;
        world.cloud.inject(Fault::delay("RunInstances", Duration::from_secs(10)).after_acting());
        world.until("the launch", |world| world.cloud.vms().len() == 1).await;
        world.stop();
        if loses_driver {
            world.restart_driver().await;
        }
        world.start();
        let names = world.until_pool_is_ready(1).await;
        world.throughout(30, "it stays", |world| world.names() == names).await;
        assert_eq!((world.cloud.vms().len(), tokens(&world).len()), (1, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_token_does_not_end_the_wait_of_a_machine_that_cannot_launch() {
    let flags = ["--join-tokens", "--permanent-retry=1h"];
    let mut world = world_with(&flags, 1, json!({ "vm": { "image": "not-an-image" } })).await;
    let name = world.until_machines(1).await.remove(0);
    let failure = |world: &World| world.machine(&name)["status"]["lastFailure"].take();
    world.until("a failure", |world| failure(world)["retry"] == "Permanent").await;
    let first = failure(&world);
    world.annotate("machinepools", "pool", "retry", json!("now"));
    world.pass(2).await;
    world.patch("machines", &name, json!({ "metadata": { "labels": { "woken": "yes" } } }));
    let writes = world.api.writes().len();
    world.until("another token", |world| tokens(world).len() == 2).await;
    world.pass(10).await;
    assert_eq!(failure(&world), first);
    assert!(!world.api.writes()[writes..].contains(&format!("PATCH machines/{name}/status")));
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_can_have_no_token_says_why_and_launches_nothing() {
    let mut world = world_with(&[], 0, json!({})).await;
    world.until_pool_reason("JoinTokensNotAllowed").await;
    world.edit_pool(json!({ "replicas": 1 }));
    let name = world.until_machines(1).await.remove(0);
    world.until_reason(&name, "JoinTokensNotAllowed").await;

    world.api.deny("POST", "secrets", true);
    world.flags = vec!["--join-tokens"];
    world.start();
    world.until_reason(&name, "JoinTokenUnavailable").await;
    world.pass(60).await;
    assert_eq!(condition(&world.pool(), "JoinTokenReady")["reason"], "JoinTokenUnavailable");
    let attempts = world.api.writes().iter().filter(|write| *write == "POST secrets").count();
    assert!(attempts <= 8 && world.cloud.vms().is_empty(), "{attempts}");

    world.api.deny("POST", "secrets", false);
    world.until_pool_is_ready(1).await;
    assert!(condition(&world.pool(), "JoinTokenReady").is_null());
    assert_eq!(world.pool()["status"]["joinTokens"].as_array().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_placeholder_without_a_token_launches_nothing_and_nor_does_the_reverse() {
    let mut world = world_with(&["--join-tokens"], 1, json!({})).await;
    set_user_data(&world, "join __VMDRIVER_JOIN_TOKN__");
    let name = world.until_machines(1).await.remove(0);
    world.until_reason(&name, "JoinTokenPlaceholder").await;
    world.edit_pool(json!({ "joinToken": null }));
    assert!(world.until("a launch", |world| world.cloud.vms().len() == 1).await < 5);

    set_user_data(&world, JOIN_TOKEN_PLACEHOLDER);
    world.pass(1).await;
    world.add_machine("alone", json!({}));
    world.until_reason("alone", "JoinTokenPlaceholder").await;
    assert_eq!(world.cloud.vms().len(), 1);
}
