//! The objects that refer to a machine or a template. They give its role, version and zone.

use std::collections::BTreeSet;

use crate::manifest::{Gap, fields::Field, yaml::Node};

const CONTROL_PLANE_LABEL: &[&str] = &["metadata", "labels", "cluster.x-k8s.io/control-plane"];
/// Bounds the work for a file in which hundreds of templates each have thousands of users.
const MAX_USERS: usize = 100;

/// A `Machine`, `MachineSet`, `MachineDeployment` or control plane.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub kind: &'a str,
    pub node: &'a Node,
}

/// The name of the machine or template that an object refers to.
pub fn machine_used_by<'a>(kind: &str, object: &'a Node) -> Option<&'a str> {
    let name_under =
        |path: &[&str]| object.text_at(&[path, &["infrastructureRef", "name"]].concat());
    match kind {
        "Machine" => name_under(&["spec"]),
        "MachineDeployment" | "MachineSet" => name_under(&["spec", "template", "spec"]),
        // Cluster API's v1beta2 moved the reference one level down.
        _ if is_control_plane(kind) => name_under(&["spec", "machineTemplate"])
            .or_else(|| name_under(&["spec", "machineTemplate", "spec"])),
        _ => None,
    }
}

/// Each provider of control planes has a kind of its own, such as `KubeadmControlPlane`.
fn is_control_plane(kind: &str) -> bool {
    kind.ends_with("ControlPlane")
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

/// The users of one machine or template.
pub struct Users<'a> {
    pub role: Role,
    /// For each user, the mapping that holds its `version` and `failureDomain`.
    specs: Vec<Field<'a>>,
}

impl<'a> Users<'a> {
    /// A template that both workers and a control plane use is converted for the workers.
    pub fn new(machine: &Field<'a>, users: &[User<'a>]) -> Self {
        let has_label = |object: &Field| object.at(CONTROL_PLANE_LABEL).is_set();
        let (mut workers, mut control_planes) = (Vec::new(), Vec::new());
        for user in users.iter().take(MAX_USERS) {
            let object = machine.other(user.kind, user.node);
            let spec = match user.kind {
                "MachineDeployment" | "MachineSet" => object.at(&["spec", "template", "spec"]),
                _ => object.get("spec"),
            };
            if is_control_plane(user.kind) || has_label(&object) {
                control_planes.push(spec);
            } else {
                workers.push(spec);
            }
        }
        if has_label(machine) || (workers.is_empty() && !control_planes.is_empty()) {
            control_planes.append(&mut workers);
            return Self { role: Role::ControlPlane, specs: control_planes };
        }
        Self { role: if workers.is_empty() { Role::Unknown } else { Role::Worker }, specs: workers }
    }

    /// The first user's Kubernetes version.
    pub fn version(&self) -> Option<Field<'a>> {
        let versions = self.specs.iter().map(|spec| spec.get("version").fills(Gap::Image));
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
        let zones = self.specs.iter().map(|spec| spec.get("failureDomain").fills(Gap::Subnet));
        let zones: BTreeSet<_> = zones.map(|zone| zone.text()).collect();
        if zones.contains("") { Vec::new() } else { Vec::from_iter(zones) }
    }
}
