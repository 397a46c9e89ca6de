//! What a failure means: who must act, whether to retry, and which field is at fault.
//!
//! `spelling` finds the known code that an answer's code stands for. `rules` then picks the reason,
//! `field` the part of the request, `remedy` what to do, and `message` the stable text. `blame`
//! then corrects the result if the refused value did not come from the spec.

mod blame;
mod field;
pub(crate) mod message;
mod remedy;
pub(crate) mod rules;
mod spelling;

use crate::{
    Error, Reason,
    error::STATE_REASON,
    pattern::{fits, has_phrase},
    v1::CloudError,
};
pub use blame::locate;
use rules::Finding;

/// The message for a reply that the driver refused to read.
pub(crate) const REPLY_TOO_LARGE: &str = "AWS's reply is larger than 16 MiB";

/// Classifies an error from EC2 or STS, without knowing the spec that was sent.
pub fn cloud_error(mut said: CloudError) -> Error {
    message::drop_echoed_request(&mut said.message);
    let answer = Answer::new(&said);
    let message = message::stable(answer.code, answer.text);
    let (reason, mut error) = match rules::find(&answer) {
        Finding::Known(reason) => (reason, Error::new(reason, message)),
        Finding::Resembles(reason) => (reason, Error::resembling(reason, message)),
    };
    if let Some(field) = field::at_fault(&error, &answer) {
        error = error.with_field(field);
    }
    error = blame::blame_cluster_tag(remedy::refine(error, &answer), &answer);
    if let Some(resource) = message::resource(reason, answer.text) {
        error = error.with_metadata("resource", resource);
    }
    error.with_cloud(said)
}

/// Why EC2 stopped or ended a VM. `Client.UserInitiatedShutdown` is `VmTerminated`.
pub fn state_reason(code: &str, message: &str) -> Error {
    cloud_error(CloudError {
        action: STATE_REASON.to_owned(),
        code: code.to_owned(),
        message: message.to_owned(),
        http_status: 200,
        request_id: String::new(),
    })
}

/// Whether the driver should itself send the request again, at once.
///
/// A capacity error is never resent: it lasts longer than a call, and each try uses up the rate
/// limit for launches.
pub fn worth_resending(error: &Error) -> bool {
    use Reason::{CloudTimeout, CloudUnavailable, CloudUnreachable, Throttled, UnreadableReply};

    if is_reply_too_large(error) {
        return false;
    }
    error.credentials_refreshed()
        || matches!(
            error.kind(),
            Some(Throttled | CloudUnavailable | CloudUnreachable | CloudTimeout | UnreadableReply)
        )
}

/// Whether the reply was too large to read. A smaller page may work, but the same request cannot.
pub(crate) fn is_reply_too_large(error: &Error) -> bool {
    error.is(Reason::UnreadableReply) && error.message() == REPLY_TOO_LARGE
}

/// An error from AWS, normalized for the rules to match.
pub(crate) struct Answer<'a> {
    /// The code as AWS sent it.
    code: &'a str,
    /// `Client.`, `Server.` or nothing, as `code` begins.
    side: &'a str,
    /// The rest of `code`, as the rules spell it.
    known_code: &'a str,
    text: &'a str,
    /// `text` in lower case, without quoted values: a caller's input must not match a rule.
    words: String,
    from_sts: bool,
    action: &'a str,
    http_status: u32,
}

impl<'a> Answer<'a> {
    pub fn new(said: &'a CloudError) -> Self {
        let (mut code, mut text) = (said.code.trim(), said.message.trim());
        // A state reason's text begins with a code, which is more reliable than `code`.
        if let Some((prefix, rest)) = text.split_once(':')
            && (prefix.starts_with("Client.") || prefix.starts_with("Server."))
            && !prefix.contains(' ')
        {
            (code, text) = (prefix, rest.trim_start());
        }
        let action = said.action.as_str();
        let side = ["Client.", "Server."].into_iter().find(|side| code.starts_with(side));
        let (side, bare_code) = code.split_at(side.map_or(0, str::len));
        let words = message::without_values(text).to_lowercase();
        Self {
            code,
            side,
            known_code: match bare_code {
                "" => spelling::implied_by(&words).unwrap_or_default(),
                _ => spelling::known(bare_code),
            },
            text,
            words,
            from_sts: action.starts_with("AssumeRole")
                || matches!(action, "GetCallerIdentity" | "GetSessionToken"),
            action,
            http_status: said.http_status,
        }
    }

    /// Whether the code fits one of `patterns`, which are separated by white space.
    fn has_code(&self, patterns: &str) -> bool {
        patterns.split_whitespace().any(|pattern| fits(pattern, self.known_code))
    }

    fn says(&self, phrases: &str) -> bool {
        has_phrase(&self.words, phrases)
    }
}
