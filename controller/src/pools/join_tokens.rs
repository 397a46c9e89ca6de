//! The bootstrap tokens with which pools' VMs join the cluster.
//!
//! A pool's reconcile makes a token when its machines need one, and their reconciles put it into
//! their user data. The controller may not read Secrets in kube-system, so it knows a token only in
//! memory, and makes another after a restart. The pool's status has the ids, by which it deletes them.

mod token;

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DeleteParams, PostParams},
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;
use vmdriver::{
    ControllerReason::{JoinTokenPlaceholder, JoinTokenUnavailable, JoinTokensNotAllowed},
    Error,
    status::MachineStatus,
};

use super::api::{
    IssuedToken, JOIN_TOKEN_PLACEHOLDER, JoinToken, Machine, MachinePool, MachineTerm,
};
use crate::runtime::{
    api_server::{ApiServer, Key, brief, is_deleting, unless_gone},
    cache::Cache,
    clock::between,
    queue::Queue,
};
use token::{NAMESPACE, Token, has_placeholder, secret_name};

const RETRY: Duration = Duration::from_secs(10);
/// Only a controller that keeps restarting makes so many tokens. The oldest then end early.
const MAX_TOKENS: usize = 32;

pub struct JoinTokens {
    pub server: ApiServer,
    /// Whether the controller has `--join-tokens`.
    pub is_allowed: bool,
    pub machines: Cache<Machine>,
    pub machine_queue: Queue,
    pub pool_queue: Queue,
    /// By the pool's uid.
    pub entries: Mutex<HashMap<Option<String>, Entry>>,
}

#[derive(Clone, Default)]
pub struct Entry {
    latest: Latest,
    /// Whether a machine waits for a token.
    is_awaited: bool,
    /// Why the last token could not be made, and when to try again.
    failure: Option<(Error, Instant)>,
}

/// The token that was last made for a pool.
#[derive(Clone, Default)]
enum Latest {
    #[default]
    None,
    /// Its create is under way or has failed, so the API server may or may not have it.
    Unconfirmed(Token),
    Stored(Token),
}

/// What to launch a machine with.
pub enum UserData {
    /// Its pool has no tokens.
    AsWritten,
    WithToken(Vec<u8>),
    /// Its pool is about to make a token, and then wakes the machine.
    NotYet,
}

impl JoinTokens {
    /// Puts the token of a machine's `pool` into its user data.
    pub fn fill_in(&self, pool: Option<&MachinePool>, user_data: &[u8]) -> Result<UserData, Error> {
        let mismatch = |message: String| {
            Err(JoinTokenPlaceholder.error(message).with_field("spec.userDataSecretRef"))
        };
        let pool = pool.filter(|pool| pool.spec.join_token.is_some());
        let pool = match (pool, has_placeholder(user_data)) {
            (None, false) => return Ok(UserData::AsWritten),
            (None, true) => {
                return mismatch(format!(
                    "the user data has {JOIN_TOKEN_PLACEHOLDER}, but the machine is in no pool with a joinToken"
                ));
            }
            (Some(_), false) => {
                return mismatch(format!(
                    "the pool has a joinToken, but the user data has no {JOIN_TOKEN_PLACEHOLDER} in plain text"
                ));
            }
            (Some(pool), true) => pool,
        };
        if let Some(token) = self.current(pool) {
            return Ok(UserData::WithToken(token.fill_in(user_data)));
        }
        if self.is_allowed {
            self.edit(pool, |entry| entry.is_awaited = true);
            self.pool_queue.add(Key::of(pool));
        }
        self.failure(pool).map_or(Ok(UserData::NotYet), Err)
    }

    /// Why the pool's machines get no token, if it asks for them.
    pub fn failure(&self, pool: &MachinePool) -> Option<Error> {
        pool.spec.join_token.as_ref()?;
        if !self.is_allowed {
            let message = "the pool has a joinToken, but the controller runs without --join-tokens";
            return Some(JoinTokensNotAllowed.error(message));
        }
        self.entry(pool).failure.map(|(error, _)| error)
    }

    /// Deletes the pool's expired tokens, and makes a new one if a machine needs it, or if the pool
    /// `is_growing`. Returns when to do this again.
    pub async fn update(
        &self,
        pool: &mut MachinePool,
        is_growing: bool,
    ) -> kube::Result<Option<Duration>> {
        self.delete_expired(pool).await?;
        let entry = self.entry(pool);
        let is_needed = is_growing || entry.is_awaited || entry.failure.is_some();
        let mut retry_in = None;
        if let Some(settings) = pool.spec.join_token.clone()
            && is_needed
            && self.is_allowed
            && !is_deleting(&*pool)
            && self.current(pool).is_none()
        {
            if entry.failure.is_none_or(|(_, retry_at)| retry_at <= Instant::now()) {
                self.make(pool, &settings).await?;
            }
            retry_in = self.entry(pool).failure.map(|(_, retry_at)| retry_at - Instant::now());
        }
        let now = self.server.clock.now();
        let expiries = issued(pool).iter().map(|token| between(now, token.expires_at));
        Ok(expiries.chain(retry_in).min())
    }

    /// Deletes all the tokens of a pool that is about to go.
    pub async fn delete_all(&self, pool: &MachinePool) -> kube::Result<()> {
        let now = self.server.clock.now();
        for token in issued(pool) {
            let deleted = self.delete(token).await;
            if token.expires_at > now {
                deleted?;
            }
        }
        Ok(())
    }

    /// The pool's next machine then gets a new token.
    pub fn forget(&self, pool: &MachinePool) {
        self.entries.lock().remove(&pool.uid());
    }

    pub fn keep_only(&self, pools: &[Arc<MachinePool>]) {
        self.entries.lock().retain(|uid, _| pools.iter().any(|pool| pool.metadata.uid == *uid));
    }

    /// Wakes the machines of the pool that may be waiting for a token.
    pub fn wake_machines(&self, pool: &MachinePool) {
        let mut machines = self.machines.find(&MachineTerm::Pool(Key::of(pool)));
        machines.retain(|machine| !machine.core().is_some_and(MachineStatus::is_ready));
        self.machine_queue.add_all(machines);
    }

    fn current(&self, pool: &MachinePool) -> Option<Token> {
        match self.entry(pool).latest {
            Latest::Stored(token) if token.suits(pool, self.server.clock.now()) => Some(token),
            _ => None,
        }
    }

    async fn make(&self, pool: &mut MachinePool, settings: &JoinToken) -> kube::Result<()> {
        let now = self.server.clock.now();
        let token = match self.entry(pool).latest {
            // A create whose answer was lost is repeated with the same token.
            Latest::Unconfirmed(token) if token.suits(pool, now) => Ok(token),
            _ => Token::generate(pool, settings, now),
        };
        let outcome = match token {
            Ok(token) => {
                self.edit(pool, |entry| entry.latest = Latest::Unconfirmed(token.clone()));
                // The id is on record before the token exists, so that a crash leaves none behind.
                let mut tokens = issued(pool).to_vec();
                if !tokens.contains(&token.issued) {
                    tokens.push(token.issued.clone());
                    self.record(pool, tokens).await?;
                }
                self.store(pool, &token).await.map(|()| token)
            }
            Err(error) => Err(format!("there are no random numbers: {error}")),
        };
        self.edit(pool, |entry| {
            entry.is_awaited = false;
            match outcome {
                Ok(token) => (entry.latest, entry.failure) = (Latest::Stored(token), None),
                Err(problem) => {
                    let message = format!("no join token can be made: {problem}");
                    let error = JoinTokenUnavailable.error(message);
                    entry.failure = Some((error, Instant::now() + RETRY));
                }
            }
        });
        self.wake_machines(pool);
        // The pool's status shows the failure, or its end.
        self.pool_queue.add(Key::of(&*pool));
        Ok(())
    }

    async fn store(&self, pool: &MachinePool, token: &Token) -> Result<(), String> {
        let api = self.server.api::<Secret>(NAMESPACE);
        match api.create(&PostParams::default(), &token.to_secret(pool)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            outcome => outcome.map(drop).map_err(|error| brief(&error)),
        }
    }

    async fn delete_expired(&self, pool: &mut MachinePool) -> kube::Result<()> {
        let now = self.server.clock.now();
        let (mut valid, mut ended): (Vec<_>, Vec<_>) =
            issued(pool).iter().cloned().partition(|token| token.expires_at > now);
        ended.extend(valid.drain(..valid.len().saturating_sub(MAX_TOKENS)));
        if ended.is_empty() {
            return Ok(());
        }
        for token in &ended {
            // The API server refuses an expired token, so its Secret is only litter.
            if let Err(error) = self.delete(token).await {
                warn!(id = token.id, "cannot delete a join token: {}", brief(&error));
            }
        }
        self.record(pool, valid).await
    }

    async fn delete(&self, token: &IssuedToken) -> kube::Result<()> {
        if !self.is_allowed {
            return Ok(());
        }
        let api = self.server.api::<Secret>(NAMESPACE);
        unless_gone(api.delete(&secret_name(token), &DeleteParams::default()).await)
    }

    async fn record(&self, pool: &mut MachinePool, tokens: Vec<IssuedToken>) -> kube::Result<()> {
        let mut status = pool.status.clone().unwrap_or_default();
        status.join_tokens = tokens;
        *pool = self.server.patch_status(&*pool, &status).await?;
        Ok(())
    }

    fn entry(&self, pool: &MachinePool) -> Entry {
        self.entries.lock().get(&pool.uid()).cloned().unwrap_or_default()
    }

    fn edit(&self, pool: &MachinePool, change: impl FnOnce(&mut Entry)) {
        change(self.entries.lock().entry(pool.uid()).or_default());
    }
}

fn issued(pool: &MachinePool) -> &[IssuedToken] {
    pool.status.as_ref().map_or(&[], |status| &status.join_tokens)
}
