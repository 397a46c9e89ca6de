//! A limit on the calls under way, which never makes a reconcile wait.

use std::collections::{HashSet, VecDeque};

use parking_lot::Mutex;

use crate::runtime::{api_server::Key, queue::Queue};

/// An object that finds no free slot ends its reconcile, and is queued again when one is free for it.
pub(super) struct Slots {
    state: Mutex<State>,
    queue: Queue,
}

#[derive(Default)]
struct State {
    free: usize,
    /// The objects that wait for a slot, each once, in order of arrival.
    waiting: VecDeque<Key>,
    is_waiting: HashSet<Key>,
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
        if state.is_waiting.insert(key.clone()) {
            state.waiting.push_back(key);
        }
        None
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.free += 1;
        // Wake one object for each free slot, since an object that was woken earlier may not have
        // taken its slot.
        for _ in 0..state.free {
            let Some(key) = state.waiting.pop_front() else { return };
            state.is_waiting.remove(&key);
            self.0.queue.add(key);
        }
    }
}
