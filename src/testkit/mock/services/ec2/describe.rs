//! DescribeInstances and DescribeInstanceAttribute.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{Context, Reply, filter::Filters, ids, page::Pager, render};
use crate::testkit::mock::{
    protocol::{Refusal, Xml},
    state::{Instance, Region, Serial},
};

const FILTERS: &[&str] = &[
    "ami-launch-index",
    "availability-zone",
    "client-token",
    "image-id",
    "instance-id",
    "instance-lifecycle",
    "instance-state-name",
    "instance-type",
    "private-ip-address",
    "reservation-id",
    "subnet-id",
    "vpc-id",
];

fn attribute<'a>(instance: &'a Instance, name: &str, now: Timestamp) -> Option<Cow<'a, str>> {
    let launch = &instance.launch;
    Some(Cow::Borrowed(match name {
        "ami-launch-index" => return Some(instance.launch_index.to_string().into()),
        "availability-zone" => &launch.zone,
        "client-token" => &launch.token,
        "image-id" => &launch.image,
        "instance-id" => &instance.id,
        "instance-lifecycle" => launch.market.as_ref()?,
        "instance-state-name" => instance.state(now).code_and_name().1,
        "instance-type" => &launch.instance_type,
        "private-ip-address" => &instance.interfaces.first()?.private_ip,
        "reservation-id" => &launch.reservation_id,
        "subnet-id" => &instance.interfaces.first()?.subnet,
        "vpc-id" => &instance.interfaces.first()?.vpc,
        _ => return None,
    }))
}

pub(super) fn instances(cx: &mut Context) -> Reply {
    let filters = Filters::parse(&cx.form, FILTERS)?;
    let ids = cx.form.list("InstanceId");
    let pager = Pager::new(cx, 1000, !ids.is_empty())?;
    cx.require_visible(&ids)?;

    let moment = cx.read_moment();
    let (region, now) = (&*cx.region, cx.now);
    let candidates: Box<dyn Iterator<Item = _>> = match indexed(region, &ids, &filters) {
        Some(serials) => Box::new(serials.into_iter().filter_map(|at| Some((at, region.at(at)?)))),
        None => Box::new(region.instances_from(pager.start)),
    };
    let page = pager.take(candidates.filter(|(_, instance)| {
        filters.pass(&instance.tags, |name| attribute(instance, name, now))
            // A VM that the call names was found visible above, and must stay so for this call.
            && (!ids.is_empty() || instance.shows(now, cx.rng))
    }));
    cx.reply(|xml| {
        let launches = page.items.chunk_by(|a, b| Arc::ptr_eq(&a.launch, &b.launch));
        xml.items("reservationSet", launches, |xml, instances| {
            render::reservation(xml, cx.account_number(), instances, moment);
        });
        page.render_token(xml);
    })
}

/// The only VMs that can match, if the ids or the filters allow a look-up in an index.
fn indexed(region: &Region, ids: &[&str], filters: &Filters) -> Option<BTreeSet<Serial>> {
    if !ids.is_empty() {
        Some(ids.iter().filter_map(|id| region.serial_of(id)).collect())
    } else if let Some(ids) = filters.literals("instance-id") {
        Some(ids.iter().filter_map(|id| region.serial_of(id)).collect())
    } else {
        let (names, prefixes) = filters.literals_and_prefixes("tag:Name")?;
        let named = names.iter().flat_map(|name| region.named(name));
        Some(named.chain(prefixes.iter().flat_map(|it| region.with_name_prefix(it))).collect())
    }
}

pub(super) fn instance_attribute(cx: &mut Context) -> Reply {
    let (id, name) = (cx.form.require("InstanceId")?, cx.form.require("Attribute")?);
    let seen = cx.region.instance(id).filter(|it| it.shows(cx.now, cx.rng));
    let instance = ids::INSTANCE.found(id, seen)?;
    let launch = &instance.launch;
    let value = match name {
        "disableApiTermination" => Some(instance.protected.to_string()),
        "ebsOptimized" => Some(launch.options.get("EbsOptimized").unwrap_or("false").to_owned()),
        "instanceType" => Some(launch.instance_type.clone()),
        "rootDeviceName" => Some(launch.root_device.clone()),
        "sourceDestCheck" => instance.interfaces.first().map(|it| it.source_dest_check.to_string()),
        "userData" => launch.user_data.clone(),
        _ => return Err(Refusal::invalid_value("attribute", name)),
    };
    cx.reply(|xml| {
        xml.text("instanceId", id);
        xml.nest(name, |xml: &mut Xml| xml.optional("value", value));
    })
}
