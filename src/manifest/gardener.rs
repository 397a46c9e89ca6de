//! A Gardener `MachineClass` for AWS, read as machine-controller-manager-provider-aws reads it.
//!
//! The cluster tag gives the scope's cluster, and the role tag becomes a scope tag that matches any
//! value. A disk named `/root`, or a sole disk, is the root device. Any `spotPrice`, even an empty
//! one, means spot. `kmsKeyID`, `ebsOptimized`, `monitoring`, `noDevice` and `virtualName` are
//! applied with a note, because Gardener's own provider never sends them.
//!
//! The client token is derived from the spec. So if a change here converts a class differently, EC2
//! no longer recognises the repeat of a launch that was sent before the change.

use std::collections::BTreeMap;

use super::{
    Gap,
    fields::{ENABLED, Field, Object},
    unless_empty, yaml,
};
use crate::v1::{
    BlockDevice, CapacityReservation, CpuOptions, Market, NetworkInterface, Placement, Scope,
    VmSpec,
};

const CLUSTER_TAG: &str = "kubernetes.io/cluster/";
const ROLE_TAG: &str = "kubernetes.io/role/";
const NEVER_SENT: &str = "carried over, though Gardener's own provider never sends it to EC2";
const NEVER_SENT_BESIDE_MARKET: &str =
    "carried over, though Gardener's own provider drops it beside instanceMarketOptions";
const GARDENER_REFUSES: &str = "Gardener's own provider would refuse the class";

pub fn convert(class: &Field) -> (Scope, VmSpec) {
    let provider = class.get("provider");
    if !["", "aws"].contains(&provider.text().to_ascii_lowercase().as_str()) {
        provider.block("the class is for a provider other than AWS");
        return Default::default();
    }
    class.object(|class| {
        class.skip(&["apiVersion", "kind", "metadata", "provider"]);
        let converted = class.take("providerSpec").object(|provider_spec| {
            let spec = spec(provider_spec);
            (scope(provider_spec, &spec.tags), spec)
        });
        class.mention(&["secretRef"], "the Secret is not read: supply user data and credentials");
        class.mention(&["credentialsSecretRef"], "the Secret is not read: supply credentials");
        class.mention(&["nodeTemplate"], "is for the cluster autoscaler, and not part of a launch");
        converted
    })
}

/// Gardener finds a class's VMs by the keys of its cluster and role tags, whatever their values.
fn scope(spec: &mut Object, tags: &BTreeMap<String, String>) -> Scope {
    let region_field = spec.take("region").fills(Gap::Region);
    let region = region_field.text();
    region_field.require(&region, "region");

    let field = spec.take("tags");
    let mut clusters = tags.keys().filter(|key| key.starts_with(CLUSTER_TAG));
    let cluster = clusters.next().map_or("", |key| &key[CLUSTER_TAG.len()..]).to_owned();
    let mut scope_keys: Vec<_> = clusters.collect();
    if !scope_keys.is_empty() {
        field.inform("several cluster tags: the scope is the VMs that have them all");
    }
    if !tags.keys().any(|key| key.contains(ROLE_TAG)) {
        field.inform(format_args!("no {ROLE_TAG} tag, so the scope is the whole cluster"));
    }
    scope_keys.extend(tags.keys().filter(|key| key.contains(ROLE_TAG)));
    field.fills(Gap::Cluster).require(&cluster, "kubernetes.io/cluster/ tag");

    let tags = scope_keys.into_iter().map(|key| (key.clone(), String::new())).collect();
    Scope { region, cluster, credentials: None, tags }
}

fn spec(spec: &mut Object) -> VmSpec {
    spec.skip(&["apiVersion"]);
    let disks = spec.take("blockDevices").list();
    let placed = spec.take("placement");
    VmSpec {
        image: required(spec.take("ami").fills(Gap::Image), "image"),
        instance_type: required(spec.take("machineType").fills(Gap::InstanceType), "instance type"),
        instance_profile: instance_profile(&spec.take("iam").fills(Gap::InstanceProfile)),
        network_interfaces: interfaces(spec.take("networkInterfaces")),
        key_name: spec.take("keyName").fills(Gap::KeyName).text(),
        tags: tags(&spec.take("tags")),
        block_devices: disks.iter().map(|disk| disk.object(|o| device(o, disks.len()))).collect(),
        market: unless_empty(market(spec)),
        capacity_reservation: unless_empty(spec.take("capacityReservation").object(reservation)),
        // Kept when empty, since even `placement: {}` overrides a Machine's placement annotation.
        placement: placed.is_set().then(|| placed.object(placement)),
        cpu_options: unless_empty(spec.take("cpuOptions").object(cpu_options)),
        metadata_options: unless_empty(
            spec.take("instanceMetadataOptions").object(Object::metadata_options),
        ),
        ebs_optimized: never_sent(&spec.take("ebsOptimized")),
        monitoring: never_sent(&spec.take("monitoring")),
        source_dest_check: spec.take("srcAndDstChecksEnabled").boolean(),
        defaults: VmSpec::EC2_DEFAULTS.to_owned(),
        ..VmSpec::default()
    }
}

fn required(field: Field, what: &str) -> String {
    let value = field.text();
    field.require(&value, what);
    value
}

/// A flag that is carried over with a note, since Gardener's own provider ignores it.
fn never_sent(field: &Field) -> Option<bool> {
    let value = field.boolean();
    if value.is_some() {
        field.inform(NEVER_SENT);
    }
    value
}

/// Notes a value that Gardener's own provider leaves out of a launch, and that is left out here too.
fn ignore(field: &Field, why: &str) {
    field.inform(format_args!("ignored, as in Gardener: {why}"));
}

fn instance_profile(iam: &Field) -> String {
    if !iam.is_set() {
        iam.inform(format_args!("not set, so the VM has no instance profile; {GARDENER_REFUSES}"));
    }
    iam.object(|iam| {
        let (name, arn) = (iam.take("name").text(), iam.take("arn"));
        if name.is_empty() {
            return arn.text();
        }
        if !arn.text().is_empty() {
            arn.inform(format_args!("ignored, since there is a name; {GARDENER_REFUSES}"));
        }
        name
    })
}

fn tags(field: &Field) -> BTreeMap<String, String> {
    let mut tags = BTreeMap::new();
    for (key, value) in field.map() {
        if key == "Name" {
            ignore(&value, "the Name tag is the VM's name");
        } else {
            tags.insert(key, value.text_or_literal());
        }
    }
    tags
}

fn interfaces(field: Field) -> Vec<NetworkInterface> {
    let interfaces: Vec<_> = (field.list().iter().enumerate())
        .map(|(index, item)| item.object(|it| interface(it, index == 0)))
        .collect();
    if interfaces.is_empty() {
        field.fills(Gap::Subnet).require("", "subnet");
    }
    interfaces
}

fn interface(interface: &mut Object, is_first: bool) -> NetworkInterface {
    let groups = interface.take("securityGroupIDs");
    // Groups that a caller supplies replace only the first interface's.
    let groups = if is_first { groups.fills(Gap::SecurityGroups) } else { groups };
    let ipv6_address_count = interface.take("ipv6AddressCount").number();
    NetworkInterface {
        subnet: required(interface.take("subnetID").fills(Gap::Subnet), "subnet"),
        security_groups: security_groups(&groups),
        public_ip: interface.take("associatePublicIPAddress").boolean(),
        ipv6_address_count,
        ipv6_prefix_count: interface.take("ipv6PrefixCount").number(),
        primary_ipv6: primary_ipv6(&interface.take("primaryIpv6"), ipv6_address_count),
        interface_type: interface.take("interfaceType").text(),
        network_card_index: interface.take("networkCardIndex").number(),
        device_index: interface.take("deviceIndex").number(),
        description: interface.take("description").text_or_literal(),
        delete_on_termination: interface.take("deleteOnTermination").boolean(),
        id: String::new(),
    }
}

fn security_groups(field: &Field) -> Vec<String> {
    let groups = field.list();
    if groups.is_empty() {
        field.inform("none is given, so the interface gets its VPC's default security group");
    }
    groups.iter().filter_map(Field::optional_text).collect()
}

fn primary_ipv6(field: &Field, address_count: Option<u32>) -> Option<bool> {
    let given = field.boolean();
    let Some(count) = address_count else {
        if given.is_some() {
            ignore(field, "it applies only beside ipv6AddressCount");
        }
        return None;
    };
    given.or((count > 0).then_some(true))
}

fn device(disk: &mut Object, disk_count: usize) -> BlockDevice {
    let [name, ebs, no_device, virtual_name] =
        ["deviceName", "ebs", "noDevice", "virtualName"].map(|key| disk.take(key));
    let volume = unless_empty(ebs.object(volume));
    let other = BlockDevice {
        // EC2 writes noDevice as an empty string. Beside a volume, that is only Go's zero value.
        no_device: no_device.optional_text().is_some_and(|text| match text.as_str() {
            "" => volume.is_none() && !virtual_name.is_set(),
            text => yaml::boolean(text) != Some(false),
        }),
        virtual_name: virtual_name.text(),
        ..BlockDevice::default()
    };
    let in_place_of_volume = match &other {
        BlockDevice { no_device: true, .. } => Some(no_device),
        BlockDevice { virtual_name: name, .. } => (!name.is_empty()).then_some(virtual_name),
    };

    let device_name = name.text();
    let is_sole_volume = disk_count == 1 && (volume.is_some() || in_place_of_volume.is_none());
    if device_name == "/root" || is_sole_volume {
        if !["", "/root"].contains(&device_name.as_str()) {
            ignore(&name, "a sole disk is the root disk");
        }
        if let Some(field) = in_place_of_volume {
            ignore(&field, "the root disk is an EBS volume");
        }
        return volume.unwrap_or_default();
    }
    if device_name.is_empty() {
        name.block("one of several disks needs a name; the root disk's is /root");
    }
    let Some(field) = in_place_of_volume else {
        return BlockDevice { device_name, ..volume.unwrap_or_default() };
    };
    // Gardener makes every disk an EBS volume, and refuses one with no size. So only a disk that it
    // refuses can be anything else.
    match volume {
        Some(volume) if volume.size_gib.is_some() => {
            ignore(&field, "a disk with a volumeSize is an EBS volume");
            return BlockDevice { device_name, ..volume };
        }
        Some(_) => ebs.inform("left out: it has no volumeSize, and noDevice or virtualName is set"),
        None => {}
    }
    field.inform(NEVER_SENT);
    BlockDevice { device_name, ..other }
}

fn volume(ebs: &mut Object) -> BlockDevice {
    let mut encrypted = ebs.take("encrypted").boolean();
    let key = ebs.take("kmsKeyID");
    let mut kms_key = key.text();
    if !kms_key.is_empty() {
        if *encrypted.get_or_insert(true) {
            key.inform(NEVER_SENT);
        } else {
            ignore(&key, "the volume is not encrypted");
            kms_key.clear();
        }
    }
    BlockDevice {
        size_gib: ebs.take("volumeSize").nonzero(),
        volume_type: ebs.take("volumeType").text(),
        iops: ebs.take("iops").nonzero(),
        throughput_mibps: ebs.take("throughput").number(),
        encrypted,
        kms_key,
        snapshot: ebs.take("snapshotID").text(),
        delete_on_termination: ebs.take("deleteOnTermination").boolean(),
        ..BlockDevice::default()
    }
}

fn market(spec: &mut Object) -> Market {
    let r#type = spec.take("instanceMarketOptions").object(|it| it.take("marketType").text());
    let price = spec.take("spotPrice");
    let Some(max_price) = price.optional_text() else {
        return Market { r#type, max_price: String::new() };
    };
    // An empty price asks for spot with no cap.
    match (r#type.as_str(), max_price.is_empty()) {
        ("", _) | ("spot", true) => {}
        ("spot", false) => price.inform(NEVER_SENT_BESIDE_MARKET),
        (_, true) => {
            ignore(&price, "instanceMarketOptions comes first");
            return Market { r#type, max_price };
        }
        (_, false) => {
            price.block("caps the price of spot, but instanceMarketOptions asks for another market: remove one of them");
            return Market { r#type, max_price: String::new() };
        }
    }
    Market { r#type: "spot".to_owned(), max_price }
}

fn reservation(reservation: &mut Object) -> CapacityReservation {
    CapacityReservation {
        preference: reservation.take("capacityReservationPreference").text(),
        id: reservation.take("capacityReservationId").text(),
        resource_group_arn: reservation.take("capacityReservationResourceGroupArn").text(),
    }
}

fn placement(placement: &mut Object) -> Placement {
    Placement {
        zone: String::new(),
        group: placement.take("groupId").text(),
        partition: placement.take("partitionNumber").number(),
        tenancy: placement.take("tenancy").text(),
        host_id: placement.take("hostId").text(),
        affinity: placement.take("affinity").text(),
    }
}

fn cpu_options(cpu: &mut Object) -> CpuOptions {
    CpuOptions {
        core_count: cpu.take("coreCount").number(),
        threads_per_core: cpu.take("threadsPerCore").number(),
        amd_sev_snp: cpu.take("amdSevSnp").choice(ENABLED),
        nested_virtualization: None,
    }
}
