//! Decides which subnets can take the VM, and which security groups it gets in each.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use super::{fill, find::Found, selector};
use crate::{
    Error, Reason,
    ec2::resource::{Subnet, Zone},
    v1::{Choices, VmSpec},
};

/// EC2's hard limit for one interface.
const MAX_GROUPS: usize = 16;
/// A Node takes addresses for its pods too, so a subnet with fewer than this is nearly full.
const FEW_ADDRESSES: i32 = 16;

/// A subnet that can take the VM, with the groups that the VM gets there.
pub(super) struct Site<'a> {
    pub subnet: &'a str,
    pub zone: &'a str,
    vpc: Option<&'a str>,
    pub groups: Vec<String>,
}

pub(super) struct Network<'a> {
    pub spec: &'a VmSpec,
    pub choices: &'a Choices,
    pub preference: Preference<'a>,
    pub found: &'a Found,
}

/// What orders the subnets for one VM.
#[derive(Clone, Copy)]
pub(in crate::driver) struct Preference<'a> {
    pub name: &'a str,
    pub zone_ranks: &'a BTreeMap<String, u32>,
}

impl Preference<'_> {
    /// Lower is better. The order does not follow the exact number of free addresses, since a VM takes
    /// one: the same call has to pick the same subnet again while EC2 hides that VM. Hashing the name
    /// spreads different VMs over the zones, and then over a zone's subnets.
    fn rank(&self, id: &str, subnet: &Subnet) -> (bool, u32, [u8; 32], [u8; 32]) {
        let hash = |place: &str| Sha256::digest(format!("{} {place}", self.name)).into();
        let zone = subnet.zone.as_ref().map_or("", |zone| &zone.name);
        // An IPv6-only subnet has no count, and never runs out.
        let is_nearly_full = subnet.free_ipv4_addresses.is_some_and(|free| free < FEW_ADDRESSES);
        (
            is_nearly_full,
            self.zone_ranks.get(zone).copied().unwrap_or_default(),
            hash(zone),
            hash(id),
        )
    }
}

/// A subnet that the selector matched, or the one that the spec names.
struct Place<'a> {
    subnet: &'a str,
    vpc: Option<&'a str>,
    zone: Option<&'a Zone>,
    is_public: bool,
}

impl<'a> Network<'a> {
    /// For each subnet in an allowed zone, its site or the reason that it cannot be used. The best
    /// comes first. The list is never empty.
    pub fn sites(&self) -> Vec<Result<Site<'a>, Error>> {
        let places = self.places();
        let named_vpcs = self.vpcs_of_named_groups();
        let is_in_named_vpc = |place: &Place| named_vpcs.contains(&place.vpc);
        let has_subnet_in_named_vpc = places.iter().any(is_in_named_vpc);
        let groups_at = |place: &Place| {
            if has_subnet_in_named_vpc && !is_in_named_vpc(place) {
                return Err(in_another_vpc(place.subnet));
            }
            self.groups_in(place)
        };
        // Private subnets count in every zone. Otherwise a VM that is confined to one zone would
        // get a public address merely because that zone lacks a private subnet.
        let avoids_public = !fill::asks_for_public_address(self.spec)
            && places.iter().any(|place| !place.is_public && groups_at(place).is_ok());

        let mut sites = Vec::new();
        for place in &places {
            let Some(zone) = place.zone.filter(|zone| self.allows(zone)) else { continue };
            let groups = if place.is_public && avoids_public {
                Err(is_public(place.subnet))
            } else {
                groups_at(place)
            };
            sites.push(groups.map(|groups| Site {
                subnet: place.subnet,
                zone: &zone.name,
                vpc: place.vpc,
                groups,
            }));
        }
        self.check_one_vpc(&mut sites);
        if sites.is_empty() { vec![Err(no_subnet_in(&self.choices.zones))] } else { sites }
    }

    /// A selector by tag can also match another VPC's subnets, from which a Node may never reach its
    /// cluster. If the usable subnets are in several VPCs, none is used unless all are named by id.
    fn check_one_vpc(&self, sites: &mut Vec<Result<Site<'a>, Error>>) {
        let is_by_id = self.choices.subnets.as_ref().is_some_and(|it| !it.ids.is_empty());
        if let Some(vpcs) = several_vpcs(sites.iter().flatten())
            && !is_by_id
        {
            let error =
                Error::invalid("choices.subnets", format!("matches subnets in the VPCs {vpcs}"));
            *sites =
                vec![Err(error.with_remedy("Add a vpc-id filter, or name the subnets by id."))];
        }
    }

    /// Subnets that are named by id are all used, but one in another VPC is more often a slip than a plan.
    pub fn warning_of_several_vpcs(&self, sites: &[Site<'_>]) -> Option<Error> {
        let problem = format!("has subnets in the VPCs {}, and all are used", several_vpcs(sites)?);
        let remedy =
            "Check that a VM in each VPC can reach its cluster, or name the subnets of one.";
        Some(Error::invalid("choices.subnets", problem).with_remedy(remedy))
    }

    /// An error for each subnet and zone that the choices name, and that was not found.
    pub fn missing(&self, sites: &[Site<'_>]) -> Vec<Error> {
        let places = self.places();
        let mut missing = Vec::new();
        for id in self.choices.subnets.iter().flat_map(|selector| &selector.ids) {
            if places.iter().all(|place| place.subnet != id) {
                let message = format!("no subnet that fits has the id {id:?}");
                missing.push(
                    Error::new(Reason::SubnetNotFound, message).with_field("choices.subnets"),
                );
            }
        }
        let zones = places.iter().filter_map(|place| place.zone);
        let in_use: Vec<_> =
            zones.filter(|zone| sites.iter().any(|site| site.zone == zone.name)).collect();
        for wanted in &self.choices.zones {
            if !in_use.iter().any(|zone| zone.is_called(wanted)) {
                missing.push(no_subnet_in(std::slice::from_ref(wanted)));
            }
        }
        missing
    }

    fn places(&self) -> Vec<Place<'a>> {
        let found = self.found;
        let Some(selected) = &found.subnets else {
            let fixed = found.fixed_location.iter().map(|location| Place {
                subnet: &location.subnet,
                vpc: location.vpc.as_deref(),
                zone: location.zone.as_ref(),
                is_public: false,
            });
            return fixed.collect();
        };
        let mut subnets: Vec<_> = selected.iter().collect();
        subnets.sort_by_cached_key(|(id, subnet)| self.preference.rank(id, subnet));
        let places = subnets.into_iter().map(|(id, subnet)| Place {
            subnet: id,
            vpc: subnet.vpc.as_deref(),
            zone: subnet.zone.as_ref(),
            is_public: subnet.is_public,
        });
        places.collect()
    }

    /// A VM is in one zone, so the spec's own subnet, interface or placement narrows the zones too.
    fn allows(&self, zone: &Zone) -> bool {
        let listed = &self.choices.zones;
        let placed = self.spec.placement.as_ref().map_or("", |placement| &placement.zone);
        let fixed = self.found.fixed_location.as_ref().and_then(|location| location.zone.as_ref());
        (listed.is_empty() || listed.iter().any(|wanted| zone.is_called(wanted)))
            && (placed.is_empty() || zone.is_called(placed))
            && fixed.is_none_or(|fixed| fixed.name == zone.name)
    }

    /// The VPCs that own the groups which a selector names by id.
    fn vpcs_of_named_groups(&self) -> BTreeSet<Option<&'a str>> {
        let mut vpcs = BTreeSet::new();
        for (selector, matches) in self.choices.security_groups.iter().zip(&self.found.groups) {
            let named = matches.iter().filter(|(id, _)| selector::names_group(selector, id));
            vpcs.extend(named.map(|(_, group)| group.vpc.as_deref()));
        }
        vpcs
    }

    /// Sorted by id, so that a choice is the same however EC2 orders its answer.
    ///
    /// A group that is named by id is included whichever VPC owns it. It may be associated with the
    /// subnet's VPC, and if it is not, EC2 refuses the launch.
    fn groups_in(&self, place: &Place) -> Result<Vec<String>, Error> {
        let subnet = place.subnet;
        let mut ids = BTreeSet::new();
        let selectors = self.choices.security_groups.iter().zip(&self.found.groups);
        for (index, (selector, matches)) in selectors.enumerate() {
            let usable = matches.iter().filter(|(id, group)| {
                group.vpc.as_deref() == place.vpc || selector::names_group(selector, id)
            });
            let usable: Vec<_> = usable.map(|(id, _)| id.clone()).collect();
            if usable.is_empty() {
                let sought = selector::describe(selector);
                let message = format!("no security group in the VPC of {subnet} has {sought}");
                let field = format!("choices.security_groups[{index}]");
                return Err(Error::new(Reason::SecurityGroupNotFound, message).with_field(field));
            }
            ids.extend(usable);
        }
        if ids.len() > MAX_GROUPS {
            let message =
                format!("the VPC of {subnet} has too many of the selected security groups");
            let error = Error::new(Reason::TooManySecurityGroups, message);
            return Err(error.with_field("choices.security_groups"));
        }
        Ok(Vec::from_iter(ids))
    }
}

/// The VPCs of `sites`, as a list for a message, if there is more than one.
fn several_vpcs<'s, 'a: 's>(sites: impl IntoIterator<Item = &'s Site<'a>>) -> Option<String> {
    let vpcs: BTreeSet<_> = sites.into_iter().filter_map(|site| site.vpc).collect();
    (vpcs.len() > 1).then(|| Vec::from_iter(vpcs).join(", "))
}

fn is_public(subnet: &str) -> Error {
    Error::invalid("choices.subnets", format_args!("{subnet} is public, and others are private"))
        .with_remedy("To use it, select only public subnets, or set public_ip on the interface.")
}

fn in_another_vpc(subnet: &str) -> Error {
    let message = format!("the VPC of {subnet} has none of the security groups that are named");
    Error::new(Reason::NetworkMismatch, message).with_field("choices.security_groups")
}

fn no_subnet_in(zones: &[String]) -> Error {
    let (field, message) = if zones.is_empty() {
        ("spec.placement.zone", "none of the subnets is in the spec's zone".to_owned())
    } else {
        ("choices.zones", format!("no subnet that fits is in the zone {}", selector::any_of(zones)))
    };
    Error::new(Reason::SubnetNotFound, message)
        .with_field(field)
        .with_remedy("Add a subnet in that zone, or name a zone that has one.")
}
