//! The RPCs of `DiagnosisService`.

use futures::stream::BoxStream;
use tonic::{Request, Response, Status};

use super::{Answer, Service, open, relay};
use crate::v1::{diagnosis_service_server::DiagnosisService, *};

#[tonic::async_trait]
impl DiagnosisService for Service {
    async fn diagnose_vm(&self, request: Request<DiagnoseVmRequest>) -> Answer<DiagnoseVmResponse> {
        let (call, request, deadline) = open(request);
        call.note("provider_id", &request.provider_id);
        self.admit(&call, &request.scope, &request.name)?;
        if request.console_output {
            self.allow.check_console_output().map_err(|error| call.fail(error))?;
        }
        self.answer(&call, self.driver.diagnose(request, deadline).await)
    }

    type WatchNoticesStream = BoxStream<'static, Result<WatchNoticesResponse, Status>>;

    async fn watch_notices(
        &self,
        request: Request<WatchNoticesRequest>,
    ) -> Answer<Self::WatchNoticesStream> {
        let (call, request, _) = open(request);
        self.admit(&call, &request.scope, "")?;
        let notices = self.driver.watch_notices(request).map_err(|error| call.fail(error))?;
        Ok(Response::new(relay(notices, call, self.draining.clone())))
    }
}
