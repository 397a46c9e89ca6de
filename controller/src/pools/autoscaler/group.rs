//! A pool as the autoscaler sees it, and what the autoscaler may take from it. No I/O.
//!
//! The autoscaler deletes each instance that has failed, or has had no Node for 15 minutes, and every
//! such delete lowers the pool's size. It knows nothing of rollouts. If it were shown the failed
//! replacements of a bad template, it would shrink the pool until no healthy machine was left. So of the
//! machines with no Node it sees only as many as the pool's size still awaits, and it may delete only
//! those that the rollout does not account for.
//!
//! Nor does it know of outages, or that a machine with no Node may have had one and still run pods.
//! Such machines are left to the pool's own repair.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use vmdriver::status::ConditionStatus;

use super::{
    contract::{Instance, InstanceError, InstanceState, InstanceStatus},
    failure,
    stand_in::StandIn,
};
use crate::{
    pools::{
        api::{HOLD_ANNOTATION, Machine, MachinePool},
        health,
        nodes::{Node, NodeReader},
    },
    runtime::{api_server::is_deleting, clock::between},
    vm::lifecycle::VmOwner,
};

pub struct Group {
    pub pool: MachinePool,
    registered: Vec<Registered>,
    /// One for each Node that the pool lacks, in the order of their [`Outlook`].
    awaited: Vec<Awaited>,
    leaving: Vec<Arc<Machine>>,
}

/// A machine that has a Node.
struct Registered {
    machine: Arc<Machine>,
    /// `None` if the cache does not show it yet.
    node: Option<Arc<Node>>,
}

/// A Node that the pool's size asks for, and that is not there.
struct Awaited {
    /// The machine's name, or else a number.
    name: String,
    machine: Option<Arc<Machine>>,
    error: Option<InstanceError>,
}

/// How an awaited Node stands, from the most worth waiting for to the least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Outlook {
    /// The autoscaler may not give up on it.
    Kept,
    Booting,
    NoVmYet,
    FailedWithVm,
    FailedWithoutVm,
}

/// What a delete names.
pub struct Target {
    /// As in [`Awaited`].
    pub name: String,
    /// The autoscaler has drained its Node. If not, it believes that there is none.
    pub is_node: bool,
}

/// As much of a request as can be granted.
#[derive(Default)]
pub struct Shrink {
    pub machines: Vec<String>,
    /// How many machines that have not been made yet are no longer wanted.
    pub unmade: usize,
    /// Why the rest is refused.
    pub refusal: Option<String>,
}

/// The sizes that the autoscaler may give the pool, or `None` if it is to leave the pool alone.
pub fn size_limits(pool: &MachinePool) -> Option<RangeInclusive<i32>> {
    if pool.spec.paused || is_deleting(pool) {
        return None;
    }
    Some(pool.spec.min_replicas?..=pool.spec.max_replicas?)
}

impl Group {
    /// `cannot_create` is why the pool makes no machine, if that is so.
    pub fn new(
        pool: MachinePool,
        machines: Vec<Arc<Machine>>,
        nodes: &NodeReader,
        cannot_create: Option<InstanceError>,
    ) -> Self {
        let (mut registered, mut awaited, mut leaving) = (Vec::new(), Vec::new(), Vec::new());
        for machine in machines {
            let is_member = pool.owns(&machine) || pool.may_adopt(&machine);
            if !is_member || pool.has_set_aside(&machine.name_any()) {
                continue;
            }
            let node = nodes.cached_of(&machine.vm_identity()).into_iter().next();
            let status_names_node = machine.core().is_some_and(|core| core.node_name.is_some());
            if pool.is_losing(&machine) {
                leaving.push(machine);
            } else if node.is_some() || status_names_node {
                registered.push(Registered { machine, node });
            } else {
                let (name, error) = (machine.name_any(), failure::of_machine(&machine));
                awaited.push(Awaited { name, machine: Some(machine), error });
            }
        }

        // A rollout has more machines than the size, and the least promising ones are left out.
        let size = pool.desired() as usize;
        awaited.sort_by_key(Awaited::outlook);
        awaited.truncate(size.saturating_sub(registered.len()));

        // If a group lists fewer instances than its size for 15 minutes, the autoscaler does nothing
        // else in any loop until it has lowered that size. So machines yet to be made are listed too.
        for number in registered.len() + awaited.len() + 1..=size {
            let (name, error) = (format!("#{number}"), cannot_create.clone());
            awaited.push(Awaited { name, machine: None, error });
        }
        Self { pool, registered, awaited, leaving }
    }

    pub fn instances(&self) -> Vec<Instance> {
        let mut instances = Vec::new();
        let mut list = |id: String, state: InstanceState, error| {
            let status = Some(InstanceStatus { state: state.into(), error });
            instances.push(Instance { id, status });
        };
        // The autoscaler takes an instance for one with no Node unless a Node has its very id. So the id
        // is spelled as the Node has it, and a machine is left out if there is no spelling to go by.
        for node in self.registered.iter().filter_map(|registered| registered.node.as_ref()) {
            if !node.provider_id().is_empty() {
                list(node.provider_id().to_owned(), InstanceState::Running, None);
            }
        }
        let mut errors_left = self.may_give_up();
        for awaited in self.awaited.iter().rev() {
            // The autoscaler tries in every loop to delete an instance that has an error, so an error is
            // shown only where that delete would be granted.
            let mut error = None;
            if errors_left > 0 && awaited.error.is_some() && !awaited.is_kept() {
                errors_left -= 1;
                error.clone_from(&awaited.error);
            }
            list(self.id_of(awaited), InstanceState::Creating, error);
        }
        for id in self.leaving.iter().filter_map(|machine| machine.provider_id()) {
            list(id, InstanceState::Deleting, None);
        }
        instances
    }

    /// Deletes those of the `targets` that may go. One that is already going, or gone, is skipped, so a
    /// repeated call does not lower the size again.
    pub fn delete(&self, targets: &[Target], now: Timestamp) -> Shrink {
        let mut shrink = Shrink::default();
        let mut may_give_up = self.may_give_up();
        let registered: HashMap<_, _> =
            self.registered.iter().map(|it| (it.machine.name_any(), it)).collect();
        let awaited: HashMap<_, _> = self.awaited.iter().map(|it| (&it.name, it)).collect();
        for Target { name, is_node } in targets {
            let (registered, awaited) = (registered.get(name), awaited.get(name));
            let machine = match (registered, awaited) {
                (Some(registered), _) => Some(&registered.machine),
                (None, Some(awaited)) => awaited.machine.as_ref(),
                (None, None) if self.pool.has_set_aside(name) => None,
                (None, None) => continue,
            };
            let why_it_stays = if registered.is_some() && !is_node {
                format!("{name} has a Node by now")
            } else if self.pool.has_set_aside(name) || machine.is_some_and(|it| it.is_held()) {
                format!("{name} has the annotation {HOLD_ANNOTATION}")
            } else if awaited.is_some_and(|awaited| awaited.had_joined()) {
                format!("{name} had joined, and may still run pods although its Node is gone")
            } else if registered.is_some_and(|it| self.may_be_down_for_outage(it, now)) {
                format!("{name} is unhealthy, and an outage may be the cause")
            } else if shrink.count() >= self.above_minimum() {
                format!("without {name} the pool would be below its minReplicas")
            } else if awaited.is_some() && may_give_up == 0 {
                format!("{name} takes the place of a machine that a rollout has removed")
            } else {
                may_give_up -= usize::from(awaited.is_some());
                shrink.take(machine);
                continue;
            };
            shrink.refusal.get_or_insert(why_it_stays);
        }
        shrink
    }

    /// Takes back up to `count` of the awaited Nodes, of those that have no VM.
    pub fn take_back(&self, count: usize) -> Shrink {
        let mut shrink = Shrink::default();
        let unfilled = self.awaited.iter().rev().filter(|it| !it.has_vm() && !it.is_kept());
        for awaited in unfilled.take(count.min(self.may_give_up())) {
            shrink.take(awaited.machine.as_ref());
        }
        if shrink.count() < count {
            shrink.refusal = Some(format!(
                "only {} of {count} machines were taken back: the others have VMs, or are kept by \
                 minReplicas, a hold or a rollout",
                shrink.count()
            ));
        }
        shrink
    }

    /// How many of the awaited Nodes the autoscaler may give up on.
    fn may_give_up(&self) -> usize {
        let not_kept = self.awaited.iter().filter(|awaited| !awaited.is_kept()).count();
        not_kept.saturating_sub(self.removed_by_rollout()).min(self.above_minimum())
    }

    /// Nodes come back from an outage one by one. So, as in the pool's own repair, one that is still
    /// down gets its full time limit after the outage has ended.
    fn may_be_down_for_outage(&self, registered: &Registered, now: Timestamp) -> bool {
        let limit = self.pool.spec.template.spec.drain_limits().node_down;
        let status = self.pool.status.as_ref();
        let calm_since = status.and_then(|status| status.core.repair_allowed_since());
        health::is_healthy(&registered.machine, registered.node.as_ref()) == Some(false)
            && calm_since.is_none_or(|since| between(since, now) < limit)
    }

    /// How many Nodes a rollout may have removed ahead of their replacements. If the size were lowered
    /// for those, the rollout would be free to remove as many again.
    fn removed_by_rollout(&self) -> usize {
        let mut conditions = self.pool.status.iter().flat_map(|status| &status.core.conditions);
        if conditions.any(|it| it.kind == "RollingOut" && it.status == ConditionStatus::True) {
            // With no surge, a rollout always removes at least one.
            self.pool.max_unavailable().max(usize::from(self.pool.max_surge() == 0))
        } else {
            0
        }
    }

    fn above_minimum(&self) -> usize {
        let Some(limits) = size_limits(&self.pool) else { return 0 };
        self.pool.desired().saturating_sub(limits.start().unsigned_abs()) as usize
    }

    fn id_of(&self, awaited: &Awaited) -> String {
        let provider_id = awaited.machine.as_ref().and_then(|machine| machine.provider_id());
        provider_id.unwrap_or_else(|| {
            StandIn { pool: &self.pool.name_any(), name: &awaited.name }.to_string()
        })
    }
}

impl Awaited {
    fn outlook(&self) -> Outlook {
        match (&self.error, self.has_vm()) {
            _ if self.is_kept() => Outlook::Kept,
            (None, true) => Outlook::Booting,
            (None, false) => Outlook::NoVmYet,
            (Some(_), true) => Outlook::FailedWithVm,
            (Some(_), false) => Outlook::FailedWithoutVm,
        }
    }

    fn has_vm(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.provider_id().is_some())
    }

    fn had_joined(&self) -> bool {
        let status = self.machine.as_ref().and_then(|machine| machine.core());
        status.is_some_and(|status| status.joined_at.is_some())
    }

    fn is_kept(&self) -> bool {
        self.had_joined() || self.machine.as_deref().is_some_and(Machine::is_held)
    }
}

impl Shrink {
    pub fn count(&self) -> usize {
        self.machines.len() + self.unmade
    }

    fn take(&mut self, machine: Option<&Arc<Machine>>) {
        match machine {
            Some(machine) => self.machines.push(machine.name_any()),
            None => self.unmade += 1,
        }
    }
}
