//! Drains a Machine's Node, and keeps the drain's progress and timers in the Machine's conditions.

use std::time::Duration;

use jiff::Timestamp;
use vmdriver::{
    ControllerReason,
    status::{Condition, ConditionStatus, Moment, Operation, VmState},
};

use super::{
    evict,
    round::{Drainer, Obstacle, Power, Request, Round, Timers},
};
use crate::{
    pools::{
        api::{DRAINED, FORCE_ANNOTATION, Machine, MachinePool, VOLUMES_DETACHED},
        gate::Cause,
        health::is_seen_stopped,
    },
    runtime::events::Event,
    vm::lifecycle::{Record, Timer, VmStatus},
};

/// A condition that is present, and False, while [`Timers::node_down`] runs.
const NODE_ALIVE: &str = "NodeAlive";
/// Rounds become less frequent as a drain goes on.
const SHORTEST_POLL: Duration = Duration::from_secs(3);
const LONGEST_POLL: Duration = Duration::from_secs(15);

/// A stage of the drain, which has a condition of its own.
struct Stage {
    condition: &'static str,
    done: ControllerReason,
    done_message: &'static str,
    timed_out: ControllerReason,
}

const PODS: Stage = Stage {
    condition: DRAINED,
    done: ControllerReason::Drained,
    done_message: "no pod is left to evict",
    timed_out: ControllerReason::DrainTimedOut,
};
const VOLUMES: Stage = Stage {
    condition: VOLUMES_DETACHED,
    done: ControllerReason::VolumesDetached,
    done_message: "no volume is attached",
    timed_out: ControllerReason::VolumeDetachTimedOut,
};

impl Drainer {
    /// Takes the drain one round on, without saving, and returns whether the VM may end now.
    ///
    /// Call it before each attempt to end the VM. While attempts fail, a kubelet can register anew, and
    /// its Node then takes pods again.
    pub async fn drain_machine(
        &self,
        record: &mut Record<'_, Machine>,
        pool: Option<&MachinePool>,
    ) -> bool {
        let machine = record.owner.clone();
        let request = Request {
            vm: machine.vm_identity_in(&record.status),
            power: self.power(record),
            cause: if machine.is_replaced_as_unhealthy() {
                Cause::Unhealthy
            } else {
                Cause::Deleted
            },
            is_forced: machine.is_marked(FORCE_ANNOTATION),
            // A pool's latest limits hold for its old machines too, which keep their old spec.
            limits: pool.map_or(&machine.spec, |pool| &pool.spec.template.spec).drain_limits(),
            machine: Some(&machine),
            pool,
        };
        // A round's own status write must not start the next round, but a change to these should.
        let has_volume = evict::attached_volume(&self.nodes.cached_of(&request.vm)).is_some();
        let inputs = format!("{has_volume} {} {:?}", request.is_forced, request.power);
        if !record.is_due(Timer::Drain, &inputs) {
            return false;
        }

        let round = self.round(&request, timers(&record.status, pool)).await;
        show(record, &round);
        if round.verdict.is_err() {
            let clock = &self.services.server.clock;
            let waited = false_since(&record.status, DRAINED).map(|since| clock.since(since));
            let poll = (waited.unwrap_or_default() / 10).clamp(SHORTEST_POLL, LONGEST_POLL);
            record.postpone(Timer::Drain, inputs, Some(poll));
        }
        round.verdict.is_ok()
    }

    fn power(&self, record: &Record<'_, Machine>) -> Power {
        match record.status.core.vm_state {
            // With no provider id, the delete only makes sure that no VM has the machine's name.
            _ if record.status.provider_id().is_none() => Power::Terminated,
            None | Some(VmState::Pending | VmState::Running) => Power::On,
            Some(VmState::Terminating | VmState::Terminated) => Power::Terminated,
            _ if is_seen_stopped(&self.services, &record.owner) => Power::Stopped,
            Some(VmState::Stopping | VmState::Stopped) => Power::LastSeenStopped,
        }
    }
}

/// The timers run from the first round and not from the deletion, since the controller may have been
/// down in between.
fn timers(status: &VmStatus, pool: Option<&MachinePool>) -> Timers {
    let node_down = match status.condition(DRAINED) {
        Some(_) => false_since(status, NODE_ALIVE),
        None => down_before_deletion(status, pool),
    };
    if is_held_by_gate(status) {
        return Timers { pods: None, volumes: None, node_down };
    }
    Timers {
        pods: false_since(status, DRAINED),
        volumes: false_since(status, VOLUMES_DETACHED),
        node_down,
    }
}

/// Whether the gate kept the latest round from draining.
fn is_held_by_gate(status: &VmStatus) -> bool {
    let reasons = [ControllerReason::TooManyUnhealthy, ControllerReason::NodeUnreadable];
    let drained = status.condition(DRAINED);
    drained.is_some_and(|drained| reasons.into_iter().any(|reason| drained.reason == reason))
}

/// Since when the Node had been down when the Machine was deleted, not counting an outage.
fn down_before_deletion(status: &VmStatus, pool: Option<&MachinePool>) -> Option<Timestamp> {
    let failure = status.core.last_failure.as_ref()?;
    let since = (failure.operation == Operation::HealthCheck).then_some(failure.first_seen)?;
    match pool {
        Some(pool) => Some(since.max(pool.status.as_ref()?.core.repair_allowed_since()?)),
        None => Some(since),
    }
}

fn false_since(status: &VmStatus, kind: &str) -> Option<Timestamp> {
    let condition = status.condition(kind)?;
    (condition.status == ConditionStatus::False).then_some(condition.last_transition_time)
}

fn show(record: &mut Record<'_, Machine>, round: &Round) {
    let was_shown = record.status.condition(DRAINED).is_some();
    let is_held = round.verdict.is_err() && !round.has_drained;
    let starts_anew = is_held_by_gate(&record.status) && !is_held;
    let conditions = &mut record.status.core.conditions;
    if starts_anew {
        // The timers run from these conditions' times of transition.
        conditions.retain(|it| it.kind != DRAINED && it.kind != VOLUMES_DETACHED);
    }
    match round.timers.node_down {
        Some(since) => {
            let (reason, message) = (ControllerReason::NodeNotReady, "the Node is not Ready");
            Condition::new(NODE_ALIVE, false, reason, message, Moment::at(since))
                .set_in(conditions);
        }
        None => conditions.retain(|condition| condition.kind != NODE_ALIVE),
    }

    let goes = round.verdict.is_ok();
    match &round.verdict {
        Err(wait) if is_held => {
            record.set_condition(DRAINED, false, wait.reason, &wait.message);
        }
        _ if round.has_drained || was_shown => {
            PODS.show(record, round.pods.as_ref(), goes);
        }
        _ => {}
    }
    let waited_for_volumes = record.status.condition(VOLUMES_DETACHED).is_some();
    if round.volumes.is_some() || (waited_for_volumes && round.pods.is_none() && goes) {
        VOLUMES.show(record, round.volumes.as_ref(), goes);
    }
}

impl Stage {
    /// `goes` says whether the VM ends now, in spite of any obstacle.
    fn show(&self, record: &mut Record<'_, Machine>, obstacle: Option<&Obstacle>, goes: bool) {
        let Some(Obstacle { wait, timed_out }) = obstacle else {
            return record.set_condition(self.condition, true, self.done, self.done_message);
        };
        let (reason, why) = if *timed_out {
            (self.timed_out, "its time limit has passed")
        } else if !goes {
            return record.set_condition(self.condition, false, wait.reason, &wait.message);
        } else if record.owner.is_marked(FORCE_ANNOTATION) {
            (ControllerReason::DrainSkipped, "the deletion is forced")
        } else {
            (ControllerReason::DrainSkipped, "the Node is dead")
        };
        if record.status.condition(self.condition).is_none_or(|shown| shown.reason != reason) {
            let note = format!("The drain waits no longer, since {why}: {}", wait.message);
            record.announce(Event::warning(reason, "Delete", note));
        }
        record.set_condition(self.condition, false, reason, &wait.message);
    }
}
