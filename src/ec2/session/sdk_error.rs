//! Turns the SDK's errors into ours: AWS's answers, and failures of the credential chain, of the
//! network and of reading a reply.

use std::{
    error::Error as StdError,
    io, iter,
    time::{Duration, SystemTime},
};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::{
    config::http::HttpResponse,
    error::{ConnectorError, ProvideErrorMetadata, SdkError},
};
use aws_sdk_sts::operation::{
    assume_role::AssumeRoleError, assume_role_with_web_identity::AssumeRoleWithWebIdentityError,
};
use aws_smithy_runtime_api::client::endpoint::error::{InvalidEndpointError, ResolveEndpointError};
use aws_smithy_types::{DateTime, date_time::Format};
use rustls::CertificateError;

use crate::{
    Error, Reason,
    classify::{cloud_error, message},
    v1::CloudError,
};

/// AWS refuses a signature whose time is off by more than this.
const TOLERATED_SKEW: Duration = Duration::from_secs(5 * 60);

type Cause<'a> = &'a (dyn StdError + 'static);

/// Any failure of an SDK call: an answer, the credential chain, the network, an unreadable reply.
/// `now` is the time by the clock that signed the request.
pub(in crate::ec2) fn sdk_error_at<E>(action: &str, error: &SdkError<E>, now: SystemTime) -> Error
where
    E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
{
    match error {
        SdkError::ServiceError(service) => {
            answered(action, service.err().code(), service.err().message(), service.raw(), now)
        }
        SdkError::ResponseError(broken) => match find::<Error>(error) {
            // The driver's own limits kept the reply from being read.
            Some(limit) => limit.clone().with_cloud(reply_summary(action, broken.raw())),
            None => unreadable(reply_summary(action, broken.raw())),
        },
        SdkError::TimeoutError(_) => timed_out(),
        SdkError::ConstructionFailure(_) => Error::new(
            Reason::InvalidRequest,
            format!("cannot build the request: {}", root_cause(error)),
        ),
        _ => match find::<CredentialsError>(error) {
            Some(credentials) => credentials_error(credentials, now),
            None => unanswered(error),
        },
    }
}

/// Whether the cloud may have carried out the request that failed with `error`.
pub fn may_have_acted<E>(sdk: &SdkError<E>, error: &Error) -> bool {
    match sdk {
        SdkError::ConstructionFailure(_) => false,
        SdkError::DispatchFailure(failure) => {
            !failure.as_connector_error().is_some_and(was_never_sent)
        }
        SdkError::ServiceError(service) => match error.kind() {
            Some(Reason::CloudTimeout | Reason::CloudUnavailable | Reason::UnreadableReply) => true,
            Some(
                Reason::Throttled | Reason::InsufficientCapacity | Reason::InsufficientSpotCapacity,
            ) => false,
            // EC2 refuses these with a 5xx status, although the cause is the account's own limit.
            Some(Reason::NoSuitableHost | Reason::QuotaExceeded)
                if !error.is(Reason::Unclassified) =>
            {
                false
            }
            _ => !service.raw().status().is_client_error(),
        },
        _ => true,
    }
}

/// Whether the request failed because there were no credentials to sign it with.
pub(in crate::ec2) fn was_unsigned<E>(sdk: &SdkError<E>) -> bool
where
    E: StdError + 'static,
{
    find::<CredentialsError>(sdk).is_some()
}

fn was_never_sent(error: &ConnectorError) -> bool {
    causes(error).any(|cause| cause.is::<CredentialsError>() || is_bad_endpoint(cause))
        || never_connected(error)
}

fn never_connected(error: Cause<'_>) -> bool {
    find::<hyper_util::client::legacy::Error>(error).is_some_and(|hyper| hyper.is_connect())
        || find::<io::Error>(error).is_some_and(|io| io.kind() == io::ErrorKind::ConnectionRefused)
}

fn is_bad_endpoint(cause: Cause<'_>) -> bool {
    cause.is::<ResolveEndpointError>()
        || cause.is::<InvalidEndpointError>()
        // The SDK's endpoint rules fail with a type that it does not export.
        || cause.to_string().starts_with("Invalid Configuration:")
}

/// Why there are no credentials to sign with.
pub(in crate::ec2) fn credentials_error(error: &CredentialsError, now: SystemTime) -> Error {
    let missing = |message: String| Error::new(Reason::CredentialsMissing, message);
    let unavailable = |message| Error::new(Reason::CredentialSourceUnavailable, message);

    if let Some(classified) = find::<Error>(error) {
        return classified.clone();
    }
    if let Some(sts) = find::<SdkError<AssumeRoleError>>(error) {
        return sdk_error_at("AssumeRole", sts, now);
    }
    if let Some(sts) = find::<SdkError<AssumeRoleWithWebIdentityError>>(error) {
        return sdk_error_at("AssumeRoleWithWebIdentity", sts, now);
    }
    match error {
        CredentialsError::CredentialsNotLoaded(_) => missing(
            "the call has no credentials, and the driver found none of its own in its environment, \
             profile, web identity token, container endpoint or instance metadata"
                .to_owned(),
        ),
        CredentialsError::InvalidConfiguration(_) => {
            missing(format!("the driver's own credentials are set up wrongly: {}", root_cause(error)))
        }
        CredentialsError::SourceExpired(_) => {
            Error::new(Reason::CredentialsExpired, "the source of the driver's credentials has expired")
        }
        CredentialsError::ProviderTimedOut(_) => unavailable("loading the credentials timed out"),
        _ if find::<ConnectorError>(error).is_some() => {
            unavailable("cannot reach the endpoint that issues the driver's credentials")
        }
        _ if find::<io::Error>(error).is_some() => {
            missing(format!("cannot read the driver's token file: {}", root_cause(error)))
        }
        CredentialsError::NonRecoverable(_) => {
            missing("the source of the driver's credentials refused to issue any".to_owned())
        }
        // The cause may quote a reply that holds credentials, so it is left out.
        _ => unavailable("the source of the driver's credentials gave no usable answer"),
    }
}

fn answered(
    action: &str,
    code: Option<&str>,
    text: Option<&str>,
    reply: &HttpResponse,
    now: SystemTime,
) -> Error {
    let mut said = reply_summary(action, reply);
    // The SDK finds no code in an envelope other than the one that it expects.
    let from_body = |name| if reply.status().is_success() { None } else { element(reply, name) };
    let Some(code) = code.or_else(|| from_body("Code")).filter(|code| !code.is_empty()) else {
        if !reply.status().is_client_error() {
            return unreadable(said);
        }
        return not_from_aws(said);
    };
    said.code = code.to_owned();
    said.message = text.or_else(|| from_body("Message")).unwrap_or_default().to_owned();

    let error = cloud_error(said);
    // EC2 words a wrong clock just like a wrong key. Only the reply's date tells them apart.
    let may_be_skew = [Reason::AuthFailure, Reason::CredentialsExpired, Reason::ClockSkew];
    let signed = action != "AssumeRoleWithWebIdentity";
    match (skew(reply, now), error.cloud()) {
        (Some(direction), Some(said)) if signed && may_be_skew.iter().any(|&r| error.is(r)) => {
            let message = format!(
                "the driver's clock is more than 5 minutes {direction} AWS's ({})",
                said.code
            );
            Error::new(Reason::ClockSkew, message).with_cloud(said.clone())
        }
        _ => error,
    }
}

/// A refusal with no AWS error in it.
fn not_from_aws(said: CloudError) -> Error {
    let message =
        format!("HTTP {} with no AWS error in it, perhaps from a proxy", said.http_status);
    let error = match said.http_status {
        404 | 405 | 407 => Error::new(Reason::DriverMisconfigured, message),
        _ => cloud_error(CloudError { message, ..said.clone() }),
    };
    error.with_cloud(said)
}

fn skew(reply: &HttpResponse, now: SystemTime) -> Option<&'static str> {
    let date = DateTime::from_str(reply.headers().get("date")?, Format::HttpDate).ok()?;
    match now.duration_since(date.try_into().ok()?) {
        Ok(ahead) => (ahead > TOLERATED_SKEW).then_some("ahead of"),
        Err(behind) => (behind.duration() > TOLERATED_SKEW).then_some("behind"),
    }
}

/// The status and request id of a reply. Its body may hold anything, so it is left out.
fn reply_summary(action: &str, reply: &HttpResponse) -> CloudError {
    let headers = ["x-amzn-requestid", "x-amz-request-id"].map(|name| reply.headers().get(name));
    let elements =
        ["RequestID", "RequestId", "requestId"].into_iter().map(|name| element(reply, name));
    let request_id = headers.into_iter().chain(elements).flatten().next();
    CloudError {
        action: action.to_owned(),
        http_status: reply.status().as_u16().into(),
        request_id: request_id.unwrap_or_default().to_owned(),
        ..CloudError::default()
    }
}

/// The text of the first element called `name`, even in a body that is cut off or ill-formed.
fn element<'a>(reply: &'a HttpResponse, name: &str) -> Option<&'a str> {
    let body = reply.body().bytes()?.utf8_chunks().next()?.valid();
    let (text, rest) = body.split_once(&format!("<{name}>"))?.1.split_once('<')?;
    rest.strip_prefix('/')?.starts_with(name).then(|| text.trim())
}

fn unreadable(said: CloudError) -> Error {
    let message = format!("the reply (HTTP {}) is cut off or is not AWS's XML", said.http_status);
    Error::new(Reason::UnreadableReply, message).with_cloud(said)
}

fn timed_out() -> Error {
    Error::new(Reason::CloudTimeout, "AWS did not answer in time")
}

fn unanswered(error: Cause<'_>) -> Error {
    let mentions = |text| causes(error).any(|cause| cause.to_string().contains(text));
    let unreachable = |message| Error::new(Reason::CloudUnreachable, message);

    if let Some(tls) = find::<rustls::Error>(error) {
        return match tls {
            rustls::Error::InvalidCertificate(why) => untrusted(why),
            _ => unreachable("TLS with the AWS endpoint failed"),
        };
    }
    if causes(error).any(is_bad_endpoint) {
        let message =
            "the AWS endpoint settings (AWS_ENDPOINT_URL, FIPS, dual stack) give no usable URL";
        return Error::new(Reason::DriverMisconfigured, message);
    }
    if mentions("proxy authorization required") {
        let message = "the proxy wants other credentials than HTTPS_PROXY gives";
        return Error::new(Reason::DriverMisconfigured, message);
    }
    if find::<ConnectorError>(error).is_some_and(ConnectorError::is_timeout) {
        return timed_out();
    }
    // The operating system's text varies between tries (reset, closed, broken pipe), and a message
    // must be stable, so that text is not quoted.
    unreachable(if mentions("dns error") {
        "DNS cannot resolve the name of the AWS endpoint or its proxy"
    } else if mentions("tunnel error") {
        "the proxy did not connect the driver to the AWS endpoint"
    } else if never_connected(error) {
        "cannot connect to the AWS endpoint"
    } else {
        "the connection to AWS broke before the answer came"
    })
}

fn untrusted(why: &CertificateError) -> Error {
    use CertificateError::*;

    let why = match why {
        UnknownIssuer => "no CA that the driver knows issued it",
        Expired | ExpiredContext { .. } => "it has expired, or the driver's clock is ahead",
        NotValidYet | NotValidYetContext { .. } => {
            "it is not valid yet, or the driver's clock is behind"
        }
        NotValidForName | NotValidForNameContext { .. } => "it is for another host name",
        _ => "it does not verify",
    };
    let message = format!("the AWS endpoint's TLS certificate is not trusted: {why}");
    Error::new(Reason::UntrustedCertificate, message)
}

/// `error` and all beneath it. An `io::Error`'s `source` skips the error that it wraps.
fn causes(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as Cause<'_>),
        None => error.source(),
    })
}

fn find<E: StdError + 'static>(error: Cause<'_>) -> Option<&E> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn root_cause(error: Cause<'_>) -> String {
    message::without_noise(&causes(error).last().unwrap_or(error).to_string())
}
