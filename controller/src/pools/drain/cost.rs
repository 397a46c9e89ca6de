//! How much a drain would disturb, so that a pool can remove its cheapest machine first.

use std::sync::Arc;

use futures::future::join_all;
use kube::api::ListParams;
use tracing::warn;

use super::{
    budget::{self, Budget},
    pod::{self, Treatment},
};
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

/// The cost of draining each VM, given its Nodes. A cost only orders machines, so it is read from the
/// API server's cache, and a failed read makes it `Unknown`.
pub async fn costs(server: &ApiServer, vms: &[Vec<Arc<Node>>]) -> Vec<DrainCost> {
    let budgets = budget::list(server, &ListParams::default().match_any()).await;
    let budgets = budgets.unwrap_or_else(|error| {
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
    budgets: &[Budget],
) -> kube::Result<DrainCost> {
    let mut evictions = 0;
    for node in nodes {
        for pod in pod::on_node(server, node, ListParams::default().match_any()).await? {
            match pod.treatment(node.is_ready(), server.clock.now()) {
                Treatment::Ignore | Treatment::AwaitEnd => {}
                Treatment::Protect(_) => return Ok(DrainCost::Blocked),
                _ if budgets.iter().any(|budget| budget.allowed == 0 && budget.covers(&pod)) => {
                    return Ok(DrainCost::Blocked);
                }
                Treatment::Evict | Treatment::EvictAtTheEnd => evictions += 1,
            }
        }
    }
    Ok(if evictions == 0 { DrainCost::Empty } else { DrainCost::Pods(evictions) })
}
