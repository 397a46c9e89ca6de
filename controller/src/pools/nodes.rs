//! Nodes, and which ones are a VM's.

use std::{net::IpAddr, sync::Arc};

use k8s_openapi::api::core::v1 as core;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;
use vmdriver::status::NodeReport;

use crate::{
    runtime::cache::{Cache, Cached},
    vm::details::VmDetails,
};

/// The few parts of a Node that are read. A whole one is mostly its list of images.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "core::Node")]
pub struct Node {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    addresses: Vec<core::NodeAddress>,
    volumes_attached: Vec<core::AttachedVolume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

/// What a Node and its VM have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NodeTerm {
    /// The instance id in the provider id.
    Instance(String),
    /// An address, or a host name without its domain. It counts only for a Node with no instance id.
    Host(String),
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "True")
    }

    pub fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
    }

    pub fn attached_volumes(&self) -> impl Iterator<Item = &str> {
        self.status.volumes_attached.iter().map(|volume| volume.name.as_str())
    }

    pub fn report(&self) -> NodeReport<'_> {
        let mut report = NodeReport::default();
        report.name = self.metadata.name.as_deref().unwrap_or_default();
        report.ready = self.is_ready();
        report.lacks_provider_id = instance_id(&self.spec.provider_id).is_none();
        if let Some(ready) = self.ready() {
            (report.reason, report.message) = (&ready.reason, &ready.message);
        }
        report
    }

    fn ready(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready")
    }
}

impl Cached for Node {
    type Term = NodeTerm;

    fn terms(&self) -> Vec<NodeTerm> {
        if let Some(id) = instance_id(&self.spec.provider_id) {
            return vec![NodeTerm::Instance(id.to_owned())];
        }
        let addresses = self.status.addresses.iter().map(|address| address.address.as_str());
        addresses.chain(self.metadata.name.as_deref()).map(host).collect()
    }

    fn slim(&mut self) {
        (self.metadata.labels, self.metadata.annotations) = (None, None);
        self.status.conditions.retain(|condition| condition.r#type == "Ready");
    }
}

impl Cache<Node> {
    /// The VM's Nodes, a Ready one first. There are several if its kubelet has changed its name.
    pub fn of_vm(&self, provider_id: &str, vm: &VmDetails, vm_is_live: bool) -> Vec<Arc<Node>> {
        let terms = terms_of_vm(provider_id, vm);
        let mut nodes: Vec<_> = terms.iter().flat_map(|term| self.find(term)).collect();
        // A dead VM's address and host name go to another VM, whose Node would be in service.
        nodes.retain(|node| {
            vm_is_live || !node.report().lacks_provider_id || !node.is_ready() || node.is_cordoned()
        });
        nodes.sort_by_key(|node| {
            (!node.is_ready(), node.report().lacks_provider_id, node.name_any())
        });
        nodes.dedup_by_key(|node| node.name_any());
        nodes
    }
}

/// Every term under which a Node of this VM could be listed.
pub fn terms_of_vm(provider_id: &str, vm: &VmDetails) -> Vec<NodeTerm> {
    let Some(id) = instance_id(provider_id) else { return Vec::new() };
    // With resource names for host names, EC2 names a VM after its id.
    let hosts = [Some(id), vm.private_dns_name.as_deref(), vm.private_ip.as_deref()];
    hosts.into_iter().flatten().map(host).chain([NodeTerm::Instance(id.to_owned())]).collect()
}

/// What stands before the id varies with who set it: a zone, a region, nothing, or not even `aws:`.
fn instance_id(provider_id: &str) -> Option<&str> {
    let last = provider_id.trim().trim_end_matches('/').rsplit('/').next()?;
    let digits = last.strip_prefix("i-")?;
    (digits.len() >= 8 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(last)
}

/// A VPC's DHCP options can give a host another domain than the one that EC2 reports.
fn host(name: &str) -> NodeTerm {
    let is_address = name.parse::<IpAddr>().is_ok();
    let host = if is_address { name } else { name.split('.').next().unwrap_or(name) };
    NodeTerm::Host(host.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn matches(name: &str, provider_id: &str, status: Value) -> bool {
        let node = json!({ "metadata": { "name": name }, "spec": { "providerID": provider_id }, "status": status });
        let vm = VmDetails {
            private_dns_name: Some("ip-10-0-1-5.ec2.internal".to_owned()),
            private_ip: Some("10.0.1.5".to_owned()),
            ..VmDetails::default()
        };
        let of_vm = terms_of_vm("aws:///us-east-1a/i-0a1b2c3d", &vm);
        Node::deserialize(node).unwrap().terms().iter().any(|term| of_vm.contains(term))
    }

    #[test]
    fn every_form_of_provider_id_matches() {
        for before in [
            "aws:///us-east-1a/",
            "aws:///us-east-1/",
            "aws:////",
            "aws:///",
            "aws://us-east-1a/",
            "",
        ] {
            assert!(matches("n", &format!("{before}i-0a1b2c3d"), json!({})), "{before}");
            assert!(!matches("n", &format!("{before}i-0a1b2c3e"), json!({})), "{before}");
        }
    }

    #[test]
    fn a_name_or_an_address_matches_only_where_no_instance_is_named() {
        for name in [
            "ip-10-0-1-5.ec2.internal",
            "ip-10-0-1-5.corp.example",
            "ip-10-0-1-5",
            "i-0a1b2c3d.ec2.internal",
            "10.0.1.5",
        ] {
            assert!(matches(name, "", json!({})) && matches(name, "k3s://a", json!({})), "{name}");
            assert!(!matches(name, "aws:///us-east-1a/i-0a1b2c3e", json!({})), "{name}");
        }
        let at = |address| json!({ "addresses": [{ "type": "InternalIP", "address": address }] });
        assert!(matches("worker", "", at("10.0.1.5")));
        assert!(!matches("ip-10-0-1-50.ec2.internal", "", at("10.0.1.50")));
    }
}
