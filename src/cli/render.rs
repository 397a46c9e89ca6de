//! VMs and errors as text for people. Every value passes through [`safe`].

use std::{
    fmt::Write,
    io::{self, IsTerminal},
    time::SystemTime,
};

use anstyle::{AnsiColor, Style};
use textwrap::{Options, WordSplitter};

use crate::v1::{self, ErrorCode, Retry, Vm, VmState};

const PLAIN: Style = Style::new();
const BOLD: Style = Style::new().bold();
const PROSE_WIDTH: usize = 80;

/// Whether a terminal would obey the character, or reorder the text around it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text from a tag, a file or the cloud, with anything that a terminal would obey spelt out.
pub fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Safe text that starts at `column`. On a terminal it goes on at `indent` in further lines;
/// anywhere else it stays one line, for grep.
fn prose(text: &str, column: usize, indent: usize) -> String {
    let on_terminal = io::stdout().is_terminal() && io::stderr().is_terminal();
    if on_terminal { wrap(&safe(text), column, indent) } else { safe(text) }
}

/// Never splits a word, so that an id or an ARN can be copied.
fn wrap(text: &str, column: usize, indent: usize) -> String {
    let (label, indent) = (" ".repeat(column), " ".repeat(indent));
    let options = Options::new(PROSE_WIDTH)
        .initial_indent(&label)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(text, options).chars().skip(column).collect()
}

#[derive(Clone, Copy)]
pub enum Level {
    Error,
    Warning,
    Note,
    Problem,
    Unchecked,
    Failure,
    Meaning,
}

pub fn headline(level: Level, text: &str) -> String {
    let (label, colour) = match level {
        Level::Error => ("error", AnsiColor::Red),
        Level::Warning => ("warning", AnsiColor::Yellow),
        Level::Note => ("note", AnsiColor::Cyan),
        Level::Problem => ("problem", AnsiColor::Red),
        Level::Unchecked => ("not checked", AnsiColor::Yellow),
        Level::Failure => ("failure", AnsiColor::Red),
        Level::Meaning => ("meaning", AnsiColor::Cyan),
    };
    let style = colour.on_default().bold();
    format!("{style}{label}:{style:#} {}\n", prose(text, label.len() + 2, label.len() + 2))
}

/// What happened, who must act, whether to retry, and what to do.
pub fn error(level: Level, error: &v1::Error) -> String {
    let who = match error.code() {
        ErrorCode::Unauthorized => "the owner of the credentials or the policy",
        ErrorCode::InvalidParameter => "the author of the spec or the command",
        ErrorCode::FailedDependency => "the operator of the AWS account",
        ErrorCode::Transient => "nobody, unless it lasts",
        ErrorCode::Unspecified => "",
    };
    let retry = match (error.retry(), error.retry_after) {
        (Retry::Retryable, Some(after)) if error.code() == ErrorCode::FailedDependency => {
            format!("yes, after {after}, in case a recent change has yet to take effect")
        }
        (Retry::Retryable, Some(after)) => format!("yes, after {after}"),
        (Retry::Retryable, None) => "yes".to_owned(),
        (Retry::Unspecified, _) => String::new(),
        _ => "no, not until something is changed".to_owned(),
    };
    let outcome =
        "something may have changed in AWS; repeating the same command is safe".to_owned();
    let code = match error.code() {
        ErrorCode::Unspecified => "",
        code => code.as_str_name().trim_start_matches("ERROR_CODE_"),
    };
    let cloud = error.cloud.clone().unwrap_or_default();
    let said = [&*cloud.action, &cloud.code, &cloud.message].into_iter();
    let said: Vec<_> = said.filter(|part| !part.is_empty()).collect();
    let facts = [
        ("Who must act", who),
        ("Retry", &retry),
        ("What to do", &error.remedy),
        ("Outcome", if error.outcome_unknown { &outcome } else { "" }),
        ("Field", &error.field),
        ("VM", error.metadata.get("provider_id").map_or("", String::as_str)),
        ("Code", code),
        ("Reason", &error.reason),
        ("AWS said", &said.join(": ")),
        ("Request id", &cloud.request_id),
    ];
    headline(level, &error.message)
        + &labelled("  ", facts.map(|(label, text)| (label, vec![text.to_owned()])))
}

/// A label beside each list of lines, leaving out what is empty.
fn labelled<const N: usize>(indent: &str, facts: [(&str, Vec<String>); N]) -> String {
    let width = facts.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let column = indent.len() + width + 2;
    let mut text = String::new();
    for (mut label, lines) in facts {
        for line in lines.iter().filter(|line| !line.is_empty()) {
            let line = prose(line, column, column);
            let _ = writeln!(text, "{indent}{BOLD}{label:width$}{BOLD:#}  {line}");
            label = "";
        }
    }
    text
}

pub fn state(vm: &Vm) -> String {
    match vm.state() {
        VmState::Unspecified => "unknown".to_owned(),
        state => state.as_str_name().trim_start_matches("VM_STATE_").to_ascii_lowercase(),
    }
}

/// The VM's name and id, or its id if it has no name.
pub fn title(vm: &Vm) -> String {
    match vm.name.as_str() {
        "" => vm.instance_id.clone(),
        name => format!("{name} ({})", vm.instance_id),
    }
}

fn launched(vm: &Vm) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_second(vm.launch_time?.seconds).ok()
}

fn age(vm: &Vm) -> String {
    let since = launched(vm).map(|time| SystemTime::from(time).elapsed().unwrap_or_default());
    since.map_or_else(String::new, |since| match since.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    })
}

fn origin(vm: &Vm) -> &'static str {
    if vm.foreign { "foreign" } else { "vmdriver" }
}

/// All that is known of one VM.
pub fn details(vm: &Vm) -> String {
    let one = |text: &str| vec![text.to_owned()];
    let addresses = vm.addresses.iter().map(|it| format!("{} ({})", it.address, it.r#type));
    let source_dest_check = vm.source_dest_check.map(|on| if on { "on" } else { "off" });
    let facts = [
        ("Name", one(&vm.name)),
        ("State", one(&state(vm))),
        ("Provider id", one(&vm.provider_id)),
        ("Node name", one(&vm.node_name)),
        ("Zone", one(&vm.zone)),
        ("Subnet", one(&vm.subnet)),
        ("Groups", vm.security_groups.clone()),
        ("Type", one(&vm.instance_type)),
        ("Market", one(&vm.market)),
        ("Image", one(&vm.image)),
        ("Launched", launched(vm).iter().map(|time| format!("{time} ({} ago)", age(vm))).collect()),
        ("Origin", one(origin(vm))),
        ("Addresses", addresses.collect()),
        ("IPv6 prefixes", vm.ipv6_prefixes.clone()),
        ("Source check", one(source_dest_check.unwrap_or_default())),
        ("Volumes", vm.volume_ids.clone()),
        ("Tags", vm.tags.iter().map(|(key, value)| format!("{key}={value}")).collect()),
    ];
    let failure = vm.failure.as_ref().map(|it| format!("\n{}", error(Level::Failure, it)));
    labelled("", facts) + &failure.unwrap_or_default()
}

/// One cell's text, already safe, and its colour.
pub struct Cell(String, Style);

impl Cell {
    pub fn new(text: &str) -> Self {
        Self(if text.is_empty() { "-".to_owned() } else { safe(text) }, PLAIN)
    }
}

const COLUMNS: [&str; 9] =
    ["NAME", "STATE", "INSTANCE", "TYPE", "MARKET", "ZONE", "ADDRESS", "AGE", "ORIGIN"];

/// The cells of [`COLUMNS`], and the reason of the VM's failure if it has one.
pub fn row(vm: &Vm, state: &str) -> Vec<Cell> {
    let address = vm.addresses.iter().find(|address| address.r#type == "InternalIP");
    let address = address.map_or("", |address| &address.address);
    let texts = [
        &vm.name,
        state,
        &vm.instance_id,
        &vm.instance_type,
        &vm.market,
        &vm.zone,
        address,
        &age(vm),
        origin(vm),
    ];
    let mut cells = Vec::from(texts.map(Cell::new));
    cells[1].1 = match vm.state() {
        _ if vm.failure.is_some() => AnsiColor::Red.on_default(),
        VmState::Running => AnsiColor::Green.on_default(),
        VmState::Terminated | VmState::Unspecified => PLAIN.dimmed(),
        _ => AnsiColor::Yellow.on_default(),
    };
    cells.extend(vm.failure.as_ref().map(|failure| Cell::new(&failure.reason)));
    cells
}

pub fn header<'a>(columns: impl IntoIterator<Item = &'a str>) -> Vec<Cell> {
    columns.into_iter().map(|column| Cell(column.to_owned(), BOLD)).collect()
}

/// Lays out rows. Its columns only ever widen, so that later rows line up with earlier ones.
#[derive(Default)]
pub struct Table {
    pub widths: Vec<usize>,
}

impl Table {
    pub fn lay_out(&mut self, rows: &[Vec<Cell>]) -> String {
        for row in rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            for (width, Cell(text, _)) in self.widths.iter_mut().zip(row) {
                *width = text.chars().count().max(*width);
            }
        }
        let mut table = String::new();
        for row in rows {
            let mut padding = 0;
            for (width, Cell(text, style)) in self.widths.iter().zip(row) {
                let _ = write!(table, "{:padding$}{style}{text}{style:#}", "");
                padding = (width - text.chars().count()).min(256) + 2;
            }
            table.push('\n');
        }
        table
    }
}

pub fn table(vms: &[Vm]) -> String {
    let failure = vms.iter().any(|vm| vm.failure.is_some()).then_some("FAILURE");
    let mut rows = vec![header(COLUMNS.into_iter().chain(failure))];
    rows.extend(vms.iter().map(|vm| row(vm, &state(vm))));
    Table::default().lay_out(&rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_wraps_between_words() {
        let arn = "x-".repeat(45);
        assert_eq!(wrap(&format!("één two six {arn}"), 73, 2), format!("één two\n  six\n  {arn}"));
    }
}
