//! CreateVm with choices: going on from one candidate to the next, without making two VMs.

use super::{once::same_vm_or_later, prelude::*};
use crate::testkit::mock::Capacity;

cases! {
    "fallback/token":
        "A create with choices launches under the token of the same spec filled in." => token;
    "fallback/next-zone":
        "A create goes on after a capacity error, and says what it passed over." => next_zone;
    "fallback/next-market":
        "A create goes on to on-demand if the account cannot launch spot." => next_market;
    "fallback/zone-ranks": "Of equal candidates, the zone with the lowest rank wins." => zone_ranks;
    "fallback/type-before-zone":
        "The order of types outranks that of zones, and what is left out says why."
        => type_before_zone;
    "fallback/none-left":
        "With every candidate refused, a create is a definite capacity error." => none_left;
    "fallback/other-failure":
        "A failure that every candidate would have ends the create." => other_failure;
    "fallback/repeat":
        "A repeat returns the VM of a later candidate, without spec_differs." => repeat;
    "fallback/unknown-outcome":
        "While a candidate's outcome is unknown, no other launches." => unknown_outcome;
    "fallback/hidden-despite-capacity-error":
        "A repeat finds its hidden VM, although others have since had capacity errors."
        => hidden_despite_capacity_error;
    "fallback/plain-create":
        "A plain create is sent to EC2, whatever capacity errors others have had." => plain_create;
}

pub(super) const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

pub(super) fn one_type() -> Choices {
    Choices { instance_types: vec![ready::INSTANCE_TYPE.into()], ..ready::choices() }
}

/// A create with one type, and the given zones in order of preference.
pub(super) fn in_zones(lab: &Lab, name: &str, zones: &[&str]) -> CreateVmRequest {
    let zones: Vec<_> = zones.iter().map(ToString::to_string).collect();
    CreateVmRequest {
        name: name.into(),
        spec: Some(VmSpec { instance_profile: ready::PROFILE.into(), ..VmSpec::default() }),
        zone_ranks: zones.iter().cloned().zip(0..).collect(),
        choices: Some(Choices { zones, ..one_type() }),
        ..lab.create_request()
    }
}

pub(super) async fn exhaust_zone_a(lab: &Lab) -> Verdict {
    Ok(lab.cloud.set_capacity(Capacity::none().zone('a').caller(&lab.key_id)).await?)
}

async fn token(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    let vm = lab.created(in_zones(lab, NAME, &ZONES[..1])).await?;
    let on_demand = Market { r#type: "on-demand".into(), ..Market::default() };
    let by_hand = lab.create_with(|spec| spec.market = Some(on_demand));
    same("the VM of a plain create", lab.created(by_hand).await?.instance_id, vm.instance_id)?;
    let real = lab.only_vm().await?;
    let (image, instance_type) = (&*real.image, &*real.instance_type);
    same("the image and type", (image, instance_type), (ready::IMAGE, ready::INSTANCE_TYPE))?;
    same("the groups", real.interfaces[0].security_groups.clone(), [ready::SECURITY_GROUP])
}

async fn next_zone(lab: &Lab) -> Verdict {
    exhaust_zone_a(lab).await?;
    let mut reply = lab.create(in_zones(lab, NAME, &ZONES)).await?;
    same("the VM's zone", lab.only_vm().await?.zone, ZONES[1])?;
    same("how many candidates were passed over", reply.passed_over.len(), 1)?;
    let PassedOver { choice, error } = reply.passed_over.remove(0);
    same("that candidate's zone", present("a choice", choice)?.zone, ZONES[0])?;
    let error = present("an error", error)?;
    NO_CAPACITY.check(&error)?;
    same("capacity_error", error.capacity_error, true)
}

async fn next_market(lab: &Lab) -> Verdict {
    let code = "AuthFailure.ServiceLinkedRoleCreationNotPermitted";
    let no_role = Fault::error("RunInstances", 403, code, "The role cannot be created.");
    lab.inject(no_role.containing("spot").forever()).await?;
    let mut request = in_zones(lab, NAME, &ZONES[..1]);
    request.choices.get_or_insert_default().markets = vec!["spot".into(), "on-demand".into()];
    let mut reply = lab.create(request).await?;
    same("the market", present("a VM", reply.vm)?.market, "on-demand")?;
    let error =
        present("why spot was passed over", reply.passed_over.pop().and_then(|it| it.error))?;
    BLOCKED.check(&error)
}

async fn zone_ranks(lab: &Lab) -> Verdict {
    for order in [[ZONES[2], ZONES[0]], [ZONES[0], ZONES[2]]] {
        same("the VM's zone", lab.created(in_zones(lab, NAME, &order)).await?.zone, order[0])?;
        lab.delete(lab.delete_request()).await?;
    }
    Ok(())
}

async fn type_before_zone(lab: &Lab) -> Verdict {
    let mut request = in_zones(lab, NAME, &ZONES);
    let types = &mut request.choices.get_or_insert_default().instance_types;
    types.insert(0, ready::INSTANCE_TYPE_ZONE_B.into());
    let left_out = lab.create(request).await?.left_out;
    same("the VM's type", lab.only_vm().await?.instance_type, ready::INSTANCE_TYPE_ZONE_B)?;
    let names_it = left_out.iter().any(|it| it.field == "choices.instance_types[0]");
    check(names_it, "left_out to name choices.instance_types[0]", left_out)
}

async fn none_left(lab: &Lab) -> Verdict {
    lab.cloud.set_capacity(Capacity::none().caller(&lab.key_id)).await?;
    let error = lab.create(in_zones(lab, NAME, &ZONES)).await.fails(NO_CAPACITY)?;
    same("outcome_unknown", error.outcome_unknown, false)?;
    same("capacity_error", error.capacity_error, true)?;
    same("the launches that were tried", lab.calls("RunInstances").await?.len(), ZONES.len())
}

async fn other_failure(lab: &Lab) -> Verdict {
    let mut request = in_zones(lab, NAME, &ZONES);
    request.spec.get_or_insert_default().instance_profile = "absent".into();
    let error = lab.create(request).await.fails(IN_GRACE)?;
    same("capacity_error", error.capacity_error, false)?;
    same("the launches that were tried", lab.calls("RunInstances").await?.len(), 1)
}

async fn repeat(lab: &Lab) -> Verdict {
    exhaust_zone_a(lab).await?;
    lab.created(in_zones(lab, NAME, &ZONES)).await?;
    lab.cloud.clear_capacity().await?;
    same("spec_differs", lab.create(in_zones(lab, NAME, &ZONES)).await?.spec_differs, false)?;
    same("the VM's zone", lab.only_vm().await?.zone, ZONES[1])
}

/// Launches a hidden VM in zone a, and drops EC2's reply so that the driver does not know of it.
async fn lose_a_launch(lab: &Lab) -> Verdict<String> {
    lab.configure(|it| it.hide_time = LONG).await?;
    lab.inject(Fault::disconnect("RunInstances").after_acting().forever()).await?;
    let error = lab.create(in_zones(lab, NAME, &ZONES[..2])).await.fails(TRANSIENT)?;
    same("outcome_unknown", error.outcome_unknown, true)?;
    lab.cloud.clear_faults().await?;
    Ok(lab.only_vm().await?.id)
}

async fn unknown_outcome(lab: &Lab) -> Verdict {
    let id = lose_a_launch(lab).await?;
    same_vm_or_later(lab, in_zones(lab, NAME, &[ZONES[1], ZONES[0]]), &id).await?;
    lab.only_vm().await.map(drop)
}

/// A driver that went by the remembered error would try the next candidate, and launch a second VM.
async fn hidden_despite_capacity_error(lab: &Lab) -> Verdict {
    let id = lose_a_launch(lab).await?;
    exhaust_zone_a(lab).await?;
    lab.create(in_zones(lab, "another", &ZONES[..1])).await.fails(NO_CAPACITY)?;
    same("the VM", lab.created(in_zones(lab, NAME, &ZONES[..2])).await?.instance_id, id)?;
    lab.only_vm().await.map(drop)
}

async fn plain_create(lab: &Lab) -> Verdict {
    exhaust_zone_a(lab).await?;
    lab.create(in_zones(lab, "another", &ZONES[..1])).await.fails(NO_CAPACITY)?;
    lab.cloud.clear_capacity().await?;
    same("the VM", lab.launch().await?.instance_id, lab.only_vm().await?.id)
}
