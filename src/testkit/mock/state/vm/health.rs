//! What AWS has noticed about a VM, or has announced for it: failed status checks and scheduled events.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::testkit::mock::StatusCheck;

const MAX_EVENTS: usize = 20;

/// Each code of a scheduled event, with its description and whether the event stops the VM.
const EVENTS: &[(&str, &str, bool)] = &[
    ("instance-retirement", "The instance is running on degraded hardware", true),
    ("instance-stop", "The instance is running on degraded hardware", true),
    ("instance-reboot", "The instance is scheduled for a reboot", false),
    ("system-reboot", "scheduled reboot", false),
    ("system-maintenance", "The instance is scheduled for maintenance", false),
];

#[derive(Default)]
pub(crate) struct Health {
    /// The checks that fail, and since when.
    pub impaired: BTreeMap<StatusCheck, Timestamp>,
    pub events: Vec<Event>,
}

pub(crate) struct Event {
    pub code: &'static str,
    description: &'static str,
    stops_vm: bool,
    pub not_before: Timestamp,
    canceled: bool,
}

impl Health {
    /// Adds an event, and says whether it will stop the VM.
    pub fn schedule(&mut self, code: &str, not_before: Timestamp) -> Result<bool, String> {
        let Some(&(code, description, stops_vm)) = EVENTS.iter().find(|it| it.0 == code) else {
            let codes: Vec<_> = EVENTS.iter().map(|it| it.0).collect();
            return Err(format!("the event's code must be one of {}", codes.join(", ")));
        };
        if self.events.len() == MAX_EVENTS {
            return Err(format!("a VM can have at most {MAX_EVENTS} events"));
        }
        self.events.push(Event { code, description, stops_vm, not_before, canceled: false });
        Ok(stops_vm)
    }

    pub fn cancel_events(&mut self, now: Timestamp) {
        self.events.iter_mut().filter(|it| now < it.not_before).for_each(|it| it.canceled = true);
    }
}

impl Event {
    /// API model, InstanceStatusEvent: an event that is over stays listed for up to a week, and only
    /// its description tells.
    pub fn description(&self, now: Timestamp) -> String {
        let mark = match (self.canceled, self.not_before <= now) {
            (true, _) => "[Canceled] ",
            (false, true) => "[Completed] ",
            (false, false) => "",
        };
        format!("{mark}{}", self.description)
    }

    /// API model: the latest time for its end. A stop has none.
    pub fn not_after(&self) -> Option<Timestamp> {
        let window = jiff::SignedDuration::from_hours(2);
        if self.stops_vm { None } else { self.not_before.checked_add(window).ok() }
    }
}
