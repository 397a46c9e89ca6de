//! The controller reads the data of no Secret but those that its objects name.

use k8s_openapi::ByteString;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::world::World;

const SECRET_BYTES: usize = 200_000;

#[tokio::test(start_paused = true)]
async fn the_data_of_unrelated_secrets_is_never_fetched() {
    let mut world = World::new().await;
    let large = json!({ "key": ByteString(vec![0; SECRET_BYTES]) });
    world.add_secret("listed", large.clone());
    world.add_pool(3, json!({}));
    world.until_pool_is_ready(3).await;
    world.add_secret("watched", large);
    world.pass(5).await;
    assert!(world.api.bytes_sent("secrets") < SECRET_BYTES / 10);

    // Each version of a Secret is read once for the whole pool. The finalizer makes a second version.
    let mut reads = world.api.reads();
    reads.retain(|read| read.starts_with("secrets/"));
    reads.sort();
    assert_eq!(reads, ["secrets/aws", "secrets/aws", "secrets/bootstrap"]);
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_is_edited_or_made_anew_is_read_again() {
    let mut world = World::new().await;
    let user_data = |text: &str| json!({ "userData": ByteString(text.into()) });
    assert_launches_with(&mut world, "join").await;
    world.patch("secrets", "bootstrap", json!({ "data": user_data("edited") }));
    assert_launches_with(&mut world, "edited").await;
    world.delete("secrets", "bootstrap");
    world.add_secret("bootstrap", user_data("new"));
    assert_launches_with(&mut world, "new").await;
}

/// Adds a machine that is named after the user data that it should get.
async fn assert_launches_with(world: &mut World, user_data: &str) {
    world.pass(1).await;
    world.add_machine(user_data, json!({}));
    world.until_reason(user_data, "NodeReady").await;
    let vm = world.cloud.vm(&world.vm_id(user_data)).unwrap();
    let hash: String = Sha256::digest(user_data).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(vm.parameters["UserData"], format!("sha256:{hash}"));
}
