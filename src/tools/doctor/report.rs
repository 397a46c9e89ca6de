//! The checks' results, in words that can be pasted into a public bug report.

use std::{
    cell::{Cell, RefCell},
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

#[derive(Clone, Debug)]
pub struct Check {
    pub verdict: Verdict,
    pub subject: String,
    /// What was found. For a failure, the remedy and the reason follow in lines of their own.
    pub lines: Vec<String>,
}

pub(super) struct Report<'a> {
    show: &'a dyn Fn(&Check),
    verdicts: RefCell<Vec<Verdict>>,
    first_failure: Cell<Option<ErrorCode>>,
}

impl<'a> Report<'a> {
    pub fn new(show: &'a dyn Fn(&Check)) -> Self {
        Self { show, verdicts: RefCell::default(), first_failure: Cell::new(None) }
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
        self.verdicts.borrow_mut().push(verdict);
        let lines = lines.iter().map(|line| masked(line)).collect();
        (self.show)(&Check { verdict, subject: subject.to_owned(), lines });
    }

    pub fn first_failure(&self) -> Option<ErrorCode> {
        self.first_failure.get()
    }

    pub fn summary(&self) -> String {
        let count = |verdict| self.verdicts.borrow().iter().filter(|it| **it == verdict).count();
        format!(
            "{} passed, {} failed, {} not checked",
            count(Verdict::Passed) + count(Verdict::Warning),
            count(Verdict::Failed),
            count(Verdict::Unchecked)
        )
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
