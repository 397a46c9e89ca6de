//! The RPCs of `ChoiceService`.

use tonic::Request;

use super::{Answer, Service, callers_time, note_created, open};
use crate::v1::{choice_service_server::ChoiceService, *};

#[tonic::async_trait]
impl ChoiceService for Service {
    async fn resolve_spec(
        &self,
        request: Request<ResolveSpecRequest>,
    ) -> Answer<ResolveSpecResponse> {
        let (call, request, deadline) = open(request);
        self.admit(&call, &request.scope, "")?;
        self.answer(&call, self.driver.resolve(request, deadline).await)
    }

    async fn create_chosen_vm(
        &self,
        request: Request<CreateChosenVmRequest>,
    ) -> Answer<CreateChosenVmResponse> {
        let driver = self.driver.with_callers_time(callers_time(&request));
        let (call, request, deadline) = open(request);
        // The driver refuses a request that has no create in it.
        if let Some(create) = &request.create {
            self.admit(&call, &create.scope, &create.name)?;
        }
        let result = driver.create_chosen(request, deadline).await;
        note_created(&call, result.as_ref().map(|response| &response.vm));
        self.answer(&call, result)
    }
}
