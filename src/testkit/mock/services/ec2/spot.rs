//! DescribeSpotInstanceRequests. A request's status is where an interruption shows first.

use jiff::Timestamp;

use super::{
    Context, Reply, ids,
    listing::{Listing, Row},
};
use crate::testkit::mock::{
    State,
    state::{Instance, Interruption, SpotRequest},
};

const FILTERS: &[&str] = &[
    "instance-id",
    "launch.image-id",
    "launch.instance-type",
    "launched-availability-zone",
    "spot-instance-request-id",
    "state",
    "status-code",
    "status-message",
    "type",
];

struct Status {
    state: &'static str,
    code: &'static str,
    message: &'static str,
    since: Timestamp,
}

/// EC2 User Guide, "Spot request status".
fn status(request: &SpotRequest, vm: &Instance, now: Timestamp) -> Status {
    let over = if request.persistent { "open" } else { "closed" };
    let ended = if vm.state(now) == State::Terminated { vm.termination.as_ref() } else { None };
    let (state, code, message, since) = match (request.interruption, ended) {
        // The request is over at once, although its VM runs for two more minutes.
        (Some((Interruption::NoCapacity, since)), _) => (
            over,
            "instance-terminated-no-capacity",
            "Your Spot instance was terminated because there is no Spot capacity available that \
             matches your request.",
            since,
        ),
        (Some((Interruption::Price, since)), None) => {
            ("active", "marked-for-termination", "Spot Instance is marked for termination.", since)
        }
        (Some((Interruption::Price, _)), Some(end)) => (
            over,
            "instance-terminated-by-price",
            "Your Spot instance was terminated because its price was too low.",
            end.ends,
        ),
        (None, Some(end)) => (
            over,
            "instance-terminated-by-user",
            "Spot Instance terminated due to user-initiated termination.",
            end.ends,
        ),
        (None, None) => ("active", "fulfilled", "Your spot request is fulfilled.", vm.launch.time),
    };
    Status { state, code, message, since }
}

fn kind(request: &SpotRequest) -> &'static str {
    if request.persistent { "persistent" } else { "one-time" }
}

pub(super) fn requests(cx: &mut Context) -> Reply {
    let listing = Listing::new(cx, "SpotInstanceRequestId", FILTERS)?;
    let shows = |vm: &Instance| vm.hidden_until <= cx.now;
    ids::SPOT_REQUEST.require(&listing.ids, |id| {
        let has_it = |vm: &Instance| vm.spot_request.as_ref().is_some_and(|it| it.id == id);
        cx.region.owner(id).is_some_and(|vm| shows(vm) && has_it(vm))
    })?;
    let visible = cx.region.instances_from(listing.start()).filter(|(_, vm)| shows(vm));
    let rows = visible.filter_map(|(position, vm)| {
        let request = vm.spot_request.as_ref()?;
        let Status { state, code, message, .. } = status(request, vm, cx.now);
        let row = Row::new(&request.id, (request, vm))
            .tagged(&request.tags)
            .with("instance-id", &vm.id)
            .with("launch.image-id", &vm.launch.image)
            .with("launch.instance-type", &vm.launch.instance_type)
            .with("launched-availability-zone", &vm.launch.zone)
            .with("spot-instance-request-id", &request.id)
            .with("state", state)
            .with("status-code", code)
            .with("status-message", message)
            .with("type", kind(request));
        Some((position, row))
    });
    listing.reply_from(cx, "spotInstanceRequestSet", rows, |xml, &(request, vm)| {
        let status = status(request, vm, cx.now);
        xml.text("spotInstanceRequestId", &request.id);
        xml.text("type", kind(request));
        xml.text("state", status.state);
        xml.nest("status", |xml| {
            xml.text("code", status.code);
            xml.text("message", status.message);
            xml.time("updateTime", status.since);
        });
        xml.text("instanceId", &vm.id);
        xml.time("createTime", vm.launch.time);
        xml.text("launchedAvailabilityZone", &vm.launch.zone);
        xml.optional("spotPrice", request.max_price.as_ref());
    })
}
