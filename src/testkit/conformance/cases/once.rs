use std::time::{Duration, SystemTime};

use futures::future::try_join_all;
use tokio::time::sleep;

use super::prelude::*;

cases! {
    "once/window-ends":
        "Once the window has passed with no VM, a changed spec launches." => window_ends;
    "once/repeat": "Repeating a create returns the same VM." => repeat;
    "once/concurrent": "Creates for one name at the same time make one VM." => concurrent;
    "once/hidden": "Repeating a create while EC2 hides the VM makes no second one." => hidden;
    "once/hidden-other-identity":
        "Repeating a hidden VM's create with another access key makes no second one."
        => hidden_other_identity;
    "once/reply-lost":
        "A launch whose connection drops makes one VM." => bad_reply(Fault::disconnect(RUN));
    "once/reply-5xx":
        "A launch that succeeds but answers 500 makes one VM."
        => bad_reply(Fault::error(RUN, 500, "InternalError", "An internal error has occurred"));
    "once/reply-unreadable":
        "A launch whose reply is cut short makes one VM."
        => bad_reply(Fault::raw(RUN, 200, "<RunInstancesRespo"));
    "once/caller-hangs-up":
        "A caller that hangs up during the launch gets that VM next time." => caller_hangs_up;
    "once/outcome-unknown":
        "A launch that is never answered is reported with outcome_unknown." => outcome_unknown;
    "once/look-up-fails":
        "A create whose look-up fails launches nothing beside the VM." => look_up_fails;
    "once/spec-differs":
        "A create with another spec returns the live VM, with spec_differs." => spec_differs;
    "once/changed-spec-waits":
        "A changed spec launches nothing while a VM may be hidden." => changed_spec_waits;
    "once/changed-spec-flicker":
        "A changed spec launches nothing when the VM is seen once and then missed."
        => changed_spec_flicker;
    "once/last-create-time":
        "A changed spec launches nothing soon after last_create_time." => last_create_time;
    "once/corrected-spec":
        "After refused launches a corrected spec launches at once." => corrected_spec;
    "once/name-reused":
        "A name is used again, though EC2 refuses its old token." => name_reused(false);
    "once/name-reused-replay":
        "A name is used again, though EC2 replays its dead VM." => name_reused(true);
    "once/replaced-once":
        "After an outside termination, repeated creates make one new VM." => replaced_once;
    "once/known-id-missed":
        "A create with a provider id launches nothing when EC2 misses it." => known_id_missed;
    "once/known-id-gone":
        "A create with the provider id of a VM that is gone is VmNotFound." => known_id_gone;
}

const RUN: &str = "RunInstances";

fn changed(lab: &Lab) -> CreateVmRequest {
    lab.create_with(|spec| spec.user_data = b"a fresh join token".into())
}

/// A create that may be told to come back later, but may not return any other VM than `id`.
pub(super) async fn same_vm_or_later(lab: &Lab, request: CreateVmRequest, id: &str) -> Verdict {
    match lab.create(request).await {
        Ok(reply) => same("the VM", present("a VM", reply.vm)?.instance_id, id),
        refused => refused.fails(TRANSIENT).map(drop),
    }
}

async fn window_ends(lab: &Lab) -> Verdict {
    lab.may_wait(lab.timing.visibility_window)?;
    lab.inject(Fault::disconnect(RUN).forever()).await?;
    lab.create(lab.create_request()).await.fails(TRANSIENT)?;
    lab.cloud.clear_faults().await?;
    sleep(lab.timing.visibility_window).await;
    lab.retry_transient(|| lab.create(changed(lab))).await?;
    lab.only_vm().await.map(drop)
}

async fn repeat(lab: &Lab) -> Verdict {
    let first = lab.launch().await?;
    let again = lab.create(lab.create_request()).await?;
    same("spec_differs", again.spec_differs, false)?;
    same("the VM", present("a VM", again.vm)?.provider_id, first.provider_id)?;
    lab.only_vm().await.map(drop)
}

async fn concurrent(lab: &Lab) -> Verdict {
    lab.configure(|it| it.latency = Duration::from_millis(100)).await?;
    let creates = (0..8).map(|_| lab.retry_transient(|| lab.create(lab.create_request())));
    let replies = try_join_all(creates).await?;
    let id = lab.only_vm().await?.id;
    let mut vms = replies.into_iter().map(|reply| reply.vm.unwrap_or_default());
    vms.try_for_each(|vm| same("the VM", &vm.instance_id, &id))
}

async fn hidden(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    let id = lab.launch().await?.instance_id;
    for _ in 0..2 {
        same_vm_or_later(lab, lab.create_request(), &id).await?;
    }
    lab.only_vm().await.map(drop)
}

async fn hidden_other_identity(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    let id = lab.launch().await?.instance_id;
    let scope = Some(lab.scope_as(access_key(&lab.other_key().await?, ready::SECRET)));
    same_vm_or_later(lab, CreateVmRequest { scope, ..lab.create_request() }, &id).await?;
    lab.only_vm().await.map(drop)
}

async fn bad_reply(lab: &Lab, fault: Fault) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    lab.inject(fault.after_acting()).await?;
    let reply = lab.retry_transient(|| lab.create(lab.create_request())).await?;
    same("the VM", present("a VM", reply.vm)?.instance_id, lab.only_vm().await?.id)
}

async fn caller_hangs_up(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    lab.inject(Fault::delay(RUN, Duration::from_secs(2)).after_acting()).await?;
    tokio::select! {
        launched = lab.until_launched() => launched?,
        answer = lab.create(lab.create_request()) => drop(answer?),
    }
    let reply = lab.retry_transient(|| lab.create(lab.create_request())).await?;
    same("the VM", present("a VM", reply.vm)?.instance_id, lab.only_vm().await?.id)
}

async fn outcome_unknown(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    lab.inject(Fault::disconnect(RUN).after_acting().forever()).await?;
    let error = lab.create(lab.create_request()).await.fails(TRANSIENT)?;
    same("outcome_unknown", error.outcome_unknown, true)?;
    lab.only_vm().await.map(drop)
}

async fn look_up_fails(lab: &Lab) -> Verdict {
    lab.seed(lab.seed_of(1, NAME)).await?;
    lab.inject(Fault::error("DescribeInstances", 503, "Unavailable", "Try again.").forever())
        .await?;
    let answer = lab.create(lab.create_request()).await;
    lab.only_vm().await?;
    same("outcome_unknown", answer.fails(TRANSIENT)?.outcome_unknown, false)
}

async fn spec_differs(lab: &Lab) -> Verdict {
    let first = lab.launch().await?;
    let other_uid = CreateVmRequest { uid: "another".into(), ..lab.create_request() };
    for request in [changed(lab), other_uid] {
        let reply = lab.create(request).await?;
        same("spec_differs", reply.spec_differs, true)?;
        same("the VM", &present("a VM", reply.vm)?.provider_id, &first.provider_id)?;
    }
    lab.only_vm().await.map(drop)
}

async fn changed_spec_waits(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    let id = lab.launch().await?.instance_id;
    // A client token is valid in one zone only, so EC2 would not stop a launch in another zone.
    let other_zone = lab.create_with(|spec| spec.subnet = ready::SUBNET_B.into());
    for request in [changed(lab), other_zone] {
        let error = lab.create(request).await.fails(TRANSIENT)?;
        same("outcome_unknown", error.outcome_unknown, false)?;
    }
    lab.change(&id, VmChange::Reveal).await?;
    same("the VM", lab.created(changed(lab)).await?.instance_id, lab.only_vm().await?.id)
}

async fn changed_spec_flicker(lab: &Lab) -> Verdict {
    let id = lab.launch().await?.instance_id;
    lab.got(lab.get_request()).await?;
    lab.change(&id, VmChange::Hide(LONG)).await?;
    same_vm_or_later(lab, changed(lab), &id).await?;
    lab.only_vm().await.map(drop)
}

async fn last_create_time(lab: &Lab) -> Verdict {
    let last_create_time = Some(SystemTime::now().into());
    let id = lab.seed_one(lab.seed_of(1, NAME)).await?;
    lab.change(&id, VmChange::Hide(LONG)).await?;
    lab.create(CreateVmRequest { last_create_time, ..changed(lab) }).await.fails(TRANSIENT)?;
    lab.only_vm().await.map(drop)
}

async fn corrected_spec(lab: &Lab) -> Verdict {
    lab.configure(|it| it.failure_binds_token = true).await?;
    let no_capacity =
        Fault::error(RUN, 500, "InsufficientInstanceCapacity", "Insufficient capacity.");
    lab.inject(no_capacity.containing("c5.").forever()).await?;
    for size in ["c5.large", "c5.xlarge"] {
        let request = lab.create_with(|spec| spec.instance_type = size.into());
        lab.create(request).await.fails(NO_CAPACITY)?;
    }
    same("the VM", lab.launch().await?.instance_id, lab.only_vm().await?.id)
}

async fn name_reused(lab: &Lab, replay_dead: bool) -> Verdict {
    lab.configure(|it| it.replay_dead = replay_dead).await?;
    lab.launch().await?;
    lab.delete(lab.delete_request()).await?;
    lab.launch().await?;
    lab.delete(lab.delete_request()).await?;
    // With no dead VM in sight, only EC2's answer can tell that a token is spent.
    for vm in lab.count_vms(2, 0).await? {
        lab.change(&vm.id, VmChange::Forget).await?;
    }
    let vm = lab.launch().await?;
    let newest = present("a VM", lab.count_vms(3, 1).await?.pop())?;
    same("the VM", vm.instance_id, newest.id)
}

async fn replaced_once(lab: &Lab) -> Verdict {
    let old = lab.launch().await?.instance_id;
    lab.change(&old, VmChange::Terminate).await?;
    lab.configure(|it| it.hide_time = LONG).await?;
    let new = lab.launch().await?.instance_id;
    for _ in 0..2 {
        same_vm_or_later(lab, lab.create_request(), &new).await?;
    }
    lab.count_vms(2, 1).await.map(drop)
}

async fn known_id_missed(lab: &Lab) -> Verdict {
    let last_create_time = Some(SystemTime::now().into());
    let provider_id = lab.seed_one(lab.seed_of(1, NAME)).await?;
    lab.change(&provider_id, VmChange::Hide(LONG)).await?;
    let request = CreateVmRequest { provider_id, last_create_time, ..lab.create_request() };
    lab.create(request).await.fails(TRANSIENT)?;
    lab.only_vm().await.map(drop)
}

async fn known_id_gone(lab: &Lab) -> Verdict {
    let request = CreateVmRequest { provider_id: fresh_id("i"), ..lab.create_request() };
    lab.create(request).await.fails(NOT_FOUND)?;
    lab.count_vms(0, 0).await.map(drop)
}
