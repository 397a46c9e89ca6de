//! The RPCs of `ChoiceService`.

use tonic::Request;

use super::{Answer, Service, open};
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
}
