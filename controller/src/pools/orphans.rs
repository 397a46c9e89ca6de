//! What the controller does with the VMs that no Machine accounts for.

use std::sync::Arc;

use vmdriver::{
    ControllerReason::{OrphanDeleted, OrphanedVm},
    v1,
};

use super::{
    api::Machine,
    drain::Drainer,
    nodes::{NodeReader, VmIdentity},
};
use crate::{
    runtime::events::Event,
    vm::{
        details::VmDetails,
        lifecycle::Services,
        orphans::{Orphan, OrphanSearch},
        secrets::Account,
    },
};

pub struct Orphans {
    pub services: Arc<Services>,
    pub drainer: Arc<Drainer>,
    pub nodes: Arc<NodeReader>,
    /// The namespace of the Machines.
    pub namespace: String,
    /// Whether orphans are terminated, rather than only reported.
    pub delete: bool,
}

impl Orphans {
    /// Searches the accounts that are `in_use` and the driver's own, for ever.
    pub async fn run(self, mut search: OrphanSearch<Machine>, in_use: impl Fn() -> Vec<Account>) {
        let drivers_own = Account {
            namespace: self.namespace.clone(),
            cluster: None,
            region: String::new(),
            secret: None,
            identity: None,
        };
        // With no details, only a Node that names the VM's id counts.
        let has_node = |vm: &v1::Vm| {
            let vm = VmIdentity::new(&vm.provider_id, &VmDetails::default(), None, true);
            !self.nodes.cached_of(&vm).is_empty()
        };
        loop {
            let mut accounts = in_use();
            accounts.push(drivers_own.clone());
            for orphan in search.next(accounts, &has_node).await {
                if !self.delete || !orphan.is_surely_ours {
                    search.report(&orphan, orphan.warning()).await;
                } else if search.confirm(&orphan).await {
                    let event = self.drain_and_terminate(&orphan).await;
                    search.report(&orphan, event).await;
                }
            }
        }
    }

    async fn drain_and_terminate(&self, orphan: &Orphan) -> Event {
        let (vm, described) = (&orphan.vm, orphan.describe());
        if let Err(wait) = self.drainer.drain_orphan(vm).await {
            let note =
                format!("{described}, and is deleted once its Node is drained: {}", wait.message);
            return Event::warning(OrphanedVm, "Delete", note);
        }
        let request = v1::DeleteVmRequest {
            scope: Some(orphan.scope.clone()),
            name: vm.name.clone(),
            provider_id: vm.provider_id.clone(),
            ..Default::default()
        };
        match self.services.driver.delete_vm(request).await {
            Ok(_) => {
                Event::normal(OrphanDeleted, "Delete", format!("{described}, and was deleted."))
            }
            Err(error) => {
                let note = format!("{described}, and cannot be deleted: {error}");
                Event::warning(OrphanedVm, "Delete", note)
            }
        }
    }
}
