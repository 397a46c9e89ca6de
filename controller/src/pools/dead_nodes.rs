//! Removes the Nodes of terminated VMs that no Machine holds.
//!
//! A Machine removes its own Node when it is deleted. But it never learns of the Node of a VM that
//! joined and died while the controller was down, and an orphan has no Machine.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use tokio::time::sleep;
use tracing::warn;

use super::{
    api::{Machine, MachineTerm},
    nodes::{NodeReader, VmIdentity},
};
use crate::{
    runtime::{
        api_server::{brief, unless_gone},
        cache::{Cache, Cached},
        patch,
    },
    vm::{details::VmDetails, lifecycle::Services},
};

const INTERVAL: Duration = Duration::from_secs(30);

/// Runs for ever.
pub async fn remove(services: Arc<Services>, machines: Cache<Machine>, nodes: Arc<NodeReader>) {
    loop {
        sleep(INTERVAL).await;
        for provider_id in services.vms.terminated() {
            // With no details, only the instance id matches. The address may be another VM's by now.
            let vm = VmIdentity::new(&provider_id, &VmDetails::default(), None, false);
            for node in nodes.cached_of(&vm) {
                let mut terms = node.terms().into_iter().map(MachineTerm::Node);
                if terms.any(|term| machines.any(&term, |_| true)) {
                    continue;
                }
                let name = node.name_any();
                let deleted = nodes.api().delete(&name, &patch::only(&*node)).await;
                if let Err(error) = unless_gone(deleted) {
                    warn!(name, "cannot remove the Node of a terminated VM: {}", brief(&error));
                }
            }
        }
    }
}
