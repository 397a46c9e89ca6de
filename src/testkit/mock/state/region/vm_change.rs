//! Carries out a [`VmChange`].

use std::time::Duration;

use jiff::Timestamp;

use super::Region;
use crate::testkit::mock::{
    State, StateReason, VmChange,
    clock::after,
    state::vm::instance::{Interruption, Transition},
};

/// How long before an interruption EC2 announces it.
const SPOT_NOTICE: Duration = Duration::from_mins(2);

/// Changes a VM that the region has, or says why this change does not fit it.
pub(crate) fn apply(
    region: &mut Region,
    id: &str,
    change: VmChange,
    now: Timestamp,
) -> Result<(), String> {
    let vm = region.owner_mut(id).ok_or_else(|| format!("there is no {id}"))?;
    match change {
        VmChange::Terminate => region.terminate(id, StateReason::user(), now),
        VmChange::Kill { code, message } => {
            region.terminate(id, StateReason { code, message }, now)
        }
        VmChange::Stop => region.stop(id, now),
        VmChange::Protect(on) => vm.protected = on,
        VmChange::Hide(time) => (vm.hidden_until, vm.flicker) = (after(now, time), 0.0),
        VmChange::Reveal => vm.hidden_until = now,
        VmChange::Tags(new) => region.retag(id, |tags| *tags = new),
        VmChange::AttachInterface => region.attach_interface(id, now),
        VmChange::AttachVolume(tags) => region.attach_volume(id, tags, now),
        VmChange::Forget => {
            vm.forgotten = true;
            if vm.state(now) != State::Terminated {
                let reason = StateReason::user();
                region.schedule_end(id, Transition { begins: now, ends: now, reason });
            }
        }
        VmChange::Console(text) => vm.console.get_or_insert_default().replace(text.as_bytes(), now),
        VmChange::ConsoleBytes(bytes) => vm.console.get_or_insert_default().replace(&bytes, now),
        VmChange::Print(text) => vm.console.get_or_insert_default().print(text.as_bytes(), now),
        VmChange::Impair(check) => {
            vm.health.impaired.entry(check).or_insert(now);
        }
        VmChange::Recover => vm.health.impaired.clear(),
        VmChange::Schedule { code, after: delay } => {
            let due = after(now, delay);
            let stops_vm = vm.health.schedule(&code, due)?;
            if stops_vm {
                let text = "Stopped due to scheduled retirement";
                vm.stop_at(due, StateReason::new("Server.ScheduledStop", text));
            }
        }
        VmChange::CancelEvents => {
            vm.health.cancel_events(now);
            vm.stop.take_if(|stop| now < stop.begins);
        }
        VmChange::Interrupt => interrupt(region, id, Interruption::NoCapacity, SPOT_NOTICE, now)?,
        VmChange::InterruptIn(notice) => {
            interrupt(region, id, Interruption::NoCapacity, notice, now)?
        }
        VmChange::MarkForTermination(notice) => {
            interrupt(region, id, Interruption::Price, notice, now)?
        }
    }
    Ok(())
}

fn interrupt(
    region: &mut Region,
    id: &str,
    why: Interruption,
    notice: Duration,
    now: Timestamp,
) -> Result<(), String> {
    let refusal = || format!("{id} is not a live spot VM");
    let vm = region.owner_mut(id).filter(|vm| vm.state(now).is_live()).ok_or_else(refusal)?;
    vm.spot_request.as_mut().ok_or_else(refusal)?.interruption = Some((why, now));
    let reason = StateReason::new("Server.SpotInstanceTermination", "Spot instance termination");
    let end = vm.transition(after(now, notice), reason);
    region.schedule_end(id, end);
    Ok(())
}
