//! A machine, pool or template of our own controller or Cluster API provider.

use super::{Conversion, Gap, fields::Field, names, yaml::Node};
use crate::{Error, v1::Scope};

const CONTROLLER_GROUP: &str = "vmdriver.internal/";
const PROVIDER_KINDS: [&str; 2] = ["VmdriverMachine", "VmdriverMachineTemplate"];

/// The kind, if the object is ours.
pub fn kind(stated: &str, object: &Node) -> Option<&'static str> {
    // Cluster API and OpenShift use the controller's names in other groups.
    let is_controllers = object.text_at(&["apiVersion"])?.trim().starts_with(CONTROLLER_GROUP);
    let kinds = if is_controllers { ["Machine", "MachinePool"] } else { PROVIDER_KINDS };
    kinds.into_iter().find(|kind| names::same(kind, stated))
}

pub fn convert(kind: &str, object: &Field) -> Result<Conversion, Error> {
    let machine = match kind {
        "MachinePool" | "VmdriverMachineTemplate" => object.at(&["spec", "template", "spec"]),
        _ => object.get("spec"),
    };
    let vm = machine.get("vm");
    let spec = vm.message("VmSpec")?;
    let choices = machine.get("choices").message("Choices")?;
    if spec.is_none() && choices.is_none() {
        vm.block("no VM is given");
    }
    let is_providers = PROVIDER_KINDS.contains(&kind);
    let cluster = if is_providers {
        machine.inform("what the provider inherits is not read: the cluster's region, subnets, groups, key pair and tags");
        let field = machine.get("clusterName").fills(Gap::Cluster);
        let cluster = field.text();
        field.require(&cluster, "cluster");
        cluster
    } else {
        let field = object.get("cluster").fills(Gap::Cluster);
        field.block("the object names no cluster: its controller has that as a flag");
        String::new()
    };

    // A later controller may have more keys, so an unknown key is not an error.
    for entry in machine.node().and_then(Node::entries).unwrap_or_default() {
        let is = |key| names::same(key, &entry.key);
        let is_read =
            is("vm") || is("region") || is("choices") || (is_providers && is("clusterName"));
        let note = if is_read || entry.value.is_null() {
            continue;
        } else if is("credentialsSecretRef") {
            "the Secret is not read: supply credentials"
        } else if is("userDataSecretRef") {
            "the Secret is not read: supply user data"
        } else {
            "is left to the controller, and not part of this spec"
        };
        machine.get(names::shown(&entry.key)).inform(note);
    }
    let region = machine.get("region").fills(Gap::Region).text();
    Ok(Conversion {
        scope: Scope { region, cluster, ..Scope::default() },
        spec: spec.unwrap_or_default(),
        choices: choices.unwrap_or_default(),
        ..Conversion::default()
    })
}
