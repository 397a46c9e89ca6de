//! The assertions of the cases, and the kinds of error that they expect.

use std::fmt::{self, Debug, Display};

use prost::Message;
use tonic::{Code, Status};

use super::Outcome;
use crate::{
    testkit::mock::ControlError,
    v1::{self, ErrorCode, Retry},
};

/// A case goes on while this is `Ok`.
pub(super) type Verdict<T = ()> = Result<T, Outcome>;

pub(super) fn failed(expected: impl Display, got: impl Display) -> Outcome {
    Outcome::Failed { expected: expected.to_string(), got: got.to_string() }
}

pub(super) fn check(holds: bool, expected: &str, got: impl Debug) -> Verdict {
    if holds { Ok(()) } else { Err(failed(expected, format_args!("{got:?}"))) }
}

pub(super) fn same<G: PartialEq<E> + Debug, E: Debug>(what: &str, got: G, expected: E) -> Verdict {
    check(got == expected, &format!("{what}: {expected:?}"), got)
}

pub(super) fn present<T>(what: &str, value: Option<T>) -> Verdict<T> {
    value.ok_or_else(|| failed(what, "none"))
}

impl From<ControlError> for Outcome {
    fn from(error: ControlError) -> Self {
        failed("the mock cloud to answer", error)
    }
}

/// A kind of error. It names a reason only where the contract does.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    code: ErrorCode,
    retry: Retry,
    status: Code,
    reason: Option<&'static str>,
    field: Option<&'static str>,
}

const fn kind(code: ErrorCode, retry: Retry, status: Code) -> Kind {
    Kind { code, retry, status, reason: None, field: None }
}

pub(super) const REJECTED: Kind =
    kind(ErrorCode::Unauthorized, Retry::Permanent, Code::Unauthenticated);
pub(super) const DENIED: Kind =
    kind(ErrorCode::Unauthorized, Retry::Permanent, Code::PermissionDenied);
/// A denial that may be EC2's way of saying that it does not know a new VM yet.
pub(super) const DENIED_FOR_NOW: Kind =
    kind(ErrorCode::Unauthorized, Retry::Retryable, Code::PermissionDenied);
pub(super) const INVALID: Kind =
    kind(ErrorCode::InvalidParameter, Retry::Permanent, Code::InvalidArgument);
pub(super) const IN_GRACE: Kind =
    kind(ErrorCode::FailedDependency, Retry::Retryable, Code::FailedPrecondition);
pub(super) const BLOCKED: Kind =
    kind(ErrorCode::FailedDependency, Retry::Permanent, Code::FailedPrecondition);
pub(super) const OVER_QUOTA: Kind =
    kind(ErrorCode::FailedDependency, Retry::Retryable, Code::ResourceExhausted);
pub(super) const NOT_FOUND: Kind =
    kind(ErrorCode::FailedDependency, Retry::Permanent, Code::NotFound).named("VmNotFound");
pub(super) const NOT_OWNED: Kind = BLOCKED.named("VmNotOwned");
pub(super) const DUPLICATES: Kind = BLOCKED.named("DuplicateVms");
pub(super) const TRANSIENT: Kind = kind(ErrorCode::Transient, Retry::Retryable, Code::Unavailable);
pub(super) const NO_CAPACITY: Kind =
    kind(ErrorCode::Transient, Retry::Retryable, Code::ResourceExhausted);

impl Kind {
    pub const fn named(self, reason: &'static str) -> Self {
        Self { reason: Some(reason), ..self }
    }

    pub const fn on(self, field: &'static str) -> Self {
        Self { field: Some(field), ..self }
    }

    /// For an error that travels inside a message, with no gRPC status of its own.
    pub fn fits(&self, error: &v1::Error) -> bool {
        // A part of the field matches too, such as "spec.security_groups[1]".
        let within = |field| {
            let rest = error.field.strip_prefix(field);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        (error.code(), error.retry()) == (self.code, self.retry)
            && self.reason.is_none_or(|reason| reason == error.reason)
            && self.field.is_none_or(within)
    }

    pub fn check(&self, error: &v1::Error) -> Verdict {
        if self.fits(error) { Ok(()) } else { Err(failed(self, Shown(error))) }
    }
}

fn write_verdict(f: &mut fmt::Formatter<'_>, code: ErrorCode, retry: Retry) -> fmt::Result {
    let code = code.as_str_name().trim_start_matches("ERROR_CODE_");
    write!(f, "{code}, {}", retry.as_str_name().trim_start_matches("RETRY_").to_lowercase())
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_verdict(f, self.code, self.retry)?;
        self.reason.map_or(Ok(()), |reason| write!(f, ", {reason}"))?;
        self.field.map_or(Ok(()), |field| write!(f, ", on {field}"))
    }
}

/// An error in the words of [`Kind`], and then its message.
pub(super) struct Shown<'a>(pub &'a v1::Error);

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = self.0;
        write_verdict(f, error.code(), error.retry())?;
        write!(f, ", {}", error.reason)?;
        if !error.field.is_empty() {
            write!(f, ", on {}", error.field)?;
        }
        write!(f, ": {}", error.message)
    }
}

/// The RPCs that a driver may leave out. Their cases are then skipped.
const OPTIONAL: [&str; 7] = [
    "UpdateVmTags",
    "ValidateVm",
    "WatchVms",
    "ResolveSpec",
    "ConvertSpecs",
    "DiagnoseVm",
    "WatchNotices",
];
/// The start of the reason that is given for such a skip.
pub(super) const NOT_IMPLEMENTED: &str = "the driver does not implement ";

/// A call that did not succeed.
#[derive(Debug)]
pub(super) struct Refused {
    rpc: &'static str,
    pub status: Box<Status>,
}

impl Refused {
    pub fn new(rpc: &'static str, status: Status) -> Self {
        Self { rpc, status: Box::new(status) }
    }

    pub fn error(&self) -> Option<v1::Error> {
        let details = tonic_types::Status::decode(self.status.details()).ok()?.details;
        let detail = details.iter().find(|any| any.type_url.ends_with("/vmdriver.v1.Error"))?;
        v1::Error::decode(&*detail.value).ok()
    }

    pub fn instead_of(&self, expected: &str) -> Outcome {
        let (rpc, code) = (self.rpc, self.status.code());
        if code == Code::Unimplemented && OPTIONAL.contains(&rpc) {
            return Outcome::Skipped(format!("{NOT_IMPLEMENTED}{rpc}"));
        }
        let got = match self.error() {
            Some(error) => Shown(&error).to_string(),
            None => format!("no vmdriver.v1.Error in the details: {}", self.status.message()),
        };
        failed(format_args!("from {rpc}, {expected}"), format_args!("{got} (gRPC status {code:?})"))
    }
}

impl From<Refused> for Outcome {
    fn from(refused: Refused) -> Self {
        refused.instead_of("success")
    }
}

/// The result of a call to the driver. A case that applies `?` to it expects success.
pub(super) type Answer<T> = Result<T, Refused>;

pub(super) trait Expect {
    /// Expects an error of this kind.
    fn fails(self, kind: Kind) -> Verdict<v1::Error>;
}

impl<T: Debug> Expect for Answer<T> {
    fn fails(self, kind: Kind) -> Verdict<v1::Error> {
        let expected = format!("{kind} (gRPC status {:?})", kind.status);
        let refused = match self {
            Ok(reply) => return Err(failed(expected, format_args!("success: {reply:?}"))),
            Err(refused) => refused,
        };
        match refused.error() {
            Some(error) if kind.fits(&error) && refused.status.code() == kind.status => Ok(error),
            _ => Err(refused.instead_of(&expected)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_met_by_itself_and_by_its_parts_only() {
        let fits = |field: &str| {
            let (code, retry) = (ErrorCode::InvalidParameter.into(), Retry::Permanent.into());
            let error = v1::Error { code, retry, field: field.into(), ..v1::Error::default() };
            INVALID.on("spec.tags").fits(&error)
        };
        assert!(fits("spec.tags") && fits("spec.tags[1]") && fits("spec.tags.key"));
        assert!(!fits("spec.tagsmith") && !fits("spec") && !fits(""));
    }
}
