//! Carries out the steps of a launch. Which step comes next is decided in `attempt`.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::{
    attempt::{Attempt, Evidence, Step},
    find::{NameLookup, unsettled},
    last_create::CallerTimes,
    ledger::{LaunchLock, Launched},
    memory::{Chosen, Unsettled},
    token::{SpecHash, Token},
};
use crate::{
    Error, Reason,
    driver::{
        Driver,
        capacity::Needs,
        scope::{Scope, tags},
    },
    ec2::{Action, Instance, Launch, LaunchAnswer, Resends, resource::Image},
    v1::{Choice, Choices, VmSpec},
};

/// A caller's answer waits no longer than this for the journal to record it.
const MAX_TIME_TO_RECORD: Duration = Duration::from_secs(2);

/// One create call, checked.
#[derive(Clone, Copy)]
pub(in crate::driver) struct Create<'a> {
    pub scope: &'a Scope,
    pub name: &'a str,
    pub uid: &'a str,
    /// With choices, this is open until [`with_choice`](Self::with_choice) fills it in.
    pub spec: &'a VmSpec,
    pub hash: SpecHash,
    pub choices: Option<&'a Choices>,
    /// Set if the driver can fall back, in which case the launch may be refused from memory.
    pub choice: Option<&'a Choice>,
    pub times: &'a CallerTimes,
    pub began: Instant,
    /// A launch that is sent any later could stay hidden beyond the call's visibility window.
    pub launch_by: Instant,
    pub deadline: Instant,
}

impl<'a> Create<'a> {
    /// The same call for one candidate. `spec` is the call's own, with `choice` filled in.
    pub fn with_choice(self, spec: &'a VmSpec, choice: &'a Choice) -> Self {
        let hash = SpecHash::of(&self.scope.cluster, &self.scope.tags, self.name, self.uid, spec);
        Self { spec, hash, choice: Some(choice), ..self }
    }
}

impl Driver {
    /// Launches, after `lookup` has shown no live VM. The instance is dead if it died at once.
    pub(in crate::driver) async fn launch(
        &self,
        call: &Create<'_>,
        lock: &Arc<LaunchLock>,
        lookup: &NameLookup<'_>,
    ) -> Result<Instance, Error> {
        let launched = self.take_steps(call, lock, lookup).await;
        launched.map_err(|error| self.grace.judge(call.scope, call.spec, error))
    }

    async fn take_steps(
        &self,
        call: &Create<'_>,
        lock: &Arc<LaunchLock>,
        lookup: &NameLookup<'_>,
    ) -> Result<Instance, Error> {
        let NameLookup { asked, callers_launch, .. } = *lookup;
        let evidence = Evidence { asked, dead: &lookup.dead, callers_launch };
        let began = self.ec2_time_at(call.began);
        let (mut attempt, mut step) =
            lock.entry().read(|memory| Attempt::begin(call.hash, memory, &evidence, began));

        let mut sender = Sender {
            driver: self,
            call,
            lock,
            needs: Needs::of(call.scope, call.spec, call.choice.map_or("", |choice| &choice.zone)),
            image: None,
            resends: Resends::until(call.launch_by),
            unanswered: false,
        };
        loop {
            sender.unanswered = attempt.outcome_unknown();
            step = match step {
                Step::Send(token) => {
                    sender.resends = Resends::until(call.launch_by);
                    attempt.after(sender.send(token).await?)
                }
                Step::Resend(token, error) => {
                    sender.resends.after(error).await?;
                    attempt.after(sender.send(token).await?)
                }
                Step::FindDeadVm(token) => attempt.after_finding(find_dead_vm(call, token).await?),
                Step::Return(instance) if instance.is_live() => {
                    let instance = self.check_still_owned(call, *instance).await?;
                    self.grace.launched(call.scope, call.spec);
                    self.pollers.nudge(call.scope);
                    return Ok(instance);
                }
                Step::Return(dead) => {
                    self.capacity_errors.saw(call.scope, &dead);
                    return Ok(*dead);
                }
                Step::Wait => {
                    let own = sender.lock.entry().read(|it| it.unsettled(asked).map(|it| it.until));
                    let error = unsettled(call.name, callers_launch.or(own).unwrap_or(asked));
                    return Err(error.with_outcome_unknown(attempt.outcome_unknown()));
                }
                Step::Fail(error) => return Err(error),
            };
        }
    }

    /// A token returns its VM even after someone has renamed that, or moved it out of the scope.
    async fn check_still_owned(
        &self,
        call: &Create<'_>,
        mut instance: Instance,
    ) -> Result<Instance, Error> {
        // A VM this old is not hidden, so the look-up by name should have found it. A repeated
        // launch's reply may list no tags, so ask for the real ones.
        if !instance.is_younger_than(self.window.0, self.ec2_time_at(call.began)) {
            let shown = call.scope.ec2.by_id(instance.id(), call.deadline).await;
            instance = shown.map_err(|error| error.with_outcome_unknown(true))?.unwrap_or(instance);
        }
        if call.scope.contains(&instance) && instance.vm.name == call.name {
            return Ok(instance);
        }
        let message = format!(
            "this request launched the live VM {}, which has since lost its name or its scope's tags",
            instance.id()
        );
        Err(Error::new(Reason::VmNotOwned, message).with_field("name"))
    }
}

/// Sends one call's tokens.
struct Sender<'a> {
    driver: &'a Driver,
    call: &'a Create<'a>,
    lock: &'a Arc<LaunchLock>,
    needs: Needs,
    /// Looked up before the first send.
    image: Option<Arc<Image>>,
    resends: Resends,
    /// Whether an earlier send of this call may have launched a VM.
    unanswered: bool,
}

impl Sender<'_> {
    /// Waits for the rate limit, and sends `token` once. An error means that the call has to end unanswered.
    async fn send(&mut self, token: Token) -> Result<LaunchAnswer, Error> {
        let Create { scope, name, spec, began, launch_by, deadline, .. } = *self.call;
        let image = match &self.image {
            Some(image) => Arc::clone(image),
            None => {
                let image = scope.ec2.image(&spec.image, launch_by).await;
                Arc::clone(
                    self.image.insert(image.map_err(|it| map_launch_timeout(self.call, it))?),
                )
            }
        };
        let resend = self.resends.has_failed();
        let permit = scope.ec2.acquire_launch_permit(&scope.cluster, name, spec, resend, launch_by);
        let permit = tokio::select! {
            biased;
            refusal = self.driver.capacity_errors.until_refused(&self.needs), if self.may_refuse() => {
                return Ok(LaunchAnswer::Refused(refusal));
            }
            permit = permit => permit,
        };
        permit.map_err(|refusal| self.resends.cut_short(map_launch_timeout(self.call, refusal)))?;

        let launch = Unsettled {
            token,
            until: began + self.driver.window.0,
            can_be_repeated: true,
            instance_id: None,
            chosen: self
                .call
                .choice
                .zip(self.call.choices)
                .map(|(choice, from)| Box::new(Chosen::new(choice, from))),
            create: self.call.times.as_create(),
        };
        let launched = Launched {
            ec2: Arc::downgrade(&scope.ec2),
            cluster_tag: scope.cluster_tag.clone(),
            name: name.to_owned(),
        };
        let tags = token.add_to(tags::for_launch(scope, name, spec));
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
            lock.record(&launch, &answer, Instant::now() + MAX_TIME_TO_RECORD).await;
            Ok(answer)
        };
        match timeout_at(deadline, self.driver.launches.spawn(send.in_current_span())).await {
            Ok(Ok(Ok(answer))) => {
                self.note_capacity(&answer);
                Ok(answer)
            }
            Ok(Ok(Err(not_sent))) => Err(not_sent.with_outcome_unknown(self.unanswered)),
            Ok(Err(_)) => Err(panicked()),
            Err(_) => {
                Err(self.resends.cut_short(scope.ec2.session.unanswered(Action::RunInstances)))
            }
        }
    }

    /// Whether the launch may be refused from memory. An unsettled one may not: it may have its VM
    /// already, and EC2 returns that VM even when it has no capacity.
    fn may_refuse(&self) -> bool {
        self.call.choice.is_some()
            && self.lock.entry().read(|memory| memory.unsettled(self.call.began).is_none())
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
}

fn panicked() -> Error {
    Error::new(Reason::DriverPanicked, "the driver failed on a launch").with_outcome_unknown(true)
}

async fn find_dead_vm(call: &Create<'_>, token: Token) -> Result<Option<Instance>, Error> {
    let found = call.scope.ec2.by_name(&call.scope.cluster_tag, call.name, call.deadline).await?;
    Ok(found.into_iter().find(|it| Token::of(it) == Some(token) && !it.is_live()))
}

/// If the time to send a launch ran out before the caller's deadline did, "use a longer deadline"
/// would be the wrong advice.
fn map_launch_timeout(call: &Create<'_>, error: Error) -> Error {
    if !error.is(Reason::DeadlineExceeded) || call.launch_by >= call.deadline {
        return error;
    }
    let message =
        "EC2's look-ups left no time to launch in the first fifth of the visibility window";
    Error::new(Reason::LaunchTooLate, message)
}
