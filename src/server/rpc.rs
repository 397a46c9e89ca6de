//! The RPCs. Each checks the allow-list, asks the driver, and records how it went.

pub(super) mod allow;
mod choices;
mod diagnosis;
mod driver;
pub(super) mod standard;

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use prost::Message;
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, codec::CompressionEncoding::Gzip, service::Routes};
use tracing::Instrument;

use super::{
    call::Call,
    limits::{self, budget::Budget, deadline::Deadline, message, reply},
};
use crate::{
    Error, Reason,
    driver::Driver,
    v1::{Scope, choice_service_server, diagnosis_service_server, driver_service_server},
};
use allow::AllowList;

/// The services, as health checks name them.
pub(super) const NAMES: &[&str] = &[
    driver_service_server::SERVICE_NAME,
    choice_service_server::SERVICE_NAME,
    diagnosis_service_server::SERVICE_NAME,
];
/// Parsing a manifest takes a thread, and many times its size in memory.
const CONVERSIONS_AT_ONCE: usize = 2;

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub(super) struct Service {
    driver: Driver,
    allow: AllowList,
    draining: CancellationToken,
    conversions: Arc<Semaphore>,
    replies: Arc<Budget>,
}

impl Service {
    pub fn new(driver: Driver, allow: AllowList, draining: &CancellationToken) -> Self {
        let conversions = Arc::new(Semaphore::new(CONVERSIONS_AT_ONCE));
        Self { driver, allow, draining: draining.clone(), conversions, replies: reply::budget() }
    }

    pub fn routes(self) -> Routes {
        // The generated servers have these methods in common, but no trait.
        macro_rules! served_by {
            ($server:path) => {
                $server(self.clone())
                    .accept_compressed(Gzip)
                    .max_decoding_message_size(message::MAX_MESSAGE_BYTES)
            };
        }
        Routes::new(served_by!(driver_service_server::DriverServiceServer::new))
            .add_service(served_by!(choice_service_server::ChoiceServiceServer::new))
            .add_service(served_by!(diagnosis_service_server::DiagnosisServiceServer::new))
    }

    /// Runs a conversion on a thread of its own, as soon as a permit is free.
    async fn convert<T: Message + 'static>(
        &self,
        call: &Call,
        conversion: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Answer<T> {
        let permit = self.conversions.clone().acquire_owned().await;
        let conversion = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            conversion()
        });
        self.answer(call, conversion.await.map_err(|_| limits::panicked(call))?)
    }

    /// Notes what the call is about, and refuses it if the allow-list does.
    fn admit(&self, call: &Call, scope: &Option<Scope>, name: &str) -> Result<(), Status> {
        let unset = Scope::default();
        let scope = scope.as_ref().unwrap_or(&unset);
        let region = match scope.region.trim() {
            "" => self.driver.default_region().unwrap_or_default(),
            region => region,
        };
        call.note("region", region);
        call.note("cluster", &scope.cluster);
        call.note("name", name);
        self.allow.check(scope, region).map_err(|error| call.fail(error))
    }

    /// Records how the call went, and reserves memory for its reply.
    fn answer<T: Message>(&self, call: &Call, result: Result<T, Error>) -> Answer<T> {
        let mut response = Response::new(result.map_err(|error| call.fail(error))?);
        let bytes = response.get_ref().encoded_len();
        if bytes > reply::SMALL_REPLY_BYTES {
            let overloaded = |error: Error| call.abort(Reason::Overloaded, error.message());
            response
                .extensions_mut()
                .insert(Arc::new(self.replies.take(bytes).map_err(overloaded)?));
        }
        call.succeed();
        Ok(response)
    }
}

/// Takes a request apart, with what the layers put in it.
fn open<T>(request: Request<T>) -> (Arc<Call>, T, Instant) {
    let (_, mut extensions, message) = request.into_parts();
    let call = extensions.remove().expect("the layers begin every call");
    let deadline: Deadline = extensions.remove().expect("the layers give every call a deadline");
    (call, message, deadline.answer_by)
}

/// Passes a watch's messages on until it fails, panics or the driver shuts down.
///
/// The stream outlives the handler, so the layers can do none of this for it.
fn relay<T: Send + 'static>(
    changes: BoxStream<'static, Result<T, Error>>,
    call: Arc<Call>,
    draining: CancellationToken,
) -> BoxStream<'static, Result<T, Status>> {
    futures::stream::unfold(Some((changes, call, draining)), async |state| {
        let (mut changes, call, draining) = state?;
        let next = AssertUnwindSafe(changes.next()).catch_unwind().instrument(call.span.clone());
        let status = match draining.run_until_cancelled(next).await {
            Some(Ok(Some(Ok(change)))) => {
                return Some((Ok(change), Some((changes, call, draining))));
            }
            Some(Ok(Some(Err(error)))) => call.fail(error),
            Some(Ok(None)) => {
                call.succeed();
                return None;
            }
            Some(Err(_)) => limits::panicked(&call),
            None => call.fail(limits::shutting_down()),
        };
        Some((Err(status), None))
    })
    .boxed()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::call::Rpc;

    #[tokio::test]
    async fn a_watch_that_panics_ends_with_a_typed_error() {
        let rpc = Rpc::from_path("/WatchVms").unwrap();
        let call = Arc::new(Call::begin(rpc, &http::HeaderMap::new(), Arc::default()));
        let changes = futures::stream::iter(1..).map(|n| if n < 2 { Ok(n) } else { panic!() });
        let sent: Vec<_> = relay(changes.boxed(), call, CancellationToken::new()).collect().await;
        let [Ok(1), Err(status)] = &sent[..] else { panic!("{sent:?}") };
        assert!(Error::from(status.clone()).is(Reason::DriverPanicked));
    }
}
