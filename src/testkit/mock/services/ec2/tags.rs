//! Tags and their limits.

use super::{Context, Reply, ids};
use crate::testkit::mock::{
    State,
    protocol::{Form, Refusal, ensure},
    state::{
        Account, Instance, Tags,
        options::{METADATA_TAGS, Options},
    },
};

const MAX_TAGS: usize = 50;
const MAX_KEY: usize = 128;
const MAX_VALUE: usize = 256;
/// API reference: the most resources in a call, and the most tags in a DeleteTags.
const MAX_LISTED: usize = 1000;

/// Adds the list `Tag` to `tags`.
pub(super) fn parse_into(tags: &mut Tags, form: &Form) -> Result<(), Refusal> {
    for tag in form.structures("Tag") {
        let (key, value) = (tag.get("Key").unwrap_or(""), tag.get("Value").unwrap_or(""));
        check_tag(key, value)?;
        ensure(tags.insert(key.to_owned(), value.to_owned()).is_none(), || {
            Refusal::invalid(format!("Duplicate tag key '{key}' specified."))
        })?;
    }
    within_limit(tags.len())
}

fn check_tag(key: &str, value: &str) -> Result<(), Refusal> {
    ensure(!key.is_empty(), || Refusal::invalid("Tag key cannot be empty"))?;
    for (part, text, max) in [("key", key, MAX_KEY), ("value", value, MAX_VALUE)] {
        ensure(text.chars().count() <= max, || {
            Refusal::invalid(format!("Tag {part} exceeds the maximum length of {max} characters"))
        })?;
    }
    ensure(!is_of_aws(key), || {
        Refusal::invalid("Tag keys starting with 'aws:' are reserved for internal use")
    })?;
    Ok(())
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

/// A tag whose key the resource has is overwritten, even at the limit (getmoto/moto#8150).
pub(super) fn create_tags(cx: &mut Context) -> Reply {
    let mut new = Tags::new();
    parse_into(&mut new, &cx.form)?;
    let resources = resources(cx)?;
    ensure(!new.is_empty(), || Refusal::missing("tagSet"))?;
    check_policies(&new, cx.account)?;

    for &id in &resources {
        let owner = owner_of(cx, id)?;
        if owner.id == id {
            check_metadata_keys(&new, &owner.launch.options)?;
        }
        let old = owner.tags_of(id);
        let counted = old.keys().filter(|key| !is_of_aws(key)).count();
        within_limit(counted + new.keys().filter(|&key| !old.contains_key(key)).count())?;
    }
    for id in resources {
        cx.region.retag(id, |tags| tags.extend(new.clone()));
    }
    cx.done()
}

/// API reference: a key with no value matches any value, and an empty value only an empty one. A call
/// that names no tag removes all but AWS's own. A tag that is not there is no error.
pub(super) fn delete_tags(cx: &mut Context) -> Reply {
    let listed = cx.form.structures("Tag");
    let named: Vec<_> =
        listed.iter().map(|tag| (tag.get("Key").unwrap_or(""), tag.get("Value"))).collect();
    check_length("tags", named.len())?;
    for (key, value) in &named {
        check_tag(key, value.unwrap_or(""))?;
    }
    let resources = resources(cx)?;
    for &id in &resources {
        owner_of(cx, id)?;
    }

    let is_removed = |key: &str, value: &str| {
        if named.is_empty() {
            return !is_of_aws(key);
        }
        named.iter().any(|(name, only)| *name == key && only.is_none_or(|only| only == value))
    };
    for id in resources {
        cx.region.retag(id, |tags| tags.retain(|key, value| !is_removed(key, value)));
    }
    cx.done()
}

fn is_of_aws(key: &str) -> bool {
    key.to_lowercase().starts_with("aws:")
}

fn resources<'a>(cx: &Context<'a>) -> Result<Vec<&'a str>, Refusal> {
    let resources = cx.form.list("ResourceId");
    ensure(!resources.is_empty(), || Refusal::missing("resourceIdSet"))?;
    check_length("resources", resources.len())?;
    Ok(resources)
}

/// The words are the mock's own.
fn check_length(what: &str, length: usize) -> Result<(), Refusal> {
    ensure(length <= MAX_LISTED, || {
        Refusal::invalid(format!("No more than {MAX_LISTED} {what} may be specified."))
    })
}

/// The VM that is, or has, the resource `id`. A call can miss a new VM that a look-up has already
/// shown (aws/aws-sdk-ruby#1198).
fn owner_of<'c>(cx: &'c mut Context, id: &str) -> Result<&'c mut Instance, Refusal> {
    let kinds = [ids::INSTANCE, ids::VOLUME, ids::INTERFACE, ids::SPOT_REQUEST];
    let kind = kinds.iter().find(|kind| kind.has_prefix(id));
    let invalid = || Refusal::client("InvalidID", format!("The ID '{id}' is not valid"));
    let has_gone = |owner: &Instance| {
        let remains = owner.id == id || owner.leftovers().any(|leftover| leftover == id);
        owner.state(cx.now) == State::Terminated && !remains
    };
    let owner = cx.region.owner_mut(id).filter(|it| it.shows(cx.now, cx.rng) && !has_gone(it));
    kind.ok_or_else(invalid)?.found(id, owner)
}
