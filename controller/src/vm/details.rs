//! The facts about a VM that a status shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vmdriver::v1;

/// All are unset until the VM has been seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmDetails {
    /// The VM's availability zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The VM's instance type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<String>,
    /// The image that the VM was launched from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// `on-demand`, `spot` or another of EC2's markets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub market: Option<String>,
    /// The VM's host name, by which a Node with no provider id is recognized.
    #[serde(rename = "privateDNSName", skip_serializing_if = "Option::is_none")]
    pub private_dns_name: Option<String>,
    /// The VM's primary address, which serves the same purpose.
    #[serde(rename = "privateIP", skip_serializing_if = "Option::is_none")]
    pub private_ip: Option<String>,
}

impl VmDetails {
    /// Takes what `vm` shows. EC2 blanks a dead VM's name and address, and those are kept.
    pub fn update(&mut self, vm: &v1::Vm) {
        let private_ip = vm.addresses.iter().find(|address| address.r#type == "InternalIP");
        for (field, shown) in [
            (&mut self.zone, vm.zone.as_str()),
            (&mut self.instance_type, &vm.instance_type),
            (&mut self.image, &vm.image),
            (&mut self.market, &vm.market),
            (&mut self.private_dns_name, &vm.node_name),
            (&mut self.private_ip, private_ip.map_or("", |ip| &ip.address)),
        ] {
            if !shown.is_empty() {
                *field = Some(shown.to_owned());
            }
        }
    }
}
