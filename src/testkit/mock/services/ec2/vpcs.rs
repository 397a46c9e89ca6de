//! The Describe actions for VPCs and their DHCP options. The driver calls neither, but Cluster API's
//! AWS provider calls both each time that it reads a VM, to learn the VM's domain name.
//!
//! An account has the VPCs that its subnets are in, and they share the region's default options.

use std::collections::BTreeSet;

use super::{
    Context, Reply, ids,
    listing::{Listing, Row},
    render,
};
use crate::testkit::mock::ready::ACCOUNT;

const DEFAULT_OPTIONS: &str = "dopt-0123456789abcdef0";

pub(super) fn vpcs(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "VpcId", &["dhcp-options-id", "owner-id", "state", "vpc-id"])?;
    let subnets = cx.account.resources.subnets.values();
    let vpcs: BTreeSet<&str> = subnets.map(|it| it.vpc.as_str()).collect();
    let rows = vpcs.into_iter().map(|id| {
        Row::new(id, id)
            .with("dhcp-options-id", DEFAULT_OPTIONS)
            .with("owner-id", ACCOUNT)
            .with("state", "available")
            .with("vpc-id", id)
    });
    let rows: Vec<_> = rows.collect();
    listing.require(&ids::VPC, &rows)?;
    listing.reply(cx, "vpcSet", rows, |xml, id| {
        xml.text("vpcId", id);
        xml.text("state", "available");
        xml.text("ownerId", ACCOUNT);
        xml.text("dhcpOptionsId", DEFAULT_OPTIONS);
        xml.value("isDefault", false);
    })
}

/// The VPC User Guide, in "DHCP option set concepts", says what the default set holds.
pub(super) fn dhcp_options(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "DhcpOptionsId", &["dhcp-options-id", "owner-id"])?;
    let row = Row::new(DEFAULT_OPTIONS, DEFAULT_OPTIONS);
    let rows = vec![row.with("dhcp-options-id", DEFAULT_OPTIONS).with("owner-id", ACCOUNT)];
    listing.require(&ids::DHCP_OPTIONS, &rows)?;
    let domain = render::private_domain(&cx.region.name);
    let options = [("domain-name", domain.as_str()), ("domain-name-servers", "AmazonProvidedDNS")];
    listing.reply(cx, "dhcpOptionsSet", rows, |xml, id| {
        xml.text("dhcpOptionsId", id);
        xml.text("ownerId", ACCOUNT);
        xml.items("dhcpConfigurationSet", options, |xml, (key, value)| {
            xml.text("key", key);
            xml.items("valueSet", [value], |xml, value| xml.text("value", value));
        });
    })
}
