use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use tonic_types::StatusExt;

use super::prelude::*;

cases! {
    "messages/stable": "One fault has one message, however often it occurs." => stable;
    "messages/stable-denial":
        "A denial has one message, though AWS's text ends in a fresh blob each time."
        => stable_denial;
    "messages/cloud-details":
        "The cloud's action, code, text, status and request id are kept apart." => cloud_details;
    "messages/complete":
        "Every error has a reason, a message and a remedy; retry_after if retryable." => complete;
    "messages/standard-details":
        "A status has ErrorInfo, RetryInfo if retryable, and the two trailers." => standard_details;
    "messages/bounded":
        "A huge text from the cloud gives one short line, and a status within 8 KiB." => bounded;
    "messages/no-secrets":
        "No error holds the secret key or the user data, even if the cloud echoes it."
        => no_secrets;
}

fn refusal<T>(answer: Answer<T>) -> Verdict<(Refused, Error)> {
    let refused = answer.err().ok_or_else(|| failed("an error", "success"))?;
    let error = refused.error().ok_or_else(|| refused.instead_of("a typed error"))?;
    Ok((refused, error))
}

async fn one_message(lab: &Lab, rpc: Rpc, scope: Scope, times: usize) -> Verdict {
    let mut messages = BTreeSet::new();
    for _ in 0..times {
        let (refused, error) = refusal(lab.call(rpc, scope.clone()).await)?;
        messages.insert((error.message, refused.status.message().to_owned()));
    }
    check(messages.len() == 1, "one message", messages)
}

async fn stable(lab: &Lab) -> Verdict {
    one_message(lab, Rpc::List, lab.scope_with_wrong_secret(), 20).await
}

async fn stable_denial(lab: &Lab) -> Verdict {
    lab.cloud.deny(&lab.key_id, "RunInstances").await?;
    one_message(lab, Rpc::Create, lab.scope(), 3).await
}

async fn cloud_details(lab: &Lab) -> Verdict {
    let (code, text) = ("InvalidKeyPair.NotFound", "The key pair 'k' does not exist");
    lab.inject(Fault::error("RunInstances", 400, code, text)).await?;
    let (_, error) = refusal(lab.create(lab.create_request()).await)?;
    let cloud = present("what the cloud said", error.cloud)?;
    let said = (&*cloud.action, &*cloud.code, &*cloud.message, cloud.http_status);
    same("what the cloud said", said, ("RunInstances", code, text, 400))?;
    same("the length of the request id", cloud.request_id.len(), 36)?;
    check(!error.message.contains(&cloud.request_id), "no request id in the message", error.message)
}

/// An error of each code, from the driver's own checks and from the cloud.
async fn one_of_each(lab: &Lab) -> Verdict<Vec<(Refused, Error)>> {
    let wrong_secret = lab.scope_with_wrong_secret();
    let mut answers = vec![
        lab.call(Rpc::Get, Scope { cluster: String::new(), ..lab.scope() }).await,
        lab.call(Rpc::Get, wrong_secret).await,
        lab.call(Rpc::Get, lab.scope()).await,
        lab.create(lab.create_with(|spec| spec.key_name = fresh_id("key"))).await.map(drop),
    ];
    lab.inject(Fault::error("RunInstances", 500, "InsufficientInstanceCapacity", "None.")).await?;
    answers.push(lab.call(Rpc::Create, lab.scope()).await);
    answers.into_iter().map(refusal).collect()
}

async fn complete(lab: &Lab) -> Verdict {
    for (_, error) in one_of_each(lab).await? {
        let camel_case = error.reason.starts_with(|c: char| c.is_ascii_uppercase())
            && error.reason.chars().all(|c| c.is_ascii_alphanumeric());
        let has_verdict =
            error.code() != ErrorCode::Unspecified && error.retry() != Retry::Unspecified;
        let has_delay_if_retryable =
            error.retry_after.is_some() == (error.retry() == Retry::Retryable);
        check(has_verdict, "a code and a verdict", &error)?;
        check(camel_case, "a reason in CamelCase", &error)?;
        check(
            !error.message.is_empty() && !error.remedy.is_empty(),
            "a message and a remedy",
            &error,
        )?;
        check(has_delay_if_retryable, "retry_after exactly when retryable", &error)?;
    }
    Ok(())
}

async fn standard_details(lab: &Lab) -> Verdict {
    for (Refused { status, .. }, error) in one_of_each(lab).await? {
        let info = present("a google.rpc.ErrorInfo", status.get_details_error_info())?;
        let expected = format!("{} in upper snake case as ErrorInfo's reason", error.reason);
        check(info.reason.replace('_', "") == error.reason.to_uppercase(), &expected, info.reason)?;
        let delay = status.get_details_retry_info().and_then(|it| it.retry_delay);
        same("RetryInfo's delay", delay, error.retry_after.and_then(|it| it.try_into().ok()))?;

        let trailer = |name| status.metadata().get(name).and_then(|it| it.to_str().ok());
        let code = error.code().as_str_name().trim_start_matches("ERROR_CODE_");
        let retry = error.retry().as_str_name().trim_start_matches("RETRY_");
        same("the trailer vmdriver-code", trailer("vmdriver-code"), Some(code))?;
        same("the trailer vmdriver-retry", trailer("vmdriver-retry"), Some(retry))?;
    }
    Ok(())
}

async fn bounded(lab: &Lab) -> Verdict {
    let text = "Ein überlanger Satz.\n".repeat(2000);
    lab.inject(Fault::error("RunInstances", 400, "InvalidParameterValue", &text)).await?;
    let (Refused { status, .. }, error) = refusal(lab.create(lab.create_request()).await)?;
    let short = error.message.len() <= 1024 && !error.message.contains('\n');
    check(short, "a message of one line and at most 1,024 bytes", error.message)?;
    let mut headers = http::HeaderMap::new();
    status.add_header(&mut headers).map_err(|it| failed("a status that can be sent", it))?;
    // HTTP/2 counts 32 bytes for each header besides its name and value.
    let size: usize =
        headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 32).sum();
    check(size <= 8192, "trailers of at most 8,192 bytes", size)
}

async fn no_secrets(lab: &Lab) -> Verdict {
    let user_data = "token: 0123.join-the-cluster";
    let secrets = [ready::SECRET, user_data, &BASE64_STANDARD.encode(user_data)];
    let echo = format!("Invalid value '{}'.", secrets.join("', '"));
    lab.inject(Fault::error("RunInstances", 400, "InvalidParameterValue", &echo)).await?;
    let request = lab.create_with(|spec| spec.user_data = user_data.into());
    let (Refused { status, .. }, error) = refusal(lab.create(request).await)?;
    let all = format!("{} {error:?}", status.message());
    check(!secrets.iter().any(|secret| all.contains(secret)), "an error with no secret in it", all)
}
