//! Machines that choose among instance types, zones and markets.

use std::time::Duration;

use serde_json::{Value, json};
use vmdriver::testkit::mock::{Capacity, Fault, InstanceType, Resource, Subnet, VmChange, ready};

use crate::{
    restore::restore,
    world::{World, condition, node},
};

const NO_CAPACITY: &str = "InsufficientInstanceCapacity";

/// Two types in the one subnet of the usual spec.
fn two_types() -> Value {
    json!({ "vm": { "instanceType": null }, "choices": { "instanceTypes": ["m5.large", "m5a.large"] } })
}

/// The same, in three zones.
pub fn three_zones() -> Value {
    let mut spec = two_types();
    spec["vm"]["subnet"] = Value::Null;
    spec["choices"]["subnets"] = json!({ "tags": { "tier": "nodes" } });
    spec
}

pub fn vms_by_zone(world: &World) -> [usize; 3] {
    ['a', 'b', 'c'].map(|zone| world.live_vms().iter().filter(|vm| vm.zone.ends_with(zone)).count())
}

#[tokio::test(start_paused = true)]
async fn a_machine_falls_back_with_no_failure_and_is_up_to_date() {
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.failure_binds_token = true);
    world.cloud.set_capacity(Capacity::none().market("spot"));
    world.cloud.set_capacity(Capacity::none().instance_type("m5.large"));
    let mut spec = two_types();
    spec["choices"]["markets"] = json!(["spot", "on-demand"]);
    world.add_pool(1, spec);
    let ready = |world: &World| world.pool()["status"]["readyReplicas"] == 1;
    assert!(world.until("a ready machine", ready).await < 20);

    let name = world.names().remove(0);
    let machine = world.machine(&name);
    let status = &machine["status"];
    assert_eq!([&status["instanceType"], &status["market"]], ["m5a.large", "on-demand"]);
    assert_eq!(status["passedOver"].as_array().unwrap().len(), 3, "{status}");
    assert_eq!(status["passedOver"][2], "on-demand m5.large in us-east-1a (InsufficientCapacity)");
    assert_eq!(condition(&machine, "UpToDate")["status"], "True");
    assert_eq!(world.events(&name), ["FellBack"]);
    assert!(world.has_metric(r#"machines_fell_back{pool="pool"} 1"#));
    assert!(world.pool()["status"]["recentFailures"].is_null());

    world.cloud.clear_capacity();
    world.start();
    world.throughout(60, "it stays", |world| world.cloud.vms().len() == 1 && ready(world)).await;
}

#[tokio::test(start_paused = true)]
async fn a_machine_stays_in_a_public_subnet_that_is_no_longer_a_candidate() {
    let mut world = World::new().await;
    let tagged = |id: &str, assigns_public_ip| {
        let tags = [("pool".to_owned(), "web".to_owned())].into();
        // With more free addresses, the public subnet would come first if it were a candidate.
        let addresses = if assigns_public_ip { 200 } else { 100 };
        Resource::Subnet(Subnet { tags, assigns_public_ip, addresses, ..Subnet::new(id) })
    };
    world.cloud.add(tagged(ready::SUBNET_PUBLIC, true));
    let subnets = json!({ "tags": { "pool": "web" } });
    world.add_pool(1, json!({ "vm": { "subnet": null }, "choices": { "subnets": subnets } }));
    world.until_pool_is_ready(1).await;

    world.cloud.add(tagged(ready::SUBNET, false));
    world.restart_driver().await;
    world.start();
    world.edit_pool(json!({ "replicas": 3 }));
    world.until_pool_is_ready(3).await;
    world.throughout(60, "none is replaced", |world| world.cloud.vms().len() == 3).await;
    let subnets: Vec<_> =
        world.live_vms().iter().map(|vm| vm.interfaces[0].subnet.clone()).collect();
    assert_eq!(subnets, [ready::SUBNET_PUBLIC, ready::SUBNET, ready::SUBNET]);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_skips_what_another_was_refused_has_fallen_back_too() {
    let mut world = World::new().await;
    world.cloud.set_capacity(Capacity::none().instance_type("m5.large"));
    let mut reversed = two_types();
    reversed["choices"]["instanceTypes"] = json!(["m5a.large", "m5.large"]);
    for (name, spec) in [("refused", two_types()), ("skips", two_types()), ("content", reversed)] {
        world.add_machine(name, spec);
        world.until_reason(name, "NodeReady").await;
    }
    assert!(world.has_metric(r#"machines_fell_back{pool=""} 2"#));
    assert_eq!(world.notes("skips", "FellBack"), world.notes("refused", "FellBack"));
    assert!(world.events("content").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_hidden_vm_is_up_to_date_unless_the_spec_or_its_look_ups_have_changed() {
    let in_zone_b = json!({ "subnets": { "filters": [{ "name": "availability-zone", "values": ["us-east-1b"] }] } });
    for (edit, up_to_date) in [
        (json!({}), "True"),
        (json!({ "choices": { "instanceTypes": ["c6i.large", "m5.large"] } }), "True"),
        (json!({ "vm": { "tags": { "edited": "yes" } } }), "True"),
        (json!({ "vm": { "monitoring": true } }), "False"),
        (json!({ "choices": in_zone_b }), "False"),
    ] {
        let mut world = World::new().await;
        world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(60));
        world.cloud.set_capacity(Capacity::none().zone('b'));
        world
            .cloud
            .inject(Fault::delay("RunInstances", Duration::from_secs(10)).after_acting().forever());
        world.add_machine("a", three_zones());
        world.until("the launch", |world| !world.cloud.vms().is_empty()).await;
        world.stop();
        world.restart_driver().await;
        world.cloud.clear_faults();
        world.cloud.clear_capacity();
        world.patch("machines", "a", json!({ "spec": edit }));
        world.start();
        world.until_reason("a", "LaunchUnsettled").await;

        world.until_reason("a", "NodeReady").await;
        assert_eq!(world.cloud.vms().len(), 1);
        assert_eq!(condition(&world.machine("a"), "UpToDate")["status"], up_to_date, "{edit}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_vm_whose_create_fails_after_the_launch_is_up_to_date_all_along() {
    let mut world = World::new().await;
    world.cloud.deny(ready::KEY_ID, "ModifyNetworkInterfaceAttribute");
    world.cloud.set_capacity(Capacity::none().instance_type("m5.large"));
    let mut spec = two_types();
    spec["vm"]["sourceDestCheck"] = json!(false);
    world.add_pool(1, spec);
    let name = world.until_machines(1).await.remove(0);
    let has_failed = |world: &World| world.machine(&name)["status"]["lastFailure"].is_object();
    world.until("the failure", has_failed).await;
    let is_kept = |world: &World| {
        world.cloud.vms().len() == 1
            && condition(&world.machine(&name), "UpToDate")["status"] == "True"
    };
    world.throughout(60, "it is kept", is_kept).await;

    world.cloud.allow(ready::KEY_ID, "ModifyNetworkInterfaceAttribute");
    world.until_pool_is_ready(1).await;
    assert!(is_kept(&world) && !world.cloud.vms()[0].interfaces[0].source_dest_check);
}

#[tokio::test(start_paused = true)]
async fn a_choice_whose_outcome_is_unknown_is_kept_though_a_better_one_has_capacity_again() {
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(220));
    world.cloud.set_capacity(Capacity::none().instance_type("m5.large"));
    let slow = Fault::delay("RunInstances", Duration::from_secs(10));
    world.cloud.inject(slow.containing("m5a.large").after_acting());
    world.add_machine("a", two_types());
    world.until("the launch", |world| !world.cloud.vms().is_empty()).await;
    world.stop();

    // Long enough for the driver to forget the refusal.
    world.cloud.clear_capacity();
    world.pass(190).await;
    world.start();
    let has_vm = |world: &World| world.machine("a")["status"]["providerID"].is_string();
    assert!(world.until("its VM, which is still hidden", has_vm).await < 20);
    assert_eq!(world.cloud.vms().len(), 1);
    assert_eq!(condition(&world.machine("a"), "UpToDate")["status"], "True");
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_dies_at_launch_for_lack_of_capacity_gives_way_to_the_next_choice() {
    let mut world = World::new().await;
    let code = format!("Server.{NO_CAPACITY}");
    world.cloud.inject(Fault::kill(&code, &code).containing("m5.large").forever());
    world.add_machine("a", two_types());
    let ready = |world: &World| world.machine("a")["status"]["reason"] == "NodeReady";
    assert!(world.until("a second VM", ready).await < 25);
    let types: Vec<_> = world.cloud.vms().into_iter().map(|vm| vm.instance_type).collect();
    assert_eq!(types, ["m5.large", "m5a.large"]);
    let passed_over = json!(["on-demand m5.large in us-east-1a (InsufficientCapacity)"]);
    assert_eq!(world.machine("a")["status"]["passedOver"], passed_over);
}

#[tokio::test(start_paused = true)]
async fn while_the_vms_of_all_choices_die_at_launch_the_failure_stands_and_the_wait_grows() {
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.start_time = Duration::from_secs(5));
    let code = format!("Server.{NO_CAPACITY}");
    world.cloud.inject(Fault::kill(&code, &code).forever());
    world.add_machine("a", two_types());
    let since =
        world.until_reason("a", "InsufficientCapacity").await["lastFailure"]["firstSeen"].take();
    let stands = |world: &World| world.machine("a")["status"]["lastFailure"]["firstSeen"] == since;
    world.throughout(400, "the failure stands", stands).await;
    let launches = world.cloud.vms().len();
    assert!((4..=12).contains(&launches), "{launches}");

    world.cloud.clear_faults();
    world.until_reason("a", "NodeReady").await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_no_other_choice_would_cure_tries_no_other() {
    let mut world = World::new().await;
    let mut spec = three_zones();
    spec["vm"]["instanceProfile"] = json!("mistyped");
    world.add_machine("a", spec);
    world.until_reason("a", "InstanceProfileNotFound").await;
    let launches = world.cloud.count("RunInstances");
    assert!(launches < 6, "{launches} launches, as many as there are choices");

    world.patch(
        "machines",
        "a",
        json!({ "spec": { "choices": { "instanceTypes": ["c6i.large"] } } }),
    );
    world.patch("machines", "a", json!({ "spec": { "vm": { "instanceProfile": null } } }));
    assert_eq!(world.until_reason("a", "NodeReady").await["instanceType"], "c6i.large");
}

#[tokio::test(start_paused = true)]
async fn with_no_capacity_anywhere_all_machines_say_the_same_and_wait_for_capacity() {
    let mut world = World::new().await;
    world.cloud.set_capacity(Capacity::none());
    world.add_pool(4, three_zones());
    world.until("all to fail", |world| world.pool()["status"]["failedReplicas"] == 4).await;
    let message = condition(&world.pool(), "MachinesReady")["message"].to_string();
    let all = "m5a.large in us-east-1a, us-east-1b, us-east-1c (InsufficientCapacity)";
    assert!(message.contains("no choice has capacity") && message.contains(all), "{message}");
    assert_eq!(world.machine(&world.names()[0])["status"]["lastFailure"]["field"], "spec.choices");

    let names = world.names();
    world.pass(120).await;
    world.cloud.clear_capacity();
    assert_eq!(world.until_pool_is_ready(4).await, names);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_machines_at_once_are_spread_evenly_and_so_is_what_is_left_of_them() {
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.latency = Duration::from_millis(300));
    // No machine sees another's zone in the cache before it sends its own create.
    world.api.lag_watches("machines", Duration::from_secs(2));
    world.add_pool(99, three_zones());
    world.until_pool_is_ready(99).await;
    assert_eq!(vms_by_zone(&world), [33; 3]);

    world.edit_pool(json!({ "replicas": 6 }));
    world.until_pool_is_ready(6).await;
    assert_eq!(vms_by_zone(&world), [2; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_zone_that_had_no_capacity_is_filled_first_and_a_rollout_ends_even() {
    let mut world = World::new().await;
    world.cloud.set_capacity(Capacity::none().zone('a'));
    world.add_pool(4, three_zones());
    world.until_pool_is_ready(4).await;
    assert_eq!(vms_by_zone(&world), [0, 2, 2]);

    world.cloud.clear_capacity();
    world.pass(200).await;
    world.edit_pool(json!({ "replicas": 6 }));
    world.until_pool_is_ready(6).await;
    assert_eq!(vms_by_zone(&world), [2; 3]);

    world.edit_pool(json!({ "replicas": 3 }));
    world.until_pool_is_ready(3).await;
    assert_eq!(vms_by_zone(&world), [1; 3]);
    world.edit_template(json!({ "vm": { "monitoring": true } }));
    world.until_pool_is_ready(3).await;
    assert_eq!((vms_by_zone(&world), world.cloud.vms().len()), ([1; 3], 9));
}

#[tokio::test(start_paused = true)]
async fn more_choices_replace_no_machine_and_fewer_only_those_that_they_rule_out() {
    let mut world = World::new().await;
    world.add_pool(1, json!({}));
    let first = world.until_pool_is_ready(1).await.remove(0);
    world.edit_template(json!({
        "vm": { "instanceType": null, "subnet": null },
        "choices": {
            "instanceTypes": ["m6i.large", ready::INSTANCE_TYPE],
            "subnets": { "ids": [ready::SUBNET_B, ready::SUBNET] },
            "markets": ["spot", "on-demand"],
        },
    }));
    world.edit_pool(json!({ "replicas": 2 }));
    let names = world.until_pool_is_ready(2).await;
    assert_eq!((&names[0], vms_by_zone(&world)), (&first, [1, 1, 0]));

    let (pools, machines) = (world.take("machinepools"), world.take("machines"));
    restore(&world, "machines", &machines, |metadata| metadata["ownerReferences"] = json!([]));
    restore(&world, "machinepools", &pools, |_| {});
    world.start();
    assert_eq!(world.until_pool_is_ready(2).await, names);

    world.edit_template(json!({ "choices": { "zones": ["us-east-1b"] } }));
    assert_eq!(world.until_pool_is_ready(2).await[0], names[1]);
    assert_eq!((vms_by_zone(&world), world.cloud.vms().len()), ([0, 2, 0], 3));
}

#[tokio::test(start_paused = true)]
async fn zones_that_are_given_by_id_do_not_make_every_machine_outdated() {
    let mut world = World::new().await;
    let mut spec = three_zones();
    spec["choices"]["zones"] = json!(["use1-az1"]);
    world.add_pool(1, spec);
    world.until_pool_is_ready(1).await;
    world.throughout(30, "it is kept", |world| world.cloud.vms().len() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn the_order_of_types_outranks_an_even_spread() {
    let mut world = World::new().await;
    let g5 = InstanceType { zones: "ac".into(), ..InstanceType::new(ready::INSTANCE_TYPE_GPU) };
    world.cloud.add(Resource::InstanceType(g5));
    let mut spec = three_zones();
    spec["choices"]["instanceTypes"] = json!([ready::INSTANCE_TYPE_GPU, "p5.48xlarge"]);
    world.add_pool(6, spec.clone());
    let names = world.until_pool_is_ready(6).await;
    assert!(world.live_vms().iter().all(|vm| vm.instance_type == ready::INSTANCE_TYPE_GPU));
    assert_eq!(vms_by_zone(&world), [3, 0, 3]);
    assert!(names.iter().all(|name| world.events(name).is_empty()));

    // A machine that has to take the later type says why.
    spec["choices"]["zones"] = json!(["us-east-1b"]);
    world.add_machine("b", spec);
    let status = world.until_reason("b", "NodeReady").await;
    let cause = "g5.xlarge is not offered in us-east-1b (InstanceTypeUnsupported)";
    assert_eq!(status["passedOver"], json!([cause]));
    let note = format!("Launched on-demand p5.48xlarge in us-east-1b. Passed over: {cause}");
    assert_eq!(world.notes("b", "FellBack"), [note]);
}

#[tokio::test(start_paused = true)]
async fn a_spot_vm_that_is_taken_back_is_replaced_elsewhere() {
    let mut world = World::new().await;
    let mut spec = three_zones();
    spec["choices"]["markets"] = json!(["spot"]);
    world.add_pool(3, spec);
    let name = world.until_pool_is_ready(3).await.remove(0);
    let taken = world.cloud.vm(&world.vm_id(&name)).unwrap();
    let code = "Server.SpotInstanceTermination".to_owned();
    world.cloud.change_vm(&taken.id, VmChange::Kill { message: code.clone(), code });
    world.until_gone(&name).await;
    let successor = world.until_pool_is_ready(3).await.remove(2);
    assert!(world.live_vms().iter().all(|vm| vm.zone != taken.zone));
    let cause = format!("spot m5.large in {} (InsufficientSpotCapacity)", taken.zone);
    assert_eq!(world.machine(&successor)["status"]["passedOver"], json!([cause]));
}

#[tokio::test(start_paused = true)]
async fn a_zone_whose_nodes_never_join_is_avoided_and_tried_again_later() {
    let mut world = World::new().await;
    world.kubelet = |vm| (!vm.zone.ends_with('a')).then(|| node(vm));
    let mut spec = three_zones();
    spec["nodeStartupTimeoutSeconds"] = json!(60);
    world.add_pool(3, spec);
    let successor = world.until_pool_is_ready(3).await.remove(2);
    assert_eq!((vms_by_zone(&world)[0], world.cloud.vms().len()), (0, 4));
    let cause = "us-east-1a, where a new machine has failed (NodeStartupTimeout)";
    assert_eq!(world.machine(&successor)["status"]["passedOver"], json!([cause]));
    let shown = condition(&world.pool(), "AvoidingZones");
    assert!(shown["message"].as_str().unwrap().ends_with(cause), "{shown}");
    assert_eq!(world.notes("pool", "ZoneAvoided").len(), 1);

    world.kubelet = |vm| Some(node(vm));
    world.pass(1800).await;
    assert!(condition(&world.pool(), "AvoidingZones").is_null());
    world.edit_pool(json!({ "replicas": 4 }));
    world.until_pool_is_ready(4).await;
    assert_eq!(vms_by_zone(&world)[0], 1);
}

#[tokio::test(start_paused = true)]
async fn a_zone_whose_vms_die_at_launch_is_avoided_until_a_retry() {
    let mut world = World::new().await;
    let code = "Server.InternalError";
    world.cloud.inject(Fault::kill(code, code).containing(ready::SUBNET).forever());
    world.add_pool(3, three_zones());
    world.until_pool_is_ready(3).await;
    assert_eq!((vms_by_zone(&world)[0], world.cloud.vms().len()), (0, 4));
    assert_eq!(condition(&world.pool(), "AvoidingZones")["reason"], "ZoneAvoided");

    world.cloud.clear_faults();
    let retry = json!({ "metadata": { "annotations": { "vmdriver.internal/retry": "now" } } });
    world.patch("machinepools", "pool", retry);
    world.pass(5).await;
    world.edit_pool(json!({ "replicas": 4 }));
    world.until_pool_is_ready(4).await;
    assert_eq!(vms_by_zone(&world)[0], 1);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_restored_without_its_annotation_is_in_its_own_subnet() {
    let mut world = World::new().await;
    world.cloud.set_capacity(Capacity::none().zone('a'));
    let listing = |ids: &[&str]| json!({ "vm": { "subnet": null }, "choices": { "subnets": { "ids": ids } } });
    world.add_machine("a", listing(&[ready::SUBNET, ready::SUBNET_B]));
    world.until_reason("a", "NodeReady").await;
    let machines = world.take("machines");
    restore(&world, "machines", &machines, |metadata| metadata["annotations"] = json!({}));
    world.start();
    world.until_reason("a", "NodeReady").await;
    for (subnet, up_to_date) in [(ready::SUBNET_B, "True"), (ready::SUBNET, "False")] {
        world.patch("machines", "a", json!({ "spec": listing(&[subnet]) }));
        world.pass(5).await;
        assert_eq!(condition(&world.machine("a"), "UpToDate")["status"], up_to_date);
    }
}
