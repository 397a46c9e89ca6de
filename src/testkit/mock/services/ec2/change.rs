//! The actions that end, stop or modify VMs.

use std::collections::BTreeSet;

use super::{Context, Reply, ids, interface, render};
use crate::testkit::mock::{
    Interface, State, StateReason,
    clock::after,
    protocol::{Refusal, ensure},
    state::Instance,
};

const MAX_IDS: usize = 1000;

/// The instances that the call names. If one is not visible, the whole call fails.
fn named<'a>(cx: &mut Context<'a>) -> Result<Vec<&'a str>, Refusal> {
    let mut ids = cx.form.list("InstanceId");
    ensure(!ids.is_empty(), || Refusal::combination("No instances specified"))?;
    ensure(ids.len() <= MAX_IDS, || {
        Refusal::invalid(format!("No more than {MAX_IDS} instance IDs may be specified."))
    })?;
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(*id));
    cx.require_visible(&ids)?;
    Ok(ids)
}

fn states(cx: &Context, ids: &[&str]) -> Vec<State> {
    ids.iter().filter_map(|id| Some(cx.region.instance(id)?.state(cx.now))).collect()
}

/// `in_transition` is the state that the reply gives for a VM whose state the call has changed.
fn report(cx: &Context, ids: &[&str], before: Vec<State>, in_transition: State) -> Reply {
    let changes = ids.iter().zip(before.into_iter().zip(states(cx, ids)));
    cx.reply(|xml| {
        xml.items("instancesSet", changes, |xml, (id, (before, after))| {
            xml.text("instanceId", id);
            render::state(xml, "currentState", if before == after { after } else { in_transition });
            render::state(xml, "previousState", before);
        });
    })
}

pub(super) fn terminate_instances(cx: &mut Context) -> Reply {
    let ids = named(cx)?;
    let before = states(cx, &ids);
    let instances = || ids.iter().filter_map(|id| cx.region.instance(id));
    let protected = || instances().filter(|it| it.protected && it.state(cx.now).is_live());
    let refusal = protected().next().map(|instance| {
        let message = format!(
            "The instance '{}' may not be terminated. Modify its 'disableApiTermination' instance \
             attribute and try again.",
            instance.id
        );
        Refusal::client("OperationNotPermitted", message)
    });

    // A protected VM fails the call. VMs in its zone are kept, but those in other zones still end.
    let kept_zones: BTreeSet<_> = protected().map(|it| &it.launch.zone).collect();
    let to_terminate: Vec<_> = instances()
        .filter(|it| !kept_zones.contains(&it.launch.zone))
        .map(|it| it.id.clone())
        .collect();
    for id in to_terminate {
        cx.region.terminate(&id, StateReason::user(), cx.now);
    }
    refusal.map_or_else(|| report(cx, &ids, before, State::ShuttingDown), Err)
}

pub(super) fn stop_instances(cx: &mut Context) -> Reply {
    let ids = named(cx)?;
    let before = states(cx, &ids);
    for instance in ids.iter().filter_map(|id| cx.region.instance(id)) {
        let (id, state) = (&instance.id, instance.state(cx.now));
        ensure(state.is_live() && state != State::Pending, || {
            let message =
                format!("This instance '{id}' is not in a state from which it can be stopped.");
            Refusal::client("IncorrectInstanceState", message)
        })?;
        ensure(instance.spot_request.as_ref().is_none_or(|it| it.persistent), || {
            let message = format!(
                "You can't stop the Spot Instance '{id}' because it is associated with a one-time \
                 Spot Instance request."
            );
            Refusal::client("UnsupportedOperation", message)
        })?;
    }
    ids.iter().for_each(|id| cx.region.stop(id, cx.now));
    report(cx, &ids, before, State::Stopping)
}

pub(super) fn modify_instance(cx: &mut Context) -> Reply {
    let id = cx.form.require("InstanceId")?;
    let flag = |parameter: &str, attribute| match cx.form.get("Attribute") {
        Some(name) if name == attribute => cx.form.parse::<bool>("Value"),
        _ => cx.form.parse(parameter),
    };
    let check = flag("SourceDestCheck.Value", "sourceDestCheck")?;
    let protection = flag("DisableApiTermination.Value", "disableApiTermination")?;

    let seen = cx.region.owner_mut(id).filter(|it| it.id == id && it.shows(cx.now, cx.rng));
    let instance = ids::INSTANCE.found(id, seen)?;
    ensure(instance.state(cx.now).is_live(), || {
        let message = format!("The instance '{id}' is not in a valid state for this operation.");
        Refusal::client("IncorrectInstanceState", message)
    })?;
    match (check, protection) {
        (Some(check), None) => {
            let changed = interface::with_source_dest_check(only_interface(instance)?, check)?;
            instance.change_interface(changed, after(cx.now, cx.settings.stale_time));
        }
        (None, Some(protected)) => {
            ensure(instance.spot_request.is_none(), || {
                let message =
                    "Modifying 'disableApiTermination' is not supported for spot instances.";
                Refusal::client("UnsupportedOperation", message)
            })?;
            instance.protected = protected;
        }
        (None, None) => return Err(Refusal::combination("No attributes specified.")),
        _ => return Err(Refusal::combination("Fields for multiple attribute types specified")),
    }
    cx.done()
}

fn only_interface(instance: &Instance) -> Result<Interface, Refusal> {
    let [only] = &instance.interfaces[..] else {
        let message = format!(
            "There are multiple interfaces attached to instance '{}'. Please specify an interface \
             ID for the operation instead.",
            instance.id
        );
        return Err(Refusal::client("InvalidInstanceID", message));
    };
    Ok(only.clone())
}
