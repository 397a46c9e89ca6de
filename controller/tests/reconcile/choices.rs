//! Machines that choose among instance types, zones and markets.

use std::time::Duration;

use serde_json::{Value, json};
use vmdriver::testkit::mock::{Capacity, Fault, Resource, Subnet, ready};

use crate::{
    restore::restore,
    world::{World, condition},
};

const NO_ROOM: &str = "InsufficientInstanceCapacity";

/// Two types in the one subnet of the usual spec.
fn two_types() -> Value {
    json!({ "vm": { "instanceType": null }, "choices": { "instanceTypes": ["m5.large", "m5a.large"] } })
}

/// The same, in three zones.
fn three_zones() -> Value {
    let mut spec = two_types();
    spec["vm"]["subnet"] = Value::Null;
    spec["choices"]["subnets"] = json!({ "tags": { "tier": "nodes" } });
    spec
}

fn vms_by_zone(world: &World) -> [usize; 3] {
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
    let choice = &machine["status"]["choice"];
    assert_eq!(choice["current"]["instanceType"], "m5a.large");
    assert_eq!(choice["current"]["market"], "on-demand");
    assert_eq!(choice["refused"].as_array().unwrap().len(), 3);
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
    assert!(world.machine("skips")["status"]["choice"]["refused"].is_null());
    assert!(world.has_metric(r#"machines_fell_back{pool=""} 2"#));
    assert_eq!(world.notes("skips", "FellBack"), world.notes("refused", "FellBack"));
    assert!(world.events("content").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_hidden_vm_of_a_choice_that_was_refused_since_is_up_to_date_unless_the_spec_has_changed()
{
    for (tags, up_to_date) in [(json!(null), "True"), (json!({ "edited": "yes" }), "False")] {
        let mut world = World::new().await;
        world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(60));
        world.cloud.inject(Fault::delay("RunInstances", Duration::from_secs(10)).after_acting());
        let mut spec = two_types();
        spec["vm"]["sourceDestCheck"] = json!(false);
        world.add_machine("a", spec);
        world.until("the launch", |world| !world.cloud.vms().is_empty()).await;
        world.stop();
        world.restart_driver().await;
        world.cloud.inject(Fault::error("RunInstances", 500, NO_ROOM, "No room."));
        world.start();
        let waiting = world.until_reason("a", "LaunchUnsettled").await;
        assert_eq!(waiting["choice"]["current"]["instanceType"], "m5a.large");
        world.patch("machines", "a", json!({ "spec": { "vm": { "tags": tags } } }));

        let choice = world.until_reason("a", "NodeReady").await["choice"].take();
        assert_eq!(world.cloud.vms().len(), 1);
        assert_eq!(condition(&world.machine("a"), "UpToDate")["status"], up_to_date);
        assert_eq!(choice["current"]["instanceType"] == "m5.large", up_to_date == "True");
        assert!(choice["refused"].is_null(), "{choice}");
        let is_finished = !world.cloud.vms()[0].interfaces[0].source_dest_check;
        assert_eq!(is_finished, up_to_date == "True");
    }
}

#[tokio::test(start_paused = true)]
async fn a_choice_whose_outcome_is_unknown_is_kept_though_a_better_one_has_room_again() {
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.hide_time = Duration::from_secs(220));
    world.cloud.set_capacity(Capacity::none().instance_type("m5.large"));
    let slow = Fault::delay("RunInstances", Duration::from_secs(10));
    world.cloud.inject(slow.containing("m5a.large").after_acting());
    world.add_machine("a", two_types());
    world.until("the launch", |world| !world.cloud.vms().is_empty()).await;
    world.stop();
    assert_eq!(world.machine("a")["status"]["choice"]["current"]["instanceType"], "m5a.large");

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
async fn a_vm_that_dies_at_launch_for_lack_of_room_gives_way_to_the_next_choice() {
    let mut world = World::new().await;
    let code = format!("Server.{NO_ROOM}");
    world.cloud.inject(Fault::kill(&code, &code).containing("m5.large").forever());
    world.add_machine("a", two_types());
    let ready = |world: &World| world.machine("a")["status"]["reason"] == "NodeReady";
    assert!(world.until("a second VM", ready).await < 25);
    let types: Vec<_> = world.cloud.vms().into_iter().map(|vm| vm.instance_type).collect();
    assert_eq!(types, ["m5.large", "m5a.large"]);
    let refused = &world.machine("a")["status"]["choice"]["refused"];
    assert_eq!(refused[0]["reason"], "InsufficientCapacity");
}

#[tokio::test(start_paused = true)]
async fn while_the_vms_of_all_choices_die_at_launch_the_failure_stands_and_the_wait_grows() {
    let mut world = World::new().await;
    world.cloud.configure(|settings| settings.start_time = Duration::from_secs(5));
    let code = format!("Server.{NO_ROOM}");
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
    let choice = world.until_reason("a", "InstanceProfileNotFound").await["choice"].take();
    assert!(choice["current"].is_object() && choice["refused"].is_null(), "{choice}");
    let kept = |world: &World| world.machine("a")["status"]["choice"] == choice;
    world.throughout(60, "the choice is kept", kept).await;

    world.patch(
        "machines",
        "a",
        json!({ "spec": { "choices": { "instanceTypes": ["c6i.large"] } } }),
    );
    world.patch("machines", "a", json!({ "spec": { "vm": { "instanceProfile": null } } }));
    assert_eq!(world.until_reason("a", "NodeReady").await["instanceType"], "c6i.large");
}

#[tokio::test(start_paused = true)]
async fn with_no_room_anywhere_all_machines_say_the_same_and_wait_for_room() {
    let mut world = World::new().await;
    world.cloud.set_capacity(Capacity::none());
    world.add_pool(4, three_zones());
    world.until("all to fail", |world| world.pool()["status"]["failedReplicas"] == 4).await;
    let message = condition(&world.pool(), "MachinesReady")["message"].to_string();
    let all = "m5a.large in us-east-1a, us-east-1b, us-east-1c (InsufficientCapacity)";
    assert!(message.contains("no choice has room") && message.contains(all), "{message}");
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
    // No machine sees another's choice in the cache before it makes its own.
    world.api.lag_watches("machines", Duration::from_secs(2));
    world.add_pool(99, three_zones());
    world.until_pool_is_ready(99).await;
    assert_eq!(vms_by_zone(&world), [33; 3]);

    world.edit_pool(json!({ "replicas": 6 }));
    world.until_pool_is_ready(6).await;
    assert_eq!(vms_by_zone(&world), [2; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_zone_that_had_no_room_is_filled_first_and_a_rollout_ends_even() {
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
    world.edit_template(json!({ "vm": { "tags": { "round": "2" } } }));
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
