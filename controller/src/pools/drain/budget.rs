//! PodDisruptionBudgets, as far as a drain reads them.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    Api, ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};

use super::pod::Pod;
use crate::runtime::api_server::ApiServer;

pub struct Budget {
    pub name: String,
    /// How many of its pods may be evicted now.
    pub allowed: usize,
    namespace: Option<String>,
    selector: Selector,
}

/// The budgets of all namespaces.
pub async fn list(server: &ApiServer, params: &ListParams) -> kube::Result<Vec<Budget>> {
    let budgets = Api::<PodDisruptionBudget>::all(server.client.clone()).list(params).await?;
    Ok(budgets.items.into_iter().filter_map(Budget::of).collect())
}

impl Budget {
    fn of(budget: PodDisruptionBudget) -> Option<Self> {
        let name = budget.name_any();
        let allowed = budget.status.map_or(0, |status| status.disruptions_allowed);
        Some(Self {
            name,
            allowed: allowed.try_into().unwrap_or_default(),
            namespace: budget.metadata.namespace,
            selector: budget.spec?.selector?.try_into().ok()?,
        })
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        pod.namespace() == self.namespace && self.selector.matches(pod.labels())
    }
}
