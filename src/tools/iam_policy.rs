//! The least IAM policy for the features in use.
//!
//! Which rights a feature needs comes from the table of actions. The table here adds how far each
//! right has to reach.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use crate::ec2::{
    Action,
    Feature::{self, *},
};
use Reach::*;

/// IAM's limit for a managed policy. White space does not count.
pub const MAX_POLICY_CHARS: usize = 6144;

/// What a policy is for.
pub struct Policy {
    /// Such as `aws-cn`, or `*` for any.
    pub partition: String,
    pub clusters: Vec<String>,
    /// The roles in the VMs' instance profiles, by name or ARN.
    pub node_roles: Vec<String>,
    /// Those in use besides [`Feature::Always`].
    pub features: Vec<Feature>,
    /// The account's own SSM parameters that hold images. AWS's public ones are always allowed.
    pub parameters: Vec<String>,
    /// The roles that the driver assumes, by name or ARN.
    pub assumed_roles: Vec<String>,
}

/// The resources that a statement is for, and its condition.
#[derive(Clone, Copy)]
enum Reach {
    /// EC2 cannot confine a look-up to some resources.
    Everything,
    /// Instances that get a cluster's tag at launch.
    NewVmsOfCluster,
    /// Resources of this kind that have a cluster's tag.
    OfCluster(&'static str),
    /// All resources of these kinds.
    AnyOf(&'static [&'static str]),
    WhatALaunchUses,
    OnlyInALaunch,
    NodeRoles,
    ImageParameters,
    AssumableRoles,
}

const LOOK_UPS: &str = "ec2:Describe";

/// A statement's id, its feature, what the rights that it takes of that feature begin with, and its reach.
#[rustfmt::skip]
const STATEMENTS: &[(&str, Feature, &str, Reach)] = &[
    ("Look", Always, LOOK_UPS, Everything),
    ("LaunchIntoTheCluster", Always, "ec2:RunInstances", NewVmsOfCluster),
    ("UseInALaunch", Always, "ec2:RunInstances", WhatALaunchUses),
    ("TagAtLaunch", Always, "ec2:CreateTags", OnlyInALaunch),
    ("PassTheNodesRole", Always, "iam:PassRole", NodeRoles),
    ("TerminateWithinTheCluster", Always, "ec2:TerminateInstances", OfCluster("instance")),
    ("OnlyForSourceDestCheck", SourceDestCheck, "ec2:Modify", AnyOf(&["instance", "network-interface"])),
    ("OnlyForIpv6Prefixes", Ipv6Prefixes, "ec2:Assign", OfCluster("network-interface")),
    ("OnlyForIpv6PrefixLookUps", Ipv6Prefixes, LOOK_UPS, Everything),
    ("OnlyForValidateVm", Validation, LOOK_UPS, Everything),
    ("OnlyForChoices", Choices, LOOK_UPS, Everything),
    ("OnlyForImageParameters", Choices, "ssm:GetParameter", ImageParameters),
    ("OnlyForDiagnoseVm", Diagnosis, "ec2:GetConsoleOutput", OfCluster("instance")),
    ("OnlyForDiagnoseVmLookUps", Diagnosis, LOOK_UPS, Everything),
    ("OnlyForNotices", Notices, LOOK_UPS, Everything),
    ("OnlyForAssumedRoles", AssumedRoles, "sts:AssumeRole", AssumableRoles),
];

const USED_IN_A_LAUNCH: &[&str] = &[
    "capacity-reservation",
    "image",
    "key-pair",
    "network-interface",
    "placement-group",
    "security-group",
    "snapshot",
    "spot-instances-request",
    "subnet",
    "volume",
];

/// A policy in IAM's JSON.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Document {
    version: &'static str,
    statement: Vec<Statement>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Statement {
    sid: String,
    effect: &'static str,
    action: BTreeSet<&'static str>,
    resource: Vec<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    condition: Value,
}

impl Policy {
    pub fn document(&self) -> Document {
        let mut statement = Vec::new();
        for &(id, feature, prefix, reach) in STATEMENTS {
            let actions = Action::ALL.iter().filter(|it| it.features().contains(&feature));
            let rights = actions.flat_map(|it| it.rights()).filter(|it| it.starts_with(prefix));
            let rights: BTreeSet<_> = rights.copied().collect();
            if rights.is_empty() || !self.uses(feature) {
                continue;
            }
            for (index, (resource, condition)) in self.grants(reach).into_iter().enumerate() {
                let sid = if index == 0 { id.to_owned() } else { format!("{id}{}", index + 1) };
                let (effect, action) = ("Allow", rights.clone());
                statement.push(Statement { sid, effect, action, resource, condition });
            }
        }
        statement.retain(|it| !it.resource.is_empty());
        Document { version: "2012-10-17", statement }
    }

    fn uses(&self, feature: Feature) -> bool {
        // A statement for assumed roles drops out when it names none.
        matches!(feature, Always | AssumedRoles) || self.features.contains(&feature)
    }

    /// The resources and the condition of each statement that `reach` takes.
    fn grants(&self, reach: Reach) -> Vec<(Vec<String>, Value)> {
        let (resources, condition) = match reach {
            NewVmsOfCluster => return self.for_each_cluster("instance", "RequestTag"),
            OfCluster(kind) => return self.for_each_cluster(kind, "ResourceTag"),
            Everything => (vec!["*".to_owned()], Value::Null),
            AnyOf(kinds) => (self.ec2_arns(kinds), Value::Null),
            WhatALaunchUses => {
                let host_groups = format!("arn:{}:resource-groups:*:*:group/*", self.partition);
                ([self.ec2_arns(USED_IN_A_LAUNCH), vec![host_groups]].concat(), Value::Null)
            }
            OnlyInALaunch => (
                vec!["*".to_owned()],
                json!({"StringEquals": {"ec2:CreateAction": "RunInstances"}}),
            ),
            NodeRoles => (
                self.role_arns(&self.node_roles),
                json!({"StringEquals": {"iam:PassedToService": self.names_of_ec2()}}),
            ),
            ImageParameters => (self.parameter_arns(), Value::Null),
            AssumableRoles => (self.role_arns(&self.assumed_roles), Value::Null),
        };
        vec![(resources, condition)]
    }

    /// All conditions of a statement have to hold, so each cluster needs a statement of its own.
    fn for_each_cluster(&self, kind: &str, tags: &str) -> Vec<(Vec<String>, Value)> {
        let grant = |cluster| {
            let key = format!("aws:{tags}/kubernetes.io/cluster/{cluster}");
            (self.ec2_arns(&[kind]), json!({"Null": {key: "false"}}))
        };
        self.clusters.iter().map(grant).collect()
    }

    fn ec2_arns(&self, kinds: &[&str]) -> Vec<String> {
        kinds.iter().map(|kind| format!("arn:{}:ec2:*:*:{kind}/*", self.partition)).collect()
    }

    fn role_arns(&self, roles: &[String]) -> Vec<String> {
        roles.iter().map(|role| self.arn(role, "iam::*:role")).collect()
    }

    /// Parameter Store also holds secrets, so the driver may read only what is named.
    fn parameter_arns(&self) -> Vec<String> {
        // A public parameter's ARN has no account or the caller's, depending on where AWS shows it.
        // Users cannot name a parameter of their own /aws/..., so the wildcard adds none.
        let names =
            ["/aws/service/*"].into_iter().chain(self.parameters.iter().map(String::as_str));
        names.map(|name| self.arn(name, "ssm:*:*:parameter")).collect()
    }

    fn arn(&self, name_or_arn: &str, kind: &str) -> String {
        if name_or_arn.starts_with("arn:") {
            return name_or_arn.to_owned();
        }
        format!("arn:{}:{kind}/{}", self.partition, name_or_arn.trim_start_matches('/'))
    }

    /// What IAM calls the service that a role is passed to. Some partitions have a second name for it.
    fn names_of_ec2(&self) -> Vec<&'static str> {
        let local = [("aws-cn", "ec2.amazonaws.com.cn"), ("aws-eusc", "ec2.amazonaws.eu")];
        let local = local.into_iter().filter(|it| [it.0, "*"].contains(&&*self.partition));
        ["ec2.amazonaws.com"].into_iter().chain(local.map(|it| it.1)).collect()
    }
}
