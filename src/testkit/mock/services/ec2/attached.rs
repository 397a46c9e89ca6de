//! The Describe actions for volumes and interfaces, which come with a VM and can outlive it.

use jiff::Timestamp;

use super::{
    Context, Reply, ids,
    listing::{Listing, Row},
    render,
};
use crate::testkit::mock::{
    Interface, State,
    state::{Instance, zone},
};

/// Whether a call sees a VM's parts. `roll`, from 0 to 1, decides for a VM that flickers.
fn sees_parts(owner: &Instance, now: Timestamp, roll: f64) -> bool {
    owner.hidden_until <= now || roll < owner.flicker
}

fn status(detached: bool) -> &'static str {
    if detached { "available" } else { "in-use" }
}

pub(super) fn volumes(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "VolumeId", &["volume-id", "status", "attachment.instance-id"])?;
    let mut rows = Vec::new();
    let roll = cx.rng.f64();
    for owner in cx.region.instances().filter(|it| sees_parts(it, cx.now, roll)) {
        let ended = owner.state(cx.now) == State::Terminated;
        for volume in owner.volumes.iter().filter(|it| !(ended && it.delete_on_termination)) {
            let row = Row::new(&volume.id, (volume, owner, ended))
                .tagged(&volume.tags)
                .with("volume-id", &volume.id)
                .with("status", status(ended))
                .with_each("attachment.instance-id", (!ended).then_some(&owner.id));
            rows.push(row);
        }
    }
    listing.require(&ids::VOLUME, &rows)?;
    listing.reply(cx, "volumeSet", rows, |xml, &(volume, owner, ended)| {
        xml.text("volumeId", &volume.id);
        xml.text("status", status(ended));
        xml.text("availabilityZone", &owner.launch.zone);
        xml.time("createTime", owner.launch.time);
        xml.value("size", volume.size_gib);
        xml.text("volumeType", &volume.volume_type);
        xml.optional("iops", volume.iops);
        xml.optional("throughput", volume.throughput);
        xml.value("encrypted", volume.encrypted);
        xml.optional("kmsKeyId", volume.kms_key.as_ref());
        xml.optional("snapshotId", volume.snapshot.as_ref());
        xml.items("attachmentSet", (!ended).then_some(()), |xml, ()| {
            xml.text("volumeId", &volume.id);
            xml.text("instanceId", &owner.id);
            xml.text("device", &volume.device);
            xml.text("status", "attached");
            xml.value("deleteOnTermination", volume.delete_on_termination);
        });
    })
}

pub(super) fn interfaces(cx: &mut Context) -> Reply {
    const FILTERS: &[&str] =
        &["network-interface-id", "subnet-id", "status", "attachment.instance-id"];
    let listing = Listing::new(cx, "NetworkInterfaceId", FILTERS)?;
    let moment = cx.read_moment();
    let roll = cx.rng.f64();
    let sees = |it: &Instance| sees_parts(it, cx.now, roll);
    let free = free_interfaces(cx, sees);
    let mut all: Vec<(&Interface, Option<&Instance>)> = free.iter().map(|it| (it, None)).collect();
    for owner in cx.region.instances().filter(|it| sees(it)) {
        let ended = owner.state(cx.now) == State::Terminated;
        let remains = |it: &&Interface| !ended || !(it.delete_on_termination || it.existing);
        let interfaces = moment.interfaces(owner).iter().filter(remains);
        all.extend(interfaces.map(|it| (it, (!ended).then_some(owner))));
    }
    let mut rows = Vec::new();
    for item @ (interface, owner) in all {
        let row = Row::new(&interface.id, item)
            .tagged(&interface.tags)
            .with("network-interface-id", &interface.id)
            .with("subnet-id", &interface.subnet)
            .with("status", status(owner.is_none()))
            .with_each("attachment.instance-id", owner.map(|it| &it.id));
        rows.push(row);
    }
    listing.require(&ids::INTERFACE, &rows)?;
    listing.reply(cx, "networkInterfaceSet", rows, |xml, &(interface, owner)| {
        render::interface(xml, interface, &cx.region.name, owner.is_some());
        if let Some(subnet) = cx.account.resources.subnets.get(&interface.subnet) {
            xml.text("availabilityZone", &zone::name(&cx.region.name, subnet.zone));
        }
        match owner {
            Some(owner) => render::attachment(xml, interface, owner),
            None => xml.text("status", status(true)),
        }
    })
}

/// The account's own interfaces that no visible VM holds.
fn free_interfaces(cx: &Context, sees: impl Fn(&Instance) -> bool) -> Vec<Interface> {
    let resources = &cx.account.resources;
    let holds = |it: &Instance| sees(it) && it.state(cx.now) != State::Terminated;
    (resources.interfaces.values())
        .filter(|it| !cx.region.owner(&it.id).is_some_and(holds))
        .map(|it| Interface {
            id: it.id.clone(),
            subnet: it.subnet.clone(),
            vpc: resources.subnets.get(&it.subnet).map(|it| it.vpc.clone()).unwrap_or_default(),
            interface_type: "interface".into(),
            source_dest_check: true,
            ..Interface::default()
        })
        .collect()
}
