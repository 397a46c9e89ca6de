//! What a new Node of a pool would look like, for a pool that has none for the autoscaler to copy.
//!
//! The autoscaler adds a machine for a pod that fits this Node. The pod must then fit whichever
//! candidate the machine gets, so the Node has only what all candidates have.

use std::{collections::BTreeMap, sync::LazyLock};

use kube::ResourceExt;
use regex::Regex;
use vmdriver::v1::{Candidate, Choice, Shape};

use super::contract::{Node, NodeCondition, NodeMetadata, NodeSpec, NodeStatus, Quantity, Taint};
use crate::{
    pools::api::{MARKET_LABEL, MachinePool, POOL_LABEL},
    vm::shapes,
};

const OS_LABEL: &str = "kubernetes.io/os";
/// The kubelet's default.
const MAX_PODS: u32 = 110;
/// Pods get less than the instance type has: the hypervisor and the kernel take their part.
const USABLE_MEMORY_PERCENT: u64 = 95;
/// What the kubelet keeps free unless told otherwise: 100 MiB of memory, and a tenth of the disk.
const FREE_MEMORY_MIB: u64 = 100;
const USABLE_DISK_PERCENT: u64 = 90;
/// For a root volume whose size is left to the image. EKS's images have this one.
const USUAL_ROOT_GIB: u32 = 20;

/// The start of a zone's name, also that of a Local Zone such as `us-west-2-lax-1a`.
static REGION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[a-z]+(-[a-z]+)+-\d+").expect("it is valid"));

pub fn node(pool: &MachinePool, candidates: &[Candidate]) -> Node {
    let choices: Vec<_> = candidates.iter().filter_map(|it| it.choice.clone()).collect();
    let shapes: Vec<_> = candidates.iter().filter_map(|it| it.shape.clone()).collect();
    let name = format!("template-for-{}", pool.name_any());
    let labels = labels(pool, &choices, &shapes);
    let taints = pool.spec.template.spec.node_taints.iter().map(|taint| Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.as_str().to_owned(),
    });
    Node {
        metadata: Some(NodeMetadata { name, labels }),
        spec: Some(NodeSpec { taints: taints.collect() }),
        status: Some(status(pool, &shapes)),
    }
}

fn labels(pool: &MachinePool, choices: &[Choice], shapes: &[Shape]) -> BTreeMap<String, String> {
    let common = |field: fn(&Choice) -> &str| {
        let first = field(choices.first()?);
        (!first.is_empty() && choices.iter().all(|choice| field(choice) == first)).then_some(first)
    };
    let name = pool.name_any();
    let known = [
        (POOL_LABEL, Some(name.as_str())),
        (MARKET_LABEL, common(|choice| &choice.market)),
        (OS_LABEL, Some(pool.labels().get(OS_LABEL).map_or("linux", String::as_str))),
        ("kubernetes.io/arch", shapes::architecture(shapes)),
        ("node.kubernetes.io/instance-type", common(|choice| &choice.instance_type)),
        ("topology.kubernetes.io/region", common(region)),
        ("topology.kubernetes.io/zone", common(|choice| &choice.zone)),
    ];
    let known = known.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into())));
    known.chain(pool.spec.template.spec.node_labels.clone()).collect()
}

fn region(choice: &Choice) -> &str {
    REGION.find(&choice.zone).map_or("", |found| found.as_str())
}

fn status(pool: &MachinePool, shapes: &[Shape]) -> NodeStatus {
    let disk_mib = u64::from(root_volume_gib(pool).unwrap_or(USUAL_ROOT_GIB)) * 1024;
    let mut capacity = shapes::capacity(shapes);
    capacity.insert("pods".into(), MAX_PODS.to_string());
    capacity.insert("ephemeral-storage".into(), format!("{disk_mib}Mi"));

    let memory_mib = shapes.iter().map(|shape| shape.memory_mib).min().unwrap_or_default();
    let memory_mib = (memory_mib * USABLE_MEMORY_PERCENT / 100).saturating_sub(FREE_MEMORY_MIB);
    let disk_mib = disk_mib * USABLE_DISK_PERCENT / 100;
    let mut allocatable = capacity.clone();
    allocatable.insert("memory".into(), format!("{memory_mib}Mi"));
    allocatable.insert("ephemeral-storage".into(), format!("{disk_mib}Mi"));

    let quantities = |amounts: BTreeMap<String, String>| {
        amounts.into_iter().map(|(resource, text)| (resource, Quantity { text })).collect()
    };
    NodeStatus {
        capacity: quantities(capacity),
        allocatable: quantities(allocatable),
        conditions: vec![NodeCondition { r#type: "Ready".into(), status: "True".into() }],
    }
}

/// A volume with no device name is the root. Otherwise it is known by the names that images use.
fn root_volume_gib(pool: &MachinePool) -> Option<u32> {
    let volumes = pool.spec.template.spec.vm.to_proto().ok()?.block_devices;
    let is_root = |name: &str| matches!(name, "" | "/dev/xvda" | "/dev/sda1");
    volumes.iter().find(|volume| is_root(&volume.device_name))?.size_gib
}
