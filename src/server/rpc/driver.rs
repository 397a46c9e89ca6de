//! The RPCs of `DriverService`.

use futures::stream::BoxStream;
use tonic::{Request, Response, Status};

use super::{Answer, Service, open, relay};
use crate::{
    manifest,
    v1::{driver_service_server::DriverService, *},
};

#[tonic::async_trait]
impl DriverService for Service {
    async fn create_vm(&self, request: Request<CreateVmRequest>) -> Answer<CreateVmResponse> {
        let (call, request, deadline) = open(request);
        self.admit(&call, &request.scope, &request.name)?;
        let result = self.driver.create(request, deadline).await;
        let provider_id = match &result {
            Ok(response) => response.vm.as_ref().map(|vm| vm.provider_id.as_str()),
            Err(error) => error.metadata("provider_id"),
        };
        call.note("provider_id", provider_id.unwrap_or_default());
        self.answer(&call, result)
    }

    async fn get_vm(&self, request: Request<GetVmRequest>) -> Answer<GetVmResponse> {
        let (call, request, deadline) = open(request);
        call.note("provider_id", &request.provider_id);
        self.admit(&call, &request.scope, &request.name)?;
        self.answer(&call, self.driver.get(request, deadline).await)
    }

    async fn list_vms(&self, request: Request<ListVmsRequest>) -> Answer<ListVmsResponse> {
        let (call, request, deadline) = open(request);
        self.admit(&call, &request.scope, "")?;
        self.answer(&call, self.driver.list(request, deadline).await)
    }

    async fn delete_vm(&self, request: Request<DeleteVmRequest>) -> Answer<DeleteVmResponse> {
        let (call, request, deadline) = open(request);
        call.note("provider_id", &request.provider_id);
        self.admit(&call, &request.scope, &request.name)?;
        let result = self.driver.delete(request, deadline).await;
        if let Ok([vm]) = result.as_ref().map(|response| &response.vms[..]) {
            call.note("provider_id", &vm.provider_id);
        }
        self.answer(&call, result)
    }

    async fn update_vm_tags(
        &self,
        request: Request<UpdateVmTagsRequest>,
    ) -> Answer<UpdateVmTagsResponse> {
        let (call, request, deadline) = open(request);
        call.note("provider_id", &request.provider_id);
        self.admit(&call, &request.scope, &request.name)?;
        self.answer(&call, self.driver.update_tags(request, deadline).await)
    }

    async fn validate_vm(&self, request: Request<ValidateVmRequest>) -> Answer<ValidateVmResponse> {
        let (call, request, deadline) = open(request);
        self.admit(&call, &request.scope, &request.name)?;
        self.answer(&call, self.driver.validate(request, deadline).await)
    }

    type WatchVmsStream = BoxStream<'static, Result<WatchVmsResponse, Status>>;

    async fn watch_vms(&self, request: Request<WatchVmsRequest>) -> Answer<Self::WatchVmsStream> {
        let (call, request, _) = open(request);
        self.admit(&call, &request.scope, "")?;
        let changes = self.driver.watch(request).map_err(|error| call.fail(error))?;
        Ok(Response::new(relay(changes, call, self.draining.clone())))
    }

    async fn convert_specs(
        &self,
        request: Request<ConvertSpecsRequest>,
    ) -> Answer<ConvertSpecsResponse> {
        let (call, request, _) = open(request);
        self.convert(&call, move || manifest::convert(&request)).await
    }
}
