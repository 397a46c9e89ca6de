//! The objects that refer to a machine or a template. They give its role, version and zone.

use std::collections::BTreeSet;

use super::class::{ClassUse, Part, written};
use crate::manifest::{Gap, fields::Field, yaml::Node};

const CONTROL_PLANE_LABEL: &[&str] = &["metadata", "labels", "cluster.x-k8s.io/control-plane"];
/// Bounds the work for a file in which hundreds of templates each have thousands of users.
pub const MAX_USERS: usize = 100;

/// A `Machine`, `MachineSet`, `MachineDeployment` or control plane.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub kind: &'a str,
    pub node: &'a Node,
}

/// The name of the machine or template that an object refers to.
pub fn machine_used_by<'a>(kind: &str, object: &'a Node) -> Option<&'a str> {
    match kind {
        "Machine" => object.text_at(&["spec", "infrastructureRef", "name"]),
        "MachineDeployment" | "MachineSet" => {
            object.text_at(&["spec", "template", "spec", "infrastructureRef", "name"])
        }
        _ if is_control_plane(kind) => reference_within(object.get("spec")?),
        _ => None,
    }
}

/// Each provider of control planes, and each version of its API, puts the reference elsewhere.
fn reference_within(node: &Node) -> Option<&str> {
    let keys = ["infrastructureRef", "infrastructureTemplate"];
    let here = keys.into_iter().find_map(|key| node.text_at(&[key, "name"]));
    here.or_else(|| node.entries()?.iter().find_map(|entry| reference_within(&entry.value)))
}

/// Each provider of control planes has a kind of its own, such as `KubeadmControlPlane`.
fn is_control_plane(kind: &str) -> bool {
    kind.trim_end_matches("Template").ends_with("ControlPlane")
}

impl User<'_> {
    pub fn names_its_cluster(&self) -> bool {
        !is_control_plane(self.kind)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Worker,
    ControlPlane,
    /// Nothing in the file uses the machine. It is converted as a worker.
    Unknown,
}

/// The bootstrap providers for EKS, each of which needs its own kind of image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EksBootstrap {
    /// `EKSConfig`, which runs the `bootstrap.sh` of Amazon Linux 2.
    Script,
    /// `NodeadmConfig`, for Amazon Linux 2023.
    Nodeadm,
}

/// What one user asks of its machines.
struct Demands<'a> {
    version: Field<'a>,
    failure_domain: Field<'a>,
    bootstrap_kind: Field<'a>,
}

/// The users of one machine or template.
pub struct Users<'a> {
    pub role: Role,
    demands: Vec<Demands<'a>>,
}

impl<'a> Users<'a> {
    /// A template that both workers and a control plane use is converted for the workers.
    pub fn new(machine: &Field<'a>, users: &[User<'a>], class_uses: &[ClassUse<'a>]) -> Self {
        let has_label = |object: &Field| object.at(CONTROL_PLANE_LABEL).is_set();
        let (mut workers, mut control_planes) = (Vec::new(), Vec::new());
        for user in users.iter().take(MAX_USERS) {
            let object = machine.other(user.kind, user.node);
            let spec = match user.kind {
                "MachineDeployment" | "MachineSet" => object.at(&["spec", "template", "spec"]),
                _ => object.get("spec"),
            };
            let demands = Demands {
                version: spec.get("version"),
                failure_domain: spec.get("failureDomain"),
                bootstrap_kind: spec.at(&["bootstrap", "configRef", "kind"]),
            };
            if is_control_plane(user.kind) || has_label(&object) {
                control_planes.push(demands);
            } else {
                workers.push(demands);
            }
        }
        for class_use in class_uses {
            let demands = Demands {
                version: class_use.topology.get("version"),
                failure_domain: class_use.failure_domain(),
                bootstrap_kind: class_use.bootstrap_kind(),
            };
            match class_use.part {
                Part::Workers(_) => workers.push(demands),
                _ => control_planes.push(demands),
            }
        }
        if has_label(machine) || (workers.is_empty() && !control_planes.is_empty()) {
            control_planes.append(&mut workers);
            return Self { role: Role::ControlPlane, demands: control_planes };
        }
        let role = if workers.is_empty() { Role::Unknown } else { Role::Worker };
        Self { role, demands: workers }
    }

    /// The first user's Kubernetes version.
    pub fn version(&self) -> Option<Field<'a>> {
        let versions = self.demands.iter().map(|user| user.version.clone().fills(Gap::Image));
        let mut versions = versions.filter(Field::is_set);
        let first = versions.next()?;
        if versions.any(|other| other.peek() != first.peek()) {
            first.inform(
                "the image is for this version, though another user of the template differs",
            );
        }
        Some(first)
    }

    /// The zones that the users keep their machines to. Empty if any user allows every zone.
    pub fn failure_domains(&self) -> Vec<String> {
        let zones = self.demands.iter().map(|user| user.failure_domain.clone().fills(Gap::Subnet));
        let zones: BTreeSet<_> = zones.map(|zone| zone.text()).collect();
        if zones.contains("") { Vec::new() } else { Vec::from_iter(zones) }
    }

    pub fn eks_bootstrap(&self) -> Option<EksBootstrap> {
        self.demands.iter().find_map(|user| {
            match written(&user.bootstrap_kind)?.trim_end_matches("Template") {
                "EKSConfig" => Some(EksBootstrap::Script),
                "NodeadmConfig" => Some(EksBootstrap::Nodeadm),
                _ => None,
            }
        })
    }
}
