//! Which Nodes belong to a VM.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use super::node::{Node, NodeTerm, host, instance_id};
use crate::{runtime::cache::Cached, vm::details::VmDetails};

/// What a VM's Nodes are recognized by.
pub struct VmIdentity {
    terms: Vec<NodeTerm>,
    /// A time when the VM did not exist yet, if one is known.
    launched_after: Option<Timestamp>,
    is_live: bool,
}

impl VmIdentity {
    pub fn new(
        provider_id: &str,
        details: &VmDetails,
        launched_after: Option<Timestamp>,
        is_live: bool,
    ) -> Self {
        Self { terms: terms_of_vm(provider_id, details), launched_after, is_live }
    }

    /// The VM's Nodes among those that `find` lists, a Ready one first. There are several if the
    /// kubelet has changed its name.
    pub(super) fn nodes(&self, find: impl Fn(&NodeTerm) -> Vec<Arc<Node>>) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self.terms.iter().flat_map(find).collect();
        nodes.retain(|node| node.has_instance_id() || self.trusts_host_match(node));
        nodes.sort_by_key(|node| (!node.is_ready(), !node.has_instance_id(), node.name_any()));
        nodes.dedup_by_key(|node| node.name_any());
        nodes
    }

    /// Whether a Node that has only a host name or an address in common with the VM is the VM's.
    /// Private addresses repeat across networks, and over time within one.
    fn trusts_host_match(&self, node: &Node) -> bool {
        let created = node.creation_timestamp().map(|time| time.0);
        let is_older = created.zip(self.launched_after).is_some_and(|(node, vm)| node < vm);
        // A kubelet takes over a leftover Node that has its host name. k3s and RKE2 make a provider id
        // from that name.
        let may_be_reused = self.terms.contains(&host(&node.name_any()))
            && matches!(node.provider(), "" | "k3s" | "rke2");
        // A dead VM's address and host name go to another VM, whose Node would be in service.
        let is_another_vms = !self.is_live && node.is_ready() && !node.is_cordoned();
        (!is_older || may_be_reused) && !is_another_vms
    }
}

/// Every term under which [`Cached::terms`] could list a Node of this VM.
pub fn terms_of_vm(provider_id: &str, vm: &VmDetails) -> Vec<<Node as Cached>::Term> {
    let Some(id) = instance_id(provider_id) else { return Vec::new() };
    // In a subnet that uses resource names, EC2 names a VM after its id.
    let hosts = [Some(id), vm.private_dns_name.as_deref(), vm.private_ip.as_deref()];
    hosts.into_iter().flatten().map(host).chain([NodeTerm::Instance(id.to_owned())]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const OLDER: &str = "2029-01-01T00:00:00Z";
    const LAUNCH: &str = "2030-01-01T00:00:00Z";

    fn matches(name: &str, provider_id: &str, address: &str, created: &str) -> bool {
        let node = json!({
            "metadata": { "name": name, "creationTimestamp": created },
            "spec": { "providerID": provider_id },
            "status": { "addresses": [{ "type": "InternalIP", "address": address }] },
        });
        let node: Arc<Node> = Arc::new(serde_json::from_value(node).unwrap());
        let details = VmDetails {
            private_dns_name: Some("ip-10-0-1-5.ec2.internal".to_owned()),
            private_ip: Some("10.0.1.5".to_owned()),
            ..VmDetails::default()
        };
        let vm =
            VmIdentity::new("aws:///us-east-1a/i-0a1b2c3d", &details, LAUNCH.parse().ok(), true);
        let find = |term: &_| Vec::from_iter(node.terms().contains(term).then(|| node.clone()));
        !vm.nodes(find).is_empty()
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
            assert!(matches("n", &format!("{before}i-0a1b2c3d"), "", OLDER), "{before}");
            assert!(!matches("n", &format!("{before}i-0a1b2c3e"), "", LAUNCH), "{before}");
        }
    }

    #[test]
    fn a_name_or_an_address_matches_only_where_no_instance_or_other_cloud_is_named() {
        for name in [
            "ip-10-0-1-5.ec2.internal",
            "ip-10-0-1-5.corp.example",
            "ip-10-0-1-5",
            "i-0a1b2c3d.ec2.internal",
            "10.0.1.5",
        ] {
            assert!(
                matches(name, "", "", LAUNCH) && matches(name, "k3s://a", "", LAUNCH),
                "{name}"
            );
            assert!(!matches(name, "aws:///us-east-1a/i-0a1b2c3e", "", LAUNCH), "{name}");
            assert!(!matches(name, "gce://project/zone/a", "10.0.1.5", LAUNCH), "{name}");
        }
        assert!(matches("worker", "", "10.0.1.5", LAUNCH));
        assert!(!matches("ip-10-0-1-50.ec2.internal", "", "10.0.1.50", LAUNCH));
    }

    #[test]
    fn a_node_that_is_older_than_the_vm_matches_only_if_its_kubelet_may_have_taken_it_over() {
        assert!(matches("ip-10-0-1-5", "", "10.0.1.5", OLDER));
        assert!(!matches("ip-10-0-1-5", "some-cloud://a", "10.0.1.5", OLDER));
        assert!(!matches("worker", "", "10.0.1.5", OLDER));
    }
}
