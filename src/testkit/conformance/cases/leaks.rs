use std::time::{Duration, SystemTime};

use super::prelude::*;

cases! {
    "leaks/delete-hidden":
        "A delete right after a create never says gone while the VM is hidden." => delete_hidden;
    "leaks/delete-hidden-namesake":
        "A terminated namesake does not make a hidden VM read as gone." => delete_hidden_namesake;
    "leaks/delete-waits-for-hidden":
        "With wait, a delete waits until EC2 shows the VM, and ends it." => delete_waits_for_hidden;
    "leaks/delete-after-lost-reply":
        "A delete after an unanswered launch does not say gone." => delete_after_lost_reply;
    "leaks/terminate-misses":
        "Not-found from TerminateInstances is not taken for gone." => terminate_misses;
    "leaks/terminate-denied":
        "A denied termination of a new VM is retryable, since EC2 may not know the VM yet."
        => terminate_denied;
    "leaks/last-create-time":
        "Soon after last_create_time, a VM that is not found is TRANSIENT." => recent_create;
    "leaks/old-create-time":
        "Long after last_create_time, a VM that is not found is gone." => old_create;
    "leaks/tagged-at-launch":
        "A VM has its name and cluster from the launch request itself." => tagged_at_launch;
    "leaks/listed-during-create":
        "A VM whose create has not returned is listed, with its name." => listed_during_create;
    "leaks/later-step-fails":
        "A failed step after the launch shows, and the next create finishes it."
        => later_step_fails;
    "leaks/volumes": "No volume or interface outlives the VM, whatever the image maps." => volumes;
    "leaks/kept-volume": "A volume outlives the VM if the spec says so." => kept_volume;
    "leaks/spot": "Deleting a spot VM needs no modification, and leaves no open request." => spot;
}

/// Checks that each delete is TRANSIENT while the VM is hidden, and that one works once it shows.
async fn deleted_once_visible(lab: &Lab, id: &str, requests: &[DeleteVmRequest]) -> Verdict {
    for request in requests {
        lab.delete(request.clone()).await.fails(TRANSIENT)?;
    }
    lab.change(id, VmChange::Reveal).await?;
    lab.retry_transient(|| lab.delete(lab.delete_request())).await?;
    let state = lab.cloud.vm(id).await?.state;
    check(!state.is_live(), "the VM to be terminated", state)
}

async fn delete_hidden(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    let vm = lab.launch().await?;
    lab.get(lab.get_request()).await.fails(TRANSIENT)?;
    let requests = [lab.delete_request(), lab.delete_by_id(&vm.provider_id)];
    deleted_once_visible(lab, &vm.instance_id, &requests).await
}

async fn delete_hidden_namesake(lab: &Lab) -> Verdict {
    lab.launch().await?;
    lab.delete(lab.delete_request()).await?;
    lab.configure(|it| it.hide_time = LONG).await?;
    let vm = lab.launch().await?;
    deleted_once_visible(lab, &vm.instance_id, &[lab.delete_request()]).await
}

async fn delete_waits_for_hidden(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = Duration::from_secs(3)).await?;
    lab.launch().await?;
    lab.delete(DeleteVmRequest { wait: true, ..lab.delete_request() }).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn delete_after_lost_reply(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    lab.inject(Fault::disconnect("RunInstances").after_acting().forever()).await?;
    lab.create(lab.create_request()).await.fails(TRANSIENT)?;
    deleted_once_visible(lab, &lab.only_vm().await?.id, &[lab.delete_request()]).await
}

async fn terminate_misses(lab: &Lab) -> Verdict {
    let message = format!("The instance ID '{}' does not exist", lab.launch().await?.instance_id);
    lab.inject(Fault::error("TerminateInstances", 400, "InvalidInstanceID.NotFound", &message))
        .await?;
    lab.retry_transient(|| lab.delete(lab.delete_request())).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn terminate_denied(lab: &Lab) -> Verdict {
    lab.launch().await?;
    lab.cloud.deny(&lab.key_id, "TerminateInstances").await?;
    lab.delete(lab.delete_request()).await.fails(DENIED_FOR_NOW)?;
    lab.cloud.allow(&lab.key_id, "TerminateInstances").await?;
    lab.delete(lab.delete_request()).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn recent_create(lab: &Lab) -> Verdict {
    let last_create_time = Some(SystemTime::now().into());
    let id = lab.seed_one(lab.seed_of(1, NAME)).await?;
    lab.change(&id, VmChange::Hide(LONG)).await?;
    lab.get(GetVmRequest { last_create_time, ..lab.get_request() }).await.fails(TRANSIENT)?;
    let requests = [lab.delete_request(), lab.delete_by_id(&id)];
    let requests = requests.map(|request| DeleteVmRequest { last_create_time, ..request });
    deleted_once_visible(lab, &id, &requests).await
}

async fn old_create(lab: &Lab) -> Verdict {
    let age = lab.timing.visibility_window.saturating_add(Duration::from_secs(60));
    let last_create_time = SystemTime::now().checked_sub(age).map(Into::into);
    lab.get(GetVmRequest { last_create_time, ..lab.get_request() }).await.fails(NOT_FOUND)?;
    let reply = lab.delete(DeleteVmRequest { last_create_time, ..lab.delete_request() }).await?;
    same("VMs on their way out", reply.vms, [])
}

async fn tagged_at_launch(lab: &Lab) -> Verdict {
    // This fault hits a separate CreateTags call, but not the tags in a launch.
    lab.inject(Fault::throttle("CreateTags").forever()).await?;
    lab.launch().await?;
    let vm = lab.only_vm().await?;
    let cluster = vm.tags.get(&format!("kubernetes.io/cluster/{}", lab.cluster));
    same("the name and cluster tags", (vm.name(), cluster.map(|it| &**it)), (NAME, Some("owned")))
}

async fn listed_during_create(lab: &Lab) -> Verdict {
    lab.configure(|it| it.start_time = LONG).await?;
    let names = async {
        lab.until_launched().await?;
        let vms = lab.pages(lab.list_request()).await?.concat();
        same("the listed names", Vec::from_iter(vms.iter().map(|vm| &vm.name)), [NAME])
    };
    tokio::select! {
        verdict = names => verdict,
        answer = lab.create(CreateVmRequest { wait: true, ..lab.create_request() }) => {
            check(false, "CreateVm to go on waiting", answer?)
        }
    }
}

async fn refuse_modifications(lab: &Lab) -> Verdict {
    for action in ["ModifyInstanceAttribute", "ModifyNetworkInterfaceAttribute"] {
        lab.inject(Fault::error(action, 503, "Unavailable", "Try again.").forever()).await?;
    }
    Ok(())
}

async fn later_step_fails(lab: &Lab) -> Verdict {
    refuse_modifications(lab).await?;
    let request = lab.create_with(|spec| spec.source_dest_check = Some(false));
    let error = lab.create(request.clone()).await.fails(TRANSIENT)?;
    same("outcome_unknown", error.outcome_unknown, true)?;
    let vm = lab.got(lab.get_request()).await?;
    same("source_dest_check", vm.source_dest_check, Some(true))?;
    let named = LaunchedVm { provider_id: vm.provider_id, node_name: vm.node_name };
    same("the error's VM", error.vm, Some(named))?;

    lab.cloud.clear_faults().await?;
    same("source_dest_check", lab.created(request).await?.source_dest_check, Some(false))?;
    let checks = lab.only_vm().await?.interfaces.into_iter().map(|it| it.source_dest_check);
    same("the interfaces' real checks", Vec::from_iter(checks), [false])
}

/// Launches and deletes the VM, and returns it as it really is.
async fn life_of(lab: &Lab, request: CreateVmRequest) -> Verdict<crate::testkit::mock::Vm> {
    let id = lab.created(request).await?.instance_id;
    lab.delete(DeleteVmRequest { wait: true, ..lab.delete_request() }).await?;
    Ok(lab.cloud.vm(&id).await?)
}

fn data_disk(delete_on_termination: Option<bool>) -> BlockDevice {
    let (device_name, size_gib) = ("/dev/sdf".into(), Some(10));
    BlockDevice { device_name, size_gib, delete_on_termination, ..BlockDevice::default() }
}

async fn volumes(lab: &Lab) -> Verdict {
    let request = lab.create_with(|spec| {
        spec.image = ready::IMAGE_KEEPS_ROOT.into();
        spec.block_devices = vec![data_disk(None)];
    });
    let vm = life_of(lab, request).await?;
    same("the number of volumes", vm.volumes.len(), 2)?;
    same("what is left", vm.leftovers, [""; 0])
}

async fn kept_volume(lab: &Lab) -> Verdict {
    let request = lab.create_with(|spec| spec.block_devices = vec![data_disk(Some(false))]);
    let vm = life_of(lab, request).await?;
    let kept =
        present("a volume at /dev/sdf", vm.volumes.iter().find(|it| it.device == "/dev/sdf"))?;
    same("what is left", &vm.leftovers, &[&*kept.id])
}

async fn spot(lab: &Lab) -> Verdict {
    refuse_modifications(lab).await?;
    let market = Market { r#type: "spot".into(), ..Market::default() };
    let vm = life_of(lab, lab.create_with(|spec| spec.market = Some(market))).await?;
    same("the market", lab.got(lab.get_by_id(&vm.id)).await?.market, "spot")?;
    same("what is left", vm.leftovers, [""; 0])
}
