//! Whether the things that a spec refers to are usable, and fit together.

use super::{
    facts::{Facts, Nic, nics},
    report::Report,
};
use crate::{Error, Reason, driver::finish::WantedPrefixes, ec2::resource::Zone, v1::VmSpec};

pub(super) fn check(spec: &VmSpec, facts: &Facts<'_>, report: &mut Report) {
    let nics = nics(spec);
    image(spec, facts, report);
    volumes(spec, facts, report);
    addresses(&nics, facts, report);
    for nic in &nics {
        interface(nic, facts, report);
    }
    prefixes(spec, facts, report);
    zone(spec, &nics, facts, report);
}

fn about(resource: &str, reason: Reason, message: String) -> Error {
    Error::new(reason, message).with_metadata("resource", resource)
}

fn image(spec: &VmSpec, facts: &Facts<'_>, report: &mut Report) {
    let (Some(image), id) = (&facts.image, &spec.image) else { return };
    if let Err(problem) = image.check_available() {
        report.problem(problem);
    }

    let hardware = facts.instance_type.as_ref();
    if let Some(message) = hardware.and_then(|it| image.misfit(&spec.instance_type, it)) {
        report.problem(about(id, Reason::ImageIncompatible, message));
    }
}

fn volumes(spec: &VmSpec, facts: &Facts<'_>, report: &mut Report) {
    for (index, device) in spec.block_devices.iter().enumerate() {
        let least = match device.snapshot.as_str() {
            "" => facts.image.as_ref().and_then(|image| image.snapshot_gib(&device.device_name)),
            id => facts.snapshots.get(id).and_then(|snapshot| snapshot.size_gib),
        };
        if let (Some(size), Some(least)) = (device.size_gib, least)
            && i64::from(size) < i64::from(least)
        {
            let field = format!("spec.block_devices[{index}].size_gib");
            report.problem(Error::invalid(
                field,
                format!("{size} GiB is smaller than its snapshot's {least} GiB"),
            ));
        }
    }
}

fn addresses(nics: &[Nic<'_>], facts: &Facts<'_>, report: &mut Report) {
    for (&id, subnet) in &facts.subnets {
        let users: Vec<_> =
            nics.iter().filter(|nic| nic.subnet == id && nic.needs_address).collect();
        if let Some(free) = subnet.free_ipv4_addresses
            && let Some(unserved) = users.get(usize::try_from(free).unwrap_or(0))
        {
            let problem = about(
                id,
                Reason::SubnetFull,
                format!("the subnet {id} has too few free addresses"),
            );
            report.problem(problem.with_field(format!("{}.subnet", unserved.path)));
        }
    }
}

fn interface(nic: &Nic<'_>, facts: &Facts<'_>, report: &mut Report) {
    if facts.interfaces.get(nic.id).is_some_and(|existing| existing.in_use) {
        let problem =
            about(nic.id, Reason::ResourceInUse, format!("the interface {} is in use", nic.id));
        report.problem(problem.with_field(format!("{}.id", nic.path)));
    }

    let groups_field = format!("{}.security_groups", nic.path);
    if nic.id.is_empty() && nic.groups.is_empty() {
        let message = "no security group is given, so the VM gets its VPC's default group";
        report.warning(Error::new(Reason::NoSecurityGroup, message).with_field(&groups_field));
    }

    let Some(vpc) = facts.subnets.get(nic.subnet).and_then(|subnet| subnet.vpc.as_deref()) else {
        return;
    };
    for (&id, group) in facts.groups.iter().filter(|(id, _)| nic.groups.iter().any(|it| it == *id))
    {
        if let Some(other) = group.vpc.as_deref().filter(|other| *other != vpc) {
            // Only EC2 knows whether the group is associated. If the dry run refuses it, that is
            // reported as a problem.
            let message = format!(
                "the security group {id} is in {other}, and works only if it is associated with \
                 {vpc}, the VPC of the subnet {}",
                nic.subnet
            );
            report.warning(about(id, Reason::NetworkMismatch, message).with_field(&groups_field));
        }
    }
}

/// Prefixes that follow the launch are no part of a dry run. If EC2 refused them, the VM would
/// already be running.
fn prefixes(spec: &VmSpec, facts: &Facts<'_>, report: &mut Report) {
    let (Some(instance_type), name) = (&facts.instance_type, &spec.instance_type) else { return };
    for wanted in WantedPrefixes::of(spec).filter(|wanted| wanted.follow_launch) {
        let addresses = spec.network_interfaces[wanted.index].ipv6_address_count() as usize;
        let limit = instance_type.ipv6_per_interface.and_then(|limit| usize::try_from(limit).ok());
        let message = match limit {
            _ if instance_type.is_xen => {
                format!("{name} takes no IPv6 prefixes: only Nitro types do")
            }
            Some(limit) if addresses + wanted.count > limit => {
                format!("an interface of {name} takes at most {limit} IPv6 addresses and prefixes")
            }
            _ => continue,
        };
        report.problem(
            Error::new(Reason::UnsupportedConfiguration, message).with_field(wanted.field()),
        );
    }
}

/// The interfaces and the placement must agree on a zone, and it must offer the instance type.
fn zone(spec: &VmSpec, nics: &[Nic<'_>], facts: &Facts<'_>, report: &mut Report) {
    let of_nics: Vec<(&Zone, String)> = nics
        .iter()
        .filter_map(|nic| match facts.interfaces.get(nic.id) {
            Some(existing) => Some((existing.zone.as_ref()?, format!("{}.id", nic.path))),
            None => Some((
                facts.subnets.get(nic.subnet)?.zone.as_ref()?,
                format!("{}.subnet", nic.path),
            )),
        })
        .collect();
    // The placement may give a zone's id, which can be compared only with another id.
    let placed = spec.placement.as_ref().map_or("", |placement| &placement.zone);
    let is_id = placed.rsplit('-').next().is_some_and(|last| last.starts_with("az"));
    let placed = match of_nics.first() {
        Some((Zone { name, id: Some(id) }, _)) if id == placed => name,
        None | Some((Zone { id: None, .. }, _)) if is_id => "",
        _ => placed,
    };
    let placed = Some((placed, "spec.placement.zone")).filter(|(zone, _)| !zone.is_empty());

    let mut named = of_nics.iter().map(|(zone, field)| (&*zone.name, &**field)).chain(placed);
    let first = named.next();
    if let Some((zone, first_field)) = first {
        for (other, field) in named.filter(|(other, _)| *other != zone) {
            report.problem(Error::invalid(
                field,
                format!("means the zone {other}, but {first_field} is in {zone}"),
            ));
        }
    }

    let (Some(zones), name) = (&facts.zones, &spec.instance_type) else { return };
    let message = match first {
        _ if zones.is_empty() => format!("no zone of the region offers {name}"),
        Some((zone, _)) if zones.contains(zone) => return,
        Some((zone, _)) => {
            let others: Vec<_> = zones.iter().map(String::as_str).collect();
            format!("{name} is not offered in {zone}, only in {}", others.join(", "))
        }
        None => {
            let what = "that the zone offers the instance type";
            return report.skipped("spec.instance_type", what, "the subnet's zone is not known");
        }
    };
    report.problem(about(name, Reason::InstanceTypeUnsupported, message));
}
