//! What is accepted as credentials, and what makes two of them the same.

use std::time::Duration;

use vmdriver::{
    Reason,
    ec2::credentials::Identity,
    testkit::mock::ready::ROLE,
    v1::{AccessKey, AssumeRole, Credentials, WebIdentity, credentials::Source},
};

use super::{key, role, roles};

fn identity(credentials: Credentials) -> Identity {
    Identity::new(Some(credentials)).unwrap()
}

fn from(source: Source) -> Credentials {
    Credentials { source: Some(source), assume_roles: Vec::new() }
}

#[test]
fn what_surrounds_a_pasted_key_is_trimmed() {
    assert_eq!(identity(key("\u{feff} id\r\n", "\tsecret\n")), identity(key("id", "secret")));
}

#[test]
fn identities_differ_in_any_part() {
    let with_external_id = AssumeRole { external_id: "other".to_owned(), ..role(ROLE) };
    assert_ne!(identity(key("id", "old")), identity(key("id", "new")));
    assert_ne!(identity(roles([role(ROLE)])), identity(roles([with_external_id])));
    assert_eq!(identity(Credentials::default()), Identity::new(None).unwrap());
}

#[test]
fn an_identity_shows_its_principal_and_no_secret() {
    let assumed = AssumeRole { external_id: "SECRET-2".to_owned(), ..role(ROLE) };
    let chained = identity(Credentials { assume_roles: vec![assumed], ..key("id", "SECRET-1") });
    assert_eq!(chained.principal(), ROLE);
    assert_eq!(chained.secrets(), ["SECRET-1"]);
    assert!(!format!("{chained:?}").contains("SECRET"));
    assert_eq!(identity(key("id", "secret")).principal(), "id");
}

#[test]
fn a_bad_part_is_named_but_not_quoted() {
    let secret = || "SECRET\r\nx: y".to_owned();
    let session =
        AccessKey { id: "id".to_owned(), secret: "s".to_owned(), session_token: secret() };
    let web = |role_arn: &str| {
        from(Source::WebIdentity(WebIdentity {
            role_arn: role_arn.to_owned(),
            token: String::new(),
        }))
    };
    let second = |assumed| roles([role(ROLE), assumed]);
    let minute = Duration::from_secs(60).try_into().ok();

    for (credentials, field) in [
        (key("", ""), "access_key.id"),
        (key("SECRET/in/the/wrong/place", "s"), "access_key.id"),
        (key("id", " \n"), "access_key.secret"),
        (key("id", &"SECRET".repeat(200)), "access_key.secret"),
        (from(Source::AccessKey(session)), "access_key.session_token"),
        (web("SECRET"), "web_identity.role_arn"),
        (web(ROLE), "web_identity.token"),
        (roles(vec![role(ROLE); 9]), "assume_roles"),
        (second(role("arn:aws:iam::123456789012:user/x")), "assume_roles[1].role_arn"),
        (second(AssumeRole { external_id: secret(), ..role(ROLE) }), "assume_roles[1].external_id"),
        (
            second(AssumeRole { session_name: "a b".to_owned(), ..role(ROLE) }),
            "assume_roles[1].session_name",
        ),
        (second(AssumeRole { duration: minute, ..role(ROLE) }), "assume_roles[1].duration"),
        (
            second(AssumeRole { policy_arns: vec![ROLE.to_owned()], ..role(ROLE) }),
            "assume_roles[1].policy_arns[0]",
        ),
    ] {
        let error = Identity::new(Some(credentials)).unwrap_err();
        assert!(error.is(Reason::InvalidRequest));
        assert_eq!(error.field(), format!("scope.credentials.{field}"));
        assert!(!format!("{error:?}").contains("SECRET"));
    }
}
