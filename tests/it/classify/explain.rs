//! What people paste.

use vmdriver::{Reason, tools::explain::explain, v1::ErrorCode};

const TEXT: &str = "Value (x) for parameter y is invalid. Invalid IAM Instance Profile name";

#[test]
fn one_fault_reads_the_same_in_every_format() {
    let code = "InvalidParameterValue";
    for log in [
        format!("{code}: {TEXT}"),
        format!("E0101 machine.go:12] Failed: {code}: {TEXT}\n\tstatus code: 400, request id: a-1"),
        format!(r#"{{"err":"{code}: {TEXT}\n\tstatus code: 400, request id: a-1","pod":"spot"}}"#),
        format!(r#"level=error msg="Reconciler error" err="{code}: {TEXT}" name="volume""#),
        format!(
            "operation error EC2: RunInstances, https response error StatusCode: 400, RequestID: a-1, api error {code}: {TEXT}"
        ),
        format!(
            "botocore.exceptions.ClientError: An error occurred ({code}) when calling the RunInstances operation: {TEXT}"
        ),
        format!(
            "\r\nAn error occurred ({code}) when calling the RunInstances operation (reached max retries: 2): \r\n{TEXT}\r\n"
        ),
        format!("\u{1b}[31mError:\u{1b}[0m \u{1b}[1m{code}: {TEXT}\u{1b}[0m"),
        format!(
            "x.AmazonEC2Exception: {TEXT} (Service: AmazonEC2; Status Code: 400; Error Code: {code}; Request ID: a-1)"
        ),
        format!("<Error><Code>{code}</Code><Message>{TEXT}</Message></Error>"),
    ] {
        let error = explain(&log).unwrap();
        assert!(error.is(Reason::InstanceProfileNotFound), "{log}: {error}");
        assert_eq!(error.message(), format!("{TEXT} ({code})"), "{log}");
    }
}

#[test]
fn the_innermost_failure_is_the_cause() {
    let v2 = "operation error EC2: DescribeInstances, get identity: operation error STS: AssumeRole, \
        https response error StatusCode: 403, RequestID: a-1, api error AccessDenied: no";
    let error = explain(v2).unwrap();
    let said = error.cloud().unwrap();
    assert!(error.is(Reason::AssumeRoleDenied));
    assert_eq!((&*said.action, said.http_status, &*said.request_id), ("AssumeRole", 403, "a-1"));

    let v1 = "WebIdentityErr: failed to retrieve credentials\ncaused by: InvalidIdentityToken: no";
    assert!(explain(v1).unwrap().is(Reason::IdentityTokenRejected));
}

#[test]
fn pod_identitys_refusal_points_at_the_trust_policy() {
    let said =
        "Unauthorized Exception! EKS does not have permissions to assume the associated role.";
    for log in [
        said.to_owned(),
        format!("AccessDeniedException: {said}"),
        format!(
            "Error when retrieving credentials from container-role: Error retrieving metadata: Received non 200 response 400 from container metadata: [a-1]: (AccessDeniedException): {said}, fault: client"
        ),
    ] {
        let error = explain(&log).unwrap();
        assert!(error.is(Reason::AssumeRoleDenied), "{log}: {error}");
        assert!(error.remedy().contains("sts:TagSession"), "{log}: {error:?}");
    }
}

#[test]
fn a_name_is_enough() {
    for (text, reason) in [
        ("  VcpuLimitExceeded\n", Reason::InstanceQuotaExceeded),
        ("vcpulimitexceeded", Reason::InstanceQuotaExceeded),
        ("Blocked", Reason::AccountBlocked),
        ("Client.InternalError", Reason::KmsKeyUnusable),
        ("SubnetFull", Reason::SubnetFull),
        ("SUBNET_FULL", Reason::SubnetFull),
        ("Throttled", Reason::Throttled),
        ("InstanceTypeUnsupported", Reason::InstanceTypeUnsupported),
        ("RateLimited", Reason::RateLimited),
        ("Warning ImageNotFound: no ami-1", Reason::ImageNotFound),
        ("ImageNotReady: pending (InvalidAMIID.Unavailable)", Reason::ImageNotReady),
        ("InvalidWidgetID.NotFound", Reason::Unclassified),
    ] {
        assert_eq!(explain(text).unwrap().reason(), reason.as_str(), "{text}");
    }
}

#[test]
fn an_unknown_code_in_a_log_is_judged_by_its_status() {
    let code = |log| explain(log).unwrap().code();
    assert_eq!(code("NovelThing: no\n\tstatus code: 503, request id: 1"), ErrorCode::Transient);
    assert_eq!(code("NovelThing: no\n\tstatus code: 403, request id: 1"), ErrorCode::Unauthorized);
    assert_eq!(
        code("An error occurred (NovelThing) when calling the X operation: no"),
        ErrorCode::InvalidParameter
    );
    assert_eq!(code("An error occurred (503) when calling the X operation"), ErrorCode::Transient);
}

#[test]
fn a_failure_without_an_answer_is_explained_too() {
    for (log, reason) in [
        ("NoCredentialsError: Unable to locate credentials", Reason::CredentialsMissing),
        ("NoCredentialProviders: no valid providers in chain", Reason::CredentialsMissing),
        (
            "RequestError: send request failed caused by: x509: unknown",
            Reason::UntrustedCertificate,
        ),
        (
            "StatusCode: 0, RequestID: , request send failed, dial tcp: i/o timeout",
            Reason::CloudTimeout,
        ),
        ("Could not connect to the endpoint URL: \"https://x\"", Reason::CloudUnreachable),
    ] {
        let error = explain(log).unwrap();
        assert_eq!((error.reason(), error.cloud()), (reason.as_str(), None), "{log}");
    }
}

#[test]
fn text_without_an_error_is_refused() {
    for text in
        ["", "hello", "INFO: machine is Running", "Blocked by the weather", "RunInstances: ok"]
    {
        let error = explain(text).unwrap_err();
        assert!(error.is(Reason::InvalidRequest) && !error.remedy().contains("field"), "{text}");
    }
    assert!(explain("AuthFailur").unwrap_err().message().ends_with("did you mean AuthFailure?"));
}

/// It has the quotes, brackets and colons that formats stumble over, and its cause comes last.
const LONG_TEXT: &str = "Value (web-nodes) for parameter 'profile' is wrong: see [this]. Invalid IAM \
                         Instance Profile name";
const CODE: &str = "InvalidParameterValue";

#[track_caller]
fn assert_all_read_whole(logs: impl IntoIterator<Item = String>) {
    let expected = Ok(format!("InstanceProfileNotFound: {LONG_TEXT} ({CODE})"));
    let read = logs.into_iter().map(|log| (explain(&log).map(|it| it.to_string()), log));
    let wrong: Vec<_> = read.filter(|(found, _)| *found != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn wrapped_lines_read_like_one() {
    let go = format!(
        "Error: operation error EC2: RunInstances, https response error StatusCode: 400, RequestID: a-1, api error {CODE}: {LONG_TEXT}"
    );
    let python =
        format!("An error occurred ({CODE}) when calling the RunInstances operation: {LONG_TEXT}");
    let wrap = |line: &str, width, between: &str| textwrap::wrap(line, width).join(between);
    for width in [40, 53, 64, 72, 80] {
        assert_all_read_whole([
            format!("╷\n│ {}\n│ \n│   with aws_instance.spot,\n╵", wrap(&go, width, "\n│ ")),
            format!("{}\n$ ls volumes", wrap(&python, width, "\r\n")),
            format!("> {}", wrap(&python, width, "\n> ")),
            format!("  description: {}\n  state: Failed", wrap(&python, width, "\n    ")),
            format!("message: '{}'\nreason: X", wrap(&python.replace('\'', "''"), width, "\n  ")),
            format!("{CODE}: {}\nE0101 10:00:00 next: spot", wrap(LONG_TEXT, width, "\n")),
            format!(r#"{{"err":"{CODE}: {}"}}"#, wrap(LONG_TEXT, width, r"\n")),
        ]);
    }
    let cut =
        |width| Vec::from_iter(go.as_bytes().chunks(width).map(String::from_utf8_lossy)).join("\n");
    assert_all_read_whole([40, 53, 64, 80, 120].map(cut));
}

#[test]
fn an_object_reads_like_a_line() {
    let (code, text) = (CODE, LONG_TEXT);
    assert_all_read_whole([
        format!(r#"{{"Message": "{text}", "Code": "{code}"}}"#),
        format!(
            "{{\n  \"Error\": {{\n    \"Code\": \"{code}\",\n    \"Type\": \"Sender\",\n    \"Message\": \"{text}\"\n  }}\n}}"
        ),
        format!(
            r#"{{"eventName":"RunInstances","errorCode":"{code}","errorMessage":"{}"}}"#,
            text.replace('\'', r"\u0027")
        ),
        format!(r#"{{"msg":"failed","body":"{{\"code\":\"{code}\",\"message\":\"{text}\"}}"}}"#),
        format!(
            r#"{{'Error': {{'Code': '{code}', 'Message': "{text}"}}, 'ResponseMetadata': {{'HTTPStatusCode': 400}}}}"#
        ),
        format!("{{\n  message: \"{text}\",\n  code: '{code}',\n  statusCode: 400\n}}"),
        format!(
            r#"ErrorMetadata {{ code: Some("{code}"), message: Some("{text}"), extras: None }}"#
        ),
        format!(r#"&smithy.GenericAPIError{{Code:"{code}", Message:"{text}", Fault:0}}"#),
        format!("&{{Code:{code} Message:{text} Fault:unknown}}"),
        format!(r#"{{:code=>"{code}", :message=>"{text}"}}"#),
        format!("Error:\n  Code: {code}\n  Message: {text}\n  Type: Sender"),
        format!(r#"level=error msg="launch failed" error_code={code} error_message="{text}""#),
        format!(
            "<Error>\n  <Code>{code}</Code>\n  <Message>{}</Message>\n</Error>",
            text.replace('\'', "&apos;")
        ),
        format!(
            r#"{{"reason":"InstanceProfileNotFound","message":"short","cloud":{{"code":"{code}","message":"{text}"}}}}"#
        ),
    ]);
}

#[test]
fn a_code_needs_no_colon() {
    let (code, text) = (CODE, LONG_TEXT);
    assert_all_read_whole([
        format!("{code} {text}"),
        format!("{code} - {text}"),
        format!("{code}\n{text}"),
        format!("[{code}] {text}"),
        format!("failed ({code}): {text}"),
        format!("{code} => {text}"),
        format!("{code} (client): {text}"),
        format!("client.rb:15:in `call': {text} (Aws::EC2::Errors::{code})"),
        format!("Aws::EC2::Errors::{code} ({text}):"),
        format!("{text} ({code})"),
        format!("machine codes error: code = [Unavailable] message = [{code}: {text}]"),
    ]);
    assert!(
        explain("Unsupported - The zone is temporarily constrained")
            .unwrap()
            .is(Reason::InsufficientCapacity)
    );
    assert!(explain("Aws::EC2::Errors::InvalidAMIIDNotFound").unwrap().is(Reason::ImageNotFound));
    let ruby = explain("KmsKeyId is wrong (Aws::EC2::Errors::InvalidSnapshotIDMalformed)").unwrap();
    assert_eq!(
        ruby.to_string(),
        "InvalidParameter: KmsKeyId is wrong (InvalidSnapshotIDMalformed)"
    );
}

#[test]
fn awss_text_alone_can_be_enough() {
    let details = "(Service: Ec2, Status Code: 400, Request ID: a-1)";
    for (log, reason, field) in [
        (TEXT.to_owned(), "InstanceProfileNotFound", "spec.instance_profile"),
        (
            format!("x.Ec2Exception: The key pair 'k' does not exist {details}"),
            "KeyPairNotFound",
            "spec.key_name",
        ),
        (
            format!(
                "Resource handler returned message: \"Not authorized for images: [ami-1] {details}\""
            ),
            "ImageUnusable",
            "spec.image",
        ),
        (
            format!("x.Ec2Exception: No such volume type {details}"),
            "Unclassified",
            "spec.block_devices",
        ),
    ] {
        let error = explain(&log).unwrap();
        assert_eq!((error.reason(), error.field()), (reason, field), "{log}");
        assert_eq!(error.cloud().unwrap().code, "", "{log}");
        assert!(!error.message().contains("Service"), "{error}");
    }
}
