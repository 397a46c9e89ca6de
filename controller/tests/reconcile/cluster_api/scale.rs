//! What many workers cost, when Cluster API makes and deletes them a few each second.

use std::time::Duration;

use k8s_openapi::ByteString;
use serde_json::json;

use super::OURS;
use crate::{scale::ec2_calls, world::World};

const WORKERS: usize = 100;
const EACH_SECOND: usize = 5;

async fn scale_up_and_down(has_own_user_data: bool) -> World {
    let mut world = World::with_provider(&[]).await;
    let names: Vec<_> = (0..WORKERS).map(|number| format!("md-{number:03}")).collect();
    for name in &names {
        world.add_worker(name, json!({}));
        if has_own_user_data {
            let value = ByteString(format!("#cloud-config\n# {name}").into());
            world.patch("secrets", name, json!({ "data": { "value": value } }));
        }
        world.pass_for_one_worker().await;
    }
    let all_run = |world: &World| names.iter().all(|name| world.ready(name)["status"] == "True");
    world.until("all VMs", all_run).await;
    for name in &names {
        let mut versions = world.api.versions(OURS, name).into_iter();
        assert!(versions.all(|version| version["status"]["lastFailure"].is_null()), "{name}");
        world.delete_worker(name);
        world.pass_for_one_worker().await;
    }
    world.until("their end", |world| world.api.list(OURS).is_empty()).await;
    assert_eq!((world.cloud.vms().len(), world.live_vms().len()), (WORKERS, 0));
    assert!(ec2_calls(&world) <= 4 * WORKERS as u64, "{:?}", world.cloud.counts());
    world
}

impl World {
    async fn pass_for_one_worker(&self) {
        // Short sleeps keep the paused clock from jumping to a call's deadline.
        for _ in 0..50 / EACH_SECOND {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn workers_with_the_same_user_data_share_launches_and_take_four_calls_each() {
    let world = scale_up_and_down(false).await;
    assert!(world.cloud.count("RunInstances") < WORKERS as u64 / 2, "{:?}", world.cloud.counts());
}

#[tokio::test(start_paused = true)]
async fn workers_with_their_own_user_data_take_four_calls_each_too() {
    let world = scale_up_and_down(true).await;
    assert_eq!(world.cloud.count("RunInstances"), WORKERS as u64);
}
