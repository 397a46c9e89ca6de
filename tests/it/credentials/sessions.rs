//! Sessions from STS, against the mock cloud in memory and under a paused clock.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use vmdriver::{
    Error, Reason,
    classify::worth_resending,
    ec2::{
        Action,
        credentials::{Connection, Identity},
    },
    testkit::mock::{Cloud, Fault, Resource, Role, ready},
    v1::{AssumeRole, Credentials, WebIdentity, credentials::Source},
};

use super::{key, role, roles};

const MINUTE: Duration = Duration::from_secs(60);

fn connect(cloud: &Cloud, credentials: Credentials) -> Connection {
    Identity::new(Some(credentials)).unwrap().connect(&cloud.sdk_config_in_memory(), ready::REGION)
}

fn as_ready_role() -> (Cloud, Connection) {
    let cloud = Cloud::seeded(1);
    let connection = connect(&cloud, roles([role(ready::ROLE)]));
    (cloud, connection)
}

async fn call(connection: &Connection) -> Result<(), Error> {
    let sent = connection.send(Action::DescribeInstances, |ec2| ec2.describe_instances().send());
    let Err(failure) = sent.await else { return Ok(()) };
    assert!(!failure.may_have_acted, "{}", failure.error);
    Err(failure.error)
}

#[tokio::test(start_paused = true)]
async fn a_wrong_key_never_falls_back_on_the_drivers_own() {
    let cloud = Cloud::seeded(1);
    let connection = connect(&cloud, key("AKIAOTHER", "secret"));
    let error = call(&connection).await.unwrap_err();
    assert!(error.is(Reason::AuthFailure) && !worth_resending(&error), "{error}");
    assert_eq!(cloud.count("*"), 1);

    cloud.add(Resource::key("AKIAOTHER", "secret"));
    call(&connection).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_role_of_a_chain_is_assumed_once_for_concurrent_calls() {
    const INNER: &str = "arn:aws:iam::123456789012:role/inner";
    const POLICY: &str = "arn:aws:iam::aws:policy/AmazonEC2FullAccess";
    let cloud = Cloud::seeded(1);
    cloud.configure(|settings| settings.latency = Duration::from_millis(100));
    cloud.add(Resource::Role(Role {
        arn: INNER.to_owned(),
        external_id: Some("external".to_owned()),
        trusts: vec![ready::ROLE.to_owned()],
        ..Role::default()
    }));
    let inner = AssumeRole {
        external_id: "external".to_owned(),
        session_name: "session".to_owned(),
        duration: (20 * MINUTE).try_into().ok(),
        policy: r#"{"Statement":[]}"#.to_owned(),
        policy_arns: vec![POLICY.to_owned()],
        ..role(INNER)
    };
    let connection = connect(&cloud, roles([role(ready::ROLE), inner]));

    for _ in 0..2 {
        assert!(join_all((0..20).map(|_| call(&connection))).await.iter().all(Result::is_ok));
    }
    let calls = cloud.calls();
    assert_eq!(cloud.count("AssumeRole"), 2);
    assert!(calls[2..].iter().all(|call| call.caller == INNER));
    for (name, value) in [
        ("RoleSessionName", "session"),
        ("DurationSeconds", "1200"),
        ("Policy", r#"{"Statement":[]}"#),
        ("PolicyArns.member.1.arn", POLICY),
    ] {
        assert_eq!(calls[1].parameters[name], value);
    }
}

#[tokio::test(start_paused = true)]
async fn an_external_id_is_wiped_from_a_refusal_but_not_from_the_roles_own_name() {
    let cloud = Cloud::seeded(1);
    for (external_id, shown) in [("our-external-id", false), ("123456789012", true)] {
        let echo = format!("{external_id} will not do on resource: {}", ready::ROLE);
        cloud.inject(Fault::error("AssumeRole", 403, "AccessDenied", &echo));
        let assumed = AssumeRole { external_id: external_id.to_owned(), ..role(ready::ROLE) };
        let error = call(&connect(&cloud, roles([assumed]))).await.unwrap_err();
        assert_eq!(format!("{error:?}").contains(external_id), shown, "{error}");
        assert_eq!(error.metadata("resource"), Some(ready::ROLE));
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_share_a_refusal_and_the_next_call_tries_afresh() {
    let (cloud, connection) = as_ready_role();
    cloud.deny(ready::KEY_ID, "AssumeRole");
    for result in join_all((0..20).map(|_| call(&connection))).await {
        let error = result.unwrap_err();
        assert!(error.is(Reason::AssumeRoleDenied), "{error}");
        assert_eq!(error.cloud().unwrap().action, "AssumeRole");
        assert_eq!(error.metadata("resource"), Some(ready::ROLE));
    }
    assert_eq!(cloud.count("*"), 1);

    cloud.allow(ready::KEY_ID, "AssumeRole");
    call(&connection).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_web_identity_token_is_exchanged_once() {
    let cloud = Cloud::seeded(1);
    let with = |token: &str| {
        let web = WebIdentity { role_arn: ready::ROLE.to_owned(), token: token.to_owned() };
        connect(
            &cloud,
            Credentials { source: Some(Source::WebIdentity(web)), assume_roles: Vec::new() },
        )
    };
    let connection = with(ready::WEB_TOKEN);
    call(&connection).await.unwrap();
    call(&connection).await.unwrap();
    assert_eq!(cloud.count("AssumeRoleWithWebIdentity"), 1);

    let token = "SECRET-".repeat(1000);
    let echo = format!("Bad token {token}");
    cloud.inject(Fault::error("AssumeRoleWithWebIdentity", 400, "InvalidIdentityToken", &echo));
    let error = call(&with(&token)).await.unwrap_err();
    assert!(error.is(Reason::IdentityTokenRejected), "{error}");
    assert!(!format!("{error:?}").contains("SECRET"));
}

#[tokio::test(start_paused = true)]
async fn a_session_is_renewed_before_it_ends() {
    let (cloud, connection) = as_ready_role();
    for _ in 0..150 {
        call(&connection).await.unwrap();
        sleep(MINUTE).await;
    }
    assert_eq!(cloud.count("AssumeRole"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_session_outlasts_an_sts_outage_but_not_its_own_end() {
    let (cloud, connection) = as_ready_role();
    call(&connection).await.unwrap();
    cloud.inject(Fault::error("AssumeRole", 503, "ServiceUnavailable", "down").forever());

    sleep(58 * MINUTE).await;
    call(&connection).await.unwrap();
    sleep(3 * MINUTE).await;
    let error = call(&connection).await.unwrap_err();
    assert!(error.is(Reason::CloudUnavailable) && worth_resending(&error), "{error}");
    assert_eq!(cloud.count("DescribeInstances"), 2);

    cloud.clear_faults();
    call(&connection).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_session_that_ends_early_is_replaced() {
    let (cloud, connection) = as_ready_role();
    call(&connection).await.unwrap();
    cloud.expire_sessions();

    let error = call(&connection).await.unwrap_err();
    assert!(error.is(Reason::CredentialsExpired) && worth_resending(&error), "{error}");
    call(&connection).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_denied_session_is_renewed_at_most_once_a_minute() {
    let (cloud, connection) = as_ready_role();
    cloud.deny(ready::ROLE, "DescribeInstances");
    for _ in 0..10 {
        assert!(call(&connection).await.unwrap_err().is(Reason::AccessDenied));
        sleep(MINUTE / 6).await;
    }
    assert_eq!(cloud.count("AssumeRole"), 2);
}

#[tokio::test(start_paused = true)]
async fn trouble_at_sts_is_transient() {
    for (fault, reason) in [
        (Fault::throttle("AssumeRole"), Reason::Throttled),
        (Fault::raw("AssumeRole", 200, "<SecretAccessKey>SECRET"), Reason::UnreadableReply),
        (Fault::disconnect("AssumeRole"), Reason::CloudUnreachable),
        (Fault::delay("AssumeRole", 60 * MINUTE), Reason::CredentialSourceUnavailable),
    ] {
        let (cloud, connection) = as_ready_role();
        cloud.inject(fault);
        let error = call(&connection).await.unwrap_err();
        assert!(error.is(reason) && error.is_retryable(), "{error}");
        assert!(!format!("{error:?}").contains("SECRET"));
        call(&connection).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_outlives_the_call_that_began_it() {
    let (cloud, connection) = as_ready_role();
    cloud.inject(Fault::delay("AssumeRole", Duration::from_secs(5)));
    timeout(Duration::from_secs(1), call(&connection)).await.unwrap_err();
    sleep(MINUTE).await;
    call(&connection).await.unwrap();
    assert_eq!(cloud.count("AssumeRole"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_late_refusal_of_an_old_session_leaves_the_new_one_alone() {
    let (cloud, connection) = as_ready_role();
    call(&connection).await.unwrap();
    // The first request takes 10 s to get there, and its refusal as long to come back.
    cloud.expire_sessions();
    cloud.configure(|settings| settings.latency = Duration::from_secs(20));
    let meanwhile = async {
        sleep(Duration::from_secs(11)).await;
        cloud.configure(|settings| settings.latency = Duration::ZERO);
        call(&connection).await.unwrap_err();
        call(&connection).await.unwrap();
    };
    let (late, ()) = tokio::join!(call(&connection), meanwhile);
    assert!(late.unwrap_err().is(Reason::CredentialsExpired));

    call(&connection).await.unwrap();
    assert_eq!(cloud.count("AssumeRole"), 2);
}
