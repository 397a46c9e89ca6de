//! The words of a log that may name an error, and the text that goes with each.

use std::sync::LazyLock;

use regex::Regex;

use super::lines;
use crate::pattern::regex;

static WORD: LazyLock<Regex> =
    LazyLock::new(|| regex(r"[A-Za-z][A-Za-z0-9_]*(?:\.[A-Z][A-Za-z0-9]*)*"));
/// What programs put between a code and its text, in place of a plain colon or beside it.
static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"^[)\]'"`>]*(?: ?\((?:client|server|[0-9]{3})\))?[ \t]*(?:=>|->|[-–—:,;.|=])?[ \t]*"#)
});
/// All that comes before the text of a line which ends in its code.
static PREAMBLE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^.*(?:(?i:error|exception|failed|failure)|'): +"));

/// How much the place and form of a word suggest that it names an error, strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Prominence {
    /// It stands alone, before a colon as in Go's SDK v1 and the driver's log, or as Ruby's class.
    Label,
    /// It has several capitals, so it is no plain word.
    Compound,
    /// It may be a plain word such as "Unsupported", but is set off from the words around it.
    SetOff,
}

pub(super) struct Name<'a> {
    pub word: &'a str,
    pub prominence: Prominence,
    pub end: usize,
    log: &'a str,
}

/// The words that may name an error, sorted by prominence and then by their place in the log.
pub(super) fn all(log: &str) -> Vec<Name<'_>> {
    let name = |found: regex::Match<'_>| {
        let (before, after) = (&log[..found.start()], &log[found.end()..]);
        let word = &log[found.range()];
        Some(Name { word, prominence: prominence(before, word, after)?, end: found.end(), log })
    };
    let mut names: Vec<_> = WORD.find_iter(log).filter_map(name).collect();
    names.sort_by_key(|name| name.prominence);
    names
}

fn prominence(before: &str, word: &str, after: &str) -> Option<Prominence> {
    let is_capitalized = word.starts_with(char::is_uppercase);
    let is_labelled = after.starts_with(':') || before.ends_with("::Errors::");
    let begins_line = before.is_empty() || before.ends_with('\n');
    let is_set_off = (before.ends_with(['(', '[', '"', '\''])
        && after.starts_with([')', ']', '"', '\'']))
        || [" => ", " - ", " (client)", " (server)"].iter().any(|it| after.starts_with(it))
        || (begins_line
            && after.trim_start_matches([' ', '.', ',', '\t']).starts_with(char::is_uppercase));
    if (before.is_empty() && after.is_empty()) || (is_capitalized && is_labelled) {
        Some(Prominence::Label)
    } else if word.chars().filter(char::is_ascii_uppercase).count() > 1 {
        Some(Prominence::Compound)
    } else {
        (is_capitalized && is_set_off).then_some(Prominence::SetOff)
    }
}

impl Name<'_> {
    pub fn is_compound(&self) -> bool {
        self.word.chars().filter(char::is_ascii_uppercase).count() > 1
    }

    /// What the log says after the name or, where the name ends its line in brackets, before it.
    pub fn text(&self) -> String {
        let (before, after) = (&self.log[..self.end - self.word.len()], &self.log[self.end..]);
        let line_before = before.rsplit('\n').next().unwrap_or_default();
        let opened = line_before.trim_end_matches(|c: char| c.is_alphanumeric() || c == ':');
        let rest_of_line = after.lines().next().unwrap_or_default();
        if let Some(text) = opened.strip_suffix(" (")
            && matches!(rest_of_line.trim_end_matches(['.', ' ']), ")")
        {
            return PREAMBLE.replace(text, "").into_owned();
        }
        let separator = SEPARATOR.find(after).map_or("", |it| it.as_str());
        // A quote after the name closes the string that it stands in, and so ends its text.
        if separator.starts_with(['"', '\'']) && !separator.contains([':', '-']) {
            return String::new();
        }
        let text = lines::text_from(self.log, self.end + separator.len());
        // Rails prints `Code (text):`.
        let bracketed =
            text.strip_prefix('(').and_then(|it| it.trim_end_matches(':').strip_suffix(')'));
        bracketed.unwrap_or(&text).to_owned()
    }
}
