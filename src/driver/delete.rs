//! DeleteVm.

use futures::future::{join_all, try_join_all};
use tokio::time::Instant;

use super::{
    Driver,
    once::{
        find::{Target, while_hidden},
        last_create::CallerTimes,
    },
    origin,
    scope::Scope,
};
use crate::{
    Error,
    ec2::Instance,
    v1::{DeleteVmRequest, DeleteVmResponse, VmState},
};

impl Driver {
    pub async fn delete(
        &self,
        request: DeleteVmRequest,
        deadline: Instant,
    ) -> Result<DeleteVmResponse, Error> {
        let scope = self.enter(request.scope)?;
        let target = Target::new(&scope, &request.name, &request.provider_id)?;
        let times = CallerTimes::new(request.start_time, request.last_create_time)?;

        let terminate = || async {
            match target {
                Target::Id { id, name } => {
                    let found = self.find_by_id(&scope, id, name, &times, deadline).await?;
                    self.terminate(&scope, found.into_iter().collect(), deadline).await
                }
                Target::Name(name) => {
                    self.delete_by_name(&scope, name, request.allow_foreign, &times, deadline).await
                }
            }
        };
        let mut terminating = while_hidden(request.wait, deadline, terminate).await?;
        terminating.retain(|instance| instance.vm.state() != VmState::Terminated);
        if request.wait {
            let ended = terminating
                .drain(..)
                .map(|instance| self.until_terminated(&scope, instance, deadline));
            try_join_all(ended).await?;
        }
        Ok(DeleteVmResponse { vms: terminating.into_iter().map(origin::into_vm).collect() })
    }

    async fn delete_by_name(
        &self,
        scope: &Scope,
        name: &str,
        allow_foreign: bool,
        times: &CallerTimes,
        deadline: Instant,
    ) -> Result<Vec<Instance>, Error> {
        let entry = self.ledger.open(scope, name);
        let lookup = self.find_by_name(scope, name, &entry, times, deadline).await?;
        lookup.check_owned(scope)?;
        // If vmdriver launched every VM with this name, delete them all. Otherwise a person may have
        // made one, and the name does not say which VM is meant, so delete none.
        if lookup.live.len() > 1 && lookup.live.iter().any(origin::is_foreign) {
            return Err(lookup.duplicates());
        }
        if !allow_foreign {
            lookup.live.iter().try_for_each(origin::check_not_foreign)?;
        }

        let mut terminating = self.terminate(scope, lookup.live.clone(), deadline).await?;
        lookup
            .check_settled(&entry)
            .map_err(|error| error.with_outcome_unknown(!terminating.is_empty()))?;
        terminating.extend(lookup.dead.into_iter().filter(|instance| scope.contains(instance)));
        Ok(terminating)
    }

    /// Terminates the live ones among `instances`, and returns them all as they are now.
    async fn terminate(
        &self,
        scope: &Scope,
        instances: Vec<Instance>,
        deadline: Instant,
    ) -> Result<Vec<Instance>, Error> {
        let results = join_all(instances.into_iter().map(|mut instance| async move {
            if instance.is_live() {
                let terminated = scope.ec2.terminate(instance.id(), deadline).await;
                let state = terminated.map_err(|error| {
                    self.judge_denial(origin::explain_denial(error, &instance.vm.tags), &instance)
                        .with_metadata("provider_id", &instance.vm.provider_id)
                })?;
                instance.vm.set_state(state);
                self.ledger.saw(scope, &instance, deadline).await;
                self.pollers.nudge(scope, instance.id());
            }
            Ok(instance)
        }))
        .await;

        // If one termination fails, another may still have taken effect.
        let changed =
            results.iter().any(|result| result.as_ref().err().is_none_or(Error::outcome_unknown));
        results
            .into_iter()
            .collect::<Result<_, Error>>()
            .map_err(|error| error.with_outcome_unknown(changed))
    }
}
