//! `start_time`, and each way in which a caller may fill in `last_create_time`.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::prelude::*;
use crate::testkit::mock::Capacity;

cases! {
    "times/fixed-launches":
        "A caller that sends one fixed time gets its VM." => launches(Sends::Fixed);
    "times/previous-launches":
        "A caller that sends its previous create's start gets its VM." => launches(Sends::Previous);
    "times/in-doubt":
        "A caller that sends the start of its latest create in doubt gets that create's VM at once."
        => in_doubt;
    "times/fixed-waits":
        "A fixed time holds every create back while an earlier VM may be hidden."
        => waits(Sends::Fixed);
    "times/previous-waits":
        "The previous create's start does so too, although that create launched nothing."
        => waits(Sends::Previous);
    "times/after-refusal":
        "The start of a create that this driver refused holds nothing back." => after_refusal;
    "times/own-time":
        "A create whose last_create_time is its own start is told so." => own_time;
    "times/slow-clock":
        "A last_create_time is as old as the request's start_time makes it." => slow_clock;
}

/// What a caller sends as `last_create_time`.
#[derive(Clone, Copy, PartialEq)]
enum Sends {
    /// The time at which the caller's process began.
    Fixed,
    /// The start of its previous create, whatever came of it.
    Previous,
}

/// A caller whose previous create went to another driver, and whose user data is new each time.
struct Caller {
    sends: Sends,
    last_create: SystemTime,
}

impl Caller {
    fn new(sends: Sends) -> Self {
        Self { sends, last_create: SystemTime::now() - Duration::from_millis(1) }
    }

    async fn create(&mut self, lab: &Lab) -> Answer<CreateVmResponse> {
        let start = SystemTime::now();
        let request = request(lab, start, Some(self.last_create));
        if self.sends == Sends::Previous {
            self.last_create = start;
        }
        lab.create(request).await
    }
}

fn request(lab: &Lab, start: SystemTime, last_create: Option<SystemTime>) -> CreateVmRequest {
    CreateVmRequest {
        start_time: Some(start.into()),
        last_create_time: last_create.map(Into::into),
        ..lab.create_with(|spec| spec.user_data = fresh_id("join-token").into())
    }
}

async fn launches(lab: &Lab, sends: Sends) -> Verdict {
    let window = lab.timing.visibility_window;
    lab.may_wait(window)?;
    let (mut caller, began) = (Caller::new(sends), Instant::now());
    loop {
        let answer = caller.create(lab).await;
        if answer.is_ok() || began.elapsed() > window + CALL_TIMEOUT {
            let vm = present("a VM", answer?.vm)?;
            return same("the VM", vm.instance_id, lab.only_vm().await?.id);
        }
        answer.fails(TRANSIENT)?;
        sleep(Duration::from_secs(1)).await;
    }
}

/// Adds the VM that another driver has just launched.
async fn hidden_vm(lab: &Lab) -> Verdict<String> {
    let id = lab.seed_one(lab.seed_of(1, NAME)).await?;
    lab.change(&id, VmChange::Hide(LONG)).await.map(|()| id)
}

async fn waits(lab: &Lab, sends: Sends) -> Verdict {
    let mut caller = Caller::new(sends);
    let id = hidden_vm(lab).await?;
    for _ in 0..5 {
        caller.create(lab).await.fails(TRANSIENT)?;
    }
    lab.change(&id, VmChange::Reveal).await?;
    same("the VM", present("a VM", caller.create(lab).await?.vm)?.instance_id, id)
}

async fn in_doubt(lab: &Lab) -> Verdict {
    lab.configure(|it| it.hide_time = LONG).await?;
    lab.inject(Fault::disconnect("RunInstances").after_acting().forever()).await?;
    let first = request(lab, SystemTime::now(), None);
    same(
        "outcome_unknown",
        lab.create(first.clone()).await.fails(TRANSIENT)?.outcome_unknown,
        true,
    )?;
    lab.cloud.clear_faults().await?;

    let (start_time, last_create_time) = (Some(SystemTime::now().into()), first.start_time);
    let vm = lab.created(CreateVmRequest { start_time, last_create_time, ..first }).await?;
    same("the VM", vm.instance_id, lab.only_vm().await?.id)
}

async fn after_refusal(lab: &Lab) -> Verdict {
    lab.cloud.set_capacity(Capacity::none().caller(&lab.key_id)).await?;
    let first = SystemTime::now();
    lab.create(request(lab, first, None)).await.fails(NO_CAPACITY)?;
    lab.cloud.clear_capacity().await?;
    let vm = lab.created(request(lab, SystemTime::now(), Some(first))).await?;
    same("the VM", vm.instance_id, lab.only_vm().await?.id)
}

async fn own_time(lab: &Lab) -> Verdict {
    let now = SystemTime::now();
    lab.create(request(lab, now, Some(now))).await.fails(INVALID.on("last_create_time"))?;
    lab.count_vms(0, 0).await.map(drop)
}

async fn slow_clock(lab: &Lab) -> Verdict {
    hidden_vm(lab).await?;
    let start = SystemTime::now() - lab.timing.visibility_window - Duration::from_secs(60);
    let create = request(lab, start, Some(start - Duration::from_secs(1)));
    let CreateVmRequest { start_time, last_create_time, .. } = create;
    let get = GetVmRequest { start_time, last_create_time, ..lab.get_request() };
    lab.get(get).await.fails(TRANSIENT)?;
    let delete = DeleteVmRequest { start_time, last_create_time, ..lab.delete_request() };
    lab.delete(delete).await.fails(TRANSIENT)?;
    lab.create(create).await.fails(TRANSIENT).map(drop)
}
