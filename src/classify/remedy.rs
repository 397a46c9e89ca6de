//! What to do about an answer, where its reason's own remedy is too general or would not cure it.

use super::Answer;
use crate::{Error, Reason, v1};

/// Reasons that stand for many causes.
const BROAD: &[Reason] = &[
    Reason::InvalidParameter,
    Reason::UnsupportedConfiguration,
    Reason::OperationNotPermitted,
    Reason::AccountRestriction,
    Reason::QuotaExceeded,
];

/// A reason, the phrases that mark one of its causes, and the remedy for that cause.
#[rustfmt::skip]
const BY_REASON: &[(Reason, &str, &str)] = &[
    (Reason::NoSuitableHost, "do not have a host",
        "Name a Dedicated Host or a host resource group in spec.placement.host_id, allocate a host with auto-placement for this type and zone, or drop the tenancy \"host\"."),
    (Reason::SessionPolicyRejected, "session tags",
        "Pass fewer or shorter session tags to the role. They include the transitive tags of the calling session, which EKS Pod Identity sets unless its session tags are turned off."),
    (Reason::InstanceTypeUnsupported, "requested configuration is currently not supported",
        "Choose a spec.instance_type that the region offers with this market and tenancy. A VPC with dedicated tenancy imposes it on every VM, which rules out types such as t2."),
    (Reason::AccessDenied, "service control polic",
        "Ask the organization's administrator what its service control policy demands. Common demands are IMDSv2, encrypted volumes, certain tags, and certain regions or instance types."),
    (Reason::AccessDenied, "iam:passrole",
        "Allow iam:PassRole on the role of spec.instance_profile in the identity's IAM policy."),
    (Reason::AssumeRoleDenied, "assume the associated role",
        "In the trust policy of the role that the Pod Identity association names, allow both sts:AssumeRole and sts:TagSession to the service pods.eks.amazonaws.com, and check its conditions."),
    (Reason::SubnetFull, "free cidr blocks",
        "Free address prefixes in the subnet, ask for fewer in ipv6_prefix_count, or use another subnet."),
];

/// For the [`BROAD`] reasons: a field, the phrases that mark a cause, and the remedy for it. The
/// first row that fits wins. Each field's last row has no phrases, and fits whatever the text.
#[rustfmt::skip]
const BY_FIELD: &[(&str, &str, &str)] = &[
    ("spec.block_devices", "smaller than*snapshot", "Raise size_gib in spec.block_devices to the snapshot's size, or leave it unset."),
    ("spec.block_devices", "throughput*ratio", "In spec.block_devices, raise iops or lower throughput_mibps to within the ratio that the message gives."),
    ("spec.block_devices", "iops*ratio|size*and iops", "In spec.block_devices, raise size_gib or lower iops: a volume's size limits its IOPS."),
    ("spec.block_devices", "throughput*volumetype|throughput*not supported", "In spec.block_devices, set volume_type to gp3, or leave throughput_mibps unset."),
    ("spec.block_devices", "iops*must be specified|must contain*iops", "Set iops in spec.block_devices: io1 and io2 volumes have no default."),
    ("spec.block_devices", "iops*not supported|iops*volumetype", "In spec.block_devices, set volume_type to gp3, io1 or io2, or leave iops unset."),
    ("spec.block_devices", "requires*encrypted", "In spec.block_devices, set encrypted to true beside kms_key."),
    ("spec.block_devices", "encrypted flag", "Leave encrypted unset in spec.block_devices: the volume takes its encryption from its snapshot."),
    ("spec.block_devices", "encrypted volumes", "Choose a spec.instance_type that takes encrypted volumes, or turn encrypted off in spec.block_devices."),
    ("spec.block_devices", "boot volume", "Give the root device in spec.block_devices an SSD volume_type, such as gp3."),
    ("spec.block_devices", "root device", "Make the root device in spec.block_devices an EBS volume, with no virtual_name or no_device."),
    ("spec.block_devices", "size or snapshot", "Set size_gib or snapshot for each device in spec.block_devices that the image does not map."),
    ("spec.block_devices", "device name|devicename|more than one block|only be modified on ebs", "Give each of spec.block_devices a device_name that neither another nor the image uses, from /dev/sdf to /dev/sdz. Leave it empty for the root device."),
    ("spec.block_devices", "not supported in this region|not available in this region", "In spec.block_devices, use another volume_type: the region does not offer this one."),
    ("spec.block_devices", "virtualname", "Set virtual_name in spec.block_devices to ephemeral0, ephemeral1 and so on, or leave it unset for an EBS volume."),
    ("spec.block_devices", "", "In spec.block_devices, use a volume_type that the zone offers, with size_gib, iops and throughput_mibps within its limits."),

    ("spec.network_interfaces", "support*fabric adapter|efa*not supported|not support*efa", "Choose a spec.instance_type that supports EFA, or leave interface_type unset in spec.network_interfaces."),
    ("spec.network_interfaces", "primary*efa-only", "Give the first of spec.network_interfaces the interface_type \"interface\" or \"efa\"."),
    ("spec.network_interfaces", "efa-only", "Ask for no IP addresses or prefixes on an efa-only interface in spec.network_interfaces."),
    ("spec.network_interfaces", "efa interface count", "Give each EFA in spec.network_interfaces a network_card_index of its own, on a type with enough network cards."),
    ("spec.network_interfaces", "publicip*multiple", "Leave public_ip unset in spec.network_interfaces, or use one interface. A VM with several needs an Elastic IP or a NAT gateway."),
    ("spec.network_interfaces", "publicip|public ip", "Leave public_ip unset in spec.network_interfaces: only a new interface with an IPv4 address can have one."),
    ("spec.network_interfaces", "interface count", "List fewer spec.network_interfaces, or choose a larger spec.instance_type."),
    ("spec.network_interfaces", "network card|networkcard", "Lower network_card_index in spec.network_interfaces, or choose a spec.instance_type with more network cards."),
    ("spec.network_interfaces", "device index|deviceindex|device at index", "Give each of spec.network_interfaces its own device_index on its card, and one of them index 0 on card 0. An interface without one takes its place in the list."),
    ("spec.network_interfaces", "any ipv6 cidr", "Give the subnet an IPv6 block, or ask for no IPv6 addresses or prefixes in spec.network_interfaces."),
    ("spec.network_interfaces", "ipv6 addresses are not supported|not support ipv6", "Choose a spec.instance_type on the Nitro system: older types take neither IPv6 prefixes nor an IPv6-only subnet in spec.network_interfaces."),
    ("spec.network_interfaces", "addresses will exceed|address count", "Lower ipv6_address_count or ipv6_prefix_count in spec.network_interfaces, or choose a larger spec.instance_type."),
    ("spec.network_interfaces", "one of ipv6", "In spec.network_interfaces, ask for IPv6 addresses at the launch and for prefixes after it, as this driver does."),
    ("spec.network_interfaces", "same availability zone", "Use subnets of one zone for all of spec.network_interfaces."),
    ("spec.network_interfaces", "interface id and", "In spec.network_interfaces, give an interface either the id of an existing one or the settings of a new one."),
    ("spec.network_interfaces", "instance-level", "Set the subnet and security groups on each of spec.network_interfaces, and not beside them."),
    ("spec.network_interfaces", "", "Correct the setting of spec.network_interfaces that the message names, or choose a spec.instance_type that supports it."),

    ("spec.tags", "must match pattern", "Use only letters, digits and + - = . , _ : @ in the keys of spec.tags, or keep tags out of instance metadata."),
    ("spec.tags", "maximum length", "Shorten the tag in spec.tags: a key has at most 128 characters, and a value 256."),
    ("spec.tags", "maximum number", "Remove some of spec.tags: a VM has at most 50, counting the scope's and the driver's."),
    ("spec.tags", "reserved", "Rename the key in spec.tags: the prefix \"aws:\" is reserved."),
    ("spec.tags", "tag policy", "Give the tag in spec.tags a value that the organization's tag policy allows, or have the policy changed."),
    ("spec.tags", "", "Correct or remove the tag in spec.tags that the message names."),

    ("spec.placement", "in use in another", "Use a subnet in the zone that the message names, or another group in spec.placement: a cluster placement group cannot span zones."),
    ("spec.placement", "limit of instances", "Use another zone, or another group in spec.placement: a spread placement group holds seven VMs in a zone."),
    ("spec.placement", "placement groups are not supported", "Use a group of another strategy in spec.placement, or a type and tenancy that this one supports."),
    ("spec.placement", "without specifying a tenancy", "In spec.placement, set tenancy to \"host\", or leave host_id and affinity unset."),
    ("spec.placement", "partition", "In spec.placement, name a group with the partition strategy and one of its partitions, or leave partition unset."),
    ("spec.placement", "parameter availabilityzone", "Leave zone unset in spec.placement, or use a subnet in that zone."),
    ("spec.placement", "", "In spec.placement, use a group, host and tenancy that exist in the subnet's zone and suit the instance type."),

    ("spec.cpu_options", "must specify both", "Set both core_count and threads_per_core in spec.cpu_options, or neither."),
    ("spec.cpu_options", "not support", "Drop the option from spec.cpu_options, or choose a spec.instance_type that supports it."),
    ("spec.cpu_options", "", "In spec.cpu_options, use a core_count and threads_per_core that the instance type allows."),

    ("spec.metadata_options", "httptokensenforced", "Set tokens_required to true in spec.metadata_options: the account enforces IMDSv2."),
    ("spec.metadata_options", "", "Correct the option of spec.metadata_options that the message names, or leave it unset. hop_limit is from 1 to 64."),

    ("spec.capacity_reservation", "but not both", "In spec.capacity_reservation, set one of id and resource_group_arn, with no preference but \"capacity-reservations-only\"."),
    ("spec.capacity_reservation", "cannot be used with", "Drop spec.capacity_reservation, or else the spot market or host tenancy: they exclude each other."),
    ("spec.capacity_reservation", "", "Name in spec.capacity_reservation a reservation for this instance type, zone, platform, tenancy and market type."),

    ("spec.market", "maxprice|max price", "Set max_price in spec.market to US dollars an hour, such as \"0.25\", or leave it unset."),
    ("spec.market", "market type", "Set type in spec.market to \"on-demand\" or \"spot\", or to the kind of reservation that the spec names, such as \"capacity-block\"."),
    ("spec.market", "", "Drop the option that the message names, or use on-demand in spec.market."),

    ("spec.instance_type", "ebs-optimized|ebs optimized", "Leave spec.ebs_optimized unset, or choose a spec.instance_type that supports it."),
    ("spec.instance_type", "free tier", "Choose a spec.instance_type of the Free Tier, or upgrade the account's plan."),
    ("spec.instance_type", "", "Choose another spec.instance_type: one that the region offers, and that supports the image and whatever the message names."),

    ("spec.image", "free tier", "Choose a spec.image of the Free Tier, or upgrade the account's plan."),
    ("spec.image", "support|compatible|ebs-backed", "Choose a spec.image that supports what the message names, or drop that option."),
    ("spec.image", "", "Set spec.image to the id of an image in this region: \"ami-\" and 8 or 17 hex digits."),

    ("spec.private_dns_name", "", "Make spec.private_dns_name fit the subnet, or leave it unset: \"ip-name\" and a_record need IPv4, and aaaa_record needs IPv6."),
    ("spec.user_data", "base64", "Encode the user data in base64 exactly once. In spec.user_data, give the plain bytes: the driver encodes them."),
    ("spec.user_data", "", "Shorten spec.user_data to 16 KiB: compress it, or have it fetch the rest at boot."),
    ("spec.security_groups", "non-vpc", "Name a subnet in the VPC of spec.security_groups."),
    ("spec.security_groups", "support", "Remove from spec.security_groups the group that the message names, or drop the option that it does not support."),
    ("spec.security_groups", "", "Set spec.security_groups to the ids, not the names, of groups in the subnet's VPC."),
    ("spec.subnet", "support", "Choose a spec.subnet that supports what the message names, or drop that option."),
    ("spec.subnet", "", "Set spec.subnet to the id of a subnet in this region that suits the VM."),
    ("spec.instance_profile", "", "Set spec.instance_profile to the name or ARN of an instance profile, not of a role."),
    ("spec.key_name", "ed25519", "Set spec.key_name to an RSA key pair, or leave it unset: a Windows image takes no ED25519 key."),
    ("spec.key_name", "", "Set spec.key_name to another key pair of this region, or leave it unset."),

    ("choices.image.ssm_parameter", "", "Correct the name in choices.image.ssm_parameter. Those of EKS begin with /aws/service/eks/optimized-ami/."),

    ("scope.credentials", "durationseconds", "Ask for a shorter session in scope.credentials, or raise the role's maximum. A role assumed from another role allows one hour."),
    ("scope.credentials", "", "Correct the role's ARN, session name or external id in scope.credentials."),
    ("scope.region", "", "Set scope.region to a region that offers what the message names."),
];

/// `error` with the remedy for the cause that `answer` gives.
pub(super) fn refine(error: Error, answer: &Answer<'_>) -> Error {
    let by_reason =
        BY_REASON.iter().find(|&&(reason, says, _)| error.is(reason) && answer.says(says));
    let by_field = || {
        let reason = BROAD.iter().find(|&&reason| error.is(reason))?;
        // A field's last row says how to correct a value, which cannot fix a quota or a policy.
        let about_a_value = reason.entry().code == v1::ErrorCode::InvalidParameter;
        let fits = |says: &str| if says.is_empty() { about_a_value } else { answer.says(says) };
        BY_FIELD.iter().find(|&&(field, says, _)| field == error.field() && fits(says))
    };
    match by_reason.map(|row| row.2).or_else(|| by_field().map(|row| row.2)) {
        Some(remedy) => error.with_remedy(remedy),
        None => error,
    }
}

#[test]
fn a_remedy_names_its_field_and_every_field_has_one() {
    for (field, _, remedy) in BY_FIELD {
        assert!(remedy.contains(field) && remedy.len() <= 400, "{remedy}");
    }
    for field in super::field::all() {
        let last = BY_FIELD.iter().rfind(|row| row.0 == field);
        assert_eq!(last.map(|row| row.1), Some(""), "{field}");
    }
}
