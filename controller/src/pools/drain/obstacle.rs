//! What keeps a Node from being empty, and the evictions that empty it.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Resource, ResourceExt,
    api::{EvictParams, ListParams, ObjectMeta, Patch},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    pools::nodes::Node,
    runtime::{
        api_server::{ApiServer, brief, is_deleting, unless_gone},
        patch,
    },
};

/// Why a drain is not done yet.
pub struct Obstacle {
    pub reason: &'static str,
    pub message: String,
}

/// The few parts of a pod that are read.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "core::Pod")]
struct Pod {
    #[serde(default)]
    metadata: ObjectMeta,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

/// Cordons the Nodes, and asks each pod that must leave to do so. `None` once none is left.
pub async fn evict_pods(server: &ApiServer, nodes: &[Arc<Node>]) -> Option<Obstacle> {
    let mut first = None;
    for node in nodes {
        let obstacle = evict_from(server, node).await;
        first = first.or(obstacle.unwrap_or_else(|error| Some(blocked(brief(&error)))));
    }
    first
}

/// Ending the VM would tear these off, with whatever has not been written to them.
pub fn attached_volumes(nodes: &[Arc<Node>]) -> Option<Obstacle> {
    let volume = nodes.iter().find_map(|node| node.attached_volumes().min())?;
    let message = format!("waiting for volumes to detach, such as {volume}");
    Some(Obstacle { reason: "WaitingForVolumes", message })
}

async fn evict_from(server: &ApiServer, node: &Node) -> kube::Result<Option<Obstacle>> {
    let (client, name) = (&server.client, node.name_any());
    if !node.is_cordoned() {
        let cordon = Patch::Merge(json!({ "spec": { "unschedulable": true } }));
        let api = Api::<Node>::all(client.clone());
        unless_gone(api.patch(&name, &server.patch_params(), &cordon).await)?;
    }
    let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
    let mut pods = Api::<Pod>::all(client.clone()).list(&on_node).await?.items;
    pods.retain(|pod| must_leave(pod, node.is_ready()));

    let mut refused = None;
    for pod in pods.iter().filter(|&pod| !is_deleting(pod)) {
        let api = server.api::<core::Pod>(&pod.namespace().unwrap_or_default());
        let params = EvictParams { delete_options: Some(patch::only(pod)), ..Default::default() };
        if let Err(error) = unless_gone(api.evict(&pod.name_any(), &params).await) {
            refused.get_or_insert_with(|| format!("{}: {}", full_name(pod), refusal(&error)));
        }
    }
    let ending =
        pods.first().map(|pod| format!("waiting for pods to end, such as {}", full_name(pod)));
    Ok(refused.map(blocked).or(ending.map(|message| Obstacle { reason: "Draining", message })))
}

fn blocked(message: String) -> Obstacle {
    Obstacle { reason: "DrainBlocked", message }
}

fn must_leave(pod: &Pod, node_is_ready: bool) -> bool {
    let finished = matches!(pod.status.phase.as_str(), "Succeeded" | "Failed");
    // These would come straight back.
    let tied_to_node = pod.annotations().contains_key("kubernetes.io/config.mirror")
        || pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    // Only its kubelet can finish deleting a pod.
    let stranded = is_deleting(pod) && !node_is_ready;
    !(finished || tied_to_node || stranded)
}

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// The cause names the disruption budget, which the message does not.
fn refusal(error: &kube::Error) -> String {
    let kube::Error::Api(status) = error else { return brief(error) };
    let cause = status.details.as_ref().and_then(|details| details.causes.first());
    cause.map_or(&status.message, |cause| &cause.message).clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pods_that_can_move_are_waited_for() {
        let leaves = |pod, ready| must_leave(&serde_json::from_value(pod).unwrap(), ready);
        let owned_by = |kind| {
            let owner = json!({ "apiVersion": "apps/v1", "kind": kind, "name": "a", "uid": "1" });
            json!({ "metadata": { "ownerReferences": [owner] } })
        };
        assert!(leaves(owned_by("ReplicaSet"), true));
        assert!(!leaves(owned_by("DaemonSet"), true));
        let mirror =
            json!({ "metadata": { "annotations": { "kubernetes.io/config.mirror": "" } } });
        assert!(!leaves(mirror, true));
        assert!(!leaves(json!({ "status": { "phase": "Succeeded" } }), true));
        let ending = json!({ "metadata": { "deletionTimestamp": "2030-01-01T00:00:00Z" } });
        assert!(leaves(ending.clone(), true));
        assert!(!leaves(ending, false));
    }
}
