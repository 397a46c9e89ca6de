//! Profiles that get their credentials from SSO, from `aws login` or from a process.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::http::{StatusCode, Uri};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::net::TcpListener;
use vmdriver::{
    Reason,
    testkit::mock::{self, Cloud, Resource, ready},
};

use super::{cloud_on_loopback, list};
use crate::process::Process;

const KEY_ID: &str = "AKIAFROMPROFILE";
/// Every secret in these tests has this in it.
const SECRET: &str = "s3cret";
const PAST: &str = "2001-01-01T00:00:00Z";
const FUTURE: &str = "2999-01-01T00:00:00Z";

/// The status, the error's type and the body with which AWS's sign-in services answer.
type Reply = (StatusCode, &'static str, Value);

/// A driver with a home folder, in front of the mock cloud and a stand-in for the sign-in services.
struct Workstation {
    home: TempDir,
    driver: Process,
    cloud: Cloud,
    reply: Arc<Mutex<Reply>>,
    _server: mock::Server,
}

impl Workstation {
    async fn with_config(config: &str) -> Self {
        let (cloud, server) = cloud_on_loopback().await;
        cloud.add(Resource::key(KEY_ID, SECRET));

        let reply = Arc::new(Mutex::new((StatusCode::NOT_FOUND, "", Value::Null)));
        let current = reply.clone();
        let sign_in = axum::Router::new().fallback(move |uri: Uri| {
            // SSO's token is renewed at this path, and then used at another.
            let (status, kind, body) = match uri.path() {
                "/token" => (StatusCode::OK, "", json!({"accessToken": "new", "expiresIn": 3600})),
                _ => current.lock().unwrap().clone(),
            };
            std::future::ready((status, [("x-amzn-errortype", kind)], body.to_string()))
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let sign_in_url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, sign_in).into_future());

        let home = tempfile::tempdir().unwrap();
        let config_file = home.path().join("config");
        fs::write(&config_file, config).unwrap();
        let variables = [
            ("HOME", home.path().to_str().unwrap()),
            ("PATH", "/usr/bin:/bin"),
            ("RUST_LOG", "trace"),
            ("AWS_CONFIG_FILE", config_file.to_str().unwrap()),
            ("AWS_ENDPOINT_URL", &server.url()),
            ("AWS_ENDPOINT_URL_SIGNIN", &sign_in_url),
            ("AWS_ENDPOINT_URL_SSO", &sign_in_url),
            ("AWS_ENDPOINT_URL_SSO_OIDC", &sign_in_url),
        ];
        let driver = Process::serve_with(&[], &variables);
        Self { home, driver, cloud, reply, _server: server }
    }

    fn write(&self, name: &str, text: impl ToString) -> PathBuf {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text.to_string()).unwrap();
        path
    }

    fn answer(&self, status: StatusCode, kind: &'static str, body: Value) {
        *self.reply.lock().unwrap() = (status, kind, body);
    }

    async fn fails(&self, reason: Reason, message: &str, remedy: &str) {
        let error = list(&self.driver).await.unwrap_err();
        assert!(error.is(reason) && error.message().contains(message), "{error:?}");
        assert!(error.remedy().contains(remedy), "{error:?}");
        assert!(!format!("{error:?} {}", self.driver.log()).contains(SECRET), "{error:?}");
    }

    async fn works(&self) {
        list(&self.driver).await.unwrap();
        assert_eq!(self.cloud.calls().pop().unwrap().key_id, KEY_ID);
        assert!(!self.driver.log().contains(SECRET));
    }
}

const SSO_ROLE: &str = "[default]\nsso_account_id = 123456789012\nsso_role_name = admin\n";
const SSO_PORTAL: &str = "sso_start_url = https://sso.example.com/start\nsso_region = us-east-1\n";

fn sso_credentials() -> Value {
    let expiration = 32_000_000_000_000_u64;
    json!({"roleCredentials": {"accessKeyId": KEY_ID, "secretAccessKey": SECRET, "expiration": expiration}})
}

#[tokio::test]
async fn an_sso_session_asks_for_a_login_until_there_is_one_and_is_renewed() {
    let config = format!("{SSO_ROLE}sso_session = work\n[sso-session work]\n{SSO_PORTAL}");
    let station = Workstation::with_config(&config).await;
    // The file's name is the SHA-1 of the session's.
    let cache = ".aws/sso/cache/e274eeff768c6396088ec6eb091f4bf4d47ab1e0.json";
    let (missing, expired) = (Reason::CredentialsMissing, Reason::CredentialsExpired);

    station.fails(missing, "no SSO session", "aws sso login").await;
    station.write(cache, format!("{{\"accessToken\": {SECRET}"));
    station.fails(missing, "no SSO session", "aws sso login").await;
    station.write(cache, json!({"accessToken": SECRET, "expiresAt": PAST}));
    station.fails(expired, "has expired", "aws sso login").await;

    station.write(cache, json!({"accessToken": SECRET, "expiresAt": FUTURE}));
    station.answer(StatusCode::UNAUTHORIZED, "UnauthorizedException", json!({"message": SECRET}));
    station.fails(expired, "has expired", "aws sso login").await;
    station.answer(StatusCode::FORBIDDEN, "ForbiddenException", json!({"message": "No access"}));
    station.fails(Reason::AssumeRoleDenied, "role", "sso_role_name").await;
    station.answer(StatusCode::BAD_GATEWAY, "", json!(SECRET));
    station.fails(Reason::CredentialSourceUnavailable, "no usable answer", "Retry").await;

    let renewable = json!({
        "accessToken": SECRET, "expiresAt": PAST, "refreshToken": SECRET,
        "clientId": "client", "clientSecret": SECRET, "registrationExpiresAt": FUTURE,
    });
    let file = station.write(cache, renewable);
    station.answer(StatusCode::OK, "", sso_credentials());
    station.works().await;
    assert!(fs::read_to_string(file).unwrap().contains("\"new\""));
}

#[tokio::test]
async fn an_sso_profile_without_a_session_section_works_too() {
    let station = Workstation::with_config(&format!("{SSO_ROLE}{SSO_PORTAL}")).await;
    station.fails(Reason::CredentialsMissing, "no SSO session", "aws sso login").await;
    // The file's name is the SHA-1 of the start URL.
    let cache = ".aws/sso/cache/9ad544bfa11b39c042ecaec2e1b51e4dfb5ec648.json";
    station.write(cache, json!({"accessToken": SECRET, "expiresAt": FUTURE}));
    station.answer(StatusCode::OK, "", sso_credentials());
    station.works().await;
}

#[tokio::test]
async fn a_login_session_asks_for_a_login_until_there_is_one_and_is_renewed() {
    let session = "arn:aws:iam::123456789012:user/admin";
    let station =
        Workstation::with_config(&format!("[default]\nlogin_session = {session}\n")).await;
    station.fails(Reason::CredentialsMissing, "no login session", "aws login").await;

    // The shortest SEC 1 encoding of a P-256 key, with which the SDK signs a renewal.
    let key = BASE64_STANDARD.encode([&[0x30, 37, 2, 1, 1, 4, 32][..], &[1; 32]].concat());
    let label = "EC PRIVATE KEY";
    let cached = json!({
        "accessToken": {
            "accessKeyId": "ASIAOLD", "secretAccessKey": SECRET, "sessionToken": SECRET,
            "accountId": "123456789012", "expiresAt": PAST,
        },
        "refreshToken": SECRET,
        "clientId": "arn:aws:signin:::devtools/same-device",
        "dpopKey": format!("-----BEGIN {label}-----\n{key}\n-----END {label}-----\n"),
    });
    station
        .write(&format!(".aws/login/cache/{}.json", hex::encode(Sha256::digest(session))), cached);
    let refuse = |why: &str| {
        let body = json!({"error": why, "message": SECRET});
        station.answer(StatusCode::FORBIDDEN, "AccessDeniedException", body);
    };
    refuse("TOKEN_EXPIRED");
    station.fails(Reason::CredentialsExpired, "has expired", "aws login").await;
    refuse("INSUFFICIENT_PERMISSIONS");
    station.fails(Reason::AccessDenied, "may not renew", "signin:CreateOAuth2Token").await;

    let renewed = json!({
        "accessToken": {"accessKeyId": KEY_ID, "secretAccessKey": SECRET, "sessionToken": ""},
        "tokenType": "aws_sigv4", "expiresIn": 900, "refreshToken": SECRET,
    });
    station.answer(StatusCode::OK, "", renewed);
    station.works().await;
}

/// The script is sourced, so that it runs in the very process that the driver starts.
const PROCESS: &str = "credential_process = TOKEN=s3cret && . $HOME/script\n";

fn printing(key_id: &str, secret: &str, expiration: &str) -> String {
    let printed = json!({"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": secret, "Expiration": expiration});
    format!("echo '{printed}'")
}

#[tokio::test]
async fn a_process_that_fails_is_never_quoted_and_is_run_again() {
    let station = Workstation::with_config(&format!("[default]\n{PROCESS}")).await;
    let missing = Reason::CredentialsMissing;
    for (script, reason, message) in [
        ("echo $TOKEN; echo $TOKEN >&2; exit 3", missing, "status 3"),
        ("absent-$TOKEN", missing, "not found"),
        ("echo $TOKEN", missing, "did not print JSON"),
        ("echo '{\"Version\": \"s3cret\"}'", missing, "did not print JSON"),
        ("yes $TOKEN", missing, "more than 64 KiB"),
        (&printing(KEY_ID, SECRET, PAST), Reason::CredentialsExpired, "expired"),
    ] {
        station.write("script", script);
        station.fails(reason, message, "Run that command").await;
    }
    station.write("script", printing(KEY_ID, SECRET, "2999-01-01T00:00:00+00:00"));
    station.works().await;
}

#[tokio::test]
async fn a_process_that_hangs_is_ended() {
    let station = Workstation::with_config(&format!("[default]\n{PROCESS}")).await;
    station.write("script", "echo $$ >$HOME/pid; exec sleep 120");
    station.fails(Reason::CredentialSourceUnavailable, "did not end", "Run that command").await;

    let pid = fs::read_to_string(station.home.path().join("pid")).unwrap();
    let is_alive = async || {
        let mut probe = tokio::process::Command::new("sh");
        probe.args(["-c", &format!("kill -0 {pid}")]).output().await.unwrap().status.success()
    };
    let gone = async {
        while is_alive().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), gone).await.unwrap();
}

#[tokio::test]
async fn a_role_can_start_from_a_process() {
    let role = ready::ROLE;
    let config =
        format!("[default]\nrole_arn = {role}\nsource_profile = base\n[profile base]\n{PROCESS}");
    let station = Workstation::with_config(&config).await;
    station.write("script", "exit 3");
    station.fails(Reason::CredentialsMissing, "status 3", "Run that command").await;
    station.write("script", printing(ready::KEY_ID, ready::SECRET, FUTURE));
    list(&station.driver).await.unwrap();
    assert_eq!(station.cloud.count("AssumeRole"), 1);
}

#[tokio::test]
async fn another_profiles_process_is_not_run() {
    let key = format!("aws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n");
    let station =
        Workstation::with_config(&format!("[default]\n{key}[profile b]\n{PROCESS}")).await;
    station.write("script", "exit 3");
    station.works().await;
}
