//! Whose value EC2 refused, and where it stands in the spec.
//!
//! A launch holds more than its spec: the driver's tags and options, the image's volumes, and the
//! defaults of the account and the subnet. EC2's answer does not tell these apart, but the spec does.

use super::Answer;
use crate::{
    Error, Reason,
    v1::{ErrorCode, VmSpec},
};

/// Corrects the reason and the field of a launch's `error`, using the `spec` that was launched.
pub fn locate(error: Error, spec: &VmSpec) -> Error {
    let elsewhere =
        error.cloud().and_then(|said| blame_outside_spec(&error, &Answer::new(said), spec));
    elsewhere.unwrap_or_else(|| locate_in_interfaces(error, spec))
}

/// The error to give instead, if the value that EC2 refused does not come from `spec`.
fn blame_outside_spec(error: &Error, answer: &Answer<'_>, spec: &VmSpec) -> Option<Error> {
    if error.field() == "spec.tags" {
        return blame_tags(error, answer, spec);
    }
    if error.code() != ErrorCode::InvalidParameter {
        return None;
    }
    let (disks, interfaces) = (&spec.block_devices, &spec.network_interfaces);
    let sets_deletion = disks.iter().any(|disk| disk.delete_on_termination.is_some())
        || interfaces.iter().any(|interface| interface.delete_on_termination.is_some());
    let sets_tenancy = spec.placement.as_ref().is_some_and(|it| !it.tenancy.is_empty());

    if answer
        .says("instancemetadatatags|instance metadata tags|interruptionbehavior|spotinstancetype")
        || (answer.says("deleteontermination|delete on termination") && !sets_deletion)
    {
        Some(as_reason(error, Reason::DriverValueRefused))
    } else if answer.says("device index|deviceindex")
        && interfaces.iter().all(|interface| interface.device_index.is_none())
    {
        let remedy = "The driver numbered the interfaces by their place in the list. Override that \
                      with a device_index on each of spec.network_interfaces.";
        Some(as_reason(error, Reason::DriverValueRefused).with_remedy(remedy))
    } else if answer.has_code("EncryptedVolumesNotSupported") {
        if may_ask_for_encryption(spec) {
            return None;
        }
        let remedy = "Choose a spec.instance_type that takes encrypted volumes: the account's \
                      default or the image encrypts them.";
        let error = as_reason(error, Reason::AccountRestriction).with_field("spec.instance_type");
        Some(error.with_remedy(remedy))
    } else if error.field() == "spec.block_devices" && is_volume_of_image(answer, spec) {
        let remedy = "EC2 refuses a volume that the image maps. Override it in spec.block_devices, \
                      or use another image.";
        Some(as_reason(error, Reason::ImageUnusable).with_remedy(remedy))
    } else if error.field() == "spec.placement" && answer.says("dedicated") && !sets_tenancy {
        let remedy = "The VPC imposes dedicated tenancy. Drop what the message names, or use a \
                      subnet in another VPC.";
        Some(as_reason(error, Reason::AccountRestriction).with_remedy(remedy))
    } else {
        None
    }
}

/// Whether the spec, with its defaults, may be why a volume is encrypted.
fn may_ask_for_encryption(spec: &VmSpec) -> bool {
    let (disks, by_default) = (&spec.block_devices, spec.defaults.is_empty());
    let names_root = disks.iter().any(|disk| disk.device_name.is_empty());
    (by_default && !names_root)
        || disks.iter().any(|it| it.encrypted.unwrap_or(by_default) || !it.snapshot.is_empty())
}

fn blame_tags(error: &Error, answer: &Answer<'_>, spec: &VmSpec) -> Option<Error> {
    let blame_driver = || as_reason(error, Reason::DriverValueRefused);
    // Every launch turns tags in metadata off, so only the account can have turned them on again.
    if answer.says("must match pattern") {
        return Some(blame_driver().with_remedy(METADATA_TAGS_REMEDY));
    }
    // The driver chooses which kinds of resource to tag.
    if answer.says("taggable|for tagging|tag specification") {
        return Some(blame_driver());
    }
    let quoted = answer.text.split_once('\'').and_then(|(_, rest)| rest.split_once('\''));
    match quoted.map(|(key, _)| key) {
        Some(key) if is_drivers_tag(key) => Some(blame_driver()),
        Some(key) if spec.tags.iter().any(|(k, v)| k == key || v == key) => None,
        None if !spec.tags.is_empty() => None,
        _ => Some(move_to_field(error.clone(), "scope.tags")),
    }
}

const METADATA_TAGS_REMEDY: &str = "Keep tags out of instance metadata, in the account's defaults or \
    the organization's policy. EC2 allows no slash in a key there, and a cluster's tag needs two.";

fn is_drivers_tag(key: &str) -> bool {
    key == "Name" || key.starts_with("vmdriver:") || key.starts_with("kubernetes.io/cluster/")
}

/// Blames the driver, not the spec, if EC2 refused the cluster's tag for its slashes. Every launch
/// has that tag, so this needs no spec.
pub(super) fn blame_cluster_tag(error: Error, answer: &Answer<'_>) -> Error {
    if answer.says("must match pattern") && answer.text.contains("'kubernetes.io/cluster/") {
        as_reason(&error, Reason::DriverValueRefused).with_remedy(METADATA_TAGS_REMEDY)
    } else {
        error
    }
}

fn is_volume_of_image(answer: &Answer<'_>, spec: &VmSpec) -> bool {
    let mut words = answer.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '/');
    let named = words.find(|word| word.starts_with("/dev/"));
    // A device with no name is the root device, which may be the one that EC2 names.
    let may_be = |name: &str| name.is_empty() || named.is_none() || answer.text.contains(name);
    !spec.block_devices.iter().any(|device| may_be(&device.device_name))
}

/// The same message and cloud error, with the code, verdict, field and remedy of `reason`.
fn as_reason(error: &Error, reason: Reason) -> Error {
    let other = Error::new(reason, error.message()).with_outcome_unknown(error.outcome_unknown());
    match error.cloud() {
        Some(said) => other.with_cloud(said.clone()),
        None => other,
    }
}

/// Points `error` and its remedy at `field`.
fn move_to_field(error: Error, field: &str) -> Error {
    let remedy = error.remedy().replace(error.field(), field);
    error.with_remedy(remedy).with_field(field)
}

/// A spec gives its subnet and groups either at its top or on each interface.
fn locate_in_interfaces(error: Error, spec: &VmSpec) -> Error {
    let interfaces = &spec.network_interfaces;
    let part = match error.field().strip_prefix("spec.") {
        Some("network_interfaces") if interfaces.is_empty() && !spec.subnet.is_empty() => {
            return move_to_field(error, "spec.subnet");
        }
        Some(part @ ("subnet" | "security_groups")) if !interfaces.is_empty() => part,
        _ => return error,
    };
    let resource = error.metadata("resource");
    let holder = interfaces.iter().position(|interface| {
        let mut ids = interface.security_groups.iter().chain([&interface.subnet]);
        ids.any(|id| Some(id.as_str()) == resource)
    });
    match holder.or((interfaces.len() == 1).then_some(0)) {
        Some(index) => {
            let field = format!("spec.network_interfaces[{index}].{part}");
            move_to_field(error, &field)
        }
        None => {
            let field = format!("each {part} in spec.network_interfaces");
            move_to_field(error, &field).with_field("spec.network_interfaces")
        }
    }
}
