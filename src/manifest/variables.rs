//! `${NAME}` and `${NAME:=default}`, as in clusterctl's templates.
//!
//! They are filled in after parsing, one value at a time, so a variable can never add a key.

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock};

use regex::Regex;

/// Longer than any value that EC2 takes.
const MAX_VALUE_BYTES: usize = 4096;
const MAX_NESTING: usize = 4;

/// Stand-ins for a variable's braces. Unicode sets these aside for a program's own use.
const OPEN: char = '\u{fdd0}';
const CLOSE: char = '\u{fdd1}';

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\$\{(\w+(?::?[=-][\w./@:-]*)?)\}").expect("the pattern is valid")
});

/// Hides the braces of variables, without which `[${A}]` is not YAML.
///
/// A file that has a stand-in of its own, even as an escape, is left alone: [`unmask`] would change it.
pub fn mask(text: &str) -> Option<String> {
    static STAND_IN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"[{OPEN}{CLOSE}]|\\(u|U0000)[fF][dD][dD][01]"))
            .expect("the pattern is valid")
    });
    (text.contains("${") && !STAND_IN.is_match(text))
        .then(|| VARIABLE.replace_all(text, format!("$${OPEN}${{1}}{CLOSE}")).into_owned())
}

/// The text with a number for each variable, to ask a JSON parser whether the rest is JSON.
pub fn as_zeros(text: &str) -> Cow<'_, str> {
    VARIABLE.replace_all(text, "0")
}

pub fn unmask(text: &str) -> String {
    text.replace(OPEN, "{").replace(CLOSE, "}")
}

/// The text with its variables filled in, or what stops that.
pub fn fill(text: &str, values: &BTreeMap<String, String>) -> Result<String, String> {
    let mut filled = String::new();
    append(&mut filled, within_limit(text)?, values, 0)?;
    Ok(filled)
}

fn within_limit(text: &str) -> Result<&str, String> {
    if text.len() > MAX_VALUE_BYTES {
        return Err(format!("the value is longer than {MAX_VALUE_BYTES} bytes"));
    }
    Ok(text)
}

fn append(
    filled: &mut String,
    mut text: &str,
    values: &BTreeMap<String, String>,
    nesting: usize,
) -> Result<(), String> {
    let unsupported = || "only ${NAME} and ${NAME:=default} can be filled in".to_owned();
    while let Some((before, after)) = text.split_once("${") {
        filled.push_str(before);
        if before.ends_with('$') {
            filled.push('{');
            text = after;
            continue;
        }
        if nesting >= MAX_NESTING {
            return Err(unsupported());
        }
        let end = closing_brace(after).ok_or_else(unsupported)?;
        let inside = after[..end].trim();
        let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (name, rest) = inside.split_at(inside.find(|c| !in_name(c)).unwrap_or(inside.len()));
        let default = rest.strip_prefix(':').unwrap_or(rest).strip_prefix(['=', '-']);
        if name.is_empty() || name.len() > 128 || (default.is_none() && !rest.is_empty()) {
            return Err(unsupported());
        }
        let value = values.get(name).filter(|value| !value.is_empty() || default.is_none());
        match (value, default) {
            (Some(value), _) => filled.push_str(within_limit(value)?),
            (None, Some(default)) => append(filled, unquoted(default), values, nesting + 1)?,
            (None, None) => return Err(format!("the variable {name} has no value")),
        }
        within_limit(filled)?;
        text = &after[end + 1..];
    }
    filled.push_str(text);
    Ok(())
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

/// clusterctl fills in before it parses, so to it the quotes of `${KEY:=""}` are YAML's.
fn unquoted(default: &str) -> &str {
    let between = |quote| default.strip_prefix(quote)?.strip_suffix(quote);
    between('"').or_else(|| between('\'')).unwrap_or(default)
}
