//! Builds the `RunInstances` request for a spec.
//!
//! EC2 ties a client token to the parameters that it first came with. So a spec must give the same
//! parameters every time, and a change here makes EC2 refuse to repeat a launch that an earlier
//! release sent. An empty message is sent like an unset one, since the two have the same token.

use std::collections::BTreeMap;

use aws_sdk_ec2::{
    operation::run_instances::builders::RunInstancesFluentBuilder,
    types::{self as sdk, ResourceType},
};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::Launch;
use crate::v1::{self, VmSpec};

/// What is sent for an option that the spec leaves unset. `None` leaves it to EC2.
///
/// Defaults are applied here and never written into a spec, so they change no client token.
#[derive(Clone, Copy)]
struct Defaults {
    encrypted: Option<bool>,
    tokens_required: Option<bool>,
    hop_limit: Option<u32>,
}

impl Defaults {
    fn of(spec: &VmSpec) -> Self {
        match spec.defaults.as_str() {
            VmSpec::EC2_DEFAULTS => {
                Self { encrypted: None, tokens_required: None, hop_limit: None }
            }
            VmSpec::CLUSTER_API_DEFAULTS => {
                Self { encrypted: None, tokens_required: Some(false), hop_limit: Some(1) }
            }
            _ => Self { encrypted: Some(true), tokens_required: Some(true), hop_limit: Some(1) },
        }
    }
}

pub(super) fn build(
    request: RunInstancesFluentBuilder,
    launch: Launch<'_>,
) -> RunInstancesFluentBuilder {
    let Launch { spec, tags, image } = launch;
    let interfaces = interfaces(spec);
    let defaults = Defaults::of(spec);
    let devices = block_devices(&spec.block_devices, image, defaults);
    let market = given(&spec.market).filter(|market| !matches!(&*market.r#type, "" | "on-demand"));

    // EC2 refuses tags for a kind of resource that the launch does not create.
    let of_image = image.block_device_mappings();
    let tagged = [
        (ResourceType::Instance, true),
        (ResourceType::Volume, devices.iter().chain(of_image).any(|device| device.ebs.is_some())),
        (
            ResourceType::NetworkInterface,
            interfaces.iter().any(|nic| nic.network_interface_id.is_none()),
        ),
        (ResourceType::SpotInstancesRequest, market.is_some_and(|market| market.r#type == "spot")),
    ];
    let tags = self::tags(tags);
    let tagged = tagged.into_iter().filter(|(_, created)| *created).map(|(kind, _)| {
        sdk::TagSpecification::builder().resource_type(kind).set_tags(Some(tags.clone())).build()
    });
    let monitoring = |on| sdk::RunInstancesMonitoringEnabled::builder().enabled(on).build();

    request
        .min_count(1)
        .max_count(1)
        .image_id(&spec.image)
        .set_instance_type(text(&spec.instance_type))
        .set_iam_instance_profile(text(&spec.instance_profile).map(instance_profile))
        .set_network_interfaces(list(interfaces))
        .set_key_name(text(&spec.key_name))
        .set_user_data(text(&BASE64_STANDARD.encode(&spec.user_data)))
        .set_tag_specifications(Some(tagged.collect()))
        .set_block_device_mappings(list(devices))
        .set_instance_market_options(market.map(market_options))
        .set_capacity_reservation_specification(given(&spec.capacity_reservation).map(reservation))
        .set_placement(given(&spec.placement).map(placement))
        .set_cpu_options(given(&spec.cpu_options).map(cpu_options))
        .metadata_options(metadata_options(spec.metadata_options.unwrap_or_default(), defaults))
        .set_ebs_optimized(spec.ebs_optimized)
        .set_monitoring(spec.monitoring.map(monitoring))
        .set_private_dns_name_options(given(&spec.private_dns_name).map(private_dns_name))
}

pub(super) fn tags(tags: &BTreeMap<String, String>) -> Vec<sdk::Tag> {
    tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build()).collect()
}

fn instance_profile(profile: String) -> sdk::IamInstanceProfileSpecification {
    let builder = sdk::IamInstanceProfileSpecification::builder();
    if profile.starts_with("arn:") { builder.arn(profile) } else { builder.name(profile) }.build()
}

fn interfaces(spec: &VmSpec) -> Vec<sdk::InstanceNetworkInterfaceSpecification> {
    let short_form = [v1::NetworkInterface {
        subnet: spec.subnet.clone(),
        security_groups: spec.security_groups.clone(),
        ..Default::default()
    }];
    let nics =
        if spec.network_interfaces.is_empty() { &short_form } else { &spec.network_interfaces[..] };
    let interface = |(place, nic): (u32, &v1::NetworkInterface)| {
        // EC2 refuses an interface that asks for both IPv6 addresses and prefixes. The addresses
        // come with the launch, since the VM needs them to boot, and the prefixes after it.
        let prefix_count = if nic.ipv6_address_count() == 0 { nic.ipv6_prefix_count } else { None };
        sdk::InstanceNetworkInterfaceSpecification::builder()
            .set_network_interface_id(text(&nic.id))
            .set_subnet_id(text(&nic.subnet))
            .set_groups(list(nic.security_groups.clone()))
            .set_associate_public_ip_address(nic.public_ip)
            .set_ipv6_address_count(number(nic.ipv6_address_count))
            .set_ipv6_prefix_count(number(prefix_count))
            .set_primary_ipv6(nic.primary_ipv6)
            .set_interface_type(text(&nic.interface_type))
            .set_network_card_index(number(nic.network_card_index))
            .set_device_index(number(nic.device_index.or(Some(place))))
            .set_description(text(&nic.description))
            .delete_on_termination(nic.delete_on_termination.unwrap_or(nic.id.is_empty()))
            .build()
    };
    (0..).zip(nics).map(interface).collect()
}

/// The spec's devices, and then those of the image's volumes that the defaults have to change.
fn block_devices(
    devices: &[v1::BlockDevice],
    image: &sdk::Image,
    defaults: Defaults,
) -> Vec<sdk::BlockDeviceMapping> {
    let of_spec: Vec<_> = devices.iter().map(|it| block_device(it, image, defaults)).collect();
    let is_in_spec = |name: &str| {
        // Some images map the disk /dev/sda, and call its partition /dev/sda1 their root device.
        let is_it = |own: &str| own == name || own.strip_suffix('1') == Some(name);
        of_spec.iter().filter_map(|mapping| mapping.device_name()).any(is_it)
    };
    let of_image: Vec<_> = (image.block_device_mappings().iter())
        .filter(|mapping| !mapping.device_name().is_some_and(is_in_spec))
        .filter_map(|mapping| override_for_image_volume(mapping, defaults))
        .collect();
    [of_spec, of_image].concat()
}

/// Encrypts one of the image's volumes, and has it deleted with the VM. `None` if it needs neither,
/// or is no EBS volume.
fn override_for_image_volume(
    mapping: &sdk::BlockDeviceMapping,
    defaults: Defaults,
) -> Option<sdk::BlockDeviceMapping> {
    let volume = mapping.ebs()?;
    let encrypted = if volume.encrypted == Some(true) { None } else { defaults.encrypted };
    if encrypted.is_none() && volume.delete_on_termination != Some(false) {
        return None;
    }
    // An override may leave out what it does not change. The snapshot must be left out, since the
    // account need not have access to the snapshot of an image that it may launch.
    let ebs = sdk::EbsBlockDevice::builder()
        .set_volume_size(volume.volume_size)
        .set_encrypted(encrypted)
        .delete_on_termination(true);
    let named = sdk::BlockDeviceMapping::builder().set_device_name(mapping.device_name.clone());
    Some(named.ebs(ebs.build()).build())
}

fn block_device(
    device: &v1::BlockDevice,
    image: &sdk::Image,
    defaults: Defaults,
) -> sdk::BlockDeviceMapping {
    let name = text(&device.device_name).or_else(|| image.root_device_name.clone());
    let mapping = sdk::BlockDeviceMapping::builder().set_device_name(name);
    if device.no_device {
        return mapping.no_device("").build();
    }
    if !device.virtual_name.is_empty() {
        return mapping.virtual_name(&device.virtual_name).build();
    }
    let ebs = sdk::EbsBlockDevice::builder()
        .set_volume_size(number(device.size_gib))
        .set_volume_type(text(&device.volume_type))
        .set_iops(number(device.iops))
        .set_throughput(number(device.throughput_mibps))
        .set_encrypted(device.encrypted.or(defaults.encrypted))
        .set_kms_key_id(text(&device.kms_key))
        .set_snapshot_id(text(&device.snapshot))
        .delete_on_termination(device.delete_on_termination.unwrap_or(true));
    mapping.ebs(ebs.build()).build()
}

fn market_options(market: &v1::Market) -> sdk::InstanceMarketOptionsRequest {
    // A persistent request would outlive the VM, and launch another.
    let spot = (market.r#type == "spot").then(|| {
        sdk::SpotMarketOptions::builder()
            .spot_instance_type(sdk::SpotInstanceType::OneTime)
            .instance_interruption_behavior(sdk::InstanceInterruptionBehavior::Terminate)
            .set_max_price(text(&market.max_price))
            .build()
    });
    sdk::InstanceMarketOptionsRequest::builder()
        .set_market_type(text(&market.r#type))
        .set_spot_options(spot)
        .build()
}

fn reservation(reservation: &v1::CapacityReservation) -> sdk::CapacityReservationSpecification {
    let target = sdk::CapacityReservationTarget::builder()
        .set_capacity_reservation_id(text(&reservation.id))
        .set_capacity_reservation_resource_group_arn(text(&reservation.resource_group_arn))
        .build();
    let targeted = !(reservation.id.is_empty() && reservation.resource_group_arn.is_empty());
    sdk::CapacityReservationSpecification::builder()
        .set_capacity_reservation_preference(text(&reservation.preference))
        .set_capacity_reservation_target(targeted.then_some(target))
        .build()
}

fn placement(placement: &v1::Placement) -> sdk::Placement {
    let (group_id, group_name) = either(&placement.group, is_group_id);
    let (zone_id, zone_name) = either(&placement.zone, is_zone_id);
    let (host_group, host_id) = either(&placement.host_id, |host| host.starts_with("arn:"));
    sdk::Placement::builder()
        .set_group_id(group_id)
        .set_group_name(group_name)
        .set_availability_zone_id(zone_id)
        .set_availability_zone(zone_name)
        .set_partition_number(number(placement.partition))
        .set_tenancy(text(&placement.tenancy))
        .set_host_resource_group_arn(host_group)
        .set_host_id(host_id)
        .set_affinity(text(&placement.affinity))
        .build()
}

/// One field of the spec stands for two parameters. Its value goes to the first if `is_first`.
fn either(value: &str, is_first: impl Fn(&str) -> bool) -> (Option<String>, Option<String>) {
    if is_first(value) { (text(value), None) } else { (None, text(value)) }
}

/// The prefix alone does not tell, since a name may be "pg-workers".
fn is_group_id(group: &str) -> bool {
    group.strip_prefix("pg-").is_some_and(|digits| {
        matches!(digits.len(), 8 | 17) && digits.bytes().all(|b| b.is_ascii_hexdigit())
    })
}

/// Ids end as "use1-az1", "usw2-lax1-az1" and "use1-wl1-bos-wlz1" do, and no zone's name does.
fn is_zone_id(zone: &str) -> bool {
    let unnumbered = zone.trim_end_matches(|c: char| c.is_ascii_digit());
    unnumbered != zone && (unnumbered.ends_with("-az") || unnumbered.ends_with("-wlz"))
}

fn cpu_options(cpu: &v1::CpuOptions) -> sdk::CpuOptionsRequest {
    sdk::CpuOptionsRequest::builder()
        .set_core_count(number(cpu.core_count))
        .set_threads_per_core(number(cpu.threads_per_core))
        .set_amd_sev_snp(switch(cpu.amd_sev_snp))
        .set_nested_virtualization(switch(cpu.nested_virtualization))
        .build()
}

fn metadata_options(
    metadata: v1::MetadataOptions,
    defaults: Defaults,
) -> sdk::InstanceMetadataOptionsRequest {
    let tokens = |required| if required { "required" } else { "optional" }.into();
    sdk::InstanceMetadataOptionsRequest::builder()
        .set_http_endpoint(switch(metadata.endpoint_enabled))
        .set_http_tokens(metadata.tokens_required.or(defaults.tokens_required).map(tokens))
        .set_http_put_response_hop_limit(number(metadata.hop_limit.or(defaults.hop_limit)))
        .set_http_protocol_ipv6(switch(metadata.ipv6_enabled))
        // An account's default can put tags in instance metadata. EC2 then refuses any key with a
        // slash, and the cluster's tag has two.
        .instance_metadata_tags(sdk::InstanceMetadataTagsState::Disabled)
        .build()
}

fn private_dns_name(dns: &v1::PrivateDnsName) -> sdk::PrivateDnsNameOptionsRequest {
    sdk::PrivateDnsNameOptionsRequest::builder()
        .set_hostname_type(text(&dns.hostname_type))
        .set_enable_resource_name_dns_a_record(dns.a_record)
        .set_enable_resource_name_dns_aaaa_record(dns.aaaa_record)
        .build()
}

fn given<M: Default + PartialEq>(message: &Option<M>) -> Option<&M> {
    message.as_ref().filter(|message| **message != M::default())
}

fn text<T: for<'a> From<&'a str>>(value: &str) -> Option<T> {
    (!value.is_empty()).then(|| value.into())
}

fn list<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

/// The driver's checks have refused any number that EC2's type cannot hold.
fn number(value: Option<u32>) -> Option<i32> {
    value.map(|value| value.try_into().unwrap_or(i32::MAX))
}

fn switch<T: for<'a> From<&'a str>>(on: Option<bool>) -> Option<T> {
    on.map(|on| if on { "enabled" } else { "disabled" }.into())
}
