use super::prelude::*;
use Rpc::{Create, Delete, Get, List};

cases! {
    "codes/bad-key-create":
        "A rejected key is UNAUTHORIZED on CreateVm, until it is right." => bad_key(Create);
    "codes/bad-key-get":
        "A rejected key is UNAUTHORIZED on GetVm, until it is right." => bad_key(Get);
    "codes/bad-key-list":
        "A rejected key is UNAUTHORIZED on ListVms, until it is right." => bad_key(List);
    "codes/bad-key-delete":
        "A rejected key is UNAUTHORIZED on DeleteVm, until it is right." => bad_key(Delete);
    "codes/bad-key-no-vm":
        "Deleting a machine that never got a VM, with a rejected key, is UNAUTHORIZED."
        => bad_key_no_vm;
    "codes/denied-create":
        "A denial is UNAUTHORIZED on CreateVm, until it is lifted."
        => denied(Create, "RunInstances");
    "codes/denied-pass-role":
        "A missing iam:PassRole is UNAUTHORIZED, and is named." => denied(Create, "PassRole");
    "codes/denied-get":
        "A denial is UNAUTHORIZED on GetVm, until it is lifted."
        => denied(Get, "DescribeInstances");
    "codes/denied-list":
        "A denial is UNAUTHORIZED on ListVms, until it is lifted."
        => denied(List, "DescribeInstances");
    "codes/denied-delete":
        "A denial is UNAUTHORIZED on DeleteVm, until it is lifted."
        => denied(Delete, "TerminateInstances");
    "codes/throttled-create":
        "Throttling is TRANSIENT on CreateVm." => transient(Create, Fault::throttle);
    "codes/throttled-get":
        "Throttling is TRANSIENT on GetVm, never VmNotFound." => transient(Get, Fault::throttle);
    "codes/throttled-list":
        "Throttling is TRANSIENT on ListVms, never an empty list."
        => transient(List, Fault::throttle);
    "codes/throttled-delete":
        "Throttling is TRANSIENT on DeleteVm, never a success."
        => transient(Delete, Fault::throttle);
    "codes/outage-create": "A 5xx is TRANSIENT on CreateVm." => transient(Create, outage);
    "codes/outage-get": "A 5xx is TRANSIENT on GetVm, never VmNotFound." => transient(Get, outage);
    "codes/outage-list":
        "A 5xx is TRANSIENT on ListVms, never an empty list." => transient(List, outage);
    "codes/outage-delete":
        "A 5xx is TRANSIENT on DeleteVm, never a success." => transient(Delete, outage);
    "codes/network-create":
        "A dropped connection is TRANSIENT on CreateVm." => transient(Create, Fault::disconnect);
    "codes/network-get":
        "A dropped connection is TRANSIENT on GetVm, never VmNotFound."
        => transient(Get, Fault::disconnect);
    "codes/network-list":
        "A dropped connection is TRANSIENT on ListVms, never an empty list."
        => transient(List, Fault::disconnect);
    "codes/network-delete":
        "A dropped connection is TRANSIENT on DeleteVm, never a success."
        => transient(Delete, Fault::disconnect);
    "codes/proxy-error-page":
        "A proxy's error page is TRANSIENT."
        => transient(Get, |action| Fault::raw(action, 502, "<html><h1>Bad Gateway</h1></html>"));
    "codes/proxy-login-page":
        "A 200 that is not EC2's is TRANSIENT, and never an empty list."
        => transient(List, |action| Fault::raw(action, 200, "<html>Please sign in</html>"));
    "codes/delete-look-up-fails":
        "A delete whose look-up fails does not say gone." => delete_look_up_fails;
    "codes/unknown-type":
        "InvalidParameterValue about the type is INVALID_PARAMETER." => bad_type("m0.vast");
    "codes/type-not-in-zone":
        "A type that the zone does not offer is INVALID_PARAMETER."
        => bad_type(ready::INSTANCE_TYPE_ZONE_B);
    "codes/unknown-code":
        "A code that nobody knows still gets a code and a verdict." => unknown_code;
}

fn outage(action: &str) -> Fault {
    Fault::error(action, 500, "InternalError", "An internal error has occurred")
}

/// Adds the VM that `rpc` needs, and returns the EC2 action that `rpc` depends on.
async fn prepare(lab: &Lab, rpc: Rpc) -> Verdict<&'static str> {
    if !matches!(rpc, Create) {
        lab.seed(Seed { age: LONG, ..lab.seed_of(1, NAME) }).await?;
    }
    Ok(match rpc {
        Create => "RunInstances",
        Get | List => "DescribeInstances",
        Delete => "TerminateInstances",
    })
}

async fn bad_key(lab: &Lab, rpc: Rpc) -> Verdict {
    prepare(lab, rpc).await?;
    let error = lab
        .call(rpc, lab.scope_with_wrong_secret())
        .await
        .fails(REJECTED.on("scope.credentials"))?;
    same("outcome_unknown", error.outcome_unknown, false)?;
    Ok(lab.call(rpc, lab.scope()).await?)
}

async fn bad_key_no_vm(lab: &Lab) -> Verdict {
    lab.call(Create, lab.scope_with_wrong_secret()).await.fails(REJECTED)?;
    lab.call(Delete, lab.scope_with_wrong_secret()).await.fails(REJECTED)?;
    same("VMs on their way out", lab.delete(lab.delete_request()).await?.vms, [])
}

async fn denied(lab: &Lab, rpc: Rpc, action: &str) -> Verdict {
    prepare(lab, rpc).await?;
    lab.cloud.deny(&lab.key_id, action).await?;
    let error = lab.call(rpc, lab.scope()).await.fails(DENIED)?;
    check(
        error.message.contains(action),
        &format!("a message that names {action}"),
        error.message,
    )?;
    lab.cloud.allow(&lab.key_id, action).await?;
    Ok(lab.call(rpc, lab.scope()).await?)
}

async fn transient(lab: &Lab, rpc: Rpc, fault: fn(&str) -> Fault) -> Verdict {
    let action = prepare(lab, rpc).await?;
    lab.inject(fault(action).forever()).await?;
    lab.call(rpc, lab.scope()).await.fails(TRANSIENT)?;
    let tries = lab.calls(action).await?.len();
    check((1..=10).contains(&tries), &format!("from 1 to 10 tries of {action}"), tries)?;
    lab.cloud.clear_faults().await?;
    Ok(lab.retry_transient(|| lab.call(rpc, lab.scope())).await?)
}

async fn delete_look_up_fails(lab: &Lab) -> Verdict {
    let id = lab.seed_one(lab.seed_of(1, NAME)).await?;
    lab.inject(outage("DescribeInstances").forever()).await?;
    lab.delete(lab.delete_request()).await.fails(TRANSIENT)?;
    lab.delete(lab.delete_by_id(&id)).await.fails(TRANSIENT).map(drop)
}

async fn bad_type(lab: &Lab, name: &str) -> Verdict {
    let request = lab.create_with(|spec| spec.instance_type = name.into());
    lab.create(request).await.fails(INVALID.on("spec.instance_type"))?;
    lab.launch().await.map(drop)
}

async fn unknown_code(lab: &Lab) -> Verdict {
    for (status, kind) in [(400, INVALID), (403, DENIED), (503, TRANSIENT)] {
        lab.cloud.clear_faults().await?;
        let fault = Fault::error("RunInstances", status, "Snark", "It was a Boojum.");
        lab.inject(fault.forever()).await?;
        lab.create(lab.create_request()).await.fails(kind.named("Unclassified"))?;
    }
    Ok(())
}
