//! The Describe actions for a launch's subnets, security groups and key pair.

use super::{
    Context, Reply, ids,
    listing::{Listing, Row},
};
use crate::testkit::mock::{
    Subnet,
    ready::ACCOUNT,
    state::{Region, zone},
};

/// The API model gives some of these a second, older spelling, which Cluster API's templates use.
const SUBNET_FILTERS: &[&str] = &[
    "availability-zone",
    "availabilityZone",
    "availability-zone-id",
    "availabilityZoneId",
    "available-ip-address-count",
    "cidr-block",
    "cidr",
    "cidrBlock",
    "default-for-az",
    "defaultForAz",
    "ipv6-cidr-block-association.ipv6-cidr-block",
    "ipv6-cidr-block-association.state",
    "ipv6-native",
    "map-public-ip-on-launch",
    "outpost-arn",
    "owner-id",
    "state",
    "subnet-arn",
    "subnet-id",
    "vpc-id",
];

fn ipv4_block(subnet: &Subnet) -> Option<String> {
    (!subnet.ipv6_only).then(|| format!("10.{}.0.0/16", subnet.network))
}

fn ipv6_block(subnet: &Subnet) -> Option<String> {
    subnet.ipv6.then(|| format!("2001:db8:0:{:x}::/64", subnet.network))
}

fn free_ipv4_addresses(subnet: &Subnet, region: &Region) -> u32 {
    if subnet.ipv6_only { 0 } else { region.free_addresses(subnet) }
}

fn subnet_row<'a>(subnet: &'a Subnet, region: &Region) -> Row<'a, &'a Subnet> {
    let zone_name = zone::name(&region.name, subnet.zone);
    let zone_id = zone::id(&region.name, subnet.zone);
    Row::new(&subnet.id, subnet)
        .tagged(&subnet.tags)
        .with("availability-zone", &zone_name)
        .with("availabilityZone", &zone_name)
        .with("availability-zone-id", &zone_id)
        .with("availabilityZoneId", &zone_id)
        .with("available-ip-address-count", free_ipv4_addresses(subnet, region))
        .with_each("cidr-block", ipv4_block(subnet))
        .with_each("cidr", ipv4_block(subnet))
        .with_each("cidrBlock", ipv4_block(subnet))
        .with("default-for-az", false)
        .with("defaultForAz", false)
        .with_each("ipv6-cidr-block-association.ipv6-cidr-block", ipv6_block(subnet))
        .with_each("ipv6-cidr-block-association.state", subnet.ipv6.then_some("associated"))
        .with("ipv6-native", subnet.ipv6_only)
        .with("map-public-ip-on-launch", subnet.assigns_public_ip)
        .with("owner-id", ACCOUNT)
        .with("state", "available")
        .with("subnet-arn", format!("arn:aws:ec2:{}:{ACCOUNT}:subnet/{}", region.name, subnet.id))
        .with("subnet-id", &subnet.id)
        .with("vpc-id", &subnet.vpc)
}

pub(super) fn subnets(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "SubnetId", SUBNET_FILTERS)?;
    let region = &*cx.region;
    let rows: Vec<_> =
        cx.account.resources.subnets.values().map(|it| subnet_row(it, region)).collect();
    listing.require(&ids::SUBNET, &rows)?;
    listing.reply(cx, "subnetSet", rows, |xml, subnet| {
        xml.text("subnetId", &subnet.id);
        xml.text("state", "available");
        xml.text("ownerId", ACCOUNT);
        xml.text("vpcId", &subnet.vpc);
        xml.text("availabilityZone", &zone::name(&region.name, subnet.zone));
        xml.text("availabilityZoneId", &zone::id(&region.name, subnet.zone));
        xml.optional("cidrBlock", ipv4_block(subnet));
        xml.value("availableIpAddressCount", free_ipv4_addresses(subnet, region));
        xml.value("mapPublicIpOnLaunch", subnet.assigns_public_ip);
        xml.value("ipv6Native", subnet.ipv6_only);
        xml.value("assignIpv6AddressOnCreation", subnet.assigns_ipv6 || subnet.ipv6_only);
        xml.items("ipv6CidrBlockAssociationSet", ipv6_block(subnet), |xml, block| {
            xml.text("ipv6CidrBlock", &block);
            xml.nest("ipv6CidrBlockState", |xml| xml.text("state", "associated"));
        });
    })
}

pub(super) fn security_groups(cx: &mut Context) -> Reply {
    const FILTERS: &[&str] = &["description", "group-id", "group-name", "owner-id", "vpc-id"];
    let listing = Listing::new(cx, "GroupId", FILTERS)?;
    let rows = cx.account.resources.security_groups.values().map(|group| {
        Row::new(&group.id, group)
            .tagged(&group.tags)
            .with("group-id", &group.id)
            .with("group-name", &group.name)
            .with("owner-id", ACCOUNT)
            .with("vpc-id", &group.vpc)
    });
    let rows: Vec<_> = rows.collect();
    listing.require(&ids::GROUP, &rows)?;
    listing.reply(cx, "securityGroupInfo", rows, |xml, group| {
        xml.text("groupId", &group.id);
        xml.text("groupName", &group.name);
        xml.text("vpcId", &group.vpc);
        xml.text("ownerId", ACCOUNT);
    })
}

pub(super) fn key_pairs(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "KeyName", &["key-name"])?;
    let pairs = cx.account.resources.key_pairs.values();
    let rows: Vec<_> = pairs.map(|it| Row::new(&it.name, it).with("key-name", &it.name)).collect();
    listing.require(&ids::KEY_PAIR, &rows)?;
    listing.reply(cx, "keySet", rows, |xml, pair| {
        xml.text("keyName", &pair.name);
        xml.text("keyType", "ed25519");
    })
}
