//! What `RunInstances` cannot ask for is done after it. EC2 has no client token for those calls, so
//! a driver that simply repeats `AssignIpv6Addresses` gives an interface a prefix too many.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::sleep;

use super::prelude::*;
use crate::testkit::mock;

cases! {
    "steps/dual-stack":
        "Each interface gets its IPv6 addresses, prefixes and source check, and a repeat adds none."
        => dual_stack;
    "steps/prefix-reply-lost":
        "An assignment whose connection drops adds no prefix too many."
        => survives(Fault::disconnect(ASSIGN).after_acting());
    "steps/prefix-reply-5xx":
        "An assignment that succeeds but answers 500 adds no prefix too many."
        => survives(Fault::error(ASSIGN, 500, "InternalError", "An error.").after_acting().times(3));
    "steps/prefix-request-lost":
        "An assignment that never arrived is made up for."
        => survives(Fault::disconnect(ASSIGN).skip(1));
    "steps/launch-reply-lost":
        "A launch whose connection drops is finished all the same."
        => survives(Fault::disconnect("RunInstances").after_acting());
    "steps/check-reply-lost":
        "A change of the source check whose connection drops is finished all the same."
        => survives(Fault::disconnect(MODIFY).after_acting());
    "steps/stale-look-ups":
        "A repeat adds no prefix while EC2 still shows the interface without it." => stale_look_ups;
    "steps/interrupted":
        "A create that fails between two assignments has outcome_unknown, and the next finishes it."
        => interrupted;
    "steps/caller-hangs-up":
        "A caller that hangs up during an assignment gets the VM finished next time."
        => caller_hangs_up;
    "steps/concurrent":
        "Creates at the same time, as two identities, add no prefix too many." => concurrent;
    "steps/known-id":
        "A create with a provider id finishes a VM that another spec launched." => known_id;
    "steps/denied":
        "A denied step on a new VM is UNAUTHORIZED but retryable, and a later create finishes the VM."
        => denied;
    "steps/efa": "The source check of an EFA is left alone, and does not count in the VM's." => efa;
}

const ASSIGN: &str = "AssignIpv6Addresses";
const MODIFY: &str = "ModifyNetworkInterfaceAttribute";
/// How many prefixes each interface of [`request`] asks for.
const PREFIXES: [u32; 2] = [1, 2];

fn interface() -> NetworkInterface {
    let (subnet, security_groups) = (ready::SUBNET.into(), vec![ready::SECURITY_GROUP.into()]);
    NetworkInterface { subnet, security_groups, ..NetworkInterface::default() }
}

fn with_interfaces(spec: &mut VmSpec, interfaces: impl IntoIterator<Item = NetworkInterface>) {
    (spec.subnet, spec.security_groups) = Default::default();
    spec.network_interfaces = Vec::from_iter(interfaces);
}

/// EC2 refuses a launch with both an address count and a prefix count on one interface.
fn request(lab: &Lab) -> CreateVmRequest {
    let dual_stack = |prefixes| NetworkInterface {
        ipv6_address_count: Some(1),
        ipv6_prefix_count: Some(prefixes),
        ..interface()
    };
    lab.create_with(|spec| {
        with_interfaces(spec, PREFIXES.map(dual_stack));
        spec.source_dest_check = Some(false);
    })
}

/// Repeats the create until it succeeds, and compares the VM and the reply with the spec.
async fn finishes(lab: &Lab, request: CreateVmRequest) -> Verdict {
    let mut vm = present("a VM", lab.retry_transient(|| lab.create(request.clone())).await?.vm)?;
    let mut real = lab.only_vm().await?.interfaces;
    real.sort_by_key(|it| it.device_index);
    let states = real
        .iter()
        .map(|it| (it.ipv6_addresses.len(), it.ipv6_prefixes.len() as u32, it.source_dest_check));
    let wanted = PREFIXES.map(|prefixes| (1, prefixes, false));
    same("each interface's addresses, prefixes and check", Vec::from_iter(states), wanted)?;

    let mut prefixes = Vec::from_iter(real.into_iter().flat_map(|it| it.ipv6_prefixes));
    prefixes.sort();
    vm.ipv6_prefixes.sort();
    same("the prefixes in the reply", vm.ipv6_prefixes, prefixes)?;
    same("source_dest_check in the reply", vm.source_dest_check, Some(false))
}

async fn dual_stack(lab: &Lab) -> Verdict {
    finishes(lab, request(lab)).await?;
    finishes(lab, request(lab)).await
}

async fn survives(lab: &Lab, fault: Fault) -> Verdict {
    lab.inject(fault).await?;
    finishes(lab, request(lab)).await
}

async fn stale_look_ups(lab: &Lab) -> Verdict {
    lab.configure(|it| it.stale_time = Duration::from_secs(2)).await?;
    survives(lab, Fault::disconnect(ASSIGN).after_acting()).await?;
    finishes(lab, request(lab)).await
}

async fn interrupted(lab: &Lab) -> Verdict {
    lab.inject(Fault::error(ASSIGN, 503, "Unavailable", "Try again.").skip(1).forever()).await?;
    let error = lab.create(request(lab)).await.fails(TRANSIENT)?;
    same("outcome_unknown", error.outcome_unknown, true)?;
    lab.cloud.clear_faults().await?;
    finishes(lab, request(lab)).await
}

async fn caller_hangs_up(lab: &Lab) -> Verdict {
    lab.inject(Fault::delay(ASSIGN, Duration::from_secs(2)).after_acting()).await?;
    let assigned = async {
        let has_prefix =
            |vm: &mock::Vm| vm.interfaces.iter().any(|it| !it.ipv6_prefixes.is_empty());
        while !lab.cloud.vms_of(&lab.cluster).await?.iter().any(has_prefix) {
            sleep(Duration::from_millis(50)).await;
        }
        Verdict::Ok(())
    };
    tokio::select! {
        assigned = assigned => assigned?,
        answer = lab.create(request(lab)) => drop(answer?),
    }
    finishes(lab, request(lab)).await
}

async fn concurrent(lab: &Lab) -> Verdict {
    lab.configure(|it| it.latency = Duration::from_millis(100)).await?;
    let other = Some(lab.scope_as(access_key(&lab.other_key().await?, ready::SECRET)));
    let requests = [request(lab), CreateVmRequest { scope: other, ..request(lab) }];
    let creates =
        requests.iter().cycle().take(6).map(|it| lab.retry_transient(|| lab.create(it.clone())));
    try_join_all(creates).await?;
    finishes(lab, request(lab)).await
}

async fn known_id(lab: &Lab) -> Verdict {
    let addresses_only = NetworkInterface { ipv6_address_count: Some(1), ..interface() };
    let unfinished = lab.create_with(|spec| with_interfaces(spec, vec![addresses_only; 2]));
    let provider_id = lab.created(unfinished).await?.provider_id;
    let request = CreateVmRequest { provider_id, ..request(lab) };
    try_join_all((0..3).map(|_| lab.retry_transient(|| lab.create(request.clone())))).await?;
    finishes(lab, request).await
}

async fn denied(lab: &Lab) -> Verdict {
    let denial = Fault::error(ASSIGN, 403, "UnauthorizedOperation", "You are not authorized.");
    lab.inject(denial.forever()).await?;
    let error = lab.create(request(lab)).await.fails(DENIED_FOR_NOW)?;
    let (id, named) = (lab.only_vm().await?.id, error.metadata.get("provider_id"));
    check(named.is_some_and(|it| it.ends_with(&id)), "the VM's provider_id in metadata", named)?;
    lab.cloud.clear_faults().await?;
    finishes(lab, request(lab)).await
}

async fn efa(lab: &Lab) -> Verdict {
    let efa = NetworkInterface { interface_type: "efa".into(), ..interface() };
    let request = lab.create_with(|spec| {
        with_interfaces(spec, [efa, interface()]);
        (spec.instance_type, spec.source_dest_check) =
            (ready::INSTANCE_TYPE_EFA.into(), Some(false));
    });
    same("source_dest_check", lab.created(request).await?.source_dest_check, Some(false))?;
    let real = lab.only_vm().await?.interfaces;
    let checks = Vec::from_iter(real.iter().map(|it| (it.device_index, it.source_dest_check)));
    same("each interface's index and check", checks, [(0, true), (1, false)])?;
    same("source_dest_check", lab.got(lab.get_request()).await?.source_dest_check, Some(false))
}
