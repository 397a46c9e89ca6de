//! The objects that earlier releases stored still open, and keep their VMs.

use std::{collections::BTreeMap, fs, time::Duration};

use regex::Regex;
use serde_json::{Value, json};
use vmdriver::{client::Client, testkit::mock::ready, v1};
use vmdriver_controller::runtime::clock::in_whole_seconds;

use crate::{
    api_server::{NAMESPACE, text},
    world::{World, condition, key},
};

const STORED_VM: &str = "vmdriver.internal/vm";

/// The provider id of each machine that has a VM, by the machine's name.
type Vms = BTreeMap<String, String>;

/// Stops the controller, stores the objects of a file in testdata/formats, and launches their VMs.
async fn load(world: &mut World, file: &str) -> Vms {
    world.stop();
    let path = format!("{}/../testdata/formats/{file}", env!("CARGO_MANIFEST_DIR"));
    // Moves every time into the hour before this world's start.
    let hour = Regex::new(r"\d{4}-\d\d-\d\dT\d\d:").unwrap();
    let stored =
        hour.replace_all(&fs::read_to_string(path).unwrap(), "2026-12-25T14:").into_owned();
    let stored: Value = serde_json::from_str(&stored).unwrap();

    let mut vms = Vms::new();
    for mut object in stored["items"].as_array().unwrap().iter().cloned() {
        let name = text(&object["metadata"]["name"]).to_owned();
        if let Some(old_id) = object["status"]["providerID"].as_str() {
            let new_id = launch(world, &object).await;
            object = serde_json::from_str(&object.to_string().replace(old_id, &new_id)).unwrap();
            vms.insert(name.clone(), new_id);
        }
        move_into(world, &mut object["metadata"]);
        world.api.create(&resource(&object), object).unwrap();
    }
    // The VMs start, and their Nodes register.
    world.pass(30).await;
    vms
}

/// Launches the VM that the object's status describes, with the tags that its release gave it.
async fn launch(world: &World, object: &Value) -> String {
    let (spec, status) = (&object["spec"], &object["status"]);
    let shown = |field: &str| status[field].as_str().unwrap_or(text(&spec["vm"][field])).to_owned();
    let (cluster, namespace_tag) = match spec["clusterName"].as_str() {
        Some(cluster) => (cluster, "vmdriver.internal/cluster-api-namespace"),
        None => ("demo", "vmdriver.internal/namespace"),
    };
    let subnet = match text(&status["zone"]) {
        "us-east-1b" => ready::SUBNET_B,
        "us-east-1c" => ready::SUBNET_C,
        _ => ready::SUBNET,
    };
    let request = v1::CreateVmRequest {
        scope: Some(v1::Scope {
            cluster: cluster.to_owned(),
            tags: [(namespace_tag.to_owned(), NAMESPACE.to_owned())].into(),
            ..Default::default()
        }),
        name: text(&object["metadata"]["name"]).to_owned(),
        spec: Some(v1::VmSpec {
            image: shown("image"),
            instance_type: shown("instanceType"),
            subnet: subnet.to_owned(),
            market: (status["market"] == "spot")
                .then(|| v1::Market { r#type: "spot".to_owned(), ..Default::default() }),
            ..Default::default()
        }),
        ..Default::default()
    };
    let driver = Client::connect_lazy(&world.driver.url()).unwrap();
    let created = tokio::spawn(async move { driver.create_vm(request).await });
    // Short sleeps keep the paused clock from jumping to the call's deadline.
    while !created.is_finished() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    created.await.unwrap().unwrap().vm.unwrap().provider_id
}

/// Gives the metadata this world's namespace, and the UIDs that its owners have here.
fn move_into(world: &World, metadata: &mut Value) {
    let full_name = format!("{NAMESPACE}/{}", text(&metadata["name"]));
    if let Some(stored) = metadata["annotations"][STORED_VM].as_str() {
        let mut stored: Value = serde_json::from_str(stored).unwrap();
        stored["machine"] = json!(full_name);
        metadata["annotations"][STORED_VM] = json!(stored.to_string());
    }
    for owner in
        metadata.get_mut("ownerReferences").and_then(Value::as_array_mut).into_iter().flatten()
    {
        if let Some(mut stored) = world.api.get(&resource(owner), text(&owner["name"])) {
            owner["uid"] = stored["metadata"]["uid"].take();
        }
    }
}

fn resource(object: &Value) -> String {
    format!("{}s", text(&object["kind"]).to_lowercase())
}

async fn assert_kept(world: &mut World, resource: &str, vms: &Vms) {
    assert!(vms.len() >= 3, "{vms:?}");
    let count = world.api.list(resource).len();
    let are_kept = |world: &World| {
        let live = world.live_vms();
        let is_kept = |(name, id): (&String, &String)| {
            let machine = world.api.get(resource, name).unwrap_or_default();
            machine["status"]["providerID"] == *id
                && machine["metadata"]["deletionTimestamp"].is_null()
                && live.iter().any(|vm| id.ends_with(&vm.id))
        };
        world.api.list(resource).len() == count && vms.iter().all(is_kept)
    };
    world.throughout(120, "each machine keeps its VM, and none is added", are_kept).await;
    assert!(world.api.list("events").iter().all(|event| event["reason"] != "StatusUnreadable"));
    assert!(world.has_metric("orphaned_vms 0") && world.has_metric("other_cluster_vms 0"));
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_replaces_no_machine_even_with_an_edit_that_changes_no_vm() {
    for file in ["1/resources.json", "2/resources.json"] {
        for edit in [json!({}), json!({ "sourceDestCheck": true })] {
            let mut world = World::new().await;
            let vms = load(&mut world, file).await;
            for pool in world.api.list("machinepools") {
                let edit = json!({ "spec": { "template": { "spec": { "vm": edit } } } });
                world.patch("machinepools", text(&pool["metadata"]["name"]), edit);
            }
            world.start();
            assert_kept(&mut world, "machines", &vms).await;
            for machine in vms.keys().map(|name| world.machine(name)) {
                assert_eq!(condition(&machine, "UpToDate")["status"], "True", "{machine}");
                assert!(
                    text(&machine["metadata"]["annotations"][STORED_VM]).contains("launchedFrom")
                );
                assert!(machine["status"]["launchedFrom"].is_null(), "{machine}");
            }
            for pool in world.api.list("machinepools") {
                assert_eq!(pool["status"]["reason"], "AllMachinesReady", "{pool}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_of_the_provider_replaces_no_machine() {
    let mut world = World::new().await;
    world.add_secret("vmdriver-aws", key(ready::SECRET));
    let vms = load(&mut world, "2/cluster-api.json").await;
    world.start_provider(&[]);
    assert_kept(&mut world, "vmdrivermachines", &vms).await;
    for name in vms.keys() {
        let ours = world.api.get("vmdrivermachines", name).unwrap();
        assert_eq!(condition(&ours, "Ready")["reason"], "VmRunning", "{ours}");
        assert_eq!(ours["spec"]["providerID"], vms[name]);
        let annotations = &world.machine(name)["metadata"]["annotations"];
        assert!(annotations["cluster.x-k8s.io/remediate-machine"].is_null());
    }

    // The provider acts on them too: a deletion ends the VM.
    world.patch("machines", "plain", json!({ "metadata": { "finalizers": null } }));
    world.delete("machines", "plain");
    world.delete("vmdrivermachines", "plain");
    world.until("its end", |world| world.api.get("vmdrivermachines", "plain").is_none()).await;
    assert!(world.live_vms().iter().all(|vm| vm.name() != "plain"));
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_was_left_in_the_middle_of_a_fallback_keeps_its_hidden_vm() {
    let mut world = World::new().await;
    world.stop();
    world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(90));
    let vm = json!({ "instanceType": null, "subnet": null, "sourceDestCheck": false });
    let subnets = json!({ "ids": [ready::SUBNET, ready::SUBNET_B] });
    let choices = json!({ "instanceTypes": ["m5.large", "m5a.large"], "subnets": subnets });
    world.add_machine("a", json!({ "vm": vm, "choices": choices }));

    // The second stored format, after m5.large was refused and a create of m5a.large was sent.
    let now = in_whole_seconds(world.clock.now());
    let current = json!({ "image": ready::IMAGE, "instanceType": "m5a.large", "market": "on-demand", "subnet": ready::SUBNET_B, "zone": "us-east-1b" });
    let refused = json!({ "instanceType": "m5.large", "market": "on-demand", "reason": "InsufficientCapacity", "retry": "Retryable", "subnet": ready::SUBNET_B, "zone": "us-east-1b" });
    let status = json!({
        "choice": { "current": current, "madeFrom": "5d1c0e1f6a7b8c9d", "refused": [refused] },
        "conditions": [{ "type": "Ready", "status": "False", "reason": "Creating", "message": "there is no VM yet", "lastTransitionTime": now }],
        "pendingCreate": { "spec": "0a1b2c3d4e5f6071", "startedAt": now },
    });
    let metadata = json!({ "finalizers": ["vmdriver.internal/vms"] });
    world.patch("machines", "a", json!({ "metadata": metadata, "status": status }));
    let request = v1::CreateVmRequest {
        scope: Some(v1::Scope {
            cluster: "demo".to_owned(),
            tags: [("vmdriver.internal/namespace".to_owned(), NAMESPACE.to_owned())].into(),
            ..Default::default()
        }),
        name: "a".to_owned(),
        uid: text(&world.machine("a")["metadata"]["uid"]).to_owned(),
        spec: Some(v1::VmSpec {
            image: ready::IMAGE.to_owned(),
            instance_type: "m5a.large".to_owned(),
            subnet: ready::SUBNET_B.to_owned(),
            market: Some(v1::Market { r#type: "on-demand".to_owned(), ..Default::default() }),
            source_dest_check: Some(false),
            user_data: b"join".to_vec(),
            ..Default::default()
        }),
        ..Default::default()
    };
    // That release's driver was killed before the step that follows the launch.
    world.cloud.deny(ready::KEY_ID, "ModifyNetworkInterfaceAttribute");
    let driver = Client::connect_lazy(&world.driver.url()).unwrap();
    let cut_short = tokio::spawn(async move { driver.create_vm(request).await });
    world.until("the launch", |world| !world.cloud.vms().is_empty()).await;
    cut_short.abort();
    world.pass(2).await;
    assert!(world.cloud.vms()[0].interfaces[0].source_dest_check);
    world.cloud.allow(ready::KEY_ID, "ModifyNetworkInterfaceAttribute");

    world.restart_driver().await;
    world.start();
    world.until_reason("a", "LaunchUnsettled").await;
    assert_eq!(world.until_reason("a", "NodeReady").await["instanceType"], "m5a.large");
    assert_eq!(condition(&world.machine("a"), "UpToDate")["status"], "True");
    assert_eq!((world.cloud.vms().len(), world.notes("a", "FellBack").len()), (1, 1));
    assert!(!world.cloud.vms()[0].interfaces[0].source_dest_check);
}

#[tokio::test(start_paused = true)]
async fn a_stored_choice_becomes_the_reason_why_a_machine_fell_back() {
    let mut world = World::new().await;
    load(&mut world, "2/resources.json").await;
    world.start();
    world.pass(120).await;
    let statuses: Vec<_> =
        world.api.list("machines").into_iter().map(|it| it["status"].clone()).collect();
    assert!(statuses.iter().all(|status| status["choice"].is_null()), "{statuses:?}");
    let reasons: Vec<_> = statuses.iter().filter_map(|status| status.get("passedOver")).collect();
    assert_eq!(reasons, [&json!(["spot m5.large in us-east-1a (InsufficientSpotCapacity)"])]);
}
