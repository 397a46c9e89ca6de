use vmdriver::v1::{ConvertedSpec, Scope, VmSpec};

use super::{MACHINE_CLASS, convert, paths, spec, try_convert};

/// A class with no kind, as Go's typed clients give it, with `more` in its providerSpec.
fn class(more: &str) -> ConvertedSpec {
    convert(&format!("{{providerSpec: {{{more}}}}}"), &[]).remove(0)
}

/// Gardener's own provider leaves to EC2 what a class does not set.
fn with_ec2_defaults(file: impl AsRef<[u8]>) -> VmSpec {
    VmSpec { defaults: "ec2".into(), ..spec(file) }
}

#[test]
fn every_field_is_carried_over_or_named() {
    let converted = convert(MACHINE_CLASS, &[]).remove(0);
    let expected = with_ec2_defaults(
        "
        image: ami-0a1
        instance_type: c6a.xlarge
        instance_profile: arn:aws:iam::123456789012:instance-profile/batch
        key_name: bastion
        ebs_optimized: true
        monitoring: true
        source_dest_check: false
        market: {type: spot, max_price: 0.10}
        block_devices:
          - {device_name: /dev/sdf, size_gib: 200, volume_type: gp3, iops: 4000,
             throughput_mibps: 250, encrypted: true, kms_key: alias/batch, snapshot: snap-0b2,
             delete_on_termination: false}
          - {size_gib: 30, volume_type: gp2, encrypted: false}
          - {device_name: /dev/sdg, virtual_name: ephemeral0}
          - {device_name: /dev/sdh, no_device: true}
        network_interfaces:
          - {subnet: subnet-0c3, security_groups: [sg-0d4, sg-0e5], public_ip: false,
             ipv6_address_count: 1, ipv6_prefix_count: 2, primary_ipv6: true,
             delete_on_termination: false, description: pods}
          - {subnet: subnet-0c3, interface_type: efa-only, network_card_index: 1, device_index: 0}
        capacity_reservation:
          preference: capacity-reservations-only
          id: cr-0f6
          resource_group_arn: arn:aws:resource-groups:eu-central-1:123456789012:group/batch
        placement: {group: pg-0a7, partition: 3, tenancy: host, host_id: h-0b8, affinity: host}
        cpu_options: {core_count: 2, threads_per_core: 1, amd_sev_snp: true}
        metadata_options:
          {endpoint_enabled: true, tokens_required: true, hop_limit: 2, ipv6_enabled: false}
        tags: {kubernetes.io/cluster/shoot--dev--blue: 1, kubernetes.io/role/node: 1, pool: batch}
        ",
    );
    assert_eq!(converted.spec, Some(expected));
    let scope = Scope {
        region: "eu-central-1".into(),
        cluster: "shoot--dev--blue".into(),
        credentials: None,
        tags: [("kubernetes.io/role/node".into(), String::new())].into(),
    };
    assert_eq!(converted.scope, Some(scope));
    assert_eq!(paths(&converted, true), [""; 0]);
    assert_eq!(
        paths(&converted, false),
        [
            "nodeTemplate",
            "providerSpec.blockDevices[0].ebs.kmsKeyID",
            "providerSpec.blockDevices[2].virtualName",
            "providerSpec.blockDevices[3].noDevice",
            "providerSpec.ebsOptimized",
            "providerSpec.monitoring",
            "providerSpec.networkInterfaces[1].securityGroupIDs",
            "providerSpec.spotPrice",
            "providerSpec.tags[Name]",
            "secretRef",
        ]
    );
}

#[test]
fn gardeners_meanings_are_kept() {
    for (theirs, ours) in [
        ("spotPrice: ''", "market: {type: spot}"),
        ("spotPrice: '0.10'", "market: {type: spot, max_price: 0.10}"),
        ("spotPrice: null", "{}"),
        ("instanceMarketOptions: {marketType: capacity-block}", "market: {type: capacity-block}"),
        ("placement: {}", "placement: {}"),
        ("placement: null", "{}"),
        ("iam: {name: a, arn: b}", "instance_profile: a"),
        ("AMI: a, MachineType: b", "{image: a, instance_type: b}"),
        ("tags: {a: '${aws:username}', b: '${B}'}", "tags: {a: '${aws:username}', b: '${B}'}"),
        (
            "blockDevices: [{deviceName: /dev/sdb, noDevice: '', ebs: {volumeSize: 9}}]",
            "block_devices: [{size_gib: 9}]",
        ),
        ("blockDevices: [{ebs: {kmsKeyID: k}}]", "block_devices: [{kms_key: k, encrypted: true}]"),
        (
            "blockDevices: [{ebs: {kmsKeyID: k, encrypted: false}}]",
            "block_devices: [{encrypted: false}]",
        ),
        (
            "networkInterfaces: [{ipv6AddressCount: 1, primaryIpv6: false}, {ipv6AddressCount: 0}]",
            "network_interfaces: [{ipv6_address_count: 1, primary_ipv6: false}, {ipv6_address_count: 0}]",
        ),
    ] {
        assert_eq!(class(theirs).spec, Some(with_ec2_defaults(ours)), "{theirs}");
    }
}

#[test]
fn what_gardener_ignores_is_left_out_with_a_note() {
    let market = |kind, price| {
        let theirs = format!("instanceMarketOptions: {{marketType: {kind}}}, spotPrice: '{price}'");
        (theirs, format!("market: {{type: {kind}}}"), "spotPrice".to_owned())
    };
    let primary_ipv6 = |value| {
        let theirs = format!("networkInterfaces: [{{subnetID: s, primaryIpv6: {value}}}]");
        let path = "networkInterfaces[0].primaryIpv6".to_owned();
        (theirs, "network_interfaces: [{subnet: s}]".to_owned(), path)
    };
    let disk = |key, value| {
        let second = format!("{{deviceName: /dev/sdf, {key}: {value}, ebs: {{volumeSize: 9}}}}");
        (
            format!("blockDevices: [{{deviceName: /root}}, {second}]"),
            "block_devices: [{}, {device_name: /dev/sdf, size_gib: 9}]".to_owned(),
            format!("blockDevices[1].{key}"),
        )
    };
    for (theirs, ours, path) in [
        market("interruptible-capacity-reservation", ""),
        primary_ipv6(true),
        primary_ipv6(false),
        disk("virtualName", "ephemeral0"),
        disk("noDevice", "'true'"),
    ] {
        let converted = class(&theirs);
        assert_eq!(converted.spec, Some(with_ec2_defaults(ours)), "{theirs}");
        let note = converted.notes.iter().find(|note| note.path == format!("providerSpec.{path}"));
        let note = note.unwrap_or_else(|| panic!("{theirs} has no note about {path}"));
        assert!(!note.blocking && note.message.starts_with("ignored"), "{note:?}");
    }
}

#[test]
fn a_price_cap_holds_or_blocks() {
    let beside = |market| class(&format!("spotPrice: '0.10', instanceMarketOptions: {market}"));
    for market in ["{marketType: spot}", "{}"] {
        let expected = with_ec2_defaults("market: {type: spot, max_price: 0.10}");
        assert_eq!(beside(market).spec, Some(expected));
        assert!(!paths(&beside(market), true).contains(&"providerSpec.spotPrice"));
    }
    assert!(
        paths(&beside("{marketType: capacity-block}"), true).contains(&"providerSpec.spotPrice")
    );
}

#[test]
fn a_class_that_only_gardener_refuses_is_converted_with_a_note() {
    let converted = class(
        "region: r, ami: a, machineType: m, tags: {kubernetes.io/cluster/c: 1, kubernetes.io/role/r: 1},
         networkInterfaces: [{subnetID: s}],
         blockDevices: [{deviceName: /root}, {deviceName: b, virtualName: e, ebs: {encrypted: false}}]",
    );
    assert_eq!(paths(&converted, true), [""; 0]);
    let noted = [
        "blockDevices[1].ebs",
        "blockDevices[1].virtualName",
        "iam",
        "networkInterfaces[0].securityGroupIDs",
    ];
    assert_eq!(paths(&converted, false), noted.map(|path| format!("providerSpec.{path}")));
    assert_eq!(converted.spec.unwrap().block_devices[1].virtual_name, "e");
}

#[test]
fn what_is_missing_blocks() {
    let expected = ["ami", "machineType", "networkInterfaces", "region", "tags"];
    assert_eq!(paths(&class(""), true), expected.map(|key| format!("providerSpec.{key}")));
}

#[test]
fn a_fault_blocks_but_leaves_the_scope() {
    for (from, to, path, message) in [
        ("keyName", "keyNmae", "keyNmae", "line 14: unknown key; did you mean keyName?"),
        ("monitoring: true", "key_name: b", "key_name", "line 16: the key key_name repeats"),
        ("coreCount: 2", "coreCount: two", "cpuOptions.coreCount", "must be a whole number"),
        (
            "Tokens: required",
            "Tokens: yes",
            "instanceMetadataOptions.httpTokens",
            "one of required",
        ),
        ("deviceName: /root", "deviceName:", "blockDevices[1].deviceName", "needs a name"),
    ] {
        let converted = convert(&MACHINE_CLASS.replace(from, to), &[]).remove(0);
        assert_eq!(paths(&converted, true), [format!("providerSpec.{path}")]);
        let note = converted.notes.iter().find(|note| note.blocking).unwrap();
        assert!(note.message.contains(message), "{note:?}");
        assert_eq!(converted.scope.unwrap().cluster, "shoot--dev--blue");
    }
}

#[test]
fn a_repeated_key_is_refused() {
    let error = try_convert(&MACHINE_CLASS.replace("keyName", "ami"), &[]).unwrap_err();
    assert_eq!(error.message(), "line 14: the key ami repeats the one on line 10");
}

#[test]
fn another_providers_class_gives_no_spec() {
    let converted =
        convert(&MACHINE_CLASS.replace("provider: AWS", "provider: GCP"), &[]).remove(0);
    assert_eq!(paths(&converted, true), ["provider"]);
    assert_eq!(converted.scope, Some(Scope::default()));
}

#[test]
fn every_cluster_and_role_tag_narrows_the_scope() {
    let tags = "kubernetes.io/cluster/a: 1, kubernetes.io/cluster/b: 1, kubernetes.io/role/c: 1";
    let scope = class(&format!("tags: {{{tags}}}")).scope.unwrap();
    assert_eq!(scope.cluster, "a");
    assert_eq!(
        Vec::from_iter(scope.tags.keys()),
        ["kubernetes.io/cluster/b", "kubernetes.io/role/c"]
    );
}
