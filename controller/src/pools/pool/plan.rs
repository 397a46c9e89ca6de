//! Which machines a pool should make, change and delete. No I/O, and no clock.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    pools::api::Backoff,
    runtime::clock::{after, between, in_whole_seconds},
    vm::notices::Urgency,
};

const MAX_BACKOFF: Duration = Duration::from_mins(30);
/// This long with no young machine replaced, and the back-off starts afresh.
const QUIET: Duration = Duration::from_hours(1);
/// A machine that was in service this long does not suggest that its successor will fail.
const PROVEN: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug)]
pub struct Goal {
    pub desired: usize,
    pub max_surge: usize,
    pub max_unavailable: usize,
    pub replace_after: Duration,
    /// Unset if an unhealthy Node is no reason to replace its machine.
    pub repair: Option<Repair>,
    pub backoff: Option<Backoff>,
}

#[derive(Clone, Copy, Debug)]
pub struct Repair {
    /// How long a Node may be unhealthy.
    pub timeout: Duration,
    /// Unset while too many are.
    pub allowed_since: Option<Timestamp>,
}

/// All that matters about one machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    pub created: Timestamp,
    pub deleting: bool,
    /// Only a new machine can bring it up to the template.
    pub outdated: bool,
    /// Its spec is not the template, and could be changed now.
    pub differs: bool,
    pub has_vm: bool,
    pub ready: bool,
    pub joined: Option<Timestamp>,
    /// Since when its VM has been dead, or its Node overdue.
    pub broken_since: Option<Timestamp>,
    /// What broke it was AWS's doing, and says nothing about the template.
    pub interrupted: bool,
    /// Since when its Node, which had joined, has been not Ready or gone.
    pub unhealthy_since: Option<Timestamp>,
    /// An operator wants it kept.
    pub held: bool,
    /// An operator wants it to be the first that goes.
    pub goes_first: bool,
    /// AWS has announced that it will end the VM.
    pub ending: Option<Urgency>,
    /// Machines in one zone have one number.
    pub zone: usize,
}

impl Standing {
    /// Whether it is to make way for a new machine, as fast as the limits of a rollout allow.
    fn is_old(&self) -> bool {
        self.outdated || self.ending.is_some()
    }
}

/// Machines are given by their index.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub create: usize,
    /// To be given a new spec.
    pub amend: Vec<usize>,
    /// To be deleted as surplus or old.
    pub delete: Vec<usize>,
    /// To be deleted as broken, unhealthy or about to be ended by AWS.
    pub replace: Vec<usize>,
    pub backoff: Option<Backoff>,
    pub next_replacement: Option<Timestamp>,
    /// When the passing of time alone will change the plan.
    pub look_again_at: Option<Timestamp>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.create + self.amend.len() + self.delete.len() + self.replace.len() == 0
    }

    fn look_again_by(&mut self, time: Timestamp) {
        self.look_again_at = Some(self.look_again_at.map_or(time, |other| other.min(time)));
    }

    fn expect_replacement(&mut self, due: Timestamp) {
        self.next_replacement = Some(self.next_replacement.map_or(due, |other| other.min(due)));
        self.look_again_by(due);
    }
}

impl Goal {
    /// If the machine is to be replaced: when the wait for that began, and how long it is at least.
    fn trouble(&self, machine: &Standing) -> Option<(Timestamp, Duration)> {
        let unhealthy = || {
            let repair = self.repair?;
            Some((machine.unhealthy_since?.max(repair.allowed_since?), repair.timeout))
        };
        machine.broken_since.map(|since| (since, self.replace_after)).or_else(unhealthy)
    }

    /// From when a held machine no longer counts, because it would have been replaced.
    fn set_aside_at(&self, machine: &Standing) -> Option<Timestamp> {
        let unhealthy = || Some(after(machine.unhealthy_since?, self.repair?.timeout));
        let at =
            machine.is_old().then_some(Timestamp::MIN).or(machine.broken_since).or_else(unhealthy);
        at.filter(|_| machine.held && !machine.deleting)
    }
}

pub fn plan(goal: &Goal, machines: &[Standing], now: Timestamp) -> Plan {
    let backoff = goal.backoff.filter(|backoff| between(backoff.last_time, now) < QUIET);
    let mut plan = Plan { backoff, ..Plan::default() };
    let mut counted = Vec::new();
    for (index, machine) in machines.iter().enumerate() {
        // No limit can keep such a machine in service, so its drain and its successor start at once.
        if machine.ending == Some(Urgency::Now) {
            plan.replace.extend((!machine.held && !machine.deleting).then_some(index));
            continue;
        }
        match goal.set_aside_at(machine) {
            Some(at) if at <= now => continue,
            Some(at) => plan.look_again_by(at),
            None => {}
        }
        counted.push(index);
    }

    let mut active: Vec<_> = counted.iter().copied().filter(|&i| !machines[i].deleting).collect();
    sort_by_who_goes_first(&mut active, machines);
    let (old, mut current): (Vec<usize>, Vec<usize>) =
        active.iter().partition(|&&i| machines[i].is_old());
    let removable = current.iter().filter(|&&i| !machines[i].held).count();
    plan.delete.extend(current.drain(..current.len().saturating_sub(goal.desired).min(removable)));

    let ready = current.iter().filter(|&&i| machines[i].ready).count();
    retire(&mut plan, goal, machines, (&old, ready), now);

    // An old machine counts against the surge until its VM is gone.
    let leaving = counted.iter().filter(|&&i| machines[i].is_old()).count();
    let room = (goal.desired + goal.max_surge).saturating_sub(current.len() + leaving);
    plan.create = goal.desired.saturating_sub(current.len()).min(room);

    for index in current.into_iter().filter(|&index| !machines[index].held) {
        replace_when_due(&mut plan, goal, (index, &machines[index]), now);
    }
    // Those being deleted too: a delete may be failing on credentials that the template has corrected.
    let doomed: HashSet<_> = plan.delete.iter().chain(&plan.replace).copied().collect();
    plan.amend.extend((0..machines.len()).filter(|i| machines[*i].differs && !doomed.contains(i)));
    plan
}

/// Marked machines, broken ones, those with no VM, those not ready, and then the newest of whichever
/// zone has the most left.
fn sort_by_who_goes_first(active: &mut [usize], machines: &[Standing]) {
    let worth = |it: &Standing| {
        (!it.is_old(), it.held, !it.goes_first, it.broken_since.is_none(), it.has_vm, it.ready)
    };
    active.sort_by_key(|&i| (worth(&machines[i]), Reverse(machines[i].created)));
    // How many machines its zone has when its turn comes: itself, and those that outstay it.
    let (mut in_zone, mut crowd) = (HashMap::<usize, usize>::new(), vec![0; machines.len()]);
    for &index in active.iter().rev() {
        let count = in_zone.entry(machines[index].zone).or_default();
        *count += 1;
        crowd[index] = *count;
    }
    active.sort_by_key(|&i| (worth(&machines[i]), Reverse(crowd[i])));
}

/// Deletes as many of the `old` machines as can be spared, given how many current ones are `ready`.
fn retire(
    plan: &mut Plan,
    goal: &Goal,
    machines: &[Standing],
    (old, ready): (&[usize], usize),
    now: Timestamp,
) {
    // Percentages can round both to zero, and then no update could begin.
    let max_unavailable = goal.max_unavailable.max(usize::from(goal.max_surge == 0));
    let needed = goal.desired.saturating_sub(max_unavailable);

    // Those that are past saving go whatever the budget.
    let mut serving = Vec::new();
    for &index in old {
        let machine = &machines[index];
        match goal.trouble(machine).map(|(since, wait)| after(since, wait)) {
            Some(due) if due <= now || machine.broken_since.is_some() => {
                plan.replace.push(index);
                continue;
            }
            Some(due) => plan.expect_replacement(due),
            None => {}
        }
        serving.push(index);
    }
    // One that is merely not ready counts as serving: were all Nodes cut off for a moment, they
    // must not all go at once.
    plan.delete.extend(serving.iter().take((serving.len() + ready).saturating_sub(needed)));
}

fn replace_when_due(
    plan: &mut Plan,
    goal: &Goal,
    (index, machine): (usize, &Standing),
    now: Timestamp,
) {
    let Some((since, least)) = goal.trouble(machine) else { return };
    let backoff = goal.backoff.filter(|backoff| between(backoff.last_time, now) < QUIET);
    let rounds = backoff.map_or(0, |backoff| backoff.rounds);

    // The back-off is for failures that a replacement is likely to repeat.
    let failed_at = machine.broken_since.or(machine.unhealthy_since).unwrap_or(since);
    let proven = machine.joined.is_some_and(|joined| between(joined, failed_at) >= PROVEN);
    let is_no_replacement = machine.joined.is_some()
        && backoff
            .and_then(|backoff| backoff.first_time)
            .is_some_and(|first| machine.created < first);
    let counts = !(machine.interrupted || proven || is_no_replacement);
    let slowed = goal.replace_after.saturating_mul(2u32.saturating_pow(rounds)).min(MAX_BACKOFF);
    let due = after(since, if counts && rounds > 0 { slowed.max(least) } else { least });

    if due > now {
        plan.expect_replacement(due);
    } else if !machine.differs {
        // A new spec comes first, since a longer time limit withdraws the failure.
        plan.replace.push(index);
        // Machines that broke before the last round belong to it.
        if counts && backoff.is_none_or(|backoff| backoff.last_time < failed_at) {
            let last_time = in_whole_seconds(now);
            let first_time = backoff.map_or(Some(last_time), |backoff| backoff.first_time);
            plan.backoff =
                Some(Backoff { rounds: rounds.saturating_add(1), first_time, last_time });
        }
    }
}

#[cfg(test)]
mod tests;
