//! The templates of a ClusterClass, whose patches are applied or else block.

use super::{choices::convert_all, convert, paths, spec};

const CLASS: &str = include_str!("fixtures/cluster-class.yaml");

#[test]
fn each_template_gets_the_patches_that_select_it() {
    let [(masters, _), (workers, choices)] = convert_all(CLASS, &[]).try_into().unwrap();
    assert_eq!((paths(&masters, true), paths(&workers, true)), (vec![], vec![]));
    assert_eq!(masters.spec.unwrap().instance_type, "c5.large");

    let expected = spec(
        "
        instance_type: m5.xlarge
        key_name: admin
        network_interfaces: [{security_groups: [sg-1, sg-2]}]
        block_devices: [{size_gib: 40, volume_type: gp3}]
        tags: {example.com/team: platform}
        defaults: cluster-api
        ",
    );
    assert_eq!(workers.spec, Some(expected));
    let scope = workers.scope.unwrap();
    assert_eq!([scope.cluster, scope.region], ["blue", "eu-west-1"]);
    assert_eq!(choices.zones, ["eu-west-1b"]);
    assert_eq!(choices.image.unwrap().name, "capa-ami-ubuntu-24.04-?1.34.1-*");
}

#[test]
fn the_earlier_version_of_the_api_reads_the_same() {
    let earlier = CLASS
        .replace("classRef: {name: standard}", "class: standard")
        .replace(
            "        infrastructure:\n          templateRef",
            "        template:\n         infrastructure:\n          templateRef",
        )
        .replace("templateRef", "ref");
    assert_eq!(convert(&earlier, &[]), convert(CLASS, &[]));
}

#[test]
fn a_patch_that_cannot_be_applied_blocks() {
    let second_pool =
        "machineDeployments:\n        - {class: general-workers, name: b}\n        - {";
    for (written, instead, problem) in [
        ("{variable: type}", "{template: '{{ .type }}'}", "Go template"),
        ("{variable: type}", "{variable: builtin.cluster.name}", "has no value"),
        ("kind: Cluster\n", "kind: Other\n", "not in the file"),
        ("- name: workers\n", "- name: workers\n      enabledIf: '{{ .big }}'\n", "condition"),
        ("- name: masters\n", "- name: masters\n      external: {}\n", "extension"),
        ("rootVolume/size", "absent/size", "not in the template"),
        ("Groups/-", "Groups/7", "not in the template"),
        ("Groups/-", "Groups/7/id", "not in the template"),
        ("op: remove", "op: move", "its op"),
        ("machineDeployments:\n        - {", second_pool, "other values"),
        ("kind: ClusterClass", "kind: Other", "placeholder"),
    ] {
        let workers = convert(&CLASS.replace(written, instead), &[]).remove(1);
        let mut blocking = workers.notes.iter().filter(|note| note.blocking);
        assert!(blocking.any(|note| note.message.contains(problem)), "{instead}: {workers:#?}");
    }
}

#[test]
fn a_class_for_eks_gives_an_eks_image() {
    let control_plane =
        "  controlPlane:\n    templateRef: {kind: AWSManagedControlPlaneTemplate}\n";
    let (_, choices) =
        convert_all(&CLASS.replace("  controlPlane:\n", control_plane), &[]).remove(1);
    assert!(choices.image.unwrap().ssm_parameter.contains("/1.34/amazon-linux-2023/"));
}
