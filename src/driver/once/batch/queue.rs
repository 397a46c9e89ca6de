//! The creates that wait to share a launch.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    Error,
    driver::once::{
        ledger::{LaunchLock, Launched},
        memory::CreateTimes,
        token::Token,
    },
    ec2::{
        InstancePermit, LaunchAnswer,
        roster::{self, RosterEntry},
    },
};

/// How long batches stay small after EC2 has refused a larger one.
const KEEP_SMALL_FOR: Duration = Duration::from_secs(15);

/// The most members that a batch may have, after EC2 has refused a larger one.
#[derive(Clone, Copy)]
pub(super) enum SizeLimit {
    /// For a cause that lasts, such as a quota.
    Fixed(usize),
    /// For throttling, which may already be over: the limit doubles with each batch that is sent.
    Growing(usize),
}

/// One create's part in a batch.
pub(in crate::driver::once) struct Member {
    pub entry: RosterEntry,
    pub lock: Arc<LaunchLock>,
    pub launched: Launched,
    pub create: Option<CreateTimes>,
    pub began: Instant,
    pub permit: InstancePermit,
    pub reply: oneshot::Sender<Outcome>,
}

/// What came of a batch for one of its members.
pub(in crate::driver::once) enum Outcome {
    Answered(Box<LaunchAnswer>),
    /// The batch launched nothing for this member, and gave no reason that is sure to apply to it.
    QueueAgain,
    /// The member was left out, and its create fails with this.
    NotSent(Error),
}

/// How a create's wait in the queue ends.
pub(in crate::driver::once) enum Turn {
    /// It has the permit for a request, and nobody to share it with.
    Alone(InstancePermit),
    /// It has the permit for a request, and is to send these members, itself among them.
    Lead(Vec<Member>),
    /// Another create has taken it along.
    Taken,
}

pub(in crate::driver::once) struct Queue {
    /// What its members have in common.
    pub key: String,
    /// How many tags the roster may take.
    free_tags: usize,
    /// Held by the create that waits for the rate limit. Only that one takes others from the queue.
    head: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By order of arrival.
    waiting: BTreeMap<u64, Member>,
    arrivals: u64,
    /// The limit, and when it ends.
    size_limit: Option<(SizeLimit, Instant)>,
}

/// A create's place in the queue. It is given up when it is dropped, as when the caller hangs up.
struct Place<'a> {
    queue: &'a Queue,
    number: u64,
}

impl Queue {
    pub(super) fn new(key: String, free_tags: usize) -> Self {
        Self { key, free_tags, head: tokio::sync::Mutex::default(), state: Mutex::default() }
    }

    /// Waits until `member` is at the head and gets its `permit`, or is taken along by another.
    /// Fails if `give_up` resolves while it is still in the queue.
    pub async fn wait<E>(
        &self,
        member: Member,
        permit: impl Future<Output = Result<(), E>>,
        give_up: impl Future<Output = E>,
    ) -> Result<Turn, E> {
        let place = self.join(member);
        let at_the_head = async {
            let _head = self.head.lock().await;
            if !place.is_waiting() {
                return Ok(Turn::Taken);
            }
            permit.await?;
            Ok(self.take_batch(&place))
        };
        tokio::select! {
            biased;
            cause = give_up => match place.leave() {
                Some(_) => Err(cause),
                None => Ok(Turn::Taken),
            },
            turn = at_the_head => turn,
        }
    }

    /// Keeps the next batches small. It never loosens a limit that is in force.
    pub(super) fn limit_size(&self, limit: SizeLimit) {
        let mut state = self.state.lock();
        let size = limit.size().clamp(1, state.max_size());
        let limit = match (limit, state.limit_in_force()) {
            (SizeLimit::Fixed(_), _) | (_, Some(SizeLimit::Fixed(_))) => SizeLimit::Fixed(size),
            _ => SizeLimit::Growing(size),
        };
        state.size_limit = Some((limit, Instant::now() + KEEP_SMALL_FOR));
    }

    fn join(&self, member: Member) -> Place<'_> {
        let mut state = self.state.lock();
        state.arrivals += 1;
        let number = state.arrivals;
        state.waiting.insert(number, member);
        Place { queue: self, number }
    }

    /// Takes the head, and as many of the others as fit in one launch, in order of arrival.
    fn take_batch(&self, head: &Place<'_>) -> Turn {
        let Some(leader) = head.leave() else { return Turn::Taken };
        let mut state = self.state.lock();
        let candidates = [&leader].into_iter().chain(state.waiting.values()).take(state.max_size());
        let entries: Vec<_> = candidates.map(|member| member.entry.clone()).collect();
        // Every batch's token is as long as this one.
        let size = roster::how_many_fit(&Token::default().to_string(), &entries, self.free_tags);
        if let Some((SizeLimit::Growing(limit), _)) = &mut state.size_limit {
            *limit = roster::MAX_MEMBERS.min(*limit * 2);
        }
        if size <= 1 {
            return Turn::Alone(leader.permit);
        }
        let mut members = vec![leader];
        members.extend((1..size).filter_map(|_| Some(state.waiting.pop_first()?.1)));
        Turn::Lead(members)
    }
}

impl SizeLimit {
    fn size(self) -> usize {
        let (Self::Fixed(size) | Self::Growing(size)) = self;
        size
    }
}

impl State {
    fn limit_in_force(&self) -> Option<SizeLimit> {
        self.size_limit.filter(|(_, until)| Instant::now() < *until).map(|(limit, _)| limit)
    }

    fn max_size(&self) -> usize {
        self.limit_in_force().map_or(roster::MAX_MEMBERS, SizeLimit::size)
    }
}

impl Place<'_> {
    fn is_waiting(&self) -> bool {
        self.queue.state.lock().waiting.contains_key(&self.number)
    }

    /// `None` if the member has been taken into a batch.
    fn leave(&self) -> Option<Member> {
        self.queue.state.lock().waiting.remove(&self.number)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
