use vmdriver::v1::ConvertedSpec;

use super::{CLUSTER, convert, paths, spec};

const LAUNCHABLE: &str = "
kind: AWSMachine
metadata: {name: m, labels: {cluster.x-k8s.io/cluster-name: c}}
spec:
  ami: {id: a}
  instanceType: t
  subnet: {id: s}
";

fn machine(more: &str, variables: &[(&str, &str)]) -> ConvertedSpec {
    convert(&format!("{LAUNCHABLE}  {more}"), variables).remove(0)
}

#[test]
fn every_field_is_carried_over() {
    let converted = convert(CLUSTER, &[("CLUSTER", "blue")]).remove(0);
    let expected = spec(
        "
        image: ami-0a1
        instance_type: p5.48xlarge
        instance_profile: gpu
        network_interfaces:
          - {subnet: subnet-0c3, security_groups: [sg-0d4, sg-0e5], public_ip: true,
             primary_ipv6: true, ipv6_address_count: 1, interface_type: efa}
        tags: {team: platform, tier: gpu}
        block_devices:
          - {size_gib: 100, volume_type: gp3, iops: 4000, throughput_mibps: 250, encrypted: true,
             kms_key: alias/gpu}
          - {device_name: /dev/sdf, size_gib: 500, encrypted: false}
        market: {type: capacity-block}
        capacity_reservation: {id: cr-0f6, preference: capacity-reservations-only}
        placement: {group: racks, partition: 2, host_id: h-0b8, affinity: host, tenancy: host}
        cpu_options: {amd_sev_snp: true, nested_virtualization: false}
        metadata_options: {endpoint_enabled: true, tokens_required: true, hop_limit: 1}
        private_dns_name: {hostname_type: resource-name, a_record: true, aaaa_record: false}
        defaults: cluster-api
        ",
    );
    assert_eq!(converted.spec, Some(expected));
    assert_eq!(converted.notes, []);
    let scope = converted.scope.unwrap();
    assert_eq!([converted.name, scope.cluster, scope.region], ["blue-gpu", "blue", "us-east-1"]);
}

#[test]
fn variables_with_no_value_are_named() {
    let converted = convert(CLUSTER, &[]).remove(1);
    assert_eq!(converted.name, "${CLUSTER}-workers");
    assert_eq!(
        paths(&converted, true),
        ["Cluster.metadata.name", "spec.template.spec.ami", "spec.template.spec.instanceType",]
    );
    assert!(converted.notes.iter().any(|note| note.message == "the variable TYPE has no value"));
    let spec = converted.spec.unwrap();
    assert_eq!(
        [spec.instance_type, spec.key_name, spec.market.unwrap().r#type],
        ["", "admin", "spot"]
    );
}

#[test]
fn what_the_driver_cannot_do_blocks() {
    assert_eq!(paths(&machine("", &[]), true), [""; 0]);
    for (more, path) in [
        ("elasticIpPool: {publicIpv4Pool: p}", "elasticIpPool"),
        ("dynamicHostAllocation: {}", "dynamicHostAllocation"),
        ("additionalSecurityGroups: [{filters: []}]", "additionalSecurityGroups[0].filters"),
        ("securityGroupOverrides: {controlplane: g}", "securityGroupOverrides[controlplane]"),
        ("securityGroupOverrides: [{id: g}]", "securityGroupOverrides"),
        (
            "instanceMetadataOptions: {instanceMetadataTags: enabled}",
            "instanceMetadataOptions.instanceMetadataTags",
        ),
        ("nonRootVolumes: [{size: 8}]", "nonRootVolumes[0].deviceName"),
        ("networkInterfaces: [e]\n  publicIP: true", "networkInterfaces"),
        ("spotMarketOptions: {}\n  marketType: OnDemand", "spotMarketOptions"),
        ("hibernation: true", "hibernation"),
    ] {
        assert_eq!(paths(&machine(more, &[]), true), [format!("spec.{path}")]);
    }
}

#[test]
fn a_machine_from_a_live_cluster_launches_as_it_did() {
    let more =
        "hostAffinity: default\n  providerID: p\n  networkInterfaces: [e]\nstatus: {ready: true}";
    let converted = machine(more, &[]);
    assert_eq!(paths(&converted, true), [""; 0]);
    assert_eq!(
        converted.spec,
        Some(spec(
            "{image: a, instance_type: t, network_interfaces: [{id: e}], defaults: cluster-api}"
        ))
    );
}

#[test]
fn variables_are_filled_in_as_text() {
    let injection = "x\n  publicIP: true\n# ${A}";
    let variables = [("A", "a"), ("EMPTY", ""), ("EVIL", injection)];
    for (written, expected) in [
        ("${A}-${A}", "a-a"),
        ("'${ A }'", "a"),
        ("${A:=d}", "a"),
        ("${B:-d}", "d"),
        ("${EMPTY:=d}", "d"),
        ("${B:=\"\"}", ""),
        ("${B:=${A}}", "a"),
        ("$${A}", "${A}"),
        ("${EVIL}", injection),
    ] {
        let converted = machine(&format!("sshKeyName: {written}"), &variables);
        assert_eq!(paths(&converted, true), [""; 0], "{written}");
        let spec = converted.spec.unwrap();
        assert_eq!(
            (spec.key_name.as_str(), spec.network_interfaces[0].public_ip),
            (expected, None)
        );
    }
    let in_flow_style =
        machine("rootVolume: {size: ${SIZE}, type: ${TYPE:=gp3}}", &[("SIZE", "9")]);
    let expected = spec("block_devices: [{size_gib: 9, volume_type: gp3}]");
    assert_eq!(in_flow_style.spec.unwrap().block_devices, expected.block_devices);
}

#[test]
fn each_template_inherits_from_its_own_cluster() {
    let file = "
        - {kind: Cluster, metadata: {name: a}, spec: {infrastructureRef: {kind: AWSCluster, name: x}}}
        - {kind: AWSCluster, metadata: {name: x}, spec: {region: r1}}
        - {kind: Cluster, metadata: {name: b}, spec: {controlPlaneRef: {kind: AWSManagedControlPlane, name: x}}}
        - {kind: AWSManagedControlPlane, metadata: {name: x}, spec: {region: r2, eksClusterName: eks}}
        - {kind: MachineDeployment, spec: {clusterName: b, template: {spec: {infrastructureRef: {name: t}}}}}
        - {kind: AWSMachineTemplate, metadata: {name: t}}
        - {kind: AWSMachine, metadata: {labels: {cluster.x-k8s.io/cluster-name: a}}}
        - {kind: AWSMachineTemplate, metadata: {name: unused}}
    ";
    let scopes = convert(file, &[]).into_iter().map(|it| it.scope.unwrap());
    let scopes: Vec<_> = scopes.map(|scope| [scope.cluster, scope.region]).collect();
    assert_eq!(scopes, [["eks", "r2"], ["a", "r1"], ["", ""]]);
}

#[test]
fn user_data_blocks_and_is_not_taken_for_a_misspelt_key() {
    let converted = convert("{kind: AWSMachine, spec: {userData: {name: n}}}", &[]).remove(0);
    let note = converted.notes.iter().find(|it| it.path == "spec.userData").unwrap();
    assert!(note.blocking && note.message.contains("supply user data"), "{note:?}");
}
