//! Reports the VMs that no VmdriverMachine accounts for. The provider cannot drain a workload
//! cluster's Node, so it terminates none of them.

use std::sync::Arc;

use kube::ResourceExt;
use tokio::time::sleep;

use super::{
    caches::Caches,
    contract,
    inherited::{Inherited, POLLED},
    kinds::VmdriverMachine,
    owner::Term,
};
use crate::{
    runtime::queue::RESYNC,
    vm::{lifecycle::Services, orphans::OrphanSearch, secrets::Account},
};

/// Searches for ever.
pub async fn run(
    search: OrphanSearch<VmdriverMachine>,
    services: Arc<Services>,
    caches: Caches,
    inherited: Arc<Inherited>,
) {
    tokio::join!(
        report_orphans(search, &caches),
        add_drivers_own_accounts(&services, &caches, &inherited)
    );
}

async fn report_orphans(mut search: OrphanSearch<VmdriverMachine>, caches: &Caches) {
    loop {
        for orphan in search.next(accounts_in_use(caches), &|_| false).await {
            search.report(&orphan, orphan.warning()).await;
        }
    }
}

/// Leaves out paused machines. While `clusterctl move` copies or deletes them, the VMs of the missing
/// ones would look like orphans.
fn accounts_in_use(caches: &Caches) -> Vec<Account> {
    let is_active = |machine: &VmdriverMachine| {
        let cluster = contract::cluster_of(machine).and_then(|key| caches.clusters.get(&key));
        contract::pause(machine, cluster.as_deref()).is_none()
    };
    let mut accounts = caches.infra_machines.terms(Term::account);
    accounts
        .retain(|account| caches.infra_machines.any(&Term::Account(account.clone()), is_active));
    accounts
}

/// Has the driver's own account searched for each Cluster that may use it, even if no machine does.
async fn add_drivers_own_accounts(services: &Services, caches: &Caches, inherited: &Inherited) {
    loop {
        for cluster in caches.clusters.all() {
            let namespace = cluster.namespace().unwrap_or_default();
            if cluster.is_active()
                && services.secrets.check_own_identity(&namespace).is_ok()
                && let Ok(inheritance) = inherited.of(&cluster, POLLED).await
            {
                services.accounts_to_search.add(Account {
                    namespace,
                    cluster: Some(inheritance.cluster_name),
                    region: inheritance.region,
                    secret: None,
                    identity: None,
                });
            }
        }
        sleep(RESYNC).await;
    }
}
