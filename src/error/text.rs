//! Keeps an error's texts short, printable and free of secrets.

const CUT: &str = "...";
const REDACTED: &str = "[redacted]";
/// A shorter secret is not redacted, since it could match an ordinary word.
const SHORTEST_SECRET: usize = 8;

/// `text` as one line of at most `limit` bytes, with no control characters.
pub(crate) fn one_line(text: &str, limit: usize) -> String {
    let mut line = String::new();
    for word in text.split(is_blank).filter(|word| !word.is_empty()) {
        if line.len() > limit {
            break;
        }
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(word);
    }
    cut(&mut line, limit);
    line
}

/// White space, control characters, and the marks that reorder text on a screen.
fn is_blank(c: char) -> bool {
    c.is_whitespace()
        || c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shortens `text` to at most `limit` bytes, and marks the cut if the mark fits.
pub(super) fn cut(text: &mut String, limit: usize) {
    if text.len() <= limit {
        return;
    }
    match limit.checked_sub(CUT.len()) {
        Some(kept) => {
            text.truncate(text.floor_char_boundary(kept));
            text.push_str(CUT);
        }
        None => text.clear(),
    }
}

/// Replaces `secret` in a `text` that [`one_line`] made, also where only its beginning is there.
pub(super) fn redact(text: &str, secret: &str) -> String {
    let secret = one_line(secret, usize::MAX);
    if secret.len() < SHORTEST_SECRET {
        return text.to_owned();
    }
    let beginning = &secret[..secret.ceil_char_boundary(2 * SHORTEST_SECRET)];
    let (mut redacted, mut rest) = (String::new(), text);
    while let Some(at) = rest.find(beginning) {
        let same = rest[at..].chars().zip(secret.chars()).take_while(|(a, b)| a == b);
        redacted.extend([&rest[..at], REDACTED]);
        rest = &rest[at + same.map(|(c, _)| c.len_utf8()).sum::<usize>()..];
    }
    redacted + rest
}
