//! Completes a worker's spec with what its cluster and its Machine give.

use std::mem::take;

use serde_json::json;
use vmdriver::{ControllerReason, Error, Reason, v1};

use super::kinds::WorkerSpec;
use crate::vm::{lifecycle::Tags, secrets::IdentityRef, spec::Choices};

/// What a cluster hands down to its workers. Each part is empty where it has none.
#[derive(Clone, Default, PartialEq)]
pub struct Inheritance {
    pub region: String,
    pub cluster_name: String,
    /// The identity that CAPA takes on for this cluster.
    pub identity: Option<IdentityRef>,
    pub vpc: String,
    /// `None` if the cluster has no network that we know of.
    pub subnets: Option<Subnets>,
    /// The subnets in which CAPA gives a machine a primary IPv6 address.
    pub ipv6_subnets: Vec<String>,
    pub security_groups: Vec<String>,
    pub key_name: String,
    pub tags: Tags,
}

#[derive(Clone, PartialEq)]
pub struct Subnets {
    pub private: Vec<String>,
    pub public: Vec<String>,
}

impl Inheritance {
    /// The worker's region and its cluster's name.
    pub fn place(&self, worker: &WorkerSpec) -> (String, String) {
        (
            worker.region.as_ref().unwrap_or(&self.region).clone(),
            worker.cluster_name.as_ref().unwrap_or(&self.cluster_name).clone(),
        )
    }

    /// The identity that the worker acts as. One with a Secret of its own needs none.
    pub fn identity_for(&self, worker: &WorkerSpec) -> Option<IdentityRef> {
        if worker.credentials_secret().is_some() { None } else { self.identity.clone() }
    }

    /// The cluster's tags and the worker's, whose value wins.
    pub fn tags_for(&self, worker: &WorkerSpec) -> Tags {
        let mut tags = self.tags.clone();
        // The driver sets these itself, and refuses a spec that contradicts it.
        tags.retain(|key, _| key != "Name" && !key.starts_with("kubernetes.io/cluster/"));
        tags.extend(worker.vm.tags());
        tags
    }

    /// The worker's VM and choices. What it says itself wins, and security groups add up.
    pub fn complete(&self, worker: &WorkerSpec) -> Result<(v1::VmSpec, v1::Choices), Error> {
        let mut vm = worker.vm.to_proto()?;
        let choices = worker.choices.as_ref().map(Choices::to_proto).transpose()?;
        let mut choices = choices.unwrap_or_default();

        // An empty name asks for no key, and only the JSON can tell that from a name left out.
        if json!(worker.vm).get("keyName").is_none() {
            vm.key_name.clone_from(&self.key_name);
        }
        vm.tags = self.tags_for(worker);

        if let Some(subnets) = &mut choices.subnets {
            keep_to_vpc(subnets, &self.vpc);
        }

        // With none listed, the VM gets one new interface in `subnet`.
        let short_form = [v1::NetworkInterface { subnet: vm.subnet.clone(), ..Default::default() }];
        let listed = &vm.network_interfaces[..];
        let interfaces = if listed.is_empty() { &short_form[..] } else { listed };
        let new: Vec<_> = interfaces.iter().filter(|interface| interface.id.is_empty()).collect();
        if !new.is_empty() && !self.security_groups.is_empty() {
            choices.security_groups.push(by_id(self.security_groups.clone()));
        }
        let lacks_subnet = choices.subnets.is_none() && new.iter().any(|it| it.subnet.is_empty());
        if lacks_subnet && let Some(subnets) = self.subnets.clone() {
            choices.subnets = Some(subnets.select(new.iter().any(|it| it.public_ip()))?);
        }
        if self.has_ipv6_wherever_it_goes(&vm, &choices) {
            add_primary_ipv6(&mut vm);
        }
        Ok((vm, choices))
    }

    /// EC2 refuses an IPv6 address in a subnet that has none, and one spec serves all the choices.
    fn has_ipv6_wherever_it_goes(&self, vm: &v1::VmSpec, choices: &v1::Choices) -> bool {
        let named = vm.network_interfaces.first().map_or(&vm.subnet, |first| &first.subnet);
        let possible: Vec<_> = match (&choices.subnets, &self.subnets) {
            _ if !named.is_empty() => vec![named],
            (Some(selector), _) if !selector.ids.is_empty() => selector.ids.iter().collect(),
            // A search is kept to the cluster's VPC.
            (Some(_), Some(all)) => all.private.iter().chain(&all.public).collect(),
            _ => Vec::new(),
        };
        !possible.is_empty() && possible.into_iter().all(|id| self.ipv6_subnets.contains(id))
    }
}

/// Gives the first interface a primary IPv6 address, unless it exists already or the spec mentions IPv6.
fn add_primary_ipv6(vm: &mut v1::VmSpec) {
    if vm.network_interfaces.is_empty() {
        let (subnet, security_groups) = (take(&mut vm.subnet), take(&mut vm.security_groups));
        vm.network_interfaces.push(v1::NetworkInterface {
            subnet,
            security_groups,
            ..Default::default()
        });
    }
    let first = &mut vm.network_interfaces[0];
    let mentions_ipv6 = first.primary_ipv6.is_some()
        || first.ipv6_address_count.is_some()
        || first.ipv6_prefix_count.is_some();
    if first.id.is_empty() && !mentions_ipv6 {
        (first.primary_ipv6, first.ipv6_address_count) = (Some(true), Some(1));
    }
}

impl Subnets {
    fn select(self, public: bool) -> Result<v1::Selector, Error> {
        let (ids, kind) = if public { (self.public, "public") } else { (self.private, "private") };
        if !ids.is_empty() {
            return Ok(by_id(ids));
        }
        let message = format!("the cluster has no {kind} subnet for workers");
        Err(ControllerReason::ClusterHasNoSubnet.error(message).with_field("spec.choices.subnets"))
    }
}

/// Confines the choices to a Machine's failure domain.
pub fn confine(choices: &mut v1::Choices, zone: &str) -> Result<(), Error> {
    if !choices.zones.is_empty() && !choices.zones.iter().any(|allowed| allowed == zone) {
        let message = format!("the Machine's failure domain {zone} is not among choices.zones");
        return Err(Error::new(Reason::InvalidRequest, message)
            .with_field("spec.choices.zones")
            .with_remedy("Leave out either choices.zones or the failure domain."));
    }
    choices.zones = vec![zone.to_owned()];
    Ok(())
}

/// Other clusters and other accounts have subnets with the same tags, so a search is kept to the
/// cluster's VPC. Ids, or a filter for a VPC, already say where the user wants the VM.
fn keep_to_vpc(subnets: &mut v1::Selector, vpc: &str) {
    const FILTER: &str = "vpc-id";
    let is_search = subnets.ids.is_empty() && *subnets != v1::Selector::default();
    if is_search && !vpc.is_empty() && subnets.filters.iter().all(|it| it.name != FILTER) {
        subnets.filters.push(v1::Filter { name: FILTER.to_owned(), values: vec![vpc.to_owned()] });
    }
}

fn by_id(ids: Vec<String>) -> v1::Selector {
    v1::Selector { ids, ..v1::Selector::default() }
}
