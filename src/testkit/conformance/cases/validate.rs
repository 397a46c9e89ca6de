use super::prelude::*;
use crate::testkit::conformance::expect::Shown;

cases! {
    "validate/good-spec":
        "A spec that would launch has no problem, and nothing is launched." => good_spec;
    "validate/all-at-once": "Every missing dependency is reported in one answer." => all_at_once;
    "validate/own-checks":
        "All that is wrong with the request in itself is reported in one answer." => own_checks;
    "validate/group-in-other-vpc":
        "Groups and subnet must share a VPC."
        => finds(&["spec.security_groups", "spec.subnet"], |spec| {
            spec.security_groups = vec![ready::SECURITY_GROUP_OTHER_VPC.into()];
        });
    "validate/no-group": "A spec with no security group gets a warning." => no_group;
    "validate/type-not-in-zone":
        "The type must be offered in the zone."
        => finds(&["spec.instance_type"], |spec| {
            spec.instance_type = ready::INSTANCE_TYPE_ZONE_B.into();
        });
    "validate/architecture":
        "The type must fit the image's architecture."
        => finds(&["spec.image", "spec.instance_type"], |spec| {
            spec.image = ready::IMAGE_ARM.into();
        });
    "validate/root-too-small":
        "The root volume cannot be smaller than its snapshot."
        => finds(&["spec.block_devices"], |spec| {
            spec.block_devices = vec![BlockDevice { size_gib: Some(4), ..BlockDevice::default() }];
        });
    "validate/subnet-full":
        "The subnet must have an address left."
        => finds(&["spec.subnet"], |spec| spec.subnet = ready::SUBNET_FULL.into());
    "validate/may-not-launch": "A missing permission to launch is a problem." => may_not_launch;
    "validate/bad-key": "Rejected credentials never pass." => bad_key;
    "validate/may-not-check":
        "A check that is not permitted is unchecked, not a problem." => may_not_check;
    "validate/cannot-check":
        "A check that the cloud does not answer is unchecked, not a problem." => cannot_check;
}

fn request(lab: &Lab, change: impl FnOnce(&mut VmSpec)) -> ValidateVmRequest {
    let CreateVmRequest { scope, name, spec, .. } = lab.create_with(change);
    ValidateVmRequest { scope, name, spec }
}

fn shown(errors: &[Error]) -> Vec<String> {
    errors.iter().map(|error| Shown(error).to_string()).collect()
}

/// One of `errors` is about one of `fields`.
fn about(errors: &[Error], fields: &[&str]) -> Verdict {
    let found =
        errors.iter().any(|error| fields.iter().any(|field| error.field.starts_with(field)));
    check(found, &format!("a problem on {}", fields.join(" or ")), shown(errors))
}

fn among(errors: &[Error], kind: Kind) -> Verdict {
    check(
        errors.iter().any(|error| kind.fits(error)),
        &format!("among them, {kind}"),
        shown(errors),
    )
}

async fn good_spec(lab: &Lab) -> Verdict {
    let reply = lab.validate(request(lab, |spec| spec.key_name = ready::KEY_PAIR.into())).await?;
    same("the problems", shown(&reply.problems), [""; 0])?;
    let launches = lab.calls("RunInstances").await?;
    check(!launches.is_empty(), "a dry run", shown(&reply.unchecked))?;
    lab.count_vms(0, 0).await.map(drop)
}

async fn no_group(lab: &Lab) -> Verdict {
    let reply = lab.validate(request(lab, |spec| spec.security_groups.clear())).await?;
    same("the problems", shown(&reply.problems), [""; 0])?;
    among(&reply.warnings, INVALID.on("spec.security_groups"))
}

async fn all_at_once(lab: &Lab) -> Verdict {
    let request = request(lab, |spec| {
        (spec.image, spec.subnet) = (fresh_id("ami"), fresh_id("subnet"));
        (spec.security_groups, spec.key_name) = (vec![fresh_id("sg")], fresh_id("key"));
    });
    let mut problems = lab.validate(request).await?.problems;
    problems.retain(|problem| problem.code() == ErrorCode::FailedDependency);
    let fields = ["spec.image", "spec.subnet", "spec.security_groups", "spec.key_name"];
    fields.iter().try_for_each(|field| about(&problems, &[field]))
}

async fn own_checks(lab: &Lab) -> Verdict {
    let request = request(lab, |spec| {
        spec.instance_type.clear();
        spec.user_data = vec![b'x'; 16_385];
    });
    let problems =
        lab.validate(ValidateVmRequest { name: "Not A Name".into(), ..request }).await?.problems;
    let fields = ["name", "spec.instance_type", "spec.user_data"];
    fields.into_iter().try_for_each(|field| among(&problems, INVALID.on(field)))
}

async fn finds(lab: &Lab, fields: &[&str], spoil: fn(&mut VmSpec)) -> Verdict {
    about(&lab.validate(request(lab, spoil)).await?.problems, fields)
}

async fn may_not_launch(lab: &Lab) -> Verdict {
    lab.cloud.deny(&lab.key_id, "RunInstances").await?;
    among(&lab.validate(request(lab, |_| {})).await?.problems, DENIED)
}

async fn bad_key(lab: &Lab) -> Verdict {
    let scope = Some(lab.scope_with_wrong_secret());
    match lab.validate(ValidateVmRequest { scope, ..request(lab, |_| {}) }).await {
        Ok(reply) => among(&reply.problems, REJECTED),
        refused => refused.fails(REJECTED).map(drop),
    }
}

/// Validates a spec with a full subnet. Only DescribeSubnets reveals that; a dry run does not.
async fn unchecked(lab: &Lab, kind: Kind) -> Verdict {
    let reply = lab.validate(request(lab, |spec| spec.subnet = ready::SUBNET_FULL.into())).await?;
    same("the problems", shown(&reply.problems), [""; 0])?;
    among(&reply.unchecked, kind)
}

async fn may_not_check(lab: &Lab) -> Verdict {
    lab.cloud.deny(&lab.key_id, "DescribeSubnets").await?;
    unchecked(lab, DENIED).await
}

async fn cannot_check(lab: &Lab) -> Verdict {
    lab.inject(Fault::error("DescribeSubnets", 503, "Unavailable", "Try again.").forever()).await?;
    unchecked(lab, TRANSIENT).await
}
