//! Gives a Machine's Node the labels and taints of its spec, and removes the start-up taint.

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, api::Patch};
use serde_json::json;
use vmdriver::ControllerReason;

use super::{
    api::Machine,
    nodes::{Marks, Node, NodeReader},
};
use crate::{
    runtime::{
        api_server::{brief, unless_gone},
        events::Event,
    },
    vm::{
        lifecycle::{Record, VmOwner},
        watch::Lookup,
    },
};

const RETRY: Duration = Duration::from_secs(30);

/// Writes to those of the machine's `nodes` that need it. The error says why one is left unmarked. It
/// holds nothing else up, and the machine comes back to try again.
pub async fn apply(
    record: &mut Record<'_, Machine>,
    nodes: &[Arc<Node>],
    reader: &NodeReader,
) -> Result<(), String> {
    // Whoever writes a Machine can choose its VM's address and so its host name, which another Node
    // may have too. Only an instance id shows that a Node is this VM's.
    for node in nodes.iter().filter(|node| node.has_instance_id()) {
        if let Err(problem) = apply_to(record, node, reader).await {
            record.come_back_within(RETRY);
            return Err(problem);
        }
    }
    Ok(())
}

async fn apply_to(
    record: &mut Record<'_, Machine>,
    node: &Node,
    reader: &NodeReader,
) -> Result<(), String> {
    let machine = &record.owner;
    let marks = Marks {
        machine: format!("{}/{}", machine.namespace().unwrap_or_default(), machine.name_any()),
        labels: machine.node_labels(record.status.details.market.as_deref()),
        taints: machine.spec.node_taints.iter().map(|taint| json!(taint)).collect(),
    };
    let Some(patch) = marks.patch(node) else { return Ok(()) };
    if !marks.were_applied_to(node) && !vm_has_machines_name(record) {
        return Err("EC2 does not show the Node's VM under this Machine's name".to_owned());
    }
    let params = record.services.server.patch_params();
    match unless_gone(reader.api().patch(&node.name_any(), &params, &Patch::Merge(patch)).await) {
        Ok(()) => Ok(()),
        // The Node's newer version wakes the machine.
        Err(kube::Error::Api(status)) if status.is_conflict() => {
            Err("the Node changed while it was being labelled".to_owned())
        }
        Err(error) => {
            let problem = format!("the Node cannot be labelled: {}", brief(&error));
            // With a fixed time, repeats are one event.
            let first_seen = machine.creation_timestamp().map(|time| time.0);
            let reason = ControllerReason::NodeNotLabelled;
            record.announce(Event { first_seen, ..Event::warning(reason, "Get", problem.clone()) });
            Err(problem)
        }
    }
}

/// A Machine's provider id can come from an annotation, in which anyone who may write the Machine can
/// name any VM. So EC2 has to confirm it.
fn vm_has_machines_name(record: &Record<'_, Machine>) -> bool {
    let (services, account) = (record.services, record.owner.account());
    let (Some(id), Ok(scope)) = (record.status.provider_id(), services.secrets.scope(&account))
    else {
        return false;
    };
    matches!(
        services.vms.look_up(&account, &scope, id),
        Lookup::Found(vm) if vm.name == record.owner.name_any()
    )
}
