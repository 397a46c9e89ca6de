//! Holds back the calls of a steady stream for a moment, so that they reach the driver together.
//!
//! The driver combines the look-ups and terminations of concurrent calls, but it never waits for
//! company. Objects that come a few each second would therefore each pay for their own requests.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// There is a stream once this many calls have come within [`STREAM_TIME`]. Until then none waits.
const STREAM_CALLS: usize = 10;
const STREAM_TIME: Duration = Duration::from_secs(20);
const MAX_WAIT: Duration = Duration::from_secs(2);
/// A group of this size goes at once. It is below the number of slots, so waiting limits no throughput.
const FULL_GROUP: usize = 16;

#[derive(Default)]
pub(super) struct Gatherer(Mutex<State>);

#[derive(Default)]
struct State {
    /// When the latest calls came.
    arrivals: VecDeque<Instant>,
    group: Option<Group>,
}

#[derive(Clone)]
struct Group {
    size: usize,
    leaves_at: Instant,
    is_full: CancellationToken,
}

impl Gatherer {
    /// Returns when the call is to be sent.
    pub async fn gather(&self) {
        if let Some(group) = self.join() {
            let _ = timeout_at(group.leaves_at, group.is_full.cancelled()).await;
        }
    }

    fn join(&self) -> Option<Group> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.arrivals.push_back(now);
        if state.arrivals.len() <= STREAM_CALLS || now - state.arrivals.pop_front()? > STREAM_TIME {
            return None;
        }
        state.group.take_if(|group| group.leaves_at <= now || group.is_full.is_cancelled());
        let group = state.group.get_or_insert_with(|| Group {
            size: 0,
            leaves_at: now + MAX_WAIT,
            is_full: CancellationToken::new(),
        });
        group.size += 1;
        if group.size == FULL_GROUP {
            group.is_full.cancel();
        }
        Some(group.clone())
    }
}
