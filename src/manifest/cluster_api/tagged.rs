//! Selectors for the subnets and security groups that a machine takes from its cluster.
//!
//! The AWS provider (CAPA) reads their ids from the live cluster object. A file seldom has those, but
//! CAPA also tags all that it makes with the cluster's name and a role, so they can be looked up.
//!
//! CAPA takes the first subnet that matches, but here each is a candidate. In a VPC that CAPA did
//! not make, a subnet that the file does not call private or public needs the tag
//! `kubernetes.io/role/internal-elb` or `kubernetes.io/role/elb`. A worker gets the groups `node`
//! and `lb`, or on EKS the cluster's group and `node-eks-additional`.

use std::collections::BTreeMap;

use super::{Context, users::Role};
use crate::{
    manifest::{Gap, fields::Field},
    v1::{Filter, Selector},
};

const CLUSTER_TAG_PREFIX: &str = "sigs.k8s.io/cluster-api-provider-aws/cluster/";
const ROLE_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/role";
/// Its value is `secondary` on a subnet that is for pods alone.
const ASSOCIATION_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/association";
const EXTERNALLY_MANAGED: &[&str] = &["metadata", "annotations", "cluster.x-k8s.io/managed-by"];

/// The cluster's private subnets, or its public ones. `None` comes with a blocking note.
pub fn subnets(context: &Context, subnet: &Field, is_public: bool) -> Option<Selector> {
    let role = if is_public { "public" } else { "private" };
    let Some(spec) = context.cluster.spec() else {
        subnet.inform(format_args!(
            "not set, so the {role} subnets that Cluster API made for the cluster are looked up"
        ));
        return made_for_cluster(context, role);
    };
    let network = spec.get("network").fills(Gap::Subnet);
    let listed: Vec<_> = network.get("subnets").list().iter().map(ListedSubnet::read).collect();
    let vpc = network.at(&["vpc", "id"]);
    // CAPA puts this tag on the subnets of any VPC, but on none in a Local or Wavelength Zone.
    let load_balancer_tag =
        format!("kubernetes.io/role/{}", if is_public { "elb" } else { "internal-elb" });

    let is_own_vpc = vpc.is_set() || listed.iter().any(|subnet| subnet.id.is_some());
    let mut selector =
        if is_own_vpc { Selector::default() } else { made_for_cluster(context, role)? };
    if listed.is_empty() {
        if vpc.is_set() {
            selector.filters.push(filter("vpc-id", vec![vpc.text()]));
            selector.tags.insert(load_balancer_tag, String::new());
        } else if spec.get("secondaryCidrBlock").is_set() {
            // The subnets for pods have the same role, and EC2 has no filter for "without this tag".
            let name = format!("{}-subnet-{role}-*", literal(&context.cluster.object_name));
            selector.filters.push(filter("tag:Name", vec![name]));
        }
        return Some(selector);
    }

    let fitting: Vec<_> = listed.iter().filter(|it| it.fits(is_public)).collect();
    let ids: Vec<_> = fitting.iter().filter_map(|it| it.id.clone()).collect();
    let blocks: Vec<_> = fitting.iter().filter_map(|it| it.cidr_block.clone()).collect();
    // If the file does not say which subnets are public, CAPA reads their route tables. A
    // selector cannot, so it uses the tag.
    if ids.is_empty() || fitting.iter().any(|it| it.is_public.is_none()) {
        selector.tags.insert(load_balancer_tag, String::new());
    }
    if !ids.is_empty() {
        selector.ids = ids;
    } else if !blocks.is_empty() {
        selector.filters.extend(vpc.is_set().then(|| filter("vpc-id", vec![vpc.text()])));
        selector.filters.push(filter("cidr-block", blocks));
    } else {
        network.get("subnets").block(format_args!("lists no {role} subnet"));
        return None;
    }
    Some(selector)
}

/// An item of a cluster's `network.subnets`.
pub struct ListedSubnet {
    pub id: Option<String>,
    cidr_block: Option<String>,
    is_public: Option<bool>,
    /// `None` if CAPA has yet to make or read the subnet, and the file does not say.
    pub has_ipv6: Option<bool>,
    /// False for a subnet that is for pods alone, or in a Local or Wavelength Zone.
    takes_machines: bool,
}

impl ListedSubnet {
    pub fn read(subnet: &Field) -> Self {
        // For a subnet that CAPA is to make, `id` is only a name.
        let ids = ["resourceID", "id"].map(|key| subnet.get(key).text());
        let is_for_pods = subnet.at(&["tags", ASSOCIATION_TAG]).text() == "secondary";
        let zone_type = subnet.get("zoneType").text();
        let has_block = !subnet.get("ipv6CidrBlock").text().is_empty();
        let is_live = !ids[0].is_empty();
        Self {
            has_ipv6: subnet
                .get("isIpv6")
                .boolean()
                .or((has_block || is_live).then_some(has_block)),
            id: ids.into_iter().find(|id| id.starts_with("subnet-")),
            cidr_block: Some(subnet.get("cidrBlock").text()).filter(|block| !block.is_empty()),
            is_public: subnet.get("isPublic").boolean(),
            takes_machines: !is_for_pods && matches!(&*zone_type, "" | "availability-zone"),
        }
    }

    /// Whether CAPA may put a machine here that names no subnet.
    pub fn fits(&self, is_public: bool) -> bool {
        self.takes_machines && self.is_public.is_none_or(|it| it == is_public)
    }
}

/// The roles of the cluster's security groups that this machine gets.
pub fn group_roles(context: &Context) -> &'static [&'static str] {
    let cluster = context.cluster.infrastructure.as_ref();
    if cluster.is_some_and(|cluster| cluster.at(EXTERNALLY_MANAGED).is_set()) {
        return &[];
    }
    match (context.is_eks, context.users.role) {
        (true, _) => &["node", "node-eks-additional"],
        (false, Role::ControlPlane) => &["node", "lb", "controlplane"],
        (false, Role::Worker | Role::Unknown) => &["node", "lb"],
    }
}

#[derive(Default)]
pub struct ClusterGroups {
    pub ids: Vec<String>,
    pub selectors: Vec<Selector>,
}

/// The cluster's group for each of the machine's roles, but for those that it has `overridden`.
pub fn groups(context: &Context, overridden: &[String]) -> ClusterGroups {
    let mut groups = ClusterGroups::default();
    for &role in group_roles(context).iter().filter(|role| !overridden.iter().any(|it| it == *role))
    {
        let is_made_by_eks = context.is_eks && role == "node";
        match stated_group(context, role, is_made_by_eks) {
            Some(id) => groups.ids.push(id.fills(Gap::SecurityGroups).text()),
            None if is_made_by_eks => groups.selectors.extend(made_by_eks(context)),
            None => groups.selectors.extend(made_for_cluster(context, role)),
        }
    }
    groups
}

/// A live cluster object has its groups' ids in its status. Any may have overrides in its spec.
fn stated_group<'a>(context: &Context<'a>, role: &str, is_made_by_eks: bool) -> Option<Field<'a>> {
    let cluster = context.cluster.infrastructure.as_ref()?;
    let live = cluster.at(&["status", "networkStatus", "securityGroups", role, "id"]);
    let overriding = cluster.at(&["spec", "network", "securityGroupOverrides", role]);
    [Some(live), (!is_made_by_eks).then_some(overriding)].into_iter().flatten().find(Field::is_set)
}

/// The group that EKS makes for a cluster, and tags with its own name for that cluster.
fn made_by_eks(context: &Context) -> Option<Selector> {
    let control_plane = context.cluster.infrastructure.as_ref();
    let read = |path: &[&str]| {
        let text = control_plane?.at(path).fills(Gap::SecurityGroups).text();
        (!text.is_empty()).then(|| literal(&text))
    };
    let names = if let Some(name) = read(&["spec", "eksClusterName"]) {
        vec![name]
    } else if let Some(name) = read(&["metadata", "name"]) {
        // CAPA's default. Any namespace may fit, since only the subnet's VPC is searched.
        let namespace = read(&["metadata", "namespace"]).unwrap_or_else(|| "*".to_owned());
        vec![format!("{namespace}_{}", name.replace('.', "_"))]
    } else {
        // With no control plane in the file, these are the names that CAPA's own templates lead to.
        let name = Some(literal(&context.cluster.object_name)).filter(|it| !it.is_empty())?;
        vec![format!("*_{}-control-plane", name.replace('.', "_")), name]
    };
    Some(Selector {
        filters: vec![filter("tag:aws:eks:cluster-name", names)],
        ..Default::default()
    })
}

/// `None` if the cluster's name is not known, for which there already is a blocking note.
fn made_for_cluster(context: &Context, role: &str) -> Option<Selector> {
    let cluster = Some(&context.cluster.object_name).filter(|name| !name.is_empty())?;
    let tags = BTreeMap::from([
        (format!("{CLUSTER_TAG_PREFIX}{cluster}"), "owned".to_owned()),
        (ROLE_TAG.to_owned(), role.to_owned()),
    ]);
    Some(Selector { tags, ..Selector::default() })
}

fn filter(name: &str, values: Vec<String>) -> Filter {
    Filter { name: name.to_owned(), values }
}

/// Escapes EC2's wildcards.
fn literal(text: &str) -> String {
    text.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?")
}
