//! The record of one call, which becomes one log line and one count however the call ends.

use std::sync::{Arc, OnceLock};

use http::HeaderMap;
use tokio::time::Instant;
use tonic::Status;
use tracing::{Span, field::Empty};

use super::metrics::Metrics;
use crate::{Error, Reason};

/// An RPC of the contract. Only these become labels, so a caller cannot make up more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rpc(&'static str);

/// The layers, the handler and a watch's stream share this. It is logged and counted when dropped.
pub(super) struct Call {
    pub rpc: Rpc,
    pub span: Span,
    began: Instant,
    /// It stays unset if the caller cancels the call.
    outcome: OnceLock<Result<(), Error>>,
    metrics: Arc<Metrics>,
}

impl Rpc {
    const ALL: [&str; 11] = [
        "CreateVm",
        "GetVm",
        "ListVms",
        "DeleteVm",
        "UpdateVmTags",
        "ValidateVm",
        "WatchVms",
        "ConvertSpecs",
        "ResolveSpec",
        "DiagnoseVm",
        "WatchNotices",
    ];

    pub fn from_path(path: &str) -> Option<Self> {
        let (_, method) = path.rsplit_once('/')?;
        Self::ALL.into_iter().find(|name| *name == method).map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0
    }

    pub fn request_type(self) -> String {
        format!("{}Request", self.0)
    }

    pub fn is_watch(self) -> bool {
        matches!(self.0, "WatchVms" | "WatchNotices")
    }

    fn changes_the_cloud(self) -> bool {
        matches!(self.0, "CreateVm" | "DeleteVm" | "UpdateVmTags")
    }
}

impl Call {
    pub fn begin(rpc: Rpc, headers: &HeaderMap, metrics: Arc<Metrics>) -> Self {
        metrics.in_flight(rpc.name()).inc();
        // The span has the highest level, so that a line at any level says which call it belongs to.
        let span = tracing::error_span!(
            "call",
            rpc = rpc.name(),
            region = Empty,
            cluster = Empty,
            name = Empty,
            provider_id = Empty,
            aws_request_id = Empty,
            traceparent = traceparent(headers),
        );
        Self { rpc, span, began: Instant::now(), outcome: OnceLock::new(), metrics }
    }

    /// Adds a value from the request or from AWS to the call's log lines.
    pub fn note(&self, field: &'static str, value: &str) {
        if !value.is_empty() {
            self.span.record(field, clip(value));
        }
    }

    pub fn has_outcome(&self) -> bool {
        self.outcome.get().is_some()
    }

    pub fn succeed(&self) {
        let _ = self.outcome.set(Ok(()));
    }

    pub fn fail(&self, error: Error) -> Status {
        let _ = self.outcome.set(Err(error.clone()));
        error.into()
    }

    /// Fails a call whose handler was interrupted at an unknown point.
    pub fn abort(&self, reason: Reason, message: &str) -> Status {
        self.fail(Error::new(reason, message).with_outcome_unknown(self.rpc.changes_the_cloud()))
    }

    fn log_failure(&self, error: &Error, code: &str, duration_ms: f64) {
        let cloud = error.cloud();
        if let Some(cloud) = cloud {
            self.note("aws_request_id", &cloud.request_id);
        }
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    parent: &self.span,
                    code,
                    reason = error.reason(),
                    retryable = error.is_retryable(),
                    outcome_unknown = error.outcome_unknown().then_some(true),
                    field = Some(error.field()).filter(|field| !field.is_empty()),
                    aws_code = cloud.map(|cloud| cloud.code.as_str()).filter(|code| !code.is_empty()),
                    error = error.message(),
                    duration_ms,
                    "call"
                )
            };
        }
        // `VmNotFound` is routine: a controller looks up each VM before it creates it, and after it deletes it.
        if error.is(Reason::VmNotFound) { log!(info) } else { log!(warn) }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let duration = self.began.elapsed();
        let duration_ms = duration.as_micros() as f64 / 1000.0;
        let (code, reason) = match self.outcome.get() {
            Some(Err(error)) => {
                let code = error.code().as_str_name().trim_start_matches("ERROR_CODE_");
                self.log_failure(error, code, duration_ms);
                (code, Reason::parse(error.reason()).unwrap_or(Reason::Unclassified).as_str())
            }
            outcome => {
                let code = if outcome.is_some() { "OK" } else { "CANCELLED" };
                tracing::info!(parent: &self.span, code, duration_ms, "call");
                (code, "")
            }
        };
        if !self.rpc.is_watch() {
            self.metrics.observe_duration(self.rpc.name(), duration);
        }
        self.metrics.count_finished(self.rpc.name(), code, reason);
    }
}

/// Shortens a caller's text to the length of the longest valid name.
pub(super) fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(253)]
}

/// The W3C trace context, if the header holds one and nothing else.
fn traceparent(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get("traceparent")?.to_str().ok()?;
    let shaped = value.split('-').map(str::len).eq([2, 32, 16, 2]);
    (shaped && value.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())).then_some(value)
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn every_rpc_of_the_contract_goes_through_the_layers() {
        let set = prost_types::FileDescriptorSet::decode(crate::v1::FILE_DESCRIPTOR_SET).unwrap();
        let methods = set.file.iter().flat_map(|file| &file.service).flat_map(|svc| &svc.method);
        let methods: Vec<_> = methods.collect();
        assert_eq!(methods.iter().map(|method| method.name()).collect::<Vec<_>>(), Rpc::ALL);
        for method in methods {
            let rpc = Rpc::from_path(&format!("/service/{}", method.name())).unwrap();
            let read_only = method.options.as_ref().unwrap().idempotency_level()
                == prost_types::method_options::IdempotencyLevel::NoSideEffects;
            assert_eq!(rpc.changes_the_cloud(), !read_only, "{rpc:?}");
            assert_eq!(format!(".vmdriver.v1.{}", rpc.request_type()), method.input_type());
            assert_eq!(rpc.is_watch(), method.server_streaming(), "{rpc:?}");
        }
    }
}
