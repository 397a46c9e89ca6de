//! Tells the cache which credentials AWS has refused, so that the next request gets new ones.

use std::{cell::RefCell, time::Duration};

use aws_credential_types::provider::{
    ProvideCredentials, SharedCredentialsProvider, error::CredentialsError, future,
};
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_async::time::SharedTimeSource;

use super::cache::Lease;
use crate::{Error, Reason, ec2::action::Action, ec2::session::sdk_error};

/// A policy can revoke sessions by their age, so a session this old is renewed if it is denied.
const RENEW_WHEN_DENIED_AFTER: Duration = Duration::from_secs(60);

tokio::task_local! {
    /// The credentials that signed the request under way. A refusal can arrive after they have been
    /// renewed, so "the latest" would be the wrong ones to invalidate.
    static SIGNED_WITH: RefCell<Option<Lease>>;
}

/// Hands a provider's credentials to the SDK, and notes them for [`send`].
#[derive(Clone, Debug)]
pub(super) struct Signer(pub Option<SharedCredentialsProvider>);

/// A request that failed.
#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    /// Whether AWS may have carried it out all the same.
    pub may_have_acted: bool,
    /// The request was never sent, because there were no credentials to sign it with.
    pub was_unsigned: bool,
}

/// Awaits the request of a client that has a [`Signer`], and classifies its failure.
pub(super) async fn send<T, E>(
    action: Action,
    clock: &SharedTimeSource,
    request: impl Future<Output = Result<T, SdkError<E>>>,
) -> Result<T, Failure>
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    // Boxed, since the SDK's futures are large and each wrapper would hold another copy.
    let request = Box::pin(request);
    let signed = async { (request.await, SIGNED_WITH.with(RefCell::take)) };
    let (result, lease) = SIGNED_WITH.scope(RefCell::default(), signed).await;
    result.map_err(|raw| {
        let mut error = sdk_error::sdk_error_at(action.name(), &raw, clock.now());
        if let (SdkError::ServiceError(_), Some(lease)) = (&raw, lease) {
            error = invalidate_if_refused(&lease, error);
        }
        Failure {
            may_have_acted: sdk_error::may_have_acted(&raw, &error),
            was_unsigned: sdk_error::was_unsigned(&raw),
            error,
        }
    })
}

fn invalidate_if_refused(lease: &Lease, error: Error) -> Error {
    match error.kind() {
        Some(Reason::CredentialsExpired) if lease.is_session() => {
            lease.invalidate();
            return error.with_credentials_refreshed();
        }
        Some(Reason::CredentialsExpired | Reason::AuthFailure) => lease.invalidate(),
        Some(Reason::AccessDenied | Reason::AssumeRoleDenied)
            if lease.age() >= RENEW_WHEN_DENIED_AFTER =>
        {
            lease.invalidate();
        }
        _ => {}
    }
    error
}

impl ProvideCredentials for Signer {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let provider = self.0.as_ref().ok_or_else(CredentialsError::not_loaded_no_source)?;
            let credentials = provider.provide_credentials().await?;
            // This fails only for a request that is awaited outside `send`, which needs no lease.
            let _ = SIGNED_WITH.try_with(|lease| lease.replace(Lease::of(&credentials)));
            Ok(credentials)
        })
    }
}
