//! DescribeInstanceStatus and GetConsoleOutput.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

use super::{
    Context, Reply, ids,
    listing::{Listing, Row},
    render,
};
use crate::testkit::mock::{
    State, StatusCheck,
    protocol::{Refusal, Xml, ensure},
    state::Instance,
};

/// EC2 has no filter here for tags, nor for the VM's id.
const FILTERS: &[&str] = &[
    "attached-ebs-status.status",
    "availability-zone",
    "event.code",
    "event.description",
    "event.not-before",
    "instance-state-code",
    "instance-state-name",
    "instance-status.reachability",
    "instance-status.status",
    "system-status.reachability",
    "system-status.status",
];
const MAX_IDS: usize = 100;

/// A check's status, and its reachability if it has one.
fn verdict(
    vm: &Instance,
    check: StatusCheck,
    now: Timestamp,
) -> (&'static str, Option<&'static str>) {
    match (vm.state(now), vm.health.impaired.contains_key(&check)) {
        (State::Running, true) => ("impaired", Some("failed")),
        (State::Running, false) => ("ok", Some("passed")),
        _ => ("not-applicable", None),
    }
}

fn row(vm: &Instance, now: Timestamp) -> Row<'_, &Instance> {
    let (state_code, state_name) = vm.state(now).code_and_name();
    let [system, instance, ebs] = [StatusCheck::System, StatusCheck::Instance, StatusCheck::Ebs]
        .map(|check| verdict(vm, check, now));
    let events = || vm.health.events.iter();
    Row::new(&vm.id, vm)
        .with("attached-ebs-status.status", ebs.0)
        .with("availability-zone", &vm.launch.zone)
        .with_each("event.code", events().map(|it| it.code))
        .with_each("event.description", events().map(|it| it.description(now)))
        .with_each("event.not-before", events().map(|it| format!("{:.0}", it.not_before)))
        .with("instance-state-code", state_code)
        .with("instance-state-name", state_name)
        .with_each("instance-status.reachability", instance.1)
        .with("instance-status.status", instance.0)
        .with_each("system-status.reachability", system.1)
        .with("system-status.status", system.0)
}

pub(super) fn instance_status(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "InstanceId", FILTERS)?.without_tags()?;
    // The words, their spelling too, are from bastillion-io/Bastillion-EC2#8.
    ensure(listing.ids.len() <= MAX_IDS, || {
        let message = format!(
            "{} exceeds the maximum number of instance IDs that can be specificied ({MAX_IDS}). \
             Please specify fewer than {MAX_IDS} instance IDs.",
            listing.ids.len()
        );
        Refusal::client("InvalidRequest", message)
    })?;
    cx.require_visible(&listing.ids)?;
    let (now, in_any_state) = (cx.now, cx.form.flag("IncludeAllInstances")?);
    let listed = |vm: &Instance| {
        // A VM that the call names was found visible above.
        let shows = !listing.ids.is_empty() || (vm.hidden_until <= now && !vm.has_vanished(now));
        shows && listing.asks_for(&vm.id) && (in_any_state || vm.state(now) == State::Running)
    };
    let vms = cx.region.instances_from(listing.start()).filter(|(_, vm)| listed(vm));
    let rows = vms.map(|(position, vm)| (position, row(vm, now)));
    listing.reply_from(cx, "instanceStatusSet", rows, |xml, vm| render_status(xml, vm, now))
}

fn render_status(xml: &mut Xml, vm: &Instance, now: Timestamp) {
    xml.text("instanceId", &vm.id);
    xml.text("availabilityZone", &vm.launch.zone);
    render::state(xml, "instanceState", vm.state(now));
    let checks = [
        ("systemStatus", StatusCheck::System),
        ("instanceStatus", StatusCheck::Instance),
        ("attachedEbsStatus", StatusCheck::Ebs),
    ];
    for (element, check) in checks {
        let (status, reachability) = verdict(vm, check, now);
        xml.nest(element, |xml| {
            xml.text("status", status);
            xml.items("details", reachability, |xml, reachability| {
                xml.text("name", "reachability");
                xml.text("status", reachability);
                vm.health.impaired.get(&check).inspect(|&&since| xml.time("impairedSince", since));
            });
        });
    }
    if !vm.health.events.is_empty() {
        xml.items("eventsSet", vm.health.events.iter().enumerate(), |xml, (n, event)| {
            let id = format!("instance-event-{n:02x}{}", vm.id.get(4..).unwrap_or_default());
            xml.text("instanceEventId", &id);
            xml.text("code", event.code);
            xml.text("description", &event.description(now));
            xml.time("notBefore", event.not_before);
            event.not_after().inspect(|&end| xml.time("notAfter", end));
        });
    }
}

pub(super) fn console_output(cx: &mut Context) -> Reply {
    let (id, latest) = (cx.form.require("InstanceId")?, cx.form.flag("Latest")?);
    let seen = cx.region.instance(id).filter(|it| it.shows(cx.now, cx.rng));
    let vm = ids::INSTANCE.found(id, seen)?;
    let instance_type = cx.account.resources.instance_types.get(&vm.launch.instance_type);
    // API model: the latest output is for Nitro types. No report quotes EC2's words.
    ensure(!latest || instance_type.is_none_or(|it| it.nitro), || {
        let message = "The latest console output is not supported for this instance type.";
        Refusal::client("UnsupportedOperation", message)
    })?;
    // EC2 posts the console again when the VM stops or ends.
    let current = latest || !matches!(vm.state(cx.now), State::Pending | State::Running);
    let copy = vm.console.as_ref().map(|it| if current { &it.live } else { &it.posted });
    let copy = copy.filter(|it| it.from <= cx.now && !it.text.is_empty());
    cx.reply(|xml| {
        xml.text("instanceId", id);
        xml.time("timestamp", copy.map_or(cx.now, |it| it.from));
        xml.optional("output", copy.map(|it| BASE64_STANDARD.encode(&it.text)));
    })
}
