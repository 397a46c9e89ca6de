//! The three kinds of pattern in the tables of rules: phrases, codes and regular expressions.

use regex::Regex;

/// Whether `text` has one of `phrases`, which are separated by `|`. A `*` stands for any text.
pub(crate) fn has_phrase(text: &str, phrases: &str) -> bool {
    phrases.split('|').any(|phrase| {
        phrase.split('*').try_fold(text, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    })
}

/// Whether `code` fits `pattern`, which may begin or end with `*`. Case is ignored, since EC2 spells
/// one code both `...ID.NotFound` and `...Id.NotFound`.
pub(crate) fn fits(pattern: &str, code: &str) -> bool {
    let (core, code) = (pattern.trim_matches('*').as_bytes(), code.as_bytes());
    let Some(last) = code.len().checked_sub(core.len()) else { return false };
    let from = if pattern.ends_with('*') { 0 } else { last };
    let to = if pattern.starts_with('*') { last } else { 0 };
    (from..=to).any(|at| code[at..at + core.len()].eq_ignore_ascii_case(core))
}

pub(crate) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants, and tested")
}
