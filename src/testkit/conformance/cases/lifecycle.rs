use std::time::Duration;

use super::prelude::*;
use crate::testkit::mock::State;

cases! {
    "lifecycle/create": "CreateVm launches one VM and describes it." => create;
    "lifecycle/create-wait": "With wait, CreateVm answers once the VM runs." => create_wait;
    "lifecycle/get-by-name": "GetVm finds a live VM by its name." => get_by_name;
    "lifecycle/get-by-id":
        "GetVm takes a provider id with a zone or a region, or a bare id." => get_by_id;
    "lifecycle/get-wait":
        "With wait, GetVm answers once the VM runs, even if EC2 hides it at first." => get_wait;
    "lifecycle/get-wait-dies":
        "With wait, GetVm fails with the cause if the VM dies first." => get_wait_dies;
    "lifecycle/get-missing": "GetVm of a VM that never was is VmNotFound." => get_missing;
    "lifecycle/get-terminated":
        "A terminated VM is shown by id, and not found by name." => get_terminated;
    "lifecycle/delete-by-name": "DeleteVm terminates the VM with the name." => delete_by_name;
    "lifecycle/delete-by-id": "DeleteVm terminates the VM with the provider id." => delete_by_id;
    "lifecycle/delete-wait":
        "With wait, DeleteVm answers once the VM is terminated." => delete_wait;
    "lifecycle/delete-in-progress":
        "A VM that is shutting down is not yet gone." => delete_in_progress;
    "lifecycle/delete-terminated":
        "A terminated VM that EC2 still shows counts as gone." => delete_terminated;
    "lifecycle/delete-long-gone":
        "Deleting a VM that is long gone succeeds, every time." => delete_long_gone;
    "lifecycle/terminated-from-outside":
        "The next get and list see an outside termination." => terminated_from_outside;
    "lifecycle/stopped": "A stopped VM keeps its name, and can be deleted." => stopped;
    "lifecycle/few-calls": "A life cycle takes few cloud calls, and no dry run." => few_calls;
}

async fn create(lab: &Lab) -> Verdict {
    let reply = lab.create(lab.create_request()).await?;
    let (vm, real) = (present("a VM", reply.vm)?, lab.only_vm().await?);
    same("spec_differs", reply.spec_differs, false)?;
    same("the provider id", &vm.provider_id, &format!("aws:///{}/{}", real.zone, real.id))?;
    same(
        "name, id, zone, type, image and market",
        [&vm.name, &vm.instance_id, &vm.zone, &vm.instance_type, &vm.image, &vm.market],
        [NAME, &real.id, &real.zone, ready::INSTANCE_TYPE, ready::IMAGE, "on-demand"],
    )?;
    same("the subnet", &*vm.subnet, ready::SUBNET)?;
    same("the groups", &vm.security_groups, &real.interfaces[0].security_groups)?;
    same(
        "the launch time",
        vm.launch_time.map(|it| it.seconds),
        Some(real.launch_time.as_second()),
    )?;
    check(matches!(vm.state(), VmState::Pending | VmState::Running), "a starting VM", vm.state())
}

async fn create_wait(lab: &Lab) -> Verdict {
    lab.configure(|it| it.start_time = Duration::from_secs(1)).await?;
    let vm = lab.created(CreateVmRequest { wait: true, ..lab.create_request() }).await?;
    let real = lab.only_vm().await?;
    same(
        "the state, and the real one",
        (vm.state(), real.state),
        (VmState::Running, State::Running),
    )?;
    same("the volumes", vm.volume_ids, Vec::from_iter(real.volumes.into_iter().map(|it| it.id)))?;
    let ip = &present("an interface", real.interfaces.first())?.private_ip;
    same("the node name", vm.node_name, format!("ip-{}.ec2.internal", ip.replace('.', "-")))?;
    let internal = Address { r#type: "InternalIP".into(), address: ip.clone() };
    check(vm.addresses.contains(&internal), "the private address as InternalIP", vm.addresses)
}

async fn get_by_name(lab: &Lab) -> Verdict {
    lab.seed(lab.seed_of(2, "worker-{n}")).await?;
    let vm = lab.launch().await?;
    same("the provider id", lab.got(lab.get_request()).await?.provider_id, vm.provider_id)
}

async fn get_by_id(lab: &Lab) -> Verdict {
    let vm = lab.launch().await?;
    let regional = format!("aws:///{}/{}", ready::REGION, vm.instance_id);
    for id in [&vm.provider_id, &regional, &vm.instance_id] {
        same("the provider id", &lab.got(lab.get_by_id(id)).await?.provider_id, &vm.provider_id)?;
    }
    Ok(())
}

async fn get_wait(lab: &Lab) -> Verdict {
    lab.configure(|it| {
        (it.hide_time, it.start_time) = (Duration::from_secs(1), Duration::from_secs(4))
    })
    .await?;
    lab.launch().await?;
    let vm = lab.got(GetVmRequest { wait: true, ..lab.get_request() }).await?;
    same("the state", vm.state(), VmState::Running)
}

async fn get_wait_dies(lab: &Lab) -> Verdict {
    lab.configure(|it| it.start_time = LONG).await?;
    let id = lab.launch().await?.instance_id;
    let (code, message) = ("Server.InsufficientInstanceCapacity".into(), "No capacity".into());
    lab.change(&id, VmChange::Kill { code, message }).await?;
    let error =
        lab.get(GetVmRequest { wait: true, ..lab.get_by_id(&id) }).await.fails(NO_CAPACITY)?;
    same("outcome_unknown", error.outcome_unknown, false)
}

async fn get_missing(lab: &Lab) -> Verdict {
    lab.get(lab.get_request()).await.fails(NOT_FOUND)?;
    lab.get(lab.get_by_id(&fresh_id("i"))).await.fails(NOT_FOUND).map(drop)
}

async fn get_terminated(lab: &Lab) -> Verdict {
    let vm = lab.launch().await?;
    lab.delete(lab.delete_request()).await?;
    let dead = lab.got(lab.get_by_id(&vm.provider_id)).await?;
    same("the state and the failure", (dead.state(), dead.failure), (VmState::Terminated, None))?;
    lab.get(lab.get_request()).await.fails(NOT_FOUND).map(drop)
}

async fn delete_by_name(lab: &Lab) -> Verdict {
    lab.launch().await?;
    lab.delete(lab.delete_request()).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn delete_by_id(lab: &Lab) -> Verdict {
    let vm = lab.launch().await?;
    lab.delete(lab.delete_by_id(&vm.provider_id)).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn delete_wait(lab: &Lab) -> Verdict {
    lab.configure(|it| it.end_time = Duration::from_secs(1)).await?;
    let vm = lab.launch().await?;
    let reply = lab.delete(DeleteVmRequest { wait: true, ..lab.delete_request() }).await?;
    same("the real state", lab.cloud.vm(&vm.instance_id).await?.state, State::Terminated)?;
    same("VMs on their way out", reply.vms, [])
}

async fn delete_in_progress(lab: &Lab) -> Verdict {
    lab.configure(|it| it.end_time = LONG).await?;
    let vm = lab.launch().await?;
    for request in [lab.delete_request(), lab.delete_request(), lab.delete_by_id(&vm.provider_id)] {
        let leaving: Vec<_> = lab.delete(request).await?.vms.iter().map(Vm::state).collect();
        same("VMs on their way out", leaving, [VmState::Terminating])?;
    }
    same("the state", lab.got(lab.get_by_id(&vm.provider_id)).await?.state(), VmState::Terminating)
}

async fn delete_terminated(lab: &Lab) -> Verdict {
    let vm = lab.launch().await?;
    lab.delete(lab.delete_request()).await?;
    for request in [lab.delete_request(), lab.delete_by_id(&vm.provider_id)] {
        same("VMs on their way out", lab.delete(request).await?.vms, [])?;
    }
    Ok(())
}

async fn delete_long_gone(lab: &Lab) -> Verdict {
    let id = lab.seed_one(lab.seed_of(1, NAME)).await?;
    lab.change(&id, VmChange::Forget).await?;
    for request in [lab.delete_by_id(&id), lab.delete_request(), lab.delete_by_id(&id)] {
        same("VMs on their way out", lab.delete(request).await?.vms, [])?;
    }
    Ok(())
}

async fn terminated_from_outside(lab: &Lab) -> Verdict {
    let vm = lab.launch().await?;
    lab.got(lab.get_request()).await?;
    same("the listing", lab.listed(lab.list_request()).await?, [&*vm.instance_id])?;
    lab.change(&vm.instance_id, VmChange::Terminate).await?;
    lab.get(lab.get_request()).await.fails(NOT_FOUND)?;
    same("the listing", lab.listed(lab.list_request()).await?, [""; 0])
}

async fn stopped(lab: &Lab) -> Verdict {
    let id = lab.launch().await?.instance_id;
    lab.change(&id, VmChange::Stop).await?;
    let again = lab.launch().await?;
    same("the VM and its state", (&again.instance_id, again.state()), (&id, VmState::Stopped))?;
    lab.delete(lab.delete_request()).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn few_calls(lab: &Lab) -> Verdict {
    lab.launch().await?;
    lab.got(lab.get_request()).await?;
    lab.listed(lab.list_request()).await?;
    lab.delete(lab.delete_request()).await?;
    let calls = lab.calls("").await?;
    check(calls.len() <= 12, "at most 12 cloud calls", calls.len())?;
    let dry =
        calls.iter().find(|call| call.parameters.get("DryRun").is_some_and(|it| it == "true"));
    same("dry runs", dry.map(|call| &call.action), None)
}
