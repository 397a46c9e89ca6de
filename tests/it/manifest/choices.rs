//! The choices that a manifest converts to, and `choices` in a spec file.

use vmdriver::{
    manifest::{self, Contents},
    v1::{Choices, ConvertedSpec},
};

use super::{MACHINE_CLASS, convert, paths, refusal, spec, try_convert};

const OWNED: &str = "sigs.k8s.io/cluster-api-provider-aws/cluster/blue: owned";
const ROLE: &str = "sigs.k8s.io/cluster-api-provider-aws/role";

pub fn convert_all(text: &str, variables: &[(&str, &str)]) -> Vec<(ConvertedSpec, Choices)> {
    let with_choices = |converted: ConvertedSpec| {
        let choices = converted.choices.clone().unwrap_or_default();
        (converted, choices)
    };
    convert(text, variables).into_iter().map(with_choices).collect()
}

fn choices_in(file: &str) -> Choices {
    match manifest::read(file.as_bytes(), &Default::default()).unwrap() {
        Contents::Request(request) => request.choices.unwrap_or_default(),
        Contents::Manifests(_) => panic!("read as manifests"),
    }
}

fn choices(keys: &str) -> Choices {
    choices_in(&format!("choices: {{{keys}}}"))
}

/// The selector for what Cluster API made for the cluster `blue` in this role.
fn made_as(role: &str) -> String {
    format!("{{tags: {{{OWNED}, {ROLE}: {role}}}}}")
}

/// A worker template of the cluster `blue`. Each part is keys in YAML's flow style.
#[derive(Default)]
struct Worker<'a> {
    is_eks: bool,
    cluster: &'a str,
    deployment: &'a str,
    machine: &'a str,
    /// v1.33.4 unless set.
    version: Option<&'a str>,
}

impl Worker<'_> {
    fn convert(&self) -> (ConvertedSpec, Choices) {
        let Self { cluster, deployment, machine, .. } = self;
        let version = self.version.unwrap_or("v1.33.4");
        let kind = if self.is_eks { "AWSManagedControlPlane" } else { "AWSCluster" };
        let instance_type =
            if machine.contains("instanceType") { "" } else { "instanceType: m5.large," };
        let file = format!(
            "
            - {{kind: Cluster, metadata: {{name: blue}}, spec: {{controlPlaneRef: {{kind: {kind}, name: blue.aws}}}}}}
            - {{kind: {kind}, metadata: {{name: blue.aws}}, {cluster}}}
            - {{kind: MachineDeployment, spec: {{clusterName: blue, template: {{spec: {{infrastructureRef: {{name: t}}, version: {version}, {deployment}}}}}}}}}
            - {{kind: AWSMachineTemplate, metadata: {{name: t}}, spec: {{template: {{spec: {{{instance_type} {machine}}}}}}}}}
            "
        );
        convert_all(&file, &[]).remove(0)
    }

    #[track_caller]
    fn choices(&self) -> Choices {
        let (converted, choices) = self.convert();
        assert_eq!(paths(&converted, true), [""; 0]);
        choices
    }
}

#[test]
fn a_template_that_names_nothing_gets_what_cluster_api_would_give_it() {
    let expected = choices(&format!(
        "image: {{name: 'capa-ami-ubuntu-24.04-?1.33.4-*', owners: ['819546954734'],
                  filters: [{{name: virtualization-type, values: [hvm]}}]}},
         subnets: {}, security_groups: [{}, {}]",
        made_as("private"),
        made_as("node"),
        made_as("lb")
    ));
    assert_eq!(Worker::default().choices(), expected);

    let alone = "{kind: AWSMachineTemplate, spec: {template: {spec: {instanceType: m5.large}}}}";
    let variables = [("CLUSTER_NAME", "blue"), ("KUBERNETES_VERSION", "v1.33.4")];
    let (converted, found) = convert_all(alone, &variables).remove(0);
    assert_eq!((paths(&converted, true), found), (vec![], expected));
    assert_eq!(converted.scope.unwrap().cluster, "blue");

    let (converted, found) = convert_all(alone, &[]).remove(0);
    assert_eq!(found, Choices::default());
    assert_eq!(
        paths(&converted, true),
        ["metadata.labels.cluster.x-k8s.io/cluster-name", "spec.template.spec.ami"]
    );
}

#[test]
fn an_image_is_looked_up_by_the_machines_keys_and_then_the_clusters() {
    let cluster = "spec: {imageLookupOrg: '123456789012', imageLookupBaseOS: rocky}";
    let machine =
        "imageLookupBaseOS: flatcar, imageLookupFormat: 'k8s-{{ .K8sVersion }}-{{.BaseOS}}'";
    for is_eks in [false, true] {
        let image =
            Worker { is_eks, cluster, machine, ..Worker::default() }.choices().image.unwrap();
        assert_eq!(
            (&*image.name, image.owners),
            ("k8s-1.33.4-flatcar", vec!["123456789012".into()])
        );
    }
}

#[test]
fn an_eks_image_comes_from_the_parameter_for_its_system_and_architecture() {
    for (instance_type, look_up, flavour) in [
        ("m5.large", "null", "amazon-linux-2"),
        ("a1.large", "AmazonLinux", "amazon-linux-2-arm64"),
        ("g4dn.xlarge", "AmazonLinuxGPU", "amazon-linux-2-gpu"),
        ("g4dn.xlarge", "AmazonLinux2023", "amazon-linux-2023/x86_64/standard"),
        ("c7gn.large", "AmazonLinux2023", "amazon-linux-2023/arm64/standard"),
        ("g5.xlarge", "AmazonLinux2023GPU", "amazon-linux-2023/x86_64/nvidia"),
    ] {
        let machine = &format!("instanceType: {instance_type}, ami: {{eksLookupType: {look_up}}}");
        let worker =
            Worker { is_eks: true, machine, version: Some("v1.32.4"), ..Worker::default() };
        let expected =
            format!("/aws/service/eks/optimized-ami/1.32/{flavour}/recommended/image_id");
        assert_eq!(worker.choices().image.unwrap().ssm_parameter, expected);
    }
}

#[test]
fn an_eks_image_is_one_whose_node_can_join() {
    let (old, new) = (Some("v1.32.0"), Some("v1.33.0"));
    for (version, bootstrap, look_up, expected) in [
        (old, "EKSConfigTemplate", "null", Some("/amazon-linux-2/")),
        (old, "NodeadmConfigTemplate", "null", Some("/amazon-linux-2023/")),
        (new, "null", "null", Some("/amazon-linux-2023/")),
        (new, "EKSConfigTemplate", "null", None),
        (old, "EKSConfigTemplate", "AmazonLinux2023", None),
        (old, "NodeadmConfigTemplate", "AmazonLinuxGPU", None),
        (new, "null", "AmazonLinux", None),
    ] {
        let deployment = &format!("bootstrap: {{configRef: {{kind: {bootstrap}}}}}");
        let machine = &format!("ami: {{eksLookupType: {look_up}}}");
        let (converted, found) =
            Worker { is_eks: true, deployment, machine, version, ..Worker::default() }.convert();
        let parameter = found.image.unwrap().ssm_parameter;
        let is_blocked = !paths(&converted, true).is_empty();
        assert_eq!(is_blocked, expected.is_none(), "{version:?} {bootstrap} {look_up}");
        assert!(expected.is_none_or(|part| parameter.contains(part)), "{parameter}");
    }
}

#[test]
fn a_dual_stack_cluster_gives_a_primary_ipv6_address_where_the_subnet_has_ipv6() {
    let (with, without) = ("{resourceID: subnet-1, isIpv6: true}", "{resourceID: subnet-2}");
    let both = &*format!("{with}, {without}");
    let (gets_one, gets_none) = ((Some(true), Some(1)), (None, None));
    for (vpc, subnets, machine, expected, blocks) in [
        ("ipv6: {}", "", "", gets_one, false),
        ("", "", "", gets_none, false),
        ("ipv6: {}", "", "assignPrimaryIPv6: disabled", gets_none, false),
        ("ipv6: {}", "", "networkInterfaces: [e]", gets_none, false),
        ("ipv6: {}", with, "", gets_one, false),
        ("ipv6: {}", without, "", gets_none, false),
        ("ipv6: {}", both, "subnet: {id: subnet-1}", gets_one, false),
        ("ipv6: {}", both, "subnet: {id: subnet-2}", gets_none, false),
        ("ipv6: {}", both, "", gets_none, true),
    ] {
        let cluster = &format!("spec: {{network: {{vpc: {{{vpc}}}, subnets: [{subnets}]}}}}");
        let (converted, _) = Worker { cluster, machine, ..Worker::default() }.convert();
        assert_eq!(!paths(&converted, true).is_empty(), blocks, "{cluster} {machine}");
        let interface = &converted.spec.unwrap().network_interfaces[0];
        let found = (interface.primary_ipv6, interface.ipv6_address_count);
        assert_eq!(found, expected, "{cluster} {machine}");
    }
}

#[test]
fn subnets_are_the_machines_or_else_the_clusters() {
    let internal = "kubernetes.io/role/internal-elb: ''";
    let live = "spec: {network: {vpc: {id: v}, subnets: [
        {id: a, resourceID: subnet-1, isPublic: false}, {id: subnet-2, isPublic: true},
        {id: subnet-3, isPublic: false, zoneType: local-zone},
        {id: subnet-4, isPublic: false, tags: {sigs.k8s.io/cluster-api-provider-aws/association: secondary}}]}}"
        .replace('\n', " ");
    for (cluster, machine, expected) in [
        ("", "publicIP: true", made_as("public")),
        (
            "",
            "subnet: {filters: [{name: n, values: [v]}]}",
            "{filters: [{name: n, values: [v]}]}".into(),
        ),
        ("", "subnet: {id: s}", "null".into()),
        ("", "networkInterfaces: [e]", "null".into()),
        (&live, "", "{ids: [subnet-1]}".into()),
        (&live, "publicIP: true", "{ids: [subnet-2]}".into()),
        (
            "spec: {network: {vpc: {id: v}, subnets: [{id: subnet-1}, {id: subnet-2}]}}",
            "",
            format!("{{ids: [subnet-1, subnet-2], tags: {{{internal}}}}}"),
        ),
        (
            "spec: {network: {vpc: {id: v}}}",
            "",
            format!("{{tags: {{{internal}}}, filters: [{{name: vpc-id, values: [v]}}]}}"),
        ),
        (
            "spec: {network: {subnets: [{id: a, cidrBlock: 10.0.0.0/24}, {id: b, cidrBlock: 10.0.1.0/24, isPublic: true}]}}",
            "",
            format!(
                "{{tags: {{{OWNED}, {ROLE}: private, {internal}}}, filters: [{{name: cidr-block, values: [10.0.0.0/24]}}]}}"
            ),
        ),
        (
            "spec: {secondaryCidrBlock: 100.64.0.0/16}",
            "",
            format!(
                "{{tags: {{{OWNED}, {ROLE}: private}}, filters: [{{name: 'tag:Name', values: ['blue-subnet-private-*']}}]}}"
            ),
        ),
    ] {
        let found = Worker { cluster, machine, ..Worker::default() }.choices().subnets;
        assert_eq!(found, choices(&format!("subnets: {expected}")).subnets, "{cluster} {machine}");
    }
}

#[test]
fn a_failure_domain_narrows_the_subnets() {
    let (deployment, machine) = ("failureDomain: us-east-1b", "failureDomain: us-east-1c");
    assert_eq!(Worker { deployment, machine, ..Worker::default() }.choices().zones, ["us-east-1b"]);
    let (converted, found) = Worker { machine, ..Worker::default() }.convert();
    assert_eq!((converted.spec.unwrap().placement, found.zones), (None, vec!["us-east-1c".into()]));
}

#[test]
fn groups_follow_the_roles_that_the_machine_has() {
    let eks_group =
        |name| format!("{{filters: [{{name: 'tag:aws:eks:cluster-name', values: ['{name}']}}]}}");
    let (node, lb, additional) = (made_as("node"), made_as("lb"), made_as("node-eks-additional"));
    let own = "{filters: [{name: group-name, values: [db]}]}";
    for (is_eks, cluster, machine, ids, selectors) in [
        (
            false,
            "",
            &*format!("additionalSecurityGroups: [{own}, {{id: g}}]"),
            "g",
            format!("{own}, {node}, {lb}"),
        ),
        (false, "", "securityGroupOverrides: {node: g, controlplane: h}", "g", lb.clone()),
        (false, "spec: {network: {securityGroupOverrides: {lb: g}}}", "", "g", node.clone()),
        (
            false,
            "status: {networkStatus: {securityGroups: {node: {id: g}, lb: {id: h}}}}",
            "",
            "g h",
            String::new(),
        ),
        (true, "", "", "", format!("{}, {additional}", eks_group("*_blue_aws"))),
        (
            true,
            "spec: {eksClusterName: 'e*'}",
            "",
            "",
            format!("{}, {additional}", eks_group(r"e\*")),
        ),
    ] {
        let (converted, found) = Worker { is_eks, cluster, machine, ..Worker::default() }.convert();
        assert_eq!(paths(&converted, true), [""; 0]);
        assert_eq!(converted.spec.unwrap().network_interfaces[0].security_groups.join(" "), ids);
        let expected = choices(&format!("security_groups: [{selectors}]"));
        assert_eq!(found.security_groups, expected.security_groups, "{cluster} {machine}");
    }
}

#[test]
fn a_control_plane_gives_its_template_a_version_and_a_group() {
    let file = "
        - {kind: AWSCluster, metadata: {name: blue}}
        - {kind: KubeadmControlPlane, spec: {version: v1.32.1, machineTemplate: {spec: {infrastructureRef: {name: t}}}}}
        - {kind: AWSMachineTemplate, metadata: {name: t}}
    ";
    let (_, found) = convert_all(file, &[]).remove(0);
    assert_eq!(found.image.unwrap().name, "capa-ami-ubuntu-24.04-?1.32.1-*");
    let roles: Vec<_> = found.security_groups.iter().map(|it| &it.tags[ROLE]).collect();
    assert_eq!(roles, ["node", "lb", "controlplane"]);
}

#[test]
fn what_cannot_be_read_blocks_and_never_widens_a_look_up() {
    for machine in [
        "subnet: {id: '${UNSET}'}",
        "subnet: {arn: a}",
        "subnet: {filters: []}",
        "subnet: {filters: [{name: a, values: [b]}, {name: c, values: ['${UNSET}']}]}",
        "subnet: {filters: [{name: a, values: [b]}, {name: c}]}",
    ] {
        let (converted, found) = Worker { machine, ..Worker::default() }.convert();
        assert!(!paths(&converted, true).is_empty() && found.subnets.is_none(), "{machine}");
    }
    for machine in ["ami: {id: '${UNSET}'}", "imageLookupFormat: '{{ upper .BaseOS }}'"] {
        let (converted, found) = Worker { machine, ..Worker::default() }.convert();
        assert!(!paths(&converted, true).is_empty() && found.image.is_none(), "{machine}");
    }
}

#[test]
fn a_gardener_class_has_no_choices() {
    assert_eq!(convert(MACHINE_CLASS, &[])[0].choices, None);
}

#[test]
fn our_own_machines_bring_their_choices() {
    let file = "{apiVersion: vmdriver.internal/v1alpha1, kind: Machine, spec: {vm: {}, choices: {zones: [z]}}}";
    let (converted, found) = convert_all(file, &[]).remove(0);
    assert_eq!((paths(&converted, false), found), (vec![], choices("zones: [z]")));
}

#[test]
fn a_spec_file_takes_choices_beside_the_spec() {
    let expected = Choices { instance_types: vec!["a".into(), "b".into()], ..Choices::default() };
    for file in [
        "image: i\nchoices: {instanceTypes: [a, b]}",
        "Choices: {instance_types: [a, b]}\nspec: {image: i}",
    ] {
        assert_eq!((choices_in(file), spec(file)), (expected.clone(), spec("image: i")));
    }
    assert_eq!(choices_in("image: i\nchoices:"), Choices::default());

    for (file, problem) in [
        ("choises: {}", "line 1: unknown key choises; did you mean choices?"),
        ("spec: {choices: {}}", "choices belongs beside spec"),
        ("instance_types: [a]", "it belongs under choices"),
        ("choices: {}\nChoices: {}", "line 2: the key Choices repeats the one on line 1"),
        ("choices: {zones: a}", "choices.zones must be a list"),
        ("choices: {subnets: {tag: {a: b}}}", "in choices.subnets; did you mean tags?"),
    ] {
        assert!(refusal(file).contains(problem), "{}", refusal(file));
    }
}

#[test]
fn a_clusters_name_cannot_multiply_an_answer() {
    let answer = |name_bytes| {
        let file = "kind: AWSMachine\n---\n".repeat(300);
        try_convert(&file, &[("CLUSTER_NAME", &"x".repeat(name_bytes))])
    };
    assert!(answer(4000).unwrap_err().message().contains("too large"));
    let too_long = answer(5000).unwrap().remove(0);
    assert_eq!((too_long.choices, &*too_long.scope.unwrap().cluster), (None, ""));
}
