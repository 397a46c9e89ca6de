//! A pool that looks its image up pins what it found, until it is asked to update.

use serde_json::{Value, json};
use vmdriver::testkit::mock::{Image, Resource, ready};

use crate::{
    notices::{DAY, schedule},
    restore::restore,
    world::{World, condition, node},
};

const UPDATE: &str = "vmdriver.internal/update-image";

fn by_parameter(name: &str) -> Value {
    json!({ "vm": { "image": null }, "choices": { "image": { "ssmParameter": name } } })
}

fn publish(world: &World, image: &str) {
    world.cloud.add(Resource::parameter(ready::PARAMETER, image));
}

fn images(world: &World) -> Vec<String> {
    world.live_vms().into_iter().map(|vm| vm.image).collect()
}

/// A ready pool of two on the old image, which has just learned of the new one.
async fn pool_with_a_newer_image() -> World {
    let mut world = World::new().await;
    publish(&world, ready::IMAGE_OLD);
    world.add_pool(2, by_parameter(ready::PARAMETER));
    world.until_pool_is_ready(2).await;
    assert_eq!(condition(&world.pool(), "ImageUpToDate")["status"], "True");
    publish(&world, ready::IMAGE);
    world.until("news of it", |world| !world.pool()["status"]["images"]["newer"].is_null()).await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_pool_tells_of_a_newer_image_and_rolls_to_it_once_when_asked() {
    let mut world = pool_with_a_newer_image().await;
    assert_eq!(condition(&world.pool(), "ImageUpToDate")["reason"], "NewerImageExists");
    assert!(world.has_metric(r#"pool_newer_image{pool="pool"} 1"#));
    world.edit_pool(json!({ "replicas": 3 }));
    world.until_pool_is_ready(3).await;
    assert_eq!(images(&world), [ready::IMAGE_OLD; 3]);
    assert_eq!(world.notes("pool", "NewerImageExists").len(), 1);

    world.patch(
        "machinepools",
        "pool",
        json!({ "metadata": { "annotations": { UPDATE: "now" } } }),
    );
    world.until("the rollout", |world| images(world) == [ready::IMAGE; 3]).await;
    world.until_pool_is_ready(3).await;
    assert!(world.pool()["metadata"]["annotations"][UPDATE].is_null());
    assert_eq!(condition(&world.pool(), "ImageUpToDate")["status"], "True");
    assert_eq!(world.cloud.vms().len(), 6);

    // The template can also name the images, which is the way back.
    world.edit_template(json!({ "pinnedImages": { "x86_64": ready::IMAGE_OLD } }));
    world.until("the way back", |world| images(world) == [ready::IMAGE_OLD; 3]).await;
}

#[tokio::test(start_paused = true)]
async fn a_restored_pool_keeps_its_image_until_updates_are_automatic() {
    let mut world = pool_with_a_newer_image().await;
    let (pools, machines) = (world.take("machinepools"), world.take("machines"));
    world.start();
    restore(&world, "machinepools", &pools, |_| {});
    world.pass(20).await;
    restore(&world, "machines", &machines, |metadata| metadata["ownerReferences"] = json!([]));
    world.until_pool_is_ready(2).await;
    world.throughout(60, "no VM comes", |world| world.cloud.vms().len() == 2).await;

    world.edit_pool(json!({ "imageUpdates": "Automatic" }));
    world.until("the rollout", |world| images(world) == [ready::IMAGE; 2]).await;
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_fails_is_shown_and_costs_no_machine() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    world.edit_pool(json!({ "maxUnavailable": 1 }));
    let names = world.until_pool_is_ready(2).await;
    world.edit_template(by_parameter("/nodes/imgae"));
    let failed = |world: &World| condition(&world.pool(), "ImageUpToDate")["status"] == "Unknown";
    world.until("the failure", failed).await;
    let shown = condition(&world.pool(), "ImageUpToDate");
    assert!(shown["message"].as_str().unwrap().contains("/nodes/imgae"), "{shown}");
    assert_eq!(world.pool()["status"]["reason"], shown["reason"]);
    world.throughout(60, "they stay", |world| world.names() == names).await;

    // It finds the image that they have.
    world.edit_template(by_parameter(ready::PARAMETER));
    assert_eq!(world.until_pool_is_ready(2).await, names);
    world.throughout(30, "they stay", |world| world.names() == names).await;
}

#[tokio::test(start_paused = true)]
async fn the_first_machine_that_a_restore_brings_back_does_not_decide_the_image() {
    let mut world = pool_with_a_newer_image().await;
    let held = world.names().remove(0);
    let annotation = |key: &str| json!({ "metadata": { "annotations": { key: "yes" } } });
    world.patch("machines", &held, annotation("vmdriver.internal/hold"));
    world.patch("machinepools", "pool", annotation(UPDATE));
    let rolled = [ready::IMAGE_OLD, ready::IMAGE, ready::IMAGE];
    world.until("the rollout", |world| images(world) == rolled).await;
    world.pass(30).await;

    let (pools, machines) = (world.take("machinepools"), world.take("machines"));
    let (first, others): (Vec<_>, Vec<_>) =
        machines.into_iter().partition(|machine| machine["metadata"]["name"] == held);
    world.start();
    restore(&world, "machinepools", &pools, |_| {});
    for machines in [first, others] {
        world.pass(10).await;
        restore(&world, "machines", &machines, |metadata| metadata["ownerReferences"] = json!([]));
    }
    world.throughout(120, "no VM comes or goes", |world| images(world) == rolled).await;
    assert_eq!(world.pool()["status"]["images"]["pinned"]["x86_64"], ready::IMAGE);
}

#[tokio::test(start_paused = true)]
async fn with_no_image_for_a_replacement_only_a_surplus_machine_goes() {
    let mut world = World::new().await;
    world.add_pool(3, json!({}));
    world.edit_pool(json!({ "maxUnavailable": 1 }));
    let names = world.until_pool_is_ready(3).await;
    world.edit_template(by_parameter("/nodes/imgae"));
    world.pass(5).await;
    schedule(&world, &names[0], "instance-retirement", 14 * DAY);
    world.throughout(120, "they stay", |world| world.names() == names).await;

    world.edit_pool(json!({ "replicas": 2 }));
    world.until_gone(&names[0]).await;
    world.throughout(60, "the others stay", |world| world.names() == names[1..]).await;
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_fails_does_not_pass_for_the_end_of_a_rollout() {
    let mut world = World::new().await;
    world.add_pool(2, json!({}));
    world.until_pool_is_ready(2).await;
    world.kubelet = |vm| (!vm.parameters.contains_key("Monitoring.Enabled")).then(|| node(vm));
    world.edit_template(json!({ "vm": { "monitoring": true } }));
    world.until_machines(3).await;
    world.edit_template(by_parameter("/nodes/imgae"));
    world.pass(60).await;
    assert_eq!(condition(&world.pool(), "RollingOut")["status"], "True");
    assert!(world.pool()["status"]["updatedReplicas"].as_u64() < Some(2));
    assert_eq!(world.notes("pool", "RolloutFinished"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_pool_does_not_call_the_image_of_a_former_look_up_the_newest() {
    let mut world = World::new().await;
    world.add_pool(1, by_parameter(ready::PARAMETER));
    world.until_pool_is_ready(1).await;
    world.edit_pool(json!({ "paused": true }));
    world.cloud.add(Resource::parameter("/nodes/other", ready::IMAGE_OLD));
    world.edit_template(by_parameter("/nodes/other"));
    world.until("no claim", |world| condition(&world.pool(), "ImageUpToDate").is_null()).await;
}

#[tokio::test(start_paused = true)]
async fn a_pinned_image_that_is_gone_does_not_hide_another_fault() {
    let mut world = World::new().await;
    let mut spec = by_parameter(ready::PARAMETER);
    spec["pinnedImages"] = json!({ "arm64": "ami-00000000000000000", "x86_64": ready::IMAGE });
    spec["choices"]["zones"] = json!(["us-east-1c"]);
    world.add_machine("a", spec);
    let failure = |world: &World| world.machine("a")["status"]["lastFailure"].take();
    world.until("a failure", |world| !failure(world).is_null()).await;
    assert_ne!(failure(&world)["field"], "spec.pinnedImages", "{}", failure(&world));
}

#[tokio::test(start_paused = true)]
async fn each_architecture_has_its_own_image() {
    let mut world = World::new().await;
    world.cloud.set_capacity(vmdriver::testkit::mock::Capacity::of(1).instance_type("m5.large"));
    let image = json!({ "name": ready::IMAGE_NAME, "owners": ["self"] });
    let choices = json!({ "image": image, "instanceTypes": ["m5.large", "m6g.large"] });
    world.add_pool(2, json!({ "vm": { "image": null, "instanceType": null }, "choices": choices }));
    world.until_pool_is_ready(2).await;
    assert_eq!(images(&world), [ready::IMAGE, ready::IMAGE_ARM]);
    let pinned = json!({ "x86_64": ready::IMAGE, "arm64": ready::IMAGE_ARM });
    assert_eq!(world.pool()["status"]["images"]["pinned"], pinned);
}

#[tokio::test(start_paused = true)]
async fn a_pool_launches_what_it_has_pinned_though_the_look_up_finds_nothing_any_more() {
    let mut world = pool_with_a_newer_image().await;
    assert!(world.cloud.remove(ready::PARAMETER));
    world
        .until("the failure", |world| {
            condition(&world.pool(), "ImageUpToDate")["status"] == "Unknown"
        })
        .await;
    world.edit_pool(json!({ "replicas": 3 }));
    world.until_pool_is_ready(3).await;
    assert_eq!(images(&world), [ready::IMAGE_OLD; 3]);
}

#[tokio::test(start_paused = true)]
async fn pinned_images_keep_the_order_of_types_and_are_named_when_none_can_be_used() {
    let mut world = World::new().await;
    let (arm, both) = (
        json!({ "arm64": ready::IMAGE_ARM }),
        json!({ "arm64": ready::IMAGE_ARM, "x86_64": ready::IMAGE }),
    );
    for (name, types, pinned) in [
        ("x86-first", json!(["m5.large", "m6g.large"]), &both),
        ("arm-first", json!(["m6g.large", "m5.large"]), &both),
        ("x86-only", json!(["m5.large"]), &both),
        ("misfit", json!(["m5.large"]), &arm),
    ] {
        let mut spec = by_parameter(ready::PARAMETER);
        spec["vm"]["instanceType"] = Value::Null;
        (spec["choices"]["instanceTypes"], spec["pinnedImages"]) = (types, pinned.clone());
        world.add_machine(name, spec);
    }
    for (name, image) in
        [("x86-first", ready::IMAGE), ("arm-first", ready::IMAGE_ARM), ("x86-only", ready::IMAGE)]
    {
        assert_eq!(world.until_reason(name, "NodeReady").await["image"], image, "{name}");
    }
    let failure = world.until_reason("misfit", "ImageIncompatible").await["lastFailure"].take();
    assert_eq!(failure["field"], "spec.pinnedImages");
}

#[tokio::test(start_paused = true)]
async fn a_pool_whose_pinned_image_is_gone_says_so_and_uses_the_other_architecture() {
    let mut world = World::new().await;
    let image = json!({ "name": ready::IMAGE_NAME, "owners": ["self"] });
    let choices = json!({ "image": image, "instanceTypes": ["m5.large", "m6g.large"] });
    world.add_pool(1, json!({ "vm": { "image": null, "instanceType": null }, "choices": choices }));
    world.until_pool_is_ready(1).await;
    assert!(world.cloud.remove(ready::IMAGE));
    world.edit_pool(json!({ "replicas": 2 }));
    let names = world.until_pool_is_ready(2).await;
    assert_eq!(images(&world), [ready::IMAGE, ready::IMAGE_ARM]);
    assert!(world.notes(&names[1], "FellBack")[0].contains("(ImageNotFound)"));

    let shown = |world: &World| condition(&world.pool(), "ImageUpToDate");
    world.until("the news", |world| shown(world)["reason"] == "ImageNotFound").await;
    assert!(shown(&world)["message"].as_str().unwrap().contains(ready::IMAGE));
    assert_eq!((world.notes("pool", "ImageNotFound").len(), world.names()), (1, names));
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_lists_its_images_replaces_only_the_machines_of_one_that_it_drops() {
    let mut world = World::new().await;
    let listing =
        |ids: &[&str]| json!({ "vm": { "image": null }, "choices": { "image": { "ids": ids } } });
    world.add_pool(1, listing(&[ready::IMAGE_OLD]));
    let names = world.until_pool_is_ready(1).await;
    world.edit_template(listing(&[ready::IMAGE_ARM, ready::IMAGE_OLD]));
    world.throughout(30, "it stays", |world| world.names() == names).await;
    world.edit_template(listing(&[ready::IMAGE_ARM, ready::IMAGE]));
    world.until("the rollout", |world| images(world) == [ready::IMAGE]).await;
}

#[tokio::test(start_paused = true)]
async fn an_automatic_update_goes_to_an_older_image_only_if_the_pinned_one_no_longer_matches() {
    let mut world = World::new().await;
    let newest = |name: &str, deprecated: bool| {
        let (id, created) =
            ("ami-0123456789abcde99".to_owned(), "2026-06-01T00:00:00Z".parse().unwrap());
        Resource::Image(Image {
            id,
            name: name.to_owned(),
            created,
            deprecated,
            ..Image::default()
        })
    };
    world.cloud.add(newest("node-x86_64-20260601", false));
    let image = json!({ "name": ready::IMAGE_NAME, "owners": ["self"] });
    world.add_pool(1, json!({ "vm": { "image": null }, "choices": { "image": image } }));
    world.edit_pool(json!({ "imageUpdates": "Automatic" }));
    let names = world.until_pool_is_ready(1).await;
    assert_eq!(images(&world), ["ami-0123456789abcde99"]);

    world.cloud.add(newest("node-x86_64-20260601", true));
    world.restart_driver().await;
    world.start();
    world.throughout(30, "it stays", |world| world.names() == names).await;
    assert_eq!(condition(&world.pool(), "ImageUpToDate")["status"], "True");

    // A restored pool knows its image only from its machines.
    let (pools, machines) = (world.take("machinepools"), world.take("machines"));
    world.start();
    restore(&world, "machinepools", &pools, |_| {});
    world.pass(10).await;
    restore(&world, "machines", &machines, |metadata| metadata["ownerReferences"] = json!([]));
    world.throughout(90, "it stays", |world| world.names() == names).await;

    world.cloud.add(newest("withdrawn", true));
    world.until("the way back", |world| images(world) == [ready::IMAGE]).await;
}
