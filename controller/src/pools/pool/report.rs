//! A pool's status, and the events that its changes raise.

use kube::ResourceExt;
use vmdriver::{
    ControllerReason, Reason,
    status::{Condition, ConditionStatus, Operation, PoolStatus},
    v1::ErrorCode,
};

use super::view::View;
use crate::{
    pools::api::{
        BLOCKED, MachinePoolStatus, NOTICES_WATCHED, POOL_LABEL, REPAIR_ALLOWED,
        UPDATE_IMAGE_ANNOTATION, drain_wait,
    },
    runtime::{api_server::is_deleting, events::Event},
    vm::lifecycle::{Images, VmOwner, ZoneFailure},
};

/// A condition that is there only while it is False.
const CREDENTIALS_MOVED: &str = "CredentialsMoved";
/// A condition that is there only while it is False.
const JOIN_TOKEN_READY: &str = "JoinTokenReady";
/// A condition that is there only for a template that looks its image up.
const IMAGE_UP_TO_DATE: &str = "ImageUpToDate";
/// A condition that is there only while it is True.
const AVOIDING_ZONES: &str = "AvoidingZones";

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
    events.extend(show_join_token(view, &mut core.conditions));
    events.extend(show_images(view, &mut core.conditions));
    events.extend(show_avoided_zones(view, &mut core.conditions));
    events.extend(show_blocked(view, &mut core));
    // A fixed order, so that a status with the same conditions is not written again.
    core.conditions.sort_by(|a, b| a.kind.cmp(&b.kind));

    let failures = view.machines.iter().filter_map(|machine| machine.core()?.last_failure.as_ref());
    let unknown = failures.filter(|failure| failure.operation == Operation::Get).count();
    let paused = view.pool.spec.paused && !is_deleting(&view.pool);
    let set_aside = view.plan.set_aside.iter().map(|&index| view.machines[index].name_any());
    let status = MachinePoolStatus {
        reason: Some(reason(view, &core).to_owned()),
        core,
        desired_replicas: if paused {
            previous.desired_replicas
        } else {
            Some(view.pool.desired())
        },
        selector: Some(format!("{POOL_LABEL}={}", view.pool.name_any())),
        unknown_replicas: Some(unknown.try_into().unwrap_or(u32::MAX)),
        set_aside_machines: set_aside.collect(),
        next_replacement_time: view.plan.next_replacement,
        awaits_machines_until: view.awaits_machines_until,
        backoff: view.plan.backoff,
        retried_at: view.retry.retried_at,
        user_data_digest: view.retry.user_data_digest.clone(),
        images: view.images.clone(),
        join_tokens: previous.join_tokens.clone(),
    };
    events.extend(image_update(&previous, &status));
    events.extend(scaling(&previous, &status));
    events.extend(transitions(&previous.core, &status.core));
    (status, events)
}

/// The pool in one word. This adds what the status rules do not know of to their answer.
fn reason<'a>(view: &'a View, status: &'a PoolStatus) -> &'a str {
    use ControllerReason::{
        AllMachinesReady, AwaitingRestore, MachinesMissing, Paused, RollingOut, ScalingDown,
        TooManyUnhealthy,
    };

    let reason = status.reason();
    // A call that fails is often what blocks the pool, and then says more.
    let is_failed_call = status
        .failed_machines
        .iter()
        .any(|machine| machine.reason == reason && machine.operation != Operation::HealthCheck);
    if let Some(blocked) = status.conditions.iter().find(|condition| condition.kind == BLOCKED)
        && !(is_failed_call || reason == TooManyUnhealthy || reason == Paused)
    {
        return &blocked.reason;
    }

    let look_up_failure = match &view.newest {
        Some(newest) if view.awaits_images() => newest.images.as_ref().err(),
        _ => None,
    };
    let shows_no_problem = reason == AllMachinesReady
        || reason == RollingOut
        || (reason == MachinesMissing && view.awaits_images());
    let failure = view.template_failure().or(look_up_failure).or(view.join_token_failure.as_ref());
    if shows_no_problem && let Some(error) = failure {
        return error.reason();
    }
    if reason == MachinesMissing && view.awaits_machines_until.is_some() {
        return AwaitingRestore.as_str();
    }
    if reason != AllMachinesReady {
        return reason;
    }
    match view.machines.iter().find_map(|it| it.vm_status()?.ending(view.moment.now)) {
        Some((_, notice)) => &notice.reason,
        None if view.machines.len() > view.pool.desired() as usize => ScalingDown.as_str(),
        None => reason,
    }
}

/// Shows the first thing that keeps the pool from ending a VM, or from launching one.
fn show_blocked(view: &View, status: &mut PoolStatus) -> Option<Event> {
    use ControllerReason::{Draining, TooManyUnhealthy, TooManyVms, WaitingForVolumes};

    let drains = view.machines.iter().filter_map(|machine| {
        let wait = drain_wait(machine.vm_status()?)?;
        Some((machine, wait.reason.as_str(), &wait.message))
    });
    let kept = view.plan.kept.iter();
    let kept =
        kept.map(|(index, wait)| (&view.machines[*index], wait.reason.as_str(), &wait.message));
    let shows_outage = status.repair_allowed_since().is_none();
    let blocked = drains.chain(kept).find(|&(_, reason, _)| {
        let is_progress = reason == Draining || reason == WaitingForVolumes;
        let is_shown_already = shows_outage && reason == TooManyUnhealthy;
        !is_progress && !is_shown_already
    });

    let (reason, message) = match blocked {
        Some((machine, reason, message)) => (reason, format!("{}: {message}", machine.name_any())),
        None if view.plan.at_vm_limit => {
            let message =
                "the pool has twice its size in live VMs, and adds none until one has ended";
            (TooManyVms.as_str(), message.to_owned())
        }
        None => {
            status.conditions.retain(|condition| condition.kind != BLOCKED);
            return None;
        }
    };
    let condition = Condition::new(BLOCKED, true, reason, &message, view.moment);
    set(condition, &mut status.conditions).then(|| Event::warning(reason, "Delete", message))
}

/// Just after a start nothing is known. The condition is then left alone, so that a restart repeats
/// no event.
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
    is_news.then(|| Event::warning(ControllerReason::NoticesNotWatched, "Get", message))
}

fn show_join_token(view: &View, conditions: &mut Vec<Condition>) -> Option<Event> {
    let Some(error) = &view.join_token_failure else {
        conditions.retain(|condition| condition.kind != JOIN_TOKEN_READY);
        return None;
    };
    let event = Event::of_error(error, "Create");
    let condition =
        Condition::new(JOIN_TOKEN_READY, false, error.reason(), &event.note, view.moment);
    set(condition, conditions).then_some(event)
}

fn show_avoided_zones(view: &View, conditions: &mut Vec<Condition>) -> Option<Event> {
    if view.avoided_zones.is_empty() {
        conditions.retain(|condition| condition.kind != AVOIDING_ZONES);
        return None;
    }
    let zones: Vec<_> = view.avoided_zones.iter().map(ZoneFailure::describe).collect();
    let message = format!("for now, new machines go last to {}", zones.join("; and to "));
    let reason = ControllerReason::ZoneAvoided;
    let condition = Condition::new(AVOIDING_ZONES, true, reason, &message, view.moment);
    set(condition, conditions).then(|| Event::warning(reason, "Create", message))
}

fn show_images(view: &View, conditions: &mut Vec<Condition>) -> Option<Event> {
    let Some(images) = &view.images else {
        conditions.retain(|condition| condition.kind != IMAGE_UP_TO_DATE);
        return None;
    };
    let condition = |holds, reason: &str, message: &str| {
        Condition::new(IMAGE_UP_TO_DATE, holds, reason, message, view.moment)
    };
    let newest = view.newest.as_ref()?;
    let mut gone = images.pinned.clone();
    gone.retain(|_, image| newest.gone.contains(image));
    if !gone.is_empty() {
        let message = format!(
            "the pinned image {} is gone, so no instance type of its architecture can be launched. \
             Annotate the pool with {UPDATE_IMAGE_ANNOTATION}, or change pinnedImages",
            list(&gone)
        );
        let reason = Reason::ImageNotFound.as_str();
        // The look-up itself may have failed with this reason before.
        conditions
            .retain(|it| it.kind != IMAGE_UP_TO_DATE || it.status != ConditionStatus::Unknown);
        let is_news = set(condition(false, reason, &message), conditions);
        return is_news.then(|| Event::warning(reason, "Get", message));
    }
    match &newest.images {
        // A transient failure is not shown, since the pool can go on with the images that it has pinned.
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
            let message = format!("the pool has pinned {}", list(&images.pinned));
            set(condition(true, ControllerReason::NewestImage.as_str(), &message), conditions);
            None
        }
        Ok(_) => {
            let (newer, pinned) = (list(&images.newer), list(&images.pinned));
            let message = format!("the look-up now finds {newer}; the pool has pinned {pinned}");
            let reason = ControllerReason::NewerImageExists;
            let is_news = set(condition(false, reason.as_str(), &message), conditions);
            is_news.then(|| Event::normal(reason, "Get", message))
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
    is_news.then(|| {
        Event::normal(ControllerReason::ImagePinned, "Create", format!("Pinned {}", list(pinned)))
    })
}

/// As in `ami-1 (arm64), ami-2 (x86_64)`.
fn list(images: &Images) -> String {
    let named = images.iter().map(|(architecture, image)| format!("{image} ({architecture})"));
    Vec::from_iter(named).join(", ")
}

fn scaling(previous: &MachinePoolStatus, status: &MachinePoolStatus) -> Option<Event> {
    let (from, to) =
        (previous.desired_replicas.unwrap_or(status.core.replicas), status.desired_replicas?);
    let (reason, action) = if to > from {
        (ControllerReason::ScalingUp, "Create")
    } else {
        (ControllerReason::ScalingDown, "Delete")
    };
    (from != to)
        .then(|| Event::normal(reason, action, format!("Scaling from {from} to {to} machines")))
}

/// One event for each condition whose status has changed.
fn transitions(previous: &PoolStatus, status: &PoolStatus) -> Vec<Event> {
    let turned = |condition: &Condition| {
        let before = previous.conditions.iter().find(|before| before.kind == condition.kind);
        let held = before.map(|before| before.status == ConditionStatus::True);
        let note = condition.message.clone();
        match (condition.kind.as_str(), held, condition.status == ConditionStatus::True) {
            ("RollingOut", None | Some(false), true) => {
                Some(Event::normal(ControllerReason::RolloutStarted, "Create", note))
            }
            ("RollingOut", Some(true), false) => {
                Some(Event::normal(ControllerReason::RolloutFinished, "Delete", note))
            }
            (REPAIR_ALLOWED, Some(false), true) => {
                Some(Event::normal(ControllerReason::RepairResumed, "HealthCheck", note))
            }
            (REPAIR_ALLOWED, None | Some(true), false) => {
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
