//! Terminations, in batches.
//!
//! EC2 fails a whole request if one instance is protected, unknown or denied by a policy. So a
//! refused batch is split until each error is traced to the instance that caused it.

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc};

use aws_sdk_ec2::operation::RequestId;
use futures::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Ec2,
    batch::{self, Batched},
};
use crate::{
    Error, Reason,
    ec2::{
        action::Action,
        digest::digest,
        instance::{state, unreadable},
        pace::{Meter, Priority},
        session::resends::Resends,
    },
    v1::VmState,
};

const ACTION: Action = Action::TerminateInstances;
/// Two groups in the rate limiter's queue, so that retries of refused instances wait behind other
/// deletes.
const BATCHES: u64 = 0;
const ALONE: u64 = 1;
const MAX_REFUSED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// The instance's new state, and AWS's id for the request that ended it.
type Ended = (VmState, Option<String>);
type Answers<'a> = HashMap<&'a str, Result<Ended, Error>>;

/// The instances whose last termination was refused. Their callers keep retrying, and each retry
/// would fail the batch that it joined, so they are sent alone.
pub(super) struct Refused(Mutex<LruCache<String, ()>>);

impl Default for Refused {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_REFUSED)))
    }
}

impl Ec2 {
    /// Terminates an instance that a look-up has shown, and returns the state that it is now in.
    pub async fn terminate(
        self: &Arc<Self>,
        id: &str,
        deadline: Instant,
    ) -> Result<VmState, Error> {
        let priority = Priority { caller: Some(digest(id)), ..Priority::default() };
        self.session.take_token(Meter::TerminatedInstances, priority, deadline.into()).await?;
        let mut resends = Resends::until(deadline);
        loop {
            match self.terminate_once(id, deadline).await {
                Ok((state, request_id)) => {
                    tracing::Span::current().record("aws_request_id", request_id);
                    return Ok(state);
                }
                // A look-up has shown the instance, so "not found" is lag and does not mean "gone".
                Err(error) => resends.after_if(error.is(Reason::VmNotVisible), error).await?,
            }
        }
    }

    async fn terminate_once(self: &Arc<Self>, id: &str, deadline: Instant) -> Result<Ended, Error> {
        let was_refused = self.refused.0.lock().contains(id);
        let answer = if was_refused {
            self.session.pacer().set_failing(ACTION, ALONE, true);
            send(self, ALONE, &[id], deadline).await.and_then(|mut all| take_answer(&mut all, id))
        } else {
            batch::ask::<Terminate>(self, id.to_owned(), deadline).await
        };
        match &answer {
            // The cause, such as a missing permission, has probably been fixed for all of them.
            Ok(_) if was_refused => self.refused.0.lock().clear(),
            Err(error) if !error.is_retryable() && may_be_about_one_instance(error) => {
                self.refused.0.lock().put(id.to_owned(), ());
            }
            _ => {}
        }
        answer
    }
}

pub(super) struct Terminate;

impl Batched for Terminate {
    type Key = String;
    type Answer = Ended;
    const ACTION: Action = ACTION;
    const MAX_KEYS: usize = 1000;

    fn queue(ec2: &Ec2) -> &batch::Queue<Self> {
        &ec2.terminations
    }

    /// Sends the batch. If it fails because of some of its ids, splits it to find them.
    async fn run(ec2: &Ec2, ids: &[String], deadline: Instant) -> Vec<Result<Self::Answer, Error>> {
        let mut answers = Answers::new();
        let mut parts: Vec<Vec<&str>> = vec![ids.iter().map(String::as_str).collect()];
        // A request that is refused because of a protected instance still terminates those in other
        // zones. So after a split, a transient fault no longer proves that an instance is running.
        let mut was_split = false;
        let mut unanswered = false;
        while !parts.is_empty() {
            let sends: Vec<_> = parts.iter().map(|it| send(ec2, BATCHES, it, deadline)).collect();
            let results = join_all(sends).await;
            for (part, result) in std::mem::take(&mut parts).into_iter().zip(results) {
                let error = match result {
                    Ok(ended) => {
                        answers.extend(ended);
                        continue;
                    }
                    Err(error) => error,
                };
                unanswered |= error.outcome_unknown();
                let (failed, again) = split(part, &error);
                let unknown = unanswered || (was_split && error.is_retryable());
                let error = error.with_outcome_unknown(unknown);
                answers.extend(failed.into_iter().map(|id| (id, Err(error.clone()))));
                parts.extend(again);
            }
            was_split = true;
        }
        ids.iter().map(|id| take_answer(&mut answers, id)).collect()
    }
}

/// Divides a failed request's `ids` into those that `error` is about, and groups to send again.
///
/// EC2's message usually names the instance at fault. If it names none or all, the ids are halved.
fn split<'a>(mut ids: Vec<&'a str>, error: &Error) -> (Vec<&'a str>, Vec<Vec<&'a str>>) {
    if ids.len() == 1 || !may_be_about_one_instance(error) {
        return (ids, Vec::new());
    }
    let said = error.cloud().map_or("", |cloud| &cloud.message);
    let words: Vec<_> = said.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').collect();
    let (named, others): (Vec<_>, Vec<_>) = ids.iter().partition(|id| words.contains(id));
    match (named.len(), others.len()) {
        (1, _) => (named, vec![others]),
        (0, _) | (_, 0) => {
            let half = ids.split_off(ids.len() / 2);
            (Vec::new(), vec![ids, half])
        }
        _ => (Vec::new(), vec![named, others]),
    }
}

async fn send<'a>(
    ec2: &Ec2,
    group: u64,
    ids: &[&'a str],
    deadline: Instant,
) -> Result<Answers<'a>, Error> {
    let request = |client: &aws_sdk_ec2::Client| {
        let ids = ids.iter().map(|&id| id.to_owned()).collect();
        client.terminate_instances().set_instance_ids(Some(ids)).send()
    };
    let output = ec2.session.call_in_group(group, ACTION, deadline.into(), request).await?;
    let states: HashMap<_, _> = (output.terminating_instances().iter())
        .filter_map(|it| Some((it.instance_id()?, state(it.current_state()))))
        .filter(|(_, state)| !state.is_live())
        .collect();
    let ended =
        |&id: &&'a str| Some((id, Ok((*states.get(id)?, output.request_id().map(str::to_owned)))));
    Ok(ids.iter().filter_map(ended).collect())
}

fn take_answer(answers: &mut Answers<'_>, id: &str) -> Result<Ended, Error> {
    let missing = || Err(unreadable(ACTION, "no new state for the VM").with_outcome_unknown(true));
    answers.remove(id).unwrap_or_else(missing)
}

/// Whether the error may apply to only some of the request's instances. Throttling and rejected
/// credentials apply to all, but a policy can deny one instance and allow the next.
fn may_be_about_one_instance(error: &Error) -> bool {
    let refused = |cloud: &crate::v1::CloudError| match cloud.http_status {
        400 => error.code() != crate::v1::ErrorCode::Unauthorized,
        403 => cloud.code == "UnauthorizedOperation",
        _ => false,
    };
    !crate::classify::worth_resending(error)
        && error.cloud().is_some_and(|cloud| cloud.action == ACTION.name() && refused(cloud))
}
