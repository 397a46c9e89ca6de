//! Which part of the request an answer is about.

use super::Answer;
use crate::{Error, Reason, pattern::has_phrase, v1::ErrorCode};

/// The field that the answer points to, where its reason leaves that open.
pub(super) fn at_fault(error: &Error, answer: &Answer<'_>) -> Option<&'static str> {
    if error.is(Reason::InsufficientCapacity) {
        return by_code(answer);
    }
    let may_name_a_field = match error.code() {
        ErrorCode::Transient => error.is(Reason::IncorrectState),
        _ => !matches!(
            error.kind(),
            Some(
                Reason::AccountPendingVerification
                    | Reason::ProtocolError
                    | Reason::TerminationProtected
                    | Reason::TokenMismatch
                    | Reason::TokenSpent
            )
        ),
    };
    if !may_name_a_field || !error.field().is_empty() {
        return None;
    }
    if answer.from_sts {
        return Some("scope.credentials");
    }
    by_code(answer).or_else(|| by_text(answer))
}

fn by_code(answer: &Answer<'_>) -> Option<&'static str> {
    BY_CODE.iter().find(|(_, codes)| answer.has_code(codes)).map(|&(field, _)| field)
}

/// Looks at the parameter that the text names, then at its own words, and last at what it quotes.
fn by_text(answer: &Answer<'_>) -> Option<&'static str> {
    let field_in = |text: &str| BY_TEXT.iter().find(|(_, phrases)| has_phrase(text, phrases));
    let parameter =
        answer.words.split_once(" for parameter ").and_then(|(_, rest)| rest.split(' ').next());
    let &(field, _) = parameter
        .and_then(field_in)
        .or_else(|| field_in(&answer.words))
        .or_else(|| field_in(&answer.text.to_lowercase()))?;
    Some(field).filter(|field| !field.is_empty())
}

#[rustfmt::skip]
const BY_CODE: &[(&str, &str)] = &[
    ("spec.image", "InvalidAMI* InvalidKernel* InvalidRamDisk* NonEBSInstance"),
    ("spec.instance_profile", "*InstanceProfile*"),
    ("spec.user_data", "*UserData*"),
    ("spec.key_name", "*KeyPair*"),
    ("spec.tags", "Tag* InvalidTag*"),
    ("spec.block_devices", "*Volume* *BlockDevice* *Snapshot* *IOPS*"),
    ("spec.capacity_reservation", "*CapacityReservation* *CapacityBlock*"),
    ("spec.market", "*Spot*"),
    ("spec.placement", "*Placement* InvalidHost* UnsupportedHost* *OnHost *Tenancy *Affinity *Zone*"),
    ("spec.security_groups", "InvalidGroup* *SecurityGroup*"),
    ("spec.subnet", "*Subnet* *Vpc*"),
    ("spec.network_interfaces", "*Interface* *Address* Attachment*"),
    ("spec.instance_type", "*InstanceType* *Credit*"),
    ("scope.region", "*Region*"),
];

/// The first matching row wins, so what many messages mention, like the instance type, is last.
#[rustfmt::skip]
const BY_TEXT: &[(&str, &str)] = &[
    ("", "maxresults|filter value|filter*is invalid|filters|parameter instanceid"),
    ("choices.image.ssm_parameter", "is not a valid namespace|reserved parameter name|parameter name: can"),
    ("spec.user_data", "user data|userdata|user-data"),
    ("spec.instance_profile", "instance profile|instanceprofile"),
    ("spec.metadata_options", "instancemetadatatags"),
    ("spec.tags", "tag key|tag value|tags|tagspecification|tag specification|taggable|for tagging"),
    ("spec.metadata_options", "httpendpoint|httptokens|httpput|httpprotocol|http-|hop limit|metadata"),
    ("spec.cpu_options", "cpuoptions|cpu options|corecount|core count|threadspercore|threads per core|cpu cores|sev-snp|sevsnp|nested virtualization"),
    ("spec.private_dns_name", "hostname|privatednsname|resource-name|dns a record|dns aaaa record"),
    ("spec.key_name", "keyname|key pair|keypair"),
    ("spec.capacity_reservation", "reservations cannot be used|requires a capacity reservation"),
    ("spec.market", "spot|market type|markettype|marketoptions|interruptionbehavior|max price|maxprice"),
    ("spec.capacity_reservation", "capacity reservation|capacityreservation|capacity block"),
    ("spec.instance_type", "ebs-optimized|ebs optimized|ebsoptimized|credit specification|cpu credits"),
    ("spec.block_devices", "volume|iops|throughput|snapshot|device name|devicename|block device|blockdevice|/dev/|kms|encrypt| ebs|virtualname"),
    ("spec.network_interfaces", "interface|network card|networkcard|device index|deviceindex|ipv6|ip address|ipaddress|public ip|address*subnet|address*in use| efa|fabric adapter|sourcedestcheck"),
    ("spec.placement", "placement.group|placement group"),
    ("spec.security_groups", "security group|securitygroup|security-group|groupid|groupname|groupset|sg-"),
    ("spec.placement", "placement|tenancy|affinity|partition|dedicated|hostid|host resource group|hostresourcegroup|availabilityzone|invalid availability zone"),
    ("spec.subnet", "subnet"),
    ("spec.image", "imageid|image id|specified image|ami-"),
    ("spec.instance_type", "instance type|instancetype|instances of type"),
    ("spec.image", "image| ami"),
    ("spec.placement", "zone"),
    ("scope.region", "not available in this region"),
];

#[cfg(test)]
pub(super) fn all() -> impl Iterator<Item = &'static str> {
    BY_CODE.iter().chain(BY_TEXT).map(|&(field, _)| field).filter(|field| !field.is_empty())
}
