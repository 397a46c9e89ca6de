//! A limit on the calls under way, which never makes a reconcile wait.

use std::collections::{HashSet, VecDeque};

use parking_lot::Mutex;

use crate::runtime::{api_server::Key, queue::Queue};

/// An object that finds no free slot ends its reconcile, and is queued again when it is its turn.
pub(super) struct Slots {
    state: Mutex<State>,
    queue: Queue,
}

#[derive(Default)]
struct State {
    free: usize,
    /// In order of arrival, each once.
    line: VecDeque<Key>,
    in_line: HashSet<Key>,
}

/// Dropping it frees the slot.
pub struct Slot<'a>(&'a Slots);

impl Slots {
    pub fn new(count: usize, queue: Queue) -> Self {
        Self { state: Mutex::new(State { free: count, ..State::default() }), queue }
    }

    pub fn take(&self, key: Key) -> Option<Slot<'_>> {
        let mut state = self.state.lock();
        if state.free > 0 {
            state.free -= 1;
            return Some(Slot(self));
        }
        if state.in_line.insert(key.clone()) {
            state.line.push_back(key);
        }
        None
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.free += 1;
        // One for each free slot, since some that were woken earlier may no longer have wanted theirs.
        for _ in 0..state.free {
            let Some(key) = state.line.pop_front() else { return };
            state.in_line.remove(&key);
            self.0.queue.add(key);
        }
    }
}
