//! Findings as lines for people and as JUnit XML.

use std::{collections::BTreeSet, fmt};

use anstyle::{AnsiColor, Style};
use aws_smithy_xml::encode::XmlWriter;

use super::{Finding, Outcome, expect::NOT_IMPLEMENTED};

const MAX_CALL_LINES: usize = 30;
const MAX_TEXT: usize = 1000;

/// How many cases passed, failed and were skipped.
#[derive(Debug, PartialEq)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl Tally {
    pub fn of(findings: &[Finding]) -> Self {
        let count = |is: fn(&Outcome) -> bool| findings.iter().filter(|it| is(&it.outcome)).count();
        Self {
            passed: count(|it| matches!(it, Outcome::Passed)),
            failed: count(|it| matches!(it, Outcome::Failed { .. })),
            skipped: count(|it| matches!(it, Outcome::Skipped(_))),
        }
    }

    /// A run in which every case was skipped is not a success.
    pub fn is_success(&self) -> bool {
        self.failed == 0 && self.passed > 0
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

/// The RPCs whose cases were skipped because the driver lacks them.
pub fn missing_rpcs(findings: &[Finding]) -> Vec<&str> {
    let rpcs = findings.iter().filter_map(|finding| match &finding.outcome {
        Outcome::Skipped(why) => why.strip_prefix(NOT_IMPLEMENTED),
        _ => None,
    });
    rpcs.collect::<BTreeSet<_>>().into_iter().collect()
}

/// A driver's text, cut short and without the characters that a terminal or XML would misread.
pub(super) fn plain(text: &str) -> String {
    let printable = |c: char| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}');
    let mut chars = text.chars().map(|c| if printable(c) { c } else { ' ' });
    let kept: String = chars.by_ref().take(MAX_TEXT).collect();
    if chars.next().is_some() { kept + "..." } else { kept }
}

impl Finding {
    /// The lines to print beneath the case's own line.
    fn details(&self) -> Vec<String> {
        let (expected, got) = match &self.outcome {
            Outcome::Passed => return Vec::new(),
            Outcome::Skipped(why) => return vec![plain(why)],
            Outcome::Failed { expected, got } => (plain(expected), plain(got)),
        };
        let mut lines = vec![format!("expected: {expected}"), format!("got:      {got}")];
        lines.push(format!("cloud calls:{}", if self.calls.is_empty() { " none" } else { "" }));
        let line = |call: &crate::testkit::mock::Call| {
            let token = call.parameters.get("ClientToken").map(|token| format!(" (token {token})"));
            let acted = if call.acted && call.outcome != "ok" { ", after acting" } else { "" };
            plain(&format!(
                "  {}{}: {}{acted}",
                call.action,
                token.unwrap_or_default(),
                call.outcome
            ))
        };
        let calls: Vec<_> = self.calls.iter().map(line).collect();
        let mut runs = calls.chunk_by(PartialEq::eq).map(|run| match run {
            [call] => call.clone(),
            _ => format!("{}, {} times", run[0], run.len()),
        });
        lines.extend(runs.by_ref().take(MAX_CALL_LINES));
        lines.extend(runs.next().map(|_| format!("  ... {} calls in all", calls.len())));
        lines
    }
}

/// With colours, which `anstream` takes out where they do not belong.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, colour) = match self.outcome {
            Outcome::Passed => ("ok  ", AnsiColor::Green),
            Outcome::Failed { .. } => ("FAIL", AnsiColor::Red),
            Outcome::Skipped(_) => ("skip", AnsiColor::Yellow),
        };
        let (style, dim) = (colour.on_default().bold(), Style::new().dimmed());
        let (name, sentence) = (self.case.name, self.case.sentence);
        write!(f, "{style}{word}{style:#}  {name:<36}{dim}{sentence}{dim:#}")?;
        self.details().iter().try_for_each(|line| write!(f, "\n      {line}"))
    }
}

pub fn junit(findings: &[Finding]) -> String {
    let tally = Tally::of(findings);
    let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    let mut writer = XmlWriter::new(&mut text);
    let mut suite = writer.start_el("testsuite");
    suite
        .write_attribute("name", "vmdriver conformance")
        .write_attribute("tests", &findings.len().to_string())
        .write_attribute("failures", &tally.failed.to_string())
        .write_attribute("errors", "0")
        .write_attribute("skipped", &tally.skipped.to_string());
    let mut suite = suite.finish();
    for finding in findings {
        let (group, name) = finding.case.name.split_once('/').unwrap_or(("", finding.case.name));
        let mut case = suite.start_el("testcase");
        case.write_attribute("classname", group)
            .write_attribute("name", name)
            .write_attribute("time", &format!("{:.3}", finding.took.as_secs_f64()));
        let mut case = case.finish();
        let (element, message) = match &finding.outcome {
            Outcome::Passed => continue,
            Outcome::Failed { .. } => ("failure", finding.case.sentence.to_owned()),
            Outcome::Skipped(why) => ("skipped", plain(why)),
        };
        let mut element = case.start_el(element);
        element.write_attribute("message", &message);
        element.finish().data(&finding.details().join("\n"));
    }
    suite.finish();
    text + "\n"
}
