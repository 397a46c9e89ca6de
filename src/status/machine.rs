//! What each observation does to a machine's status.

use jiff::{SignedDuration, Timestamp};

use super::{
    Condition, CreateRecord, Failure, MachineStatus, Moment, NodeReport, Observation, Operation,
    OperationState::{Processing, Successful},
    Rules, Step, VmState,
    finding::with_finding,
    node,
    types::UNKNOWN_SPEC,
    update::Update,
};
use crate::{
    ControllerReason::{
        Creating, Deleting, NodeNotFound, NodeNotReady, NodeReady, NodeStartupTimeout,
        WaitingForNode,
    },
    Error, Reason,
    v1::{self, Vm},
};

/// Two are enough to tell whether a create with another spec may have launched the machine's VM.
const SPECS_KEPT: usize = 2;

impl Rules {
    /// What follows for a machine with the status `previous` from one observation.
    pub fn machine(&self, previous: &MachineStatus, seen: Observation<'_>, moment: Moment) -> Step {
        let mut update = Update {
            rules: self,
            moment: moment.in_whole_seconds(),
            status: previous.clone(),
            events: Vec::new(),
            retry_after: None,
            uncounted: moment.uncounted,
        };
        match seen {
            Observation::CreateStarted { spec } => update.create_started(spec),
            Observation::Created(vm) => update.created(vm),
            Observation::Vm(vm) => update.vm_seen(vm),
            Observation::Node { name, ready, startup_timeout } => {
                let node = name.map(|name| NodeReport { name, ready, ..NodeReport::default() });
                update.node_seen(node, startup_timeout);
            }
            Observation::NodeReported { node, startup_timeout } => {
                update.node_seen(node, startup_timeout);
                update.judge_joined_node(node);
            }
            Observation::StatusLost => update.status_lost(),
            Observation::Recalled { provider_id, provisioned_at } => {
                update.recalled(provider_id, provisioned_at);
            }
            Observation::Diagnosed { finding } => update.diagnosed(finding),
            Observation::VmToDelete(vm) => update.vm_to_delete(vm),
            Observation::DeleteStarted => update.delete_started(),
            Observation::Deleted { gone } => update.deleted(gone),
            Observation::Failed { operation, error } => update.call_failed(operation, error),
            Observation::NotSent { operation, error } => {
                update.keep_pending_create();
                update.call_failed(operation, error);
            }
        }
        update.readiness().set_in(&mut update.status.conditions);
        let Update { status, events, retry_after, uncounted, .. } = update;
        Step { status, events, retry_after, uncounted }
    }
}

impl Update<'_> {
    fn create_started(&mut self, spec: &str) {
        // One that is still pending was cut short by a crash, and may have launched.
        self.keep_pending_create();
        // A create that carries a provider id launches nothing.
        if self.status.provider_id.is_none() {
            // The driver tells creates apart by their start, so each must start after the last.
            let last = self.status.latest_create();
            let earliest = last.and_then(|it| it.checked_add(SignedDuration::from_secs(1)).ok());
            let started_at = earliest.map_or(self.moment.now, |it| it.max(self.moment.now));
            self.status.pending_create = Some(CreateRecord { spec: spec.to_owned(), started_at });
        }
        if self.status.last_failure.is_none() {
            self.set_operation(Operation::Create, Processing, None, "Creating the VM");
        }
    }

    fn keep_pending_create(&mut self) {
        if let Some(record) = self.status.pending_create.take() {
            self.status.creates.retain(|older| older.spec != record.spec);
            self.status.creates.insert(0, record);
            self.status.creates.truncate(SPECS_KEPT);
        }
    }

    fn status_lost(&mut self) {
        let record = CreateRecord { spec: UNKNOWN_SPEC.to_owned(), started_at: self.moment.now };
        self.keep_pending_create();
        self.status.pending_create = Some(record);
        self.keep_pending_create();
    }

    fn recalled(&mut self, provider_id: &str, provisioned_at: Timestamp) {
        if self.status.provider_id.is_some() || provider_id.is_empty() {
            return;
        }
        self.created(&Vm { provider_id: provider_id.to_owned(), ..Vm::default() });
        if !self.status.was_lost() {
            self.status.provisioned_at = Some(Moment::at(provisioned_at).in_whole_seconds().now);
        }
    }

    fn created(&mut self, vm: &Vm) {
        self.keep_pending_create();
        self.adopt(&vm.provider_id);
        if let Some(death) = self.status.interrupted_failure.take_if(|f| f.died_at_launch) {
            self.uncounted = 0;
            self.set_failure(death);
        }
        let outlasts = |f: &Failure| f.died_at_launch || f.operation == Operation::HealthCheck;
        if !self.status.last_failure.as_ref().is_some_and(outlasts) {
            self.succeed(Operation::Create, "Created the VM");
        }
        self.vm_seen(vm);
    }

    fn adopt(&mut self, provider_id: &str) {
        if self.status.provider_id.is_none() && !provider_id.is_empty() {
            self.status.provider_id = Some(provider_id.to_owned());
            self.status.provisioned_at = Some(self.moment.now);
        }
    }

    fn call_failed(&mut self, operation: Operation, error: &Error) {
        if operation == Operation::Create {
            if error.outcome_unknown() || error.vm().is_some() {
                self.keep_pending_create();
            }
            if let Some(vm) = error.vm() {
                self.adopt(&vm.provider_id);
            }
            self.status.pending_create = None;
        }
        if error.is(Reason::VmNotFound) {
            return match operation {
                Operation::Delete => self.deleted(true),
                _ => self.vm_vanished(error),
            };
        }
        let current = self.status.last_failure.as_ref().map(|failure| failure.operation);
        if operation == Operation::Get && current.is_some_and(|other| other != operation) {
            // A failed look-up must not hide what is known to be wrong.
            self.retry_after = Some(self.rules.max_backoff);
        } else {
            // A state reason means that the VM died while the create waited for it. After a death, a
            // lack of capacity lasts until a VM runs: EC2 may accept the next launch and end it too.
            let follows_a_death =
                self.status.last_failure.as_ref().is_some_and(|f| f.died_at_launch);
            let died = error.is_state_reason() || (error.is_capacity_error() && follows_a_death);
            self.fail(operation, error, operation == Operation::Create && died);
        }
    }

    fn vm_vanished(&mut self, error: &Error) {
        if self.status.provider_id.is_none() {
            return;
        }
        let before = self.status.vm_state.replace(VmState::Terminated);
        if self.status.deleting {
            return;
        }
        // EC2 forgets a dead VM after an hour, and the cause of its death must outlive that.
        match self.status.last_failure.clone() {
            Some(death) if before.is_some_and(VmState::is_dead) => self.fail_again(death),
            _ => self.fail(Operation::HealthCheck, error, false),
        }
    }

    fn vm_seen(&mut self, vm: &Vm) {
        if self.status.provider_id.as_ref() != Some(&vm.provider_id) {
            return;
        }
        let before = self.status.vm_state;
        // A VM that was only missed, say through another account's credentials, can turn up again.
        let current = self.status.last_failure.as_ref();
        let missed = current.is_some_and(|f| f.reason == Reason::VmNotFound.as_str());
        let is_news =
            |&state: &VmState| (missed && state != VmState::Pending) || !is_stale(before, state);
        let Some(state) = state_of(vm).filter(is_news) else { return };
        self.status.vm_state = Some(state);
        if self.status.deleting {
            return;
        }
        if self.status.last_failure.as_ref().is_some_and(|f| f.operation == Operation::Get) {
            self.succeed(Operation::Get, "Found the VM");
        }
        match state {
            VmState::Pending => {}
            VmState::Running => self.vm_runs(),
            _ => self.vm_down(vm, state, before),
        }
    }

    fn vm_runs(&mut self) {
        let Some(failure) = &self.status.last_failure else { return };
        if failure.died_at_launch {
            self.succeed(Operation::Create, "Created the VM");
        } else if self.status.needs_replacement() && failure.reason != NodeStartupTimeout {
            self.succeed(Operation::HealthCheck, "The VM runs again");
        }
    }

    fn vm_down(&mut self, vm: &Vm, state: VmState, before: Option<VmState>) {
        let cause = match vm.failure.clone() {
            Some(failure) => Error::from(failure),
            None if state.is_dead() => Error::new(Reason::VmTerminated, "the VM was terminated"),
            None => Error::new(Reason::VmStopped, "the VM was stopped"),
        };
        let never_ran = matches!(before, None | Some(VmState::Pending))
            && self.status.joined_at.is_none()
            && !self.status.was_lost();
        if state.is_dead() && never_ran && !cause.is(Reason::VmTerminated) {
            // A new machine would die the same way, so this one goes back to having no VM.
            let status = &mut self.status;
            (status.provider_id, status.provisioned_at, status.finding) = (None, None, None);
            (status.vm_state, status.node_name, status.node_message) = (None, None, None);
            self.fail(Operation::Create, &cause, true);
        } else {
            self.fail(Operation::HealthCheck, &cause, false);
        }
    }

    fn delete_started(&mut self) {
        self.keep_pending_create();
        if !self.status.deleting && self.status.last_failure.is_none() {
            self.set_operation(Operation::Delete, Processing, None, "Deleting the machine");
        }
        self.status.deleting = true;
    }

    fn vm_to_delete(&mut self, vm: &Vm) {
        let is_ours = self.status.provider_id.as_ref() == Some(&vm.provider_id);
        if is_ours && state_of(vm).is_some_and(|state| !state.is_dead()) {
            self.status.vm_state.take_if(|state| *state == VmState::Terminated);
        }
        self.vm_seen(vm);
    }

    fn deleted(&mut self, gone: bool) {
        self.status.deleting = true;
        self.clear_failure(Operation::Delete);
        let (state, vm_state, description) = if gone {
            (Successful, VmState::Terminated, "Deleted the VM")
        } else {
            (Processing, VmState::Terminating, "Waiting for the VM to terminate")
        };
        self.status.vm_state = self.status.provider_id.as_ref().map(|_| vm_state);
        self.set_operation(Operation::Delete, state, None, description);
    }

    fn readiness(&self) -> Condition {
        let status = &self.status;
        let failure = status.last_failure.as_ref().filter(|f| f.operation != Operation::Get);
        let finding = status.finding.as_ref();
        let not_ready = with_finding(&node::not_ready(status.node_message.as_deref()), finding);
        let waiting = with_finding("no Node has joined yet", finding);
        let (ready, reason, message) = match failure {
            Some(failure) => (false, failure.reason.as_str(), failure.message.as_str()),
            None if status.deleting => (false, Deleting.as_str(), "the machine is being deleted"),
            None if status.provider_id.is_none() => {
                (false, Creating.as_str(), "there is no VM yet")
            }
            None if status.node_ready => (true, NodeReady.as_str(), "the Node is Ready"),
            None if status.node_name.is_some() => {
                (false, NodeNotReady.as_str(), not_ready.as_str())
            }
            None if status.joined_at.is_some() => (false, NodeNotFound.as_str(), node::DELETED),
            None => (false, WaitingForNode.as_str(), waiting.as_str()),
        };
        Condition::new("Ready", ready, reason, message, self.moment)
    }
}

fn state_of(vm: &Vm) -> Option<VmState> {
    Some(match vm.state() {
        v1::VmState::Unspecified => return None,
        v1::VmState::Pending => VmState::Pending,
        v1::VmState::Running => VmState::Running,
        v1::VmState::Stopping => VmState::Stopping,
        v1::VmState::Stopped => VmState::Stopped,
        v1::VmState::Terminating => VmState::Terminating,
        v1::VmState::Terminated => VmState::Terminated,
    })
}

/// EC2 is eventually consistent, so a later look can show an earlier state. Only a VM's first
/// start shows as Pending, which is how a death at launch is told from any other.
fn is_stale(before: Option<VmState>, seen: VmState) -> bool {
    match before {
        None | Some(VmState::Pending) => false,
        Some(VmState::Terminated) => seen != VmState::Terminated,
        Some(VmState::Terminating) => !seen.is_dead(),
        Some(_) => seen == VmState::Pending,
    }
}
