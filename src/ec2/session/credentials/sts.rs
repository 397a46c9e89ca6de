//! The calls to STS: sessions for a web identity token and for a role, and an identity's account.

use std::time::SystemTime;

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_sdk_sts::{Client, types};
use aws_smithy_async::time::SharedTimeSource;

use super::{
    cache::Load,
    signer::{self, Signer},
};
use crate::{
    Error, Reason,
    ec2::action::Action,
    ec2::session::sdk_error,
    v1::{AssumeRole, CloudError, WebIdentity},
};

const DEFAULT_SESSION_NAME: &str = "vmdriver";

/// Exchanges a web identity token for a session.
pub(super) struct Exchange {
    sts: Client,
    clock: SharedTimeSource,
    web: WebIdentity,
}

/// Assumes a role, as whoever `signer` signs for.
pub(super) struct Assume {
    sts: Client,
    clock: SharedTimeSource,
    role: AssumeRole,
}

impl Exchange {
    pub(super) fn new(config: &SdkConfig, web: WebIdentity) -> Self {
        Self { sts: Client::new(config), clock: config.time_source().unwrap_or_default(), web }
    }
}

impl Load for Exchange {
    type Version = ();

    fn version(&self) {}

    async fn load(&self) -> Result<Credentials, Error> {
        const ACTION: Action = Action::AssumeRoleWithWebIdentity;

        let request = self
            .sts
            .assume_role_with_web_identity()
            .role_arn(&self.web.role_arn)
            .role_session_name(DEFAULT_SESSION_NAME)
            .web_identity_token(&self.web.token);
        let reply = request.send().await.map_err(|error| {
            let error = sdk_error::sdk_error_at(ACTION.name(), &error, self.clock.now());
            name_role(error.redact(&[&self.web.token]), ACTION, &self.web.role_arn)
        })?;
        session(ACTION, reply.credentials)
    }
}

impl Assume {
    pub(super) fn new(config: &SdkConfig, signer: Signer, role: AssumeRole) -> Self {
        let clock = config.time_source().unwrap_or_default();
        Self { sts: client(config, signer), clock, role }
    }
}

impl Load for Assume {
    type Version = ();

    fn version(&self) {}

    async fn load(&self) -> Result<Credentials, Error> {
        const ACTION: Action = Action::AssumeRole;

        let role = &self.role;
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let policies = role
            .policy_arns
            .iter()
            .map(|arn| types::PolicyDescriptorType::builder().arn(arn).build());
        let request = self
            .sts
            .assume_role()
            .role_arn(&role.role_arn)
            .role_session_name(
                given(&role.session_name).unwrap_or_else(|| DEFAULT_SESSION_NAME.to_owned()),
            )
            .set_external_id(given(&role.external_id))
            .set_duration_seconds(
                role.duration.and_then(|duration| duration.seconds.try_into().ok()),
            )
            .set_policy(given(&role.policy))
            .set_policy_arns((!role.policy_arns.is_empty()).then(|| policies.collect()));
        let reply = signer::send(ACTION, &self.clock, request.send()).await.map_err(|failure| {
            let error = failure.error;
            // If the external id is part of the role's ARN, redacting it there would reveal it.
            let is_in_arn = role.role_arn.contains(&role.external_id);
            let error = if is_in_arn { error } else { error.redact(&[&role.external_id]) };
            name_role(error, ACTION, &role.role_arn)
        })?;
        session(ACTION, reply.credentials)
    }
}

/// Who an identity is to AWS.
pub(crate) struct Caller {
    pub account: String,
    pub arn: String,
}

/// Asks who `signer` signs for.
pub(super) async fn caller(config: SdkConfig, signer: Signer) -> Result<Caller, Error> {
    let clock = config.time_source().unwrap_or_default();
    let request = client(&config, signer).get_caller_identity().send();
    let reply = signer::send(Action::GetCallerIdentity, &clock, request).await;
    let reply = reply.map_err(|failure| failure.error)?;
    Ok(Caller { account: reply.account.unwrap_or_default(), arn: reply.arn.unwrap_or_default() })
}

fn client(config: &SdkConfig, signer: Signer) -> Client {
    Client::from_conf(
        aws_sdk_sts::config::Builder::from(config).credentials_provider(signer).build(),
    )
}

/// Names the role in a refusal to assume it, since STS does not always.
fn name_role(error: Error, action: Action, role_arn: &str) -> Error {
    let refused = error.is(Reason::AssumeRoleDenied)
        && error.cloud().is_some_and(|said| said.action == action.name());
    if refused && error.metadata("resource").is_none() {
        return error
            .prefixed(&format!("cannot assume {role_arn}"))
            .with_metadata("resource", role_arn);
    }
    error
}

fn session(action: Action, issued: Option<types::Credentials>) -> Result<Credentials, Error> {
    let usable = issued.filter(|issued| !issued.access_key_id.is_empty()).and_then(|issued| {
        let expiry = SystemTime::try_from(issued.expiration).ok()?;
        let token = Some(issued.session_token);
        Some(Credentials::new(
            issued.access_key_id,
            issued.secret_access_key,
            token,
            Some(expiry),
            "sts",
        ))
    });
    usable.ok_or_else(|| {
        let said =
            CloudError { action: action.to_string(), http_status: 200, ..CloudError::default() };
        Error::new(Reason::UnreadableReply, "the reply from STS holds no credentials")
            .with_cloud(said)
    })
}
