//! The checks' results, in words that can be pasted into a public bug report.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    sync::LazyLock,
};

use regex::{Captures, Regex};

use crate::{Error, v1::ErrorCode};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Passed,
    /// The driver will work, but something deserves attention.
    Warning,
    Failed,
    Unchecked,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub verdict: Verdict,
    pub subject: String,
    /// What was found. For a failure, the remedy and the reason follow in lines of their own.
    pub lines: Vec<String>,
}

pub(super) struct Report<'a> {
    show: &'a dyn Fn(&Check),
    shown: RefCell<Vec<Check>>,
    /// Subjects that the trial may still check, each with the reason why it is unchecked so far.
    put_off: RefCell<Vec<(&'static str, &'static str)>>,
    first_failure: Cell<Option<ErrorCode>>,
}

impl<'a> Report<'a> {
    pub fn new(show: &'a dyn Fn(&Check)) -> Self {
        Self {
            show,
            shown: RefCell::default(),
            put_off: RefCell::default(),
            first_failure: Cell::new(None),
        }
    }

    pub fn passed(&self, subject: &str, found: &str) {
        self.add(Verdict::Passed, subject, &[found]);
    }

    pub fn warning(&self, subject: &str, found: &str) {
        self.add(Verdict::Warning, subject, &[found]);
    }

    pub fn unchecked(&self, subject: &str, why: &str) {
        self.add(Verdict::Unchecked, subject, &[why]);
    }

    /// As [`unchecked`](Self::unchecked), unless the subject is checked later.
    pub fn put_off(&self, subject: &'static str, why: &'static str) {
        self.put_off.borrow_mut().push((subject, why));
    }

    /// AWS's own message is left out. For a denial it has an encoded copy of the policy's context.
    pub fn failed(&self, subject: &str, error: &Error) {
        self.first_failure.set(self.first_failure().or(Some(error.code())));
        let remedy = format!("What to do: {}", error.remedy());
        let answer = error.cloud().filter(|it| !it.code.is_empty()).map(|it| {
            format!(
                " ({} answered {} {}, request {})",
                it.action, it.http_status, it.code, it.request_id
            )
        });
        let reason = format!("Reason: {}{}", error.reason(), answer.unwrap_or_default());
        self.add(Verdict::Failed, subject, &[error.message(), &remedy, &reason]);
    }

    /// The value, or `None` after reporting the failure.
    pub fn ok_or_report<T>(&self, subject: &str, result: Result<T, Error>) -> Option<T> {
        result.inspect_err(|error| self.failed(subject, error)).ok()
    }

    fn add(&self, verdict: Verdict, subject: &str, lines: &[&str]) {
        self.put_off.borrow_mut().retain(|(other, _)| *other != subject);
        let lines = lines.iter().map(|line| masked(line)).collect();
        let check = Check { verdict, subject: subject.to_owned(), lines };
        if !self.shown.borrow().contains(&check) {
            (self.show)(&check);
            self.shown.borrow_mut().push(check);
        }
    }

    pub fn first_failure(&self) -> Option<ErrorCode> {
        self.first_failure.get()
    }

    /// Shows the checks that were put off and never made.
    pub fn show_put_off(&self) {
        for (subject, why) in self.put_off.take() {
            self.unchecked(subject, why);
        }
    }

    /// A subject may have several lines, and counts once: as failed if any failed, or else as passed
    /// if any passed.
    pub fn summary(&self) -> String {
        let shown = self.shown.borrow();
        let subjects_without = |left_out: &[Verdict]| {
            let checks = shown.iter().filter(|check| !left_out.contains(&check.verdict));
            checks.map(|check| &check.subject).collect::<BTreeSet<_>>().len()
        };
        let all = subjects_without(&[]);
        let checked = subjects_without(&[Verdict::Unchecked]);
        let failed = subjects_without(&[Verdict::Unchecked, Verdict::Passed, Verdict::Warning]);
        format!("{} passed, {failed} failed, {} not checked", checked - failed, all - checked)
    }
}

/// Leaves the last four characters of each account number and access key id. They are not secret, but
/// people would rather not publish them.
fn masked(text: &str) -> String {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        // A request's id is one word, since its last part can be twelve digits too.
        let request_id = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
        Regex::new(&format!("{request_id}|[[:alnum:]]+")).expect("the pattern is valid")
    });
    static ID: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("^(?:[0-9]{8}|A[KS]IA[A-Z0-9]{12,})([0-9A-Z]{4})$")
            .expect("the pattern is valid")
    });
    WORD.replace_all(text, |word: &Captures| ID.replace(&word[0], "...$1").into_owned())
        .into_owned()
}
