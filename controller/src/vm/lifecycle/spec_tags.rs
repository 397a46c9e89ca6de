//! What an object remembers of the tags that its spec has put on its VM.
//!
//! A VM also has tags that others have put there, and EC2 does not say whose a tag is. So each key is
//! written down before a call can set it, and is forgotten only after a call has removed it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{runtime::digest::digest, vm::cluster_uid};

pub type Tags = BTreeMap<String, String>;

/// On the VMs that a pool has launched, with the pool's name.
pub(super) const POOL_TAG: &str = "vmdriver.internal/pool";
/// Four times what a VM can have. Only a long run of failed edits could reach it.
const MAX_KEYS: usize = 200;
const MAX_KEY_CHARS: usize = 128;

/// The spec's tags on the VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SpecTags {
    /// The keys that the spec has or had, and that the VM may have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// A hash of the tags that the VM has been given. It is unset while that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Whether a change has been started and has not succeeded yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub updating: bool,
}

impl SpecTags {
    /// Whether a spec with these tags has any to remember.
    pub fn is_needed_for(tags: Tags) -> bool {
        !of_spec(tags).is_empty()
    }

    /// The record of a VM that has just these of its spec's tags. With no tags, it needs none.
    pub(super) fn applied(tags: &Tags) -> Option<Self> {
        let digest = Some(digest_of(tags));
        (!tags.is_empty()).then(|| Self { digest, ..Self::in_doubt(None, tags) })
    }

    /// The record of a VM that may have `tags`, and any of the `earlier` ones.
    pub(super) fn in_doubt(earlier: Option<&Self>, tags: &Tags) -> Self {
        let earlier = earlier.into_iter().flat_map(|earlier| &earlier.keys);
        let keys = tags.keys().chain(earlier.filter(|&key| !tags.contains_key(key)));
        let possible = keys.filter(|key| is_valid_key(key));
        let mut keys: Vec<_> = possible.take(MAX_KEYS).cloned().collect();
        keys.sort();
        Self { keys, digest: None, updating: false }
    }
}

/// The tags of a spec, without those that the controller sets itself and never changes.
pub(super) fn of_spec(mut tags: Tags) -> Tags {
    tags.retain(|key, _| key != cluster_uid::TAG && key != POOL_TAG);
    tags
}

/// No VM can have any other key, and the driver would refuse a call that names one to be removed.
fn is_valid_key(key: &str) -> bool {
    let is_refused =
        |it| matches!(it, ..'\t' | '\x0b' | '\x0c' | '\x0e'..' ' | '\u{fffe}' | '\u{ffff}');
    (1..=MAX_KEY_CHARS).contains(&key.chars().count()) && !key.contains(is_refused)
}

pub(super) fn digest_of(tags: &Tags) -> String {
    digest(&[json!(tags).to_string().as_bytes()])
}
