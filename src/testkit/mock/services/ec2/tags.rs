//! Tags and their limits.

use super::{Context, Reply, ids};
use crate::testkit::mock::{
    protocol::{Form, Refusal, ensure},
    state::{
        Account, Tags,
        options::{METADATA_TAGS, Options},
    },
};

const MAX_TAGS: usize = 50;
const MAX_KEY: usize = 128;
const MAX_VALUE: usize = 256;

/// Adds the list `Tag` to `tags`.
pub(super) fn parse_into(tags: &mut Tags, form: &Form) -> Result<(), Refusal> {
    for tag in form.structures("Tag") {
        let (key, value) = (tag.get("Key").unwrap_or(""), tag.get("Value").unwrap_or(""));
        ensure(!key.is_empty(), || Refusal::invalid("Tag key cannot be empty"))?;
        for (part, text, max) in [("key", key, MAX_KEY), ("value", value, MAX_VALUE)] {
            ensure(text.chars().count() <= max, || {
                Refusal::invalid(format!(
                    "Tag {part} exceeds the maximum length of {max} characters"
                ))
            })?;
        }
        ensure(!key.to_lowercase().starts_with("aws:"), || {
            Refusal::invalid("Tag keys starting with 'aws:' are reserved for internal use")
        })?;
        ensure(tags.insert(key.to_owned(), value.to_owned()).is_none(), || {
            Refusal::invalid(format!("Duplicate tag key '{key}' specified."))
        })?;
    }
    within_limit(tags.len())
}

/// In instance metadata a tag's key is part of a path, so fewer keys are allowed there (EC2 User
/// Guide, "Tag restrictions"; aws/karpenter-provider-aws#7012).
pub(super) fn check_metadata_keys(tags: &Tags, options: &Options) -> Result<(), Refusal> {
    let allowed = |key: &str| {
        key.chars().all(|it| it.is_ascii_alphanumeric() || "-_+=,.@:".contains(it))
            && !matches!(key, "." | ".." | "_index")
    };
    let in_metadata = options.get(METADATA_TAGS) == Some("enabled");
    match tags.keys().find(|key| in_metadata && !allowed(key)) {
        Some(key) => Err(Refusal::invalid(format!(
            "'{key}' is not a valid tag key. Tag keys must match pattern \
             ([0-9a-zA-Z\\-_+=,.@:]{{1,255}}), and must not be a reserved name ('.', '..', '_index')"
        ))),
        None => Ok(()),
    }
}

/// Organizations User Guide, "Tag policies": a policy limits a key's values, but requires no tag.
pub(super) fn check_policies(tags: &Tags, account: &Account) -> Result<(), Refusal> {
    for (key, value) in tags {
        let policy = account.resources.tag_policies.get(key);
        ensure(policy.is_none_or(|it| it.values.contains(value)), || {
            let message = format!(
                "The tag policy does not allow the specified value for the following tag key: '{key}'."
            );
            Refusal::client("TagPolicyViolation", message)
        })?;
    }
    Ok(())
}

fn within_limit(count: usize) -> Result<(), Refusal> {
    ensure(count <= MAX_TAGS, || {
        let message = "The maximum number of Tags for a resource has been reached.";
        Refusal::client("TagLimitExceeded", message)
    })
}

pub(super) fn create_tags(cx: &mut Context) -> Reply {
    let resources = cx.form.list("ResourceId");
    let mut new = Tags::new();
    parse_into(&mut new, &cx.form)?;
    ensure(!resources.is_empty(), || Refusal::missing("resourceIdSet"))?;
    ensure(!new.is_empty(), || Refusal::missing("tagSet"))?;
    check_policies(&new, cx.account)?;

    for &id in &resources {
        let kinds = [ids::INSTANCE, ids::VOLUME, ids::INTERFACE, ids::SPOT_REQUEST];
        let kind = kinds.iter().find(|kind| kind.has_prefix(id));
        let invalid = || Refusal::client("InvalidID", format!("The ID '{id}' is not valid"));
        let owner = cx.region.owner_mut(id).filter(|it| it.shows(cx.now, cx.rng));
        let owner = kind.ok_or_else(invalid)?.found(id, owner)?;
        if owner.id == id {
            check_metadata_keys(&new, &owner.launch.options)?;
        }
        let old = owner.tags_of(id);
        within_limit(old.len() + new.keys().filter(|&key| !old.contains_key(key)).count())?;
    }
    for id in resources {
        cx.region.retag(id, |tags| tags.extend(new.clone()));
    }
    cx.done()
}
