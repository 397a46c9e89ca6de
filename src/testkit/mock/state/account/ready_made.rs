//! The account that every cloud starts with.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use super::{Account, resource::*};
use crate::testkit::mock::{
    clock::after,
    ready::*,
    state::vm::{Tags, cluster_tag},
};

/// Built once and shared until a cloud changes it, since a simulation makes many clouds.
pub(crate) fn account() -> Arc<Account> {
    static SHARED: LazyLock<Arc<Account>> = LazyLock::new(|| {
        let mut account = Account::default();
        let all = [resources(), images(), parameters(), networks(), instance_types().collect()];
        all.into_iter().flatten().for_each(|it| account.add(it));
        Arc::new(account)
    });
    SHARED.clone()
}

fn resources() -> Vec<Resource> {
    let placement_group = |strategy: &str, id: &str| {
        let (name, id, strategy) = (strategy.into(), id.into(), strategy.into());
        Resource::PlacementGroup(PlacementGroup { name, id, strategy })
    };
    vec![
        Resource::key(KEY_ID, SECRET),
        Resource::Role(Role { web_tokens: vec![WEB_TOKEN.into()], ..Role::new(ROLE) }),
        Resource::profile(PROFILE),
        Resource::Snapshot(Snapshot::new(SNAPSHOT)),
        Resource::NetworkInterface(NetworkInterface::new(NETWORK_INTERFACE)),
        Resource::key_pair(KEY_PAIR),
        Resource::kms_key(KMS_KEY),
        Resource::PlacementGroup(PlacementGroup::new(PLACEMENT_GROUP)),
        placement_group(PLACEMENT_GROUP_CLUSTER, PLACEMENT_GROUP_SHORT_ID),
        placement_group(PLACEMENT_GROUP_PARTITION, "pg-0123456789abcdef1"),
        Resource::Host(Host::new(HOST)),
        Resource::HostGroup(HostGroup::new(HOST_GROUP)),
        Resource::CapacityReservation(CapacityReservation::new(CAPACITY_RESERVATION)),
        Resource::InstanceType(InstanceType {
            vcpus: 72,
            memory_mib: 192 * 1024,
            interfaces: 15,
            addresses_per_interface: 50,
            efa: true,
            ..InstanceType::new(INSTANCE_TYPE_EFA)
        }),
        Resource::InstanceType(InstanceType {
            vcpus: 192,
            memory_mib: 2048 * 1024,
            gpus: 8,
            zones: "b".into(),
            interfaces: 64,
            addresses_per_interface: 50,
            network_cards: 32,
            efa: true,
            ..InstanceType::new(INSTANCE_TYPE_ZONE_B)
        }),
        Resource::InstanceType(InstanceType {
            vcpus: 4,
            memory_mib: 16 * 1024,
            gpus: 1,
            interfaces: 4,
            addresses_per_interface: 15,
            ..InstanceType::new(INSTANCE_TYPE_GPU)
        }),
    ]
}

fn images() -> Vec<Resource> {
    let named = |id: &str, name: &str, day_of_2026: u64| Image {
        name: name.into(),
        architecture: if name.contains("arm64") { "arm64" } else { "x86_64" }.into(),
        created: after(NEW_YEAR_2026, Duration::from_hours(24 * day_of_2026)),
        ..Image::new(id)
    };
    let of = |owner: &str, image| Image { owner: owner.into(), ..image };
    let of_amazon =
        |image| Image { owner_alias: Some("amazon".into()), ..of("602401143452", image) };
    let images = [
        named(IMAGE, "node-x86_64-20260201", 31),
        named(IMAGE_ARM, "node-arm64-20260201", 31),
        named(IMAGE_OLD, "node-x86_64-20260101", 0),
        Image { delete_on_termination: false, ..named(IMAGE_KEEPS_ROOT, "keeps-root", 0) },
        of("999999999999", named(IMAGE_STRANGER, "node-x86_64-20260301", 59)),
        of(CAPA_OWNER, named(IMAGE_CAPA, "capa-ami-ubuntu-24.04-v1.34.0-1767225600", 0)),
        of_amazon(named(IMAGE_EKS, "amazon-eks-node-al2023-x86_64-standard-1.34-v20260101", 0)),
        of_amazon(named(IMAGE_EKS_ARM, "amazon-eks-node-al2023-arm64-standard-1.34-v20260101", 0)),
    ];
    images.map(Resource::Image).into()
}

fn parameters() -> Vec<Resource> {
    let mut parameters = vec![
        Resource::parameter(PARAMETER, IMAGE),
        Resource::parameter(PARAMETER_ARM, IMAGE_ARM),
        Resource::Parameter(Parameter {
            value: PARAMETER_SECRET.into(),
            kind: "SecureString".into(),
            ..Parameter::new(PARAMETER_SECURE)
        }),
    ];
    // EKS has no images of Amazon Linux 2 for Kubernetes 1.33 and later.
    let flavors = [
        ("amazon-linux-2023/x86_64/standard", IMAGE_EKS, 35),
        ("amazon-linux-2023/arm64/standard", IMAGE_EKS_ARM, 35),
        ("amazon-linux-2", IMAGE_EKS, 32),
        ("amazon-linux-2-arm64", IMAGE_EKS_ARM, 32),
    ];
    for (flavor, image, last_minor) in flavors {
        parameters.extend((30..=last_minor).map(|minor| {
            let name =
                format!("/aws/service/eks/optimized-ami/1.{minor}/{flavor}/recommended/image_id");
            Resource::parameter(&name, image)
        }));
    }
    parameters
}

fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

/// The tags that Cluster API's AWS provider puts on what it makes for [`CLUSTER`], and `more`.
fn capa_tags(name: &str, role: &str, more: &[(&str, &str)]) -> Tags {
    let cluster = format!("sigs.k8s.io/cluster-api-provider-aws/cluster/{CLUSTER}");
    let role = ("sigs.k8s.io/cluster-api-provider-aws/role", role);
    tags(&[&[("Name", name), (&*cluster, "owned"), role][..], more].concat())
}

fn networks() -> Vec<Resource> {
    let cluster = cluster_tag(CLUSTER);
    let subnet = |id: &str, zone: char, network: u8, role: &str, more: &[(&str, &str)]| {
        let mut tags = capa_tags(&format!("{CLUSTER}-subnet-{role}-{zone}"), role, more);
        tags.insert(cluster.clone(), "shared".into());
        Resource::Subnet(Subnet {
            zone,
            network,
            tags,
            assigns_public_ip: role == "public",
            ..Subnet::new(id)
        })
    };
    let group = |id: &str, role: &str, more: &[(&str, &str)]| {
        let name = format!("{CLUSTER}-{role}");
        let tags = capa_tags(&name, role, more);
        Resource::SecurityGroup(SecurityGroup { name, tags, ..SecurityGroup::new(id) })
    };
    let private = [NODE_TAG, ("kubernetes.io/role/internal-elb", "1")];
    vec![
        subnet(SUBNET, 'a', 0, "private", &private),
        subnet(SUBNET_B, 'b', 1, "private", &private),
        subnet(SUBNET_C, 'c', 4, "private", &private),
        subnet(SUBNET_PUBLIC, 'a', 5, "public", &[("kubernetes.io/role/elb", "1")]),
        Resource::Subnet(Subnet {
            vpc: OTHER_VPC.into(),
            network: 2,
            ..Subnet::new(SUBNET_OTHER_VPC)
        }),
        Resource::Subnet(Subnet { addresses: 0, network: 3, ..Subnet::new(SUBNET_FULL) }),
        group(SECURITY_GROUP, "node", &[NODE_TAG, ("aws:eks:cluster-name", CLUSTER)]),
        group(SECURITY_GROUP_B, "lb", &[(&*cluster, "owned")]),
        group(SECURITY_GROUP_CONTROL_PLANE, "controlplane", &[]),
        Resource::SecurityGroup(SecurityGroup {
            vpc: OTHER_VPC.into(),
            name: "other-nodes".into(),
            tags: tags(&[NODE_TAG]),
            ..SecurityGroup::new(SECURITY_GROUP_OTHER_VPC)
        }),
    ]
}

fn memory_mib(family: &str, size: &str, vcpus: u32) -> u64 {
    match (size, family.chars().next()) {
        ("nano", _) => 512,
        ("micro", _) => 1024,
        ("small", _) => 2048,
        ("medium", _) => 4096,
        (_, Some('c')) => u64::from(vcpus) * 2048,
        (_, Some('r')) => u64::from(vcpus) * 8192,
        _ => u64::from(vcpus) * 4096,
    }
}

fn instance_types() -> impl Iterator<Item = Resource> {
    const FAMILIES: &str = "t2 t3 t3a t4g m4 m5 m5a m6a m6g m6i m7g m7i c5 c6a c6g c6i c7g r5 r6i";
    /// A size, and its vCPUs, interfaces and addresses per interface in most families.
    type Size = (&'static str, u32, u32, u32);
    const SMALL: &[Size] =
        &[("nano", 2, 2, 2), ("micro", 2, 2, 2), ("small", 2, 3, 4), ("medium", 2, 3, 6)];
    const LARGE: &[Size] = &[("large", 2, 3, 10), ("xlarge", 4, 4, 15), ("2xlarge", 8, 4, 15)];
    const HUGE: &[Size] = &[("4xlarge", 16, 8, 30), ("12xlarge", 48, 8, 30)];
    FAMILIES.split(' ').flat_map(|family| {
        let more = if family.starts_with('t') { SMALL } else { HUGE };
        LARGE.iter().chain(more).map(move |&(size, vcpus, interfaces, addresses_per_interface)| {
            Resource::InstanceType(InstanceType {
                architecture: if family.ends_with('g') { "arm64" } else { "x86_64" }.into(),
                vcpus,
                memory_mib: memory_mib(family, size, vcpus),
                interfaces,
                addresses_per_interface,
                nitro: !matches!(family, "t2" | "m4"),
                threads_per_core: if family == "t2" || family.ends_with('g') { 1 } else { 2 },
                burstable: family.starts_with('t'),
                cpu_options: family != "t2",
                sev_snp: matches!(family, "m6a" | "c6a"),
                nested_virtualization: family == "m7i",
                ebs_optimized: family != "t2",
                dedicated: family != "t2",
                ..InstanceType::new(&format!("{family}.{size}"))
            })
        })
    })
}
