//! The limits on a call, as tower layers. Each refusal is a typed error like any other.
//!
//! With the default flags, the driver's limits add up to the 600 MiB that docs/operations.md gives:
//!
//! | Part | At most, MiB |
//! | --- | --- |
//! | The idle driver | 25 |
//! | Requests in flight | 64 |
//! | 2,048 calls, at 32 KiB each | 64 |
//! | 1,024 watches, at 100 KiB each, and their scopes | 116 |
//! | Replies from AWS: 56 in buffers, twice that once parsed, and 16 waiting | 184 |
//! | Replies that callers have not read, with spare buffer capacity | 80 |
//! | Two calls of `ConvertSpecs` | 64 |
//!
//! The rest grows with the installation: each watched VM, about 100 KiB for each identity, 32 KiB
//! for each caller's connection, and a connection for each request that EC2 has yet to answer.

pub(super) mod budget;
pub(super) mod deadline;
pub(super) mod message;
pub(super) mod reply;
mod survey;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    middleware::{Next, from_fn, from_fn_with_state},
    response::Response,
};
use futures::FutureExt;
use tokio::sync::Semaphore;
use tonic::{Code, Status, service::Routes};
use tower::ServiceBuilder;
use tracing::Instrument;

use super::{
    Lifecycle,
    call::{Call, Rpc},
    metrics::Metrics,
};
use crate::{Error, Reason, v1};
use budget::{Budget, Share};
use deadline::Deadline;
use message::Unread;
use reply::hold_until_sent;
use survey::Survey;

/// The memory for the scopes that open watches keep: 16 KiB for each of the default number.
const WATCH_SCOPES_BUDGET: usize = 16 << 20;
/// This exceeds the size of any scope that passes the driver's checks.
const MAX_SCOPE_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct Limits {
    /// Calls in flight, apart from watches.
    pub calls: u32,
    pub watchers: u32,
    /// The timeout of a call with no deadline of its own. A watch lasts as long as its caller likes.
    pub default_timeout: Duration,
    pub max_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            calls: 2048,
            watchers: 1024,
            default_timeout: Duration::from_mins(10),
            max_timeout: Duration::from_mins(30),
        }
    }
}

struct Shared {
    limits: Limits,
    lifecycle: Lifecycle,
    metrics: Arc<Metrics>,
    calls: Arc<Semaphore>,
    watchers: Arc<Semaphore>,
    requests: Arc<Budget>,
    watch_scopes: Arc<Budget>,
}

/// Puts the layers around `routes`. Services that are added later stay outside them.
pub(super) fn wrap(
    routes: Routes,
    limits: &Limits,
    lifecycle: &Lifecycle,
    metrics: Arc<Metrics>,
) -> Routes {
    let shared = Arc::new(Shared {
        limits: limits.clone(),
        lifecycle: lifecycle.clone(),
        metrics,
        calls: Arc::new(Semaphore::new(limits.calls as usize)),
        watchers: Arc::new(Semaphore::new(limits.watchers as usize)),
        requests: message::budget(limits.calls),
        watch_scopes: Budget::new("watched scopes", WATCH_SCOPES_BUDGET, WATCH_SCOPES_BUDGET / 2),
    });
    let layers = ServiceBuilder::new()
        // This comes first, so that refusals are logged and counted too.
        .layer(from_fn_with_state(shared.clone(), observe))
        // Time is limited before the message is read, so that a caller who never sends it is cut off.
        .layer(from_fn_with_state(shared.clone(), limit_time))
        .layer(from_fn_with_state(shared.clone(), limit_size))
        // Calls are refused only after the message is read. h2 takes many unread messages for an
        // attack, and would close the connection along with the calls that were admitted.
        .layer(from_fn_with_state(shared, limit_calls))
        .layer(from_fn(limit_reply))
        .layer(from_fn(catch_panic));
    routes.into_axum_router().route_layer(layers).into()
}

async fn observe(State(shared): State<Arc<Shared>>, mut request: Request, next: Next) -> Response {
    let Some(rpc) = Rpc::from_path(request.uri().path()) else {
        return Status::unimplemented("this driver has no such method").into_http();
    };
    let call = Arc::new(Call::begin(rpc, request.headers(), shared.metrics.clone()));
    request.extensions_mut().insert(call.clone());
    let response = next.run(request).instrument(call.span.clone()).await;

    if call.has_outcome() {
        return response;
    }
    // No layer or handler recorded an outcome, so a status here is tonic's refusal to decode the message.
    let refusal = response.extensions().get::<Status>();
    let Some(refusal) = refusal.filter(|status| status.code() != Code::Cancelled) else {
        return response;
    };
    let message = format!("the request cannot be read: {}", refusal.message());
    let typed = call.fail(Error::new(Reason::InvalidRequest, message));
    // gRPC prescribes this status for a compression that the server lacks.
    if refusal.code() == Code::Unimplemented { response } else { typed.into_http() }
}

async fn limit_time(
    State(shared): State<Arc<Shared>>,
    Extension(call): Extension<Arc<Call>>,
    mut request: Request,
    next: Next,
) -> Response {
    let deadline = Deadline::new(request.headers(), &shared.limits);
    request.extensions_mut().insert(deadline);
    let status = tokio::select! {
        biased;
        response = next.run(request) => return response,
        () = tokio::time::sleep_until(deadline.cut_off) => {
            call.abort(Reason::DeadlineExceeded, "the call did not finish before its deadline")
        }
        () = shared.lifecycle.stopped.cancelled() => {
            call.abort(Reason::ShuttingDown, "the driver shut down before the call finished")
        }
    };
    status.into_http()
}

async fn limit_size(
    State(shared): State<Arc<Shared>>,
    Extension(call): Extension<Arc<Call>>,
    request: Request,
    next: Next,
) -> Response {
    let (request, share, survey) = match read_request(request, call.rpc, &shared.requests).await {
        Ok(read) => read,
        Err(Unread::Refused(error)) => return call.fail(error).into_http(),
        Err(Unread::CallerLeft) => return Status::cancelled("the request broke off").into_http(),
    };
    // Once its handler returns, a call has no more use for its request. A watch keeps the scope.
    let _share = share;
    if !call.rpc.is_watch() {
        return next.run(request).await;
    }
    match shared.watch_scopes.take(survey.decoded_bytes().min(MAX_SCOPE_BYTES)) {
        Ok(scope) => hold_until_sent(next.run(request).await, scope),
        Err(error) => call.fail(error).into_http(),
    }
}

/// Returns the request with its message read and unpacked, and a share for all that it will take.
async fn read_request(
    request: Request,
    rpc: Rpc,
    budget: &Arc<Budget>,
) -> Result<(Request, Share, Survey), Unread> {
    let (head, body) = request.into_parts();
    let (mut message, mut share) = message::read(body, budget).await?;
    let is_gzip = head.headers.get("grpc-encoding").is_some_and(|name| name == "gzip");
    if is_gzip && message::is_compressed(&message) {
        message = message::unpack(&message, &mut share)?;
    }
    // tonic refuses any other compression without decoding the message.
    let survey = if message::is_compressed(&message) {
        Survey::default()
    } else {
        Survey::of(&message[message::PREFIX..], &v1::descriptor(&rpc.request_type()))?
    };
    share.grow(survey.extra_bytes())?;
    Ok((Request::from_parts(head, message.into()), share, survey))
}

async fn limit_calls(
    State(shared): State<Arc<Shared>>,
    Extension(call): Extension<Arc<Call>>,
    request: Request,
    next: Next,
) -> Response {
    // The call is counted before the check, so that a shutdown either refuses this call or waits for it.
    let _tracked = shared.lifecycle.calls.token();
    if shared.lifecycle.draining.is_cancelled() {
        return call.fail(shutting_down()).into_http();
    }
    let (permits, limit, kind) = if call.rpc.is_watch() {
        (&shared.watchers, shared.limits.watchers, "watchers")
    } else {
        (&shared.calls, shared.limits.calls, "calls in flight")
    };
    let Ok(permit) = permits.clone().try_acquire_owned() else {
        let message = format!("the driver is at its limit of {limit} {kind}");
        return call.fail(Error::new(Reason::Overloaded, message)).into_http();
    };
    hold_until_sent(next.run(request).await, permit)
}

async fn limit_reply(
    Extension(call): Extension<Arc<Call>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = next.run(request).await;
    // The handler takes a share for a reply that is not small.
    match response.extensions_mut().remove::<Arc<Share>>() {
        Some(share) => response.map(|body| reply::in_pieces(body, share)),
        None if call.rpc.is_watch() => response.map(reply::one_frame_at_a_time),
        None => response,
    }
}

async fn catch_panic(
    Extension(call): Extension<Arc<Call>>,
    request: Request,
    next: Next,
) -> Response {
    let response = AssertUnwindSafe(next.run(request)).catch_unwind().await;
    response.unwrap_or_else(|_| panicked(&call).into_http())
}

pub(super) fn shutting_down() -> Error {
    Error::new(Reason::ShuttingDown, "the driver is shutting down")
}

pub(super) fn panicked(call: &Call) -> Status {
    call.abort(Reason::DriverPanicked, "a bug in the driver ended the call")
}

#[cfg(test)]
mod tests {
    use axum::{Router, body::Body, routing::post};
    use tower::ServiceExt;

    use super::*;

    /// The layers with a limit of one call, around handlers that misbehave as the real ones must not.
    fn layered() -> Router {
        async fn panics() {
            panic!("on purpose")
        }
        let handlers = Router::new()
            .route("/panics/{rpc}", post(panics))
            .route("/hangs/{rpc}", post(std::future::pending::<()>))
            .route("/answers/{rpc}", post(async || ()));
        let limits = Limits { calls: 1, ..Limits::default() };
        wrap(handlers.into(), &limits, &Lifecycle::new(), Arc::default()).into_axum_router()
    }

    async fn call(router: &Router, path: &str, body: Body) -> Result<(), Error> {
        let request = Request::post(path).header("grpc-timeout", "1S").body(body).unwrap();
        let response = router.clone().oneshot(request).await.unwrap();
        Status::from_header_map(response.headers()).map_or(Ok(()), |status| Err(status.into()))
    }

    fn empty_message() -> Body {
        vec![0; 5].into()
    }

    #[tokio::test(start_paused = true)]
    async fn a_handler_that_panics_or_hangs_fails_its_own_call_alone() {
        let router = layered();
        for (path, reason, outcome_unknown) in [
            ("/panics/CreateVm", Reason::DriverPanicked, true),
            ("/panics/GetVm", Reason::DriverPanicked, false),
            ("/hangs/DeleteVm", Reason::DeadlineExceeded, true),
            ("/hangs/ListVms", Reason::DeadlineExceeded, false),
        ] {
            let began = tokio::time::Instant::now();
            let error = call(&router, path, empty_message()).await.unwrap_err();
            assert!(began.elapsed() < Duration::from_secs(1), "{path}");
            assert!(error.is(reason) && error.is_retryable(), "{path}: {error}");
            assert_eq!(error.outcome_unknown(), outcome_unknown, "{path}");
            assert_eq!(call(&router, "/answers/GetVm", empty_message()).await, Ok(()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_never_sends_its_message_is_cut_off() {
        let router = layered();
        let silence = Body::from_stream(futures::stream::pending::<std::io::Result<Vec<u8>>>());
        let error = call(&router, "/answers/GetVm", silence).await.unwrap_err();
        assert!(error.is(Reason::DeadlineExceeded), "{error}");
    }
}
