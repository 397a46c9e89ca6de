//! The least-privilege IAM policy for the features in use.
//!
//! The table of actions says which permissions a feature needs. The table here says on which resources.
//!
//! IAM recognises the driver's VMs and interfaces by a tag that holds their launch's hash. The driver
//! can set that tag and a cluster's only as part of a launch, so it cannot claim a resource that
//! already exists.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    driver::HASH_TAG,
    ec2::{
        Action,
        Feature::{self, *},
    },
};
use Resources::*;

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
    /// Also cover the clusters' VMs and interfaces that lack the driver's own tag.
    pub allow_foreign: bool,
    /// The ids of existing interfaces that specs attach.
    pub interfaces: Vec<String>,
    /// The customer's own keys that encrypt volumes, by id or ARN.
    pub kms_keys: Vec<String>,
}

/// The resources that a statement is for, and its condition.
#[derive(Clone, Copy)]
enum Resources {
    /// EC2 cannot confine a look-up to some resources.
    Everything,
    /// New instances and interfaces that get the driver's tags. An existing interface gets none, and
    /// a VM without them could not be terminated, so neither can be in a launch.
    TaggedAtLaunch,
    /// Instances and interfaces that have the driver's tags.
    Tagged,
    /// What a launch made, for a change that leaves alone the tags that say whose it is.
    KeepingItsOwner,
    ExistingInterfaces,
    WhatALaunchUses,
    OnlyInALaunch,
    NodeRoles,
    ImageParameters,
    AssumableRoles,
    KeysThroughEc2,
    KeyGrantsToAws,
}

/// The IAM actions that a statement allows.
#[derive(Clone, Copy)]
enum Actions {
    /// Those of a feature's permissions that contain this text.
    Of(Feature, &'static str),
    /// Those of every feature in use that begin with one of these texts. A policy's size is limited,
    /// so features share a statement where they can.
    InUse(&'static [&'static str]),
    /// Those that EC2 calls on the driver's behalf.
    Indirect(&'static [&'static str]),
}
use Actions::{InUse, Indirect, Of};

const ON_A_VM_OR_INTERFACE: &[&str] =
    &["ec2:Assign", "ec2:GetConsoleOutput", "ec2:Modify", "ec2:Terminate"];
const VM: &str = "instance";
const INTERFACE: &str = "network-interface";
/// With `kms:CreateGrant`, what the EBS User Guide requires of whoever encrypts a volume.
const KEY_USE: &[&str] =
    &["kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncrypt*"];

/// Each statement's id, actions and resources. One that has no resources is left out.
#[rustfmt::skip]
const STATEMENTS: &[(&str, Actions, Resources)] = &[
    ("Look", InUse(&["ec2:Describe"]), Everything),
    ("LaunchIntoTheCluster", Of(Always, "ec2:RunInstances"), TaggedAtLaunch),
    ("UseInALaunch", Of(Always, "ec2:RunInstances"), WhatALaunchUses),
    ("AttachExistingInterfaces", Of(Always, "ec2:RunInstances"), ExistingInterfaces),
    ("TagAtLaunch", Of(Always, "ec2:CreateTags"), OnlyInALaunch),
    ("PassTheNodesRole", Of(Always, "iam:PassRole"), NodeRoles),
    ("EncryptVolumes", Indirect(KEY_USE), KeysThroughEc2),
    ("AttachEncryptedVolumes", Indirect(&["kms:CreateGrant"]), KeyGrantsToAws),
    ("ActWithinTheCluster", InUse(ON_A_VM_OR_INTERFACE), Tagged),
    ("ChangeExistingInterfaces", InUse(&["ec2:Assign", "ec2:Modify"]), ExistingInterfaces),
    ("OnlyForTags", Of(TagChanges, "Tags"), KeepingItsOwner),
    ("OnlyForImageParameters", Of(Choices, "ssm:GetParameter"), ImageParameters),
    ("OnlyForAssumedRoles", Of(AssumedRoles, "sts:AssumeRole"), AssumableRoles),
];

const USED_IN_A_LAUNCH: &[&str] = &[
    "capacity-reservation",
    "image",
    "key-pair",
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
        for &(id, actions, resources) in STATEMENTS {
            let action = self.permissions(actions);
            for (index, (resource, condition)) in self.grants(resources).into_iter().enumerate() {
                let sid = if index == 0 { id.to_owned() } else { format!("{id}{}", index + 1) };
                let (effect, action) = ("Allow", action.clone());
                statement.push(Statement { sid, effect, action, resource, condition });
            }
        }
        statement.retain(|it| !it.action.is_empty() && !it.resource.is_empty());
        Document { version: "2012-10-17", statement }
    }

    fn permissions(&self, actions: Actions) -> BTreeSet<&'static str> {
        match actions {
            Indirect(names) => names.iter().copied().collect(),
            InUse(prefixes) => {
                let is_used = |action: &&Action| action.features().iter().any(|it| self.uses(*it));
                let names = Action::ALL.iter().filter(is_used).flat_map(|it| it.rights()).copied();
                names.filter(|name| prefixes.iter().any(|it| name.starts_with(it))).collect()
            }
            Of(feature, _) if !self.uses(feature) => BTreeSet::new(),
            Of(feature, part) => {
                let actions = Action::ALL.iter().filter(|it| it.features().contains(&feature));
                let names = actions.flat_map(|action| action.rights()).copied();
                names.filter(|name| name.contains(part)).collect()
            }
        }
    }

    fn uses(&self, feature: Feature) -> bool {
        // The statement for assumed roles is left out anyway if no role is named.
        matches!(feature, Always | AssumedRoles) || self.features.contains(&feature)
    }

    /// The ARNs and the condition of each statement that is needed to cover `resources`.
    fn grants(&self, resources: Resources) -> Vec<(Vec<String>, Value)> {
        let (arns, condition) = match resources {
            TaggedAtLaunch => return self.for_each_cluster(&[VM, INTERFACE], "aws:RequestTag"),
            Tagged => return self.for_each_cluster(&[VM, INTERFACE], "aws:ResourceTag"),
            KeepingItsOwner => return self.for_tag_changes(),
            Everything => (vec!["*".to_owned()], Value::Null),
            ExistingInterfaces => {
                (self.arns(&self.interfaces, "ec2:*:*:network-interface"), Value::Null)
            }
            WhatALaunchUses => {
                // An image or a host group can bring a licence configuration into the launch.
                let others =
                    ["resource-groups:*:*:group/*", "license-manager:*:*:license-configuration:*"];
                let mut arns = self.ec2_arns(USED_IN_A_LAUNCH);
                arns.extend(others.map(|rest| format!("arn:{}:{rest}", self.partition)));
                (arns, Value::Null)
            }
            KeysThroughEc2 => (
                self.arns(&self.kms_keys, "kms:*:*:key"),
                json!({"StringLike": {"kms:ViaService": "ec2.*"}}),
            ),
            KeyGrantsToAws => (
                self.arns(&self.kms_keys, "kms:*:*:key"),
                json!({"Bool": {"kms:GrantIsForAWSResource": "true"}}),
            ),
            OnlyInALaunch => (
                vec!["*".to_owned()],
                json!({"StringEquals": {"ec2:CreateAction": "RunInstances"}}),
            ),
            NodeRoles => (
                self.arns(&self.node_roles, "iam::*:role"),
                json!({"StringEquals": {"iam:PassedToService": self.names_of_ec2()}}),
            ),
            ImageParameters => (self.parameter_arns(), Value::Null),
            AssumableRoles => (self.arns(&self.assumed_roles, "iam::*:role"), Value::Null),
        };
        vec![(arns, condition)]
    }

    /// All conditions of a statement have to hold, so each cluster needs a statement of its own.
    fn for_each_cluster(&self, kinds: &[&str], tag_key: &str) -> Vec<(Vec<String>, Value)> {
        let grant = |cluster| {
            // IAM writes "the tag is there" as "it is false that the tag is null".
            let mut is_null =
                json!({format!("{tag_key}/kubernetes.io/cluster/{cluster}"): "false"});
            if !self.allow_foreign {
                is_null[format!("{tag_key}/{HASH_TAG}")] = "false".into();
            }
            (self.ec2_arns(kinds), json!({"Null": is_null}))
        };
        self.clusters.iter().map(grant).collect()
    }

    fn for_tag_changes(&self) -> Vec<(Vec<String>, Value)> {
        let kinds = [VM, INTERFACE, "spot-instances-request", "volume"];
        let mut grants = self.for_each_cluster(&kinds, "aws:ResourceTag");
        for (_, condition) in &mut grants {
            condition["ForAllValues:StringNotLike"] =
                json!({"aws:TagKeys": ["kubernetes.io/cluster/*", HASH_TAG]});
            // A DeleteTags that names no key removes every tag, and would pass the condition above.
            condition["Null"]["aws:TagKeys"] = "false".into();
            // The list above minds the case of a key, but a condition on one tag does not. So a foreign
            // VM could be given a "VMDRIVER:SPEC" that other statements accept.
            if self.allow_foreign {
                condition["Null"][format!("aws:RequestTag/{HASH_TAG}")] = "true".into();
            }
        }
        grants
    }

    fn ec2_arns(&self, kinds: &[&str]) -> Vec<String> {
        kinds.iter().map(|kind| format!("arn:{}:ec2:*:*:{kind}/*", self.partition)).collect()
    }

    fn arns(&self, names_or_arns: &[String], kind: &str) -> Vec<String> {
        names_or_arns.iter().map(|name| self.arn(name, kind)).collect()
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
        let mut names = vec!["ec2.amazonaws.com"];
        for (partition, name) in
            [("aws-cn", "ec2.amazonaws.com.cn"), ("aws-eusc", "ec2.amazonaws.eu")]
        {
            if self.partition == partition || self.partition == "*" {
                names.push(name);
            }
        }
        names
    }
}
