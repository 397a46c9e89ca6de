//! Which machines a pool should make, change and delete. No I/O, and no clock.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;

use super::{
    facts::{Fault, MachineFacts},
    order::sort_by_who_goes_first,
};
use crate::{
    pools::{
        api::Backoff,
        gate::{self, Case, Cause, Drain, Force, Health, NodeState, Wait},
    },
    runtime::clock::{after, between, in_whole_seconds},
    vm::notices::IMMINENT,
};

const MAX_BACKOFF: Duration = Duration::from_mins(30);
/// The back-off starts afresh when no young machine has been replaced for this long.
const BACKOFF_EXPIRY: Duration = Duration::from_hours(1);
/// The failure of a machine that was in service this long does not suggest that its replacement
/// will fail.
const PROVEN_AFTER: Duration = Duration::from_mins(10);
/// A drain starts at least this long before AWS ends the VM, even if no replacement is ready.
const TIME_TO_DRAIN: Duration = Duration::from_mins(10);

/// What the pool should have, and the limits on getting there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Goal {
    pub desired: usize,
    pub max_surge: usize,
    pub max_unavailable: usize,
    /// How long a broken machine is left, unless the back-off is longer.
    pub replace_after: Duration,
    /// How long an unhealthy machine is left. `None` is for ever.
    pub unhealthy_timeout: Option<Duration>,
    pub health: Health,
    /// When the latest outage ended. Nodes come back one by one, so their time limits restart then.
    pub repair_allowed_since: Option<Timestamp>,
    pub backoff: Option<Backoff>,
    /// When the user data last changed, or an operator asked for a retry.
    pub retried_at: Option<Timestamp>,
}

/// Machines are given by their index.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub create: usize,
    /// More machines are needed, but the pool would then have over twice its size in live VMs.
    pub at_vm_limit: bool,
    /// To be given a new spec.
    pub amend: Vec<usize>,
    /// To be deleted as surplus or old.
    pub delete: Vec<usize>,
    /// To be deleted because the pool's `removeMachines` names them.
    pub remove: Vec<usize>,
    /// To be deleted for a fault, or because AWS is about to end their VMs.
    pub replace: Vec<(usize, Cause)>,
    /// Held machines that would otherwise be replaced, and so do not count towards the size.
    pub set_aside: Vec<usize>,
    /// Due to be deleted, but the gate says to wait.
    pub kept: Vec<(usize, Wait)>,
    /// The gate has let a machine go because of what it was told about Nodes.
    pub depends_on_nodes: bool,
    pub backoff: Option<Backoff>,
    pub next_replacement: Option<Timestamp>,
    /// When the passing of time alone will change the plan.
    pub look_again_at: Option<Timestamp>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.create == 0 && self.amend.is_empty() && self.removals().next().is_none()
    }

    /// All the machines that are to be deleted.
    pub fn removals(&self) -> impl Iterator<Item = usize> {
        let replaced = self.replace.iter().map(|&(index, _)| index);
        replaced.chain(self.delete.iter().chain(&self.remove).copied())
    }

    fn look_again_by(&mut self, time: Timestamp) {
        self.look_again_at = Some(self.look_again_at.map_or(time, |other| other.min(time)));
    }

    fn expect_replacement(&mut self, due: Timestamp) {
        self.next_replacement = Some(self.next_replacement.map_or(due, |other| other.min(due)));
        self.look_again_by(due);
    }
}

struct Planner<'a> {
    goal: Goal,
    machines: &'a [MachineFacts],
    now: Timestamp,
    plan: Plan,
}

pub fn plan(goal: &Goal, machines: &[MachineFacts], now: Timestamp) -> Plan {
    let backoff = goal.backoff.filter(|backoff| between(backoff.last_time, now) < BACKOFF_EXPIRY);
    let plan = Plan { backoff, ..Plan::default() };
    Planner { goal: Goal { backoff, ..*goal }, machines, now, plan }.run()
}

impl Planner<'_> {
    fn run(mut self) -> Plan {
        let (goal, machines) = (self.goal, self.machines);
        let (mut counted, mut ending) = (Vec::new(), Vec::new());
        for (index, machine) in machines.iter().enumerate() {
            // A machine that is not counted gets its replacement at once, whatever `maxSurge` is. A
            // named one normally needs none, since the write that named it lowered the size.
            if machine.named {
                if !machine.held && !machine.deleting {
                    self.plan.remove.push(index);
                }
            } else if self.is_set_aside(machine) {
                self.plan.set_aside.push(index);
            } else if self.ends_soon(machine) {
                if !machine.deleting {
                    ending.push(index);
                }
            } else {
                counted.push(index);
            }
        }

        let mut active: Vec<_> =
            counted.iter().copied().filter(|&i| !machines[i].deleting).collect();
        sort_by_who_goes_first(&mut active, machines);
        let (old, mut current): (Vec<usize>, Vec<usize>) =
            active.iter().partition(|&&i| machines[i].is_old());
        let removable = current.iter().filter(|&&i| !machines[i].held).count();
        for index in current.drain(..current.len().saturating_sub(goal.desired).min(removable)) {
            self.delete(index, Cause::Surplus);
        }

        let ready = current.iter().filter(|&&i| machines[i].ready).count();
        self.roll_out(&old, ready);
        let removed: HashSet<_> = self.plan.removals().collect();
        let staying = active.iter().filter(|i| machines[**i].ready && !removed.contains(i));
        self.move_off_ending_vms(ending, staying.count());

        // An old machine counts against the surge until its VM is gone.
        let leaving = counted.iter().filter(|&&i| machines[i].is_old()).count();
        let surge = (goal.desired + goal.max_surge).saturating_sub(current.len() + leaving);
        self.create(goal.desired.saturating_sub(current.len()).min(surge));

        for index in current.into_iter().filter(|&index| !machines[index].held) {
            self.replace_if_due(index);
        }
        // Machines that are being deleted are amended too: a delete may be failing on credentials that
        // the template has corrected.
        let removed: HashSet<_> = self.plan.removals().collect();
        let amend = (0..machines.len()).filter(|i| machines[*i].differs && !removed.contains(i));
        self.plan.amend.extend(amend);
        self.plan
    }

    /// Whether AWS ends the VM too soon for it to wait for its turn in a rollout.
    fn ends_soon(&mut self, machine: &MachineFacts) -> bool {
        machine.ends_at.is_some_and(|end| self.has_come(before(end, IMMINENT)))
    }

    /// Whether it is a held machine that would otherwise have been replaced.
    fn is_set_aside(&mut self, machine: &MachineFacts) -> bool {
        if !machine.held || machine.deleting {
            return false;
        }
        if machine.is_old() || machine.is_broken() {
            return true;
        }
        match (machine.fault, self.goal.unhealthy_timeout) {
            (Some((_, since)), Some(timeout)) => self.has_come(after(since, timeout)),
            _ => false,
        }
    }

    /// Whether the time has come. If not, the pool looks again when it does.
    fn has_come(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.plan.look_again_by(time);
        }
        time <= self.now
    }

    /// Deletes as many of the `old` machines as can be spared, given how many current ones are `ready`.
    fn roll_out(&mut self, old: &[usize], ready: usize) {
        // Broken machines are replaced regardless of `maxUnavailable`. One that is merely not ready
        // counts as serving: if all Nodes are cut off for a moment, they must not all go at once.
        let serving: Vec<_> = old.iter().copied().filter(|&i| !self.replace_if_due(i)).collect();
        let Goal { desired, max_surge, max_unavailable, .. } = self.goal;
        // Percentages can round both limits to zero, and then no update could begin.
        let max_unavailable = max_unavailable.max(usize::from(max_surge == 0));
        let available = serving.len() + ready;
        let surplus = available.saturating_sub(desired);
        let allowed = available.saturating_sub(desired.saturating_sub(max_unavailable));
        for (place, index) in serving.into_iter().take(allowed).enumerate() {
            // Age is never urgent, and nobody is watching when a machine reaches it. So if the pool may
            // surge, the machine stays until its replacement is ready, which may be never.
            let awaits_replacement = self.machines[index].is_only_aged() && max_surge > 0;
            if place < surplus {
                self.delete(index, Cause::Surplus);
            } else if !awaits_replacement {
                self.delete(index, Cause::Outdated);
            }
        }
    }

    /// Drains each VM that AWS is about to end once its replacement is ready, or once time is short.
    /// `ready` is the number of other machines that are ready and stay.
    fn move_off_ending_vms(&mut self, mut ending: Vec<usize>, ready: usize) {
        ending.sort_by_key(|&index| (self.machines[index].ready, self.machines[index].ends_at));
        let surplus = (ending.len() + ready).saturating_sub(self.goal.desired);
        for (place, index) in ending.into_iter().enumerate() {
            let machine = &self.machines[index];
            let deadline = before(machine.ends_at.unwrap_or(self.now), TIME_TO_DRAIN);
            let is_due = place < surplus || machine.is_broken() || self.has_come(deadline);
            if is_due && self.passes_gate(index, Cause::VmEnding) {
                self.plan.replace.push((index, Cause::VmEnding));
            }
        }
    }

    /// Plans up to `wanted` new machines. While terminations fail or drains wait, old VMs stay, and
    /// without a limit each replacement would add to the bill.
    fn create(&mut self, wanted: usize) {
        let live = self.machines.iter().filter(|machine| !machine.vm_is_terminated).count();
        self.plan.create = wanted.min((2 * self.goal.desired).saturating_sub(live));
        self.plan.at_vm_limit = self.plan.create < wanted;
    }

    fn delete(&mut self, index: usize, cause: Cause) {
        if self.passes_gate(index, cause) {
            self.plan.delete.push(index);
        }
    }

    /// Plans the replacement of a machine whose fault has lasted long enough, and says whether it did.
    fn replace_if_due(&mut self, index: usize) -> bool {
        let (goal, machine) = (self.goal, &self.machines[index]);
        let Some((fault, failed_at)) = machine.fault else { return false };
        let is_corrected = (machine.is_old() && !machine.is_only_aged())
            || goal.retried_at.is_some_and(|time| machine.created < time);
        let (cause, wait) = match (fault, goal.unhealthy_timeout) {
            (Fault::VmLost, _) if machine.is_old() => (Cause::VmEnding, Duration::ZERO),
            (Fault::VmLost, _) => (Cause::VmEnding, goal.replace_after),
            (Fault::NeverJoined, _) if is_corrected => (Cause::Corrected, Duration::ZERO),
            (Fault::NeverJoined, _) => (Cause::NeverJoined, goal.replace_after),
            (Fault::Unhealthy, Some(timeout)) => (Cause::Unhealthy, timeout),
            (Fault::Unhealthy, None) => return false,
        };
        let mut since = failed_at;
        if matches!(cause, Cause::Unhealthy | Cause::NeverJoined) {
            let restarts = [goal.repair_allowed_since, machine.node_changed_at];
            since = restarts.into_iter().flatten().fold(since, Timestamp::max);
        }
        let backs_off = !is_corrected && self.suggests_a_bad_template(machine, failed_at);
        let due = after(since, if backs_off { self.backoff_wait().max(wait) } else { wait });

        if due > self.now {
            if self.ask_gate(index, cause).is_ok() {
                self.plan.expect_replacement(due);
            }
            return false;
        }
        // The machine gets its new spec first, since a longer time limit withdraws the failure.
        if (machine.differs && !machine.is_old()) || !self.passes_gate(index, cause) {
            return false;
        }
        self.plan.replace.push((index, cause));
        if backs_off {
            self.lengthen_backoff(failed_at);
        }
        true
    }

    /// Whether the machine's replacement is likely to fail in the same way.
    fn suggests_a_bad_template(&self, machine: &MachineFacts, failed_at: Timestamp) -> bool {
        let Some(joined) = machine.joined else { return !machine.interrupted };
        let first_round = self.goal.backoff.and_then(|backoff| backoff.first_time);
        let predates_backoff = first_round.is_some_and(|first| machine.created < first);
        !(machine.interrupted || predates_backoff || between(joined, failed_at) >= PROVEN_AFTER)
    }

    fn backoff_wait(&self) -> Duration {
        let Some(Backoff { rounds, .. }) = self.goal.backoff else { return Duration::ZERO };
        self.goal.replace_after.saturating_mul(2u32.saturating_pow(rounds)).min(MAX_BACKOFF)
    }

    fn lengthen_backoff(&mut self, failed_at: Timestamp) {
        let last_time = in_whole_seconds(self.now);
        self.plan.backoff = match self.goal.backoff {
            None => Some(Backoff { rounds: 1, first_time: Some(last_time), last_time }),
            // A machine that failed before the latest round belongs to that round.
            Some(backoff) if failed_at <= backoff.last_time => return,
            Some(backoff) => {
                Some(Backoff { rounds: backoff.rounds.saturating_add(1), last_time, ..backoff })
            }
        };
    }

    /// Asks the gate about a machine that is due to go, and records the answer.
    fn passes_gate(&mut self, index: usize, cause: Cause) -> bool {
        match self.ask_gate(index, cause) {
            Ok(()) => {
                self.plan.depends_on_nodes |= cause.depends_on_nodes();
                true
            }
            Err(wait) => {
                self.plan.kept.push((index, wait));
                false
            }
        }
    }

    fn ask_gate(&self, index: usize, cause: Cause) -> Result<(), Wait> {
        let is_ready = self.machines[index].node_is_ready;
        gate::decide(&Case {
            cause,
            force: Force::No,
            node: if is_ready { NodeState::Ready } else { NodeState::Down },
            drain: Drain::NotStarted,
            health: self.goal.health,
        })
    }
}

fn before(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_sub(wait).unwrap_or(Timestamp::MIN)
}

#[cfg(test)]
mod tests;
