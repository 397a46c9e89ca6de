//! Why a Node has not joined, as DiagnoseVm has found it.

use super::{Finding, failure::code_name, update::Update};
use crate::{
    Error,
    error::one_line,
    v1::ErrorCode::{FailedDependency, InvalidParameter, Unauthorized},
};

/// A failure's message has 1,024 bytes, and must also hold the Node's message and our own text.
const MAX_MESSAGE: usize = 384;

impl Finding {
    /// The failure of a Node that never joined, with this finding's code, remedy and field.
    pub(super) fn blamed_for(&self, failure: &Error) -> Error {
        // The code is never TRANSIENT, since someone has to act on a Node that does not join.
        let named = |&code: &_| code_name(code) == self.code;
        let code = [Unauthorized, InvalidParameter].into_iter().find(named);
        let remedy = if self.remedy.is_empty() { failure.remedy() } else { &self.remedy };
        Error::custom(code.unwrap_or(FailedDependency), failure.reason(), failure.message())
            .with_field(&self.field)
            .with_remedy(remedy)
    }
}

impl Update<'_> {
    pub(super) fn diagnosed(&mut self, finding: Option<&Error>) {
        let awaits_node = self.status.provider_id.is_some() && self.status.joined_at.is_none();
        if !awaits_node {
            self.status.finding = None;
            return;
        }
        self.status.finding = finding.map(|finding| Finding {
            code: code_name(finding.code()).to_owned(),
            reason: finding.reason().to_owned(),
            message: one_line(finding.message(), MAX_MESSAGE),
            remedy: finding.remedy().to_owned(),
            field: finding.field().to_owned(),
        });
    }
}

pub(super) fn with_finding(message: &str, finding: Option<&Finding>) -> String {
    match finding {
        Some(found) => format!("{message}; likely cause {}: {}", found.reason, found.message),
        None => message.to_owned(),
    }
}
