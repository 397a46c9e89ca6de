//! Asking why a VM's Node has not joined: when it is overdue, again while no cause shows, and when its
//! time is up.

use std::{iter, time::Duration};

use vmdriver::{
    ControllerReason, Error,
    status::{Observation, VmState},
    v1,
};

use super::{
    owner::{DIAGNOSED, VmOwner},
    record::Record,
    schedule::Timer,
};
use crate::runtime::{
    clock::{after, between, in_whole_seconds},
    events::Event,
};

/// A Node is overdue after half its startup timeout, or after this if that is sooner.
const OVERDUE: Duration = Duration::from_mins(5);
/// The pause before the second diagnosis. A cause often shows soon after the first: kubeadm tries an
/// expired token for five minutes, and says nothing until it gives up.
const FIRST_PAUSE: Duration = Duration::from_mins(1);
/// The failure of a machine whose time is up waits for the answer, so this is well below a minute.
const CALL_LIMIT: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(15);
/// How long after the first or the last diagnosis fell due it is tried again, while its failure is retryable.
const RETRY_FOR: Duration = Duration::from_mins(2);

/// Asks the driver if that is due, and records the answer without saving.
///
/// Call it while the Node is not Ready, and before the Node is observed, so that a
/// `NodeStartupTimeout` names its cause from the start.
pub async fn diagnose<K: VmOwner>(record: &mut Record<'_, K>, startup_timeout: Duration) {
    let (services, core) = (record.services, &record.status.core);
    let may_still_join = matches!(core.vm_state, Some(VmState::Pending | VmState::Running))
        && core.joined_at.is_none()
        && !core.deleting;
    if !may_still_join {
        return;
    }
    let Some(launched) = core.provisioned_at else { return };

    let now = services.server.clock.now();
    let waits = waits(startup_timeout, core.finding.is_some());
    let times: Vec<_> = waits.map(|wait| in_whole_seconds(after(launched, wait))).collect();
    if let Some(&next) = times.iter().find(|&&time| time > now) {
        record.come_back_within(between(now, next));
    }
    let unanswered = |&due: &_| record.status.diagnosed_at.is_none_or(|asked| asked < due);
    let Some(due) = times.iter().copied().rfind(|&time| time <= now).filter(unanswered) else {
        return;
    };
    if !record.is_due(Timer::Diagnose, &due.to_string()) {
        return;
    }
    let Some(_slot) = record.take_slot(&services.diagnose_slots) else { return };

    let (findings, unchecked) = match ask(record).await {
        Ok(answer) => (answer.findings, answer.unchecked.into_iter().map(Error::from).collect()),
        Err(error) => (Vec::new(), vec![error]),
    };
    let finding = findings.into_iter().next().map(Error::from);
    let may_pass = finding.is_none() && unchecked.iter().any(Error::is_retryable);
    let is_first_or_last = [times.first(), times.last()].contains(&Some(&due));
    if may_pass && is_first_or_last && between(due, now) < RETRY_FOR {
        record.postpone(Timer::Diagnose, due.to_string(), Some(RETRY));
    } else {
        record.status.diagnosed_at = Some(in_whole_seconds(now));
    }
    show(record, finding.as_ref(), &unchecked);
}

/// How long after the launch each diagnosis is due. Between the first and the last, the time since
/// the first doubles, so that even a timeout of days takes few.
fn waits(startup_timeout: Duration, has_finding: bool) -> impl Iterator<Item = Duration> {
    let first = (startup_timeout / 2).min(OVERDUE);
    let first_pause = FIRST_PAUSE.min(first / 2).max(Duration::from_secs(1));
    let between = iter::successors(Some(first_pause), |pause| pause.checked_mul(2))
        .map(move |pause| first.saturating_add(pause))
        .take_while(move |&wait| !has_finding && wait < startup_timeout);
    iter::once(first).chain(between).chain([startup_timeout])
}

async fn ask<K: VmOwner>(record: &Record<'_, K>) -> Result<v1::DiagnoseVmResponse, Error> {
    let v1::GetVmRequest { scope, name, provider_id, .. } = record.get_request(record.scope()?);
    let request = v1::DiagnoseVmRequest { scope, name, provider_id, console_output: false };
    record.services.driver.clone().with_timeout(CALL_LIMIT).diagnose_vm(request).await
}

fn show<K: VmOwner>(record: &mut Record<'_, K>, finding: Option<&Error>, unchecked: &[Error]) {
    match (finding, unchecked.first()) {
        (Some(finding), _) => {
            let known = record.status.core.finding.as_ref();
            if known.is_none_or(|known| known.reason != finding.reason()) {
                record.announce(Event::of_error(finding, "HealthCheck"));
            }
            record.observe(Observation::Diagnosed { finding: Some(finding) });
            record.set_condition(DIAGNOSED, true, finding.reason(), finding.message());
        }
        // A check that could not be made takes back nothing that an earlier one found.
        (None, Some(_)) if record.status.core.finding.is_some() => {}
        (None, Some(unchecked)) => {
            let message = format!("a check could not be made: {}", unchecked.message());
            record.set_condition(DIAGNOSED, false, unchecked.reason(), &message);
        }
        (None, None) => {
            record.observe(Observation::Diagnosed { finding: None });
            let message = "neither the VM's console nor its status checks show a known cause";
            record.set_condition(DIAGNOSED, true, ControllerReason::NothingFound, message);
        }
    }
}
