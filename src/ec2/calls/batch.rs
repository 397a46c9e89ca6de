//! Combines concurrent calls of one kind into one request.
//!
//! A lone call is sent at once. Calls that arrive while a request is in flight form the next batch,
//! so no caller gets an answer that was read before it asked. A batch runs in its own task until
//! its latest deadline, so one caller's cancellation or deadline cannot fail another.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::Ec2;
use crate::{
    Error, Reason,
    ec2::{action::Action, pace::Meter},
};

/// How long a slow request may hold back the next.
const MAX_HOLD: Duration = Duration::from_millis(200);

pub(super) trait Batched: Sized + 'static {
    type Key: Ord + Send + Sync;
    type Answer: Clone + Send;
    const ACTION: Action;
    /// The smallest of the buckets that a batch draws on.
    const METER: Meter = Meter::Requests(Self::ACTION);
    const MAX_KEYS: usize;

    fn queue(ec2: &Ec2) -> &Queue<Self>;

    /// One answer for each of `keys`, which are sorted and distinct.
    fn run(
        ec2: &Ec2,
        keys: &[Self::Key],
        deadline: Instant,
    ) -> impl Future<Output = Vec<Result<Self::Answer, Error>>> + Send;
}

pub(super) struct Queue<B: Batched>(Mutex<Waiting<B>>);

struct Waiting<B: Batched> {
    by_key: CallersByKey<B>,
    /// Whether a task is sending batches.
    dispatching: bool,
}

type CallersByKey<B> = BTreeMap<<B as Batched>::Key, Vec<Caller<<B as Batched>::Answer>>>;

struct Caller<A> {
    deadline: Instant,
    reply: oneshot::Sender<Result<A, Error>>,
}

impl<B: Batched> Default for Queue<B> {
    fn default() -> Self {
        Self(Mutex::new(Waiting { by_key: BTreeMap::new(), dispatching: false }))
    }
}

pub(super) async fn ask<B: Batched>(
    ec2: &Arc<Ec2>,
    key: B::Key,
    deadline: Instant,
) -> Result<B::Answer, Error> {
    ec2.session.find_pacer(deadline).await.admit(B::METER, deadline)?;
    let (reply, answer) = oneshot::channel();
    {
        let mut waiting = B::queue(ec2).0.lock();
        waiting.by_key.entry(key).or_default().push(Caller { deadline, reply });
        if !std::mem::replace(&mut waiting.dispatching, true) {
            tokio::spawn(dispatch::<B>(Arc::clone(ec2)));
        }
    }
    match timeout_at(deadline, answer).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(_)) => Err(Error::new(Reason::DriverPanicked, "the driver failed on a batch")),
        Err(_) => Err(ec2.session.unanswered(B::ACTION)),
    }
}

/// Sends batches until no call is waiting.
async fn dispatch<B: Batched>(ec2: Arc<Ec2>) {
    loop {
        // Wait for the rate limit first, so that the batch grows meanwhile.
        let wait = ec2.session.pacer().wait(B::METER);
        if !wait.is_zero() {
            sleep(wait).await;
        }
        let by_key = {
            let mut waiting = B::queue(&ec2).0.lock();
            if waiting.by_key.is_empty() {
                waiting.dispatching = false;
                return;
            }
            std::mem::take(&mut waiting.by_key)
        };
        let under_way = tokio::spawn(answer::<B>(Arc::clone(&ec2), by_key));
        let _ = timeout(MAX_HOLD, under_way).await;
    }
}

async fn answer<B: Batched>(ec2: Arc<Ec2>, mut by_key: CallersByKey<B>) {
    by_key.retain(|_, callers| callers.iter().any(|caller| !caller.reply.is_closed()));
    let (keys, mut callers): (Vec<_>, Vec<_>) = by_key.into_iter().unzip();

    let ec2 = &ec2;
    let batches = keys.chunks(B::MAX_KEYS).zip(callers.chunks_mut(B::MAX_KEYS));
    let batches = batches.map(|(keys, callers)| async move {
        let latest = callers.iter().flatten().map(|caller| caller.deadline).max();
        ec2.session.metrics.batched(B::ACTION, keys.len());
        let answers = B::run(ec2, keys, latest.unwrap_or_else(Instant::now)).await;
        for (callers, answer) in callers.iter_mut().zip(answers) {
            let copies = std::iter::repeat_n(answer, callers.len());
            for (caller, answer) in callers.drain(..).zip(copies) {
                // The caller may have hung up.
                let _ = caller.reply.send(answer);
            }
        }
    });
    futures::future::join_all(batches.collect::<Vec<_>>()).await;
}
