//! What a validation has found, and what it could not find out.

use crate::{
    Error, Reason,
    v1::{ErrorCode, ValidateVmResponse},
};

/// Bounds the answer for a spec with thousands of bad parts.
const MAX_ENTRIES: usize = 200;

#[derive(Default)]
pub(super) struct Report {
    problems: Vec<Error>,
    unchecked: Vec<Error>,
    warnings: Vec<Error>,
}

impl Report {
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }

    pub fn problem(&mut self, problem: Error) {
        add(&mut self.problems, problem);
    }

    pub fn warning(&mut self, warning: Error) {
        add(&mut self.warnings, warning);
    }

    /// Notes that `cause` kept the driver from checking `what`, at `field`.
    pub fn unchecked(&mut self, field: &str, what: &str, cause: Error) {
        add(
            &mut self.unchecked,
            cause.prefixed(&format!("could not check {what}")).with_field(field),
        );
    }

    pub fn skipped(&mut self, field: &str, what: &str, why: &str) {
        self.unchecked(field, what, Error::new(Reason::NotChecked, why));
    }

    /// The result of looking up `what`, at `field`. An error is a problem if the spec caused it, and
    /// otherwise makes the field unchecked.
    pub fn found<T>(&mut self, field: &str, what: &str, answer: Result<T, Error>) -> Option<T> {
        match answer {
            Ok(found) => return Some(found),
            Err(error) if is_about_the_spec(&error) => self.problem(error.with_field(field)),
            Err(error) => self.unchecked(field, what, error),
        }
        None
    }

    pub fn finish(self, judge: impl Fn(Error) -> Error) -> ValidateVmResponse {
        ValidateVmResponse {
            problems: self.problems.into_iter().map(judge).map(Into::into).collect(),
            unchecked: self.unchecked.into_iter().map(Into::into).collect(),
            warnings: self.warnings.into_iter().map(Into::into).collect(),
        }
    }
}

/// Whether a create would meet the same error, given that it makes the same request.
pub(super) fn would_recur(error: &Error) -> bool {
    error.code() != ErrorCode::Transient || is_about_the_spec(error)
}

pub(super) fn is_about_the_spec(error: &Error) -> bool {
    error.field().starts_with("spec.")
}

fn add(list: &mut Vec<Error>, error: Error) {
    let same = |other: &Error| other.field() == error.field() && other.message() == error.message();
    if list.len() < MAX_ENTRIES && !list.iter().any(same) {
        list.push(error);
    }
}
