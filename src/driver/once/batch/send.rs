//! Sends one batch, and works out what EC2's answer means for each member.
//!
//! This runs in a task of its own and holds every member's launch lock, so no caller's hang-up or
//! deadline stops it.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::join_all};
use tokio::time::Instant;

use super::queue::{Member, Outcome, Queue, SizeLimit};
use crate::{
    Error, Reason, classify,
    driver::{
        once::{
            find::unsettled,
            ledger::panicked,
            memory::{Unsettled, Window},
            token::Token,
        },
        scope::tags::Tags,
    },
    ec2::{Ec2, Instance, Launch, LaunchAnswer, Resends, resource::Image, roster},
    v1::{ErrorCode, VmSpec},
};

pub(in crate::driver::once) struct Batch {
    pub queue: Arc<Queue>,
    pub ec2: Arc<Ec2>,
    pub window: Window,
    pub token: Token,
    pub spec: VmSpec,
    /// Those of a plain launch, without its token's.
    pub tags: Tags,
    pub image: Arc<Image>,
}

impl Batch {
    /// The caller has the permit for the first request.
    pub async fn run(self, members: Vec<Member>) {
        let announced = join_all(members.iter().map(|member| self.announce(member))).await;
        let (mut going, mut withdrawn) = (Vec::new(), Vec::new());
        for (member, announced) in members.into_iter().zip(announced) {
            match announced {
                Err(error) => reply(member, Outcome::NotSent(error)),
                // Writing the journal takes time, in which a caller can leave or run out of its own.
                Ok(()) if member.reply.is_closed() || Instant::now() > self.send_by(&member) => {
                    withdrawn.push(member);
                }
                Ok(()) => going.push(member),
            }
        }
        let withdrawals = withdrawn.into_iter().map(|member| self.conclude(member, None));
        tokio::join!(self.launch(going), join_all(withdrawals));
    }

    async fn launch(&self, members: Vec<Member>) {
        if members.is_empty() {
            return;
        }
        let answers = match self.send(&members).await {
            Ok(instances) => {
                // A reply that this driver cannot match up may hold any member's VM.
                let otherwise = (!fits(&members, &instances)).then(no_vm_shown);
                share_out(&members, &instances, otherwise)
            }
            Err(error) if error.outcome_unknown() => match self.resend(&members, error).await {
                // The answer to a repeat may leave out VMs that are dead or hidden.
                Ok(instances) => share_out(&members, &instances, Some(no_vm_shown())),
                Err(error) => share_out(&members, &[], Some(error)),
            },
            Err(refusal) => match size_to_try(&refusal, &self.spec, members.len()) {
                Some(limit) => {
                    self.queue.limit_size(limit);
                    vec![None; members.len()]
                }
                None => vec![Some(LaunchAnswer::Refused(refusal)); members.len()],
            },
        };
        let conclusions = members.into_iter().zip(answers);
        join_all(conclusions.map(|(member, answer)| self.conclude(member, answer))).await;
    }

    /// Sends the token once.
    async fn send(&self, members: &[Member]) -> Result<Vec<Instance>, Error> {
        let token = self.token.to_string();
        let entries: Vec<_> = members.iter().map(|member| member.entry.clone()).collect();
        let mut tags = self.token.add_to(self.tags.clone());
        tags.extend(roster::tags(&token, &entries));
        let launch = Launch::new(&self.spec, &tags, &self.image);
        let sending = AssertUnwindSafe(self.ec2.launch_batch(launch, &token, members.len()));
        match sending.catch_unwind().await {
            Err(_) => Err(panicked()),
            // The token is this batch's alone, so an earlier send of it has reached EC2.
            Ok(Err(error)) if error.is(Reason::TokenSpent) || error.is(Reason::TokenMismatch) => {
                Err(no_vm_shown())
            }
            Ok(result) => result,
        }
    }

    /// Repeats a send that got no answer. A refusal of a repeat says nothing of the first send, so
    /// the error is always that of an unanswered one.
    async fn resend(
        &self,
        members: &[Member],
        mut unanswered: Error,
    ) -> Result<Vec<Instance>, Error> {
        // A token cannot be sent again with fewer members, so every one of them has to allow it.
        let send_by = members.iter().map(|member| self.send_by(member)).min();
        let send_by = send_by.unwrap_or_else(Instant::now);
        let mut resends = Resends::until(send_by);
        let mut latest = unanswered.clone();
        loop {
            if latest.outcome_unknown() {
                unanswered = latest.clone();
                let answer = LaunchAnswer::Unknown(latest.clone());
                join_all(members.iter().map(|member| self.record(member, &answer))).await;
            }
            if resends.after(latest).await.is_err() || !self.may_resend(members, send_by).await {
                return Err(unanswered);
            }
            match self.send(members).await {
                Ok(instances) => return Ok(instances),
                Err(error) => latest = error,
            }
        }
    }

    /// Waits for the rate limit, and checks that no member's launch has been settled meanwhile.
    async fn may_resend(&self, members: &[Member], send_by: Instant) -> bool {
        let permit = self.ec2.acquire_launch_permit("", &self.queue.key, &self.spec, true, send_by);
        if permit.await.is_err() {
            return false;
        }
        // This fails if another driver has changed a member's record.
        let announced = join_all(members.iter().map(|member| self.announce(member))).await;
        let now = Instant::now();
        let is_unsettled = |member: &Member| {
            let token = member.lock.entry().read(|memory| Some(memory.unsettled(now)?.token));
            token == Some(self.token)
        };
        now <= send_by && announced.iter().all(Result::is_ok) && members.iter().all(is_unsettled)
    }

    async fn announce(&self, member: &Member) -> Result<(), Error> {
        let (launch, launched) = (self.launch_of(member), member.launched.clone());
        if member.lock.announce(&launch, launched, self.send_by(member)).await? {
            Ok(())
        } else {
            Err(unsettled(&member.entry.name, Instant::now()))
        }
    }

    async fn record(&self, member: &Member, answer: &LaunchAnswer) {
        member.lock.record(&self.launch_of(member), answer).await;
    }

    /// Records the member's answer and passes it on. With none, the batch launched nothing for it.
    async fn conclude(&self, mut member: Member, answer: Option<LaunchAnswer>) {
        let Some(answer) = answer else {
            member.lock.withdraw().await;
            return reply(member, Outcome::QueueAgain);
        };
        self.record(&member, &answer).await;
        member.permit.settle(&answer);
        reply(member, Outcome::Answered(Box::new(answer)));
    }

    /// The batch as one member's launch, with no answer yet.
    fn launch_of(&self, member: &Member) -> Unsettled {
        let until = member.began + self.window.0;
        Unsettled { create: member.create, ..Unsettled::unknown(self.token, until) }
    }

    /// A launch that is sent any later could stay hidden beyond the member's visibility window.
    fn send_by(&self, member: &Member) -> Instant {
        member.began + self.window.time_to_send()
    }
}

fn reply(member: Member, outcome: Outcome) {
    // The caller's next call must find the name unlocked, and its permit returned.
    let Member { reply, lock, permit, .. } = member;
    drop((lock, permit));
    // The caller may have hung up.
    let _ = reply.send(outcome);
}

/// Whether each of `instances` is the VM of a different member.
fn fits(members: &[Member], instances: &[Instance]) -> bool {
    members.iter().filter_map(|member| vm_of(member, instances)).count() == instances.len()
}

fn vm_of<'a>(member: &Member, instances: &'a [Instance]) -> Option<&'a Instance> {
    instances.iter().find(|instance| instance.vm.name == member.entry.name)
}

/// Each member's answer. For one with no VM among `instances`, the outcome is unknown if there is an
/// error `otherwise`, and if there is none, EC2 had too little capacity to launch its VM.
fn share_out(
    members: &[Member],
    instances: &[Instance],
    otherwise: Option<Error>,
) -> Vec<Option<LaunchAnswer>> {
    let answer = |member| match vm_of(member, instances) {
        Some(instance) => Some(LaunchAnswer::from(Ok(instance.clone()))),
        None => otherwise.clone().map(LaunchAnswer::Unknown),
    };
    members.iter().map(answer).collect()
}

fn no_vm_shown() -> Error {
    let message =
        "EC2 has received a launch of several VMs, and does not say whether it made this one";
    Error::new(Reason::LaunchUnsettled, message).with_outcome_unknown(true)
}

/// The size of batch to try after EC2 has refused one of `size`. `None` if the refusal would be the
/// same for each member alone.
fn size_to_try(refusal: &Error, spec: &VmSpec, size: usize) -> Option<SizeLimit> {
    use Reason::{QuotaExceeded, Throttled, VolumeQuotaExceeded};

    let has_own_capacity = spec.capacity_reservation.is_some()
        || spec.placement.as_ref().is_some_and(|it| !it.group.is_empty() || !it.host_id.is_empty());
    if refusal.is_capacity_error() && refusal.code() == ErrorCode::Transient && !has_own_capacity {
        // With `MinCount` 1, EC2 launches as many VMs as the zone has capacity for.
        None
    } else if refusal.is(Throttled) {
        // EC2's rate limit counts VMs as well as calls, so it may have room for a part of the batch.
        Some(SizeLimit::Growing(size / 2))
    } else if refusal.is_capacity_error()
        || matches!(refusal.kind(), Some(QuotaExceeded | VolumeQuotaExceeded))
    {
        // A quota or a subnet can refuse the whole batch when a part would fit.
        Some(SizeLimit::Fixed(size / 2))
    } else if refusal.has_grace() || classify::worth_resending(refusal) {
        None
    } else {
        // A policy may refuse the batch's own tags. A plain launch succeeds, or gets the real error.
        Some(SizeLimit::Fixed(1))
    }
}
