//! Finds a code and its text in an error that was printed as an object.
//!
//! Every language has its own punctuation for that, and a paste is often only part of one, so this
//! looks for the two keys instead of parsing.

use std::sync::LazyLock;

use regex::{Captures, Match, Regex};

use super::lines;
use crate::pattern::regex;

/// What stands between a key and its value: in JSON, YAML, logfmt, XML, Python, Ruby, Go or Rust.
const IS: &str = r#"["']? *(?:=>|[:=>])[ \t]*(?:Some\(\s*)?"#;

static CODE: LazyLock<Regex> = LazyLock::new(|| {
    let key = r"\b(?i:(?:aws_?)?(?:err(?:or)?[_ ]?)?code|__type|name|reason)";
    regex(&format!(r#"{key}{IS}["']?(?<code>[A-Z][A-Za-z0-9]*(?:\.[A-Z][A-Za-z0-9]*)*)\b"#))
});
static MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
    let key = r"\b(?i:(?:aws_?)?(?:err(?:or)?[_ ]?)?(?:message|msg))";
    let quoted = r#""(?<double>(?:[^"\\]|\\.)*)"|'(?<single>(?:[^'\\]|''|\\.)*)'|`(?<back>[^`]*)`"#;
    regex(&format!(r"{key}{IS}(?:{quoted}|(?:[|>]-? )?(?<bare>[^\n<]*))"))
});
/// The key after a value that has no quotes, as Go prints one.
static NEXT_KEY: LazyLock<Regex> =
    LazyLock::new(|| regex(r",? (?:Fault|Type|Code|RequestI[dD]|noSmithyDocumentSerde)[:=]"));

/// The first code in `log` that is `wanted`, with the message that is nearest to it.
pub(super) fn code_and_text(log: &str, wanted: impl Fn(&str) -> bool) -> Option<(&str, String)> {
    let code =
        CODE.captures_iter(log).filter_map(|it| it.name("code")).find(|it| wanted(it.as_str()))?;
    // A message within the same braces as the code is preferred.
    let distance = |message: &Captures<'_>| {
        let between = between(log, message.get_match(), code);
        (between.contains(['{', '}']), between.len())
    };
    // The list of messages is cut short, since each comparison reads the text between.
    let message = MESSAGE.captures_iter(log).take(100).min_by_key(distance)?;
    Some((code.as_str(), text(&message)))
}

fn between<'a>(log: &'a str, one: Match<'_>, other: Match<'_>) -> &'a str {
    log.get(one.end().min(other.end())..one.start().max(other.start())).unwrap_or_default()
}

fn text(message: &Captures<'_>) -> String {
    let value = |name| message.name(name).map(|it| it.as_str());
    if let Some(bare) = value("bare") {
        let bare = NEXT_KEY.split(bare).next().unwrap_or_default();
        let entities = [("&apos;", "'"), ("&#39;", "'"), ("&quot;", "\""), ("&amp;", "&")];
        let bare = entities.iter().fold(bare.to_owned(), |text, (from, to)| text.replace(from, to));
        return lines::text_from(&bare, 0);
    }
    let single = value("single").map(|it| it.replace("''", "'"));
    lines::unescaped(single.as_deref().or(value("double")).or(value("back")).unwrap_or_default())
}
