//! Reads what a worker inherits from a cluster of CAPA, Cluster API's provider for AWS.

use std::collections::BTreeMap;

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::{Deserialize, de::IgnoredAny};
use vmdriver::{ControllerReason, Error};

use super::{
    contract::{Cluster, Reference},
    inherit::{Inheritance, Subnets},
};
use crate::{
    runtime::api_server::{ApiServer, brief},
    vm::secrets::IdentityRef,
};

const EKS: &str = "AWSManagedControlPlane";
/// An AWSCluster has this if CAPA does not manage its network. Machines then get none of its groups.
const MANAGED_BY_ANNOTATION: &str = "cluster.x-k8s.io/managed-by";
/// A subnet that is for pods alone has this tag, with the value `secondary`.
const ASSOCIATION_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/association";

/// Why one of CAPA's objects is of no use.
pub struct Failure {
    pub error: Error,
    /// Whether the API server failed to answer, which says nothing about the object.
    pub may_pass: bool,
}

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
    identity_ref: Option<IdentityRef>,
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
    /// Present in a dual-stack cluster.
    ipv6: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subnet {
    /// The subnet's id if the user brought it, and otherwise just a name.
    id: String,
    #[serde(rename = "resourceID")]
    resource_id: String,
    is_public: bool,
    is_ipv6: bool,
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

impl Failure {
    /// `describe` makes the error from the end of a sentence about the object.
    pub fn of_read(error: &kube::Error, describe: impl FnOnce(&str) -> Error) -> Self {
        let is_refusal =
            matches!(error, kube::Error::Api(status) if matches!(status.code, 403 | 404));
        Self {
            error: describe(&format!("cannot be read: {}", brief(error))),
            may_pass: !is_refusal,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, may_pass: false }
    }
}

/// The object of CAPA's that the cluster's workers inherit from, if there is one.
pub fn source(cluster: &Cluster) -> Option<&Reference> {
    let sources =
        [(&cluster.spec.control_plane_ref, EKS), (&cluster.spec.infrastructure_ref, "AWSCluster")];
    sources.into_iter().find(|(source, kind)| source.kind == *kind).map(|(source, _)| source)
}

/// A cluster that is not CAPA's hands down only its name.
pub async fn inheritance(server: &ApiServer, cluster: &Cluster) -> Result<Inheritance, Failure> {
    let Some(source) = source(cluster) else {
        return Ok(Inheritance { cluster_name: cluster.name_any(), ..Inheritance::default() });
    };
    let is_eks = source.kind == EKS;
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
        return Err(unusable(source, "does not name its region and its cluster").into());
    }
    let ids = |public: bool| {
        let subnets = spec.network.subnets.iter().filter(|subnet| subnet.is_public == public);
        subnets.filter_map(Subnet::id_for_workers).collect()
    };
    let is_dual_stack = spec.network.vpc.ipv6.is_some();
    let with_ipv6 = spec.network.subnets.iter().filter(|subnet| is_dual_stack && subnet.is_ipv6);
    Ok(Inheritance {
        identity: spec.identity_ref,
        ipv6_subnets: with_ipv6.filter_map(Subnet::id_for_workers).collect(),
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
) -> Result<DynamicObject, Failure> {
    let kind = untyped_kind(&source.api_group, &source.kind);
    let api = Api::namespaced_with(server.client.clone(), namespace, &kind);
    let answer = api.get(&source.name).await;
    answer.map_err(|error| Failure::of_read(&error, |problem| unusable(source, problem)))
}

/// One of CAPA's kinds, in the version that the provider reads.
pub fn untyped_kind(group: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1beta2", kind))
}

/// The error is retryable, since CAPA fills in most of the object, and does so anew after `clusterctl move`.
fn unusable(source: &Reference, problem: &str) -> Error {
    let message = format!("the {} {} {problem}", source.kind, source.name);
    ControllerReason::ClusterInfrastructureUnusable.error(message)
}
