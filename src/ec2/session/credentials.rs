//! Who a call acts as, and the EC2 client that signs for it.

pub(super) mod cache;
mod check;
pub(super) mod own;
mod signer;
mod sts;

use std::sync::Arc;

use aws_config::{Region, SdkConfig, identity::IdentityCache, retry::RetryConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_sdk_ec2::{
    config::StalledStreamProtectionConfig,
    error::{ProvideErrorMetadata, SdkError},
};

use super::{clock::Clocks, defaults, whole_reply::WholeReply};
use crate::{
    Error,
    ec2::action::Action,
    v1::{self, credentials::Source},
};
use cache::Cache;
pub use signer::Failure;
use signer::Signer;
pub(crate) use sts::Caller;

/// Who a call acts as: its credentials, checked and trimmed. Equal only if all their parts are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity(Arc<Parts>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Parts {
    source: Option<Source>,
    roles: Vec<v1::AssumeRole>,
}

/// An EC2 client for one identity and region.
#[derive(Debug)]
pub struct Connection {
    client: aws_sdk_ec2::Client,
    signer: Signer,
    /// The settings that its clients share, with no credentials.
    config: SdkConfig,
}

impl Identity {
    /// `None` is the driver's own identity.
    pub fn new(credentials: Option<v1::Credentials>) -> Result<Self, Error> {
        let v1::Credentials { source, assume_roles } =
            check::checked(credentials.unwrap_or_default())?;
        Ok(Self(Arc::new(Parts { source, roles: assume_roles })))
    }

    /// The last role's ARN, else the access key id, else an empty string. It is never a secret.
    pub fn principal(&self) -> &str {
        match (self.0.roles.last(), &self.0.source) {
            (Some(role), _) => &role.role_arn,
            (None, Some(Source::WebIdentity(web))) => &web.role_arn,
            (None, Some(Source::AccessKey(key))) => &key.id,
            (None, None) => "",
        }
    }

    /// The secrets to redact from errors. External ids are sent only to STS, so `sts` redacts them.
    pub fn secrets(&self) -> Vec<&str> {
        let secrets = match &self.0.source {
            Some(Source::AccessKey(key)) => vec![&key.secret, &key.session_token],
            Some(Source::WebIdentity(web)) => vec![&web.token],
            None => Vec::new(),
        };
        secrets.into_iter().filter(|s| !s.is_empty()).map(String::as_str).collect()
    }

    /// A client that signs as this identity. It makes no retries of its own.
    ///
    /// Nothing is loaded or sent until its first call.
    pub fn connect(&self, base: &SdkConfig, region: &str) -> Connection {
        self.connect_with(base, region, None)
    }

    /// As [`connect`](Self::connect), with `clocks` to read the date of EC2's replies.
    pub(in crate::ec2) fn connect_with(
        &self,
        base: &SdkConfig,
        region: &str,
        clocks: Option<Clocks>,
    ) -> Connection {
        let mut shared = base
            .to_builder()
            .region(Region::new(region.to_owned()))
            .behavior_version(defaults::behavior_version())
            .retry_config(RetryConfig::disabled())
            .timeout_config(defaults::timeouts())
            // The time-out covers a stalled body too.
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            // The SDK's cache serves expired sessions, and keeps those that EC2 has refused.
            .identity_cache(IdentityCache::no_cache())
            // A clock that is too far off for AWS to accept a signature also breaks TLS and the
            // expiry of sessions, so it is reported rather than worked round.
            .disable_clock_skew_correction(true);
        shared.set_credentials_provider(None);
        let shared = shared.build();
        let clock = shared.time_source().unwrap_or_default();

        let source = match &self.0.source {
            None => base.credentials_provider(),
            Some(Source::AccessKey(key)) => {
                let token = Some(key.session_token.clone()).filter(|token| !token.is_empty());
                let key = Credentials::new(&key.id, &key.secret, token, None, "request");
                Some(SharedCredentialsProvider::new(key))
            }
            Some(Source::WebIdentity(web)) => {
                let exchange = sts::Exchange::new(&shared, web.clone());
                Some(SharedCredentialsProvider::new(Cache::new(exchange, clock.clone())))
            }
        };
        let signer = self.0.roles.iter().fold(Signer(source), |signer, role| {
            let assume = sts::Assume::new(&shared, signer, role.clone());
            Signer(Some(SharedCredentialsProvider::new(Cache::new(assume, clock.clone()))))
        });

        let mut ec2 = aws_sdk_ec2::config::Builder::from(&shared)
            .credentials_provider(signer.clone())
            .interceptor(WholeReply);
        if let Some(clocks) = clocks {
            ec2 = ec2.interceptor(clocks);
        }
        Connection { client: aws_sdk_ec2::Client::from_conf(ec2.build()), signer, config: shared }
    }
}

impl Connection {
    /// Sends one request. If its credentials were rejected or had expired, the next gets new ones.
    pub async fn send<T, E, F>(
        &self,
        action: Action,
        request: impl FnOnce(&aws_sdk_ec2::Client) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let clock = self.config.time_source().unwrap_or_default();
        signer::send(action, &clock, request(&self.client)).await
    }

    /// A client for Systems Manager that signs as the same identity.
    pub(in crate::ec2) fn ssm(&self) -> aws_sdk_ssm::Client {
        let config = aws_sdk_ssm::config::Builder::from(&self.config);
        aws_sdk_ssm::Client::from_conf(config.credentials_provider(self.signer.clone()).build())
    }

    /// Asks STS who the identity is.
    pub(in crate::ec2) fn caller(
        &self,
    ) -> impl Future<Output = Result<Caller, Error>> + Send + use<> {
        Box::pin(sts::caller(self.config.clone(), self.signer.clone()))
    }

    /// Asks STS for the identity's account. Pacing can do without it, so a failure is only logged.
    pub(in crate::ec2) fn account(&self) -> impl Future<Output = Option<String>> + Send + use<> {
        let caller = self.caller();
        async move {
            let log = |error: &Error| {
                tracing::info!(reason = error.reason(), "STS did not name an identity's account");
            };
            caller.await.inspect_err(log).ok().map(|caller| caller.account)
        }
    }
}
