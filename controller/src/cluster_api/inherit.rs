//! Completes a worker's spec with what its cluster and its Machine give.

use std::collections::BTreeMap;

use serde_json::json;
use vmdriver::{ControllerReason, Error, Reason, v1};

use super::kinds::WorkerSpec;
use crate::vm::spec::Choices;

/// What a cluster hands down to its workers. Each part is empty where it has none.
#[derive(Default)]
pub struct Inheritance {
    pub region: String,
    pub cluster_name: String,
    /// The kind and name of the identity that CAPA takes on for this cluster, if it has one of its own.
    pub identity: Option<String>,
    pub vpc: String,
    /// `None` if the cluster has no network that we know of.
    pub subnets: Option<Subnets>,
    pub security_groups: Vec<String>,
    pub key_name: String,
    pub tags: BTreeMap<String, String>,
}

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

    /// The worker's VM and choices. What it says itself wins, and security groups add up.
    pub fn complete(self, worker: &WorkerSpec) -> Result<(v1::VmSpec, v1::Choices), Error> {
        if let (Some(identity), None) = (&self.identity, worker.credentials_secret()) {
            return Err(identity_not_inherited(identity));
        }
        let mut vm = worker.vm.to_proto()?;
        let choices = worker.choices.as_ref().map(Choices::to_proto).transpose()?;
        let mut choices = choices.unwrap_or_default();

        // An empty name asks for no key, and only the JSON can tell that from a name left out.
        if json!(worker.vm).get("keyName").is_none() {
            vm.key_name = self.key_name;
        }
        for (key, value) in self.tags {
            // The driver sets these itself, and refuses a spec that contradicts it.
            if key != "Name" && !key.starts_with("kubernetes.io/cluster/") {
                vm.tags.entry(key).or_insert(value);
            }
        }

        if let Some(subnets) = &mut choices.subnets {
            keep_to_vpc(subnets, &self.vpc);
        }

        // With none listed, the VM gets one new interface in `subnet`.
        let short_form = [v1::NetworkInterface { subnet: vm.subnet.clone(), ..Default::default() }];
        let listed = &vm.network_interfaces[..];
        let interfaces = if listed.is_empty() { &short_form[..] } else { listed };
        let new: Vec<_> = interfaces.iter().filter(|interface| interface.id.is_empty()).collect();
        if !new.is_empty() && !self.security_groups.is_empty() {
            choices.security_groups.push(by_id(self.security_groups));
        }
        let lacks_subnet = choices.subnets.is_none() && new.iter().any(|it| it.subnet.is_empty());
        if lacks_subnet && let Some(subnets) = self.subnets {
            choices.subnets = Some(subnets.select(new.iter().any(|it| it.public_ip()))?);
        }
        Ok((vm, choices))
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

/// A cluster has an identity of its own mostly because it is in an account of its own.
fn identity_not_inherited(identity: &str) -> Error {
    let message = format!(
        "the cluster uses the {identity}, which workers do not inherit, and the driver's own identity \
         may be in another account"
    );
    ControllerReason::ClusterIdentityNotInherited
        .error(message)
        .with_field("spec.credentialsSecretRef")
}

fn by_id(ids: Vec<String>) -> v1::Selector {
    v1::Selector { ids, ..v1::Selector::default() }
}
