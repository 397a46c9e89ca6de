//! An interface's IPv6 addresses and prefixes: their limits, and the actions that change them.
//!
//! `AssignIpv6Addresses` has no client token. A repeat that asks for a count adds that many again.

use std::{collections::BTreeSet, net::Ipv6Addr};

use super::{Context, Reply, ids, interface};
use crate::testkit::mock::{
    InstanceType, Interface, State, Subnet,
    protocol::{Form, Refusal, Xml, ensure},
    state::{Region, prefixes},
};

/// How many addresses and prefixes an interface is to have in all.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub addresses: usize,
    pub prefixes: usize,
}

/// What an interface of a launch gets. The subnet's settings apply only if it `gets_addresses`.
pub(super) fn at_launch(
    form: &Form,
    subnet: &Subnet,
    gets_addresses: bool,
) -> Result<Totals, Refusal> {
    let addresses = form.parse::<usize>("Ipv6AddressCount")?;
    let prefixes = form.parse("Ipv6PrefixCount")?.unwrap_or(0);
    // aws/karpenter-provider-aws#2187, and #9201 for the words.
    ensure(addresses.unwrap_or(0) == 0 || prefixes == 0, || {
        Refusal::invalid(
            "You can specify one and only one of ipv6Address or ipv6AddressCount or ipv6Prefix or \
             ipv6PrefixCount in interfaces to create.",
        )
    })?;
    // API model, EnablePrimaryIpv6: it is for dual-stack and IPv6-only subnets, and assigns one.
    let by_default = subnet.assigns_ipv6 || subnet.ipv6_only || form.flag("PrimaryIpv6")?;
    Ok(Totals { addresses: addresses.unwrap_or((gets_addresses && by_default).into()), prefixes })
}

/// The limits that hold at a launch and afterwards alike.
pub(super) fn check_limits(
    totals: Totals,
    interface: &Interface,
    subnet: &Subnet,
    instance_type: &InstanceType,
) -> Result<(), Refusal> {
    let total = totals.addresses.saturating_add(totals.prefixes);
    if total == 0 {
        return Ok(());
    }
    ensure(subnet.ipv6, || Refusal::invalid("Subnet does not contain any IPv6 CIDR block ranges"))?;
    // API model, InterfaceType: an EFA-only interface has no IP addresses.
    ensure(interface.interface_type != "efa-only", || {
        Refusal::combination("IP addresses cannot be assigned to EFA-only network interfaces.")
    })?;
    // EC2 User Guide, "Prefix delegation": only Nitro types take prefixes, and each prefix counts
    // as one address against the type's limit for an interface.
    ensure(totals.prefixes == 0 || instance_type.nitro, || {
        let name = &instance_type.name;
        let message = format!("The instance type {name} does not support IPv6 prefixes.");
        Refusal::client("UnsupportedOperation", message)
    })?;
    ensure(total <= instance_type.addresses_per_interface as usize, || {
        let message = "Number of private addresses will exceed limit.";
        Refusal::client("PrivateIpAddressLimitExceeded", message)
    })
}

/// Fails unless the subnet has `count` free prefixes. The code is from cilium/cilium#31016.
pub(super) fn check_capacity(
    count: usize,
    subnet: &Subnet,
    region: &Region,
) -> Result<(), Refusal> {
    ensure(count <= region.prefixes.free(subnet), || {
        let message =
            "The specified subnet does not have enough free cidr blocks to satisfy the request.";
        Refusal::client("InsufficientCidrBlocks", message)
    })
}

/// An address that no other interface has.
pub(super) fn new_address(subnet: &Subnet, region: &mut Region) -> String {
    let [.., high, low] = Ipv6Addr::from_bits(region.next_address().into()).segments();
    prefixes::address(subnet, [0, 1, high, low]).to_string()
}

pub(super) fn assign(cx: &mut Context) -> Reply {
    let (addresses, prefixes) = (cx.form.list("Ipv6Addresses"), cx.form.list("Ipv6Prefix"));
    let address_count = cx.form.parse::<u16>("Ipv6AddressCount")?.map_or(0, usize::from);
    let prefix_count = cx.form.parse::<u16>("Ipv6PrefixCount")?.map_or(0, usize::from);
    let ways = [addresses.len(), address_count, prefixes.len(), prefix_count];
    // The message is from aws/karpenter-provider-aws#2187.
    ensure(ways.iter().filter(|&&count| count > 0).count() == 1, || {
        Refusal::invalid(
            "You can and can only specify one of ipv6-addresses or ipv6-addresses-count  \
             ipv6-prefix and ipv6-prefix-count.",
        )
    })?;

    let (mut interface, instance_type) = interface::named(cx)?;
    let resources = &cx.account.resources;
    let subnet = ids::SUBNET.found(&interface.subnet, resources.subnets.get(&interface.subnet))?;
    let instance_type = resources.instance_types.get(&instance_type).cloned().unwrap_or_default();
    let totals = Totals {
        addresses: interface.ipv6_addresses.len() + addresses.len() + address_count,
        prefixes: interface.ipv6_prefixes.len() + prefixes.len() + prefix_count,
    };
    check_limits(totals, &interface, subnet, &instance_type)?;
    check_capacity(prefixes.len() + prefix_count, subnet, cx.region)?;

    let mut addresses = free_addresses(cx, subnet, &addresses)?;
    let mut prefixes = free_prefixes(cx.region, subnet, &prefixes)?;
    for prefix in &prefixes {
        cx.region.prefixes.take(subnet, prefix);
    }
    addresses.extend((0..address_count).map(|_| new_address(subnet, cx.region)));
    prefixes.extend(cx.region.prefixes.take_any(subnet, prefix_count));
    interface.ipv6_addresses.extend(addresses.iter().cloned());
    interface.ipv6_prefixes.extend(prefixes.iter().cloned());
    let reply = cx.reply(|xml| report(xml, &interface, "assigned", &addresses, &prefixes));
    interface::store(cx, interface);
    reply
}

fn free_addresses(cx: &Context, subnet: &Subnet, asked: &[&str]) -> Result<Vec<String>, Refusal> {
    let of_subnet = |text: &str| {
        let address: Ipv6Addr = text.parse().ok()?;
        let [.., b, c, d] = address.segments();
        (address == prefixes::address(subnet, [0, b, c, d])).then(|| address.to_string())
    };
    let in_use = |address: &String| {
        let present = cx.region.instances().filter(|it| it.state(cx.now) != State::Terminated);
        present.flat_map(|it| &it.interfaces).any(|it| it.ipv6_addresses.contains(address))
    };
    all_free(asked, of_subnet, in_use)
}

fn free_prefixes(region: &Region, subnet: &Subnet, asked: &[&str]) -> Result<Vec<String>, Refusal> {
    all_free(asked, |text| prefixes::parse(subnet, text), |it| region.prefixes.in_use(subnet, it))
}

/// AWS does not say what happens when a call asks for what the interface already has. The mock
/// refuses, which is the harder case for a caller that retries.
fn all_free(
    asked: &[&str],
    of_subnet: impl Fn(&str) -> Option<String>,
    in_use: impl Fn(&String) -> bool,
) -> Result<Vec<String>, Refusal> {
    let mut free = BTreeSet::new();
    for text in asked {
        let outside =
            || Refusal::invalid(format!("{text} does not fall within the subnet's range"));
        let value = of_subnet(text).ok_or_else(outside)?;
        ensure(!in_use(&value) && free.insert(value), || {
            Refusal::client("InvalidIPAddress.InUse", format!("Address {text} is in use."))
        })?;
    }
    Ok(free.into_iter().collect())
}

pub(super) fn unassign(cx: &mut Context) -> Reply {
    let list = |name| Vec::from_iter(cx.form.list(name).into_iter().map(str::to_owned));
    let (addresses, prefixes) = (list("Ipv6Addresses"), list("Ipv6Prefix"));
    ensure(addresses.len() + prefixes.len() > 0, || Refusal::missing("ipv6Addresses"))?;

    let (mut interface, _) = interface::named(cx)?;
    let assigned = addresses.iter().all(|it| interface.ipv6_addresses.contains(it))
        && prefixes.iter().all(|it| interface.ipv6_prefixes.contains(it));
    ensure(assigned, || {
        let id = &interface.id;
        Refusal::invalid(format!(
            "Some of the specified addresses are not assigned to interface {id}"
        ))
    })?;
    // API model, PrimaryIpv6: the address stays until the VM ends or the interface is detached.
    let primary = if interface.primary_ipv6 { interface.ipv6_addresses.first() } else { None };
    ensure(primary.is_none_or(|it| !addresses.contains(it)), || {
        Refusal::invalid("The primary IPv6 address of an interface cannot be unassigned.")
    })?;

    interface.ipv6_addresses.retain(|it| !addresses.contains(it));
    interface.ipv6_prefixes.retain(|it| !prefixes.contains(it));
    cx.region.prefixes.release(&interface.subnet, &prefixes);
    let reply = cx.reply(|xml| report(xml, &interface, "unassigned", &addresses, &prefixes));
    interface::store(cx, interface);
    reply
}

fn report(xml: &mut Xml, of: &Interface, verb: &str, addresses: &[String], prefixes: &[String]) {
    xml.text("networkInterfaceId", &of.id);
    xml.texts(&format!("{verb}Ipv6Addresses"), addresses);
    xml.texts(&format!("{verb}Ipv6PrefixSet"), prefixes);
}
