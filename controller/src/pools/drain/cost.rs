//! How much a drain would disturb, so that a pool can remove its cheapest machine first.

use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    Api, ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};
use tracing::warn;

use super::pod::{self, Pod, Treatment};
use crate::{
    pools::nodes::Node,
    runtime::api_server::{ApiServer, brief},
};

const LISTINGS_AT_ONCE: usize = 20;

/// Cheapest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DrainCost {
    Empty,
    /// This many pods would be evicted.
    Pods(usize),
    #[default]
    Unknown,
    /// A pod asks not to be evicted, or its budget allows no eviction now.
    Blocked,
}

/// A PodDisruptionBudget that allows no eviction now.
struct SpentBudget {
    namespace: Option<String>,
    selector: Selector,
}

/// The cost of draining each VM, given its Nodes. A cost only orders machines, so it is read from the
/// API server's cache, and a failed read makes it `Unknown`.
pub async fn costs(server: &ApiServer, vms: &[Vec<Arc<Node>>]) -> Vec<DrainCost> {
    let budgets = spent_budgets(server).await.unwrap_or_else(|error| {
        warn!("cannot list PodDisruptionBudgets: {}", brief(&error));
        Vec::new()
    });
    let mut costs = Vec::new();
    for batch in vms.chunks(LISTINGS_AT_ONCE) {
        let batch = join_all(batch.iter().map(|nodes| cost(server, nodes, &budgets))).await;
        costs.extend(batch.into_iter().map(Result::unwrap_or_default));
    }
    costs
}

async fn cost(
    server: &ApiServer,
    nodes: &[Arc<Node>],
    budgets: &[SpentBudget],
) -> kube::Result<DrainCost> {
    let mut evictions = 0;
    for node in nodes {
        for pod in pod::on_node(server, node, ListParams::default().match_any()).await? {
            match pod.treatment(node.is_ready(), server.clock.now()) {
                Treatment::Ignore | Treatment::AwaitEnd => {}
                Treatment::Protect(_) => return Ok(DrainCost::Blocked),
                _ if budgets.iter().any(|budget| budget.guards(&pod)) => {
                    return Ok(DrainCost::Blocked);
                }
                Treatment::Evict | Treatment::EvictAtTheEnd => evictions += 1,
            }
        }
    }
    Ok(if evictions == 0 { DrainCost::Empty } else { DrainCost::Pods(evictions) })
}

async fn spent_budgets(server: &ApiServer) -> kube::Result<Vec<SpentBudget>> {
    let api = Api::<PodDisruptionBudget>::all(server.client.clone());
    let budgets = api.list(&ListParams::default().match_any()).await?.items;
    Ok(budgets.into_iter().filter_map(SpentBudget::of).collect())
}

impl SpentBudget {
    fn of(budget: PodDisruptionBudget) -> Option<Self> {
        if budget.status.is_some_and(|status| status.disruptions_allowed > 0) {
            return None;
        }
        let selector = budget.spec?.selector?.try_into().ok()?;
        Some(Self { namespace: budget.metadata.namespace, selector })
    }

    fn guards(&self, pod: &Pod) -> bool {
        pod.namespace() == self.namespace && self.selector.matches(pod.labels())
    }
}
