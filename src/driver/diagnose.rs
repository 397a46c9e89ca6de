//! DiagnoseVm.
//!
//! The call fails only if the VM cannot be found. Every other check stands alone: one that cannot be
//! made is reported as unchecked, beside what the others found.

use tokio::{task::spawn_blocking, time::Instant};

use super::{
    Driver,
    once::{find::Target, last_create::CallerTimes},
    origin,
    scope::Scope,
    watch::notices,
};
use crate::{
    Error, Reason, boot_log,
    ec2::{Health, Instance},
    v1::{DiagnoseVmRequest, DiagnoseVmResponse, Notice, VmState},
};

impl Driver {
    /// Whether a caller may have the console's text is for the server to decide.
    pub async fn diagnose(
        &self,
        request: DiagnoseVmRequest,
        deadline: Instant,
    ) -> Result<DiagnoseVmResponse, Error> {
        let scope = self.enter(request.scope)?;
        let target = Target::new(&scope, &request.name, &request.provider_id)?;
        let instance = self.find_one(&scope, target, &CallerTimes::default(), deadline).await?;
        let (console, health, interruption) = tokio::join!(
            console(&scope, &instance, deadline),
            health(&scope, &instance, deadline),
            interruption(&scope, &instance, deadline),
        );

        let mut unchecked = Vec::new();
        let (text, from_console) = or_unchecked(console, &mut unchecked);
        let health = or_unchecked(health.map(Some), &mut unchecked);
        if instance.is_up() && health.as_ref().is_some_and(|health| !health.is_checked) {
            let message = "EC2's status checks of the VM have no result yet";
            unchecked.push(Error::new(Reason::StatusChecksPending, message));
        }
        let mut announced = or_unchecked(interruption, &mut unchecked);
        announced.extend(health.unwrap_or_default().notices);
        let mut notices = notices::about(&instance, announced);
        notices::sort(&mut notices);
        from_console.iter().filter_map(Error::kind).for_each(|it| self.metrics().boot_finding(it));

        Ok(DiagnoseVmResponse {
            findings: findings(&instance, from_console, &notices).map(Into::into).collect(),
            unchecked: unchecked.into_iter().map(Into::into).collect(),
            console_output: if request.console_output { text } else { Vec::new() },
            notices,
            vm: Some(origin::into_vm(instance)),
        })
    }
}

fn or_unchecked<T: Default>(check: Result<T, Error>, unchecked: &mut Vec<Error>) -> T {
    check.unwrap_or_else(|error| {
        unchecked.push(error);
        T::default()
    })
}

/// The likeliest cause first.
fn findings(
    instance: &Instance,
    from_console: Vec<Error>,
    notices: &[Notice],
) -> impl Iterator<Item = Error> {
    let is_down = !instance.is_up() && instance.vm.state() != VmState::Unspecified;
    let state = is_down.then(|| instance.why_not_running());
    // If the guest powered itself off, its console may say why, so the console's findings come first.
    let (by_guest, by_others): (Vec<_>, Vec<_>) =
        state.into_iter().partition(|why| why.is(Reason::GuestShutDown));
    // These come last, since a guest that cannot boot fails its status check whatever the cause.
    let causes = notices.iter().filter_map(|notice| notice.cause.clone()).map(Error::from);
    let failed_checks = causes.filter(|cause| cause.is(Reason::StatusCheckFailed));
    by_others.into_iter().chain(from_console).chain(by_guest).chain(failed_checks)
}

/// The console's text, and what it shows.
async fn console(
    scope: &Scope,
    instance: &Instance,
    deadline: Instant,
) -> Result<(Vec<u8>, Vec<Error>), Error> {
    let text = scope.ec2.console(instance.id(), deadline).await;
    let text = text.map_err(|error| error.prefixed("cannot read the VM's console"))?;
    if text.is_empty() {
        return Err(Error::new(Reason::ConsoleEmpty, "EC2 has no console output of the VM"));
    }
    let reading = spawn_blocking(move || {
        let findings = boot_log::boot_findings(&text);
        (text, findings)
    });
    reading.await.map_err(|_| Error::new(Reason::DriverPanicked, "the driver failed on a console"))
}

async fn health(scope: &Scope, instance: &Instance, deadline: Instant) -> Result<Health, Error> {
    if !instance.is_live() {
        return Ok(Health::default());
    }
    let health = scope.ec2.health(instance.id(), deadline).await;
    health.map_err(|error| error.prefixed("cannot read the VM's status checks and events"))
}

async fn interruption(
    scope: &Scope,
    instance: &Instance,
    deadline: Instant,
) -> Result<Vec<Notice>, Error> {
    if !instance.is_up() || instance.vm.market != "spot" {
        return Ok(Vec::new());
    }
    let found = scope.ec2.interruptions(Some(instance.id()), deadline.into()).await;
    let mut found = found.map_err(|error| error.prefixed("cannot read the VM's Spot request"))?;
    Ok(found.remove(instance.id()).unwrap_or_default())
}
