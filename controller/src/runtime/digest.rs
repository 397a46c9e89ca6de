//! Short hashes. They are stored in statuses and in the names of events, so their form is fixed.

use sha2::{Digest, Sha256};

/// A hash of a list of byte strings, as sixteen hex digits.
pub fn digest(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
