//! What an operator's settings add to a pool's status, and the pool in one word.

use jiff::Timestamp;

use super::{Condition, ConditionStatus, Member, Moment, Operation, Pool, PoolStatus, Rules};
use crate::ControllerReason::{
    self, AllMachinesReady, Deleting, FewUnhealthy, NodeStartupTimeout, Paused, TooManyUnhealthy,
};

const PAUSED: &str = "Paused";
const REPAIR_ALLOWED: &str = "RepairAllowed";

/// What an operator has asked of a pool. Start from the default, and set the fields.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PoolControls<'a> {
    /// The pool is being deleted.
    pub deleting: bool,
    /// The pool is to change nothing.
    pub paused: bool,
    /// How many machines may be unhealthy before none is replaced for it; 0 counts as 1. `None`
    /// for a pool that never replaces unhealthy machines.
    pub max_unhealthy: Option<u32>,
    /// The machines that are kept for debugging, which do not count as unhealthy.
    pub held: &'a [&'a str],
}

impl Rules {
    /// As [`pool`](Self::pool), with the conditions `Paused` and `RepairAllowed` where they apply.
    /// A pool that is being deleted is not `Available`.
    pub fn controlled_pool(
        &self,
        previous: &PoolStatus,
        pool: Pool<'_>,
        controls: PoolControls<'_>,
        moment: Moment,
    ) -> PoolStatus {
        let mut status = self.sum_up(previous, pool, controls.deleting, moment);
        let paused = (controls.paused && !controls.deleting)
            .then(|| Condition::new(PAUSED, true, Paused, "the pool changes no machine", moment));
        let repair = controls.max_unhealthy.map(|limit| {
            let counts = |m: &&Member<'_>| is_unhealthy(m) && !controls.held.contains(&m.name);
            repair_allowed(pool.members.iter().filter(counts).count(), limit.max(1), moment)
        });
        for (kind, condition) in [(PAUSED, paused), (REPAIR_ALLOWED, repair)] {
            match condition {
                Some(condition) => condition.set_in(&mut status.conditions),
                None => status.conditions.retain(|condition| condition.kind != kind),
            }
        }
        status
    }
}

impl PoolStatus {
    /// Since when unhealthy machines may be replaced, if they may.
    ///
    /// Count a machine's time limit from this, if it is later than the machine's own trouble. When
    /// an outage ends, Nodes come back one by one, and the last must not be replaced for being last.
    pub fn repair_allowed_since(&self) -> Option<Timestamp> {
        Some(self.condition(REPAIR_ALLOWED, ConditionStatus::True)?.last_transition_time)
    }

    /// The pool in one word: what most needs a person's attention, or else what is going on.
    pub fn reason(&self) -> &str {
        let holds = |kind| self.condition(kind, ConditionStatus::True).is_some();
        let why_not = |kind| Some(self.condition(kind, ConditionStatus::False)?.reason.as_str());
        if why_not("Available") == Some(Deleting.as_str()) {
            let stuck = self.failed_machines.iter().find(|m| m.operation == Operation::Delete);
            return stuck.map_or(Deleting.as_str(), |machine| &machine.reason);
        }
        why_not(REPAIR_ALLOWED)
            .or(self.failed_machines.first().map(|machine| machine.reason.as_str()))
            .or(holds(PAUSED).then_some(Paused.as_str()))
            .or(holds("RollingOut").then_some(ControllerReason::RollingOut.as_str()))
            .or(why_not("MachinesReady"))
            .unwrap_or(AllMachinesReady.as_str())
    }

    fn condition(&self, kind: &str, status: ConditionStatus) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.kind == kind && it.status == status)
    }
}

/// Nodes that never join count too: they are more evidence of a cause outside the machines.
fn is_unhealthy(member: &Member<'_>) -> bool {
    let failure = member.status.last_failure.as_ref();
    !member.deleting
        && failure.is_some_and(|f| f.is_unhealthy_node() || f.reason == NodeStartupTimeout)
}

fn repair_allowed(unhealthy: usize, limit: u32, moment: Moment) -> Condition {
    let allowed = unhealthy <= limit as usize;
    let (reason, message) = if allowed {
        (FewUnhealthy, format!("{unhealthy} unhealthy, and the limit is {limit}"))
    } else {
        (
            TooManyUnhealthy,
            format!(
                "{unhealthy} unhealthy, over the limit of {limit}: none is replaced for its Node's health"
            ),
        )
    };
    Condition::new(REPAIR_ALLOWED, allowed, reason, message, moment)
}
