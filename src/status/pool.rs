//! A pool's status, from those of its machines.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Condition, Failure, MachineStatus, Moment, Operation, Retry, Rules};
use crate::ControllerReason::{
    AllMachinesReady, Creating, Deleting, EnoughMachinesReady, MachinesMissing, MachinesOutdated,
    TooFewMachinesReady, UpToDate,
};

const MAX_FAILED_MACHINES: usize = 20;
const MAX_RECENT_FAILURES: usize = 10;
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);
/// A condition's message has this many causes, and this many names for each.
const MAX_NAMED: usize = 3;

/// A pool as it stands.
#[derive(Clone, Copy, Debug)]
pub struct Pool<'a> {
    /// How many machines it should have.
    pub desired: u32,
    /// How many of those may be missing or not ready while it is still Available.
    pub max_unavailable: u32,
    /// All its machines, those being deleted included, in any order.
    pub members: &'a [Member<'a>],
}

/// One of a pool's machines.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its status.
    pub status: &'a MachineStatus,
    /// Whether it was made from the pool's current template.
    pub up_to_date: bool,
    /// Whether it is being deleted.
    pub deleting: bool,
}

/// The state of a pool. It has no phase that could say "Running" beside a failure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PoolStatus {
    /// Machines that are not being deleted.
    #[serde(default)]
    pub replicas: u32,
    /// Those of them that are ready.
    #[serde(default)]
    pub ready_replicas: u32,
    /// Those of them that were made from the current template.
    #[serde(default)]
    pub updated_replicas: u32,
    /// Machines that have failed, those being deleted included. One that cannot be looked at has not.
    #[serde(default)]
    pub failed_replicas: u32,
    /// Up to 20 machines that have a failure, a failed look-up included. The commonest cause comes
    /// first, and as many causes as possible are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_machines: Vec<FailedMachine>,
    /// The last 10 causes of the past day, newest first, whether or not they still apply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent_failures: Vec<RecentFailure>,
    /// `Available`, `MachinesReady`, `RollingOut`, and those that others have set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schemars", schemars(extend(
        "x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]
    )))]
    pub conditions: Vec<Condition>,
}

/// A machine that has a failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FailedMachine {
    /// The machine's name.
    pub name: String,
    /// Its VM, if it has one.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// What failed.
    pub operation: Operation,
    /// Who must act.
    pub code: String,
    /// Whether it can pass with nobody acting.
    pub retry: Retry,
    /// The stable name of the cause.
    pub reason: String,
    /// For a `NodeStartupTimeout`: the name of its likeliest cause, such as `VersionSkew`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub finding: String,
    /// What happened.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remedy: String,
    /// When it began.
    pub first_seen: Timestamp,
}

/// A cause, that is an operation, a reason and any finding, which has failed a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RecentFailure {
    /// The machine that showed it last, with the earliest `firstSeen` of any.
    #[serde(flatten)]
    pub machine: FailedMachine,
    /// When it was last seen, to within a minute.
    pub last_seen: Timestamp,
}

/// Machines that have one reason in common, and one finding or none.
struct Group<'a> {
    reason: &'a str,
    finding: &'a str,
    members: Vec<&'a Member<'a>>,
}

impl Rules {
    /// The status of `pool`, which was `previous`. Write it only if the two differ.
    pub fn pool(&self, previous: &PoolStatus, pool: Pool<'_>, moment: Moment) -> PoolStatus {
        self.sum_up(previous, pool, false, moment)
    }

    pub(super) fn sum_up(
        &self,
        previous: &PoolStatus,
        pool: Pool<'_>,
        deleting: bool,
        moment: Moment,
    ) -> PoolStatus {
        let moment = moment.in_whole_seconds();
        let mut members: Vec<_> = pool.members.iter().collect();
        members.sort_by_key(|member| member.name);
        let count = |counts: fn(&Member<'_>) -> bool| {
            u32::try_from(members.iter().filter(|m| counts(m)).count()).unwrap_or(u32::MAX)
        };
        let mut status = PoolStatus {
            replicas: count(|m| !m.deleting),
            ready_replicas: count(|m| !m.deleting && m.status.is_ready()),
            updated_replicas: count(|m| !m.deleting && m.up_to_date),
            failed_replicas: count(|m| m.is_broken()),
            failed_machines: failed_machines(&members),
            recent_failures: self.recent_failures(&previous.recent_failures, &members, moment),
            conditions: previous.conditions.clone(),
        };
        let conditions = [
            if deleting {
                Condition::new("Available", false, Deleting, "the pool is being deleted", moment)
            } else {
                available(pool, status.ready_replicas, moment)
            },
            machines_ready(&members, pool.desired.saturating_sub(status.replicas), moment),
            rolling_out(count(|m| !m.up_to_date), moment),
        ];
        for condition in conditions {
            condition.set_in(&mut status.conditions);
        }
        status
    }

    fn recent_failures(
        &self,
        previous: &[RecentFailure],
        members: &[&Member<'_>],
        moment: Moment,
    ) -> Vec<RecentFailure> {
        let is_recent = |entry: &RecentFailure| moment.since(entry.last_seen) < RECENT;
        let mut causes: Vec<_> = previous.iter().filter(|e| is_recent(e)).cloned().collect();
        let mut current: Vec<_> = members.iter().filter_map(|m| m.recent()).collect();
        current.retain(is_recent);
        current.sort_by_key(|entry| Reverse(entry.last_seen));
        for (index, seen) in current.iter().enumerate() {
            let Some(entry) = causes.iter_mut().find(|entry| entry.cause() == seen.cause()) else {
                causes.push(seen.clone());
                continue;
            };
            let first_seen = entry.machine.first_seen.min(seen.machine.first_seen);
            // Update the entry from the newest machine with this cause, if its verdict has changed or a
            // minute has passed.
            let latest = current[..index].iter().all(|newer| newer.cause() != seen.cause());
            let due = Moment::at(seen.last_seen).since(entry.last_seen) >= self.refresh_interval;
            let news =
                seen.last_seen >= entry.last_seen && seen.machine.retry != entry.machine.retry;
            if latest && (due || news) {
                *entry = seen.clone();
            }
            entry.machine.first_seen = first_seen;
        }
        causes.sort_by(|a, b| (b.last_seen, a.cause()).cmp(&(a.last_seen, b.cause())));
        causes.truncate(MAX_RECENT_FAILURES);
        causes
    }
}

impl RecentFailure {
    fn cause(&self) -> (&str, u8, &str) {
        (&self.machine.reason, self.machine.operation as u8, &self.machine.finding)
    }
}

impl<'a> Member<'a> {
    fn failure(&self) -> Option<&'a Failure> {
        self.status.last_failure.as_ref()
    }

    /// Whether a failure keeps it from being ready, which a failed look does not.
    fn is_broken(&self) -> bool {
        self.failure().is_some_and(|failure| failure.operation != Operation::Get)
    }

    /// The reason and message of its `Ready` condition.
    fn readiness(&self) -> (&'a str, &'a str) {
        let ready = self.status.ready();
        ready.map_or((Creating.as_str(), "there is no VM yet"), |c| (&c.reason, &c.message))
    }

    /// The name of the finding that its `Ready` condition tells of, or else an empty string.
    fn finding(&self) -> &'a str {
        match self.failure() {
            Some(failure) if self.is_broken() => &failure.finding,
            _ => self.status.finding.as_ref().map_or("", |finding| &finding.reason),
        }
    }

    fn failed(&self) -> Option<FailedMachine> {
        let failure = self.failure()?.clone();
        Some(FailedMachine {
            name: self.name.to_owned(),
            provider_id: self.status.provider_id.clone(),
            operation: failure.operation,
            code: failure.code,
            retry: failure.retry,
            reason: failure.reason,
            finding: failure.finding,
            message: failure.message,
            remedy: failure.remedy,
            first_seen: failure.first_seen,
        })
    }

    fn recent(&self) -> Option<RecentFailure> {
        Some(RecentFailure { machine: self.failed()?, last_seen: self.failure()?.last_seen })
    }
}

/// Groups the machines that have a reason: broken ones first, then by size, then by reason.
fn group<'a>(
    members: &[&'a Member<'a>],
    reason_of: impl Fn(&Member<'a>) -> Option<&'a str>,
) -> Vec<Group<'a>> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for &member in members {
        if let Some(reason) = reason_of(member) {
            by_reason.entry((reason, member.finding())).or_default().push(member);
        }
    }
    let mut groups: Vec<_> = by_reason
        .into_iter()
        .map(|((reason, finding), members)| Group { reason, finding, members })
        .collect();
    groups.sort_by_key(|g| Reverse((g.members.iter().any(|m| m.is_broken()), g.members.len())));
    groups
}

fn failed_machines<'a>(members: &[&'a Member<'a>]) -> Vec<FailedMachine> {
    let groups = group(members, |member| Some(&member.failure()?.reason));
    let mut listed = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        // A common cause must not crowd out a rare one.
        let later_groups = groups.len() - index - 1;
        let limit = MAX_FAILED_MACHINES.saturating_sub(listed.len() + later_groups).max(1);
        listed.extend(group.members.iter().take(limit).filter_map(|member| member.failed()));
    }
    listed.truncate(MAX_FAILED_MACHINES);
    listed
}

fn available(pool: Pool<'_>, ready: u32, moment: Moment) -> Condition {
    // However much may be unavailable, a pool that should have machines needs one.
    let needed = pool.desired.saturating_sub(pool.max_unavailable).max(pool.desired.min(1));
    let reason = if ready >= needed { EnoughMachinesReady } else { TooFewMachinesReady };
    let message = format!("{ready} ready, {needed} needed");
    Condition::new("Available", ready >= needed, reason, message, moment)
}

fn machines_ready<'a>(members: &[&'a Member<'a>], missing: u32, moment: Moment) -> Condition {
    let groups = group(members, |member| {
        let counts = if member.deleting { member.is_broken() } else { !member.status.is_ready() };
        counts.then(|| member.readiness().0)
    });
    let (ready, reason, message) = match groups.first() {
        Some(first) => (false, first.reason, describe(&groups)),
        None if missing > 0 => {
            (false, MachinesMissing.as_str(), format!("{missing} yet to be made"))
        }
        None => (true, AllMachinesReady.as_str(), "no machine is waiting or broken".to_owned()),
    };
    Condition::new("MachinesReady", ready, reason, message, moment)
}

/// Such as `NodeStartupTimeout on a, b, c and 2 more: no Node became Ready…; Creating on d: …`.
fn describe(groups: &[Group<'_>]) -> String {
    let (named, rest) = groups.split_at(groups.len().min(MAX_NAMED));
    let mut parts = Vec::new();
    for Group { reason, finding, members } in named {
        let names: Vec<_> = members.iter().take(MAX_NAMED).map(|member| member.name).collect();
        let finding = if finding.is_empty() { String::new() } else { format!(" ({finding})") };
        let mut part = format!("{reason}{finding} on {}", names.join(", "));
        if members.len() > names.len() {
            part += &format!(" and {} more", members.len() - names.len());
        }
        let mut messages = members.iter().map(|member| member.readiness().1);
        if let Some(shared) = messages.next().filter(|&first| messages.all(|m| m == first)) {
            part += &format!(": {shared}");
        }
        parts.push(part);
    }
    match rest.iter().map(|group| group.members.len()).sum::<usize>() {
        0 => {}
        others => parts.push(format!("other causes on {others} more")),
    }
    parts.join("; ")
}

fn rolling_out(outdated: u32, moment: Moment) -> Condition {
    let (reason, message) = match outdated {
        0 => (UpToDate, "no machine is from an earlier template".to_owned()),
        _ => (MachinesOutdated, format!("{outdated} left from an earlier template")),
    };
    Condition::new("RollingOut", outdated > 0, reason, message, moment)
}
