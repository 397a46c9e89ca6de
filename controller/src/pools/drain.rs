//! Empties a VM's Nodes before the VM ends: first their pods, then their volumes, each within a
//! time limit and shown in a condition of its own.

mod obstacle;

use std::{sync::Arc, time::Duration};

use vmdriver::status::{Condition, ConditionStatus, VmState};

use super::nodes::Node;
use crate::{
    runtime::events::Event,
    vm::lifecycle::{Record, Timer, VmOwner, VmStatus},
};
pub use obstacle::{Obstacle, attached_volumes, evict_pods};

const POLL: Duration = Duration::from_secs(3);

/// How long each stage may take before the VM ends all the same. `None` is for ever.
#[derive(Clone, Copy, Debug)]
pub struct DrainLimits {
    pub pods: Option<Duration>,
    pub volumes: Option<Duration>,
}

struct Stage {
    /// The condition's type, and its reason once the stage is done.
    condition: &'static str,
    done: &'static str,
    timed_out: &'static str,
    activity: &'static str,
}

const PODS: Stage = Stage {
    condition: "Drained",
    done: "no pod is left to evict",
    timed_out: "DrainTimedOut",
    activity: "a drain",
};
const VOLUMES: Stage = Stage {
    condition: "VolumesDetached",
    done: "no volume is attached",
    timed_out: "VolumeDetachTimedOut",
    activity: "a wait for volumes",
};

/// The condition of the stage that the drain is waiting at, if it is waiting.
pub fn waiting_stage(status: &VmStatus) -> Option<&Condition> {
    [PODS, VOLUMES].iter().find_map(|stage| {
        let condition = status.condition(stage.condition)?;
        (condition.status != ConditionStatus::True && condition.reason != stage.timed_out)
            .then_some(condition)
    })
}

/// Takes the drain one step on, without saving, and returns whether the VM may end now.
///
/// Call it before each attempt to end the VM. While attempts fail, a kubelet can register anew, and
/// its Node then takes pods again.
pub async fn drain<K: VmOwner>(
    record: &mut Record<'_, K>,
    nodes: &[Arc<Node>],
    limits: DrainLimits,
) -> bool {
    let timed_out = |stage: &&Stage| {
        record.status.condition(stage.condition).is_some_and(|it| it.reason == stage.timed_out)
    };
    if [PODS, VOLUMES].iter().any(|stage| timed_out(&stage)) {
        return true;
    }
    let state = record.status.core.vm_state;
    let nodes: Vec<_> = nodes.iter().filter(|node| may_run_pods(node, state)).cloned().collect();
    if nodes.is_empty() && record.status.condition(PODS.condition).is_none() {
        return true;
    }
    // A round's own status write must not start the next round, but a detached volume should.
    let volumes = attached_volumes(&nodes);
    let inputs = volumes.is_some().to_string();
    if !record.is_due(Timer::Drain, &inputs) {
        return false;
    }

    let pods = evict_pods(&record.services.server, &nodes).await;
    // Pods that outstay the limit keep their volumes, so there is no use in waiting for those.
    let awaits_volumes = pods.is_none()
        && (volumes.is_some() || record.status.condition(VOLUMES.condition).is_some());
    let over = PODS.show(record, pods, limits.pods)
        && (!awaits_volumes || VOLUMES.show(record, volumes, limits.volumes));
    if !over {
        record.postpone(Timer::Drain, inputs, Some(POLL));
    }
    over
}

fn may_run_pods(node: &Node, state: Option<VmState>) -> bool {
    match state {
        None | Some(VmState::Pending | VmState::Running) => true,
        // Someone may have started it since it was last seen.
        Some(VmState::Stopping | VmState::Stopped) => node.is_ready(),
        Some(VmState::Terminating | VmState::Terminated) => false,
    }
}

impl Stage {
    /// Sets the stage's condition, and returns whether the stage is over.
    fn show<K: VmOwner>(
        &self,
        record: &mut Record<'_, K>,
        obstacle: Option<Obstacle>,
        limit: Option<Duration>,
    ) -> bool {
        let Some(Obstacle { reason, message }) = obstacle else {
            record.set_condition(self.condition, true, self.condition, self.done);
            return true;
        };
        // From the first round, not from the deletion: the controller may have been down since.
        let so_far = record
            .status
            .condition(self.condition)
            .filter(|it| it.status == ConditionStatus::False);
        let lasted = so_far.map(|it| record.services.server.clock.since(it.last_transition_time));
        let Some(limit) = limit.filter(|&limit| lasted.unwrap_or_default() >= limit) else {
            record.set_condition(self.condition, false, reason, &message);
            return false;
        };
        record.set_condition(self.condition, false, self.timed_out, &message);
        let note =
            format!("Deleting the VM after {} of {}s: {message}", self.activity, limit.as_secs());
        record.announce(Event::warning(self.timed_out, "Delete", note));
        true
    }
}
