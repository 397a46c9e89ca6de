//! Undoes what a terminal or a program did to a message's lines, and finds where the message ends.

use std::sync::LazyLock;

use regex::Regex;

use crate::pattern::regex;

static COLOUR: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:\x1b|\\u001b)\[[0-9;]*m"));
/// The frame that Terraform and others draw around a message, and a mail's quoting.
static FRAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^[ \t]*(?:[│┃╷╵|] ?|>+(?: |$))+|[ \t]*[│┃][ \t]*$"));
/// A backslash that continues a line, as in YAML's double-quoted strings.
static CONTINUATION: LazyLock<Regex> = LazyLock::new(|| regex(r"\\\n[ \t]*\\?"));
/// A line that cannot be the rest of the message before it.
static NEW_ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?x)^\s*(?:
            $
          | \[?[0-9]{4}[-/][0-9]{2}[-/][0-9]{2} | \[?[0-9]{2}:[0-9]{2}:[0-9]{2} | [IWEF][0-9]{4}\s
          | \[?(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\b | (?:time|ts|level)= | \{ | \$\s
          | (?:Error|Warning|Normal|[Cc]aused\sby|Traceback|During\shandling)\b | make(?:\[[0-9]+\])?:
          | at\s.*(?:\(.*\)|:[0-9]+)\s*\{?$ | File\s" | from\s\S+:[0-9]+ | \S+\.go:[0-9]+
          | (?:github\.com|[a-z.]*k8s\.io)/\S+$ | with\s\S+\.\S+,$ | on\s\S+\sline\s[0-9]
        )"#,
    )
});
/// A key of YAML, of `kubectl describe` or of an object that is printed with one on each line.
static KEY: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^\s*(?:- )?[A-Za-z][\w.-]*(?: [A-Z]\w*)* *:(?:\s|$)"));
static MESSAGE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)^\s*(?:- )?(?:error ?)?(?:message|msg|description|code|reason) *:")
});

/// `text` without colours and frames.
pub(super) fn plain(text: &str) -> String {
    let text = COLOUR.replace_all(text, "").replace("\r\n", "\n");
    let text = FRAME.replace_all(text.trim_start_matches('\u{feff}'), "");
    CONTINUATION.replace_all(&text, "").into_owned()
}

/// `text` with each message on one line, where its lines were broken between words.
pub(super) fn unwrapped(text: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut joined = String::new();
    // The first line of the current entry, and the last.
    let (mut first, mut last) = ("", "");
    for line in text.lines() {
        let is_next_key = KEY.is_match(line)
            && (indent(line) < indent(last)
                || (indent(line) == indent(first)
                    && (MESSAGE_KEY.is_match(line) || MESSAGE_KEY.is_match(first))));
        if last.trim().is_empty() || is_next_key || NEW_ENTRY.is_match(line) {
            joined.push('\n');
            first = line;
        } else if !last.strip_suffix('-').is_some_and(|it| it.ends_with(char::is_alphanumeric)) {
            joined.push(' ');
        }
        joined.push_str(line.trim());
        last = line;
    }
    joined.trim().to_owned()
}

/// A terminal breaks lines at its width, even within a word.
pub(super) struct Uncut {
    /// The text with those breaks removed.
    pub text: String,
    /// So many lines have the same length that they were hardly broken between words.
    pub is_likely: bool,
}

/// `None` if no line of `text` looks cut at a terminal's width.
pub(super) fn uncut(text: &str) -> Option<Uncut> {
    const NARROWEST: usize = 20;
    const USUAL_WIDTHS: [usize; 4] = [80, 100, 120, 132];

    let lines: Vec<_> = text.trim_end().lines().map(|line| (line, line.chars().count())).collect();
    let width = lines.iter().map(|&(_, length)| length).max().filter(|&it| it >= NARROWEST)?;
    let (_, broken) = lines.split_last()?;
    let full = broken.iter().filter(|&&(_, length)| length == width).count();
    let ending = |length| if length == width { "" } else { "\n" };
    let text = lines.iter().flat_map(|&(line, length)| [line, ending(length)]).collect();
    let is_likely = (full >= 3 && full * 4 > broken.len() * 3)
        || (full == broken.len() && USUAL_WIDTHS.contains(&width));
    (full > 0).then_some(Uncut { text, is_likely })
}

/// AWS's text, from `start` to the end of its line or of the string or brackets that it stands in.
pub(super) fn text_from(log: &str, start: usize) -> String {
    let (before, rest) = log.split_at(start);
    let before = before.rsplit('\n').next().unwrap_or_default();
    let rest = rest.trim_start().lines().next().unwrap_or_default();
    let in_string = quotes(before).count() % 2 == 1;
    let end = if in_string { quotes(rest).next().unwrap_or(rest.len()) } else { rest.len() };
    let text = &rest[..end];
    // Outside a string a backslash is AWS's own, unless the log has flattened a line break.
    let text = if in_string || text.contains("\\n") {
        unescaped(text)
    } else {
        text.replace("\\\"", "\"")
    };
    let text = unwrapped(&text);
    let text = text.lines().next().unwrap_or_default();
    let text = text.split("status code:").next().unwrap_or_default();
    let text = before_unopened_bracket(text).trim();
    // YAML and Python also put strings in single quotes, but AWS's texts are full of those.
    let is_single_quoted = !in_string && before.matches('\'').count() % 2 == 1;
    match text.strip_suffix('\'') {
        Some(inner) if is_single_quoted => inner.replace("''", "'"),
        _ => text.to_owned(),
    }
}

/// Where the double quotes are that no backslash escapes.
fn quotes(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices('"').map(|(at, _)| at).filter(|&at| !text[..at].ends_with('\\'))
}

fn before_unopened_bracket(text: &str) -> &str {
    let mut depth = 0;
    let unopened = text.find(|c| {
        depth += i64::from("([{".contains(c)) - i64::from(")]}".contains(c));
        depth < 0
    });
    &text[..unopened.unwrap_or(text.len())]
}

/// `text` with one level of a string's backslash escapes undone.
pub(super) fn unescaped(text: &str) -> String {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"\\(?:u([0-9a-fA-F]{4})|([nrt"'/\\]))"#));

    let character = |found: &regex::Captures<'_>| match found.get(2).map(|it| it.as_str()) {
        Some("n") => "\n".to_owned(),
        Some("r" | "t") => " ".to_owned(),
        Some(itself) => itself.to_owned(),
        None => {
            let code = u32::from_str_radix(&found[1], 16).ok().and_then(char::from_u32);
            code.unwrap_or(char::REPLACEMENT_CHARACTER).to_string()
        }
    };
    ESCAPE.replace_all(text, character).into_owned()
}
