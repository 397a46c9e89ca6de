//! Cordons Nodes and evicts their pods.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, ResourceExt,
    api::{EvictParams, ListParams, Patch, PostParams},
};
use serde_json::json;
use vmdriver::ControllerReason;

use super::{
    budget,
    pod::{self, Pod, Treatment},
};
use crate::{
    pools::{
        gate::Wait,
        nodes::{EXCLUDE_FROM_LOAD_BALANCERS, Node},
    },
    runtime::{
        api_server::{ApiServer, brief, unless_gone},
        patch,
    },
};

/// Cordons the Nodes, and evicts the pods whose turn it is. The error says what the drain waits for.
/// Once nothing is left to wait for, it returns the pods to evict just before the VM ends.
pub async fn empty(server: &ApiServer, nodes: &[Arc<Node>]) -> Result<Vec<Pod>, Wait> {
    let (mut awaited, mut last) = (Vec::new(), Vec::new());
    for node in nodes {
        let pods = cordon_and_list(server, node).await.map_err(|error| blocked(brief(&error)))?;
        for pod in pods {
            match pod.treatment(node.is_ready(), server.clock.now()) {
                Treatment::Ignore => {}
                Treatment::EvictAtTheEnd => last.push(pod),
                treatment => awaited.push((pod, treatment)),
            }
        }
    }
    if awaited.iter().any(|(pod, _)| !pod.is_critical()) {
        awaited.retain(|(pod, _)| !pod.is_critical());
    }
    let Some((first, _)) = awaited.first() else { return Ok(last) };

    let due = awaited.iter().filter(|(_, treatment)| *treatment == Treatment::Evict);
    let due: Vec<_> = due.map(|(pod, _)| pod.clone()).collect();
    evict(server, &due, &PostParams::default()).await?;
    for (pod, treatment) in &awaited {
        if let Treatment::Protect(key) = treatment {
            return Err(blocked(format!(
                "{}: it asks with {key} not to be evicted",
                pod.full_name()
            )));
        }
    }
    let message = format!("waiting for pods to end, such as {}", first.full_name());
    Err(Wait { reason: ControllerReason::Draining, message })
}

/// Evicts the pods that tolerate the cordon. `Ok` means that all of them are evicted.
///
/// A pod that was created since the drain `began` may have replaced an evicted one, and its own
/// replacement would come back too. So such pods are evicted only once all of them can go together.
pub async fn evict_last(
    server: &ApiServer,
    pods: Vec<Pod>,
    began: Option<Timestamp>,
) -> Result<(), Wait> {
    let (newer, older): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| {
        pod.creation_timestamp().zip(began).is_some_and(|(created, began)| created.0 >= began)
    });
    evict(server, &older, &PostParams::default()).await?;
    evict(server, &newer, &PostParams { dry_run: true, ..PostParams::default() }).await?;
    check_shared_budgets(server, &newer).await?;
    evict(server, &newer, &PostParams::default()).await
}

/// Fails if a budget covers more of the pods than it lets go. A dry run tests each pod alone, and so
/// does not show that.
async fn check_shared_budgets(server: &ApiServer, pods: &[Pod]) -> Result<(), Wait> {
    if pods.len() < 2 {
        return Ok(());
    }
    let budgets = budget::list(server, &ListParams::default()).await;
    for budget in budgets.map_err(|error| blocked(brief(&error)))? {
        let covered: Vec<_> =
            pods.iter().filter(|pod| pod.is_ready() && budget.covers(pod)).collect();
        if covered.len() > budget.allowed {
            return Err(blocked(format!(
                "{}: {} pods of the PodDisruptionBudget {} tolerate the cordon and have come back \
                 to the Node, and the budget lets only {} go at once",
                covered[0].full_name(),
                covered.len(),
                budget.name,
                budget.allowed,
            )));
        }
    }
    Ok(())
}

/// Asks for the eviction of every pod. The error names the first that was refused.
async fn evict(server: &ApiServer, pods: &[Pod], options: &PostParams) -> Result<(), Wait> {
    let mut outcome = Ok(());
    for pod in pods {
        let api = server.api::<core::Pod>(&pod.namespace().unwrap_or_default());
        let params =
            EvictParams { delete_options: Some(patch::only(pod)), post_options: options.clone() };
        if let Err(error) = unless_gone(api.evict(&pod.name_any(), &params).await) {
            outcome =
                outcome.and(Err(blocked(format!("{}: {}", pod.full_name(), refusal(&error)))));
        }
    }
    outcome
}

/// A volume that is still attached. Ending the VM would lose what has not been written to it.
pub fn attached_volume(nodes: &[Arc<Node>]) -> Option<Wait> {
    let volume = nodes.iter().find_map(|node| node.attached_volumes().min())?;
    let message = format!("waiting for volumes to detach, such as {volume}");
    Some(Wait { reason: ControllerReason::WaitingForVolumes, message })
}

/// In this order, so that no pod is scheduled after the listing.
async fn cordon_and_list(server: &ApiServer, node: &Node) -> kube::Result<Vec<Pod>> {
    if !(node.is_cordoned() && node.is_excluded_from_load_balancers()) {
        let cordon = Patch::Merge(json!({
            "metadata": { "labels": { EXCLUDE_FROM_LOAD_BALANCERS: "true" } },
            "spec": { "unschedulable": true },
        }));
        let api = Api::<Node>::all(server.client.clone());
        unless_gone(api.patch(&node.name_any(), &server.patch_params(), &cordon).await)?;
    }
    pod::on_node(server, node, ListParams::default()).await
}

fn blocked(message: String) -> Wait {
    Wait { reason: ControllerReason::DrainBlocked, message }
}

/// Prefers the error's cause, which names the disruption budget, to its message, which does not.
fn refusal(error: &kube::Error) -> String {
    let kube::Error::Api(status) = error else { return brief(error) };
    let cause = status.details.as_ref().and_then(|details| details.causes.first());
    cause.map_or(&status.message, |cause| &cause.message).clone()
}
