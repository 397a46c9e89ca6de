//! Fills a choice into a spec.
//!
//! The client token is derived from the result, so this is part of the stored format.

use std::collections::BTreeSet;

use crate::{
    Error,
    driver::finish::slots,
    ec2::Instance,
    v1::{Choice, Choices, NetworkInterface, Vm, VmSpec},
};

pub(super) const SPOT: &str = "spot";
pub(super) const NO_NEW_INTERFACE: &str = "cannot be set: the spec has only existing interfaces";
/// Many times what EC2's limits on interfaces and groups allow.
const MAX_COPIED_BYTES: usize = 256 << 10;

/// `spec` with `choice` filled in. A choice may repeat what the spec gives, but not contradict it.
pub fn fill(spec: &VmSpec, choice: &Choice) -> Result<VmSpec, Error> {
    check_size(spec, choice)?;
    let mut filled = spec.clone();
    set(&mut filled.image, &choice.image, "image")?;
    set(&mut filled.instance_type, &choice.instance_type, "instance_type")?;

    if !choice.market.is_empty() {
        let market = filled.market.get_or_insert_default();
        if market.r#type.is_empty() && choice.market != SPOT {
            market.max_price.clear();
        }
        set(&mut market.r#type, &choice.market, "market")?;
    }

    let is_named = named_subnets(spec).any(|subnet| subnet == choice.subnet);
    if !choice.subnet.is_empty() && !is_named && !leaves_subnet_open(spec) {
        return Err(contradiction("subnet"));
    }
    if !choice.security_groups.is_empty() && !makes_an_interface(spec) {
        return Err(Error::invalid("choice.security_groups", NO_NEW_INTERFACE));
    }
    if spec.network_interfaces.is_empty() {
        connect(&mut filled.subnet, &mut filled.security_groups, choice);
    }
    for nic in filled.network_interfaces.iter_mut().filter(|nic| is_new(nic)) {
        connect(&mut nic.subnet, &mut nic.security_groups, choice);
    }
    Ok(filled)
}

/// The subnet and the groups are copied to each interface, which must not multiply a large request.
fn check_size(spec: &VmSpec, choice: &Choice) -> Result<(), Error> {
    let ids = choice.security_groups.iter().chain([&choice.subnet]);
    let bytes: usize = ids.map(|id| size_of::<String>() + id.len()).sum();
    if bytes.saturating_mul(spec.network_interfaces.len()) > MAX_COPIED_BYTES {
        return Err(Error::invalid("choice", "is too large for so many network interfaces"));
    }
    Ok(())
}

/// The subnets that the spec itself names, from its first interface on.
pub(super) fn named_subnets(spec: &VmSpec) -> impl Iterator<Item = &str> {
    let of_interfaces = spec.network_interfaces.iter().map(|nic| nic.subnet.as_str());
    [spec.subnet.as_str()].into_iter().chain(of_interfaces).filter(|subnet| !subnet.is_empty())
}

pub(super) fn leaves_subnet_open(spec: &VmSpec) -> bool {
    match spec.network_interfaces.as_slice() {
        [] => spec.subnet.is_empty(),
        nics => nics.iter().any(|nic| is_new(nic) && nic.subnet.is_empty()),
    }
}

/// Whether an interface that takes the chosen subnet is to have a public address.
pub(super) fn asks_for_public_address(spec: &VmSpec) -> bool {
    spec.network_interfaces.iter().any(|nic| nic.subnet.is_empty() && nic.public_ip())
}

pub(super) fn makes_an_interface(spec: &VmSpec) -> bool {
    spec.network_interfaces.is_empty() || spec.network_interfaces.iter().any(is_new)
}

fn is_new(nic: &NetworkInterface) -> bool {
    nic.id.is_empty()
}

fn connect(subnet: &mut String, groups: &mut Vec<String>, choice: &Choice) {
    if subnet.is_empty() {
        subnet.clone_from(&choice.subnet);
    }
    let given: BTreeSet<String> = groups.iter().cloned().collect();
    groups.extend(choice.security_groups.iter().filter(|it| !given.contains(*it)).cloned());
}

fn set(given: &mut String, chosen: &str, field: &str) -> Result<(), Error> {
    if given.is_empty() {
        chosen.clone_into(given);
    }
    if chosen.is_empty() || given == chosen { Ok(()) } else { Err(contradiction(field)) }
}

fn contradiction(field: &str) -> Error {
    Error::invalid(format!("choice.{field}"), "differs from what the spec gives")
}

/// A choice that fills in whatever `choices` leave open, so that the rest of the spec can be checked.
pub(in crate::driver) fn placeholder(choices: &Choices) -> Choice {
    let if_open = |is_open: bool| if is_open { "open".to_owned() } else { String::new() };
    Choice {
        image: if_open(choices.image.is_some()),
        instance_type: if_open(!choices.instance_types.is_empty()),
        subnet: if_open(choices.subnets.is_some()),
        market: choices.markets.first().cloned().unwrap_or_default(),
        ..Choice::default()
    }
}

/// Whether the lists in `choices` have the choice's type and market. Selectors would take a look-up.
pub(in crate::driver) fn allow(choices: &Choices, choice: &Choice) -> bool {
    let has = |list: &[String], value| list.is_empty() || list.contains(value);
    has(&choices.instance_types, &choice.instance_type) && has(&choices.markets, &choice.market)
}

/// The choices that may have launched `instance` from `spec`, as its own description gives them.
/// The one whose filled spec has the VM's client token did.
pub(in crate::driver) fn shown_by(
    instance: &Instance,
    spec: &VmSpec,
    choices: &Choices,
) -> Vec<Choice> {
    let is_existing = |id: &str| spec.network_interfaces.iter().any(|nic| nic.id == id);
    // A network plugin attaches more interfaces later, which may have other groups.
    let own_slots = slots(spec);
    let own = instance.interfaces.iter().filter(|nic| own_slots.contains(&nic.slot));
    let new: Vec<_> = own.filter(|nic| !is_existing(&nic.id)).collect();
    // Every new interface has the chosen groups. A group that the spec gives them all is not added twice.
    let mut security_groups =
        new.first().map(|nic| nic.security_groups.clone()).unwrap_or_default();
    security_groups.retain(|group| {
        !choices.security_groups.is_empty()
            && new.iter().all(|nic| nic.security_groups.contains(group))
    });
    let Vm { image, instance_type, market, zone, .. } = instance.vm.clone();
    let any_subnet =
        Choice { image, instance_type, subnet: String::new(), security_groups, market, zone };
    if choices.subnets.is_none() {
        return vec![any_subnet];
    }
    new.iter().map(|nic| Choice { subnet: nic.subnet.clone(), ..any_subnet.clone() }).collect()
}
