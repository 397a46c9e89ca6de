//! An error, as a gRPC status and back.

use std::time::Duration;

use serde_json::{Value, json};
use tonic::{Code, Status, transport::Endpoint};
use tonic_types::StatusExt;
use vmdriver::{
    Error, Reason,
    v1::{self, ErrorCode, driver_service_client::DriverServiceClient},
};

use super::{answer, refused_launch};

/// The size of the status's HTTP/2 headers, as a client counts it against its limit.
pub fn header_list_size(status: &Status) -> usize {
    let response = status.clone().into_http::<()>();
    let fields =
        response.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 32);
    fields.sum::<usize>() + ":status200".len() + "dateThu, 01 Jan 1970 00:00:00 GMT".len() + 2 * 32
}

#[test]
fn a_status_carries_the_error_in_three_forms() {
    let error = refused_launch("InvalidAMIID.NotFound", "no ami-1");
    let status = Status::from(error.clone());

    assert_eq!((status.code(), status.message()), (Code::FailedPrecondition, error.message()));
    assert_eq!(status.metadata().get("vmdriver-code").unwrap(), "FAILED_DEPENDENCY");
    assert_eq!(status.metadata().get("vmdriver-retry").unwrap(), "RETRYABLE");
    let info = status.get_details_error_info().unwrap();
    assert_eq!((&*info.reason, &*info.metadata["resource"]), ("IMAGE_NOT_FOUND", "ami-1"));
    assert_eq!(status.get_details_retry_info().unwrap().retry_delay, Some(Duration::from_secs(5)));
    assert_eq!(Error::from(status), error);
}

#[test]
fn a_permanent_error_has_no_retry_info() {
    let status = Status::from(Error::new(Reason::AuthFailure, "no"));
    assert_eq!(status.metadata().get("vmdriver-retry").unwrap(), "PERMANENT");
    assert!(status.get_details_retry_info().is_none());
}

#[test]
fn the_clouds_text_is_cut_before_the_message() {
    let text = format!(
        "{} Encoded authorization failure message: {}",
        "no ".repeat(300),
        "x".repeat(9000)
    );
    let error = answer("RunInstances", 403, "UnauthorizedOperation", &text);
    let status = Status::from(error.clone());
    assert!(header_list_size(&status) <= 8192);

    let back = Error::from(status);
    assert_eq!(back.message(), error.message());
    assert!(back.cloud().unwrap().message.ends_with("xxx..."));
}

#[test]
fn the_largest_error_fits() {
    for unit in ["é", "A", "%"] {
        let huge = || unit.repeat(10_000);
        let cloud = v1::CloudError {
            action: huge(),
            code: huge(),
            message: huge(),
            request_id: huge(),
            http_status: 400,
        };
        let error = Error::from(v1::Error {
            reason: huge(),
            message: huge(),
            field: huge(),
            remedy: huge(),
            cloud: Some(cloud),
            metadata: (0..100).map(|n| (format!("{n}{}", huge()), huge())).collect(),
            ..Error::new(Reason::Throttled, "").into()
        });
        let status = Status::from(error);
        assert!(header_list_size(&status) <= 8192, "{unit}: {}", header_list_size(&status));
        assert!(status.message().starts_with(unit));
    }
}

#[test]
fn a_newer_drivers_reason_keeps_its_status() {
    let newer = |reason| v1::Error { reason: "Novel".to_owned(), ..Error::new(reason, "x").into() };
    for (like, code) in [
        (Reason::AccessDenied, Code::PermissionDenied),
        (Reason::InvalidRequest, Code::InvalidArgument),
        (Reason::ImageNotFound, Code::FailedPrecondition),
        (Reason::Throttled, Code::Unavailable),
    ] {
        assert_eq!(Status::from(Error::from(newer(like))).code(), code);
    }

    let details = Status::from(Error::from(newer(Reason::ImageNotFound))).details().to_vec();
    let error = Error::from(Status::with_details(Code::NotFound, "x", details.into()));
    assert_eq!(error.reason(), "Novel");
    assert_eq!(Status::from(error).code(), Code::NotFound);
}

#[test]
fn the_trailers_stand_in_for_lost_details() {
    let sent = Status::from(Error::new(Reason::AuthFailure, "no"));
    let error = Error::from(Status::with_metadata(sent.code(), "no", sent.metadata().clone()));
    assert_eq!((error.code(), error.retry_after()), (ErrorCode::Unauthorized, None));
}

#[test]
fn a_status_without_details_is_typed_as_the_shared_vectors_say() {
    let vectors = include_str!("../../../testdata/transport/statuses.json");
    for case in serde_json::from_str::<Vec<Value>>(vectors).unwrap() {
        let code = Code::from(i32::try_from(case["status"].as_i64().unwrap()).unwrap());
        let mut status = Status::new(code, case["message"].as_str().unwrap());
        for name in ["vmdriver-code", "vmdriver-retry"] {
            if let Some(value) = case["trailers"][name].as_str() {
                status.metadata_mut().insert(name, value.parse().unwrap());
            }
        }
        let error = Error::from(status);
        let found = json!({
            "code": error.code().as_str_name().trim_start_matches("ERROR_CODE_"),
            "reason": error.reason(),
            "retryAfterMs": error.retry_after().unwrap_or_default().as_millis(),
            "outcomeUnknown": error.outcome_unknown(),
            "remedy": error.remedy(),
        });
        assert_eq!(found, case["want"], "{}", case["name"]);
    }
}

#[test]
fn tonics_own_deadline_and_unreadable_details_are_typed_too() {
    for (status, reason) in [
        (Status::from_error(tonic::TimeoutExpired(()).into()), Reason::DeadlineExceeded),
        (Status::with_details(Code::Internal, "", vec![0xff].into()), Reason::DriverUnreachable),
    ] {
        let error = Error::from(status);
        assert_eq!((error.reason(), error.outcome_unknown()), (reason.as_str(), true));
    }
}

#[tokio::test]
async fn a_call_that_never_connected_is_a_definite_failure() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", closed.local_addr().unwrap());
    let mut client = DriverServiceClient::new(Endpoint::from_shared(url).unwrap().connect_lazy());

    let error = Error::from(client.create_vm(v1::CreateVmRequest::default()).await.unwrap_err());
    assert_eq!((error.reason(), error.outcome_unknown()), ("DriverUnreachable", false));
}
