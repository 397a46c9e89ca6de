//! The real program's own credentials, changed while it runs.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::http::StatusCode;
use tokio::net::TcpListener;
use vmdriver::{
    Reason,
    testkit::mock::{Resource, Role, ready},
};

use super::{cloud_on_loopback, list};
use crate::process::Process;

#[tokio::test]
async fn a_change_to_the_credentials_file_needs_no_restart() {
    let (cloud, server) = cloud_on_loopback().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("credentials");
    let driver = Process::serve_with(
        &[],
        &[
            ("AWS_ENDPOINT_URL", &server.url()),
            ("AWS_SHARED_CREDENTIALS_FILE", file.to_str().unwrap()),
        ],
    );
    let replace = |text: String| {
        let next = folder.path().join("next");
        fs::write(&next, text).unwrap();
        fs::rename(next, &file).unwrap();
    };
    let profile =
        |id| format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = secret\n");

    assert!(list(&driver).await.unwrap_err().is(Reason::CredentialsMissing));
    replace("[default]\nSECRET\n".to_owned());
    let error = list(&driver).await.unwrap_err();
    assert!(error.is(Reason::CredentialsMissing) && !error.message().contains("SECRET"), "{error}");
    replace(profile("AKIAUNKNOWN"));
    assert!(list(&driver).await.unwrap_err().is(Reason::AuthFailure));

    // After a failure the very next call reads the file.
    ["AKIAOLD", "AKIANEW"].iter().for_each(|id| cloud.add(Resource::key(id, "secret")));
    let signer = async || {
        list(&driver).await.unwrap();
        cloud.calls().pop().unwrap().key_id
    };
    replace(profile("AKIAOLD"));
    assert_eq!(signer().await, "AKIAOLD");

    // The old key stays valid, so only the file can tell the driver to change.
    replace(profile("AKIANEW"));
    let changed = async {
        while signer().await != "AKIANEW" {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), changed).await.unwrap();
}

#[tokio::test]
async fn a_pasted_key_is_trimmed_and_a_broken_one_is_named() {
    let (_, server) = cloud_on_loopback().await;
    let (url, secret) = (server.url(), format!(" {}\r\n", ready::SECRET));
    let list_as = async |id: &str, token: &str| {
        let variables = [
            ("AWS_ENDPOINT_URL", &*url),
            ("AWS_ACCESS_KEY_ID", id),
            ("AWS_SECRET_ACCESS_KEY", &secret),
            ("AWS_SESSION_TOKEN", token),
        ];
        list(&Process::serve_with(&[], &variables)).await
    };
    list_as(&format!("{}\n", ready::KEY_ID), "\n").await.unwrap();
    for (id, token) in [("AKIA\nSECRET", ""), (ready::KEY_ID, "wrapped\nSECRET")] {
        let error = list_as(id, token).await.unwrap_err();
        assert!(error.is(Reason::CredentialsMissing) && !error.message().contains("SECRET"));
    }
}

#[tokio::test]
async fn an_expired_session_is_renewed_with_the_latest_token() {
    let (cloud, server) = cloud_on_loopback().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    let driver = Process::serve_with(
        &[],
        &[
            ("AWS_ENDPOINT_URL", &server.url()),
            ("AWS_ROLE_ARN", ready::ROLE),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", file.to_str().unwrap()),
        ],
    );

    assert!(list(&driver).await.unwrap_err().is(Reason::CredentialsMissing));
    fs::write(&file, "a-wrong-token").unwrap();
    let error = list(&driver).await.unwrap_err();
    assert!(error.is(Reason::IdentityTokenRejected), "{error}");
    assert_eq!(error.cloud().unwrap().action, "AssumeRoleWithWebIdentity");

    cloud.clear_calls();
    fs::write(&file, ready::WEB_TOKEN).unwrap();
    list(&driver).await.unwrap();
    list(&driver).await.unwrap();
    assert_eq!(cloud.count("AssumeRoleWithWebIdentity"), 1);

    let web_tokens = vec!["renewed-token".to_owned()];
    cloud.add(Resource::Role(Role { arn: ready::ROLE.to_owned(), web_tokens, ..Role::default() }));
    fs::write(&file, "renewed-token").unwrap();
    cloud.expire_sessions();
    list(&driver).await.unwrap();
    assert_eq!(cloud.count("AssumeRoleWithWebIdentity"), 2);
}

#[tokio::test]
async fn a_container_endpoint_is_asked_again_after_it_failed() {
    let (_, server) = cloud_on_loopback().await;
    let reply = Arc::new(Mutex::new((StatusCode::OK, String::new())));
    let current = reply.clone();
    let issuer =
        axum::Router::new().fallback(move || std::future::ready(current.lock().unwrap().clone()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, issuer).into_future());
    let driver = Process::serve_with(
        &[],
        &[("AWS_ENDPOINT_URL", &server.url()), ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &url)],
    );

    for status in [StatusCode::SERVICE_UNAVAILABLE, StatusCode::OK] {
        *reply.lock().unwrap() = (status, r#"{"SecretAccessKey": "SECRET"#.to_owned());
        let error = list(&driver).await.unwrap_err();
        assert!(error.is(Reason::CredentialSourceUnavailable), "{error}");
        assert!(!format!("{error:?} {}", driver.log()).contains("SECRET"));
    }

    let refusal = "[a-1]: (AccessDeniedException): Unauthorized Exception! EKS does not have \
        permissions to assume the associated role., fault: client\n";
    *reply.lock().unwrap() = (StatusCode::BAD_REQUEST, refusal.to_owned());
    let error = list(&driver).await.unwrap_err();
    assert!(
        error.is(Reason::AssumeRoleDenied) && error.remedy().contains("sts:TagSession"),
        "{error}"
    );

    // An answer that is well formed reaches AWS, which knows no such session.
    let session = serde_json::json!({
        "AccessKeyId": "ASIAUNKNOWN", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z",
    });
    *reply.lock().unwrap() = (StatusCode::OK, session.to_string());
    assert!(list(&driver).await.unwrap_err().is(Reason::AuthFailure));
}
