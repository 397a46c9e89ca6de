//! The interfaces of a launch.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::testkit::mock::{
    InstanceType, Interface, State, Subnet,
    protocol::{Form, Refusal, ensure},
    services::ec2::{
        ids,
        ipv6::{self, Totals},
    },
    state::{Account, Region},
};

/// The default quota, in the VPC User Guide.
const MAX_GROUPS: usize = 5;

/// An interface that has no addresses yet.
pub(super) struct Planned {
    pub interface: Interface,
    pub subnet: Subnet,
    public_ip: Option<bool>,
    ipv6: Totals,
}

/// The primary interface comes first.
pub(super) fn plan(
    form: &Form,
    account: &Account,
    instance_type: &InstanceType,
) -> Result<Vec<Planned>, Refusal> {
    let mut planned = interfaces(form, account)?;
    check_fit(&planned, instance_type)?;
    // API model, AssociatePublicIpAddress: only a VM's one, new interface can get such an address.
    if let [only] = &mut planned[..]
        && !only.interface.existing
    {
        only.public_ip.get_or_insert(only.subnet.assigns_public_ip);
    }
    Ok(planned)
}

fn check_fit(planned: &[Planned], instance_type: &InstanceType) -> Result<(), Refusal> {
    let name = &instance_type.name;
    // The message is from chef/knife-ec2#375.
    ensure(planned.len() <= instance_type.interfaces as usize, || {
        let message = format!("Interface count {} exceeds the limit for {name}", planned.len());
        Refusal::client("AttachmentLimitExceeded", message)
    })?;
    let mut cards_with_efa = BTreeSet::new();
    for Planned { interface, subnet, ipv6: totals, .. } in planned {
        // The message is from devopsacademyau/academy#277.
        ensure(instance_type.efa || !interface.is_efa(), || {
            let message = format!("{name} instances do not support Elastic Fabric Adapters.");
            Refusal::client("UnsupportedOperation", message)
        })?;
        // API model, NetworkCardIndex: only some types have more than one card.
        let card = interface.network_card_index;
        ensure(card < instance_type.network_cards, || {
            Refusal::invalid(format!("Network card index {card} exceeds the limit for {name}"))
        })?;
        // EC2 User Guide, "Network cards": a card takes one EFA.
        ensure(!interface.is_efa() || cards_with_efa.insert(card), || {
            let message = format!("EFA interface count exceeds the limit for network card {card}");
            Refusal::client("AttachmentLimitExceeded", message)
        })?;
        // Only Nitro types launch into an IPv6-only subnet. The message is from a post, "IPv6 Only
        // EC2", in tomoconnor/blog.devopstom.com.
        ensure(instance_type.nitro || !subnet.ipv6_only, || {
            Refusal::combination(format!("IPv6 addresses are not supported on {name}"))
        })?;
        ipv6::check_limits(*totals, interface, subnet, instance_type)?;
    }
    Ok(())
}

fn interfaces(form: &Form, account: &Account) -> Result<Vec<Planned>, Refusal> {
    let listed = form.structures("NetworkInterface");
    if listed.is_empty() {
        ensure(form.get("SubnetId").is_some(), || {
            Refusal::client("VPCIdNotSpecified", "No default VPC for this user")
        })?;
        // The short form has the same parameters, at the top level.
        return Ok(vec![interface(form, 0, account)?]);
    }
    for (given, what) in [
        (form.get("SubnetId").is_some(), "subnet ID"),
        (form.has("SecurityGroupId"), "security groups"),
    ] {
        ensure(!given, || {
            Refusal::combination(format!(
                "Network interfaces and an instance-level {what} may not be specified on the same \
                 request"
            ))
        })?;
    }

    let mut planned = Vec::new();
    for form in &listed {
        let index = form.parse("DeviceIndex")?;
        let index = index
            .ok_or_else(|| Refusal::invalid("Each network interface requires a device index."))?;
        planned.push(interface(form, index, account)?);
    }
    let slot = |it: &Planned| (it.interface.network_card_index, it.interface.device_index);
    planned.sort_by_key(slot);
    ensure(planned.iter().map(slot).collect::<BTreeSet<_>>().len() == planned.len(), || {
        Refusal::invalid("Each network interface requires a unique device index.")
    })?;
    ensure(slot(&planned[0]) == (0, 0), || {
        Refusal::invalid(
            "When specifying network interfaces, you must include a device at index 0.",
        )
    })?;
    // EC2 User Guide, "Network cards".
    ensure(planned[0].interface.interface_type != "efa-only", || {
        Refusal::invalid("The primary network interface can't be an EFA-only network interface.")
    })?;
    // The message is from aws/karpenter-provider-aws#5666.
    ensure(planned.len() == 1 || planned.iter().all(|it| it.public_ip != Some(true)), || {
        Refusal::combination(
            "The associatePublicIPAddress parameter cannot be specified when launching with \
             multiple network interfaces.",
        )
    })?;
    ensure(planned.iter().all(|it| it.subnet.zone == planned[0].subnet.zone), || {
        Refusal::invalid("All network interfaces must be in the same availability zone.")
    })?;
    Ok(planned)
}

fn interface(form: &Form, device_index: u32, account: &Account) -> Result<Planned, Refusal> {
    let resources = &account.resources;
    let existing = form.get("NetworkInterfaceId");
    let delete_on_termination = form.parse("DeleteOnTermination")?.unwrap_or(existing.is_none());
    let groups = form.list("SecurityGroupId");
    let public_ip = form.parse("AssociatePublicIpAddress")?;
    ensure(groups.len() <= MAX_GROUPS, || {
        let message = "The maximum number of security groups per interface has been reached.";
        Refusal::client("SecurityGroupsPerInterfaceLimitExceeded", message)
    })?;
    let subnet = match existing {
        Some(id) => {
            // API model, AssociatePublicIpAddress.
            ensure(public_ip != Some(true), || {
                Refusal::combination(
                    "The associatePublicIPAddress parameter cannot be specified for a network \
                     interface with an ID",
                )
            })?;
            ensure(form.get("SubnetId").is_none() && groups.is_empty(), || {
                Refusal::combination(
                    "A network interface may not specify both a network interface ID and a subnet \
                     or security groups",
                )
            })?;
            ensure(!delete_on_termination, || {
                Refusal::combination(
                    "A network interface may not specify a network interface ID and delete on \
                     termination as true",
                )
            })?;
            &ids::INTERFACE.found(id, resources.interfaces.get(id))?.subnet
        }
        None => form.require("SubnetId")?,
    };
    let subnet = ids::SUBNET.found(subnet, resources.subnets.get(subnet))?;
    for &id in &groups {
        let group = ids::GROUP.found(id, resources.security_groups.get(id))?;
        // API model, AssociateSecurityGroupVpc.
        ensure(group.vpc == subnet.vpc || group.associated_vpcs.contains(&subnet.vpc), || {
            let subnet = &subnet.id;
            let message =
                format!("Security group {id} and subnet {subnet} belong to different networks.");
            Refusal::client("InvalidParameter", message)
        })?;
    }

    let interface_type = form.get("InterfaceType").unwrap_or("interface");
    ensure(["interface", "efa", "efa-only"].contains(&interface_type), || {
        Refusal::invalid_value("InterfaceType", interface_type)
    })?;
    ensure(public_ip != Some(true) || !subnet.ipv6_only, || {
        Refusal::combination(
            "A public IP address cannot be associated with a network interface in an IPv6-only \
             subnet.",
        )
    })?;
    let gets_addresses = existing.is_none() && interface_type != "efa-only";
    Ok(Planned {
        interface: Interface {
            id: existing.unwrap_or("").to_owned(),
            existing: existing.is_some(),
            subnet: subnet.id.clone(),
            vpc: subnet.vpc.clone(),
            security_groups: groups.into_iter().map(str::to_owned).collect(),
            interface_type: interface_type.to_owned(),
            description: form.get("Description").unwrap_or("").to_owned(),
            device_index,
            network_card_index: form.parse("NetworkCardIndex")?.unwrap_or(0),
            primary_ipv6: form.flag("PrimaryIpv6")?,
            source_dest_check: true,
            delete_on_termination,
            ..Interface::default()
        },
        subnet: subnet.clone(),
        public_ip,
        ipv6: ipv6::at_launch(form, subnet, gets_addresses)?,
    })
}

pub(super) fn check_capacity(
    planned: &[Planned],
    vms: usize,
    region: &Region,
    now: Timestamp,
) -> Result<(), Refusal> {
    for Planned { interface, subnet, .. } in planned {
        let in_subnet = planned.iter().filter(|it| it.subnet.id == subnet.id);
        let prefixes: usize = in_subnet.clone().map(|it| it.ipv6.prefixes).sum();
        ipv6::check_capacity(prefixes * vms, subnet, region)?;
        if interface.existing {
            let free =
                region.owner(&interface.id).is_none_or(|it| it.state(now) == State::Terminated);
            ensure(free && vms == 1, || {
                let message = format!("Interface: [{}] in use.", interface.id);
                Refusal::client("InvalidNetworkInterface.InUse", message)
            })?;
            continue;
        }
        if subnet.ipv6_only {
            continue;
        }
        let each = in_subnet.filter(|it| !it.interface.existing);
        ensure(each.count() * vms <= region.free_addresses(subnet) as usize, || {
            let message = format!(
                "There are not enough free addresses in subnet '{}' to satisfy the requested \
                 number of instances.",
                subnet.id
            );
            Refusal::client("InsufficientFreeAddressesInSubnet", message)
        })?;
    }
    Ok(())
}

impl Planned {
    /// Public and IPv6 addresses come from the ranges that are set aside for documentation.
    pub fn build(&self, region: &mut Region, rng: &mut fastrand::Rng) -> Interface {
        let mut interface = self.interface.clone();
        if !interface.existing {
            interface.id = ids::INTERFACE.generate(rng);
        }
        // AWS keeps a subnet's first four addresses, and its last.
        let host = 4 + region.next_address().wrapping_sub(1) % 65_531;
        let network = self.subnet.network;
        if interface.interface_type != "efa-only" && !self.subnet.ipv6_only {
            interface.private_ip = format!("10.{network}.{}.{}", host / 256, host % 256);
        }
        interface.public_ip =
            (self.public_ip == Some(true)).then(|| format!("203.0.113.{}", host % 256));
        interface.ipv6_addresses =
            (0..self.ipv6.addresses).map(|_| ipv6::new_address(&self.subnet, region)).collect();
        interface.ipv6_prefixes = region.prefixes.take_any(&self.subnet, self.ipv6.prefixes);
        interface
    }
}
