//! One identity in one region: the way by which every request reaches EC2.
//!
//! A session signs, paces, resends and classifies any request. It knows none of the calls that use it.

pub(super) mod account;
pub(super) mod clock;
pub mod config;
pub mod credentials;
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
    pace::{Meter, Pacer, Poll, Ticket},
};
use crate::{Error, Reason, classify};
use account::{AccountId, Allowance};
use credentials::{Caller, Connection, Identity};
use metrics::Metrics;
use resends::Resends;

/// A fault older than this is not given as the cause of a time-out.
const FAULT_EXPLAINS_TIMEOUT_FOR: Duration = Duration::from_secs(60);
/// A poll's failure is news for its listeners, and the next poll is a retry anyway. So a poll is
/// resent after a quick failure only, and never after a time-out.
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
    /// Each action's latest passing fault and its time, until the action next gets an answer.
    latest_faults: Mutex<HashMap<Action, (Error, Instant)>>,
    pub(super) allowance: Arc<Allowance>,
    pub(super) metrics: Metrics,
}

impl Session {
    pub(super) fn new(
        identity: Identity,
        connection: Connection,
        allowance: Arc<Allowance>,
        metrics: Metrics,
    ) -> Self {
        Self { identity, connection, latest_faults: Mutex::default(), allowance, metrics }
    }

    /// The role or access key id that signs.
    pub fn principal(&self) -> &str {
        self.identity.principal()
    }

    /// The account that the identity is in, if that has come to light.
    pub fn account(&self) -> Option<AccountId> {
        self.allowance.account()
    }

    /// Asks STS for the [`account`](Self::account) if it is unknown, and waits briefly for that.
    pub async fn find_account(&self, deadline: Instant) {
        self.allowance.identify(|| self.connection.account());
        self.allowance.until_identified(deadline).await;
    }

    pub(super) fn ssm(&self) -> aws_sdk_ssm::Client {
        self.connection.ssm()
    }

    /// Asks STS who signs.
    pub async fn caller(&self, deadline: Instant) -> Result<Caller, Error> {
        let silence = |_| Error::new(Reason::CloudTimeout, "STS did not answer");
        let answer = timeout_at(deadline, self.connection.caller()).await.map_err(silence)?;
        answer.map_err(|error| error.redact(&self.identity.secrets()))
    }

    /// The pacer of the account, as far as that is known.
    pub(super) fn pacer(&self) -> Arc<Pacer> {
        self.allowance.pacer()
    }

    /// As [`pacer`](Self::pacer), after a short wait for STS if the account has to be asked for.
    pub(super) async fn find_pacer(&self, deadline: Instant) -> Arc<Pacer> {
        if !self.allowance.is_alone_in_region() {
            self.find_account(deadline).await;
        }
        self.pacer()
    }

    /// Makes a call that is safe to repeat: paced, resent after a passing fault, and answered when
    /// it is due.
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
        self.call_in(Ticket::default().pool, action, due.into(), request).await
    }

    /// As [`call`](Self::call), taking its turns with the other calls of `pool`.
    pub(super) async fn call_in<T, E, F>(
        &self,
        pool: u64,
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
            let ticket = Ticket { pool, resend: resends.has_failed(), caller: None };
            self.turn(action, ticket, due).await.map_err(|no_turn| resends.cut_short(no_turn))?;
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
    pub(super) async fn turn(&self, action: Action, ticket: Ticket, due: Due) -> Result<(), Error> {
        let began = Instant::now();
        if began >= due.deadline {
            return Err(self.out_of_time(action));
        }
        self.take_token(action.into(), ticket, due).await?;
        self.metrics.queued(action, began.elapsed());
        Ok(())
    }

    /// Waits for a token from one of the account's buckets.
    pub(super) async fn take_token(
        &self,
        meter: Meter,
        ticket: Ticket,
        due: Due,
    ) -> Result<(), Error> {
        let pacer = self.find_pacer(due.deadline).await;
        match due.poll {
            Some(poll) => pacer.poll_turn(meter, poll, due.deadline).await,
            None => pacer.turn(meter, ticket, due.deadline).await,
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
        // The SDK's futures are large. Boxed, they cost nothing while a call waits for its turn.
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
        // A launch's error may quote its user data, and so is for its own caller alone.
        match classify::worth_resending(&error) && action != Action::RunInstances {
            true => self.latest_faults.lock().insert(action, (error.clone(), Instant::now())),
            false => self.latest_faults.lock().remove(&action),
        };
        Err(error.with_outcome_unknown(action.changes_anything() && failure.may_have_acted))
    }

    /// The error for a request that is still under way at its deadline.
    pub fn unanswered(&self, action: Action) -> Error {
        self.out_of_time(action).with_outcome_unknown(action.changes_anything())
    }

    /// Why time ran out: the action's latest fault if it had one, as that says more than a time-out.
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
