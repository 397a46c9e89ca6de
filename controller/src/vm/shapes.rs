//! What all of a template's instance types have, in Kubernetes' terms.

use std::collections::BTreeMap;

use vmdriver::v1::Shape;

/// The resource that each maker's device plugin offers, by the name that EC2 has for the maker.
const GPU_RESOURCES: [(&str, &str); 2] = [("NVIDIA", "nvidia.com/gpu"), ("AMD", "amd.com/gpu")];

/// The least of each resource. The autoscaler adds a machine for a pod that fits this, and the pod
/// must then fit whichever type the machine gets.
pub fn capacity(shapes: &[Shape]) -> BTreeMap<String, String> {
    let least =
        |amount: &dyn Fn(&Shape) -> u64| shapes.iter().map(amount).min().unwrap_or_default();
    let mut amounts = vec![
        ("cpu", least(&|shape| shape.vcpus.into()), ""),
        ("memory", least(&|shape| shape.memory_mib), "Mi"),
    ];
    for (maker, resource) in GPU_RESOURCES {
        let gpus = |shape: &Shape| {
            if shape.gpu_manufacturer.eq_ignore_ascii_case(maker) { shape.gpus.into() } else { 0 }
        };
        amounts.push((resource, least(&gpus), ""));
    }
    let present = amounts.into_iter().filter(|&(_, amount, _)| amount > 0);
    present.map(|(name, amount, unit)| (name.to_owned(), format!("{amount}{unit}"))).collect()
}

/// As in the label `kubernetes.io/arch`, or `None` if the types differ in it.
pub fn architecture(shapes: &[Shape]) -> Option<&'static str> {
    let all_are = |architecture| shapes.iter().all(|shape| shape.architecture == architecture);
    let names = [("x86_64", "amd64"), ("arm64", "arm64")];
    names.into_iter().find(|&(in_ec2, _)| all_are(in_ec2)).map(|(_, in_kubernetes)| in_kubernetes)
}
