//! A ClusterClass: which templates it uses, for what, and in which Clusters.

use crate::manifest::{fields::Field, yaml::Node};

/// What a ClusterClass uses a template for.
#[derive(Clone)]
pub enum Part<'a> {
    /// The machines of the control plane, or the object of a managed one.
    ControlPlane,
    /// The cluster's network.
    Infrastructure,
    /// An item of `workers.machineDeployments`.
    Workers(Field<'a>),
}

/// One use of a template by a ClusterClass. Its patches can give each use other values.
#[derive(Clone)]
pub struct ClassUse<'a> {
    pub class: Field<'a>,
    pub part: Part<'a>,
    /// The `spec.topology` of a Cluster of this class. Unset if the file has none.
    pub topology: Field<'a>,
    /// The item of that topology that makes the machines. Unset if it has none.
    pub machines: Field<'a>,
}

impl<'a> ClassUse<'a> {
    /// Each use of `template` by one of `classes`, in each of `clusters`.
    pub fn all(template: &Field<'a>, classes: &[&'a Node], clusters: &[&'a Node]) -> Vec<Self> {
        let Some(name) = written(&template.at(&["metadata", "name"])) else { return Vec::new() };
        let is_ours = |holder: &Field| written(&reference(holder).get("name")) == Some(name);

        let mut uses = Vec::new();
        for class in classes.iter().map(|class| template.other("ClusterClass", class)) {
            let workers = class.at(&["spec", "workers", "machineDeployments"]).list();
            let mut parts: Vec<_> = workers
                .into_iter()
                .filter(|workers| is_ours(&worker_part(workers, "infrastructure")))
                .map(Part::Workers)
                .collect();
            // A template that both workers and a control plane use is converted for the workers.
            let machines = class.at(&["spec", "controlPlane", "machineInfrastructure"]);
            if parts.is_empty() && is_ours(&machines) {
                parts.push(Part::ControlPlane);
            }
            for part in parts {
                uses.extend(Self::in_clusters(&class, &part, clusters));
            }
        }
        uses
    }

    /// At least one use, even if no Cluster makes machines of this `part`.
    fn in_clusters(class: &Field<'a>, part: &Part<'a>, clusters: &[&'a Node]) -> Vec<Self> {
        let class_name = written(&class.at(&["metadata", "name"]));
        let topologies: Vec<_> = clusters
            .iter()
            .map(|cluster| class.other("Cluster", cluster).at(&["spec", "topology"]))
            .filter(|topology| {
                let names = [topology.get("class"), topology.at(&["classRef", "name"])];
                class_name.is_some() && names.iter().any(|name| written(name) == class_name)
            })
            .collect();
        let new = |topology: &Field<'a>, machines| Self {
            class: class.clone(),
            part: part.clone(),
            topology: topology.clone(),
            machines,
        };

        let mut uses = Vec::new();
        for topology in &topologies {
            let Part::Workers(workers) = part else {
                uses.push(new(topology, topology.get("controlPlane")));
                continue;
            };
            for machines in topology.at(&["workers", "machineDeployments"]).list() {
                if written(&machines.get("class")) == written(&workers.get("class")) {
                    uses.push(new(topology, machines));
                }
            }
        }
        if uses.is_empty() {
            uses.push(new(topologies.first().unwrap_or(&class.unset()), class.unset()));
        }
        uses
    }

    /// The kind and name of the template that has the cluster's region and network, and its use.
    pub fn cluster_template(&self) -> (Option<&'a str>, Option<&'a str>, Self) {
        let (key, part) = if self.is_eks() {
            ("controlPlane", Part::ControlPlane)
        } else {
            ("infrastructure", Part::Infrastructure)
        };
        let template = reference(&self.class.at(&["spec", key]));
        let its_use = Self { part, machines: self.class.unset(), ..self.clone() };
        (written(&template.get("kind")), written(&template.get("name")), its_use)
    }

    pub fn is_eks(&self) -> bool {
        let control_plane = reference(&self.class.at(&["spec", "controlPlane"]));
        written(&control_plane.get("kind")) == Some("AWSManagedControlPlaneTemplate")
    }

    pub fn failure_domain(&self) -> Field<'a> {
        let own = self.machines.get("failureDomain");
        match &self.part {
            Part::Workers(workers) if !own.is_set() => workers.get("failureDomain"),
            _ => own,
        }
    }

    pub fn bootstrap_kind(&self) -> Field<'a> {
        match &self.part {
            Part::Workers(workers) => reference(&worker_part(workers, "bootstrap")).get("kind"),
            _ => self.class.unset(),
        }
    }

    /// The value of a variable, or of a field of one as in `disk.size`. `None` if the file does not
    /// have the Cluster, since a default says nothing about what the Cluster sets.
    pub fn variable(&self, name: &str) -> Option<&'a Node> {
        self.topology.node()?;
        let mut path = name.split('.');
        let variable = path.next()?;
        let named = |list: Field<'a>| {
            list.list().into_iter().find(|item| written(&item.get("name")) == Some(variable))
        };
        let given = named(self.machines.at(&["variables", "overrides"]))
            .or_else(|| named(self.topology.get("variables")));
        let mut value = given.and_then(|given| given.get("value").node());
        let mut schema = named(self.class.at(&["spec", "variables"]))
            .and_then(|definition| definition.at(&["schema", "openAPIV3Schema"]).node());
        for key in path {
            value = value.or_else(|| schema?.get("default"))?.get(key);
            schema = schema.and_then(|schema| schema.get("properties")?.get(key));
        }
        value.or_else(|| schema?.get("default"))
    }
}

/// Cluster API's v1beta2 renamed `ref` to `templateRef`.
fn reference<'a>(holder: &Field<'a>) -> Field<'a> {
    let current = holder.get("templateRef");
    if current.is_set() { current } else { holder.get("ref") }
}

/// Cluster API's v1beta2 moved a worker class's parts out of `template`.
fn worker_part<'a>(workers: &Field<'a>, key: &str) -> Field<'a> {
    let current = workers.get(key);
    if current.is_set() { current } else { workers.at(&["template", key]) }
}

/// Names are compared as written, variables and all.
pub fn written<'a>(field: &Field<'a>) -> Option<&'a str> {
    field.node()?.text()
}
