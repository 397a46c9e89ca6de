//! Specs that break one of EC2's rules in the mock, and the errors that the driver returns for
//! them.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use vmdriver::{
    Error,
    driver::{Config, Driver},
    testkit::mock::{Cloud, Fault, ready::*},
    v1::{self, *},
};

/// A cloud with these resources and, from an entry `{"settings": ...}`, these settings.
fn account(entries: &Value) -> Cloud {
    let cloud = Cloud::seeded(1);
    for entry in entries.as_array().unwrap() {
        match entry.get("settings") {
            Some(new) => cloud.configure(|it| *it = serde_json::from_value(new.clone()).unwrap()),
            None => cloud.add(serde_json::from_value(entry.clone()).unwrap()),
        }
    }
    cloud
}

/// The ready-made spec with these fields. Each new interface is in the ready-made subnet.
fn spec_with(fields: &Value) -> VmSpec {
    use prost::Message;

    let pool = prost_reflect::DescriptorPool::decode(v1::FILE_DESCRIPTOR_SET).unwrap();
    let message = pool.get_message_by_name("vmdriver.v1.VmSpec").unwrap();
    let fields = prost_reflect::DynamicMessage::deserialize(message, fields).unwrap();
    let mut spec = spec();
    spec.merge(&*fields.encode_to_vec()).unwrap();
    if !spec.network_interfaces.is_empty() {
        (spec.subnet, spec.security_groups) = Default::default();
    }
    for interface in &mut spec.network_interfaces {
        if interface.id.is_empty() && interface.subnet.is_empty() {
            interface.subnet = SUBNET.into();
        }
    }
    spec
}

async fn create(cloud: &Cloud, name: &str, fields: &Value) -> Result<Vm, Error> {
    let tags = [("team".to_owned(), "web".to_owned())].into();
    let request = CreateVmRequest {
        scope: Some(Scope { cluster: "demo".into(), tags, ..Scope::default() }),
        name: name.into(),
        spec: Some(spec_with(fields)),
        wait: true,
        ..CreateVmRequest::default()
    };
    let driver = Driver::new(cloud.sdk_config_in_memory(), Config::default());
    Ok(driver.create(request, Instant::now() + Duration::from_secs(30)).await?.vm.unwrap())
}

/// How `outcome` differs from "Reason field: words of the remedy", if it does.
fn mismatch(outcome: Result<Vm, Error>, expected: &str) -> Option<String> {
    let Err(error) = outcome else { return Some(format!("launched, but expected {expected}")) };
    let (cause, remedy) = expected.split_once(": ").unwrap();
    let found = format!("{} {}", error.reason(), error.field());
    // A refusal made nothing. Only a VM that died at its launch leaves something behind.
    let is_settled = !error.outcome_unknown() || error.metadata("provider_id").is_some();
    (found.trim() != cause || !error.remedy().contains(remedy) || !is_settled)
        .then(|| format!("expected {expected}, but got {error:?}"))
}

/// Each case is an account, a spec and what [`mismatch`] expects.
async fn assert_refused(cases: Value) {
    let mut wrong = Vec::new();
    for case in cases.as_array().unwrap() {
        let outcome = create(&account(&case[0]), "web", &case[1]).await;
        wrong.extend(mismatch(outcome, case[2].as_str().unwrap()));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn ipv6_only() -> Value {
    json!([{"subnet": {"id": SUBNET, "ipv6_only": true}}])
}

#[tokio::test(start_paused = true)]
async fn interfaces() {
    let nics = |nics: Value| json!({"network_interfaces": nics});
    let on = |kind: &str, nics: Value| json!({"instance_type": kind, "network_interfaces": nics});
    let ipv4_only = json!([{"subnet": {"id": SUBNET, "ipv6": false}}]);
    let efa = json!({"interface_type": "efa"});
    let six_groups = json!({"security_groups": vec![SECURITY_GROUP; 5]});
    assert_refused(json!([
        [[], nics(json!([efa])), "UnsupportedConfiguration spec.network_interfaces: supports EFA"],
        [[], on(INSTANCE_TYPE_EFA, json!([efa, efa])), "UnsupportedConfiguration spec.network_interfaces: network_card_index of its own"],
        [[], on(INSTANCE_TYPE_EFA, json!([{"interface_type": "efa-only"}])), "InvalidParameter spec.network_interfaces: Give the first"],
        [[], on(INSTANCE_TYPE_EFA, json!([{}, {"interface_type": "efa-only", "ipv6_address_count": 1}])), "InvalidParameter spec.network_interfaces: no IP addresses"],
        [[], nics(json!([{}, {}, {}, {}])), "UnsupportedConfiguration spec.network_interfaces: List fewer"],
        [[], nics(json!([{}, {"network_card_index": 1}])), "InvalidParameter spec.network_interfaces: Lower network_card_index"],
        [[], nics(json!([{"device_index": 1}, {}])), "InvalidParameter spec.network_interfaces: takes its place in the list"],
        [[], nics(json!([{"public_ip": true}, {}])), "InvalidParameter spec.network_interfaces: or use one interface"],
        [[], nics(json!([{"id": NETWORK_INTERFACE, "public_ip": true}])), "InvalidParameter spec.network_interfaces: Leave public_ip unset"],
        [[], nics(json!([{"id": NETWORK_INTERFACE, "subnet": SUBNET}])), "InvalidParameter spec.network_interfaces: either the id"],
        [[], nics(json!([{}, {"subnet": SUBNET_B}])), "InvalidParameter spec.network_interfaces: subnets of one zone"],
        [[], nics(json!([{"ipv6_address_count": 11}])), "UnsupportedConfiguration spec.network_interfaces: Lower ipv6_address_count"],
        [[], on("m4.large", json!([{"ipv6_prefix_count": 1}])), "UnsupportedConfiguration spec.network_interfaces: Nitro"],
        [[], six_groups, "TooManySecurityGroups spec.security_groups: fewer"],
        [ipv4_only, nics(json!([{"ipv6_address_count": 1}])), "InvalidParameter spec.network_interfaces: Give the subnet an IPv6 block"],
        [ipv4_only, nics(json!([{"primary_ipv6": true}])), "InvalidParameter spec.network_interfaces: Give the subnet an IPv6 block"],
        [ipv4_only, {"private_dns_name": {"aaaa_record": true}}, "InvalidParameter spec.private_dns_name: needs IPv6"],
        [ipv6_only(), nics(json!([{"public_ip": true}])), "InvalidParameter spec.network_interfaces: Leave public_ip unset"],
        [ipv6_only(), {"instance_type": "t2.micro"}, "InvalidParameter spec.subnet: IPv6-only subnet in spec.subnet"],
        [ipv6_only(), {"private_dns_name": {"hostname_type": "ip-name"}}, "InvalidParameter spec.private_dns_name: need IPv4"],
        [ipv6_only(), {"private_dns_name": {"a_record": true}}, "InvalidParameter spec.private_dns_name: need IPv4"],
    ]))
    .await;
}

#[tokio::test(start_paused = true)]
async fn disks() {
    let disk = |disk: Value| json!({"block_devices": [disk]});
    let fix = |remedy: &str| format!("InvalidParameter spec.block_devices: {remedy}");
    let encrypted_image = json!([{"snapshot": {"id": SNAPSHOT, "encrypted": true}}]);
    let old_type = json!({"instance_type": {"name": INSTANCE_TYPE, "ebs_encryption": false}});
    assert_refused(json!([
        [[], disk(json!({"size_gib": 4})), fix("Raise size_gib")],
        [[], disk(json!({"throughput_mibps": 1000})), fix("raise iops or lower throughput_mibps")],
        [[], disk(json!({"iops": 9000})), fix("raise size_gib or lower iops")],
        [[], disk(json!({"volume_type": "gp2", "throughput_mibps": 200})), fix("set volume_type to gp3")],
        [[], disk(json!({"volume_type": "gp2", "iops": 3000})), fix("leave iops unset")],
        [[], disk(json!({"volume_type": "io2"})), fix("Set iops")],
        [[], disk(json!({"volume_type": "st1", "size_gib": 200})), fix("an SSD volume_type")],
        [[], disk(json!({"volume_type": "gp9"})), fix("a volume_type that the zone offers")],
        [[], disk(json!({"kms_key": KMS_KEY, "encrypted": false})), fix("set encrypted to true")],
        [[], disk(json!({"no_device": true})), fix("Make the root device")],
        [[], disk(json!({"device_name": "/dev/sdf"})), fix("Set size_gib or snapshot")],
        [[], disk(json!({"device_name": "/dev/sde1", "size_gib": 9})), fix("from /dev/sdf")],
        [[], disk(json!({"device_name": "/dev/sdf", "virtual_name": "data"})), fix("ephemeral0")],
        [encrypted_image, disk(json!({"encrypted": false})), fix("Leave encrypted unset")],
        [[old_type], disk(json!({"encrypted": true})), "UnsupportedConfiguration spec.block_devices: turn encrypted off"],
        [[old_type], {}, "UnsupportedConfiguration spec.block_devices: turn encrypted off"],
        [[{"image": {"id": IMAGE, "instance_store": true}}], disk(json!({"size_gib": 9})), "UnsupportedConfiguration spec.block_devices: "],
        [[old_type, {"settings": {"default_encryption": true}}], disk(json!({"encrypted": false})), "AccountRestriction spec.instance_type: the account's default"],
        [[{"settings": {"default_encryption": true, "default_key_unusable": true}}], {}, "KmsKeyUnusable spec.block_devices: default EBS key"],
    ]))
    .await;
}

#[tokio::test(start_paused = true)]
async fn placements() {
    let placed = |placement: Value| json!({"placement": placement});
    let fix = |remedy: &str| format!("InvalidParameter spec.placement: {remedy}");
    let dedicated_vpc = json!([{"subnet": {"id": SUBNET, "dedicated": true}}]);
    assert_refused(json!([
        [[], placed(json!({"zone": "use1-az2"})), fix("Leave zone unset")],
        [[], placed(json!({"tenancy": "host"})), "NoSuitableHost spec.placement: Name a Dedicated Host"],
        [[], placed(json!({"tenancy": "dedicated", "host_id": HOST_GROUP})), fix("set tenancy to \"host\"")],
        [[], placed(json!({"affinity": "host"})), fix("set tenancy to \"host\"")],
        [[], placed(json!({"host_id": "h-00000000"})), "ResourceNotFound spec.placement: correct the reference"],
        [[], placed(json!({"host_id": "arn:aws:gone"})), "ResourceNotFound spec.placement: correct the reference"],
        [[], {"subnet": SUBNET_B, "placement": {"host_id": HOST}}, fix("exist in the subnet's zone")],
        [[], placed(json!({"group": "pg-00000000"})), "PlacementGroupNotFound spec.placement: Create"],
        [[], placed(json!({"group": PLACEMENT_GROUP, "partition": 1})), fix("partition strategy")],
        [[], placed(json!({"group": PLACEMENT_GROUP, "tenancy": "dedicated"})), fix("another strategy")],
        [[], {"instance_type": "t3.micro", "placement": {"group": PLACEMENT_GROUP_CLUSTER}}, fix("another strategy")],
        [dedicated_vpc, placed(json!({"group": PLACEMENT_GROUP})), "AccountRestriction: The VPC imposes"],
        [dedicated_vpc, {"instance_type": "t2.micro"}, "InstanceTypeUnsupported spec.instance_type: A VPC with dedicated tenancy"],
    ]))
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_full_placement_group_is_not_a_capacity_error() {
    for (group, members, subnet, expected) in [
        (PLACEMENT_GROUP, 7, SUBNET, "QuotaExceeded spec.placement: holds seven VMs"),
        (PLACEMENT_GROUP_CLUSTER, 1, SUBNET_B, "OperationNotPermitted spec.placement: cannot span"),
    ] {
        let cloud = Cloud::seeded(1);
        for n in 0..members {
            create(&cloud, &format!("m{n}"), &json!({"placement": {"group": group}}))
                .await
                .unwrap();
        }
        let one_more = json!({"subnet": subnet, "placement": {"group": group}});
        assert_eq!(mismatch(create(&cloud, "web", &one_more).await, expected), None);
    }
}

#[tokio::test(start_paused = true)]
async fn markets_and_reservations() {
    let reserved = |reservation: Value| json!({"capacity_reservation": reservation});
    let fix = |remedy: &str| format!("InvalidParameter spec.capacity_reservation: {remedy}");
    let id = CAPACITY_RESERVATION;
    let (target, spot) = (json!({"id": id}), json!({"type": "spot"}));
    assert_refused(json!([
        [[], reserved(json!({"id": id, "preference": "open"})), fix("with no preference")],
        [[], reserved(json!({"id": id, "resource_group_arn": "arn:g"})), fix("one of id and")],
        [[], {"market": spot, "capacity_reservation": target}, fix("exclude each other")],
        [[], {"market": spot, "capacity_reservation": {"preference": "capacity-reservations-only"}}, fix("exclude each other")],
        [[], {"placement": {"host_id": HOST}, "capacity_reservation": target}, fix("exclude each other")],
        [[], {"market": {"type": "capacity-block"}}, fix("Name in spec.capacity_reservation")],
        [[{"capacity_reservation": {"id": id, "zone": "b"}}], reserved(target.clone()), fix("for this instance type, zone")],
        [[{"capacity_reservation": {"id": id, "instance_type": "c5.large"}}], reserved(target.clone()), fix("for this instance type, zone")],
        [[{"capacity_reservation": {"id": id, "market": "capacity-block"}}], reserved(target.clone()), "InvalidParameter spec.market: capacity-block"],
        [[], {"market": spot, "placement": {"host_id": HOST}}, "InvalidParameter spec.market: use on-demand"],
        [[], {"market": {"type": "spot", "max_price": "0.0001"}}, "InvalidParameter spec.market: US dollars"],
    ]))
    .await;
}

#[tokio::test(start_paused = true)]
async fn options_images_and_policies() {
    let cpu = |kind: &str, cpu: Value| json!({"instance_type": kind, "cpu_options": cpu});
    let cores =
        |cores: u32, threads: u32| json!({"core_count": cores, "threads_per_core": threads});
    let enforced = json!([{"settings": {"enforce_imdsv2": true}}]);
    let policy = |key: &str| json!([{"tag_policy": {"key": key, "values": ["approved"]}}]);
    assert_refused(json!([
        [[], cpu("m5.large", json!({"core_count": 1})), "InvalidParameter spec.cpu_options: Set both"],
        [[], cpu("m5.large", cores(2, 1)), "InvalidParameter spec.cpu_options: that the instance type allows"],
        [[], cpu("t2.micro", cores(1, 1)), "UnsupportedConfiguration spec.cpu_options: Drop the option"],
        [[], cpu("m5.large", json!({"amd_sev_snp": true})), "UnsupportedConfiguration spec.cpu_options: Drop the option"],
        [[], cpu("m5.large", json!({"nested_virtualization": true})), "UnsupportedConfiguration spec.cpu_options: Drop the option"],
        [[], {"instance_type": "t2.micro", "ebs_optimized": true}, "UnsupportedConfiguration spec.instance_type: spec.ebs_optimized"],
        [[], {"metadata_options": {"hop_limit": 65}}, "InvalidParameter spec.metadata_options: from 1 to 64"],
        [enforced, {"defaults": "ec2"}, "AccountRestriction spec.metadata_options: Set tokens_required"],
        [enforced, {"metadata_options": {"tokens_required": false}}, "AccountRestriction spec.metadata_options: Set tokens_required"],
        [[{"image": {"id": IMAGE, "allowed": false}}], {}, "ImageNotFound spec.image: Allowed AMIs"],
        [[{"image": {"id": IMAGE, "ena": false}}], {}, "ImageIncompatible spec.image: drivers"],
        [[{"image": {"id": IMAGE, "boot_mode": "uefi"}}], {"instance_type": "t2.micro"}, "ImageIncompatible spec.image: boot mode"],
        [policy("cost"), {"tags": {"cost": "1"}}, "AccountRestriction spec.tags: tag in spec.tags"],
        [policy("team"), {"tags": {"teams": "1"}}, "AccountRestriction scope.tags: tag in scope.tags"],
        [policy("Name"), {"tags": {"cost": "1"}}, "DriverValueRefused: not the spec"],
    ]))
    .await;
}

#[tokio::test(start_paused = true)]
async fn what_ec2_accepts_launches() {
    let settings = |settings: Value| json!([{"settings": settings}]);
    let id = CAPACITY_RESERVATION;
    let cases = json!([
        [settings(json!({"default_metadata_tags": true})), {}],
        [settings(json!({"enforce_imdsv2": true, "default_imdsv2": true})), {"defaults": "ec2"}],
        [settings(json!({"enforce_imdsv2": true})), {}],
        [[{"settings": {"enforce_imdsv2": true}}, {"image": {"id": IMAGE, "imdsv2": true}}], {"defaults": "ec2"}],
        [settings(json!({"default_encryption": true})), {"block_devices": [{"encrypted": false}]}],
        [settings(json!({"default_encryption": true, "default_key_unusable": true})), {"block_devices": [{"encrypted": true, "kms_key": KMS_KEY}]}],
        [[{"subnet": {"id": SUBNET, "dedicated": true}}], {"placement": {"tenancy": "default"}}],
        [[{"subnet": {"id": SUBNET, "ipv6": false}}], {"private_dns_name": {"hostname_type": "resource-name"}}],
        [[], {"network_interfaces": [{"ipv6_address_count": 1, "ipv6_prefix_count": 1}]}],
        [[], {"network_interfaces": [{"public_ip": false}, {}]}],
        [[], {"placement": {"zone": ZONE_ID, "group": PLACEMENT_GROUP_SHORT_ID}}],
        [[], {"placement": {"host_id": HOST_GROUP}}],
        [[{"host": {"id": HOST, "auto_placement": true}}], {"placement": {"tenancy": "host"}}],
        [[], {"capacity_reservation": {"id": id, "preference": "capacity-reservations-only"}}],
        [[], {"instance_type": "m6a.large", "cpu_options": {"amd_sev_snp": true}}],
    ]);
    for case in cases.as_array().unwrap() {
        let outcome = create(&account(&case[0]), "web", &case[1]).await;
        assert_eq!(outcome.map(|vm| vm.state()), Ok(VmState::Running), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_subnets_defaults_show_in_the_vm() {
    let kinds = |vm: &Vm| Vec::from_iter(vm.addresses.iter().map(|it| it.r#type.clone()));
    let vm = create(&account(&ipv6_only()), "web", &json!({})).await.unwrap();
    assert_eq!(vm.node_name, format!("{}.ec2.internal", vm.instance_id));
    assert_eq!(kinds(&vm), ["InternalIP", "InternalDNS"]);
    assert!(vm.addresses[0].address.starts_with("2001:db8:"), "{vm:?}");

    let public =
        json!([{"subnet": {"id": SUBNET, "assigns_public_ip": true, "resource_names": true}}]);
    let vm = create(&account(&public), "web", &json!({})).await.unwrap();
    assert!(vm.node_name.starts_with(&vm.instance_id), "{vm:?}");
    assert!(kinds(&vm).contains(&"ExternalIP".to_owned()), "{vm:?}");
}

/// No report shows EC2 refusing these, so the answers are scripted.
#[tokio::test(start_paused = true)]
async fn a_value_that_the_driver_added_is_not_blamed_on_the_spec() {
    let ours = "DriverValueRefused: not the spec";
    let pattern = "is not a valid tag key. Tag keys must match pattern";
    let data_disk = json!({"block_devices": [{"device_name": "/dev/sdf", "size_gib": 9}]});
    let cases = json!([
        [format!("'kubernetes.io/cluster/demo' {pattern}"), {}, "DriverValueRefused: out of instance metadata"],
        [format!("'a b' {pattern}"), {"tags": {"a b": ""}}, "DriverValueRefused: out of instance metadata"],
        ["The tag key 'vmdriver:spec' is invalid", {"tags": {"a": ""}}, ours],
        ["'volume' is not a valid taggable resource type for this operation.", {"tags": {"a": ""}}, ours],
        ["Invalid value 'disabled' for InstanceMetadataTags.", {}, ours],
        ["Invalid value 'true' for DeleteOnTermination.", {}, ours],
        ["Invalid value 'false' for Ebs.DeleteOnTermination of a volume.", {"block_devices": [{"delete_on_termination": false}]}, "InvalidParameter spec.block_devices: spec.block_devices"],
        ["Not supported when instanceInterruptionBehavior is set to 'terminate'.", {"market": {"type": "spot"}}, ours],
        ["Device index 2 exceeds the limit for the network card.", {"network_interfaces": [{}, {}, {}]}, "DriverValueRefused: a device_index on each"],
        ["Invalid device name /dev/sdb1", {"image": IMAGE_KEEPS_ROOT}, "ImageUnusable spec.image: that the image maps"],
        ["Invalid device name /dev/sdb1", data_disk, "ImageUnusable spec.image: that the image maps"],
        ["Invalid device name /dev/sdf", data_disk, "InvalidParameter spec.block_devices: device_name"],
    ]);
    for case in cases.as_array().unwrap() {
        let (cloud, text) = (Cloud::seeded(1), case[0].as_str().unwrap());
        cloud.inject(Fault::error("RunInstances", 400, "InvalidParameterValue", text));
        let outcome = create(&cloud, "web", &case[1]).await;
        assert_eq!(mismatch(outcome, case[2].as_str().unwrap()), None);
    }
}
