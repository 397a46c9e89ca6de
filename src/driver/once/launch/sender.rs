//! Gets one create's launch past the rate limits and out to EC2, alone or in a batch.

use std::{future::pending, panic::AssertUnwindSafe, pin::pin, sync::Arc};

use futures::FutureExt;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until, timeout_at},
};
use tracing::Instrument;

use super::create::Create;
use crate::{
    Error, Reason,
    driver::{
        Driver,
        capacity::Needs,
        once::{
            attempt::{Attempt, Step},
            batch::{Batch, Member, Outcome, Queue, Turn},
            find::unsettled,
            ledger::{LaunchLock, Launched, panicked},
            memory::{Chosen, Unsettled},
            token::Token,
        },
        scope::tags::{self, Tags},
    },
    ec2::{
        Action, InstancePermit, Launch, LaunchAnswer, Resends, resource::Image, roster::RosterEntry,
    },
};

/// Sends one call's tokens.
pub(super) struct Sender<'a> {
    driver: &'a Driver,
    call: &'a Create<'a>,
    lock: &'a Arc<LaunchLock>,
    needs: Needs,
    /// Those of a plain launch, without its token's.
    tags: Tags,
    /// Looked up before the first send.
    image: Option<Arc<Image>>,
    resends: Resends,
}

/// How a launch gets to EC2, once the rate limits allow it.
enum Way {
    Alone(InstancePermit),
    /// The batch is under way.
    InBatch(oneshot::Receiver<Outcome>),
}

/// Why a launch has stopped waiting for the rate limits.
enum GaveUp {
    /// EC2 has lately refused a launch like it.
    Remembered(Error),
    OutOfTime(Error),
}

impl<'a> Sender<'a> {
    pub fn new(driver: &'a Driver, call: &'a Create<'a>, lock: &'a Arc<LaunchLock>) -> Self {
        Self {
            driver,
            call,
            lock,
            needs: Needs::of(call.scope, call.spec, call.choice.map_or("", |choice| &choice.zone)),
            tags: tags::for_launch(call.scope, call.name, call.spec),
            image: None,
            resends: Resends::until(call.launch_by),
        }
    }

    /// Carries out a [`Step::Send`]. An error means that the call has to end unanswered.
    pub async fn send(&mut self, token: Token, attempt: &mut Attempt) -> Result<Step, Error> {
        self.resends = Resends::until(self.call.launch_by);
        self.send_once(token, attempt).await
    }

    /// Carries out a [`Step::Resend`].
    pub async fn resend(
        &mut self,
        token: Token,
        cause: Error,
        attempt: &mut Attempt,
    ) -> Result<Step, Error> {
        self.resends.after(cause).await?;
        self.send_once(token, attempt).await
    }

    async fn send_once(&mut self, token: Token, attempt: &mut Attempt) -> Result<Step, Error> {
        let Create { scope, spec, deadline, allow_batch, .. } = *self.call;
        let image = self.image().await?;
        // An unsettled launch may have its VM already, and only its own token is sure to add none.
        let queue = if allow_batch && !self.is_repeat() && !attempt.outcome_unknown() {
            self.driver.batches.queue_for(scope, spec, &self.tags)
        } else {
            None
        };
        let mut is_retry = self.resends.has_failed();
        loop {
            let outcome = match self.wait_for_permits(queue.as_ref(), &image, is_retry).await {
                Err(GaveUp::Remembered(refusal)) => {
                    return Ok(attempt.after(LaunchAnswer::Refused(refusal)));
                }
                Err(GaveUp::OutOfTime(error)) => {
                    return Err(self.resends.cut_short(self.explain_timeout(error)));
                }
                Ok(Way::Alone(permit)) => {
                    let answer = self.send_alone(token, image, permit).await;
                    let answer =
                        answer.map_err(|it| it.with_outcome_unknown(attempt.outcome_unknown()))?;
                    self.note_capacity(&answer);
                    return Ok(attempt.after(answer));
                }
                Ok(Way::InBatch(outcome)) => timeout_at(deadline, outcome).await,
            };
            match outcome.map_err(|_| self.unanswered())?.map_err(|_| panicked())? {
                Outcome::Answered(answer) => {
                    self.note_capacity(&answer);
                    return Ok(attempt.after_batch(*answer));
                }
                Outcome::NotSent(error) => return Err(error),
                Outcome::QueueAgain => is_retry = true,
            }
        }
    }

    async fn image(&mut self) -> Result<Arc<Image>, Error> {
        if let Some(image) = &self.image {
            return Ok(Arc::clone(image));
        }
        let Create { scope, spec, launch_by, .. } = *self.call;
        let image = scope.ec2.image(&spec.image, launch_by).await;
        let image = image.map_err(|error| self.explain_timeout(error))?;
        Ok(Arc::clone(self.image.insert(image)))
    }

    /// A launch needs one permit for its VM, and one for a request, which a batch shares.
    async fn wait_for_permits(
        &self,
        queue: Option<&Arc<Queue>>,
        image: &Arc<Image>,
        is_retry: bool,
    ) -> Result<Way, GaveUp> {
        let Create { scope, name, spec, launch_by, .. } = *self.call;
        let (ec2, cluster) = (&scope.ec2, &scope.cluster);
        let mut remembered = pin!(self.remembered_refusal());
        let for_the_vm = ec2.acquire_instance_permit(cluster, name, spec, is_retry, launch_by);
        let permit = unless(&mut remembered, for_the_vm).await?;
        let Some(queue) = queue else {
            let for_the_request =
                ec2.acquire_launch_permit(cluster, name, spec, is_retry, launch_by);
            unless(remembered, for_the_request).await?;
            return Ok(Way::Alone(permit));
        };

        let (reply, outcome) = oneshot::channel();
        let member = Member {
            entry: RosterEntry { name: name.to_owned(), check: self.call.hash.check() },
            lock: Arc::clone(self.lock),
            launched: self.launched(),
            create: self.call.times.as_create(),
            began: self.call.began,
            permit,
            reply,
        };
        // Under the queue's name, members that are refused are all told to come back at one time.
        let for_the_request =
            ec2.acquire_launch_permit(cluster, &queue.key, spec, is_retry, launch_by);
        let for_the_request = for_the_request.map(|permit| permit.map_err(GaveUp::OutOfTime));
        let give_up = async {
            tokio::select! {
                biased;
                refusal = remembered => refusal,
                () = sleep_until(launch_by) => {
                    let message = "the rate limit of RunInstances would delay this call past its deadline";
                    GaveUp::OutOfTime(Error::new(Reason::RateLimited, message))
                }
            }
        };
        match queue.wait(member, for_the_request, give_up).await? {
            Turn::Alone(permit) => return Ok(Way::Alone(permit)),
            Turn::Lead(members) => self.start_batch(queue, image, members),
            Turn::Taken => {}
        }
        Ok(Way::InBatch(outcome))
    }

    /// Resolves if the launch may be refused from memory, once an error applies to it. A repeat may
    /// not: it may have its VM already, and EC2 returns that VM even when it has no capacity.
    async fn remembered_refusal(&self) -> GaveUp {
        if self.call.choice.is_none() || self.is_repeat() {
            return pending().await;
        }
        GaveUp::Remembered(self.driver.capacity_errors.until_refused(&self.needs).await)
    }

    /// Whether the name has an unsettled launch, which is then the one that this call sends.
    fn is_repeat(&self) -> bool {
        self.lock.entry().read(|memory| memory.unsettled(self.call.began).is_some())
    }

    fn start_batch(&self, queue: &Arc<Queue>, image: &Arc<Image>, members: Vec<Member>) {
        let batch = Batch {
            queue: Arc::clone(queue),
            ec2: Arc::clone(&self.call.scope.ec2),
            window: self.driver.window,
            token: Token::unique(self.call.hash),
            spec: self.call.spec.clone(),
            tags: self.tags.clone(),
            image: Arc::clone(image),
        };
        self.driver.launches.spawn(batch.run(members).in_current_span());
    }

    async fn send_alone(
        &self,
        token: Token,
        image: Arc<Image>,
        mut permit: InstancePermit,
    ) -> Result<LaunchAnswer, Error> {
        let Create { scope, spec, choice, choices, began, launch_by, deadline, .. } = *self.call;
        let launch = Unsettled {
            token,
            until: began + self.driver.window.0,
            can_be_repeated: true,
            instance_id: None,
            chosen: choice.zip(choices).map(|(choice, from)| Box::new(Chosen::new(choice, from))),
            create: self.call.times.as_create(),
        };
        let (launched, tags) = (self.launched(), token.add_to(self.tags.clone()));
        let (ec2, lock, spec) = (Arc::clone(&scope.ec2), Arc::clone(self.lock), spec.clone());
        // In a task of its own, the send is completed and recorded even if the caller hangs up.
        let send = async move {
            let name = launched.name.clone();
            if !lock.announce(&launch, launched, launch_by).await? {
                return Err(unsettled(&name, Instant::now()));
            }
            let token = token.to_string();
            let sending = ec2.launch(Launch::new(&spec, &tags, &image), &token);
            let answer = AssertUnwindSafe(sending)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| LaunchAnswer::Unknown(panicked()));
            permit.settle(&answer);
            lock.record(&launch, &answer).await;
            Ok(answer)
        };
        let sent = timeout_at(deadline, self.driver.launches.spawn(send.in_current_span())).await;
        sent.map_err(|_| self.unanswered())?.map_err(|_| panicked())?
    }

    fn launched(&self) -> Launched {
        let Create { scope, name, .. } = *self.call;
        Launched {
            ec2: Arc::downgrade(&scope.ec2),
            cluster_tag: scope.cluster_tag.clone(),
            name: name.to_owned(),
        }
    }

    fn note_capacity(&self, answer: &LaunchAnswer) {
        let Driver { capacity_errors, grace, .. } = self.driver;
        let Create { scope, spec, .. } = self.call;
        match answer {
            LaunchAnswer::Live(_) => capacity_errors.launched(&self.needs),
            LaunchAnswer::Refused(refusal) if self.needs.reached_by(refusal).is_some() => {
                capacity_errors.refused(&self.needs, &grace.judge(scope, spec, refusal.clone()));
            }
            _ => {}
        }
    }

    /// The error for a launch that is still under way at the call's deadline.
    fn unanswered(&self) -> Error {
        self.resends.cut_short(self.call.scope.ec2.session.unanswered(Action::RunInstances))
    }

    /// If the time to send a launch ran out before the caller's deadline did, "use a longer deadline"
    /// would be the wrong advice.
    fn explain_timeout(&self, error: Error) -> Error {
        if !error.is(Reason::DeadlineExceeded) || self.call.launch_by >= self.call.deadline {
            return error;
        }
        let message =
            "EC2's look-ups left no time to launch in the first fifth of the visibility window";
        Error::new(Reason::LaunchTooLate, message)
    }
}

/// Waits for `permit`, unless `give_up` resolves first.
async fn unless<T>(
    give_up: impl Future<Output = GaveUp>,
    permit: impl Future<Output = Result<T, Error>>,
) -> Result<T, GaveUp> {
    tokio::select! {
        biased;
        cause = give_up => Err(cause),
        permit = permit => permit.map_err(GaveUp::OutOfTime),
    }
}
