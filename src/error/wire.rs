//! An [`Error`] to and from a gRPC status.

use std::{error::Error as _, iter};

use heck::ToShoutySnakeCase;
use prost::Message;
use prost_types::Any;
use tonic::{Code, Status, metadata::MetadataValue};
use tonic_types::pb;

use super::{Error, Reason, text};
use crate::v1::{self, ErrorCode, Retry};

const CODE_TRAILER: &str = "vmdriver-code";
const RETRY_TRAILER: &str = "vmdriver-retry";
const ERROR_TYPE: &str = "vmdriver.v1.Error";
const DOMAIN: &str = "vmdriver";

/// What the message and the details may take of the 8 KiB that gRPC clients accept. The rest is
/// for the names of the headers, the small ones, and HTTP/2's 32 bytes for each.
const BUDGET: usize = 8192 - 768;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let (code, mut detail) = (error.0.status, error.0.detail);
        let details = loop {
            let details = details(code, &detail);
            let size = percent_encoded_len(&detail.message) + details.len().div_ceil(3) * 4;
            if size <= BUDGET || !shrink(&mut detail, size - BUDGET) {
                break details;
            }
        };

        let mut status = Self::with_details(code, &detail.message, details.into());
        let trailers = status.metadata_mut();
        trailers.insert(CODE_TRAILER, MetadataValue::from_static(code_name(detail.code())));
        trailers.insert(RETRY_TRAILER, MetadataValue::from_static(retry_name(detail.retry())));
        status
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let details = pb::Status::decode(status.details()).unwrap_or_default().details;
        let detail = details
            .iter()
            .filter(|any| any.type_url.rsplit('/').next() == Some(ERROR_TYPE))
            .find_map(|any| v1::Error::decode(any.value.as_slice()).ok());
        match detail.or_else(|| from_trailers(&status)) {
            Some(detail) => {
                let mut error = Self::from(detail);
                if status.code() != Code::Ok {
                    error.0.status = status.code();
                }
                error
            }
            None => from_transport(&status),
        }
    }
}

fn code_name(code: ErrorCode) -> &'static str {
    code.as_str_name().trim_start_matches("ERROR_CODE_")
}

fn retry_name(retry: Retry) -> &'static str {
    retry.as_str_name().trim_start_matches("RETRY_")
}

/// The encoded `google.rpc.Status`.
fn details(code: Code, detail: &v1::Error) -> Vec<u8> {
    fn any(name: &str, message: &impl Message) -> Any {
        Any { type_url: format!("type.googleapis.com/{name}"), value: message.encode_to_vec() }
    }

    let info = pb::ErrorInfo {
        reason: detail.reason.to_shouty_snake_case(),
        domain: DOMAIN.to_owned(),
        metadata: detail.metadata.clone().into_iter().collect(),
    };
    let mut details = vec![any(ERROR_TYPE, detail), any("google.rpc.ErrorInfo", &info)];
    if let retry_delay @ Some(_) = detail.retry_after {
        details.push(any("google.rpc.RetryInfo", &pb::RetryInfo { retry_delay }));
    }
    pb::Status { code: code.into(), message: detail.message.clone(), details }.encode_to_vec()
}

/// At least the length of `message` in the `grpc-message` header.
fn percent_encoded_len(message: &str) -> usize {
    message.bytes().map(|byte| if byte.is_ascii_alphanumeric() { 1 } else { 3 }).sum()
}

/// Shortens the cloud's message first, and then halves the longest text. Returns false if no text
/// is left to cut.
fn shrink(detail: &mut v1::Error, excess: usize) -> bool {
    const WORTH_KEEPING: usize = 256;

    if let Some(cloud) = detail.cloud.as_mut().filter(|cloud| cloud.message.len() > WORTH_KEEPING) {
        let keep = cloud.message.len().saturating_sub(excess).max(WORTH_KEEPING);
        text::cut(&mut cloud.message, keep);
        return true;
    }
    let texts = detail.metadata.values_mut().chain([&mut detail.message]);
    let Some(longest) = texts.filter(|text| !text.is_empty()).max_by_key(|text| text.len()) else {
        return false;
    };
    text::cut(longest, longest.len() / 2);
    true
}

/// Rebuilds the code and the retry verdict from the trailers, for when a proxy dropped the details.
fn from_trailers(status: &Status) -> Option<v1::Error> {
    let trailer = |name| status.metadata().get(name)?.to_str().ok();
    let code = ErrorCode::from_str_name(&format!("ERROR_CODE_{}", trailer(CODE_TRAILER)?))?;
    let retry = Retry::from_str_name(&format!("RETRY_{}", trailer(RETRY_TRAILER)?))?;
    Some(v1::Error { code: code.into(), retry: retry.into(), ..without_details(status).into() })
}

/// A failure that the driver sent, and of which little more than the message has arrived.
fn without_details(status: &Status) -> Error {
    Error::new(Reason::Unclassified, status.message()).with_outcome_unknown(true).with_remedy(
        "Read the reason in the driver's log, and have any proxy in front of the driver pass on the trailer grpc-status-details-bin.",
    )
}

/// The error for a status that came from the gRPC library or a proxy, not from the driver.
fn from_transport(status: &Status) -> Error {
    let causes = || iter::successors(status.source(), |&cause| cause.source());
    let said = status.message();
    let unknown = |reason, message: &str| Error::new(reason, message).with_outcome_unknown(true);

    if causes().any(|cause| cause.is::<tonic::ConnectError>()) {
        let cause = causes().last().map_or_else(|| said.to_owned(), ToString::to_string);
        let message = format!("cannot connect to the driver: {cause}");
        return Error::new(Reason::DriverUnreachable, message);
    }
    // tonic reports an expired deadline as CANCELLED.
    if status.code() == Code::DeadlineExceeded || said == tonic::TimeoutExpired(()).to_string() {
        return unknown(Reason::DeadlineExceeded, "the driver did not answer before the deadline");
    }
    let too_large = said.contains("too large") || said.contains("larger than max");
    match status.code() {
        Code::OutOfRange | Code::ResourceExhausted if too_large => {
            Error::new(Reason::MessageTooLarge, said)
        }
        Code::Unimplemented => {
            Error::new(Reason::Unimplemented, "the server does not have this call")
        }
        Code::InvalidArgument => Error::new(Reason::InvalidRequest, said),
        Code::Unauthenticated | Code::PermissionDenied => {
            Error::new(Reason::NotAllowed, format!("the call was turned away: {said}"))
        }
        Code::Cancelled if status.source().is_none() => {
            unknown(Reason::Cancelled, "the call was cancelled")
        }
        Code::ResourceExhausted => unknown(Reason::Overloaded, said),
        // Neither gRPC nor a proxy makes these codes, so the driver did answer. NOT_FOUND alone is
        // too little to tell a caller that its VM is gone.
        Code::FailedPrecondition | Code::NotFound => {
            let mut error = without_details(status).permanent();
            error.0.detail.set_code(ErrorCode::FailedDependency);
            error.0.status = status.code();
            error
        }
        _ => {
            let cause = causes().last().map_or_else(|| said.to_owned(), ToString::to_string);
            unknown(Reason::DriverUnreachable, &format!("no answer from the driver: {cause}"))
        }
    }
}
