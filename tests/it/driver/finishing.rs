//! The steps after a launch: the source and destination check, and IPv6 prefixes.

use tokio::time::sleep;
use vmdriver::testkit::mock::{Fault, VmChange};

use super::*;

const ASSIGN: &str = "AssignIpv6Addresses";

fn interface() -> NetworkInterface {
    NetworkInterface { subnet: ready::SUBNET.into(), ..Default::default() }
}

fn with_interfaces(name: &str, interfaces: Vec<NetworkInterface>) -> CreateVmRequest {
    create_with(name, |spec| {
        (spec.subnet, spec.security_groups) = Default::default();
        spec.network_interfaces = interfaces;
    })
}

pub fn dual_stack(name: &str, prefixes: u32) -> CreateVmRequest {
    let (ipv6_address_count, ipv6_prefix_count) = (Some(1), Some(prefixes));
    with_interfaces(
        name,
        vec![NetworkInterface { ipv6_address_count, ipv6_prefix_count, ..interface() }],
    )
}

/// The prefixes that each interface of the first VM has in the mock.
fn prefixes(rig: &Rig) -> Vec<Vec<String>> {
    rig.cloud.vms().remove(0).interfaces.into_iter().map(|it| it.ipv6_prefixes).collect()
}

#[tokio::test(start_paused = true)]
async fn each_interface_gets_the_prefixes_that_it_asks_for_at_the_launch_or_after() {
    let rig = Rig::new();
    let asking = |device, addresses, prefixes| NetworkInterface {
        device_index: Some(device),
        ipv6_address_count: addresses,
        ipv6_prefix_count: Some(prefixes),
        ..interface()
    };
    let request = with_interfaces(
        "web",
        vec![asking(2, Some(1), 3), asking(0, None, 1), asking(1, Some(1), 0)],
    );
    let vm = rig.create(request.clone()).await.unwrap();
    rig.create(request).await.unwrap();

    let real = rig.cloud.vms().remove(0).interfaces;
    let mut counts: Vec<_> =
        real.iter().map(|it| (it.device_index, it.ipv6_prefixes.len())).collect();
    counts.sort();
    assert_eq!((counts, rig.cloud.count(ASSIGN)), (vec![(0, 1), (1, 0), (2, 3)], 3));
    assert_eq!(vm.ipv6_prefixes, rig.get("web", "").await.unwrap().ipv6_prefixes);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_adds_no_second_prefix_while_look_ups_lag() {
    let rig = Rig::new();
    rig.cloud.configure(|settings| settings.stale_time = secs(60));
    rig.cloud.inject(Fault::disconnect(ASSIGN).after_acting());
    for driver in [&rig, &Rig::on(&rig.cloud)] {
        let error = driver.create(dual_stack("web", 1)).await.unwrap_err();
        assert_eq!((error.reason(), error.outcome_unknown()), ("VmNotVisible", true));
        assert!(error.metadata("provider_id").is_some() && error.metadata("node_name").is_some());
    }
    sleep(secs(60)).await;
    let vm = rig.create(dual_stack("web", 1)).await.unwrap();
    assert_eq!((vm.ipv6_prefixes.len(), prefixes(&rig)), (1, vec![vm.ipv6_prefixes]));
}

#[tokio::test(start_paused = true)]
async fn two_drivers_at_once_assign_each_prefix_once() {
    let rig = Rig::new();
    rig.cloud.configure(|settings| settings.latency = Duration::from_millis(50));
    let other = Rig::on(&rig.cloud);
    let (one, two) =
        tokio::try_join!(rig.create(dual_stack("web", 2)), other.create(dual_stack("web", 2)))
            .unwrap();
    assert_eq!((one.ipv6_prefixes.len(), &one.ipv6_prefixes), (2, &two.ipv6_prefixes));
    assert_eq!(prefixes(&rig), [one.ipv6_prefixes]);
}

#[tokio::test(start_paused = true)]
async fn a_prefix_that_another_interface_has_is_passed_over() {
    for holder_shows in [true, false] {
        let rig = Rig::new();
        let holder = rig.seed(1).remove(0);
        rig.cloud.inject(Fault::error(ASSIGN, 403, "UnauthorizedOperation", "no"));
        assert_eq!(reason(rig.create(dual_stack("web", 1)).await), "AccessDenied");
        let asked = rig.cloud.calls().pop().unwrap().parameters["Ipv6Prefix.1"].clone();

        let ec2 = aws_sdk_ec2::Client::new(&rig.cloud.sdk_config_in_memory());
        let theirs = rig.cloud.vm(&holder).unwrap().interfaces.remove(0).id;
        ec2.assign_ipv6_addresses()
            .network_interface_id(theirs)
            .ipv6_prefixes(&asked)
            .send()
            .await
            .unwrap();
        if !holder_shows {
            rig.cloud.change_vm(&holder, vmdriver::testkit::mock::VmChange::Hide(secs(3600)));
            assert_eq!(reason(rig.create(dual_stack("web", 1)).await), "VmNotVisible");
            sleep(WINDOW).await;
        }
        let vm = rig.create(dual_stack("web", 1)).await.unwrap();
        assert!(matches!(&vm.ipv6_prefixes[..], [own] if *own != asked), "{vm:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_another_program_launched_is_finished_by_its_id() {
    for ipv6_address_count in [Some(1), None] {
        let rig = Rig::new();
        let provider_id = rig.seed(1).remove(0);
        let nic =
            NetworkInterface { ipv6_address_count, ipv6_prefix_count: Some(1), ..interface() };
        let request = with_interfaces("vm-0", vec![nic]);
        assert_eq!(rig.create(request.clone()).await.unwrap().ipv6_prefixes, [""; 0]);
        let vm = rig.create(CreateVmRequest { provider_id, ..request }).await.unwrap();
        assert_eq!((vm.ipv6_prefixes.len(), prefixes(&rig)), (1, vec![vm.ipv6_prefixes]));
    }
}

#[tokio::test(start_paused = true)]
async fn prefixes_that_the_type_cannot_take_are_named_by_create_and_by_validate() {
    for (instance_type, count) in [("t3.micro", 2), ("t2.micro", 1)] {
        let rig = Rig::new();
        let mut request = dual_stack("web", count);
        request.spec.as_mut().unwrap().instance_type = instance_type.into();
        let validate =
            ValidateVmRequest { scope: scope(), name: "web".into(), spec: request.spec.clone() };
        let report = rig.driver.validate(validate, soon()).await.unwrap();
        let error = rig.create(request).await.unwrap_err();

        let field = "spec.network_interfaces[0].ipv6_prefix_count";
        let named: Vec<_> =
            report.problems.iter().chain(&report.unchecked).map(|it| &it.field).collect();
        assert_eq!(named, [field, field], "a problem, and the right that no dry run shows");
        assert_eq!((error.code(), error.field()), (ErrorCode::InvalidParameter, field), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_source_check_of_an_efa_is_neither_changed_nor_counted() {
    for (types, changes, shown) in [
        (&["efa"][..], 0, None),
        (&["interface", "efa"], 1, Some(false)),
        (&["interface", "efa-only"], 1, Some(false)),
    ] {
        let rig = Rig::new();
        let of_type =
            |kind: &&str| NetworkInterface { interface_type: (*kind).into(), ..interface() };
        let mut request = with_interfaces("web", types.iter().map(of_type).collect());
        let spec = request.spec.as_mut().unwrap();
        (spec.instance_type, spec.source_dest_check) =
            (ready::INSTANCE_TYPE_EFA.into(), Some(false));

        assert_eq!(rig.create(request).await.unwrap().source_dest_check, shown, "{types:?}");
        assert_eq!(rig.get("web", "").await.unwrap().source_dest_check, shown, "{types:?}");
        assert_eq!(rig.cloud.count("ModifyNetworkInterfaceAttribute"), changes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_create_leaves_a_network_plugins_interface_alone() {
    let rig = Rig::new();
    let request = create_with("web", |spec| spec.source_dest_check = Some(false));
    let id = rig.create(request.clone()).await.unwrap().instance_id;
    rig.cloud.change_vm(&id, VmChange::AttachInterface);
    rig.create(request).await.unwrap();
    let interfaces = rig.cloud.vms().remove(0).interfaces;
    assert_eq!(Vec::from_iter(interfaces.iter().map(|it| it.source_dest_check)), [false, true]);
}
