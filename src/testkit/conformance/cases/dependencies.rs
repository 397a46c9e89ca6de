use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::prelude::*;

cases! {
    "dependencies/grace":
        "A missing profile is retryable for the grace, then permanent, until fixed." => grace;
    "dependencies/profile":
        "A missing instance profile is FAILED_DEPENDENCY, until it is there."
        => missing("spec.instance_profile", "profile", Resource::profile, |spec, id| {
            spec.instance_profile = id;
        });
    "dependencies/image":
        "A missing image is FAILED_DEPENDENCY, until it is there."
        => missing("spec.image", "ami", Resource::image, |spec, id| spec.image = id);
    "dependencies/subnet":
        "A missing subnet is FAILED_DEPENDENCY, until it is there."
        => missing("spec.subnet", "subnet", Resource::subnet, |spec, id| spec.subnet = id);
    "dependencies/security-group":
        "A missing security group is FAILED_DEPENDENCY, until it is there."
        => missing("spec.security_groups", "sg", Resource::security_group, |spec, id| {
            spec.security_groups = vec![id];
        });
    "dependencies/key-pair":
        "A missing key pair is FAILED_DEPENDENCY, until it is there."
        => missing("spec.key_name", "key", Resource::key_pair, |spec, id| spec.key_name = id);
    "dependencies/quota": "A quota is FAILED_DEPENDENCY, unlike a lack of capacity." => quota;
    "dependencies/subnet-full":
        "A subnet with no free address is FAILED_DEPENDENCY." => subnet_full;
    "dependencies/capacity":
        "A lack of capacity is TRANSIENT, and costs one launch call." => capacity;
    "dependencies/protected":
        "Termination protection is FAILED_DEPENDENCY, until it is lifted." => protected;
    "dependencies/protected-neighbour":
        "A protected VM does not fail the deletes of others." => protected_neighbour;
    "dependencies/dies-of-key":
        "A VM that dies of its KMS key fails the wait, and is launched once."
        => dies("Client.InternalError", "Client.InternalError: Client error on launch", BLOCKED);
    "dependencies/dies-of-quota":
        "A death is classified by its message, where the code misleads."
        => dies("Server.InternalError", VOLUME_QUOTA, OVER_QUOTA);
    "dependencies/dies-of-parameters":
        "A death of impossible volume settings is INVALID_PARAMETER."
        => dies("Client.InvalidParameterCombination", IMPOSSIBLE_IOPS, INVALID);
    "dependencies/dies-of-capacity":
        "A death for lack of capacity is TRANSIENT."
        => dies("Server.InsufficientInstanceCapacity", CAPACITY_ERROR, NO_CAPACITY);
}

const VOLUME_QUOTA: &str = "Client.VolumeLimitExceeded: Volume limit exceeded";
const CAPACITY_ERROR: &str = "Server.InsufficientInstanceCapacity: Insufficient capacity.";
const IMPOSSIBLE_IOPS: &str =
    "Client.InvalidParameterCombination: Could not create volume with size 50GiB and iops 32000";

async fn grace(lab: &Lab) -> Verdict {
    let grace = lab.timing.dependency_grace;
    lab.may_wait(grace)?;
    let profile = fresh_id("profile");
    let create = || lab.create(lab.create_with(|spec| spec.instance_profile.clone_from(&profile)));
    let kind = |kind: Kind| kind.named("InstanceProfileNotFound").on("spec.instance_profile");

    // The driver first saw the fault between these two instants.
    let asked = Instant::now();
    create().await.fails(kind(IN_GRACE))?;
    let answered = Instant::now();
    while answered.elapsed() <= grace {
        let answer = create().await;
        if asked.elapsed() < grace {
            answer.fails(kind(IN_GRACE))?;
        }
        sleep(grace / 4 + Duration::from_millis(50)).await;
    }
    create().await.fails(kind(BLOCKED))?;
    lab.add(Resource::profile(&profile)).await?;
    create().await?;
    lab.only_vm().await.map(drop)
}

async fn missing(
    lab: &Lab,
    field: &'static str,
    prefix: &str,
    resource: fn(&str) -> Resource,
    refer: fn(&mut VmSpec, String),
) -> Verdict {
    let id = fresh_id(prefix);
    let request = lab.create_with(|spec| refer(spec, id.clone()));
    let error = lab.create(request.clone()).await.fails(IN_GRACE.on(field))?;
    check(error.message.contains(&id), &format!("a message that names {id}"), &error.message)?;
    same("outcome_unknown", error.outcome_unknown, false)?;
    lab.add(resource(&id)).await?;
    same("the failure after the fix", lab.created(request).await?.failure, None)?;
    lab.only_vm().await.map(drop)
}

async fn quota(lab: &Lab) -> Verdict {
    let message =
        "You have requested more vCPU capacity than your current vCPU limit of 32 allows.";
    lab.inject(Fault::error("RunInstances", 400, "VcpuLimitExceeded", message)).await?;
    lab.create(lab.create_request()).await.fails(OVER_QUOTA)?;
    lab.launch().await.map(drop)
}

async fn subnet_full(lab: &Lab) -> Verdict {
    let request = lab.create_with(|spec| spec.subnet = ready::SUBNET_FULL.into());
    lab.create(request).await.fails(OVER_QUOTA.on("spec.subnet")).map(drop)
}

async fn capacity(lab: &Lab) -> Verdict {
    let code = "InsufficientInstanceCapacity";
    let message = "We currently do not have sufficient m5.large capacity.";
    lab.inject(Fault::error("RunInstances", 500, code, message).forever()).await?;
    let error = lab.create(lab.create_request()).await.fails(NO_CAPACITY)?;
    same("outcome_unknown", error.outcome_unknown, false)?;
    same("the cloud's code", error.cloud.unwrap_or_default().code, code)?;
    same("launch calls", lab.calls("RunInstances").await?.len(), 1)
}

async fn protected(lab: &Lab) -> Verdict {
    let id = lab.launch().await?.instance_id;
    lab.change(&id, VmChange::Protect(true)).await?;
    lab.delete(lab.delete_request()).await.fails(BLOCKED)?;
    same("protection", lab.only_vm().await?.protected, true)?;
    lab.change(&id, VmChange::Protect(false)).await?;
    lab.delete(lab.delete_request()).await?;
    lab.count_vms(1, 0).await.map(drop)
}

async fn protected_neighbour(lab: &Lab) -> Verdict {
    // Latency gives a driver that batches the time to gather a batch.
    lab.configure(|it| it.latency = Duration::from_millis(100)).await?;
    let ids = lab.seed(lab.seed_of(8, "vm-{n}")).await?;
    let protected = present("a VM", ids.get(5))?;
    lab.change(protected, VmChange::Protect(true)).await?;
    let deletes = ids.iter().map(|id| lab.delete(lab.delete_by_id(id)));
    for (id, answer) in ids.iter().zip(futures::future::join_all(deletes).await) {
        if id == protected {
            answer.fails(BLOCKED)?;
        } else {
            answer?;
        }
    }
    lab.count_vms(8, 1).await.map(drop)
}

async fn dies(lab: &Lab, code: &str, message: &str, kind: Kind) -> Verdict {
    lab.configure(|it| it.start_time = Duration::from_millis(300)).await?;
    lab.inject(Fault::kill(code, message).forever()).await?;
    let error =
        lab.create(CreateVmRequest { wait: true, ..lab.create_request() }).await.fails(kind)?;
    let said = error.cloud.as_ref().map_or("", |cloud| &cloud.message);
    same("the state reason, as what the cloud said", said, message)?;

    let dead = present("a VM", lab.count_vms(1, 0).await?.pop())?;
    let failure = present("a failure on the VM", lab.got(lab.get_by_id(&dead.id)).await?.failure)?;
    same("the VM's failure", (failure.code(), &failure.reason), (error.code(), &error.reason))
}
