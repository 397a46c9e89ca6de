//! Lets creates that differ only in name and uid share one launch.
//!
//! Such creates wait in one [`Queue`], and only the first of them waits for the rate limit. When it
//! gets its permit, it takes along those behind it. There is no timer, so a lone create goes at once.
//!
//! A batch's token is random, so no later call can repeat it. For each member it is therefore like a
//! launch of another spec: while it is unsettled, nothing else is launched under that name.

mod queue;
mod send;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prost::Message;
use sha2::{Digest, Sha256};

use super::token::MAX_OTHER_TAGS;
use crate::{
    driver::scope::{Scope, tags::Tags},
    ec2::roster::NAME_TAG,
    v1::VmSpec,
};
pub(super) use {
    queue::{Member, Outcome, Queue, Turn},
    send::Batch,
};

/// The queues that have a create, by a hash of all that their members have in common.
#[derive(Default)]
pub(in crate::driver) struct Batches(Mutex<HashMap<String, Weak<Queue>>>);

impl Batches {
    /// The queue for a launch of `spec` with these `tags`. `None` if it has to go alone.
    pub(super) fn queue_for(
        &self,
        scope: &Scope,
        spec: &VmSpec,
        tags: &Tags,
    ) -> Option<Arc<Queue>> {
        let has_existing_interface = spec.network_interfaces.iter().any(|nic| !nic.id.is_empty());
        // EC2 filters a listing by the scope's tags, and a member does not have its `Name` at first.
        let is_scoped_by_name = scope.tags.contains_key(NAME_TAG);
        let free_tags = MAX_OTHER_TAGS.saturating_sub(tags.len());
        if has_existing_interface || is_scoped_by_name || free_tags == 0 {
            return None;
        }

        let mut shared = VmSpec { tags: tags.clone(), ..spec.clone() };
        shared.tags.remove(NAME_TAG);
        // The client stands for the identity and the region. A queue's members hold it, so no other
        // client can get its address.
        let client = Arc::as_ptr(&scope.ec2).addr();
        let hash = hex::encode(Sha256::digest(shared.encode_to_vec()));
        let key = format!("{client} {} {hash}", scope.cluster);

        let mut queues = self.0.lock();
        if let Some(queue) = queues.get(&key).and_then(Weak::upgrade) {
            return Some(queue);
        }
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::new(Queue::new(key.clone(), free_tags));
        queues.insert(key, Arc::downgrade(&queue));
        Some(queue)
    }
}
