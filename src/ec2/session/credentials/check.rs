//! Trims and checks the credentials of a request. No error quotes a value: it may be a misplaced secret.

use std::ops::RangeInclusive;

use crate::{
    Error,
    v1::{AssumeRole, Credentials, credentials::Source},
};

const MAX_ROLES: usize = 8;
const MAX_POLICY_ARNS: usize = 10;
const SESSION_SECONDS: RangeInclusive<i64> = 900..=43_200;

/// What a text may hold, and how to say so.
struct Alphabet(fn(u8) -> bool, &'static str);

/// A key id goes into the `Authorization` header, between separators of its own.
const KEY_ID: Alphabet =
    Alphabet(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b), "letters, digits and -_.");
const SESSION_NAME: Alphabet = Alphabet(
    |b| b.is_ascii_alphanumeric() || b"+=,.@-_".contains(&b),
    "letters, digits and +=,.@-_",
);
const PRINTABLE: Alphabet =
    Alphabet(|b| b.is_ascii_graphic(), "printable ASCII with no space or line break");
const ANYTHING: Alphabet = Alphabet(|_| true, "text");

pub(super) fn checked(mut credentials: Credentials) -> Result<Credentials, Error> {
    match &mut credentials.source {
        Some(Source::AccessKey(key)) => {
            text("access_key.id", &mut key.id, 1..=128, &KEY_ID)?;
            text("access_key.secret", &mut key.secret, 1..=1024, &PRINTABLE)?;
            text("access_key.session_token", &mut key.session_token, 0..=16_384, &PRINTABLE)?;
        }
        Some(Source::WebIdentity(web)) => {
            iam_arn("web_identity.role_arn", &mut web.role_arn, "role")?;
            text("web_identity.token", &mut web.token, 1..=20_000, &PRINTABLE)?;
        }
        None => {}
    }
    if credentials.assume_roles.len() > MAX_ROLES {
        return Err(invalid("assume_roles", format!("has more than {MAX_ROLES} roles")));
    }
    for (index, assumed) in credentials.assume_roles.iter_mut().enumerate() {
        role(&format!("assume_roles[{index}]"), assumed)?;
    }
    Ok(credentials)
}

fn role(path: &str, role: &mut AssumeRole) -> Result<(), Error> {
    let field = |name: &str| format!("{path}.{name}");

    iam_arn(&field("role_arn"), &mut role.role_arn, "role")?;
    text(&field("external_id"), &mut role.external_id, 0..=1224, &PRINTABLE)?;
    text(&field("session_name"), &mut role.session_name, 0..=64, &SESSION_NAME)?;
    text(&field("policy"), &mut role.policy, 0..=16_384, &ANYTHING)?;
    for (name, value) in [("external_id", &role.external_id), ("session_name", &role.session_name)]
    {
        if value.len() == 1 {
            return Err(invalid(&field(name), "must have at least 2 characters"));
        }
    }
    if role.duration.is_some_and(|duration| !SESSION_SECONDS.contains(&duration.seconds)) {
        return Err(invalid(&field("duration"), "must be from 15 minutes to 12 hours"));
    }
    if role.policy_arns.len() > MAX_POLICY_ARNS {
        return Err(invalid(
            &field("policy_arns"),
            format!("has more than {MAX_POLICY_ARNS} policies"),
        ));
    }
    for (index, arn) in role.policy_arns.iter_mut().enumerate() {
        iam_arn(&field(&format!("policy_arns[{index}]")), arn, "policy")?;
    }
    Ok(())
}

fn iam_arn(field: &str, arn: &mut String, kind: &str) -> Result<(), Error> {
    text(field, arn, 1..=2048, &PRINTABLE)?;
    match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", partition, "iam", "", account, resource]
            if !partition.is_empty()
                && !account.is_empty()
                && resource
                    .split_once('/')
                    .is_some_and(|(is, name)| is == kind && !name.is_empty()) =>
        {
            Ok(())
        }
        _ => Err(invalid(field, format!("must look like arn:aws:iam::ACCOUNT:{kind}/NAME"))),
    }
}

fn text(
    field: &str,
    value: &mut String,
    length: RangeInclusive<usize>,
    alphabet: &Alphabet,
) -> Result<(), Error> {
    // Trim the white space and byte-order mark that editors and shells leave around a pasted key.
    *value = value.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_owned();
    let Alphabet(allows, described) = alphabet;
    if value.len() < *length.start() {
        Err(invalid(field, "is required"))
    } else if value.len() > *length.end() {
        Err(invalid(field, format!("is longer than {} bytes", length.end())))
    } else if !value.bytes().all(allows) {
        Err(invalid(field, format!("may hold only {described}")))
    } else {
        Ok(())
    }
}

fn invalid(field: &str, problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("scope.credentials.{field}"), problem)
}
