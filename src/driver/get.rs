//! GetVm.

use tokio::time::Instant;

use super::{
    Driver,
    once::{
        find::{Target, not_found, while_hidden},
        last_create::CallerTimes,
    },
    origin,
    scope::Scope,
};
use crate::{
    Error,
    ec2::Instance,
    v1::{GetVmRequest, GetVmResponse},
};

impl Driver {
    pub async fn get(
        &self,
        request: GetVmRequest,
        deadline: Instant,
    ) -> Result<GetVmResponse, Error> {
        let scope = self.enter(request.scope)?;
        let target = Target::new(&scope, &request.name, &request.provider_id)?;
        let times = CallerTimes::new(request.start_time, request.last_create_time)?;

        let find = || self.find_one(&scope, target, &times, deadline);
        let mut instance = while_hidden(request.wait, deadline, find).await?;
        // A controller takes the VM that it finds by name for its own, and later deletes it by id.
        if request.provider_id.is_empty() && !request.allow_foreign {
            origin::check_not_foreign(&instance)?;
        }
        self.name_later(&scope, &instance);
        if request.wait {
            let running = self.until_running(&scope, &instance, deadline).await;
            instance = running.map_err(Error::with_definite_outcome)?;
        }
        Ok(GetVmResponse { vm: Some(origin::into_vm(instance)) })
    }

    /// By id, the instance in any state. By name, the one live instance.
    pub(super) async fn find_one(
        &self,
        scope: &Scope,
        target: Target<'_>,
        times: &CallerTimes,
        deadline: Instant,
    ) -> Result<Instance, Error> {
        match target {
            Target::Id { id, name } => {
                let found = self.find_by_id(scope, id, name, times, deadline).await?;
                found.ok_or_else(|| not_found(id))
            }
            Target::Name(name) => {
                let entry = self.ledger.open(scope, name);
                let mut lookup = self.find_by_name(scope, name, &entry, times, deadline).await?;
                let Some(instance) = lookup.take_live(scope)? else {
                    lookup.check_settled(&entry)?;
                    return Err(not_found(name));
                };
                Ok(instance)
            }
        }
    }
}
