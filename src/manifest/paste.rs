//! What pasting from a web page or a chat, or joining files with `cat`, adds to a file: a Markdown
//! fence, no-break spaces in place of spaces, and byte-order marks.
//!
//! A value may hold any of these too, so a file is repaired only if it makes no sense as it is.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const NO_BREAK_SPACE: char = '\u{a0}';
const BYTE_ORDER_MARK: char = '\u{feff}';
const KEY: &str = r#""?[-./_a-zA-Z0-9]+"?:"#;

/// Whether the parser read a no-break space or a byte-order mark as part of the value `unquoted`,
/// although its place after `before` shows that it was meant as white space.
pub fn was_misread(before: &str, unquoted: &str) -> bool {
    static UNSEPARATED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r"^(-|{KEY})\xa0")).expect("the pattern is valid"));
    let ends_a_line = |text: &str| text.is_empty() || text.ends_with('\n');
    if let Some(rest) = unquoted.strip_prefix([NO_BREAK_SPACE, BYTE_ORDER_MARK]) {
        let line_start = before.trim_end_matches(' ');
        let indent = before.len() - line_start.len();
        // Indents come in pairs of spaces, so a lone mark after whole pairs is a letter.
        let is_letter =
            indent > 0 && indent.is_multiple_of(2) && !rest.starts_with([' ', NO_BREAK_SPACE, '"']);
        return (ends_a_line(line_start) && !is_letter) || before.ends_with(':');
    }
    UNSEPARATED.is_match(unquoted) && ends_a_line(before.trim_end_matches([' ', '-']))
}

/// Drops fences and marks, and puts spaces in each line's indent and after its key.
pub fn repaired(text: &str) -> String {
    static LINE_START: LazyLock<Regex> = LazyLock::new(|| {
        let (fence, layout) = ("```[a-zA-Z]* *$", format!(r"[- \xa0]*(?:{KEY}[ \xa0]*)?"));
        Regex::new(&format!("(?m)^{BYTE_ORDER_MARK}*(?:{fence}|({layout}))"))
            .expect("the pattern is valid")
    });
    let layout =
        |start: &Captures| start.get(1).map_or("", |it| it.as_str()).replace(NO_BREAK_SPACE, " ");
    LINE_START.replace_all(text, layout).into_owned()
}
