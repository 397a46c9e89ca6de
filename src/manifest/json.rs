//! Turns JSON into the YAML that means the same. It differs by its `//` and `/* */` comments, which
//! YAML would read as text, and by a few characters that YAML wants escaped.
//!
//! In YAML, `s3://bucket//key` and `a // b` are values. So comments are dropped only from a file
//! that is JSON, or that makes no sense as YAML while it has them.

use std::sync::LazyLock;

use jsonc_parser::{ParseOptions, Scanner, ScannerOptions, parse_to_serde_value, tokens::Token};
use regex::Regex;
use serde::de::IgnoredAny;

use super::variables;

/// The syntax around the comments.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    /// Text may be unquoted, so a comment begins only where a word does.
    Yaml,
}

/// Whether the file is JSON that may not be YAML. As in JSON5, its keys may be unquoted.
pub fn needs_translating(text: &str) -> bool {
    /// Where JSON5 would see a comment, YAML libraries write `data: 1234//8A` and `[a, //b]`.
    static SLASHES_IN_A_WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[[:word:]]: [-+.[:word:]]+/[/*]|[,\[{] ?/[/*][^ ]")
            .expect("the pattern is valid")
    });
    let differs = || text.contains("//") || text.contains("/*") || text.contains(needs_escape);
    if !text.trim_start().starts_with(['{', '[', '/']) || !differs() {
        return false;
    }
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: !SLASHES_IN_A_WORD.is_match(text),
        ..ParseOptions::default()
    };
    let parses = |document| parse_to_serde_value::<IgnoredAny>(document, &options).is_ok();
    variables::as_zeros(text).split("\n---").all(parses)
}

fn needs_escape(c: char) -> bool {
    matches!(c, '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether text that YAML found unquoted, between `before` and `after`, was meant as a comment.
pub fn was_a_comment(before: &str, unquoted: &str, after: &str) -> bool {
    let is_value = || before.trim_end().ends_with(':');
    match unquoted.split_at_checked(2) {
        Some(("//", rest)) => {
            (rest.contains('\n') || (rest.starts_with(' ') && !after.starts_with(':')))
                && !is_value()
        }
        Some(("/*", rest)) => (rest.starts_with(' ') || rest.contains("*/ ")) && !is_value(),
        _ => false,
    }
}

/// The text without its comments, and with those characters escaped. Lines keep their numbers.
pub fn as_yaml(text: &str, syntax: Syntax) -> String {
    let mut kept = String::with_capacity(text.len());
    let (mut rest, mut in_brackets) = (text, false);
    loop {
        let mut scanner = Scanner::new(rest, &ScannerOptions::default());
        let token = scanner.scan();
        let (space, from_token) = rest.split_at(scanner.token_start());
        let mut length = scanner.token_end() - scanner.token_start();
        kept.push_str(space);
        match token {
            Ok(Some(Token::CommentLine(comment) | Token::CommentBlock(comment))) => {
                kept.extend(comment.matches('\n'));
                rest = &from_token[length..];
                continue;
            }
            Ok(Some(Token::OpenBrace | Token::OpenBracket)) => in_brackets = true,
            // Block YAML can have such comments only at its top.
            _ if !in_brackets => return kept + from_token,
            Ok(None) => return kept,
            // A comment that never ends, for the YAML parser to report.
            Err(_) if from_token.starts_with("/*") => return kept + from_token,
            Ok(Some(Token::Word(_) | Token::Number(_))) if syntax == Syntax::Yaml => {
                length = word_length(from_token);
            }
            Ok(Some(_)) => {}
            Err(_) => length = word_length(from_token),
        }
        let has_escapes = from_token.starts_with('"');
        for c in from_token[..length].chars() {
            if has_escapes && needs_escape(c) {
                kept.push_str(&format!("\\u{:04x}", u32::from(c)));
            } else {
                kept.push(c);
            }
        }
        rest = &from_token[length..];
    }
}

/// At least one character, unless `text` is empty.
fn word_length(text: &str) -> usize {
    let ends_word = |&(_, c): &(usize, char)| c.is_whitespace() || ",[]{}".contains(c);
    text.char_indices().skip(1).find(ends_word).map_or(text.len(), |(at, _)| at)
}
