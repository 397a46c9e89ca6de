//! Calls to the driver under test. Errors are decoded from the wire as the API documents them, with
//! none of the driver's own code.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tonic::{Request, Response, Status, Streaming};

use super::{
    expect::{Answer, Refused},
    lab::{CALL_TIMEOUT, Lab},
};
use crate::v1::*;

/// The reasons by which a driver says that it did not even try, to protect the account or itself.
const HELD_BACK: [&str; 2] = ["RateLimited", "Overloaded"];

impl Refused {
    /// How long to wait, if the call was only held back.
    fn held_back(&self) -> Option<Duration> {
        let error = self.error().filter(|it| HELD_BACK.contains(&&*it.reason))?;
        let wait = Duration::try_from(error.retry_after?).ok()?;
        (!error.outcome_unknown).then_some(wait.max(Duration::from_millis(50)))
    }
}

pub(super) fn with_deadline<T>(message: T, deadline: Duration) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(deadline);
    request
}

pub(super) fn answer<T>(rpc: &'static str, reply: Result<Response<T>, Status>) -> Answer<T> {
    reply.map(Response::into_inner).map_err(|status| Refused::new(rpc, status))
}

macro_rules! unary {
    ($($method:ident: $service:ident.$stub:ident, $rpc:literal, $request:ty => $response:ty;)*) => {$(
        /// Repeats the call while the driver's own pacing holds it back.
        pub async fn $method(&self, request: $request) -> Answer<$response> {
            let began = Instant::now();
            loop {
                let reply = self.$service().$stub(with_deadline(request.clone(), CALL_TIMEOUT)).await;
                let answer = answer($rpc, reply);
                match answer.as_ref().err().and_then(Refused::held_back) {
                    Some(wait) if wait < (2 * CALL_TIMEOUT).saturating_sub(began.elapsed()) => {
                        sleep(wait).await;
                    }
                    _ => return answer,
                }
            }
        }
    )*};
}

impl Lab {
    unary! {
        create: driver.create_vm, "CreateVm", CreateVmRequest => CreateVmResponse;
        get: driver.get_vm, "GetVm", GetVmRequest => GetVmResponse;
        list: driver.list_vms, "ListVms", ListVmsRequest => ListVmsResponse;
        delete: driver.delete_vm, "DeleteVm", DeleteVmRequest => DeleteVmResponse;
        update_tags: driver.update_vm_tags, "UpdateVmTags", UpdateVmTagsRequest => UpdateVmTagsResponse;
        validate: driver.validate_vm, "ValidateVm", ValidateVmRequest => ValidateVmResponse;
        resolve: choices.resolve_spec, "ResolveSpec", ResolveSpecRequest => ResolveSpecResponse;
        convert: driver.convert_specs, "ConvertSpecs", ConvertSpecsRequest => ConvertSpecsResponse;
        diagnose: diagnosis.diagnose_vm, "DiagnoseVm", DiagnoseVmRequest => DiagnoseVmResponse;
    }

    pub async fn watch(&self, scope: Scope) -> Answer<Watch> {
        Watch::open("WatchVms", self.driver().watch_vms(WatchVmsRequest { scope: Some(scope) }))
            .await
    }

    pub async fn watch_notices(&self, scope: Scope) -> Answer<Watch<WatchNoticesResponse>> {
        let request = WatchNoticesRequest { scope: Some(scope) };
        Watch::open("WatchNotices", self.diagnosis().watch_notices(request)).await
    }

    /// Every page of a listing.
    pub async fn pages(&self, mut request: ListVmsRequest) -> Answer<Vec<Vec<Vm>>> {
        let mut pages = Vec::new();
        loop {
            let page = self.list(request.clone()).await?;
            pages.push(page.vms);
            if page.next_page_token.is_empty() || page.next_page_token == request.page_token {
                return Ok(pages);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// One whole call of `rpc` about the case's VM, for cases that are the same for each RPC.
    pub async fn call(&self, rpc: Rpc, scope: Scope) -> Answer<()> {
        let scope = Some(scope);
        match rpc {
            Rpc::Create => {
                self.create(CreateVmRequest { scope, ..self.create_request() }).await.map(drop)
            }
            Rpc::Get => self.get(GetVmRequest { scope, ..self.get_request() }).await.map(drop),
            Rpc::List => {
                self.pages(ListVmsRequest { scope, ..self.list_request() }).await.map(drop)
            }
            Rpc::Delete => {
                self.delete(DeleteVmRequest { scope, ..self.delete_request() }).await.map(drop)
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Rpc {
    Create,
    Get,
    List,
    Delete,
}

impl Rpc {
    pub const ALL: [Self; 4] = [Self::Create, Self::Get, Self::List, Self::Delete];
}

#[derive(Debug)]
pub(super) struct Watch<M = WatchVmsResponse> {
    rpc: &'static str,
    messages: Streaming<M>,
}

impl<M: Default> Watch<M> {
    async fn open(
        rpc: &'static str,
        call: impl Future<Output = Result<Response<Streaming<M>>, Status>>,
    ) -> Answer<Self> {
        let opened = timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| Err(timed_out()));
        answer(rpc, opened).map(|messages| Self { rpc, messages })
    }

    pub async fn next(&mut self) -> Answer<M> {
        Ok(self.until(|_| true).await?.pop().unwrap_or_default())
    }

    /// The messages up to and with the first that is `wanted`.
    pub async fn until(&mut self, wanted: impl Fn(&M) -> bool) -> Answer<Vec<M>> {
        let read = async {
            let mut messages = Vec::new();
            while !messages.last().is_some_and(&wanted) {
                let ended = || Status::unknown("the stream ended with no error");
                messages.push(self.messages.message().await?.ok_or_else(ended)?);
            }
            Ok(messages)
        };
        // A watch on a cluster where nothing is changing may poll slowly.
        let read = timeout(2 * CALL_TIMEOUT, read).await.unwrap_or_else(|_| Err(timed_out()));
        read.map_err(|status| Refused::new(self.rpc, status))
    }
}

fn timed_out() -> Status {
    Status::deadline_exceeded("the message that the case waited for did not come")
}
