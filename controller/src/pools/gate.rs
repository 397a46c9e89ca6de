//! Decides whether a VM may be ended. No I/O, and no clock.
//!
//! Ending a VM takes two steps that cannot be undone: a pool deletes the Machine, and after the
//! drain the VM is terminated. Both steps ask [`decide`], and so does the search for orphans.

use vmdriver::ControllerReason;

/// Why a VM is to go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Its Machine is being deleted, and not because of its Node's health.
    Deleted,
    /// Its pool has enough machines without it.
    Surplus,
    /// It is from an earlier template, and is to go before its replacement is ready.
    Outdated,
    /// It is terminated already, or AWS has stopped it or is about to end it.
    VmEnding,
    /// Its Node had joined and is not Ready or gone, or someone has stopped it.
    Unhealthy,
    /// Its Node did not join in time.
    NeverJoined,
    /// As `NeverJoined`, but someone has since changed the template or the user data, or has asked
    /// for a retry.
    Corrected,
    /// No Machine accounts for it.
    Orphan,
}

/// Whether a person has allowed the VM to end with work on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Force {
    No,
    /// The spec sets a time limit for the drain, and the limit has passed.
    DrainTimedOut,
    /// The Machine has the `force` annotation.
    Annotated,
}

/// What a fresh read shows of the VM's Node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeState<'a> {
    Ready,
    /// It is not Ready, or there is none. The VM may be sound, and its pods may still run.
    Down,
    /// It has been down for as long as a Node may be.
    Dead,
    /// The VM is stopped, so no pod runs. Its disks are still there.
    VmStopped,
    VmTerminated,
    /// The read failed with this message.
    Unreadable(&'a str),
}

/// How far the drain of the VM's Node has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drain<'a> {
    /// The question is whether to delete the Machine, which starts the drain.
    NotStarted,
    Waiting(&'a Wait),
    Done,
}

/// How many Nodes are unhealthy, of those that have joined.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub unhealthy: usize,
    pub total: usize,
}

/// The health of a VM's pool and of the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Health {
    pub pool: Tally,
    /// The pool's `maxUnhealthy`, as a number of Nodes.
    pub pool_limit: usize,
    pub cluster: Tally,
}

/// Everything that the decision depends on.
#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    pub cause: Cause,
    pub force: Force,
    pub node: NodeState<'a>,
    pub drain: Drain<'a>,
    pub health: Health,
}

/// Why a VM is kept for now.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: ControllerReason,
    pub message: String,
}

/// `Ok` means go.
pub fn decide(case: &Case<'_>) -> Result<(), Wait> {
    if case.force == Force::Annotated || case.node == NodeState::VmTerminated {
        return Ok(());
    }
    if let NodeState::Unreadable(error) = case.node {
        let message = format!("the Node cannot be read: {error}");
        return Err(Wait { reason: ControllerReason::NodeUnreadable, message });
    }
    let (is_ready, has_started) = (case.node == NodeState::Ready, case.drain != Drain::NotStarted);
    if is_ready && !has_started && case.cause.blames_the_node() {
        let message = "its status says that the Node is not Ready, but the Node is".to_owned();
        return Err(Wait { reason: ControllerReason::NodeIsReady, message });
    }

    // When many Nodes are down at once, the cause is probably outside them, and their VMs are sound.
    // A Ready Node is not part of that, so its drain can finish.
    let outage = case.health.outage();
    if let Some(outage) = &outage
        && case.cause.waits_for_outages()
        && !(is_ready && has_started)
    {
        return Err(outage.clone());
    }

    let Drain::Waiting(obstacle) = case.drain else { return Ok(()) };
    let nothing_runs =
        case.node == NodeState::VmStopped || (case.node == NodeState::Dead && outage.is_none());
    if nothing_runs || case.force == Force::DrainTimedOut { Ok(()) } else { Err(obstacle.clone()) }
}

impl Cause {
    /// Whether the decision depends on the state of Nodes, which must then be read afresh.
    pub fn depends_on_nodes(self) -> bool {
        self.blames_the_node() || self.waits_for_outages()
    }

    fn blames_the_node(self) -> bool {
        matches!(self, Self::Unhealthy | Self::NeverJoined | Self::Corrected)
    }

    fn waits_for_outages(self) -> bool {
        matches!(self, Self::Unhealthy | Self::NeverJoined | Self::Outdated | Self::Orphan)
    }
}

impl Health {
    /// `Some` while too many Nodes are unhealthy to replace any. One Node alone is never too many,
    /// or a pool of one could not be repaired.
    pub fn outage(&self) -> Option<Wait> {
        let Self { pool, pool_limit, cluster } = *self;
        let count = if pool.unhealthy > pool_limit.max(1) {
            format!("{} of the pool's {} Nodes", pool.unhealthy, pool.total)
        } else if cluster.unhealthy > (cluster.total / 2).max(1) {
            format!("{} of the cluster's {} Nodes", cluster.unhealthy, cluster.total)
        } else {
            return None;
        };
        let message = format!("{count} are unhealthy, so none is replaced");
        Some(Wait { reason: ControllerReason::TooManyUnhealthy, message })
    }
}

#[cfg(test)]
mod tests {
    use ControllerReason::{DrainBlocked, NodeIsReady, NodeUnreadable, TooManyUnhealthy};
    use NodeState::{Dead, Down, Ready, Unreadable, VmStopped, VmTerminated};

    use super::*;

    fn cluster(unhealthy: usize, total: usize) -> Health {
        Health { cluster: Tally { unhealthy, total }, ..Health::default() }
    }

    #[test]
    fn an_outage_is_more_than_one_node_and_over_the_pools_limit_or_half_the_cluster() {
        let pool = |unhealthy, pool_limit| Health {
            pool: Tally { unhealthy, total: 5 },
            pool_limit,
            ..Health::default()
        };
        for health in [cluster(2, 2), cluster(2, 3), cluster(4, 7), pool(2, 0), pool(3, 2)] {
            assert!(health.outage().is_some(), "{health:?}");
        }
        for health in [cluster(1, 1), cluster(2, 4), cluster(3, 7), pool(1, 0), pool(2, 2)] {
            assert!(health.outage().is_none(), "{health:?}");
        }
    }

    #[test]
    fn each_case_goes_or_waits_for_the_right_reason() {
        let budget = Wait { reason: DrainBlocked, message: String::new() };
        let (start, blocked, done) = (Drain::NotStarted, Drain::Waiting(&budget), Drain::Done);
        let (calm, outage) = (cluster(1, 4), cluster(4, 4));
        let (no, timed_out, annotated) = (Force::No, Force::DrainTimedOut, Force::Annotated);
        for (cause, force, node, drain, health, wait) in [
            (Cause::Unhealthy, no, Down, start, calm, None),
            (Cause::Unhealthy, no, Ready, start, calm, Some(NodeIsReady)),
            (Cause::Corrected, no, Ready, start, calm, Some(NodeIsReady)),
            (Cause::Unhealthy, no, Down, start, outage, Some(TooManyUnhealthy)),
            (Cause::NeverJoined, no, Down, start, outage, Some(TooManyUnhealthy)),
            (Cause::Outdated, no, Ready, start, outage, Some(TooManyUnhealthy)),
            (Cause::Corrected, no, Down, start, outage, None),
            (Cause::Surplus, no, Down, start, outage, None),
            (Cause::VmEnding, no, Ready, start, outage, None),
            (Cause::Unhealthy, timed_out, Dead, blocked, outage, Some(TooManyUnhealthy)),
            (Cause::Unhealthy, no, VmStopped, done, outage, Some(TooManyUnhealthy)),
            (Cause::Orphan, no, Down, done, outage, Some(TooManyUnhealthy)),
            (Cause::Unhealthy, no, Ready, done, outage, None),
            (Cause::Unhealthy, no, VmTerminated, done, outage, None),
            (Cause::Unhealthy, annotated, Down, blocked, outage, None),
            (Cause::Deleted, no, Ready, blocked, calm, Some(DrainBlocked)),
            (Cause::Deleted, no, Down, blocked, calm, Some(DrainBlocked)),
            (Cause::Deleted, no, Dead, blocked, outage, Some(DrainBlocked)),
            (Cause::Deleted, no, Dead, blocked, calm, None),
            (Cause::Deleted, no, VmStopped, blocked, outage, None),
            (Cause::Deleted, timed_out, Ready, blocked, calm, None),
            (Cause::Deleted, timed_out, Unreadable(""), done, calm, Some(NodeUnreadable)),
        ] {
            let case = Case { cause, force, node, drain, health };
            assert_eq!(decide(&case).err().map(|wait| wait.reason), wait, "{case:?}");
        }
    }
}
