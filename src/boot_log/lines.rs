//! Undoes what a serial console or a terminal does to text: colour codes, carriage returns, wrapped
//! lines, and text that others write into the middle of a line.

use std::sync::LazyLock;

use anstream::adapter::strip_str;
use regex::Regex;

use crate::pattern::regex;

/// Where a serial console wraps its lines, if it does.
const CONSOLE_WIDTH: usize = 80;
/// A log with a longer line than this was not copied from a terminal.
const WIDEST_TERMINAL: usize = 240;

/// Matches the start of a log line, as opposed to the rest of a wrapped one: the kernel's time,
/// systemd's verdict, a date as syslog, Kubernetes or ISO 8601 writes it, or a program's name.
static STAMP: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?x)^\ *(?:
            \[[\ 0-9A-Z]
          | [A-Z][a-z]{2}\ +[0-9]+\ [0-9]{2}: | [IWEF][0-9]{4}\  | [0-9]{4}-[0-9]{2}-[0-9]{2}[T\ ]
          | [a-z0-9-]+\[[0-9]+\]: | Cloud-init\ v\.
        )",
    )
});

/// EC2 writes its own time into a console as it collects the text, even in the middle of a word.
static EC2_STAMP: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\[[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]+\]"));
/// A line of the kernel's that cuts into a program's word, and the rest of that program's line.
static KERNEL_INTERRUPTION: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?<before>[A-Za-z])(?<kernel>\[ *[0-9]+\.[0-9]{6}\] [^\r\n]*)[\r\n]+(?<after>[a-z ][^\r\n]*)",
    )
});

/// The console with one line for each line that a program wrote, [`squeezed`], and begun with `^`
/// so that a phrase can ask for the start of a line.
pub(super) fn normalized(console: &[u8]) -> String {
    let decoded = String::from_utf8_lossy(console);
    let unstamped = EC2_STAMP.replace_all(&decoded, "");
    // Line by line, so that an escape sequence that never ends swallows no more than its line.
    let lines: Vec<_> = KERNEL_INTERRUPTION
        .replace_all(&unstamped, "${before}${after}\n${kernel}")
        .split(['\r', '\n'])
        .filter(|line| !line.is_empty())
        .map(|line| strip_str(line).to_string())
        .collect();
    let longest = lines.iter().map(|line| line.chars().count()).max().unwrap_or_default();
    let width = longest.max(CONSOLE_WIDTH);

    let mut text = String::with_capacity(console.len());
    let (mut width_above, mut began_with_a_stamp) = (0, false);
    for line in &lines {
        // The longest line may just be long. It counts as a terminal's width only if the line began
        // with a stamp and the next line has none.
        let may_wrap = width == CONSOLE_WIDTH || (began_with_a_stamp && width <= WIDEST_TERMINAL);
        let first_word = line.split(' ').next().unwrap_or_default().chars().count();
        let word_did_not_fit =
            may_wrap && width_above > width / 2 && width_above + first_word >= width;
        let has_a_stamp = STAMP.is_match(line);
        let continues_line = (width_above == CONSOLE_WIDTH || word_did_not_fit) && !has_a_stamp;
        if !continues_line {
            text.push_str("\n^");
            began_with_a_stamp = has_a_stamp;
        }
        text.push_str(&squeezed(line));
        width_above = line.chars().count();
    }
    text
}

/// In lower case, and without white space, quotes and backslashes. A wrap may add a space or take
/// one, and each program quotes and escapes in its own way.
pub(super) fn squeezed(text: &str) -> String {
    let counts = |c: &char| !c.is_whitespace() && !"\"'`‘’“”\\".contains(*c);
    text.chars().filter(counts).map(|c| c.to_ascii_lowercase()).collect()
}
