//! Counts the unhealthy Nodes of a pool and of the cluster.

use std::{collections::HashSet, sync::Arc};

use kube::ResourceExt;

use super::{
    api::{Machine, MachinePool},
    gate::{Health, Tally},
    nodes::{Node, NodeList},
};
use crate::{
    runtime::api_server::is_deleting,
    vm::{
        lifecycle::{Services, VmOwner},
        watch::Lookup,
    },
};

/// The health of `pool` and of the cluster. `machines` are those of all pools, and of none.
///
/// A machine that the pool has already replaced as unhealthy no longer counts for the pool, or
/// terminations that fail for a while would stop its repairs for good. It still counts when it is the
/// `subject`: the machine whose VM is about to be ended.
pub fn assess(
    nodes: &NodeList,
    machines: &[Arc<Machine>],
    pool: Option<&MachinePool>,
    subject: Option<&Machine>,
) -> Health {
    let (mut health, mut claimed) = (Health::default(), HashSet::new());
    for machine in machines {
        let own_nodes = nodes.of(&machine.vm_identity());
        claimed.extend(own_nodes.iter().map(|node| node.name_any()));
        let Some(is_healthy) = is_healthy(machine, own_nodes.first()) else { continue };
        count(&mut health.cluster, is_healthy);

        let is_subject = subject.is_some_and(|subject| subject.uid() == machine.uid());
        if pool.is_some_and(|pool| pool.owns(machine))
            && (is_subject || !machine.is_replaced_as_unhealthy())
        {
            count(&mut health.pool, is_healthy);
        }
    }
    for node in nodes.all().iter().filter(|node| !claimed.contains(&node.name_any())) {
        count(&mut health.cluster, node.is_ready());
    }
    health.pool_limit = pool.map_or(0, |pool| pool.max_unhealthy(health.pool.total));
    health
}

/// `None` for a machine that says nothing about an outage: one that has not joined yet, one whose VM
/// is terminated, and one that an operator keeps for debugging.
pub fn is_healthy(machine: &Machine, node: Option<&Arc<Node>>) -> Option<bool> {
    let is_held = machine.is_held() && !is_deleting(machine);
    if machine.vm_is_terminated() {
        return None;
    }
    if node.is_some_and(|node| node.is_ready()) && !machine.vm_is_stopped() {
        return Some(true);
    }
    // The status misses a Node that joined while the watch was stalled, or the controller down.
    let has_joined = machine.core().is_some_and(|status| status.joined_at.is_some())
        || node.is_some_and(|node| node.is_unreachable());
    (has_joined && !is_held).then_some(false)
}

fn count(tally: &mut Tally, is_healthy: bool) {
    tally.total += 1;
    tally.unhealthy += usize::from(!is_healthy);
}

/// Whether the watch of VMs shows the machine's VM as stopped right now. The status alone may be
/// old, and someone may have started the VM since.
pub fn is_seen_stopped(services: &Services, machine: &Machine) -> bool {
    use vmdriver::v1::VmState::{Stopped, Stopping};

    let account = machine.account();
    let (Some(id), Ok(scope)) = (machine.provider_id(), services.secrets.scope(&account)) else {
        return false;
    };
    matches!(
        services.vms.look_up(&account, &scope, &id),
        Lookup::Found(vm) if matches!(vm.state(), Stopping | Stopped)
    )
}
