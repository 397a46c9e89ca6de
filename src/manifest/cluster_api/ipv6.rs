//! The primary IPv6 address that the AWS provider (CAPA) gives a machine of a dual-stack cluster.

use super::{Context, tagged::ListedSubnet};
use crate::{manifest::fields::Field, v1::NetworkInterface};

/// Whether a machine that leaves `setting` unset gets the address. CAPA gives one if the cluster's VPC
/// has IPv6 and the machine's subnet has too.
pub fn is_default(
    context: &Context,
    setting: &Field,
    subnet: &Field,
    interface: &NetworkInterface,
) -> bool {
    let Some(network) = context.cluster.spec().map(|spec| spec.get("network")) else {
        return false;
    };
    if !network.at(&["vpc", "ipv6"]).is_set() {
        return false;
    }
    let is_candidate = |listed: &ListedSubnet| {
        if subnet.is_set() {
            listed.id.as_ref() == Some(&interface.subnet)
        } else {
            listed.fits(interface.public_ip())
        }
    };
    let listed = network.get("subnets").list();
    let candidates = listed.iter().map(ListedSubnet::read).filter(is_candidate);
    let known: Vec<_> = candidates.filter_map(|candidate| candidate.has_ipv6).collect();

    if known.contains(&false) {
        if known.contains(&true) {
            setting.block(
                "must be set, or a subnet named: only some of the cluster's subnets have IPv6",
            );
        }
        return false;
    }
    // The subnets that CAPA makes for such a cluster all have IPv6. Others may not.
    if known.is_empty() && (subnet.is_set() || network.at(&["vpc", "id"]).is_set()) {
        setting.inform(
            "taken as enabled, since the cluster has IPv6: disable it if the subnet has none",
        );
    }
    true
}
