//! The tags that say which VM of a batch is whose. They are a stored format, set out in
//! testdata/formats/README.md.
//!
//! EC2 gives all VMs of one launch the same tags, but each has its own launch index. So a batch is
//! launched with a list of its members, the *roster*, and each VM's entry is the one at its index.
//!
//! A look-up can filter by `Name`, but not by "`Name` or the roster". So until a VM gets its own
//! `Name`, that tag holds a short code for each member, which a look-up finds with a wildcard.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use sha2::{Digest, Sha256};

type Tags = BTreeMap<String, String>;

pub(crate) const NAME_TAG: &str = "Name";
/// No VM's own name has a colon.
const SHARED_NAME_PREFIX: &str = "vmdriver:";
const CODE_CHARS: usize = 3;
const MAX_VALUE_CHARS: usize = 256;
/// Bounds what a batch of long names adds to each reply about its VMs.
const MAX_ROSTER_TAGS: usize = 16;
/// As many as have room for their codes in `Name`. AWS advises launches of about 100 VMs.
pub(crate) const MAX_MEMBERS: usize = (MAX_VALUE_CHARS - SHARED_NAME_PREFIX.len()) / CODE_CHARS;

/// One member of a batch, as its roster lists it.
#[derive(Clone)]
pub(crate) struct RosterEntry {
    pub name: String,
    /// Tells whether a create has the spec and uid that this member had.
    pub check: String,
}

/// What the roster says of a VM that was launched in a batch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Membership {
    pub check: String,
    /// Whether EC2 still has the batch's shared `Name` on the VM.
    pub lacks_name_tag: bool,
    /// How many of the VM's 50 tags the roster takes.
    pub roster_tags: usize,
}

/// The `Name` and the roster of the batch that has this client token.
pub(crate) fn tags(token: &str, entries: &[RosterEntry]) -> Tags {
    let codes: String = entries.iter().map(|entry| code(&entry.name)).collect();
    let mut tags = Tags::from([(NAME_TAG.to_owned(), format!("{SHARED_NAME_PREFIX}{codes}"))]);
    let text: Vec<char> = text(token, entries).chars().collect();
    for (number, piece) in text.chunks(MAX_VALUE_CHARS).enumerate() {
        tags.insert(key(number), piece.iter().collect());
    }
    tags
}

/// How many of `entries`, from the first, one batch can list in at most `free_tags` tags.
pub(crate) fn how_many_fit(token: &str, entries: &[RosterEntry], free_tags: usize) -> usize {
    let room = free_tags.min(MAX_ROSTER_TAGS) * MAX_VALUE_CHARS;
    let fits = |count: &usize| text(token, &entries[..*count]).len() <= room;
    (1..=entries.len().min(MAX_MEMBERS)).rev().find(fits).unwrap_or(0)
}

/// The key of the roster's piece with this number.
pub(crate) fn key(number: usize) -> String {
    format!("vmdriver:names:{number}")
}

/// A filter value that matches the shared `Name` of every batch with this member, and of about one
/// in a thousand others.
pub(super) fn shared_name_pattern(name: &str) -> String {
    format!("{SHARED_NAME_PREFIX}*{}*", code(name))
}

/// If a VM is a member of the batch that its tags describe, replaces the roster in `tags` with the
/// VM's own `Name`.
///
/// The console's "Launch more like this" copies tags to a VM with launch index 0. It does not copy
/// the client token, so that VM is no member.
pub(super) fn resolve(tags: &mut Tags, client_token: &str, index: usize) -> Option<Membership> {
    let pieces: Vec<_> = (0..).map_while(|number| tags.get(&key(number)).cloned()).collect();
    let text = pieces.concat();
    let mut parts = text.strip_prefix(client_token)?.strip_prefix('/')?.split('/');
    let prefix = parts.next()?;
    let (suffix, check) = parts.nth(index)?.split_once(':')?;

    // Any other `Name` is the VM's own, or one that a person has given it.
    let shared_name = tags.get_mut(NAME_TAG).filter(|name| name.starts_with(SHARED_NAME_PREFIX));
    let lacks_name_tag = shared_name.is_some();
    if let Some(name) = shared_name {
        *name = format!("{prefix}{suffix}");
    }
    for number in 0..pieces.len() {
        tags.remove(&key(number));
    }
    Some(Membership { check: check.to_owned(), lacks_name_tag, roster_tags: pieces.len() })
}

/// `<token>/<prefix>/<suffix>:<check>/<suffix>:<check>`. Names are ASCII, and have no `/` or `:`.
fn text(token: &str, entries: &[RosterEntry]) -> String {
    let mut prefix = entries.first().map(|first| first.name.clone()).unwrap_or_default();
    for entry in entries {
        while !entry.name.starts_with(&prefix) {
            prefix.pop();
        }
    }
    let mut text = format!("{token}/{prefix}");
    for RosterEntry { name, check } in entries {
        text.extend(["/", &name[prefix.len()..], ":", check]);
    }
    text
}

fn code(name: &str) -> String {
    let mut code = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(name));
    code.truncate(CODE_CHARS);
    code
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const TOKEN: &str = "00112233445566778899aabbccddeeff-0";

    fn entries(names: &[impl AsRef<str>]) -> Vec<RosterEntry> {
        let entry = |(index, name): (usize, &str)| RosterEntry {
            name: name.to_owned(),
            check: format!("check{index:03}"),
        };
        names.iter().map(AsRef::as_ref).enumerate().map(entry).collect()
    }

    #[test]
    fn a_copy_with_another_token_or_an_index_past_the_end_is_no_member() {
        let launched = tags(TOKEN, &entries(&["web-1", "web-2"]));
        for (token, index) in [("", 0), ("0011", 0), ("another", 0), (TOKEN, 2)] {
            let mut copied = launched.clone();
            assert_eq!(resolve(&mut copied, token, index), None);
            assert_eq!(copied, launched);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 32,
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_members_that_fit_keep_to_ec2s_limits_and_each_reads_its_own_entry(
            names in prop::collection::vec("(pool-)?[ab.-]{1,5}|[ab]{253}", 1..100),
            free_tags in 2..20_usize,
        ) {
            let entries = entries(&names);
            let members = &entries[..how_many_fit(TOKEN, &entries, free_tags)];
            let launched = tags(TOKEN, members);
            prop_assert!(!members.is_empty() && launched.len() <= 1 + free_tags);
            prop_assert!(launched.values().all(|value| value.len() <= MAX_VALUE_CHARS));
            for (index, member) in members.iter().enumerate() {
                let mut tags = launched.clone();
                let membership = resolve(&mut tags, TOKEN, index).unwrap();
                prop_assert_eq!(&membership.check, &member.check);
                prop_assert_eq!(tags, Tags::from([(NAME_TAG.into(), member.name.clone())]));
            }
        }
    }
}
