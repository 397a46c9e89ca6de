//! The tags that make a VM findable. They are a stored format, and travel in the launch itself.

use std::collections::BTreeMap;

use super::Scope;
use crate::{Error, ec2::roster, v1::VmSpec};

pub(crate) type Tags = BTreeMap<String, String>;

pub(in crate::driver) const NAME: &str = roster::NAME_TAG;
pub(in crate::driver) const CLUSTER_PREFIX: &str = "kubernetes.io/cluster/";

pub(in crate::driver) const MAX_TAGS: usize = 50;
const MAX_KEY_CHARS: usize = 128;
const MAX_VALUE_CHARS: usize = 256;
pub(in crate::driver) const MAX_CLUSTER_CHARS: usize = MAX_KEY_CHARS - CLUSTER_PREFIX.len();
/// EC2 takes 50 filters, and a listing needs two for the cluster and the state.
const MAX_SCOPE_TAGS: usize = 48;

pub(in crate::driver) fn cluster_key(cluster: &str) -> String {
    format!("{CLUSTER_PREFIX}{cluster}")
}

/// All tags of a new VM, except those that hold its client token.
pub(in crate::driver) fn for_launch(scope: &Scope, name: &str, spec: &VmSpec) -> Tags {
    let mut tags = spec.tags.clone();
    let scoped = scope.tags.iter().filter(|(key, _)| !spec.tags.contains_key(*key));
    tags.extend(scoped.map(|(key, value)| (key.clone(), value.clone())));
    let ownership = tags.entry(scope.cluster_tag.clone()).or_default();
    if ownership.is_empty() {
        *ownership = "owned".to_owned();
    }
    tags.insert(NAME.to_owned(), name.to_owned());
    tags
}

pub(in crate::driver) fn scope_problems(tags: &Tags) -> Vec<Error> {
    if tags.len() > MAX_SCOPE_TAGS {
        let problem =
            format!("{} tags are too many: a scope has at most {MAX_SCOPE_TAGS}", tags.len());
        return vec![Error::invalid("scope.tags", problem)];
    }
    size_problems("scope.tags", tags)
}

/// Checks the tags against EC2's limits on their number, length and characters.
pub(in crate::driver) fn size_problems(field: &str, tags: &Tags) -> Vec<Error> {
    if tags.len() > MAX_TAGS {
        return vec![too_many(field, tags.len())];
    }
    let problems = tags.iter().filter_map(|(key, value)| size_problem(key, value));
    problems.map(|problem| Error::invalid(field, problem)).collect()
}

/// Checks that each of `keys` is one that a tag can have.
pub(in crate::driver) fn key_problems(field: &str, keys: &[String]) -> Vec<Error> {
    let problem = |(index, key): (usize, &String)| {
        size_problem(key, "").map(|problem| Error::invalid(format!("{field}[{index}]"), problem))
    };
    keys.iter().enumerate().filter_map(problem).collect()
}

fn size_problem(key: &str, value: &str) -> Option<String> {
    match key.chars().count() {
        0 => Some("a key is empty".to_owned()),
        length if length > MAX_KEY_CHARS => {
            Some(format!("a key has {length} characters, and at most {MAX_KEY_CHARS} fit"))
        }
        _ if value.chars().count() > MAX_VALUE_CHARS => {
            Some(format!("the value of {key:?} is over {MAX_VALUE_CHARS} characters"))
        }
        _ if !key.chars().chain(value.chars()).all(fits_in_xml) => {
            Some(format!("the tag {key:?} has a control character"))
        }
        _ => None,
    }
}

/// EC2 answers in XML. A tag that XML cannot carry would spoil every reply that lists its VM.
fn fits_in_xml(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

/// Checks that the spec's and the scope's tags fit on one VM, and agree with its name and cluster.
pub(in crate::driver) fn launch_problems(scope: &Scope, name: &str, spec: &VmSpec) -> Vec<Error> {
    let mut problems = size_problems("spec.tags", &spec.tags);
    if !problems.is_empty() {
        return problems;
    }
    for (field, tags) in [("scope.tags", &scope.tags), ("spec.tags", &spec.tags)] {
        problems.extend(contradictions(field, scope, name, tags));
    }
    if for_launch(scope, name, spec).len() > MAX_TAGS {
        let field = if spec.tags.is_empty() { "scope.tags" } else { "spec.tags" };
        let more = scope.tags.keys().filter(|key| !spec.tags.contains_key(*key)).count();
        problems.push(too_many(field, spec.tags.len() + more));
    }
    problems
}

/// Whether the tag helps to find the VM or to say whose it is, and so never changes after the launch.
pub(in crate::driver) fn is_fixed(scope: &Scope, key: &str) -> bool {
    key == NAME
        || key.starts_with(CLUSTER_PREFIX)
        || is_reserved(key)
        || scope.tags.contains_key(key)
}

fn is_reserved(key: &str) -> bool {
    let lower = key.to_ascii_lowercase();
    lower.starts_with("aws:") || lower.starts_with("vmdriver:")
}

/// Checks that `tags` agree with a VM's name and scope.
pub(in crate::driver) fn contradictions(
    field: &str,
    scope: &Scope,
    name: &str,
    tags: &Tags,
) -> Vec<Error> {
    let found = tags.iter().filter_map(|(key, value)| contradiction(scope, name, key, value));
    found.map(|problem| Error::invalid(field, problem)).collect()
}

fn contradiction(scope: &Scope, name: &str, key: &str, value: &str) -> Option<String> {
    let scoped = scope.tags.get(key).filter(|wanted| !wanted.is_empty());
    let problem = if is_reserved(key) {
        "has a reserved prefix"
    } else if key == NAME && value != name && !value.is_empty() {
        "contradicts the VM's name"
    } else if key.starts_with(CLUSTER_PREFIX)
        && key != scope.cluster_tag
        && !scope.tags.contains_key(key)
    {
        "names a cluster that neither scope.cluster nor scope.tags does"
    } else if scoped.is_some_and(|wanted| wanted != value) {
        "has another value in scope.tags, which would leave the VM outside its scope"
    } else {
        return None;
    };
    Some(format!("the tag {key:?} {problem}"))
}

fn too_many(field: &str, count: usize) -> Error {
    let problem = format!(
        "{count} tags are too many: a VM has at most {MAX_TAGS}, with its name and its cluster's tag"
    );
    Error::invalid(field, problem)
}
