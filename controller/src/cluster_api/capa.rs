//! Reads what a worker inherits from a cluster of CAPA, Cluster API's provider for AWS.
//!
//! CAPA may not be installed, so its kinds cannot be watched. They are read each time a launch is put
//! together.

use std::collections::BTreeMap;

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::Deserialize;
use vmdriver::{ControllerReason, Error};

use super::{
    contract::{Cluster, Reference},
    inherit::{Inheritance, Subnets},
};
use crate::runtime::api_server::{ApiServer, brief};

/// An AWSCluster has this if CAPA does not manage its network. Machines then get none of its groups.
const MANAGED_BY_ANNOTATION: &str = "cluster.x-k8s.io/managed-by";
/// A subnet that is for pods alone has this tag, with the value `secondary`.
const ASSOCIATION_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/association";
/// The kind of identity that stands for CAPA's own credentials. CAPA names it where the user names none.
const CONTROLLER_IDENTITY: &str = "AWSClusterControllerIdentity";

/// An AWSCluster or an AWSManagedControlPlane, which spell these parts alike.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AwsCluster {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    region: String,
    eks_cluster_name: String,
    ssh_key_name: String,
    additional_tags: BTreeMap<String, String>,
    network: Network,
    identity_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    vpc: Vpc,
    subnets: Vec<Subnet>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Vpc {
    id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subnet {
    /// The subnet's id if the user brought it, and otherwise just a name.
    id: String,
    #[serde(rename = "resourceID")]
    resource_id: String,
    is_public: bool,
    zone_type: String,
    tags: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    network_status: NetworkStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkStatus {
    /// By role.
    security_groups: BTreeMap<String, SecurityGroup>,
}

#[derive(Deserialize)]
struct SecurityGroup {
    id: String,
}

/// A cluster that is not CAPA's hands down only its name.
pub async fn inheritance(server: &ApiServer, cluster: &Cluster) -> Result<Inheritance, Error> {
    let (control_plane, infrastructure) =
        (&cluster.spec.control_plane_ref, &cluster.spec.infrastructure_ref);
    let is_eks = control_plane.kind == "AWSManagedControlPlane";
    if !is_eks && infrastructure.kind != "AWSCluster" {
        return Ok(Inheritance { cluster_name: cluster.name_any(), ..Inheritance::default() });
    }
    let source = if is_eks { control_plane } else { infrastructure };
    let object = get(server, &cluster.namespace().unwrap_or_default(), source).await?;
    let AwsCluster { spec, status } = AwsCluster::deserialize(&object.data)
        .map_err(|error| unusable(source, &format!("cannot be read: {error}")))?;

    let roles: &[&str] = match (object.annotations().contains_key(MANAGED_BY_ANNOTATION), is_eks) {
        (true, _) => &[],
        (false, true) => &["node", "node-eks-additional"],
        (false, false) => &["node", "lb"],
    };
    let group = |role: &&str| match status.network_status.security_groups.get(*role) {
        Some(group) => Ok(group.id.clone()),
        None => Err(unusable(source, &format!("has no security group for the role {role}"))),
    };
    let cluster_name = if is_eks { spec.eks_cluster_name } else { cluster.name_any() };
    // Both are written into the machine for good, so neither may be guessed.
    if cluster_name.is_empty() || spec.region.is_empty() {
        return Err(unusable(source, "does not name its region and its cluster"));
    }
    let ids = |public: bool| {
        let subnets = spec.network.subnets.iter().filter(|subnet| subnet.is_public == public);
        subnets.filter_map(Subnet::id_for_workers).collect()
    };
    let Reference { kind, name, .. } = &spec.identity_ref;
    let has_own_identity = !kind.is_empty() && kind != CONTROLLER_IDENTITY;
    Ok(Inheritance {
        identity: has_own_identity.then(|| format!("{kind} {name}")),
        vpc: spec.network.vpc.id.clone(),
        region: spec.region,
        cluster_name,
        subnets: Some(Subnets { private: ids(false), public: ids(true) }),
        security_groups: roles.iter().map(group).collect::<Result<_, _>>()?,
        key_name: spec.ssh_key_name,
        tags: spec.additional_tags,
    })
}

impl Subnet {
    /// The subnet's id, or `None` if it does not exist yet or if CAPA would put no machine there unasked.
    fn id_for_workers(&self) -> Option<String> {
        let is_at_the_edge = matches!(self.zone_type.as_str(), "local-zone" | "wavelength-zone");
        let is_for_pods = self.tags.get(ASSOCIATION_TAG).is_some_and(|value| value == "secondary");
        if is_at_the_edge || is_for_pods {
            return None;
        }
        [&self.resource_id, &self.id].into_iter().find(|id| id.starts_with("subnet-")).cloned()
    }
}

async fn get(
    server: &ApiServer,
    namespace: &str,
    source: &Reference,
) -> Result<DynamicObject, Error> {
    let kind = GroupVersionKind::gvk(&source.api_group, "v1beta2", &source.kind);
    let api = Api::namespaced_with(server.client.clone(), namespace, &ApiResource::from_gvk(&kind));
    let answer = api.get(&source.name).await;
    answer.map_err(|error| unusable(source, &format!("cannot be read: {}", brief(&error))))
}

/// The error is retryable, since CAPA fills in most of the object, and does so anew after `clusterctl move`.
fn unusable(source: &Reference, problem: &str) -> Error {
    let message = format!("the {} {} {problem}", source.kind, source.name);
    ControllerReason::ClusterInfrastructureUnusable.error(message)
}
