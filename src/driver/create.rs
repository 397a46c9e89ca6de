//! CreateVm: finds the name's VM or launches it, and then finishes it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{
    Driver, checks, choices,
    fallback::Outcome,
    once::{
        find::{not_found, unsettled},
        last_create::CallerTimes,
        launch::{Create, Filled},
        token::{SpecHash, Token},
    },
    origin, provider_id,
    scope::{Scope, tags},
};
use crate::{
    Error,
    ec2::Instance,
    v1::{Choices, CreateVmRequest, CreateVmResponse, VmSpec, VmState},
};

impl Driver {
    pub async fn create(
        &self,
        mut request: CreateVmRequest,
        deadline: Instant,
    ) -> Result<CreateVmResponse, Error> {
        let began = Instant::now();
        let scope = self.enter(request.scope.take())?;
        let spec = request.spec.take();
        let CreateVmRequest { name, uid, choices, zone_ranks, .. } = &request;
        let spec = &checked_spec(&scope, name, spec, choices.as_ref())?;
        let known_id = match request.provider_id.as_str() {
            "" => None,
            given => Some(provider_id::instance_id(given, &scope.region)?),
        };
        let times = &CallerTimes::new(request.start_time, request.last_create_time)?;
        let _answering = self.callers_creates.begin(&scope, name, times);
        let call = Create {
            scope: &scope,
            name,
            uid,
            spec,
            hash: SpecHash::of(&scope.cluster, &scope.tags, name, uid, spec),
            choices: choices.as_ref(),
            zone_ranks,
            choice: None,
            allow_batch: request.allow_batch,
            times,
            began,
            launch_by: deadline.min(began + self.window.time_to_send()),
            deadline,
        };

        let explain_denial = |error| {
            let tags = Token::default().add_to(tags::for_launch(&scope, name, spec));
            origin::explain_denial(error, &tags)
        };

        let Outcome { instance, filled, passed_over, left_out } = match known_id {
            Some(id) => {
                let found = self.find_by_id(&scope, id, Some(name), times, deadline).await?;
                found.ok_or_else(|| not_found(id))?.into()
            }
            None => {
                let outcome = self.find_or_launch(&call, request.allow_foreign).await;
                outcome.map_err(explain_denial)?
            }
        };

        self.name_later(&scope, &instance);
        let filled = filled.or_else(|| choice_that_launched(&instance, &call));
        let call = filled.as_ref().map_or(call, |filled| call.with_choice(filled));
        let spec_differs = !has_launched(&call, &instance);
        let instance = self.complete(&call, instance, request.wait, known_id.is_some()).await;
        let instance =
            instance.map_err(|error| self.grace.judge(&scope, call.spec, explain_denial(error)))?;
        Ok(CreateVmResponse {
            vm: Some(origin::into_vm(instance)),
            spec_differs,
            passed_over,
            left_out,
        })
    }

    async fn find_or_launch(
        &self,
        call: &Create<'_>,
        allow_foreign: bool,
    ) -> Result<Outcome, Error> {
        let Create { scope, name, times, deadline, .. } = *call;
        let entry = self.ledger.open(scope, name);
        loop {
            let mut lookup = self.find_by_name(scope, name, &entry, times, deadline).await?;
            if lookup.callers_launch.is_none() || !lookup.live.is_empty() {
                self.callers_creates.note_progress(scope, name);
            } else {
                self.callers_creates.check_progress(scope, name, times)?;
            }
            if let Some(instance) = lookup.take_live(scope)? {
                if !allow_foreign {
                    origin::check_not_foreign(&instance)?;
                }
                return Ok(instance.into());
            }
            if let Some(lock) = entry.try_lock()?.map(Arc::new) {
                // Boxed, a launch takes no memory in the calls that only find or wait.
                return match call.choices {
                    Some(choices) => {
                        Box::pin(self.launch_with_fallback(call, choices, &lock, &lookup)).await
                    }
                    None => Box::pin(self.launch(call, &lock, &lookup)).await.map(Outcome::from),
                };
            }
            // Another call is launching under this name: see what comes of that.
            if Instant::now() >= call.launch_by
                || timeout_at(call.launch_by, entry.unlocked()).await.is_err()
            {
                return Err(unsettled(name, call.began + self.window.0));
            }
        }
    }

    /// Waits for the VM if the caller asked to, and does the steps that follow a launch.
    async fn complete(
        &self,
        call: &Create<'_>,
        mut instance: Instance,
        wait: bool,
        is_named_by_id: bool,
    ) -> Result<Instance, Error> {
        let Create { scope, spec, deadline, .. } = *call;
        if !instance.is_live() {
            return Err(instance.why_not_running());
        }
        let launched_from_spec = has_launched(call, &instance);
        if wait && instance.vm.state() != VmState::Running {
            let running = self.until_running(scope, &instance, deadline).await;
            // A wait that fails with an unknown outcome has left the VM alive.
            instance = running.map_err(|error| {
                if error.outcome_unknown() { error.with_vm(&instance.vm) } else { error }
            })?;
        }
        if launched_from_spec && instance.vm.state() == VmState::Running {
            let age = instance.age(self.ec2_time_at(Instant::now()));
            self.grace.ran(scope, spec, age.unwrap_or(Duration::MAX));
        }
        if launched_from_spec || is_named_by_id {
            let finished = self.finish(call, &mut instance, launched_from_spec).await;
            finished.map_err(|error| error.with_outcome_unknown(true).with_vm(&instance.vm))?;
        }
        Ok(instance)
    }
}

/// Fails if the request is wrong in itself. With choices, the spec is still open.
fn checked_spec(
    scope: &Scope,
    name: &str,
    spec: Option<VmSpec>,
    choices: Option<&Choices>,
) -> Result<VmSpec, Error> {
    let Some(choices) = choices else {
        checks::first(checks::launch_problems(scope, name, spec.as_ref()))?;
        return Ok(spec.unwrap_or_default());
    };
    let spec = spec.unwrap_or_default();
    choices::check(&spec, choices)?;
    let filled = choices::fill(&spec, &choices::placeholder(choices))?;
    checks::first(checks::launch_problems(scope, name, Some(&filled)))?;
    Ok(spec)
}

/// Whether a vmdriver launched `instance` from the call's spec and uid.
fn has_launched(call: &Create<'_>, instance: &Instance) -> bool {
    let has_the_hash = match &instance.membership {
        Some(member) => member.check == call.hash.check(),
        None => Token::of(instance).is_some_and(|token| token.hash == call.hash),
    };
    has_the_hash && !origin::is_foreign(instance)
}

/// The choice with which an earlier create of this spec launched `instance`, if one did.
fn choice_that_launched(instance: &Instance, call: &Create<'_>) -> Option<Filled> {
    let choices = call.choices?;
    let shown = choices::shown_by(instance, call.spec, choices);
    let allowed = shown.iter().filter(|choice| choices::allow(choices, choice));
    let mut filled = allowed.filter_map(|choice| {
        Some(Filled::new(call, choice, choices::fill(call.spec, choice).ok()?))
    });
    filled.find(|filled| has_launched(&call.with_choice(filled), instance))
}
