//! One identity in one region. Every request reaches EC2 through a session.
//!
//! A session signs, paces, resends and classifies any request. It knows none of the calls that use it.

pub(super) mod account;
pub(super) mod clock;
pub mod config;
pub mod credentials;
mod defaults;
pub(super) mod metrics;
pub(super) mod reply;
pub(super) mod resends;
mod sdk_error;
mod whole_reply;

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_sdk_ec2::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{
    action::Action,
    pace::{Meter, Pacer, Poll, Priority},
};
use crate::{Error, Reason, classify};
use account::{AccountId, AccountPacer};
use credentials::{Caller, Connection, Identity};
use metrics::Metrics;
use resends::Resends;

/// A fault older than this is not given as the cause of a time-out.
const FAULT_EXPLAINS_TIMEOUT_FOR: Duration = Duration::from_secs(60);
/// A poll's listeners should hear of a failure soon, and the next poll is a retry anyway. So a poll
/// is resent only within this time, and never after a time-out.
const POLL_RESENDS_FOR: Duration = Duration::from_secs(5);

/// When a request's answer is due, and whether it is a background poll.
#[derive(Clone, Copy)]
pub(crate) struct Due {
    pub deadline: Instant,
    pub poll: Option<Poll>,
}

impl From<Instant> for Due {
    fn from(deadline: Instant) -> Self {
        Self { deadline, poll: None }
    }
}

pub(crate) struct Session {
    identity: Identity,
    connection: Connection,
    /// Each action's latest transient fault and its time, until the action next gets an answer.
    latest_faults: Mutex<HashMap<Action, (Error, Instant)>>,
    pub(super) account_pacer: Arc<AccountPacer>,
    pub(super) metrics: Metrics,
}

impl Session {
    pub(super) fn new(
        identity: Identity,
        connection: Connection,
        account_pacer: Arc<AccountPacer>,
        metrics: Metrics,
    ) -> Self {
        Self { identity, connection, latest_faults: Mutex::default(), account_pacer, metrics }
    }

    /// The role or access key id that signs.
    pub fn principal(&self) -> &str {
        self.identity.principal()
    }

    /// The account that the identity is in, if it is known yet.
    pub fn account(&self) -> Option<AccountId> {
        self.account_pacer.account()
    }

    /// Asks STS for the [`account`](Self::account) if it is unknown, and waits briefly for that.
    pub async fn find_account(&self, deadline: Instant) {
        self.account_pacer.identify(|| self.connection.account());
        self.account_pacer.until_identified(deadline).await;
    }

    pub(super) fn ssm(&self) -> aws_sdk_ssm::Client {
        self.connection.ssm()
    }

    /// Asks STS who signs.
    pub async fn caller(&self, deadline: Instant) -> Result<Caller, Error> {
        let timed_out = |_| Error::new(Reason::CloudTimeout, "STS did not answer");
        let answer = timeout_at(deadline, self.connection.caller()).await.map_err(timed_out)?;
        answer.map_err(|error| error.redact(&self.identity.secrets()))
    }

    /// The account's pacer. While the account is unknown, this is the region's first pacer.
    pub(super) fn pacer(&self) -> Arc<Pacer> {
        self.account_pacer.pacer()
    }

    /// As [`pacer`](Self::pacer), after a short wait for STS if the account has to be asked for.
    pub(super) async fn find_pacer(&self, deadline: Instant) -> Arc<Pacer> {
        if !self.account_pacer.is_alone_in_region() {
            self.find_account(deadline).await;
        }
        self.pacer()
    }

    /// Makes a call that is safe to repeat. It is paced, is resent after a transient fault, and
    /// returns by its deadline.
    pub(super) async fn call<T, E, F>(
        &self,
        action: Action,
        due: impl Into<Due>,
        request: impl Fn(&Client) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        self.call_in_group(Priority::default().group, action, due.into(), request).await
    }

    /// As [`call`](Self::call), but queued with the other calls of `group`.
    pub(super) async fn call_in_group<T, E, F>(
        &self,
        group: u64,
        action: Action,
        due: Due,
        request: impl Fn(&Client) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let mut resends = Resends::until(due.deadline);
        loop {
            let priority = Priority { group, resend: resends.has_failed(), caller: None };
            self.acquire(action, priority, due).await.map_err(|error| resends.cut_short(error))?;
            if due.poll.is_some() {
                resends.end_by(Instant::now() + POLL_RESENDS_FOR);
            }
            match timeout_at(due.deadline, self.send(action, &request)).await {
                Ok(Ok(output)) => return Ok(output),
                Ok(Err(error)) => resends.after(error).await?,
                Err(_) => return Err(resends.cut_short(self.unanswered(action))),
            }
        }
    }

    /// Waits for the action's rate limit to allow one request.
    pub(super) async fn acquire(
        &self,
        action: Action,
        priority: Priority,
        due: Due,
    ) -> Result<(), Error> {
        let began = Instant::now();
        if began >= due.deadline {
            return Err(self.out_of_time(action));
        }
        self.take_token(action.into(), priority, due).await?;
        self.metrics.queued(action, began.elapsed());
        Ok(())
    }

    /// Waits for a token from one of the account's buckets.
    pub(super) async fn take_token(
        &self,
        meter: Meter,
        priority: Priority,
        due: Due,
    ) -> Result<(), Error> {
        let pacer = self.find_pacer(due.deadline).await;
        match due.poll {
            Some(poll) => pacer.acquire_for_poll(meter, poll, due.deadline).await,
            None => pacer.acquire(meter, priority, due.deadline).await,
        }
    }

    /// Sends one request. Its error has `outcome_unknown` unless EC2 cannot have acted on it.
    pub(super) async fn send<T, E, F>(
        &self,
        action: Action,
        request: impl FnOnce(&Client) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let sent = Instant::now();
        // The SDK's futures are large. Boxed, they cost nothing while a call waits for its permit.
        let failure = match Box::pin(self.connection.send(action, request)).await {
            Ok(output) => {
                self.metrics.sent(action, sent.elapsed(), None);
                self.pacer().accepted(action);
                self.latest_faults.lock().remove(&action);
                return Ok(output);
            }
            Err(failure) => failure,
        };

        let error = failure.error.redact(&self.identity.secrets());
        // With no credentials to sign it, the request never left, and the error is STS's.
        if !failure.was_unsigned {
            self.metrics.sent(action, sent.elapsed(), Some(&error));
            if error.is(Reason::Throttled) {
                self.pacer().throttled(action, sent);
            }
        }
        // A launch's error may quote its user data, so it is not kept for other callers to see.
        if classify::worth_resending(&error) && action != Action::RunInstances {
            self.latest_faults.lock().insert(action, (error.clone(), Instant::now()));
        } else {
            self.latest_faults.lock().remove(&action);
        }
        Err(error.with_outcome_unknown(action.changes_anything() && failure.may_have_acted))
    }

    /// The error for a request that is still under way at its deadline.
    pub fn unanswered(&self, action: Action) -> Error {
        self.out_of_time(action).with_outcome_unknown(action.changes_anything())
    }

    /// The error for a missed deadline. The action's latest fault is preferred, since it says more
    /// than "timed out".
    fn out_of_time(&self, action: Action) -> Error {
        match self.latest_faults.lock().get(&action) {
            Some((fault, at)) if at.elapsed() < FAULT_EXPLAINS_TIMEOUT_FOR => fault.clone(),
            _ => {
                let message = format!("EC2 did not answer {action} before the call's deadline");
                Error::new(Reason::DeadlineExceeded, message)
            }
        }
    }
}
