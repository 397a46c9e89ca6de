//! Why a Node has not joined, as DiagnoseVm has found it.

use super::{Finding, failure::code_name, update::Update};
use crate::{
    Error,
    error::one_line,
    v1::ErrorCode::{FailedDependency, InvalidParameter, Unauthorized},
};

/// Leaves room for the Node's words and our own in a message of 1,024 bytes.
const MAX_MESSAGE: usize = 384;

impl Finding {
    /// The failure of a Node that never joined, with this finding's code, remedy and field.
    pub(super) fn blamed_for(&self, failure: &Error) -> Error {
        // Never TRANSIENT: that would say that nobody has to act on a Node that stays away.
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
        self.status.finding = finding.filter(|_| awaits_node).map(|finding| Finding {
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
