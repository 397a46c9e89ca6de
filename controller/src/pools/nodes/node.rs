//! The parts of a Node that the controller reads.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;
use vmdriver::status::NodeReport;

use crate::runtime::cache::Cached;

/// The label that takes a Node out of the target groups of load balancers.
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str =
    "node.kubernetes.io/exclude-from-external-load-balancers";
/// The key of the `PreferNoSchedule` taint on a Node that its pool is going to replace.
pub const REPLACEMENT_TAINT: &str = "vmdriver.internal/to-be-replaced";
/// The key of a taint that a Node may register with, to keep pods off until it has its labels and
/// taints. By its prefix, cluster-autoscaler knows that such a Node is still starting.
pub const STARTUP_TAINT: &str = "startup-taint.cluster-autoscaler.kubernetes.io/vmdriver";
/// On a Node, with the labels and taints that the controller has put there.
pub(super) const APPLIED_ANNOTATION: &str = "vmdriver.internal/applied";
/// The schemes of provider ids that no Node on EC2 has.
const OTHER_CLOUDS: &str = "alicloud azure cloudstack digitalocean eks-hybrid equinixmetal \
    exoscale gce hcloud hrobot ibm kubevirt linode metal3 nutanix oci openstack proxmox scaleway \
    vsphere vultr";

/// A whole Node is mostly its list of images, which this leaves out.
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
    /// Untyped, so that other people's taints are written back exactly as they were read.
    taints: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    addresses: Vec<core::NodeAddress>,
    volumes_attached: Vec<core::AttachedVolume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<String>,
}

/// A key under which both a Node and its VM can be looked up.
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

    /// Whether its kubelet has stopped reporting.
    pub fn is_unreachable(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "Unknown")
    }

    /// When its `Ready` condition last changed. A time after `now` is from a wrong clock, and ignored.
    pub fn changed_at(&self, now: Timestamp) -> Option<Timestamp> {
        let time: Timestamp = self.ready()?.last_transition_time.as_ref()?.parse().ok()?;
        (time <= now).then_some(time)
    }

    pub fn provider_id(&self) -> &str {
        &self.spec.provider_id
    }

    pub fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
    }

    pub fn is_excluded_from_load_balancers(&self) -> bool {
        self.labels().contains_key(EXCLUDE_FROM_LOAD_BALANCERS)
    }

    pub fn taints(&self) -> &[Value] {
        &self.spec.taints
    }

    pub fn has_replacement_taint(&self) -> bool {
        self.taints().iter().any(|taint| taint["key"] == REPLACEMENT_TAINT)
    }

    pub fn has_startup_taint(&self) -> bool {
        self.taints().iter().any(|taint| taint["key"] == STARTUP_TAINT)
    }

    pub fn attached_volumes(&self) -> impl Iterator<Item = &str> {
        self.status.volumes_attached.iter().map(|volume| volume.name.as_str())
    }

    pub fn report(&self) -> NodeReport<'_> {
        let mut report = NodeReport::default();
        report.name = self.metadata.name.as_deref().unwrap_or_default();
        report.ready = self.is_ready();
        report.lacks_provider_id = !self.has_instance_id();
        if let Some(ready) = self.ready() {
            (report.reason, report.message) = (&ready.reason, &ready.message);
        }
        report
    }

    pub fn has_instance_id(&self) -> bool {
        instance_id(&self.spec.provider_id).is_some()
    }

    /// What stands before `://` in its provider id, or the whole id if that has no scheme.
    pub(super) fn provider(&self) -> &str {
        self.spec.provider_id.trim().split("://").next().unwrap_or_default()
    }

    fn ready(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready")
    }
}

impl Cached for Node {
    type Term = NodeTerm;

    fn terms(&self) -> Vec<NodeTerm> {
        if OTHER_CLOUDS.split_whitespace().any(|cloud| cloud == self.provider()) {
            return Vec::new();
        }
        if let Some(id) = instance_id(&self.spec.provider_id) {
            return vec![NodeTerm::Instance(id.to_owned())];
        }
        let addresses = self.status.addresses.iter().map(|address| address.address.as_str());
        addresses.chain(self.metadata.name.as_deref()).map(host).collect()
    }

    fn slim(&mut self) {
        self.annotations_mut().retain(|key, _| key == APPLIED_ANNOTATION);
        self.metadata.managed_fields = None;
        self.status.conditions.retain(|condition| condition.r#type == "Ready");
    }
}

/// The instance id at the end of a provider id. What comes before it depends on who set it: a zone,
/// a region, nothing, or not even `aws:`.
pub fn instance_id(provider_id: &str) -> Option<&str> {
    let last = provider_id.trim().trim_end_matches('/').rsplit('/').next()?;
    let digits = last.strip_prefix("i-")?;
    (digits.len() >= 8 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(last)
}

/// Drops the domain, since a VPC's DHCP options can give a host another one than EC2 reports.
pub(super) fn host(name: &str) -> NodeTerm {
    let is_address = name.parse::<IpAddr>().is_ok();
    let host = if is_address { name } else { name.split('.').next().unwrap_or(name) };
    NodeTerm::Host(host.to_ascii_lowercase())
}
