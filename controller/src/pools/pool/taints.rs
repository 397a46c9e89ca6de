//! Taints the Nodes that a pool is going to replace, so that evicted pods prefer those that stay.

use futures::future::join_all;
use kube::{ResourceExt, api::Patch};
use serde_json::json;
use tracing::warn;

use super::view::View;
use crate::{
    pools::{
        claim,
        nodes::{Node, NodeReader, REPLACEMENT_TAINT},
    },
    runtime::api_server::{ApiServer, brief, is_deleting, unless_gone},
    vm::lifecycle::VmOwner,
};

const WRITES_AT_ONCE: usize = 20;

/// Adds and removes the taint, and returns whether every write succeeded. The taint is only a hint to
/// the scheduler, so a failure holds nothing up.
pub async fn update(view: &View, nodes: &NodeReader, server: &ApiServer) -> bool {
    let members = view.machines.iter().zip(&view.comparisons).map(|(machine, comparison)| {
        let facts = &comparison.facts;
        (machine, facts.is_old() && !facts.held && !is_deleting(&view.pool))
    });
    let released = view.strays.iter().map(|machine| (machine, false));

    let mut changes = Vec::new();
    for (machine, wanted) in members.chain(released) {
        // A drain cordons the Node, and a paused pool adds no taint.
        if is_deleting(&**machine) || (wanted && view.pool.spec.paused) {
            continue;
        }
        if !machine.vm_status().is_some_and(claim::is_confirmed) {
            continue;
        }
        let own_nodes = nodes.cached_of(&machine.vm_identity());
        changes.extend(own_nodes.into_iter().filter(|node| node.has_replacement_taint() != wanted));
    }
    let mut succeeded = true;
    for batch in changes.chunks(WRITES_AT_ONCE) {
        let outcomes = join_all(batch.iter().map(|node| toggle(node, nodes, server))).await;
        succeeded &= !outcomes.contains(&false);
    }
    succeeded
}

async fn toggle(node: &Node, nodes: &NodeReader, server: &ApiServer) -> bool {
    let mut taints = node.taints().to_vec();
    if node.has_replacement_taint() {
        taints.retain(|taint| taint["key"] != REPLACEMENT_TAINT);
    } else {
        taints.push(json!({ "key": REPLACEMENT_TAINT, "effect": "PreferNoSchedule" }));
    }
    // A merge patch replaces the whole list, so without the version it could undo another's write.
    let patch = Patch::Merge(json!({
        "metadata": { "resourceVersion": node.resource_version() },
        "spec": { "taints": taints },
    }));
    let name = node.name_any();
    match unless_gone(nodes.api().patch(&name, &server.patch_params(), &patch).await) {
        Ok(()) => true,
        Err(kube::Error::Api(status)) if status.is_conflict() => false,
        Err(error) => {
            warn!(name, "cannot change the Node's taints: {}", brief(&error));
            false
        }
    }
}
