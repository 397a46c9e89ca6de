//! Finds a machine's cluster, and the objects that use the machine, among the others in its file.

use std::collections::HashMap;

use super::{
    class::ClassUse,
    users::{self, MAX_USERS, User, Users},
};
use crate::manifest::{Gap, Options, fields::Field, kind, unless_empty, yaml::Node};

/// The variable in which clusterctl's templates take the cluster's name.
const CLUSTER_VARIABLE: &str = "CLUSTER_NAME";
const EKS_CONTROL_PLANE: &str = "AWSManagedControlPlane";
/// CAPA hashes a longer default name.
const MAX_EKS_NAME: usize = 99;
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";

/// The objects that describe clusters. Names are compared as written, variables and all.
#[derive(Default)]
pub struct Clusters<'a> {
    clusters: Vec<Named<'a>>,
    /// Each `AWSCluster` and `AWSManagedControlPlane`.
    infrastructure: Vec<Named<'a>>,
    /// For a machine or template's name, the objects that refer to it.
    users: HashMap<&'a str, Vec<User<'a>>>,
    classes: Vec<&'a Node>,
    /// Each `AWSClusterTemplate` and `AWSManagedControlPlaneTemplate`.
    cluster_templates: Vec<Named<'a>>,
    /// The kind of a pool of workers that has no machine template, if the file has one.
    pub machine_pool_kind: Option<&'a str>,
}

#[derive(Clone, Copy)]
struct Named<'a> {
    kind: &'a str,
    name: &'a str,
    node: &'a Node,
}

/// One machine's cluster.
pub struct Cluster<'a> {
    /// The name in the tag that marks the cluster's VMs.
    pub name: String,
    /// The name of the `Cluster` object, which is in the tags of its subnets and groups. On EKS it
    /// is not `name`. Empty if it is not known.
    pub object_name: String,
    /// Its `AWSCluster` or `AWSManagedControlPlane`, if the file has that.
    pub infrastructure: Option<Field<'a>>,
    pub is_eks: bool,
}

impl<'a> Cluster<'a> {
    pub fn spec(&self) -> Option<Field<'a>> {
        self.infrastructure.as_ref().map(|object| object.get("spec"))
    }
}

impl<'a> Clusters<'a> {
    pub fn among(objects: impl Iterator<Item = &'a Node>) -> Self {
        let mut found = Self::default();
        for node in objects {
            let kind = kind(node).unwrap_or_default();
            let name = node.text_at(&["metadata", "name"]).unwrap_or_default();
            match kind {
                "Cluster" => found.clusters.push(Named { kind, name, node }),
                "AWSCluster" | "AWSManagedControlPlane" => {
                    found.infrastructure.push(Named { kind, name, node });
                }
                "ClusterClass" => found.classes.push(node),
                "AWSClusterTemplate" | "AWSManagedControlPlaneTemplate" => {
                    found.cluster_templates.push(Named { kind, name, node });
                }
                "AWSMachinePool"
                | "AWSManagedMachinePool"
                | "AWSMachinePoolTemplate"
                | "AWSManagedMachinePoolTemplate" => found.machine_pool_kind = Some(kind),
                _ => {
                    if let Some(machine) = users::machine_used_by(kind, node) {
                        found.users.entry(machine).or_default().push(User { kind, node });
                    }
                }
            }
        }
        found
    }

    pub fn of(&self, machine: &Field<'a>, options: &Options) -> Cluster<'a> {
        let neighbours = self.in_namespace_of(machine);
        let name = neighbours.name_field(machine).fills(Gap::Cluster);
        let written_name = name.node().and_then(Node::text);
        let found = neighbours.infrastructure(written_name);
        let object = neighbours.clusters.iter().find(|it| Some(it.name) == written_name);
        let control_plane =
            object.and_then(|it| it.node.text_at(&["spec", "controlPlaneRef", "kind"]));
        let mut cluster = Cluster {
            name: String::new(),
            object_name: String::new(),
            infrastructure: found.map(|it| machine.other(it.kind, it.node)),
            is_eks: [found.map(|it| it.kind), control_plane].contains(&Some(EKS_CONTROL_PLANE)),
        };
        if options.is_for_provider {
            return cluster;
        }
        // The variable counts only if the file names no cluster.
        let variable = if name.is_set() { None } else { name.variable(CLUSTER_VARIABLE) };
        let variable = variable.and_then(unless_empty);
        let object_name = name.peek().or_else(|| variable.clone());
        cluster.object_name = object_name.or_else(|| options.cluster.clone()).unwrap_or_default();
        cluster.name = match variable {
            Some(variable) if options.cluster.is_none() => variable,
            _ => name_in_tag(&cluster, name.clone()),
        };
        name.require(&cluster.object_name, "cluster");
        cluster
    }

    pub fn users_of(&self, machine: &Field<'a>, class_uses: &[ClassUse<'a>]) -> Users<'a> {
        Users::new(machine, &self.in_namespace_of(machine).users, class_uses)
    }

    /// A class's templates are in its own namespace, and its Clusters may be in any.
    pub fn class_uses(&self, template: &Field<'a>) -> Vec<ClassUse<'a>> {
        let is_near = |node: &&Node| template.node().is_some_and(|own| share_namespace(own, node));
        let classes: Vec<_> =
            self.classes.iter().copied().filter(is_near).take(MAX_USERS).collect();
        let clusters = self.clusters.iter().map(|cluster| cluster.node).filter(|cluster| {
            let topology = cluster.get("spec").and_then(|spec| spec.get("topology"));
            topology.is_some_and(|topology| {
                let names_a_namespace = topology.get("classNamespace").is_some()
                    || topology.text_at(&["classRef", "namespace"]).is_some();
                names_a_namespace || is_near(cluster)
            })
        });
        let clusters: Vec<_> = clusters.take(MAX_USERS).collect();
        ClassUse::all(template, &classes, &clusters)
    }

    pub fn cluster_template(&self, class: &Node, kind: &str, name: &str) -> Option<&'a Node> {
        let fits =
            |it: &&Named| (it.kind, it.name) == (kind, name) && share_namespace(class, it.node);
        self.cluster_templates.iter().find(fits).map(|it| it.node)
    }

    fn in_namespace_of(&self, machine: &Field<'a>) -> Neighbours<'a> {
        let is_in_namespace = |node| machine.node().is_none_or(|own| share_namespace(own, node));
        let named =
            |all: &[Named<'a>]| all.iter().filter(|it| is_in_namespace(it.node)).copied().collect();
        let name = machine.node().and_then(|node| node.text_at(&["metadata", "name"]));
        let users = name.and_then(|name| self.users.get(name)).into_iter().flatten();
        Neighbours {
            clusters: named(&self.clusters),
            infrastructure: named(&self.infrastructure),
            users: users.filter(|user| is_in_namespace(user.node)).copied().collect(),
        }
    }
}

fn share_namespace(one: &Node, other: &Node) -> bool {
    namespace(one).zip(namespace(other)).is_none_or(|(one, other)| one == other)
}

/// `None` if the object's namespace is left out or is a variable. It then matches any namespace.
fn namespace(object: &Node) -> Option<&str> {
    object.text_at(&["metadata", "namespace"]).filter(|it| !it.is_empty() && !it.contains('$'))
}

/// The part of [`Clusters`] in one machine's namespace. A listing of all namespaces repeats names.
struct Neighbours<'a> {
    clusters: Vec<Named<'a>>,
    infrastructure: Vec<Named<'a>>,
    /// Those that refer to the machine.
    users: Vec<User<'a>>,
}

impl<'a> Neighbours<'a> {
    fn name_field(&self, machine: &Field<'a>) -> Field<'a> {
        let label = machine.get("metadata").get("labels").get(CLUSTER_LABEL);
        if label.is_set() {
            return label;
        }
        if let Some(user) = self.users.iter().rfind(|user| user.names_its_cluster()) {
            return machine.other(user.kind, user.node).get("spec").get("clusterName");
        }
        match (&self.clusters[..], &self.infrastructure[..]) {
            ([only], _) | ([], [only]) => {
                let metadata = machine.other(only.kind, only.node).get("metadata");
                let label = metadata.at(&["labels", CLUSTER_LABEL]);
                if only.kind != "Cluster" && label.is_set() { label } else { metadata.get("name") }
            }
            _ => label,
        }
    }

    fn infrastructure(&self, cluster: Option<&str>) -> Option<&Named<'a>> {
        let Some(named) = self.clusters.iter().find(|it| Some(it.name) == cluster) else {
            // On a live cluster the object has a name of its own, and its Cluster's in a label.
            let label = |it: &Named<'a>| it.node.text_at(&["metadata", "labels", CLUSTER_LABEL]);
            return match &self.infrastructure[..] {
                [only] if self.clusters.is_empty() && label(only).is_none() => Some(only),
                all => all.iter().find(|it| label(it).or(Some(it.name)) == cluster),
            };
        };
        // As in CAPA, an EKS control plane comes before an AWSCluster.
        ["controlPlaneRef", "infrastructureRef"].into_iter().find_map(|reference| {
            let wanted = ["kind", "name"].map(|key| named.node.text_at(&["spec", reference, key]));
            self.infrastructure.iter().find(|it| wanted == [Some(it.kind), Some(it.name)])
        })
    }
}

/// On EKS, the tag that marks a cluster's VMs has the EKS cluster's name.
fn name_in_tag<'a>(cluster: &Cluster<'a>, object_name: Field<'a>) -> String {
    let eks_spec = if cluster.is_eks { cluster.spec() } else { None };
    let field = match eks_spec.map(|spec| spec.get("eksClusterName").fills(Gap::Cluster)) {
        Some(field) if field.is_set() => field,
        Some(field) => {
            if let Some(name) = default_eks_name(cluster) {
                return name;
            }
            field.inform("not set, so the Cluster's name stands in for the EKS cluster's");
            object_name
        }
        None => object_name,
    };
    let name = field.text();
    field.require(&name, "cluster");
    name
}

/// What CAPA calls an EKS cluster that has no `eksClusterName`. `None` if the file does not show it.
fn default_eks_name(cluster: &Cluster) -> Option<String> {
    let metadata = cluster.infrastructure.as_ref()?.get("metadata");
    let (namespace, name) = (metadata.get("namespace").peek()?, metadata.get("name").peek()?);
    Some(format!("{namespace}_{}", name.replace('.', "_"))).filter(|it| it.len() <= MAX_EKS_NAME)
}
