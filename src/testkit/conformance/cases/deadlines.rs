use std::time::Duration;

use super::prelude::*;
use crate::testkit::conformance::rpc::{answer, with_deadline};

cases! {
    "deadlines/silent-cloud":
        "A cloud that says nothing gives a typed error before the deadline." => silent_cloud;
    "deadlines/last-cause":
        "At the deadline the error is the last real cause, not a time-out." => last_cause;
    "deadlines/create-wait": "A wait that runs out is TRANSIENT, and names the VM." => create_wait;
    "deadlines/delete-wait":
        "A delete's wait that runs out is TRANSIENT, and does not say gone." => delete_wait;
    "deadlines/slow-launch":
        "A launch that outlasts the deadline is outcome_unknown, and made once." => slow_launch;
    "deadlines/no-queue-behind-launch":
        "Reads and deletes do not wait for a launch." => no_queue_behind_launch;
}

const DEADLINE: Duration = Duration::from_secs(3);
const STALL: Duration = Duration::from_secs(20);

/// Passes if any of three attempts does. On a busy machine a correct driver can miss a short
/// deadline once, but a driver that ignores deadlines fails every time.
async fn best_of_three<F: Future<Output = Verdict>>(attempt: impl Fn(usize) -> F) -> Verdict {
    let mut verdict = attempt(0).await;
    for n in 1..3 {
        if verdict.is_err() {
            verdict = attempt(n).await;
        }
    }
    verdict
}

async fn get_with_short_deadline(lab: &Lab) -> Answer<GetVmResponse> {
    answer("GetVm", lab.driver().get_vm(with_deadline(lab.get_request(), DEADLINE)).await)
}

async fn create_with_short_deadline(
    lab: &Lab,
    request: CreateVmRequest,
) -> Answer<CreateVmResponse> {
    answer("CreateVm", lab.driver().create_vm(with_deadline(request, DEADLINE)).await)
}

async fn silent_cloud(lab: &Lab) -> Verdict {
    lab.inject(Fault::delay("*", STALL).forever()).await?;
    best_of_three(async |_| get_with_short_deadline(lab).await.fails(TRANSIENT).map(drop)).await
}

async fn last_cause(lab: &Lab) -> Verdict {
    best_of_three(async |n| {
        // Each attempt is a new identity, so that it joins no look-up of an earlier one.
        let key = if n == 0 { lab.key_id.clone() } else { lab.other_key().await? };
        let scope = Some(lab.scope_as(access_key(&key, ready::SECRET)));
        // A driver may first ask STS who a new identity is, and that call must not use up the faults.
        let _ =
            lab.driver().get_vm(GetVmRequest { scope: scope.clone(), ..lab.get_request() }).await;
        let refusal = Fault::error("*", 503, "Unavailable", "The service is unavailable.");
        lab.cloud.inject(refusal.caller(&key)).await?;
        lab.cloud.inject(Fault::delay("*", STALL).caller(&key)).await?;
        let request = with_deadline(GetVmRequest { scope, ..lab.get_request() }, DEADLINE);
        let error = answer("GetVm", lab.driver().get_vm(request).await).fails(TRANSIENT)?;
        same("the cloud's code", error.cloud.unwrap_or_default().code, "Unavailable")
    })
    .await
}

async fn create_wait(lab: &Lab) -> Verdict {
    lab.configure(|it| it.start_time = LONG).await?;
    let vm = lab.launch().await?;
    best_of_three(async |_| {
        let request = CreateVmRequest { wait: true, ..lab.create_request() };
        let error = create_with_short_deadline(lab, request).await.fails(TRANSIENT)?;
        same(
            "provider_id in the metadata",
            error.metadata.get("provider_id"),
            Some(&vm.provider_id),
        )
    })
    .await
}

async fn delete_wait(lab: &Lab) -> Verdict {
    lab.configure(|it| it.end_time = LONG).await?;
    lab.launch().await?;
    best_of_three(async |_| {
        let request =
            with_deadline(DeleteVmRequest { wait: true, ..lab.delete_request() }, DEADLINE);
        answer("DeleteVm", lab.driver().delete_vm(request).await).fails(TRANSIENT)?;
        lab.count_vms(1, 0).await.map(drop)
    })
    .await
}

async fn slow_launch(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    best_of_three(async |n| {
        let name = format!("slow-{n}");
        let delay = Fault::delay("RunInstances", DEADLINE + Duration::from_secs(1));
        lab.inject(delay.after_acting().containing(&name)).await?;
        let request = CreateVmRequest { name: name.clone(), ..lab.create_request() };
        let error = create_with_short_deadline(lab, request.clone()).await.fails(TRANSIENT)?;
        same("outcome_unknown", error.outcome_unknown, true)?;
        lab.retry_transient(|| lab.create(request.clone())).await.map(drop).map_err(Into::into)
    })
    .await?;
    let vms = lab.cloud.vms_of(&lab.cluster).await?;
    let names: Vec<_> = vms.iter().map(|vm| vm.name()).collect();
    check(names.windows(2).all(|pair| pair[0] != pair[1]), "one VM for each name", names)
}

async fn no_queue_behind_launch(lab: &Lab) -> Verdict {
    lab.inject(Fault::delay("RunInstances", STALL).after_acting().forever()).await?;
    let others = async {
        lab.until_launched().await?;
        let id = lab.seed_one(lab.seed_of(1, "other")).await?;
        lab.got(lab.get_by_id(&id)).await?;
        lab.delete(lab.delete_by_id(&id)).await?;
        Ok(())
    };
    tokio::select! {
        verdict = others => verdict,
        answer = lab.create(lab.create_request()) => {
            answer?;
            Err(failed("GetVm and DeleteVm to end before the stalled launch", "the reverse"))
        }
    }
}
