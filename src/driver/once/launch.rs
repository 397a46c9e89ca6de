//! Carries out the steps of a launch. Which step comes next is decided in `attempt`.

mod create;
mod sender;

use std::sync::Arc;

use super::{
    attempt::{Attempt, Evidence, Step},
    find::{NameLookup, unsettled},
    ledger::LaunchLock,
    token::Token,
};
use crate::{Error, Reason, driver::Driver, ec2::Instance};
pub(in crate::driver) use create::{Create, Filled};
use sender::Sender;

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

        let mut sender = Sender::new(self, call, lock);
        loop {
            step = match step {
                Step::Send(token) => sender.send(token, &mut attempt).await?,
                Step::Resend(token, error) => sender.resend(token, error, &mut attempt).await?,
                Step::FindDeadVm(token) => attempt.after_finding(find_dead_vm(call, token).await?),
                Step::Return(instance) if instance.is_live() => {
                    let instance = self.check_still_owned(call, *instance).await?;
                    self.grace.launched(call.scope, call.spec);
                    self.pollers.nudge(call.scope, instance.id());
                    return Ok(instance);
                }
                Step::Return(dead) => {
                    self.capacity_errors.saw(call.scope, &dead);
                    return Ok(*dead);
                }
                Step::Wait => {
                    let own = lock.entry().read(|it| it.unsettled(asked).map(|it| it.until));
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

async fn find_dead_vm(call: &Create<'_>, token: Token) -> Result<Option<Instance>, Error> {
    let found = call.scope.ec2.by_name(&call.scope.cluster_tag, call.name, call.deadline).await?;
    Ok(found.into_iter().find(|it| Token::of(it) == Some(token) && !it.is_live()))
}
