//! The order in which waiting calls get their permits.
//!
//! Groups are served round-robin, so a large one cannot hold up a small one. Background polls, and
//! groups whose latest launch failed, have low priority: while any other call waits, they share one
//! permit in five. That is enough for them to notice a change or a fix.

use std::{collections::VecDeque, num::NonZeroUsize};

use lru::LruCache;
use tokio::sync::oneshot;

const NORMAL_PER_LOW: usize = 4;
const MAX_FAILING: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// What decides a call's place in a queue.
#[derive(Clone, Copy, Default)]
pub(in crate::ec2) struct Priority {
    /// Identifies calls that are likely to succeed or fail together.
    pub group: u64,
    /// This is a retry, so it goes to the front of its group's queue.
    pub resend: bool,
    /// A hash of the VM that the call is about, if any. A retry uses it to find its reserved slot.
    pub caller: Option<u64>,
}

impl Priority {
    pub(super) const POLL: Self = Self { group: u64::MAX, resend: false, caller: None };
}

type Waiter = oneshot::Sender<()>;

pub(super) struct Queue {
    /// Only groups that have waiters. The group that was served last is at the back.
    groups: VecDeque<(u64, VecDeque<Waiter>)>,
    failing: LruCache<u64, ()>,
    normal_streak: usize,
}

impl Queue {
    pub fn new() -> Self {
        Self { groups: VecDeque::new(), failing: LruCache::sparse(MAX_FAILING), normal_streak: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn set_failing(&mut self, group: u64, failing: bool) {
        if failing {
            self.failing.put(group, ());
        } else {
            self.failing.pop(&group);
        }
    }

    fn is_low_priority(&self, group: u64) -> bool {
        group == Priority::POLL.group || self.failing.contains(&group)
    }

    /// Forgets the callers that have hung up.
    pub fn forget_closed(&mut self) {
        self.groups.retain_mut(|(_, waiters)| {
            waiters.retain(|waiter| !waiter.is_closed());
            !waiters.is_empty()
        });
    }

    /// How many permits it would take to serve this call, its own included, if no other call came.
    pub fn place_of(&self, priority: Priority) -> usize {
        let own =
            self.groups.iter().find(|(group, _)| *group == priority.group && !priority.resend);
        let rounds = own.map_or(0, |(_, waiters)| waiters.len()) + 1;
        let is_low = self.is_low_priority(priority.group);
        let (mut same_priority, mut other_priority) = (rounds, 0);
        for (group, waiters) in self.groups.iter().filter(|(group, _)| *group != priority.group) {
            if self.is_low_priority(*group) == is_low {
                same_priority += waiters.len().min(rounds);
            } else {
                other_priority += waiters.len();
            }
        }
        let others_share = if is_low {
            same_priority * NORMAL_PER_LOW
        } else {
            same_priority.div_ceil(NORMAL_PER_LOW)
        };
        same_priority + other_priority.min(others_share)
    }

    pub fn join(&mut self, priority: Priority, waiter: Waiter) {
        match self.groups.iter_mut().find(|(group, _)| *group == priority.group) {
            Some((_, waiters)) if priority.resend => waiters.push_front(waiter),
            Some((_, waiters)) => waiters.push_back(waiter),
            None => self.groups.push_back((priority.group, [waiter].into())),
        }
    }

    pub fn next(&mut self) -> Option<Waiter> {
        let low_priority_is_due = self.normal_streak >= NORMAL_PER_LOW;
        let due = |(group, _): &(u64, _)| self.is_low_priority(*group) == low_priority_is_due;
        let index = self.groups.iter().position(due).unwrap_or(0);
        let (group, mut waiters) = self.groups.remove(index)?;
        self.normal_streak = if self.is_low_priority(group) { 0 } else { self.normal_streak + 1 };

        let waiter = waiters.pop_front();
        if !waiters.is_empty() {
            self.groups.push_back((group, waiters));
        }
        waiter
    }
}
