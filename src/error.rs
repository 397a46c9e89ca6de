//! The one error type: who must act, whether to retry, and why.

pub(crate) mod controller_reason;
mod reason;
mod text;
mod wire;

use std::{fmt, time::Duration};

use crate::v1::{self, CloudError, ErrorCode, Retry};
pub use controller_reason::ControllerReason;
pub use reason::Reason;
pub(crate) use reason::Verdict;
pub(crate) use text::one_line;

// Limits in bytes. `wire` cuts further where all the parts together would not fit in a status.
const MAX_MESSAGE: usize = 1024;
const MAX_CLOUD_MESSAGE: usize = 4096;
const MAX_METADATA_VALUE: usize = 2048;
const MAX_SENTENCE: usize = 400;
const MAX_NAME: usize = 128;
const MAX_METADATA_KEYS: usize = 8;

/// The metadata key that names the reason whose code and verdict an `Unclassified` error borrows.
const RESEMBLES: &str = "resembles";
/// Quotas of volumes and interfaces are left out, since every other choice would hit them too.
const CAPACITY_ERRORS: [Reason; 8] = [
    Reason::InsufficientCapacity,
    Reason::InsufficientSpotCapacity,
    Reason::SpotPriceTooLow,
    Reason::InstanceQuotaExceeded,
    Reason::SpotQuotaExceeded,
    Reason::SubnetFull,
    Reason::ReservationFull,
    Reason::HostFull,
];
/// The `action` of a cloud error that comes from a VM's state reason, not from a request.
pub(crate) const STATE_REASON: &str = "StateReason";

/// Why a call or a VM failed.
///
/// [`code`](Self::code) says who must act. [`is_retryable`](Self::is_retryable) is a separate
/// axis: whether the very same request can succeed with nobody acting.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug, PartialEq)]
struct Inner {
    detail: v1::Error,
    status: tonic::Code,
    /// The expired session was discarded, so a resend may succeed. Callers never see this.
    credentials_refreshed: bool,
}

impl Error {
    /// An error with the code, verdict, field and remedy that belong to `reason`.
    ///
    /// The message must be the same each time the same fault occurs.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let entry = reason.entry();
        let detail = v1::Error {
            code: entry.code.into(),
            reason: reason.as_str().to_owned(),
            message: one_line(&message.into(), MAX_MESSAGE),
            field: entry.field.to_owned(),
            remedy: entry.remedy.to_owned(),
            capacity_error: CAPACITY_ERRORS.contains(&reason),
            ..v1::Error::default()
        };
        let error =
            Self(Box::new(Inner { detail, status: entry.status, credentials_refreshed: false }));
        match entry.verdict {
            Verdict::Permanent => error.permanent(),
            Verdict::Grace => error.with_retry_after(Duration::from_secs(5)),
            Verdict::Retry(seconds) => error.with_retry_after(Duration::from_secs(seconds)),
        }
    }

    /// A permanent error with a reason of the caller's own, for what a controller finds by itself.
    ///
    /// ```
    /// use std::time::Duration;
    /// use vmdriver::{Error, v1::ErrorCode};
    ///
    /// let error = Error::custom(ErrorCode::FailedDependency, "ClassNotFound", "there is no class a")
    ///     .with_field("spec.class")
    ///     .with_remedy("Create the class, or correct its name.")
    ///     .with_retry_after(Duration::from_secs(5));
    /// assert_eq!((error.reason(), error.is_retryable()), ("ClassNotFound", true));
    /// ```
    pub fn custom(code: ErrorCode, reason: &str, message: impl Into<String>) -> Self {
        Self::from(v1::Error {
            code: code.into(),
            retry: Retry::Permanent.into(),
            reason: reason.to_owned(),
            message: message.into(),
            ..v1::Error::default()
        })
    }

    /// Names the part of the request, or of the caller's own object, that is at fault.
    #[must_use]
    pub fn with_field(mut self, field: impl Into<String>) -> Self {
        self.0.detail.field = one_line(&field.into(), MAX_SENTENCE);
        self
    }

    /// Says what to do about it, in one sentence.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.detail.remedy = one_line(&remedy.into(), MAX_SENTENCE);
        self
    }

    /// Makes the error retryable, after `wait`.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.detail.set_retry(Retry::Retryable);
        self.0.detail.retry_after = Some(wait.try_into().unwrap_or_default());
        self
    }

    /// Who must act.
    pub fn code(&self) -> ErrorCode {
        self.0.detail.code()
    }

    /// Whether the same request may succeed later with nobody changing anything.
    pub fn is_retryable(&self) -> bool {
        self.0.detail.retry() == Retry::Retryable
    }

    /// How long to wait before a retry. Set exactly when the error is retryable.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.detail.retry_after.and_then(|after| after.try_into().ok())
    }

    /// The stable name of the cause. A newer driver may send one that [`Reason`] lacks.
    pub fn reason(&self) -> &str {
        &self.0.detail.reason
    }

    /// Whether the cause is `reason`.
    pub fn is(&self, reason: Reason) -> bool {
        self.reason() == reason.as_str()
    }

    /// What happened, in one line that is the same each time the same fault occurs.
    pub fn message(&self) -> &str {
        &self.0.detail.message
    }

    /// The part of the request at fault, or an empty string.
    pub fn field(&self) -> &str {
        &self.0.detail.field
    }

    /// What to do about it.
    pub fn remedy(&self) -> &str {
        &self.0.detail.remedy
    }

    /// Whether the call changed something in the cloud, or may have.
    pub fn outcome_unknown(&self) -> bool {
        self.0.detail.outcome_unknown
    }

    /// Whether EC2 had no capacity or quota for the VM. Another type, zone or market may succeed.
    pub fn is_capacity_error(&self) -> bool {
        self.0.detail.capacity_error
    }

    /// The live VM of a create that failed after its launch.
    pub fn vm(&self) -> Option<&v1::LaunchedVm> {
        self.0.detail.vm.as_ref()
    }

    /// What the cloud said, if it was asked and answered.
    pub fn cloud(&self) -> Option<&CloudError> {
        self.0.detail.cloud.as_ref()
    }

    /// One of the message's variable parts, such as `provider_id`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.0.detail.metadata.get(key).map(String::as_str)
    }

    /// The error as a protobuf message.
    pub fn as_proto(&self) -> &v1::Error {
        &self.0.detail
    }
}

#[cfg_attr(not(feature = "driver"), allow(dead_code))]
impl Error {
    /// A request that is wrong in itself, at `field`.
    pub(crate) fn invalid(field: impl Into<String>, problem: impl fmt::Display) -> Self {
        let field = field.into();
        Self::new(Reason::InvalidRequest, format!("{field}: {problem}")).with_field(field)
    }

    /// An `Unclassified` error, with the code, verdict and gRPC status of the reason that it is `like`.
    pub(crate) fn resembling(like: Reason, message: impl Into<String>) -> Self {
        let mut error = Self::new(like, message).with_metadata(RESEMBLES, like.as_str());
        error.0.detail.capacity_error = false;
        error.0.detail.reason = Reason::Unclassified.as_str().to_owned();
        error.0.detail.remedy = Reason::Unclassified.entry().remedy.to_owned();
        error
    }

    /// Puts `context` before the message.
    pub(crate) fn prefixed(mut self, context: &str) -> Self {
        self.0.detail.message = one_line(&format!("{context}: {}", self.message()), MAX_MESSAGE);
        self
    }

    pub(crate) fn with_metadata(mut self, key: &str, value: impl Into<String>) -> Self {
        self.0.detail.metadata.insert(key.to_owned(), one_line(&value.into(), MAX_METADATA_VALUE));
        self
    }

    pub(crate) fn with_vm(mut self, vm: &v1::Vm) -> Self {
        self.0.detail.vm = Some(launched_vm(&vm.provider_id, &vm.node_name));
        self.with_metadata("provider_id", &vm.provider_id).with_metadata("node_name", &vm.node_name)
    }

    pub(crate) fn with_cloud(mut self, cloud: CloudError) -> Self {
        self.0.detail.cloud = Some(bounded(cloud));
        self
    }

    /// Sets `outcome_unknown` if `unknown` is true. It never clears the flag, since a later answer
    /// cannot undo what an earlier send may have done.
    pub(crate) fn with_outcome_unknown(mut self, unknown: bool) -> Self {
        self.0.detail.outcome_unknown |= unknown;
        self
    }

    /// Clears `outcome_unknown`, for a request that cannot change anything.
    pub(crate) fn with_definite_outcome(mut self) -> Self {
        self.0.detail.outcome_unknown = false;
        self
    }

    pub(crate) fn permanent(mut self) -> Self {
        self.0.detail.set_retry(Retry::Permanent);
        self.0.detail.retry_after = None;
        self
    }

    /// Whether the error is retryable only while a dependency may still be propagating.
    pub(crate) fn has_grace(&self) -> bool {
        self.kind().is_some_and(|kind| kind.entry().verdict == Verdict::Grace)
    }

    /// Whether the error says why EC2 stopped or terminated a VM, rather than why a request failed.
    pub(crate) fn is_state_reason(&self) -> bool {
        self.cloud().is_some_and(|cloud| cloud.action == STATE_REASON)
    }

    /// The reason whose row of the table applies.
    pub(crate) fn kind(&self) -> Option<Reason> {
        kind(&self.0.detail)
    }

    /// Notes that the next send will be signed with a new session.
    pub(crate) fn with_credentials_refreshed(mut self) -> Self {
        self.0.credentials_refreshed = true;
        self
    }

    pub(crate) fn credentials_refreshed(&self) -> bool {
        self.0.credentials_refreshed
    }

    /// Replaces each of `secrets` wherever the cloud has echoed it.
    pub(crate) fn redact(mut self, secrets: &[&str]) -> Self {
        let detail = &mut self.0.detail;
        let said = detail.cloud.iter_mut().map(|cloud| &mut cloud.message);
        for text in said.chain([&mut detail.message]).chain(detail.metadata.values_mut()) {
            for secret in secrets {
                *text = text::redact(text, secret);
            }
        }
        text::cut(&mut detail.message, MAX_MESSAGE);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason(), self.message())
    }
}

/// Cuts `detail` to the API's size limits, whoever sent it.
impl From<v1::Error> for Error {
    fn from(detail: v1::Error) -> Self {
        let metadata = detail.metadata.iter().take(MAX_METADATA_KEYS);
        let detail = v1::Error {
            reason: one_line(&detail.reason, MAX_NAME),
            message: one_line(&detail.message, MAX_MESSAGE),
            field: one_line(&detail.field, MAX_SENTENCE),
            remedy: one_line(&detail.remedy, MAX_SENTENCE),
            cloud: detail.cloud.map(bounded),
            vm: detail.vm.map(|vm| launched_vm(&vm.provider_id, &vm.node_name)),
            metadata: metadata
                .map(|(key, value)| {
                    (one_line(key, MAX_NAME / 2), one_line(value, MAX_METADATA_VALUE))
                })
                .collect(),
            ..detail
        };
        let status =
            kind(&detail).unwrap_or_else(|| Reason::typical_of(detail.code())).entry().status;
        let mut error = Self(Box::new(Inner { detail, status, credentials_refreshed: false }));
        if error.is_retryable() {
            let wait = error.retry_after().unwrap_or(Duration::from_secs(1));
            return error.with_retry_after(wait);
        }
        error.0.detail.retry_after = None;
        error
    }
}

impl From<Error> for v1::Error {
    fn from(error: Error) -> Self {
        error.0.detail
    }
}

fn kind(detail: &v1::Error) -> Option<Reason> {
    let name = detail.metadata.get(RESEMBLES).unwrap_or(&detail.reason);
    Reason::parse(name).filter(|reason| reason.entry().code == detail.code())
}

fn launched_vm(provider_id: &str, node_name: &str) -> v1::LaunchedVm {
    v1::LaunchedVm {
        provider_id: one_line(provider_id, MAX_NAME),
        node_name: one_line(node_name, MAX_SENTENCE),
    }
}

fn bounded(cloud: CloudError) -> CloudError {
    CloudError {
        action: one_line(&cloud.action, MAX_NAME),
        code: one_line(&cloud.code, MAX_NAME),
        message: one_line(&cloud.message, MAX_CLOUD_MESSAGE),
        http_status: cloud.http_status,
        request_id: one_line(&cloud.request_id, MAX_NAME),
    }
}
