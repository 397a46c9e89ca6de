//! CreateVm: finds the name's VM or launches it, and then finishes it.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, timeout_at};

use super::{
    Driver, checks,
    once::{
        find::{not_found, unsettled},
        launch::Create,
        token::{SpecHash, Token},
    },
    origin, provider_id,
    scope::tags,
};
use crate::{
    Error,
    ec2::Instance,
    v1::{CreateVmRequest, CreateVmResponse, VmState},
};

impl Driver {
    pub async fn create(
        &self,
        request: CreateVmRequest,
        deadline: Instant,
    ) -> Result<CreateVmResponse, Error> {
        self.create_in(None, request, deadline).await
    }

    /// `chosen_zone` is set for CreateChosenVm alone.
    pub(super) async fn create_in(
        &self,
        chosen_zone: Option<&str>,
        request: CreateVmRequest,
        deadline: Instant,
    ) -> Result<CreateVmResponse, Error> {
        let CreateVmRequest {
            scope,
            name,
            spec,
            wait,
            uid,
            provider_id,
            last_create_time,
            allow_foreign,
        } = request;
        let began = Instant::now();
        let scope = self.enter(scope)?;
        checks::first(checks::launch_problems(&scope, &name, spec.as_ref()))?;
        let spec = spec.unwrap_or_default();
        let known = (!provider_id.is_empty())
            .then(|| provider_id::instance_id(&provider_id, &scope.region));
        let known = known.transpose()?;
        let last_create = checks::last_create_time(last_create_time)?;

        let call = Create {
            scope: &scope,
            name: &name,
            spec: &spec,
            hash: SpecHash::of(&scope.cluster, &scope.tags, &name, &uid, &spec),
            chosen_zone,
            began,
            launch_by: deadline.min(began + self.window.time_to_send()),
            deadline,
        };
        let created = self.create_checked(&call, known, last_create, wait, allow_foreign).await;
        created.map_err(|error| {
            let tags = Token::default().add_to(tags::for_launch(&scope, &name, &spec));
            self.grace.judge(&scope, &spec, origin::explain_denial(error, &tags))
        })
    }

    async fn create_checked(
        &self,
        call: &Create<'_>,
        known: Option<&str>,
        last_create: Option<SystemTime>,
        wait: bool,
        allow_foreign: bool,
    ) -> Result<CreateVmResponse, Error> {
        let Create { scope, name, spec, deadline, .. } = *call;
        let mut instance = match known {
            Some(id) => {
                let found = self.find_by_id(scope, id, Some(name), last_create, deadline).await?;
                found.ok_or_else(|| not_found(id))?
            }
            None => self.find_or_launch(call, last_create, allow_foreign).await?,
        };
        if !instance.is_live() {
            return Err(instance.why_not_running());
        }

        let launched_from_spec = !origin::is_foreign(&instance)
            && Token::of(&instance).is_some_and(|token| token.hash == call.hash);
        if wait && instance.vm.state() != VmState::Running {
            instance = self.until_running(scope, instance, deadline).await?;
        }
        if launched_from_spec && instance.vm.state() == VmState::Running {
            let age = instance.age(self.ec2_time_at(Instant::now()));
            self.grace.ran(scope, spec, age.unwrap_or(Duration::MAX));
        }
        if launched_from_spec || known.is_some() {
            self.finish(call, &mut instance, launched_from_spec).await.map_err(|error| {
                error
                    .with_outcome_unknown(true)
                    .with_metadata("provider_id", &instance.vm.provider_id)
                    .with_metadata("node_name", &instance.vm.node_name)
            })?;
        }
        Ok(CreateVmResponse {
            vm: Some(origin::into_vm(instance)),
            spec_differs: !launched_from_spec,
        })
    }

    async fn find_or_launch(
        &self,
        call: &Create<'_>,
        last_create: Option<SystemTime>,
        allow_foreign: bool,
    ) -> Result<Instance, Error> {
        let Create { scope, name, deadline, .. } = *call;
        let entry = self.ledger.open(scope, name);
        loop {
            let mut lookup = self.find_by_name(scope, name, &entry, last_create, deadline).await?;
            if let Some(instance) = lookup.take_live(scope)? {
                if !allow_foreign {
                    origin::check_not_foreign(&instance)?;
                }
                return Ok(instance);
            }
            if let Some(lock) = entry.try_lock()? {
                // Boxed, a launch takes no room in the calls that only find or wait.
                return Box::pin(self.launch(call, lock, &lookup)).await;
            }
            // Another call is launching under this name: see what comes of that.
            if Instant::now() >= call.launch_by
                || timeout_at(call.launch_by, entry.unlocked()).await.is_err()
            {
                return Err(unsettled(name, call.began + self.window.0));
            }
        }
    }
}
