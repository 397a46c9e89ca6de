//! A change of a spec's tags is made in place.

use std::{collections::BTreeMap, time::Duration};

use prost_reflect::prost::Message;
use serde_json::{Value, json};
use vmdriver::{
    testkit::mock::{Fault, VmChange, ready},
    v1,
};
use vmdriver_controller::{
    runtime::digest::digest,
    vm::{lifecycle::StoredVm, spec::canonical},
};

use crate::{
    api_server::text,
    restore::restore,
    world::{World, condition},
};

/// The tags of each live VM, without those that the driver and the controller add.
pub fn own_tags(world: &World) -> Vec<Value> {
    let is_added = |key: &str| key == "Name" || key.starts_with("vmdriver") || key.contains('/');
    let vms = world.live_vms().into_iter();
    vms.map(|vm| json!(BTreeMap::from_iter(vm.tags.into_iter().filter(|tag| !is_added(&tag.0)))))
        .collect()
}

/// Waits until every VM has just these tags.
pub async fn until_tags(world: &mut World, tags: Value) {
    let have_them = |world: &World| {
        let vms = own_tags(world);
        !vms.is_empty() && vms.iter().all(|own| *own == tags)
    };
    world.until(&format!("the tags {tags}"), have_them).await;
}

/// Someone other than the controller tags every VM.
pub fn add_foreign_tag(world: &World) {
    for mut vm in world.live_vms() {
        vm.tags.insert("backup".to_owned(), "daily".to_owned());
        world.cloud.change_vm(&vm.id, VmChange::Tags(vm.tags));
    }
}

fn with_tags(tags: Value) -> Value {
    json!({ "vm": { "tags": tags } })
}

fn edit(world: &World, tags: Value) {
    world.patch("machines", "a", json!({ "spec": with_tags(tags) }));
}

async fn machine_with_tags(tags: Value) -> World {
    let mut world = World::new().await;
    world.add_machine("a", with_tags(tags));
    world.until_reason("a", "NodeReady").await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_pool_changes_its_vms_tags_and_replaces_no_machine() {
    let mut world = World::new().await;
    world.add_pool(3, with_tags(json!({ "team": "a", "cost": "1" })));
    let names = world.until_pool_is_ready(3).await;
    assert!(world.live_vms().iter().all(|vm| vm.tags["vmdriver.internal/pool"] == "pool"));
    let placement = r#"pool="pool",zone="us-east-1a",instance_type="m5.large",market="on-demand""#;
    assert!(world.has_metric(&format!("machine_vms{{{placement}}} 3")));
    add_foreign_tag(&world);
    world.cloud.clear_calls();

    world.edit_template(with_tags(json!({ "team": "b", "cost": null, "tier": "web" })));
    until_tags(&mut world, json!({ "team": "b", "tier": "web", "backup": "daily" })).await;
    world.edit_template(with_tags(Value::Null));
    until_tags(&mut world, json!({ "backup": "daily" })).await;

    world.start();
    world.throughout(700, "no VM is replaced", |world| world.cloud.vms().len() == 3).await;
    assert_eq!(world.until_pool_is_ready(3).await, names);
    let calls = world.cloud.calls();
    let count = |action: &str| calls.iter().filter(|call| call.action == action).count();
    assert_eq!((count("CreateTags"), count("DeleteTags")), (3, 6));
}

#[tokio::test(start_paused = true)]
async fn wherever_it_is_killed_a_second_edit_leaves_no_stale_tag() {
    let mut with_the_first_edit = 0;
    for writes in 0..4 {
        let mut world = machine_with_tags(json!({ "team": "a" })).await;
        add_foreign_tag(&world);
        world.api.hang_writes_after(Some(writes));
        edit(&world, json!({ "team": "b", "brief": "yes" }));
        world.until("a write that hangs", |world| world.api.has_hung()).await;
        world.stop();
        with_the_first_edit += usize::from(own_tags(&world)[0]["brief"] == "yes");

        world.api.hang_writes_after(None);
        edit(&world, json!({ "team": "a", "brief": null }));
        world.start();
        world.pass(30).await;
        assert_eq!(own_tags(&world), [json!({ "team": "a", "backup": "daily" })], "{writes}");
    }
    assert_eq!(with_the_first_edit, 2, "no crash came between the call and its record");
}

#[tokio::test(start_paused = true)]
async fn a_restore_brings_back_the_backups_tags_and_remembers_their_keys() {
    let mut world = machine_with_tags(json!({ "team": "a", "cost": "1" })).await;
    let backup = world.api.list("machines");
    edit(&world, json!({ "team": "b" }));
    until_tags(&mut world, json!({ "team": "b", "cost": "1" })).await;
    world.take("machines");
    restore(&world, "machines", &backup, |_| {});
    world.start();
    until_tags(&mut world, json!({ "team": "a", "cost": "1" })).await;

    world.take("machines");
    restore(&world, "machines", &backup, |_| {});
    edit(&world, json!({ "cost": null }));
    world.start();
    until_tags(&mut world, json!({ "team": "a" })).await;
    assert_eq!(condition(&world.machine("a"), "UpToDate")["status"], "True");
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shown_and_retried_and_replaces_nothing() {
    let mut world = World::new().await;
    world.add_pool(1, json!({}));
    let name = world.until_pool_is_ready(1).await.remove(0);
    let shown = |world: &World| condition(&world.machine(&name), "TagsUpToDate");
    // A denial is permanent only once EC2 must know the VM.
    world.pass(300).await;
    world.cloud.deny(ready::KEY_ID, "CreateTags");
    world.edit_template(with_tags(json!({ "team": "a" })));
    world.until("the failure", |world| shown(world)["reason"] == "AccessDenied").await;
    let is_sound = |world: &World| world.pool()["status"]["reason"] == "AllMachinesReady";
    world.throughout(700, "the pool is sound", is_sound).await;
    assert_eq!(world.events(&name), ["AccessDenied"]);
    assert!(world.has_metric(r#"machine_tag_failures{pool="pool",reason="AccessDenied"} 1"#));
    assert_eq!(world.cloud.count("CreateTags"), 3);

    world.cloud.allow(ready::KEY_ID, "CreateTags");
    until_tags(&mut world, json!({ "team": "a" })).await;
    world.until("its recovery", |world| shown(world).is_null()).await;

    // A key that EC2 cannot have must not stand in the way once it has left the spec.
    for key in ["aws:team", "", "bell\u{7}", &"k".repeat(129)] {
        world.edit_template(with_tags(json!({ key: "a" })));
        world.until("the refusal", |world| shown(world)["reason"] == "InvalidRequest").await;
        world.edit_template(with_tags(json!({ key: null })));
        world.until("its recovery", |world| shown(world).is_null()).await;
    }
    assert_eq!(world.cloud.vms().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn undoing_an_edit_that_was_denied_clears_the_failure() {
    for tags in [json!({}), json!({ "team": "a" })] {
        let mut world = machine_with_tags(tags).await;
        world.pass(310).await;
        for action in ["CreateTags", "DeleteTags"] {
            world.cloud.deny(ready::KEY_ID, action);
        }
        let shown = |world: &World| condition(&world.machine("a"), "TagsUpToDate");
        edit(&world, json!({ "cost": "1" }));
        world.until("the failure", |world| shown(world)["reason"] == "AccessDenied").await;
        edit(&world, json!({ "cost": null }));
        assert!(world.until("its end", |world| shown(world).is_null()).await < 5);
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_during_a_create_that_gets_no_answer_keeps_its_vm_and_finishes_it() {
    let mut world = World::new().await;
    world.cloud.inject(Fault::delay("RunInstances", Duration::from_secs(10)).after_acting());
    world.cloud.deny(ready::KEY_ID, "ModifyNetworkInterfaceAttribute");
    world.add_machine("a", json!({ "vm": { "sourceDestCheck": false, "tags": { "old": "a" } } }));
    world.until("the launch", |world| !world.cloud.vms().is_empty()).await;
    world.stop();
    world.pass(20).await;

    world.cloud.allow(ready::KEY_ID, "ModifyNetworkInterfaceAttribute");
    edit(&world, json!({ "old": null, "new": "b" }));
    world.start();
    until_tags(&mut world, json!({ "new": "b" })).await;
    assert_eq!(condition(&world.machine("a"), "UpToDate")["status"], "True");
    let vms = world.cloud.vms();
    assert!(vms.len() == 1 && !vms[0].interfaces[0].source_dest_check);
}

/// Rewrites a pool's Machine as a release that hashed the spec's tags, and kept no record of them, had it.
fn store_as_format(format: u8, world: &World, name: &str) {
    let machine = world.machine(name);
    let (spec, annotations) = (&machine["spec"], &machine["metadata"]["annotations"]);
    let (annotation, literal) = if format == 1 {
        let secrets = [&spec["credentialsSecretRef"], &spec["userDataSecretRef"]];
        let mut launch = json!([spec["region"], secrets[0], secrets[1], spec["vm"]]);
        launch.sort_all_objects();
        (None, Some(digest(&[launch.to_string().as_bytes()])))
    } else {
        let vm = canonical(v1::VmSpec {
            image: ready::IMAGE.to_owned(),
            instance_type: ready::INSTANCE_TYPE.to_owned(),
            subnet: ready::SUBNET.to_owned(),
            tags: serde_json::from_value(spec["vm"]["tags"].clone()).unwrap(),
            ..Default::default()
        });
        let launched_from = digest(&[&vm.encode_to_vec(), br#"["bootstrap","userData"]"#]);
        let mut stored = serde_json::from_str(text(&annotations[StoredVm::ANNOTATION])).unwrap();
        json_patch::merge(&mut stored, &json!({ "launchedFrom": launched_from, "specTags": null }));
        (Some(stored.to_string()), None)
    };
    let metadata = json!({ "annotations": { StoredVm::ANNOTATION: annotation } });
    let status = json!({ "specTags": null, "launchedFrom": literal });
    world.patch("machines", name, json!({ "metadata": metadata, "status": status }));
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_replaces_no_machine_with_tags_even_if_they_are_edited_meanwhile() {
    for (format, is_edited) in [(1, false), (1, true), (2, false), (2, true)] {
        let mut world = World::new().await;
        let mut spec = with_tags(json!({ "team": "a", "cost": "1" }));
        // The API server fills in these defaults, and the first format's digest has them.
        json_patch::merge(
            &mut spec,
            &json!({ "region": "", "userDataSecretRef": { "key": "userData" } }),
        );
        world.add_pool(2, spec);
        let names = world.until_pool_is_ready(2).await;
        world.stop();
        names.iter().for_each(|name| store_as_format(format, &world, name));
        let first_digest = |world: &World| {
            let stored = world.machine(&names[0])["metadata"]["annotations"].take();
            let stored = serde_json::from_str::<Value>(text(&stored[StoredVm::ANNOTATION]));
            stored.ok().map(|mut stored| stored["launchedFrom"].take())
        };
        let old_digest = first_digest(&world);
        let new_tags = with_tags(json!({ "team": "b", "cost": null }));
        if is_edited {
            world.edit_template(new_tags.clone());
        }
        // The pool acts first, while each machine's first write is refused.
        world.api.deny("PATCH", "machines", true);
        world.start();
        world.pass(2).await;
        world.api.deny("PATCH", "machines", false);
        world.edit_pool(json!({ "maxSurge": 2 }));
        world.throughout(60, "no VM is added", |world| world.cloud.vms().len() == 2).await;
        // The previous release may lead again during the upgrade, and must still find its own digest.
        assert!(format == 1 || first_digest(&world) == old_digest);
        // An account whose policy does not allow the new call sees no failure from the upgrade alone.
        assert_eq!(world.cloud.count("CreateTags"), if is_edited { 2 } else { 0 });

        world.edit_template(new_tags);
        until_tags(&mut world, json!({ "team": "b" })).await;
        world.pass(60).await;
        assert_eq!(world.until_pool_is_ready(2).await, names);
    }
}
