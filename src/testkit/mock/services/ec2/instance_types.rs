//! DescribeInstanceTypes, and where each type is offered.

use super::{
    Context, Reply,
    listing::{Listing, Row},
};
use crate::testkit::mock::{
    InstanceType,
    protocol::{Refusal, ensure},
    state::zone,
};

const FILTERS: &[&str] = &[
    "hypervisor",
    "instance-type",
    "memory-info.size-in-mib",
    "processor-info.supported-architecture",
    "supported-usage-class",
    "vcpu-info.default-vcpus",
];
/// API model, InstanceTypes.
const MAX_NAMES: usize = 100;

/// EC2 User Guide, "Boot modes": Graviton types boot by UEFI alone, and Xen types by BIOS alone.
fn boot_modes(it: &InstanceType) -> &'static [&'static str] {
    match (it.architecture.as_str(), it.nitro) {
        ("arm64", _) => &["uefi"],
        (_, true) => &["legacy-bios", "uefi"],
        (_, false) => &["legacy-bios"],
    }
}

fn hypervisor(it: &InstanceType) -> &'static str {
    if it.nitro { "nitro" } else { "xen" }
}

fn usage_classes(it: &InstanceType) -> &'static [&'static str] {
    if it.spot { &["on-demand", "spot"] } else { &["on-demand"] }
}

/// The small sizes of `t2` also run 32-bit images, and EC2 lists that architecture first.
fn architectures(it: &InstanceType) -> Vec<&str> {
    let also_32_bit = matches!(&*it.name, "t2.nano" | "t2.micro" | "t2.small" | "t2.medium");
    also_32_bit.then_some("i386").into_iter().chain([&*it.architecture]).collect()
}

pub(super) fn instance_types(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "InstanceType", FILTERS)?.without_tags()?;
    ensure(listing.ids.len() <= MAX_NAMES, || {
        Refusal::invalid(format!("At most {MAX_NAMES} instance types can be specified."))
    })?;
    let types = &cx.account.resources.instance_types;
    let unknown: Vec<_> =
        listing.ids.iter().copied().filter(|&it| !types.contains_key(it)).collect();
    ensure(unknown.is_empty(), || {
        let list = unknown.join(", ");
        let message = format!("The following supplied instance types do not exist: [{list}]");
        Refusal::client("InvalidInstanceType", message)
    })?;
    let rows = types.values().filter(|it| listing.asks_for(&it.name)).map(|it| {
        Row::new(&it.name, it)
            .with("hypervisor", hypervisor(it))
            .with("instance-type", &it.name)
            .with("memory-info.size-in-mib", it.memory_mib)
            .with_each("processor-info.supported-architecture", architectures(it))
            .with_each("supported-usage-class", usage_classes(it))
            .with("vcpu-info.default-vcpus", it.vcpus)
    });
    listing.reply(cx, "instanceTypeSet", rows.collect(), |xml, it| {
        xml.text("instanceType", &it.name);
        xml.texts("supportedUsageClasses", usage_classes(it));
        xml.texts("supportedRootDeviceTypes", &["ebs"]);
        xml.texts("supportedVirtualizationTypes", &["hvm"]);
        xml.texts("supportedBootModes", boot_modes(it));
        xml.nest("processorInfo", |xml| xml.texts("supportedArchitectures", &architectures(it)));
        xml.nest("vCpuInfo", |xml| xml.value("defaultVCpus", it.vcpus));
        xml.nest("memoryInfo", |xml| xml.value("sizeInMiB", it.memory_mib));
        if it.gpus > 0 {
            xml.nest("gpuInfo", |xml| {
                xml.items("gpus", [()], |xml, ()| {
                    xml.text("manufacturer", &it.gpu_manufacturer);
                    // EC2 counts only whole GPUs here, so g6f has a count of 0.
                    xml.value("count", if it.fractional_gpus { 0 } else { it.gpus });
                    xml.value("logicalGpuCount", it.gpus);
                });
            });
        }
        xml.text("hypervisor", hypervisor(it));
        xml.nest("networkInfo", |xml| {
            xml.value("maximumNetworkInterfaces", it.interfaces);
            xml.value("maximumNetworkCards", it.network_cards);
            xml.value("ipv4AddressesPerInterface", it.addresses_per_interface);
            xml.value("ipv6AddressesPerInterface", it.addresses_per_interface);
            xml.value("ipv6Supported", true);
            xml.text("enaSupport", if it.nitro { "required" } else { "unsupported" });
            xml.value("efaSupported", it.efa);
        });
    })
}

pub(super) fn offerings(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "", &["instance-type", "location"])?.without_tags()?;
    let location_type = cx.form.get("LocationType").unwrap_or("region");
    let region = &cx.region.name;
    let mut rows = Vec::new();
    for it in cx.account.resources.instance_types.values() {
        let zones = it.zones.chars();
        let locations = match location_type {
            "region" => vec![region.clone()],
            "availability-zone" => zones.map(|letter| zone::name(region, letter)).collect(),
            "availability-zone-id" => zones.map(|letter| zone::id(region, letter)).collect(),
            other => return Err(Refusal::invalid_value("LocationType", other)),
        };
        rows.extend(locations.into_iter().map(|location| {
            let row = Row::new(&it.name, (&it.name, location.clone()));
            row.with("instance-type", &it.name).with("location", location)
        }));
    }
    listing.reply(cx, "instanceTypeOfferingSet", rows, |xml, (name, location)| {
        xml.text("instanceType", name);
        xml.text("locationType", location_type);
        xml.text("location", location);
    })
}
