//! A pool's status, and the events that its changes raise.

use vmdriver::{
    status::{Condition, ConditionStatus, Operation, PoolStatus},
    v1::ErrorCode,
};

use super::view::View;
use crate::{
    pools::api::{MachinePoolStatus, NOTICES_WATCHED},
    runtime::{api_server::is_deleting, events::Event},
    vm::lifecycle::{Images, VmOwner},
};

/// There only while it is False.
const CREDENTIALS_MOVED: &str = "CredentialsMoved";
/// There for a template that looks its image up.
const IMAGE_UP_TO_DATE: &str = "ImageUpToDate";

pub fn report(view: &View) -> (MachinePoolStatus, Vec<Event>) {
    let previous = view.pool.status.clone().unwrap_or_default();
    let mut core = view.summary.clone();
    match view.template_failure() {
        Some(error) => {
            let message = format!(
                "machines keep their credentials, since the template's fail: {}",
                error.message()
            );
            Condition::new(CREDENTIALS_MOVED, false, error.reason(), message, view.moment)
                .set_in(&mut core.conditions);
        }
        None => core.conditions.retain(|condition| condition.kind != CREDENTIALS_MOVED),
    }
    let mut events = Vec::from_iter(show_notice_watch(view, &mut core.conditions));
    events.extend(show_images(view, &mut core.conditions));

    let look_up_failure = view.newest.as_ref().and_then(|newest| newest.images.as_ref().err());
    let failure = view.template_failure().or(look_up_failure.filter(|_| view.awaits_images()));
    let ending = view.machines.iter().find_map(|it| it.vm_status()?.ending(view.moment.now));
    let reason = match (core.reason(), failure) {
        ("MachinesMissing", Some(error)) if view.awaits_images() => error.reason(),
        ("AllMachinesReady" | "RollingOut", Some(error)) => error.reason(),
        ("AllMachinesReady", None) => match ending {
            Some((_, notice)) => notice.reason.as_str(),
            None if view.machines.len() > view.pool.desired() as usize => "ScalingDown",
            None => "AllMachinesReady",
        },
        ("MachinesMissing", _) if view.awaits_machines_until.is_some() => "AwaitingRestore",
        (reason, _) => reason,
    };
    let failures = view.machines.iter().filter_map(|machine| machine.core()?.last_failure.as_ref());
    let unknown = failures.filter(|failure| failure.operation == Operation::Get).count();
    let paused = view.pool.spec.paused && !is_deleting(&view.pool);
    let status = MachinePoolStatus {
        reason: Some(reason.to_owned()),
        core,
        desired_replicas: if paused {
            previous.desired_replicas
        } else {
            Some(view.pool.desired())
        },
        unknown_replicas: Some(unknown.try_into().unwrap_or(u32::MAX)),
        next_replacement_time: view.plan.next_replacement,
        awaits_machines_until: view.awaits_machines_until,
        backoff: view.plan.backoff,
        images: view.images.clone(),
    };
    events.extend(image_update(&previous, &status));
    events.extend(scaling(&previous, &status));
    events.extend(transitions(&previous.core, &status.core));
    (status, events)
}

/// Just after a start nothing is known, and the condition stays, so that a restart repeats no event.
fn show_notice_watch(view: &View, conditions: &mut Vec<Condition>) -> Option<Event> {
    let Err(error) = view.notice_watch.as_ref()? else {
        conditions.retain(|condition| condition.kind != NOTICES_WATCHED);
        return None;
    };
    let message = format!(
        "interruptions and retirements come with no warning: {}. {}",
        error.message().trim_end_matches('.'),
        error.remedy()
    );
    let condition = Condition::new(NOTICES_WATCHED, false, error.reason(), &message, view.moment);
    let is_news = set(condition, conditions) && error.code() != ErrorCode::Transient;
    is_news.then(|| Event::warning("NoticesNotWatched", "Get", message))
}

fn show_images(view: &View, conditions: &mut Vec<Condition>) -> Option<Event> {
    let Some(images) = &view.images else {
        conditions.retain(|condition| condition.kind != IMAGE_UP_TO_DATE);
        return None;
    };
    let condition = |holds, reason: &str, message: &str| {
        Condition::new(IMAGE_UP_TO_DATE, holds, reason, message, view.moment)
    };
    match &view.newest.as_ref()?.images {
        // The pool works on with what it has pinned, and this is soon over.
        Err(error) if error.code() == ErrorCode::Transient && !view.awaits_images() => None,
        Err(error) => {
            let event = Event::of_error(error, "Get");
            let unknown = Condition {
                status: ConditionStatus::Unknown,
                ..condition(false, error.reason(), &event.note)
            };
            (set(unknown, conditions) && error.code() != ErrorCode::Transient).then_some(event)
        }
        // The pool is paused or being restored, and the condition would be about a former look-up.
        Ok(_) if view.awaits_images() => {
            conditions.retain(|condition| condition.kind != IMAGE_UP_TO_DATE);
            None
        }
        Ok(_) if images.newer.is_empty() => {
            let message = format!("the pool keeps to {}", list(&images.pinned));
            set(condition(true, "NewestImage", &message), conditions);
            None
        }
        Ok(_) => {
            let (newer, pinned) = (list(&images.newer), list(&images.pinned));
            let message = format!("the look-up now finds {newer}; the pool keeps to {pinned}");
            let is_news = set(condition(false, "NewerImageExists", &message), conditions);
            is_news.then(|| Event::normal("NewerImageExists", "Get", message))
        }
    }
}

/// Sets the condition, and returns whether its reason is new.
fn set(condition: Condition, conditions: &mut Vec<Condition>) -> bool {
    let is_known = |it: &Condition| (&it.kind, &it.reason) == (&condition.kind, &condition.reason);
    let is_new = !conditions.iter().any(is_known);
    condition.set_in(conditions);
    is_new
}

fn image_update(previous: &MachinePoolStatus, status: &MachinePoolStatus) -> Option<Event> {
    let pinned = &status.images.as_ref()?.pinned;
    let is_news =
        !pinned.is_empty() && previous.images.as_ref().is_none_or(|it| it.pinned != *pinned);
    is_news.then(|| Event::normal("ImagePinned", "Create", format!("Keeping to {}", list(pinned))))
}

/// As in `ami-1 (arm64), ami-2 (x86_64)`.
fn list(images: &Images) -> String {
    let named = images.iter().map(|(architecture, image)| format!("{image} ({architecture})"));
    Vec::from_iter(named).join(", ")
}

fn scaling(previous: &MachinePoolStatus, status: &MachinePoolStatus) -> Option<Event> {
    let (from, to) =
        (previous.desired_replicas.unwrap_or(status.core.replicas), status.desired_replicas?);
    let (reason, action) =
        if to > from { ("ScalingUp", "Create") } else { ("ScalingDown", "Delete") };
    (from != to)
        .then(|| Event::normal(reason, action, format!("Scaling from {from} to {to} machines")))
}

/// One event for each condition that has turned.
fn transitions(previous: &PoolStatus, status: &PoolStatus) -> Vec<Event> {
    let turned = |condition: &Condition| {
        let before = previous.conditions.iter().find(|before| before.kind == condition.kind);
        let held = before.map(|before| before.status == ConditionStatus::True);
        let note = condition.message.clone();
        match (condition.kind.as_str(), held, condition.status == ConditionStatus::True) {
            ("RollingOut", None | Some(false), true) => {
                Some(Event::normal("RolloutStarted", "Create", note))
            }
            ("RollingOut", Some(true), false) => {
                Some(Event::normal("RolloutFinished", "Delete", note))
            }
            ("RepairAllowed", Some(false), true) => {
                Some(Event::normal("RepairResumed", "HealthCheck", note))
            }
            ("RepairAllowed", None | Some(true), false) => {
                Some(Event::warning(&condition.reason, "HealthCheck", note))
            }
            (CREDENTIALS_MOVED, None, false) => {
                Some(Event::warning(&condition.reason, "Get", note))
            }
            _ => None,
        }
    };
    status.conditions.iter().filter_map(turned).collect()
}
