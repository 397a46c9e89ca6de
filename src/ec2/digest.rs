//! Short keys for the bounded tables in memory.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A hash of `what`, valid in this process alone. Use it only where a collision does no harm beyond a
/// delay, such as a later permit or a launch that waits for the next recheck.
pub(crate) fn digest(what: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    hasher.finish()
}
