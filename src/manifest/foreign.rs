//! Says what a file is, when it describes VMs in a form that is not read.

use super::{names, refuse, yaml::Node};
use crate::Error;

const READ: &str = "the file holds no MachineClass, AWSMachine or AWSMachineTemplate, and no \
                    Machine or MachinePool of vmdriver.internal";
const MAX_KINDS_SHOWN: usize = 4;

/// Projects by the end of their API groups.
const PROJECTS: [(&str, &str); 7] = [
    ("openshift.io", "OpenShift"),
    ("karpenter.sh", "Karpenter"),
    ("karpenter.k8s.aws", "Karpenter"),
    ("cluster.x-k8s.io", "Cluster API"),
    ("sapcloud.io", "Gardener"),
    ("gardener.cloud", "Gardener"),
    ("eksctl.io", "eksctl"),
];

/// AWS's own formats, by keys that a spec has in no spelling.
const AWS_FORMATS: [(&str, &[&str]); 4] = [
    ("a CloudFormation template", &["AWSTemplateFormatVersion", "Resources"]),
    ("an EC2 launch template", &["LaunchTemplateData", "LaunchTemplateVersions"]),
    ("the AWS CLI's description of instances", &["Reservations", "Instances", "InstanceId"]),
    (
        "a launch in AWS's own format, as for `aws ec2 run-instances`",
        &["ImageId", "LaunchTemplate", "MinCount", "BlockDeviceMappings", "TagSpecifications"],
    ),
];

/// Only AWS's exact spelling counts: `image_id` is more likely a typo in a spec of our own.
pub fn aws_format(document: &Node) -> Option<&'static str> {
    let entries = document.entries()?;
    let has_one_of = |keys: &[&str]| entries.iter().any(|entry| keys.contains(&&*entry.key));
    AWS_FORMATS.iter().find(|(_, keys)| has_one_of(keys)).map(|(format, _)| *format)
}

/// The error for a file with nothing to convert.
pub fn refusal<'a>(documents: &[Node], objects: impl Iterator<Item = &'a Node>) -> Error {
    if let Some(format) = documents.iter().find_map(aws_format) {
        return refuse(format_args!(
            "this is {format}, which is not read: {READ}; write it as a spec, with keys such as \
             image, instance_type and subnet"
        ));
    }
    let mut kinds = Vec::new();
    for kind in objects.filter_map(kind_and_project) {
        if kinds.len() == MAX_KINDS_SHOWN && !kinds.contains(&kind) {
            kinds.push("others".to_owned());
            break;
        } else if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    if kinds.is_empty() {
        return refuse(READ);
    }
    refuse(format_args!("{READ}, which are the kinds that are read; it has {}", kinds.join(", ")))
}

fn kind_and_project(object: &Node) -> Option<String> {
    let kind = names::shown(object.text_at(&["kind"])?.trim());
    let version = object.text_at(&["apiVersion"]).unwrap_or_default();
    let Some((group, _)) = version.split_once('/') else { return Some(kind.to_owned()) };
    Some(match PROJECTS.iter().find(|(end, _)| group.ends_with(end)) {
        Some((_, project)) => format!("{project}'s {kind}"),
        None => format!("{kind} of {}", names::shown(group)),
    })
}
