//! EC2's actions, and what they share: throttling, permissions and dry runs.

mod attached;
mod catalog;
mod change;
mod describe;
mod filter;
mod ids;
mod images;
mod instance_types;
mod interface;
mod ipv6;
mod launch;
mod listing;
mod page;
mod render;
mod spot;
mod status;
mod tags;
mod vpcs;

use std::iter::repeat_with;

use jiff::Timestamp;

use super::incoming::Incoming;
use crate::testkit::mock::{
    Settings, World,
    protocol::{Form, Refusal, Service, Xml, ensure, xml},
    state::{Account, Capacities, Consoles, Faults, Region, Rejection, throttle},
};
pub(crate) use launch::seed;
use render::Moment;

/// All that an action works with.
struct Context<'a> {
    call: &'a Incoming,
    form: Form<'a>,
    now: Timestamp,
    settings: Settings,
    account: &'a Account,
    region: &'a mut Region,
    capacity: &'a mut Capacities,
    consoles: &'a Consoles,
    faults: &'a mut Faults,
    rng: &'a mut fastrand::Rng,
}

type Reply = Result<String, Refusal>;

fn handler(action: &str) -> Option<fn(&mut Context<'_>) -> Reply> {
    Some(match action {
        "RunInstances" => launch::run_instances,
        "DescribeInstances" => describe::instances,
        "DescribeInstanceAttribute" => describe::instance_attribute,
        "DescribeInstanceStatus" => status::instance_status,
        "GetConsoleOutput" => status::console_output,
        "TerminateInstances" => change::terminate_instances,
        "StopInstances" => change::stop_instances,
        "ModifyInstanceAttribute" => change::modify_instance,
        "ModifyNetworkInterfaceAttribute" => interface::modify,
        "AssignIpv6Addresses" => ipv6::assign,
        "UnassignIpv6Addresses" => ipv6::unassign,
        "CreateTags" => tags::create_tags,
        "DeleteTags" => tags::delete_tags,
        "DescribeVolumes" => attached::volumes,
        "DescribeNetworkInterfaces" => attached::interfaces,
        "DescribeSpotInstanceRequests" => spot::requests,
        "DescribeImages" => images::images,
        "DescribeSnapshots" => images::snapshots,
        "DescribeVpcs" => vpcs::vpcs,
        "DescribeDhcpOptions" => vpcs::dhcp_options,
        "DescribeSubnets" => catalog::subnets,
        "DescribeSecurityGroups" => catalog::security_groups,
        "DescribeKeyPairs" => catalog::key_pairs,
        "DescribeInstanceTypes" => instance_types::instance_types,
        "DescribeInstanceTypeOfferings" => instance_types::offerings,
        _ => return None,
    })
}

pub(crate) fn has_action(action: &str) -> bool {
    handler(action).is_some()
}

pub(crate) fn act(world: &mut World, call: &Incoming, now: Timestamp) -> Reply {
    let action = call.params.action();
    let handler = handler(action).ok_or_else(|| Refusal::unknown_action(action))?;
    let mut cx = Context::new(world, call, now)?;
    let speed = cx.settings.rate_limit_speed;
    let account = cx.account_number();
    if speed > 0.0 && !cx.region.buckets.admit(account, &call.params, speed, now) {
        return Err(throttle::refusal(Service::Ec2, action));
    }
    cx.authorize("ec2", action)?;
    match action {
        // A launch resolves its parameters even in a dry run.
        "RunInstances" => {}
        // The API model gives these two neither a dry run nor a client token.
        "AssignIpv6Addresses" | "UnassignIpv6Addresses" => {
            for name in ["DryRun", "ClientToken"] {
                ensure(cx.form.get(name).is_none(), || {
                    let message = format!("The parameter {name} is not recognized");
                    Refusal::client("UnknownParameter", message)
                })?;
            }
        }
        _ => cx.stop_if_dry_run()?,
    }
    match handler(&mut cx) {
        // IAM decides first, and a resource that EC2 does not know has no tag to meet a condition.
        Err(refusal)
            if cx.settings.deny_unknown_ids
                && is_about_a_vm(action)
                && refusal.code.ends_with(".NotFound") =>
        {
            Err(cx.denial("ec2", action))
        }
        reply => reply,
    }
}

/// Whether IAM decides the action by the tags of the VM, volume or interface that it names.
fn is_about_a_vm(action: &str) -> bool {
    action != "RunInstances" && !action.starts_with("Describe")
}

/// Takes note of a call that a scripted error has refused.
pub(crate) fn note_refusal(world: &mut World, call: &Incoming, now: Timestamp) {
    if call.params.action() == "RunInstances"
        && let Ok(mut cx) = Context::new(world, call, now)
    {
        launch::bind_refused_token(&mut cx);
    }
}

impl<'a> Context<'a> {
    fn new(world: &'a mut World, call: &'a Incoming, now: Timestamp) -> Result<Self, Refusal> {
        let settings = world.settings_for(&call.caller.origin);
        let World { account, regions, capacity, consoles, faults, rng, .. } = world;
        // A region that the account has not enabled answers as if the key were unknown.
        let disabled = || Rejection::UnknownKey.refusal(Service::Ec2);
        let region = regions.open(&call.region, now).ok_or_else(disabled)?;
        let form = call.params.form();
        Ok(Self { call, form, now, settings, account, region, capacity, consoles, faults, rng })
    }

    fn account_number(&self) -> &'a str {
        self.account.number_of(&self.call.caller.principal)
    }

    fn authorize(&mut self, service: &str, action: &str) -> Result<(), Refusal> {
        ensure(self.account.permits(&self.call.caller.principal, action), || {
            self.denial(service, action)
        })
    }

    fn denial(&mut self, service: &str, action: &str) -> Refusal {
        let user = &self.call.caller.arn;
        let blob: String = repeat_with(|| self.rng.alphanumeric()).take(600).collect();
        let message = format!(
            "You are not authorized to perform this operation. User: {user} is not authorized \
             to perform: {service}:{action} because no identity-based policy allows the \
             {service}:{action} action. Encoded authorization failure message: {blob}"
        );
        Refusal::new(403, "UnauthorizedOperation", message)
    }

    fn stop_if_dry_run(&self) -> Result<(), Refusal> {
        ensure(!self.form.flag("DryRun")?, || {
            let message = "Request would have succeeded, but DryRun flag is set.";
            Refusal::new(412, "DryRunOperation", message)
        })
    }

    fn reply(&self, fill: impl FnOnce(&mut Xml)) -> Reply {
        Ok(xml::ec2_reply(self.call.params.action(), &self.call.request_id, fill))
    }

    fn done(&self) -> Reply {
        self.reply(|xml| xml.value("return", true))
    }

    /// How up to date this read is.
    fn read_moment(&mut self) -> Moment {
        let Settings { stale_time, flicker, .. } = self.settings;
        let lags = !stale_time.is_zero() && self.rng.f64() >= flicker;
        if lags { Moment::Lagging(self.now) } else { Moment::At(self.now) }
    }

    /// Fails, and names the missing ones, unless each of the instances is visible to this call.
    fn require_visible(&mut self, ids: &[&str]) -> Result<(), Refusal> {
        ids::INSTANCE.require(ids, |id| {
            self.region.instance(id).is_some_and(|it| it.shows(self.now, self.rng))
        })
    }
}
