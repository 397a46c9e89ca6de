//! Conditions, as `metav1.Condition` has them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Moment;

/// One aspect of an object's state, in the form of `metav1.Condition`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as `Ready`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, in CamelCase.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Timestamp,
    /// The generation of the spec that this was worked out from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum ConditionStatus {
    /// It holds.
    True,
    /// It does not.
    False,
    /// Nobody can tell.
    Unknown,
}

impl Condition {
    /// A condition as it stands at `moment`.
    pub fn new(
        kind: &str,
        holds: bool,
        reason: impl AsRef<str>,
        message: impl Into<String>,
        moment: Moment,
    ) -> Self {
        Self {
            kind: kind.to_owned(),
            status: if holds { ConditionStatus::True } else { ConditionStatus::False },
            reason: reason.as_ref().to_owned(),
            message: message.into(),
            last_transition_time: moment.in_whole_seconds().now,
            observed_generation: (moment.generation != 0).then_some(moment.generation),
        }
    }

    /// Replaces the condition of this type, or adds it. Its transition time moves only if its
    /// status does, and other writers' conditions stay as they are.
    pub fn set_in(mut self, conditions: &mut Vec<Self>) {
        let Some(old) = conditions.iter_mut().find(|old| old.kind == self.kind) else {
            return conditions.push(self);
        };
        if old.status == self.status {
            self.last_transition_time = old.last_transition_time;
        }
        *old = self;
    }
}
