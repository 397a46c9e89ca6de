//! Gives a Machine's Node the labels and taints of its spec, and removes the start-up taint.

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, api::Patch};
use serde_json::json;
use vmdriver::ControllerReason;

use super::{
    api::Machine,
    claim,
    nodes::{Marks, Node, NodeReader},
};
use crate::{
    runtime::{
        api_server::{brief, unless_gone},
        events::Event,
    },
    vm::lifecycle::Record,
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
    let marks = marks_of(record);
    let Some(patch) = marks.patch(node) else { return Ok(()) };
    if !marks.were_applied_to(node) && !claim::vm_has_machines_name(record) {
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
            let first_seen = record.owner.creation_timestamp().map(|time| time.0);
            let reason = ControllerReason::NodeNotLabelled;
            record.announce(Event { first_seen, ..Event::warning(reason, "Get", problem.clone()) });
            Err(problem)
        }
    }
}

/// Whether the Node has had this Machine's labels and taints before, and so is known to be its own.
pub fn were_applied(record: &Record<'_, Machine>, node: &Node) -> bool {
    marks_of(record).were_applied_to(node)
}

fn marks_of(record: &Record<'_, Machine>) -> Marks {
    let machine = &record.owner;
    Marks {
        machine: format!("{}/{}", machine.namespace().unwrap_or_default(), machine.name_any()),
        labels: machine.node_labels(record.status.details.market.as_deref()),
        taints: machine.spec.node_taints.iter().map(|taint| json!(taint)).collect(),
    }
}
