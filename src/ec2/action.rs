//! Every AWS action that the driver calls.
//!
//! A request can only be sent as an [`Action`], and each has a row here. The pacer takes its buckets
//! from this table and the IAM policy its rights, so a new action cannot be left out of either.

use std::fmt;

use Effect::{Changes, Reads};
use Feature::{
    Always, AssumedRoles, Choices, Diagnosis, Ipv6Prefixes, Notices, SourceDestCheck, TagChanges,
    Validation,
};
use Service::{Ec2, Ssm, Sts};

/// The service that answers an action.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    /// With the action's token bucket as AWS publishes it: its size, and its refill per second.
    Ec2(u32, f64),
    /// Systems Manager, with a bucket like those of EC2.
    Ssm(u32, f64),
    /// Not paced. Its answers are cached, so the driver asks about once an hour for each identity.
    Sts,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Changes,
}

/// What an operator has to be using for the driver to need an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    Always,
    AssumedRoles,
    Choices,
    Diagnosis,
    Ipv6Prefixes,
    Notices,
    SourceDestCheck,
    TagChanges,
    Validation,
}

struct Row {
    name: &'static str,
    service: Service,
    effect: Effect,
    features: &'static [Feature],
    rights: &'static [&'static str],
}

macro_rules! actions {
    ($($name:ident: $service:expr, $effect:expr, $features:expr, $rights:expr;)*) => {
        /// An action of EC2, SSM or STS, by its name in AWS's API.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Action {
            $($name,)*
        }

        impl Action {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            const fn row(self) -> Row {
                match self {
                    $(Self::$name => Row {
                        name: stringify!($name),
                        service: $service,
                        effect: $effect,
                        features: &$features,
                        rights: &$rights,
                    },)*
                }
            }
        }
    };
}

/// All look-ups that have a filter or are paged have a bucket of this size, each of its own.
const LOOK_UP: Service = Ec2(100, 20.0);

actions! {
    RunInstances: Ec2(5, 2.0), Changes, [Always],
        ["ec2:RunInstances", "ec2:CreateTags", "iam:PassRole"];
    TerminateInstances: Ec2(100, 5.0), Changes, [Always], ["ec2:TerminateInstances"];
    ModifyNetworkInterfaceAttribute: Ec2(100, 5.0), Changes, [SourceDestCheck],
        ["ec2:ModifyNetworkInterfaceAttribute"];
    AssignIpv6Addresses: Ec2(100, 5.0), Changes, [Ipv6Prefixes], ["ec2:AssignIpv6Addresses"];
    CreateTags: Ec2(100, 10.0), Changes, [TagChanges], ["ec2:CreateTags"];
    DeleteTags: Ec2(100, 10.0), Changes, [TagChanges], ["ec2:DeleteTags"];

    DescribeImages: LOOK_UP, Reads, [Always], ["ec2:DescribeImages"];
    DescribeInstances: LOOK_UP, Reads, [Always], ["ec2:DescribeInstances"];
    DescribeInstanceTypeOfferings: LOOK_UP, Reads, [Choices, Validation], ["ec2:DescribeInstanceTypeOfferings"];
    DescribeInstanceTypes: LOOK_UP, Reads, [Choices, Validation], ["ec2:DescribeInstanceTypes"];
    DescribeKeyPairs: LOOK_UP, Reads, [Validation], ["ec2:DescribeKeyPairs"];
    DescribeNetworkInterfaces: LOOK_UP, Reads, [Choices, Validation, Ipv6Prefixes, TagChanges], ["ec2:DescribeNetworkInterfaces"];
    DescribeSecurityGroups: LOOK_UP, Reads, [Choices, Validation], ["ec2:DescribeSecurityGroups"];
    DescribeSnapshots: LOOK_UP, Reads, [Validation], ["ec2:DescribeSnapshots"];
    DescribeSubnets: LOOK_UP, Reads, [Choices, Validation, Ipv6Prefixes], ["ec2:DescribeSubnets"];
    DescribeVolumes: LOOK_UP, Reads, [TagChanges], ["ec2:DescribeVolumes"];

    GetConsoleOutput: LOOK_UP, Reads, [Diagnosis], ["ec2:GetConsoleOutput"];
    DescribeInstanceStatus: LOOK_UP, Reads, [Diagnosis, Notices], ["ec2:DescribeInstanceStatus"];
    DescribeSpotInstanceRequests: LOOK_UP, Reads, [Diagnosis, Notices], ["ec2:DescribeSpotInstanceRequests"];

    // Half of the 40 a second that all of an account's readers of parameters share.
    GetParameter: Ssm(20, 20.0), Reads, [Choices], ["ssm:GetParameter"];

    AssumeRole: Sts, Reads, [AssumedRoles], ["sts:AssumeRole"];
    // No policy is consulted for these two: the first is not signed, and the second is open to all.
    AssumeRoleWithWebIdentity: Sts, Reads, [AssumedRoles], [];
    GetCallerIdentity: Sts, Reads, [Always], [];
}

impl Action {
    pub const fn name(self) -> &'static str {
        self.row().name
    }

    pub const fn service(self) -> Service {
        self.row().service
    }

    /// Whether a request that got no answer may have left the account in another state.
    pub fn changes_anything(self) -> bool {
        self.row().effect == Changes
    }

    /// The driver calls the action if any of these is in use.
    pub fn features(self) -> &'static [Feature] {
        self.row().features
    }

    /// The IAM actions that a policy has to allow for it.
    pub fn rights(self) -> &'static [&'static str] {
        self.row().rights
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
