//! The `Ready` condition, as Cluster API reads it.
//!
//! Cluster API copies it to the Machine. To the MachineDeployment and the Cluster it passes on only the
//! message, once for all machines that have the same one. So a failure's message begins with its code
//! and reason, and has nothing in it that differs between machines.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use vmdriver::{
    ControllerReason, Error,
    status::{Condition, ConditionStatus, Failure, Moment, Operation, VmState},
    v1::ErrorCode,
};

use crate::vm::{lifecycle::VmStatus, notices::Urgency};

/// A provider id, or the id of something that EC2 makes for each VM. Its first group is the prefix.
static OWN_ID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:aws:///[a-z0-9-]*/)?(?-u:\b)(i|vol|eni|sir)-[0-9a-z]{8,17}(?-u:\b)")
        .expect("it is valid")
});
/// As much text as could be one object's name.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[a-zA-Z0-9]+(?:[-.]+[a-zA-Z0-9]+)*").expect("it is valid"));

/// Replaces the status rules' `Ready`. That one waits for the Node, but here Cluster API does so
/// until the Node is overdue.
pub fn set(vm: &mut VmStatus, stored: &VmStatus, name: &str, moment: Moment) {
    let (status, reason, message) = verdict(vm, moment);
    let message = without_own_names(&message, name);
    let mut ready =
        Condition { status, ..Condition::new("Ready", false, &reason, message, moment) };
    // A health check counts from this time, and the rules have moved it with their own verdict.
    if let Some(before) = stored.condition("Ready").filter(|before| before.status == status) {
        ready.last_transition_time = before.last_transition_time;
    }
    let conditions = &mut vm.core.conditions;
    match conditions.iter_mut().find(|condition| condition.kind == "Ready") {
        Some(theirs) => *theirs = ready,
        None => conditions.push(ready),
    }
    vm.reason = Some(vm.core.last_failure.as_ref().map_or(reason, |it| it.reason.clone()));
}

fn verdict(vm: &VmStatus, moment: Moment) -> (ConditionStatus, String, String) {
    let core = &vm.core;
    let not_ready = |reason: &str, message| (ConditionStatus::False, reason.to_owned(), message);
    // A failed look-up says nothing about the VM. If it made machines not Ready, a health check
    // could replace a whole healthy pool over an expired key.
    let failed_look = core.last_failure.as_ref().filter(|it| it.operation == Operation::Get);
    if failed_look.is_none()
        && let Some(failure) = &core.last_failure
    {
        return not_ready(&failure.reason, describe_failure(failure));
    }
    if core.deleting {
        return not_ready(ControllerReason::Deleting.as_str(), "the VM is being ended".to_owned());
    }
    if vm.provider_id().is_none()
        && let Some(waiting) = vm.condition("Ready")
    {
        return not_ready(&waiting.reason, waiting.message.clone());
    }
    if let Some((Urgency::Now, it)) = vm.ending(moment.now) {
        let code = code_name(ErrorCode::Transient);
        return not_ready(&it.reason, describe(code, &it.reason, &it.message, &it.remedy));
    }
    if let Some(it) = &core.finding {
        return not_ready(&it.reason, describe(&it.code, &it.reason, &it.message, &it.remedy));
    }
    let (status, reason, message) = match core.vm_state {
        Some(VmState::Running) => (ConditionStatus::True, ControllerReason::VmRunning, ""),
        None if core.was_lost() => {
            (ConditionStatus::Unknown, ControllerReason::VmNotSeen, "the VM is not seen yet")
        }
        _ => (ConditionStatus::False, ControllerReason::VmStarting, "the VM is starting"),
    };
    (status, reason.to_string(), failed_look.map_or_else(|| message.to_owned(), describe_failure))
}

pub fn describe_error(error: &Error) -> String {
    describe(code_name(error.code()), error.reason(), error.message(), error.remedy())
}

fn describe_failure(failure: &Failure) -> String {
    describe(&failure.code, &failure.reason, &failure.message, &failure.remedy)
}

fn describe(code: &str, reason: &str, message: &str, remedy: &str) -> String {
    format!("{code} {reason}: {}. {remedy}", message.trim_end_matches('.')).trim_end().to_owned()
}

fn code_name(code: ErrorCode) -> &'static str {
    code.as_str_name().trim_start_matches("ERROR_CODE_")
}

/// Removes the machine's name and its ids from `message`. `lastFailure` and the events keep them.
fn without_own_names(message: &str, name: &str) -> String {
    let unless_name =
        |word: &Captures<'_>| if &word[0] == name { "<machine>" } else { &word[0] }.to_owned();
    OWN_ID.replace_all(&WORD.replace_all(message, unless_name), "${1}-*").into_owned()
}
