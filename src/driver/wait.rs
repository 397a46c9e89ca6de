//! The `wait` of a create, a get or a delete.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::{Driver, once::find::not_found, scope::Scope};
use crate::{Error, Reason, ec2::Instance, v1::VmState};

impl Driver {
    pub(super) async fn until_running(
        &self,
        scope: &Scope,
        instance: &Instance,
        deadline: Instant,
    ) -> Result<Instance, Error> {
        let started = |state| !matches!(state, VmState::Pending | VmState::Unspecified);
        let latest = self.until(scope, instance, "running", started, deadline).await?;
        let latest = latest.ok_or_else(|| not_found(instance.id()))?;
        self.saw(scope, &latest, deadline).await;
        match latest.vm.state() {
            VmState::Running => Ok(Arc::unwrap_or_clone(latest)),
            // A VM that is stopped is still there.
            _ => Err(latest.why_not_running().with_outcome_unknown(latest.is_live())),
        }
    }

    pub(super) async fn until_terminated(
        &self,
        scope: &Scope,
        instance: Instance,
        deadline: Instant,
    ) -> Result<(), Error> {
        let ended = |state| state == VmState::Terminated;
        self.until(scope, &instance, "terminated", ended, deadline).await.map(drop)
    }

    /// The instance once its state is `reached`, or `None` once it is known to be gone.
    async fn until(
        &self,
        scope: &Scope,
        instance: &Instance,
        goal: &str,
        reached: fn(VmState) -> bool,
        deadline: Instant,
    ) -> Result<Option<Arc<Instance>>, Error> {
        if reached(instance.vm.state()) {
            return Ok(Some(Arc::new(instance.clone())));
        }
        let mut listener = self.pollers.await_instance(scope, instance.id());
        let mut last_fault = None;
        let error = loop {
            let asked_at = self.ec2_time_at(Instant::now());
            match timeout_at(deadline, async { listener.next().await?.snapshot() }).await {
                Ok(Ok(snapshot)) => match snapshot.get(instance.id()) {
                    Some(latest) if reached(latest.vm.state()) => {
                        return Ok(Some(Arc::clone(latest)));
                    }
                    None if !instance.is_younger_than(self.window.0, asked_at) => return Ok(None),
                    _ => last_fault = None,
                },
                Ok(Err(error)) if error.is_retryable() && !error.is(Reason::DriverPanicked) => {
                    last_fault = Some(error)
                }
                Ok(Err(error)) => break error,
                Err(_) => {
                    let message = format!("the VM was not yet {goal} at the call's deadline");
                    break last_fault.unwrap_or_else(|| Error::new(Reason::WaitTimedOut, message));
                }
            }
        };
        Err(error.with_outcome_unknown(true).with_metadata("provider_id", &instance.vm.provider_id))
    }
}
