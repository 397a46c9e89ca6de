//! The state that the rules work on while they take one observation.

use std::time::Duration;

use super::{Event, LastOperation, MachineStatus, Moment, Operation, OperationState, Rules};

/// A [`Step`](super::Step) that is being built.
pub(super) struct Update<'a> {
    pub rules: &'a Rules,
    pub moment: Moment,
    pub status: MachineStatus,
    pub events: Vec<Event>,
    pub retry_after: Option<Duration>,
    pub uncounted: u32,
}

impl Update<'_> {
    pub fn set_operation(
        &mut self,
        operation: Operation,
        state: OperationState,
        error_code: Option<String>,
        description: &str,
    ) {
        let (description, last_update_time) = (description.to_owned(), self.moment.now);
        let new = LastOperation { operation, state, error_code, description, last_update_time };
        let same = |old: &LastOperation| new == LastOperation { last_update_time, ..old.clone() };
        if !self.status.last_operation.as_ref().is_some_and(same) {
            self.status.last_operation = Some(new);
        }
    }
}
