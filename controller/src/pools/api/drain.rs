//! A drain's limits, and the conditions in which a Machine shows its progress.

use std::time::Duration;

use vmdriver::{
    ControllerReason::{DrainSkipped, DrainTimedOut, VolumeDetachTimedOut},
    status::{Condition, ConditionStatus},
};

use crate::vm::lifecycle::VmStatus;

pub const DRAINED: &str = "Drained";
pub const VOLUMES_DETACHED: &str = "VolumesDetached";
pub(super) const VOLUME_DETACH_TIMEOUT: Duration = Duration::from_mins(2);
pub(super) const NODE_UNHEALTHY_TIMEOUT: Duration = Duration::from_mins(10);

/// How long a drain waits before the VM ends all the same. `None` is for ever.
#[derive(Clone, Copy, Debug)]
pub struct DrainLimits {
    pub pods: Option<Duration>,
    pub volumes: Option<Duration>,
    /// A Node that has been down this long is dead, and is not waited for.
    pub node_down: Duration,
}

impl Default for DrainLimits {
    fn default() -> Self {
        Self { pods: None, volumes: Some(VOLUME_DETACH_TIMEOUT), node_down: NODE_UNHEALTHY_TIMEOUT }
    }
}

/// The condition that says what the drain is waiting for, if it is waiting.
pub fn drain_wait(status: &VmStatus) -> Option<&Condition> {
    let conditions = [DRAINED, VOLUMES_DETACHED].map(|kind| status.condition(kind));
    conditions.into_iter().flatten().find(|condition| {
        let given_up = [DrainTimedOut, VolumeDetachTimedOut, DrainSkipped];
        condition.status != ConditionStatus::True
            && !given_up.into_iter().any(|reason| condition.reason == reason)
    })
}
