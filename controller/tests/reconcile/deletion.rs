//! When an object may go although EC2 cannot be asked about its VM.

use std::time::Duration;

use serde_json::json;
use vmdriver::testkit::mock::{Fault, ready};

use crate::world::{World, key};

#[tokio::test(start_paused = true)]
async fn a_machine_that_never_sent_a_launch_is_deleted_whatever_stopped_it() {
    for (status, code, reason) in [
        (401, "AuthFailure", "AuthFailure"),
        (403, "UnauthorizedOperation", "AccessDenied"),
        (503, "Unavailable", "CloudUnavailable"),
    ] {
        let mut world = World::new().await;
        world.cloud.inject(Fault::error("*", status, code, "No.").forever());
        world.add_machine("a", json!({}));
        world.until_reason("a", reason).await;
        world.delete("machines", "a");
        assert!(world.until_gone("a").await < 60, "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_may_have_sent_a_launch_waits_for_a_key_that_works() {
    let mut world = World::new().await;
    world.cloud.inject(Fault::delay("RunInstances", Duration::from_secs(10)).after_acting());
    world.add_machine("a", json!({}));
    world.until("the launch", |world| !world.cloud.vms().is_empty()).await;
    world.stop();
    world.patch("secrets", "aws", json!({ "data": key("wrong") }));
    world.start();
    // This refusal is no answer to the create that the crash cut short.
    world.until_reason("a", "AuthFailure").await;
    world.delete("machines", "a");
    world.throughout(700, "it is kept", |world| !world.machine("a").is_null()).await;

    world.patch("secrets", "aws", json!({ "data": key(ready::SECRET) }));
    world.until_gone("a").await;
    assert!(world.live_vms().is_empty());
}
