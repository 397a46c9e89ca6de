//! Asks EC2 whether it would accept the launch.
//!
//! A dry run stops at its first fault. So the parts of the spec that are known to be wrong are left
//! out of it, to let EC2 get on to the permissions and to the parts that only it can judge.

use super::{
    facts::Facts,
    report::{Report, is_about_the_spec, would_recur},
};
use crate::{
    Error, Reason, classify,
    driver::{
        once::token::Token,
        origin,
        scope::{Scope, tags},
    },
    ec2::{Inspector, Launch, resource::Image},
    v1::VmSpec,
};

/// Each dry run counts against the account's rate limit for launches.
const MAX_RUNS: usize = 3;
const WHAT: &str = "the right to launch, and what only a dry run shows";

pub(super) async fn check(
    ec2: Inspector<'_>,
    scope: &Scope,
    name: &str,
    spec: &VmSpec,
    facts: &Facts<'_>,
    report: &mut Report,
) {
    let mut trial = spec.clone();
    let mut runs = MAX_RUNS;
    for problem in Vec::from(report.problems()) {
        let is_left_out = leave_out(&mut trial, &problem, report);
        if !is_left_out && problem.is(Reason::InvalidRequest) {
            // The driver's own checks refuse this request, so it is never sent.
            runs = 0;
        }
    }
    let unknown_image = Image::unknown();
    let image = facts.image.as_ref().unwrap_or_else(|| {
        // Only the image knows the root device's name.
        trial.block_devices.retain(|device| !device.device_name.is_empty());
        &unknown_image
    });

    for _ in 0..runs {
        let tags = Token::default().add_to(tags::for_launch(scope, name, &trial));
        let Err(error) = ec2.may_launch(Launch::new(&trial, &tags, image)).await else { return };
        if !would_recur(&error) {
            return report.unchecked("spec", WHAT, error);
        }
        let error = classify::locate(error, spec);
        if !is_about_the_spec(&error) {
            // EC2 refused the caller or the launch as a whole, which is what was asked.
            return report.problem(origin::explain_denial(error, &tags));
        }
        let can_go_on = leave_out(&mut trial, &error, report);
        if !report.problems().iter().any(|known| is_same_fault(known, &error)) {
            report.problem(error);
        }
        if !can_go_on {
            break;
        }
    }
    report.skipped("spec", WHAT, "the problems that are reported are in the way");
}

fn is_same_fault(known: &Error, found: &Error) -> bool {
    known.field() == found.field()
        || (known.reason() == found.reason() && !found.is(Reason::InvalidParameter))
}

/// Takes the part that `problem` is about out of `spec`. False if no launch can do without it.
fn leave_out(spec: &mut VmSpec, problem: &Error, report: &mut Report) -> bool {
    let Some(path) = problem.field().strip_prefix("spec.") else { return false };
    if path.contains("security_groups") {
        spec.security_groups.clear();
        spec.network_interfaces.iter_mut().for_each(|nic| nic.security_groups.clear());
        return true;
    }
    if path.ends_with(".ipv6_prefix_count") {
        spec.network_interfaces.iter_mut().for_each(|nic| nic.ipv6_prefix_count = None);
        return true;
    }
    let part = path.split(['.', '[']).next().unwrap_or_default();
    match part {
        "block_devices" => spec.block_devices.clear(),
        "capacity_reservation" => spec.capacity_reservation = None,
        "cpu_options" => spec.cpu_options = None,
        "instance_profile" => spec.instance_profile.clear(),
        "key_name" => spec.key_name.clear(),
        "market" => spec.market = None,
        "metadata_options" => spec.metadata_options = None,
        "placement" => spec.placement = None,
        "private_dns_name" => spec.private_dns_name = None,
        "tags" => spec.tags.clear(),
        "user_data" => spec.user_data.clear(),
        _ => return false,
    }
    let also_left_out = match part {
        "key_name" | "user_data" => return true,
        "instance_profile" => "the right to pass the profile's role".to_owned(),
        _ => format!("the rest of {part}"),
    };
    report.skipped(&format!("spec.{part}"), &also_left_out, "a problem with it is in the way");
    true
}
