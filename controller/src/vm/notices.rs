//! What AWS has announced of a VM, as a status shows it.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vmdriver::{Error, Reason, v1};

use crate::runtime::{clock::between, events::Event};

/// An end that is this near leaves no time to replace the machine within a rollout's limits.
pub const IMMINENT: Duration = Duration::from_mins(30);

/// Something that AWS has announced or noticed about the VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmNotice {
    /// `SpotInterruptionAnnounced`, `RetirementScheduled`, `MaintenanceScheduled` or
    /// `StatusCheckFailed`.
    pub reason: String,
    /// What AWS says.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remedy: String,
    /// The earliest that AWS will act, if it has named a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// Whether the VM will be stopped or ended.
    #[serde(default)]
    pub ends_vm: bool,
}

/// How soon the work of a VM that AWS will end has to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Now,
    Later,
}

impl VmNotice {
    /// How soon the VM's work must move, or `None` if the notice does not end the VM.
    pub fn urgency(&self, now: Timestamp) -> Option<Urgency> {
        let is_distant = self.not_before.is_some_and(|time| between(now, time) > IMMINENT)
            && self.reason != Reason::SpotInterruptionAnnounced.as_str();
        self.ends_vm.then_some(if is_distant { Urgency::Later } else { Urgency::Now })
    }

    /// The message, with the time that AWS has named.
    pub fn describe(&self) -> String {
        match self.not_before {
            Some(time) => format!("{} (not before {time})", self.message),
            None => self.message.clone(),
        }
    }

    pub(super) fn event(&self) -> Event {
        Event::warning(&self.reason, "HealthCheck", format!("{}. {}", self.describe(), self.remedy))
    }
}

impl From<v1::Notice> for VmNotice {
    fn from(notice: v1::Notice) -> Self {
        let cause = Error::from(notice.cause.unwrap_or_default());
        Self {
            reason: cause.reason().to_owned(),
            message: cause.message().to_owned(),
            remedy: cause.remedy().to_owned(),
            not_before: notice.not_before.and_then(|it| Timestamp::from_second(it.seconds).ok()),
            ends_vm: notice.ends_vm,
        }
    }
}
