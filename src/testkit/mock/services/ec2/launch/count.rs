//! How many VMs a launch gets, between its `MinCount` and its `MaxCount`.

use super::{network, placement, plan::Plan};
use crate::testkit::mock::{
    protocol::{Refusal, ensure},
    services::ec2::Context,
    state::{
        Launch, MAX_LIVE,
        options::{RESERVATION_ID, TENANCY},
    },
};

/// The launch index of each VM to launch. A reply does not list its VMs in the order of their indexes
/// (joaquincasares/cassandralauncher#10).
pub(super) fn launch_indexes(cx: &mut Context, plan: &Plan) -> Result<Vec<usize>, Refusal> {
    let min = cx.form.parse("MinCount")?.unwrap_or(1);
    let mut max = plan.count;
    while let Err(refusal) = check_limits(cx, plan, max) {
        if !cx.settings.partial_at_limits || max <= min {
            return Err(refusal);
        }
        max -= 1;
    }
    let count = take_capacity(cx, plan, min, max)?;

    let numbered = if cx.settings.sparse_launch_indexes { plan.count } else { count };
    let mut indexes: Vec<_> = (0..numbered).collect();
    cx.rng.shuffle(&mut indexes);
    indexes.truncate(count);
    Ok(indexes)
}

/// Fails unless the account's quotas, the subnets and the placement have room for `count` VMs.
fn check_limits(cx: &Context, plan: &Plan, count: usize) -> Result<(), Refusal> {
    ensure(count <= cx.region.remaining_quota(), || {
        let message = format!(
            "You have requested more instances than your current instance limit of {MAX_LIVE} allows."
        );
        Refusal::client("InstanceLimitExceeded", message)
    })?;
    if let Some(quota) = cx.settings.instance_quota {
        // The message is from ITISFoundation/osparc-simcore#5408. Here each VM counts as one vCPU.
        ensure(cx.region.quota_used() + count <= quota, || {
            let message = format!(
                "You have requested more vCPU capacity than your current vCPU limit of {quota} \
                 allows for the instance bucket that the specified instance type belongs to."
            );
            Refusal::client("VcpuLimitExceeded", message)
        })?;
    }
    network::check_capacity(&plan.interfaces, count, cx.region, cx.now)?;
    placement::check_capacity(&plan.launch, count, cx.account, cx.region, cx.now)
}

/// API model, MaxCount: EC2 launches as many as it has capacity for, if that is at least `min`.
fn take_capacity(cx: &mut Context, plan: &Plan, min: usize, max: usize) -> Result<usize, Refusal> {
    let Launch { instance_type, zone, market, options, .. } = &*plan.launch;
    // A reservation or a host is capacity that the account holds already.
    if options.get(RESERVATION_ID).is_some() || options.get(TENANCY) == Some("host") {
        return Ok(max);
    }
    cx.capacity.take(&plan.launch, &cx.call.caller, min, max).ok_or_else(|| {
        let message = match market.as_deref() {
            // kubernetes-sigs/cluster-api-provider-aws#2016
            Some("spot") => "There is no Spot capacity available that matches your request.".into(),
            _ => format!(
                "We currently do not have sufficient {instance_type} capacity in the Availability \
                 Zone you requested ({zone}). Our system will be working on provisioning \
                 additional capacity."
            ),
        };
        Refusal::new(500, "InsufficientInstanceCapacity", message)
    })
}
