//! One bootstrap token, and the Secret that makes it valid.

use std::{sync::LazyLock, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::ObjectMeta};
use regex::bytes::{NoExpand, Regex};

use crate::{
    pools::api::{IssuedToken, JOIN_TOKEN_PLACEHOLDER, JoinToken, MachinePool, POOL_LABEL},
    runtime::clock::{after, in_whole_seconds},
};

/// The only namespace in which the API server looks for bootstrap tokens.
pub const NAMESPACE: &str = "kube-system";
/// A token is handed out for at least this long. Only VMs with the same user data launch together.
const SHARED_FOR: Duration = Duration::from_mins(15);
/// The time from handing a token out to the launch, which may wait for EC2's rate limit.
const TIME_TO_LAUNCH: Duration = Duration::from_mins(10);
const ALPHABET: &[u8; 36] = b"abcdefghijklmnopqrstuvwxyz0123456789";

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(JOIN_TOKEN_PLACEHOLDER).expect("it is plain text"));

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Token {
    pub issued: IssuedToken,
    secret: String,
    settings: JoinToken,
}

impl Token {
    pub fn generate(
        pool: &MachinePool,
        settings: &JoinToken,
        now: Timestamp,
    ) -> Result<Self, getrandom::Error> {
        // A long time limit also lengthens the sharing, so that only a few tokens are ever valid at once.
        let startup_timeout = pool.spec.template.spec.node_startup_timeout();
        let lifetime = SHARED_FOR.max(startup_timeout) + time_to_join(pool);
        let expires_at = in_whole_seconds(after(now, lifetime));
        Ok(Self {
            issued: IssuedToken { id: random_text(6)?, expires_at },
            secret: random_text(16)?,
            settings: settings.clone(),
        })
    }

    /// Whether a machine of the pool that gets it now can still join with it.
    pub fn suits(&self, pool: &MachinePool, now: Timestamp) -> bool {
        pool.spec.join_token.as_ref() == Some(&self.settings)
            && after(now, time_to_join(pool)) <= self.issued.expires_at
    }

    /// The user data with this token at each placeholder.
    pub fn fill_in(&self, user_data: &[u8]) -> Vec<u8> {
        let token = format!("{}.{}", self.issued.id, self.secret);
        PLACEHOLDER.replace_all(user_data, NoExpand(token.as_bytes())).into_owned()
    }

    pub fn to_secret(&self, pool: &MachinePool) -> Secret {
        let description = format!(
            "For the MachinePool {}/{}",
            pool.namespace().unwrap_or_default(),
            pool.name_any()
        );
        let data = [
            ("description", description),
            ("token-id", self.issued.id.clone()),
            ("token-secret", self.secret.clone()),
            ("expiration", self.issued.expires_at.to_string()),
            ("auth-extra-groups", self.settings.group.clone()),
            ("usage-bootstrap-authentication", "true".to_owned()),
            // kubeadm trusts the cluster's address and certificate only if they are signed with its token.
            ("usage-bootstrap-signing", "true".to_owned()),
        ];
        Secret {
            metadata: ObjectMeta {
                name: Some(secret_name(&self.issued)),
                labels: Some([(POOL_LABEL.to_owned(), pool.name_any())].into()),
                ..ObjectMeta::default()
            },
            type_: Some("bootstrap.kubernetes.io/token".to_owned()),
            data: Some(data.map(|(key, value)| (key.to_owned(), ByteString(value.into()))).into()),
            ..Secret::default()
        }
    }
}

pub fn secret_name(token: &IssuedToken) -> String {
    format!("bootstrap-token-{}", token.id)
}

pub fn has_placeholder(user_data: &[u8]) -> bool {
    PLACEHOLDER.is_match(user_data)
}

fn time_to_join(pool: &MachinePool) -> Duration {
    TIME_TO_LAUNCH + pool.spec.template.spec.node_startup_timeout()
}

/// Each character takes 64 random bits, so the remainder favours none measurably.
fn random_text(length: usize) -> Result<String, getrandom::Error> {
    let character = |bits: u64| char::from(ALPHABET[(bits % ALPHABET.len() as u64) as usize]);
    (0..length).map(|_| getrandom::u64().map(character)).collect()
}
