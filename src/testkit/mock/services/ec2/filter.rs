//! Filters: all must hold, and within one any value may match.

use std::collections::BTreeSet;

use crate::testkit::mock::{
    protocol::{Form, Pattern, Refusal, ensure},
    state::Tags,
};

const MAX_FILTERS: usize = 50;
const MAX_VALUES: usize = 200;
const MAX_LENGTH: usize = 255;

pub(super) struct Filters<'a>(Vec<Filter<'a>>);

struct Filter<'a> {
    name: &'a str,
    literals: BTreeSet<String>,
    patterns: Vec<Pattern>,
}

impl<'a> Filters<'a> {
    /// `known` are the names that the action takes besides those for tags.
    pub fn parse(form: &Form<'a>, known: &[&str]) -> Result<Self, Refusal> {
        let exceeded = |message: String| Refusal::client("FilterLimitExceeded", message);
        let forms = form.structures("Filter");
        ensure(forms.len() <= MAX_FILTERS, || {
            exceeded(format!("The maximum number of filters on a single call is {MAX_FILTERS}"))
        })?;
        let (mut filters, mut total) = (Vec::new(), 0);
        for form in forms {
            let (name, values) = (form.get("Name").unwrap_or(""), form.list("Value"));
            ensure(is_on_tags(name) || known.contains(&name), || invalid(name))?;
            total += values.len();
            ensure(total <= MAX_VALUES, || {
                exceeded(format!(
                    "The maximum number of filter values specified on a single call is {MAX_VALUES}"
                ))
            })?;
            ensure(values.iter().all(|value| value.chars().count() <= MAX_LENGTH), || {
                exceeded(format!(
                    "The maximum length for a filter value is {MAX_LENGTH} characters"
                ))
            })?;
            filters.push(Filter::new(name, &values));
        }
        Ok(Self(filters))
    }

    /// The only values that can pass the filter `name`, if there is one and it has no wildcard.
    pub fn literals(&self, name: &str) -> Option<&BTreeSet<String>> {
        let filter = self.0.iter().find(|it| it.name == name && it.patterns.is_empty())?;
        Some(&filter.literals)
    }

    /// What can pass the filter `name`, if there is one: whole values, and beginnings of values.
    pub fn literals_and_prefixes(
        &self,
        name: &str,
    ) -> Option<(&BTreeSet<String>, BTreeSet<String>)> {
        let filter = self.0.iter().find(|it| it.name == name)?;
        Some((&filter.literals, filter.patterns.iter().map(Pattern::prefix).collect()))
    }

    /// Fails if there is a filter for tags.
    pub fn refuse_tags(&self) -> Result<(), Refusal> {
        self.0.iter().try_for_each(|it| ensure(!is_on_tags(it.name), || invalid(it.name)))
    }

    /// `attribute` gives the resource's value for each of the known names.
    pub fn pass<T: AsRef<str>>(&self, tags: &Tags, attribute: impl Fn(&str) -> Option<T>) -> bool {
        self.pass_with(tags, |filter| {
            attribute(filter.name).is_some_and(|it| filter.matches(it.as_ref()))
        })
    }

    /// `attributes` pairs names with the resource's values, of which any one may match.
    pub fn pass_any(&self, tags: &Tags, attributes: &[(&str, String)]) -> bool {
        self.pass_with(tags, |filter| {
            attributes.iter().any(|(name, value)| *name == filter.name && filter.matches(value))
        })
    }

    fn pass_with(&self, tags: &Tags, attribute_passes: impl Fn(&Filter) -> bool) -> bool {
        self.0.iter().all(|filter| match (filter.name, filter.name.strip_prefix("tag:")) {
            (_, Some(key)) => tags.get(key).is_some_and(|value| filter.matches(value)),
            ("tag-key", _) => tags.keys().any(|key| filter.matches(key)),
            ("tag-value", _) => tags.values().any(|value| filter.matches(value)),
            _ => attribute_passes(filter),
        })
    }
}

impl<'a> Filter<'a> {
    fn new(name: &'a str, values: &[&str]) -> Self {
        let mut filter = Self { name, literals: BTreeSet::new(), patterns: Vec::new() };
        for pattern in values.iter().map(|value| Pattern::new(value)) {
            match pattern.literal() {
                Some(literal) => drop(filter.literals.insert(literal)),
                None => filter.patterns.push(pattern),
            }
        }
        filter
    }

    fn matches(&self, text: &str) -> bool {
        self.literals.contains(text) || self.patterns.iter().any(|pattern| pattern.fits(text))
    }
}

fn is_on_tags(name: &str) -> bool {
    name.starts_with("tag:") || name == "tag-key" || name == "tag-value"
}

fn invalid(name: &str) -> Refusal {
    Refusal::invalid(format!("The filter '{name}' is invalid"))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn wildcards_agree_with_a_regex(value in "[aé*?]{0,6}", text in "[aé]{0,5}") {
            let regex = format!("^{}$", value.replace('?', ".?").replace('*', ".*"));
            let expected = regex::Regex::new(&regex).unwrap().is_match(&text);
            prop_assert_eq!(Filter::new("", &[&value]).matches(&text), expected);
        }

        #[test]
        fn an_escaped_value_matches_only_itself(value in r"[a*?\\]{0,3}", text in r"[a*?\\]{0,3}") {
            let escaped = value.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?");
            let filter = Filter::new("", &[&escaped]);
            prop_assert!(filter.matches(&value));
            prop_assert_eq!(filter.matches(&text), text == value);
        }
    }
}
