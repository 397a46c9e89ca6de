//! Ends a pool's back-off when someone may have fixed what its new machines fail on.

use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    pools::api::{Backoff, MachinePool, RETRY_ANNOTATION},
    runtime::{api_server::Key, clock::in_whole_seconds, digest::digest},
    vm::secrets::Secrets,
};

/// The fields of the pool's status that have these names.
pub struct RetryState {
    pub backoff: Option<Backoff>,
    pub retried_at: Option<Timestamp>,
    pub user_data_digest: Option<String>,
}

impl RetryState {
    pub fn of(pool: &MachinePool, secrets: &Secrets, now: Timestamp) -> Self {
        let stored = pool.status.clone().unwrap_or_default();
        let user_data_digest = user_data_digest(pool, secrets).or(stored.user_data_digest.clone());
        let has_new_user_data =
            stored.user_data_digest.is_some() && stored.user_data_digest != user_data_digest;
        if has_new_user_data || pool.annotations().contains_key(RETRY_ANNOTATION) {
            Self { backoff: None, retried_at: Some(in_whole_seconds(now)), user_data_digest }
        } else {
            Self { backoff: stored.backoff, retried_at: stored.retried_at, user_data_digest }
        }
    }
}

/// The pool's uid salts the digest, since it goes into the status.
fn user_data_digest(pool: &MachinePool, secrets: &Secrets) -> Option<String> {
    let secret = pool.spec.template.spec.user_data_secret_ref.as_ref()?;
    let user_data = secrets.user_data(&Key::beside(pool, &secret.name), &secret.key).ok()?;
    Some(digest(&[pool.uid()?.as_bytes(), &user_data]))
}
