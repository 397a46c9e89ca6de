//! Why a profile that a person signs in to, with `aws sso login` or `aws login`, gives no credentials.
//!
//! The SDK does not export the types of these errors, so they are known by their text. That text may
//! quote a file of tokens, and is not passed on.

use std::{error::Error as StdError, iter};

use aws_credential_types::provider::error::CredentialsError;

use crate::{
    Error,
    Reason::{self, AccessDenied, AssumeRoleDenied, CredentialsExpired, CredentialsMissing},
    pattern::has_phrase,
};

const SSO_LOGIN: &str =
    "Run aws sso login for the driver's profile, as the driver's user. No restart is needed.";
const LOGIN: &str =
    "Run aws login for the driver's profile, as the driver's user. No restart is needed.";

/// The SDK's phrases, and our reason, message and remedy. The first row that fits wins.
#[rustfmt::skip]
const FAILURES: &[(&str, Reason, &str, &str)] = &[
    ("SSO token has expired|UnauthorizedException", CredentialsExpired,
        "the SSO session of the driver's profile has expired", SSO_LOGIN),
    ("cached SSO token|failed to read `*sso/cache", CredentialsMissing,
        "the driver's profile has no SSO session that can be read", SSO_LOGIN),
    ("ForbiddenException", AssumeRoleDenied,
        "IAM Identity Center does not give the signed-in user the role of the driver's profile",
        "Correct the profile's sso_account_id and sso_role_name, or have that role assigned to the user."),
    ("Login token*insufficient permissions", AccessDenied,
        "the identity of the driver's profile may not renew its session",
        "Allow it signin:CreateOAuth2Token, as the policy SignInLocalDevelopmentAccess does."),
    ("Login token is expired|Login token*reauthenticate", CredentialsExpired,
        "the login session of the driver's profile has expired", LOGIN),
    ("Login token file|load cached Login token|failed to read `*.json`", CredentialsMissing,
        "the driver's profile has no login session that can be read", LOGIN),
];

/// `None` if `error` is about something else.
pub(super) fn failure(error: &CredentialsError) -> Option<Error> {
    let causes = iter::successors(error.source(), |&cause| cause.source());
    let texts: Vec<_> = causes.map(ToString::to_string).collect();
    let &(_, reason, message, remedy) =
        FAILURES.iter().find(|(phrases, ..)| texts.iter().any(|text| has_phrase(text, phrases)))?;
    Some(Error::new(reason, message).with_remedy(remedy))
}
