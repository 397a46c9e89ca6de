//! The filters of a look-up.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::Filter;

use crate::{ec2::roster, v1};

const MAX_FILTER_CHARS: usize = 255;
/// Leaves room for other filters among the 200 values that a request may have.
const MAX_TAG_KEYS: usize = 190;

/// Filters for EC2 to apply. They may match more than was asked for, and never less: the caller
/// checks each result's ids and tags exactly.
#[derive(Default)]
pub(crate) struct Query(Vec<Filter>);

impl Query {
    pub fn tagged(key: &str) -> Self {
        Self::default().and("tag-key", [key])
    }

    /// Narrows the query by each tag that a filter can express. An empty value matches any.
    pub fn with_tags(self, tags: &BTreeMap<String, String>) -> Self {
        let expressible = |(key, value): &(&String, &String)| {
            !value.is_empty()
                && escape(key) == **key
                && escape(value).chars().count() <= MAX_FILTER_CHARS
        };
        let tags = tags.iter().filter(expressible);
        tags.fold(self, |query, (key, value)| query.and(&format!("tag:{key}"), [value]))
    }

    pub fn not_terminated(self) -> Self {
        let states = ["pending", "running", "stopping", "stopped", "shutting-down"];
        self.and("instance-state-name", states)
    }

    /// Matches resources with a tag whose key begins with `prefix`.
    pub fn tagged_like(prefix: &str) -> Self {
        Self::default().and_pattern("tag-key", &format!("{}*", escape(prefix)))
    }

    /// Matches resources with any of the tag `keys`, which all begin with `prefix`.
    pub fn tagged_any(keys: &[String], prefix: &str) -> Self {
        match keys.len() {
            1..=MAX_TAG_KEYS => Self::default().and("tag-key", keys),
            _ => Self::tagged_like(prefix),
        }
    }

    pub fn spot_and_up(self) -> Self {
        self.and("instance-lifecycle", ["spot"]).and("instance-state-name", ["pending", "running"])
    }

    /// A caller's own filters, which EC2 reads with their wildcards.
    pub(in crate::ec2) fn matching(filters: &[v1::Filter]) -> Self {
        Self(filters.iter().map(|it| filter(&it.name, it.values.clone())).collect())
    }

    /// As much of `selector` as filters can express. `id_filter` is the one that takes its ids.
    pub(in crate::ec2) fn selecting(selector: &v1::Selector, id_filter: &str) -> Self {
        let with_any_value = selector.tags.iter().filter(|(_, value)| value.is_empty());
        let query = Self::matching(&selector.filters).and(id_filter, &selector.ids);
        query.and("tag-key", with_any_value.map(|(key, _)| key)).with_tags(&selector.tags)
    }

    /// Narrows the query to any of `values`, taken as text.
    ///
    /// EC2 does not say how it reads two filters of one name, so a second one is left out.
    pub(in crate::ec2) fn and(
        mut self,
        name: &str,
        values: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let values: Vec<_> = values.into_iter().map(|value| escape(value.as_ref())).collect();
        if !values.is_empty() && self.0.iter().all(|earlier| earlier.name() != Some(name)) {
            self.0.push(filter(name, values));
        }
        self
    }

    /// Narrows the query to the VMs with any of `names`, and to the batches that may have one of them.
    /// Each name takes two filter values.
    pub(in crate::ec2) fn and_named<'a>(
        mut self,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let values =
            names.into_iter().flat_map(|name| [escape(name), roster::shared_name_pattern(name)]);
        self.0.push(filter("tag:Name", values.collect()));
        self
    }

    pub(in crate::ec2) fn and_pattern(mut self, name: &str, pattern: &str) -> Self {
        self.0.push(filter(name, vec![pattern.to_owned()]));
        self
    }

    pub(in crate::ec2) fn filters(&self) -> Option<Vec<Filter>> {
        Some(self.0.clone()).filter(|filters| !filters.is_empty())
    }
}

fn filter(name: &str, values: Vec<String>) -> Filter {
    Filter::builder().name(name).set_values(Some(values)).build()
}

/// Keeps text from acting as a wildcard.
fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?")
}
