//! Failures as the real SDK reports them, from a server that sends given bytes.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_types::{DateTime, date_time::Format};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket},
};
use vmdriver::{
    Error, Reason,
    classify::worth_resending,
    ec2::{Action, credentials::Identity},
    v1::ErrorCode,
};

/// The error of a call to `url`, and whether the call may have acted.
async fn call(url: &str, with_key: bool) -> (Error, bool) {
    let key = SharedCredentialsProvider::new(Credentials::new("id", "secret", None, None, "test"));
    let mut base = SdkConfig::builder()
        .endpoint_url(url)
        .sleep_impl(TokioSleep::new())
        .http_client(aws_smithy_http_client::Builder::new().build_http());
    base.set_credentials_provider(with_key.then_some(key));
    let connection = Identity::new(None).unwrap().connect(&base.build(), "us-east-1");
    let sent = connection.send(Action::DescribeInstances, |ec2| ec2.describe_instances().send());
    let failure = sent.await.unwrap_err();
    (failure.error, failure.may_have_acted)
}

/// A server that reads one request and sends `bytes`; with none, it never answers.
async fn server(bytes: Option<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut request = Vec::new();
        while !request.ends_with(b"2016-11-15") {
            assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
        }
        match bytes {
            Some(bytes) => stream.write_all(bytes.as_bytes()).await.unwrap(),
            None => {
                tokio::time::pause();
                std::future::pending().await
            }
        }
    });
    url
}

async fn reply(status: u16, headers: &str, body: &str) -> (Error, bool) {
    let bytes =
        format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len());
    call(&server(Some(bytes)).await, true).await
}

fn envelope(code: &str) -> String {
    let error = format!("<Error><Code>{code}</Code><Message>text</Message></Error>");
    format!("<Response><Errors>{error}</Errors><RequestID>from-body</RequestID></Response>")
}

#[tokio::test]
async fn only_a_refusal_is_known_not_to_have_acted() {
    for (status, code, acted) in [
        (400, "InvalidParameterValue", false),
        (503, "RequestLimitExceeded", false),
        (500, "InsufficientInstanceCapacity", false),
        (500, "InternalError", true),
        (400, "RequestTimeout", true),
        (503, "Novel", true),
    ] {
        let (error, may_have) = reply(status, "", &envelope(code)).await;
        assert_eq!((&*error.cloud().unwrap().code, may_have), (code, acted));
    }
}

#[tokio::test]
async fn the_request_id_comes_from_the_header_or_else_the_body() {
    for (headers, id) in [("x-amzn-requestid: from-header\r\n", "from-header"), ("", "from-body")] {
        let (error, _) = reply(400, headers, &envelope("AuthFailure")).await;
        assert_eq!(error.cloud().unwrap().request_id, id);
    }
}

#[tokio::test]
async fn a_reply_that_is_not_awss_is_never_quoted() {
    for (status, body) in [
        (200, "<html>SECRET</html>"),
        (200, "SECRET"),
        (502, "<html><body>SECRET"),
        (302, "SECRET"),
    ] {
        let (error, acted) = reply(status, "", body).await;
        assert!(error.is(Reason::UnreadableReply) && acted && worth_resending(&error), "{error}");
        assert_eq!(error.cloud().unwrap().http_status, u32::from(status));
        assert!(!format!("{error:?}").contains("SECRET"));
    }

    let (error, acted) = reply(403, "", "<html>SECRET</html>").await;
    assert_eq!((error.code(), acted), (ErrorCode::Unauthorized, false));
    assert!(!format!("{error:?}").contains("SECRET"));
    assert!(reply(429, "", "slow down").await.0.is(Reason::Throttled));
    for status in [404, 405, 407] {
        let (error, acted) = reply(status, "", "<html>SECRET</html>").await;
        assert!(error.is(Reason::DriverMisconfigured) && !acted, "{error}");
        assert_eq!(error.cloud().unwrap().message, "");
    }
}

#[tokio::test]
async fn a_reply_that_is_cut_off_anywhere_is_no_empty_list() {
    let whole = "<DescribeInstancesResponse><reservationSet><item><instancesSet><item>\
        <instanceId>i-1</instanceId><tagSet/></item></instancesSet></item></reservationSet>\
        <nextToken>more</nextToken></DescribeInstancesResponse>";
    for end in 0..whole.len() {
        let (error, acted) = reply(200, "", &whole[..end]).await;
        assert!(error.is(Reason::UnreadableReply) && acted, "{}: {error}", &whole[..end]);
    }
}

#[tokio::test]
async fn a_broken_connection_may_have_acted() {
    let cut_off = "HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n<Describe";
    for (bytes, reason) in [("", Reason::CloudUnreachable), (cut_off, Reason::UnreadableReply)] {
        let (error, acted) = call(&server(Some(bytes.to_owned())).await, true).await;
        assert!(error.is(reason) && acted && worth_resending(&error), "{error}");
    }
}

#[tokio::test]
async fn silence_times_out() {
    let (error, acted) = call(&server(None).await, true).await;
    assert!(error.is(Reason::CloudTimeout) && acted && error.cloud().is_none(), "{error}");
}

#[tokio::test]
async fn a_request_that_never_left_has_not_acted() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", closed.local_addr().unwrap());
    for (url, with_key, reason) in [
        (&*url, true, Reason::CloudUnreachable),
        (&*url, false, Reason::CredentialsMissing),
        ("not a url", true, Reason::DriverMisconfigured),
    ] {
        let (error, acted) = call(url, with_key).await;
        assert!(error.is(reason) && !acted && error.cloud().is_none(), "{error}");
    }
}

#[tokio::test]
async fn the_date_of_a_refusal_tells_a_wrong_clock_from_a_wrong_key() {
    let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
    for (aws_time, code, reason, says) in [
        (now + hour, "AuthFailure", Reason::ClockSkew, "behind"),
        (now - hour, "RequestExpired", Reason::ClockSkew, "ahead"),
        (now, "AuthFailure", Reason::AuthFailure, "text"),
        (now + hour, "UnauthorizedOperation", Reason::AccessDenied, "text"),
    ] {
        let date = format!("date: {}\r\n", DateTime::from(aws_time).fmt(Format::HttpDate).unwrap());
        let (error, _) = reply(401, &date, &envelope(code)).await;
        assert!(error.is(reason) && error.message().contains(says), "{error}");
        assert_eq!(error.cloud().unwrap().code, code);
    }
}
