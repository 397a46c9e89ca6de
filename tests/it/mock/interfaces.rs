//! IPv6 addresses and prefixes, and changes to an interface after its launch.

use aws_sdk_ec2::types::{
    AttributeBooleanValue, InstanceNetworkInterfaceSpecification as Interface,
    builders::InstanceNetworkInterfaceSpecificationBuilder as Builder,
};
use tokio::time::sleep;
use vmdriver::testkit::mock::{Fault, Resource, Subnet, VmChange};

use super::*;

fn interface() -> Builder {
    Interface::builder().device_index(0).subnet_id(ready::SUBNET)
}

fn with(ec2: &Client, interface: Builder) -> Launch {
    launch(ec2).set_subnet_id(None).network_interfaces(interface.build())
}

/// The ids of a new VM and of its primary interface.
async fn ids(cloud: &Cloud, launch: Launch) -> (String, String) {
    let vm = cloud.vm(&launched(launch).await).unwrap();
    (vm.id, vm.interfaces[0].id.clone())
}

/// The interface's number of prefixes, by DescribeNetworkInterfaces.
async fn prefixes(ec2: &Client, id: &str) -> Result<usize, String> {
    match ec2.describe_network_interfaces().network_interface_ids(id).send().await {
        Ok(reply) => Ok(reply.network_interfaces()[0].ipv6_prefixes().len()),
        Err(error) => Err(error.code().unwrap().to_owned()),
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_takes_ipv6_addresses_or_prefixes_but_not_both() {
    let (cloud, ec2) = setup();
    let both = interface().ipv6_address_count(1).ipv6_prefix_count(1);
    assert_eq!(refusal(with(&ec2, both.clone()).send().await), "400 InvalidParameterValue");
    launched(with(&ec2, both.clone().ipv6_address_count(0))).await;
    launched(with(&ec2, both.ipv6_prefix_count(0))).await;
    let counts = cloud.vms().into_iter().map(|mut vm| vm.interfaces.remove(0));
    let counts: Vec<_> =
        counts.map(|it| (it.ipv6_addresses.len(), it.ipv6_prefixes.len())).collect();
    assert_eq!(counts, [(0, 1), (1, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_by_count_adds_a_prefix_and_one_by_name_does_not() {
    let (cloud, ec2) = setup();
    let (_, id) = ids(&cloud, launch(&ec2)).await;
    let assign = || ec2.assign_ipv6_addresses().network_interface_id(&id);
    cloud.inject(Fault::disconnect("AssignIpv6Addresses").after_acting());
    assign().ipv6_prefix_count(1).send().await.unwrap_err();
    let second = assign().ipv6_prefix_count(1).send().await.unwrap().assigned_ipv6_prefixes;
    assert_eq!(prefixes(&ec2, &id).await, Ok(2));

    let named = || assign().ipv6_prefixes("2001:db8:0:0:abcd:0:0:0/80").send();
    assert_eq!(named().await.unwrap().assigned_ipv6_prefixes(), ["2001:db8:0:0:abcd::/80"]);
    assert_eq!(refusal(named().await), "400 InvalidIPAddress.InUse");
    assert_eq!(prefixes(&ec2, &id).await, Ok(3));

    let unassign = || {
        let request = ec2.unassign_ipv6_addresses().network_interface_id(&id);
        request.set_ipv6_prefixes(second.clone()).send()
    };
    assert_eq!(unassign().await.unwrap().unassigned_ipv6_prefixes, second);
    assert_eq!(refusal(unassign().await), "400 InvalidParameterValue");
    assert_eq!(prefixes(&ec2, &id).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn an_assignment_has_limits() {
    let (cloud, ec2) = setup();
    let (vm, id) = ids(&cloud, with(&ec2, interface().ipv6_address_count(1))).await;
    let (_, on_xen) = ids(&cloud, launch(&ec2).instance_type("m4.large".into())).await;
    let assign = || ec2.assign_ipv6_addresses().network_interface_id(&id);
    let address = cloud.vm(&vm).unwrap().interfaces[0].ipv6_addresses[0].clone();
    for (request, code) in [
        (assign(), "InvalidParameterValue"),
        (assign().ipv6_address_count(1).ipv6_prefix_count(1), "InvalidParameterValue"),
        (assign().ipv6_prefixes("2001:db8:0:1:1::/80"), "InvalidParameterValue"),
        (assign().ipv6_prefixes("2001:db8:0:0:1::/96"), "InvalidParameterValue"),
        (assign().ipv6_addresses(address), "InvalidIPAddress.InUse"),
        (assign().ipv6_prefix_count(10), "PrivateIpAddressLimitExceeded"),
        (assign().ipv6_prefix_count(1).network_interface_id(on_xen), "UnsupportedOperation"),
    ] {
        assert_eq!(refusal(request.send().await), format!("400 {code}"));
    }
    let dry_run = assign().ipv6_prefix_count(1).customize().mutate_request(|request| {
        let uri = format!("{}?DryRun=true", request.uri());
        request.set_uri(uri).unwrap();
    });
    assert_eq!(refusal(dry_run.send().await), "400 UnknownParameter");
    assign().ipv6_prefix_count(9).send().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_subnets_prefixes_run_out_and_come_back() {
    let (cloud, ec2) = setup();
    cloud.add(Resource::Subnet(Subnet { ipv6_prefixes: 1, ..Subnet::new(ready::SUBNET) }));
    let go = || with(&ec2, interface().ipv6_prefix_count(1));
    let holder = launched(go()).await;
    assert_eq!(refusal(go().send().await), "400 InsufficientCidrBlocks");
    let (_, id) = ids(&cloud, launch(&ec2)).await;
    let assign = || ec2.assign_ipv6_addresses().network_interface_id(&id).ipv6_prefix_count(1);
    assert_eq!(refusal(assign().send().await), "400 InsufficientCidrBlocks");
    cloud.change_vm(&holder, VmChange::Terminate);
    sleep(2 * SECOND).await;
    assign().send().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_new_interface_and_a_change_to_it_show_late() {
    let (cloud, ec2) = setup();
    cloud.configure(|it| (it.hide_time, it.stale_time) = (10 * SECOND, 5 * SECOND));
    let (vm, id) = ids(&cloud, launch(&ec2)).await;
    let assign = || ec2.assign_ipv6_addresses().network_interface_id(&id).ipv6_prefix_count(1);
    let not_found = "InvalidNetworkInterfaceID.NotFound";
    assert_eq!(refusal(assign().send().await), format!("400 {not_found}"));
    assert_eq!(prefixes(&ec2, &id).await, Err(not_found.to_owned()));

    sleep(10 * SECOND).await;
    assign().send().await.unwrap();
    for expected in [0, 1] {
        assert_eq!(prefixes(&ec2, &id).await, Ok(expected));
        let described = describe(&ec2, &vm).await.unwrap();
        assert_eq!(described.network_interfaces()[0].ipv6_prefixes().len(), expected);
        sleep(5 * SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_efa_keeps_its_source_check() {
    let (cloud, ec2) = setup();
    let on_card = |card, kind: &str| {
        let interface = interface().subnet_id(ready::SUBNET_B).interface_type(kind);
        interface.network_card_index(card).device_index(card.min(1))
    };
    let launch = with(&ec2, on_card(0, "efa"))
        .instance_type(ready::INSTANCE_TYPE_ZONE_B.into())
        .network_interfaces(on_card(1, "efa-only").build())
        .network_interfaces(on_card(2, "interface").build());
    let vm = launched(launch).await;
    let mut changed = Vec::new();
    for interface in cloud.vm(&vm).unwrap().interfaces {
        let off = AttributeBooleanValue::builder().value(false).build();
        let request = ec2.modify_network_interface_attribute().network_interface_id(interface.id);
        changed.push(request.source_dest_check(off).send().await.is_ok());
    }
    assert_eq!(changed, [false, false, true]);
    let checks = cloud.vm(&vm).unwrap().interfaces.into_iter().map(|it| it.source_dest_check);
    assert_eq!(Vec::from_iter(checks), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn changes_to_interfaces_have_buckets_of_a_hundred() {
    let (cloud, ec2) = setup();
    cloud.configure(|settings| settings.rate_limit_speed = 1.0);
    for pause in [Duration::ZERO, SECOND] {
        sleep(pause).await;
        for _ in 0..101 {
            let _ = ec2.assign_ipv6_addresses().send().await;
            let _ = ec2.modify_network_interface_attribute().send().await;
        }
    }
    for action in ["AssignIpv6Addresses", "ModifyNetworkInterfaceAttribute"] {
        assert_eq!(cloud.counts()[action]["RequestLimitExceeded"], 202 - 100 - 5, "{action}");
    }
}
