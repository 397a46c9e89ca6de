//! A limit on the calls under way, which never makes a reconcile wait.
//!
//! Calls of one *batch* can share a request to EC2. The rate limit counts requests, so the number of
//! batches has a limit of its own, which can be far below that of calls.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use crate::runtime::{api_server::Key, queue::Queue};

/// An object that finds no free slot ends its reconcile, and is queued again when one is free for it.
pub(super) struct Slots {
    max_calls: usize,
    max_batches: usize,
    state: Mutex<State>,
    queue: Queue,
}

#[derive(Default)]
struct State {
    calls: usize,
    calls_by_batch: HashMap<String, usize>,
    /// The objects that wait for a slot, with their batches, by their number in order of arrival.
    waiting: BTreeMap<u64, (Key, String)>,
    numbers: HashMap<Key, u64>,
    arrivals: u64,
}

/// Dropping it frees the slot.
pub struct Slot<'a> {
    slots: &'a Slots,
    batch: String,
}

impl Slots {
    pub fn new(max_calls: usize, queue: Queue) -> Self {
        Self { max_calls, max_batches: max_calls, state: Mutex::default(), queue }
    }

    pub fn with_max_batches(self, max_batches: usize) -> Self {
        Self { max_batches, ..self }
    }

    pub fn take(&self, key: Key, batch: &str) -> Option<Slot<'_>> {
        let state = &mut *self.state.lock();
        if !self.has_room(state, batch) {
            state.arrivals += 1;
            let number = *state.numbers.entry(key.clone()).or_insert(state.arrivals);
            state.waiting.insert(number, (key, batch.to_owned()));
            return None;
        }
        if let Some(number) = state.numbers.remove(&key) {
            state.waiting.remove(&number);
        }
        state.calls += 1;
        *state.calls_by_batch.entry(batch.to_owned()).or_default() += 1;
        // If there is room still, an object that was woken may no longer have needed its slot, or this
        // call has begun a batch that others can join.
        self.wake(state, 1);
        Some(Slot { slots: self, batch: batch.to_owned() })
    }

    fn has_room(&self, state: &State, batch: &str) -> bool {
        let batches = &state.calls_by_batch;
        state.calls < self.max_calls
            && (batches.len() < self.max_batches || batches.contains_key(batch))
    }

    /// Queues the first `count` objects that there is room for.
    fn wake(&self, state: &mut State, count: usize) {
        if state.calls == self.max_calls {
            return;
        }
        let fitting = state.waiting.iter().filter(|(_, (_, batch))| self.has_room(state, batch));
        let woken: Vec<_> = fitting.take(count).map(|(&number, _)| number).collect();
        for (key, _) in woken.iter().filter_map(|number| state.waiting.remove(number)) {
            state.numbers.remove(&key);
            self.queue.add(key);
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let state = &mut *self.slots.state.lock();
        state.calls -= 1;
        match state.calls_by_batch.get_mut(&self.batch) {
            Some(calls) if *calls > 1 => *calls -= 1,
            _ => drop(state.calls_by_batch.remove(&self.batch)),
        }
        // After the last call no other is left to wake anyone, so one object may not be enough.
        let count = if state.calls == 0 { self.slots.max_calls } else { 1 };
        self.slots.wake(state, count);
    }
}
