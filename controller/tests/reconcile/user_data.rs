//! No credentials get into a VM's user data.

use k8s_openapi::ByteString;
use serde_json::json;
use vmdriver::testkit::mock::ready;

use crate::world::World;

#[tokio::test(start_paused = true)]
async fn user_data_with_credentials_is_refused() {
    let mut world = World::new().await;
    let script = format!("#!/bin/sh\nexport KEY={}", ready::SECRET);
    world.add_secret("copy", json!({ "userData": ByteString(script.into()) }));
    let the_key = json!({ "name": "aws", "key": "secretAccessKey" });
    world.add_machine("own", json!({ "userDataSecretRef": the_key }));
    world.add_machine(
        "other",
        json!({ "userDataSecretRef": the_key, "credentialsSecretRef": null }),
    );
    world.add_machine("copied", json!({ "userDataSecretRef": { "name": "copy" } }));
    for name in ["own", "other", "copied"] {
        let status = world.until_reason(name, "UserDataHoldsCredentials").await;
        assert_eq!(status["lastFailure"]["field"], "spec.userDataSecretRef");
        assert!(!status.to_string().contains(ready::SECRET));
    }
    assert!(world.cloud.vms().is_empty());
}
