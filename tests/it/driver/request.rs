//! What a spec becomes on the wire, and what comes back as a Vm.

use vmdriver::testkit::mock::{Fault, Resource, Subnet};

use super::*;

fn minimal() -> CreateVmRequest {
    create_with("web-1", |spec| (spec.instance_profile, spec.security_groups) = Default::default())
}

/// The parameters of the launch, other than its tags.
async fn sent(request: CreateVmRequest) -> Vec<String> {
    let rig = Rig::new();
    rig.cloud.inject(Fault::error("RunInstances", 400, "Unsupported", "read and refused"));
    rig.create(request).await.unwrap_err();
    let launch = rig.cloud.calls().into_iter().find(|call| call.action == "RunInstances").unwrap();
    let plain = |key: &str| {
        !(key.contains(".Tag.") || ["Action", "Version", "ClientToken", "UserData"].contains(&key))
    };
    launch
        .parameters
        .iter()
        .filter(|(key, _)| plain(key))
        .map(|(key, value)| format!("{key}={value}"))
        .collect()
}

#[track_caller]
fn assert_sent(mut sent: Vec<String>, expected: &str) {
    let mut expected: Vec<_> = expected.split_whitespace().collect();
    expected.sort();
    sent.sort();
    assert_eq!(sent, expected);
}

/// These were worked out apart from the driver, from testdata/formats/README.md.
/// They must never change.
#[tokio::test(start_paused = true)]
async fn tokens_and_tags_are_a_stored_format() {
    let rig = Rig::new();
    rig.create(minimal()).await.unwrap();
    let hash = "394c28418fec635a93c3d8372a8d73ba";
    let vm = rig.cloud.vms().remove(0);
    assert_eq!(vm.token, format!("{hash}-0"));
    let cluster = ("kubernetes.io/cluster/demo", "owned");
    assert_eq!(
        vm.tags,
        tags(&[("Name", "web-1"), cluster, ("vmdriver:spec", hash), ("vmdriver:launch", "0")])
    );

    rig.delete(delete("web-1")).await.unwrap();
    rig.create(minimal()).await.unwrap();
    assert_eq!(rig.cloud.vms()[1].token, format!("{hash}-1"));

    let rig = Rig::new();
    let rich = create_with("web-1", |spec| {
        spec.instance_profile.clear();
        spec.user_data = b"\xff#!".into();
        spec.tags = tags(&[("b", "é"), ("a", "1")]);
        spec.block_devices = vec![BlockDevice { size_gib: Some(20), ..Default::default() }];
        spec.metadata_options =
            Some(MetadataOptions { tokens_required: Some(true), ..Default::default() });
        spec.monitoring = Some(false);
    });
    rig.create(CreateVmRequest { scope: tagged_scope(&[("role", "")]), uid: "u-1".into(), ..rich })
        .await
        .unwrap();
    assert_eq!(rig.cloud.vms()[0].token, "34d6f99f1e3a9b9540ab7df0e40f61de-0");
}

#[tokio::test(start_paused = true)]
async fn an_empty_message_is_the_same_launch_as_an_unset_one() {
    let rig = Rig::new();
    rig.cloud.configure(|settings| settings.hide_time = secs(60));
    let empty = create_with("web", |spec| {
        (spec.market, spec.placement) = (Some(Default::default()), Some(Default::default()));
        (spec.cpu_options, spec.capacity_reservation) =
            (Some(Default::default()), Some(Default::default()));
    });
    let first = rig.create(create("web")).await.unwrap();
    assert_eq!(Rig::on(&rig.cloud).create(empty).await.unwrap().instance_id, first.instance_id);
}

#[tokio::test(start_paused = true)]
async fn what_is_unset_and_has_no_default_is_left_out() {
    let expected = "ImageId=ami-0123456789abcdef0 InstanceType=m5.large MinCount=1 MaxCount=1
        NetworkInterface.1.SubnetId=subnet-0123456789abcdef0 NetworkInterface.1.DeviceIndex=0
        MetadataOptions.InstanceMetadataTags=disabled MetadataOptions.HttpTokens=required
        MetadataOptions.HttpPutResponseHopLimit=1 BlockDeviceMapping.1.DeviceName=/dev/xvda
        BlockDeviceMapping.1.Ebs.Encrypted=true BlockDeviceMapping.1.Ebs.VolumeSize=8
        BlockDeviceMapping.1.Ebs.DeleteOnTermination=true
        NetworkInterface.1.DeleteOnTermination=true TagSpecification.1.ResourceType=instance
        TagSpecification.2.ResourceType=volume TagSpecification.3.ResourceType=network-interface";
    assert_sent(sent(minimal()).await, expected);
}

#[tokio::test(start_paused = true)]
async fn every_field_reaches_ec2() {
    // No `..Default::default()` on the first of each message: a new field has to be added here.
    let root = BlockDevice {
        device_name: String::new(),
        size_gib: Some(20),
        volume_type: "gp3".into(),
        iops: Some(4000),
        throughput_mibps: Some(250),
        encrypted: Some(true),
        kms_key: "alias/k".into(),
        snapshot: "snap-1".into(),
        delete_on_termination: Some(false),
        virtual_name: String::new(),
        no_device: false,
    };
    let store = BlockDevice {
        device_name: "/dev/sdb".into(),
        virtual_name: "ephemeral0".into(),
        ..Default::default()
    };
    let left_out =
        BlockDevice { device_name: "/dev/sdc".into(), no_device: true, ..Default::default() };
    let new = NetworkInterface {
        subnet: "subnet-1".into(),
        security_groups: vec!["sg-1".into()],
        public_ip: Some(false),
        ipv6_address_count: Some(1),
        ipv6_prefix_count: Some(2),
        primary_ipv6: Some(true),
        interface_type: "efa".into(),
        network_card_index: Some(3),
        device_index: Some(4),
        description: "a&b=c".into(),
        delete_on_termination: Some(false),
        id: String::new(),
    };
    let spec = VmSpec {
        image: ready::IMAGE.into(),
        instance_type: "z99.future".into(),
        instance_profile: "arn:aws:iam::1:instance-profile/p".into(),
        subnet: String::new(),
        security_groups: vec![],
        network_interfaces: vec![
            new,
            NetworkInterface { id: "eni-1".into(), ..Default::default() },
        ],
        key_name: "admin".into(),
        user_data: vec![],
        tags: tags(&[]),
        block_devices: vec![root, store, left_out],
        market: Some(Market { r#type: "spot".into(), max_price: "0.5".into() }),
        capacity_reservation: Some(CapacityReservation {
            preference: "open".into(),
            id: "cr-1".into(),
            resource_group_arn: "arn:g".into(),
        }),
        placement: Some(Placement {
            zone: "us-east-1a".into(),
            group: "pg-workers".into(),
            partition: Some(2),
            tenancy: "host".into(),
            host_id: "h-1".into(),
            affinity: "host".into(),
        }),
        cpu_options: Some(CpuOptions {
            core_count: Some(2),
            threads_per_core: Some(1),
            amd_sev_snp: Some(true),
            nested_virtualization: Some(false),
        }),
        metadata_options: Some(MetadataOptions {
            endpoint_enabled: Some(true),
            tokens_required: Some(true),
            hop_limit: Some(2),
            ipv6_enabled: Some(false),
        }),
        ebs_optimized: Some(true),
        monitoring: Some(false),
        source_dest_check: None,
        defaults: String::new(),
        private_dns_name: Some(PrivateDnsName {
            hostname_type: "resource-name".into(),
            a_record: Some(true),
            aaaa_record: Some(false),
        }),
    };
    let expected = include_str!("every_field.txt");
    assert_sent(sent(CreateVmRequest { spec: Some(spec), ..create("web") }).await, expected);
}

#[tokio::test(start_paused = true)]
async fn prefixes_are_left_out_of_a_launch_that_asks_for_ipv6_addresses() {
    for (addresses, in_launch) in [(None, true), (Some(0), true), (Some(1), false)] {
        let request = create_with("web", |spec| {
            spec.security_groups.clear();
            spec.network_interfaces = vec![NetworkInterface {
                subnet: std::mem::take(&mut spec.subnet),
                ipv6_address_count: addresses,
                ipv6_prefix_count: Some(2),
                ..Default::default()
            }];
        });
        let prefixes = "NetworkInterface.1.Ipv6PrefixCount=2".to_owned();
        assert_eq!(sent(request).await.contains(&prefixes), in_launch, "{addresses:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_placement_is_sent_by_the_form_of_its_values() {
    let group = |group: &str| Placement { group: group.into(), ..Default::default() };
    let zone = |zone: &str| Placement { zone: zone.into(), ..Default::default() };
    let host = |host: &str| Placement { host_id: host.into(), ..Default::default() };
    for (placement, expected) in [
        (group("pg-01234567"), "GroupId=pg-01234567"),
        (group("pg-0123456789abcdef0"), "GroupId=pg-0123456789abcdef0"),
        (group("pg-012345678"), "GroupName=pg-012345678"),
        (group("pg-frontend"), "GroupName=pg-frontend"),
        (zone("use1-az1"), "AvailabilityZoneId=use1-az1"),
        (zone("usw2-lax1-az2"), "AvailabilityZoneId=usw2-lax1-az2"),
        (zone("use1-wl1-bos-wlz1"), "AvailabilityZoneId=use1-wl1-bos-wlz1"),
        (zone("us-west-2-lax-1a"), "AvailabilityZone=us-west-2-lax-1a"),
        (zone("us-east-1-wl1-bos-wlz-1"), "AvailabilityZone=us-east-1-wl1-bos-wlz-1"),
        (host("h-1"), "HostId=h-1"),
        (host("arn:aws-cn:g"), "HostResourceGroupArn=arn:aws-cn:g"),
    ] {
        let sent = sent(create_with("web", |spec| spec.placement = Some(placement))).await;
        let placed: Vec<_> = sent.iter().filter_map(|it| it.strip_prefix("Placement.")).collect();
        assert_eq!(placed, [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_vm_has_every_field() {
    let rig = Rig::new();
    rig.cloud.add(Resource::Subnet(Subnet { assigns_ipv6: true, ..Subnet::new(ready::SUBNET) }));
    let request = create_with("web", |spec| {
        spec.network_interfaces = vec![NetworkInterface {
            subnet: std::mem::take(&mut spec.subnet),
            security_groups: std::mem::take(&mut spec.security_groups),
            public_ip: Some(true),
            ipv6_prefix_count: Some(1),
            ..Default::default()
        }];
        spec.market = Some(Market { r#type: "spot".into(), ..Default::default() });
        spec.source_dest_check = Some(false);
    });
    let vm = rig.create(CreateVmRequest { wait: true, ..request }).await.unwrap();
    assert_eq!(vm, rig.get("web", "").await.unwrap());

    let real = rig.cloud.vms().remove(0);
    assert_eq!(vm.provider_id, format!("aws:///us-east-1a/{}", real.id));
    assert_eq!([&vm.name, &vm.zone, &vm.market], ["web", "us-east-1a", "spot"]);
    assert_eq!([&vm.image, &vm.instance_type], [ready::IMAGE, ready::INSTANCE_TYPE]);
    assert_eq!(
        (vm.state(), vm.source_dest_check, &vm.failure),
        (VmState::Running, Some(false), &None)
    );
    let kinds: Vec<_> = vm.addresses.iter().map(|address| &address.r#type).collect();
    assert_eq!(kinds, ["InternalIP", "InternalIP", "ExternalIP", "InternalDNS", "ExternalDNS"]);
    assert_eq!(vm.node_name, vm.addresses[3].address);
    assert_eq!((vm.volume_ids.len(), vm.ipv6_prefixes.len()), (1, 1));
    assert_eq!(vm.launch_time.unwrap().seconds, real.launch_time.as_second());
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_the_image_would_keep_goes_with_the_vm() {
    let rig = Rig::new();
    rig.create(create_with("web", |spec| spec.image = ready::IMAGE_KEEPS_ROOT.into()))
        .await
        .unwrap();
    rig.delete(DeleteVmRequest { wait: true, ..delete("web") }).await.unwrap();
    assert_eq!(rig.cloud.leftovers(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn user_data_that_ec2_echoes_is_wiped() {
    let rig = Rig::new();
    let echo = "Value (am9pbi10b2tlbi0xMjM0) for parameter x is invalid: join-token-1234";
    rig.cloud.inject(Fault::error("RunInstances", 400, "InvalidParameterValue", echo));
    let error =
        rig.create(create_with("web", |spec| spec.user_data = b"join-token-1234".into())).await;
    let shown = format!("{:?}", error.unwrap_err());
    assert!(!shown.contains("join-token") && !shown.contains("am9pbi10"), "{shown}");
}
