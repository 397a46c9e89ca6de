//! The capacity and quotas that a launch uses. A capacity error also applies to other launches that
//! use them.
//!
//! | Error | Applies to launches with the same |
//! | --- | --- |
//! | no capacity, a full reservation or host | type, zone, market, placement and reservation |
//! | a spot price that is too low | type, zone and price |
//! | a vCPU quota | market and class of types, in any zone, if they are no smaller |
//! | a VM that EC2 took back | type, zone and market |
//! | no service-linked role | market |
//! | a configuration that EC2 does not offer | spec, but for its tags and user data |
//! | a full subnet | subnet, and number of interfaces and prefixes |

use prost::Message;

use crate::{
    Error, Reason,
    driver::scope::Scope,
    ec2::digest,
    v1::{Choice, Vm, VmSpec},
};

/// Something in an account and region that can run out, and a digest that identifies it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::driver) struct Limit(Kind, u64);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Capacity,
    SpotPrice,
    Quota,
    Addresses,
    Reclaimed,
    Market,
    Configuration,
}

/// The part of a launch's needs that no choice changes.
pub(in crate::driver) struct Demand {
    owners: Vec<u64>,
    /// A placement group, a host or a reservation has capacity of its own.
    placement: u64,
    max_price: u64,
    /// `None` if the VM has interfaces in several subnets, since a refusal may then mean any.
    addresses: Option<u64>,
}

/// All the limits that one launch uses.
pub(in crate::driver) struct Needs {
    /// Of each kind, the one that the most launches share comes first.
    limits: Vec<Limit>,
    /// 0 if the type's name does not tell.
    pub(super) vcpus: u32,
}

impl Limit {
    /// What EC2 lacks if it takes `vm` back.
    pub fn reclaimed(scope: &Scope, vm: &Vm) -> Self {
        let what = digest((&vm.instance_type, &vm.zone, &vm.market));
        Self(Kind::Reclaimed, digest((owners(scope)[0], what)))
    }

    pub fn is_quota(self) -> bool {
        self.0 == Kind::Quota
    }
}

/// The account if it is known, and the identity, under which errors are kept until then. Never empty.
fn owners(scope: &Scope) -> Vec<u64> {
    let account = scope.ec2.session.account().map(|account| digest((&scope.region, account)));
    let identity = digest((&scope.region, scope.ec2.session.principal()));
    account.into_iter().chain([identity]).collect()
}

impl Demand {
    pub fn of(scope: &Scope, spec: &VmSpec) -> Self {
        let placement = spec.placement.clone().unwrap_or_default();
        let reservation = spec.capacity_reservation.clone().unwrap_or_default();

        let nics = &spec.network_interfaces;
        let mut subnets = nics.iter().filter(|nic| nic.id.is_empty()).map(|nic| &nic.subnet);
        let first_subnet = subnets.next();
        let has_prefixes = nics.iter().any(|nic| nic.ipv6_prefix_count() > 0);
        Self {
            owners: owners(scope),
            placement: digest((placement.group, placement.tenancy, placement.host_id, reservation)),
            max_price: digest(spec.market.as_ref().map_or("", |market| &market.max_price)),
            addresses: subnets
                .all(|subnet| Some(subnet) == first_subnet)
                .then(|| digest((nics.len().max(1), has_prefixes))),
        }
    }

    pub fn with(&self, choice: &Choice) -> Needs {
        let Choice { instance_type, subnet, market, zone, .. } = choice;
        let vcpus = vcpus_by_name(instance_type);
        let quota =
            if vcpus.is_some() { quota_class(instance_type) } else { instance_type.as_str() };

        let mut shared = Vec::new();
        // A plain create does not say which zone it is for, and then its subnet stands in.
        for place in [zone, subnet].into_iter().filter(|place| !place.is_empty()) {
            shared.push((Kind::Capacity, digest((instance_type, place, market, self.placement))));
            if market == "spot" {
                shared.push((Kind::SpotPrice, digest((instance_type, place, self.max_price))));
            }
        }
        shared.push((Kind::Reclaimed, digest((instance_type, zone, market))));
        shared.push((Kind::Market, digest(market)));
        shared.push((Kind::Quota, digest((quota, market, self.placement))));
        if let Some(addresses) = self.addresses
            && !subnet.is_empty()
        {
            shared.push((Kind::Addresses, digest((subnet, addresses))));
        }
        let mut limits = Vec::new();
        for owner in &self.owners {
            limits.extend(shared.iter().map(|&(kind, what)| Limit(kind, digest((owner, what)))));
        }
        Needs { limits, vcpus: vcpus.unwrap_or_default() }
    }
}

impl Needs {
    /// For a whole spec. `zone` is empty if it is not known.
    pub fn of(scope: &Scope, spec: &VmSpec, zone: &str) -> Self {
        let market = spec.market.as_ref().map(|it| &*it.r#type).filter(|it| !it.is_empty());
        let new_interface = spec.network_interfaces.iter().find(|nic| nic.id.is_empty());
        let mut needs = Demand::of(scope, spec).with(&Choice {
            instance_type: spec.instance_type.clone(),
            subnet: new_interface.map_or(&spec.subnet, |nic| &nic.subnet).clone(),
            market: market.unwrap_or("on-demand").to_owned(),
            zone: zone.to_owned(),
            ..Choice::default()
        });
        let shared = VmSpec { user_data: Vec::new(), tags: Default::default(), ..spec.clone() };
        let configuration = digest((owners(scope)[0], shared.encode_to_vec()));
        needs.limits.push(Limit(Kind::Configuration, configuration));
        needs
    }

    pub(super) fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter()
    }

    /// The limit that `refusal` shows to have been reached.
    pub fn reached_by(&self, refusal: &Error) -> Option<Limit> {
        // EC2 can run out of volumes or public addresses too, which says nothing of the type.
        let code = refusal.cloud().map_or("", |said| &said.code);
        if code.contains("Volume") || code.contains("AddressCapacity") {
            return None;
        }
        let kind = match refusal.kind()? {
            Reason::ServiceLinkedRoleMissing => Kind::Market,
            Reason::InstanceTypeUnsupported | Reason::UnsupportedConfiguration => {
                Kind::Configuration
            }
            Reason::SpotPriceTooLow => Kind::SpotPrice,
            Reason::InstanceQuotaExceeded | Reason::SpotQuotaExceeded => Kind::Quota,
            Reason::SubnetFull => Kind::Addresses,
            _ if refusal.is_capacity_error() => Kind::Capacity,
            _ => return None,
        };
        self.limits().find(|limit| limit.0 == kind).copied()
    }
}

/// EC2 has one vCPU quota for the standard families, and one for each kind of special hardware.
fn quota_class(instance_type: &str) -> &str {
    let letters = instance_type.split(|c: char| !c.is_ascii_lowercase()).next().unwrap_or_default();
    match letters {
        "a" | "c" | "d" | "h" | "i" | "im" | "is" | "m" | "r" | "t" | "z" => "standard",
        "gr" | "vt" => "g",
        special => special,
    }
}

/// From `large` up, a size has the same number of vCPUs in all current families.
fn vcpus_by_name(instance_type: &str) -> Option<u32> {
    match instance_type.split_once('.')?.1 {
        "large" => Some(2),
        "xlarge" => Some(4),
        size => size.strip_suffix("xlarge")?.parse::<u32>().ok()?.checked_mul(4),
    }
}
