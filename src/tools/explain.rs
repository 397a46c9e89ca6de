//! Finds the error in what a person pastes.

mod console;
mod lines;
mod name;
mod object;
#[cfg(test)]
mod reference;

use std::sync::LazyLock;

use heck::ToShoutySnakeCase;
use regex::Regex;

use crate::{
    ControllerReason, Error, Reason,
    classify::{Answer, cloud_error, rules},
    pattern::{has_phrase, regex},
    v1::CloudError,
};
use name::{Name, Prominence};

/// Formats that label the code. Each captures it, and the text if that comes first.
static LABELLED: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        // Python and the AWS CLI
        r"(?:An error occurred|A client error) \((?<code>[A-Za-z0-9.]+)\)(?: occurred)?(?: when calling the [A-Za-z0-9]+ operation)?(?: \([^)]*\))?:?",
        // Go, SDK v2
        r"(?:api error|RequestID: [^ ,]*,) (?<code>[A-Z][A-Za-z0-9.]+):",
        // Java, SDK v1
        r"(?m)^(?:.*Exception: )?(?<text>[^\n]*?) \(Service: [^)]*Error Code: (?<code>[A-Za-z0-9.]+)",
    ]
    .map(regex)
});
/// Java's SDK v2, CloudFormation and .NET give AWS's text, but not its code.
static WITHOUT_CODE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?m)^(?:.*(?:Exception: |returned message: "))?(?<text>[^\n]+?)(?: \(Service: .*| ---> .*)?$"#,
    )
});
static ACTION: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?:when calling the |operation error [A-Za-z0-9 ]+: |"eventName": ?")([A-Z][A-Za-z0-9]+)"#,
    )
});
static STATUS: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?i)status[ _]?code["']? ?[:=] ?([0-9]{3})\b"#));
static REQUEST_ID: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?i)request[ _]?id["']?(?:: ?["']?|>)([0-9A-Za-z-]+)"#));

/// How other SDKs word the failures to which AWS gave no answer. The first row that fits wins.
#[rustfmt::skip]
const UNANSWERED: &[(Reason, &str, &str)] = &[
    (Reason::CredentialsMissing, "the program found no AWS credentials",
        "unable to locate credentials|nocredentialproviders|no ec2 imds role found|partial credentials|static credentials are empty"),
    (Reason::UntrustedCertificate, "the AWS endpoint's TLS certificate is not trusted",
        "x509: |certificate_verify_failed|certificate verify failed"),
    (Reason::CloudTimeout, "AWS did not answer in time",
        "i/o timeout|timeout on endpoint|handshake timeout|client.timeout exceeded|context deadline exceeded"),
    (Reason::CloudUnreachable, "cannot connect to the AWS endpoint",
        "could not connect to the endpoint|no such host|connection refused|connection reset|connection was closed|send request failed|request send failed|failed to connect to proxy"),
    (Reason::UnreadableReply, "the reply is cut off or is not AWS's XML",
        "serializationerror|deserialization failed|unable to parse response"),
];

/// The error in `text`: an AWS code, a state reason, a reason that one of this project's programs
/// shows, what another program printed of an AWS error, or the likeliest cause in a boot log. Fails
/// if it holds none.
///
/// A healthy boot log, and a reason that is no failure, give an answer with no code.
pub fn explain(text: &str) -> Result<Error, Error> {
    let text = lines::plain(text);
    if let Some(answer) = console::cause(&text) {
        return Ok(answer);
    }
    let log = lines::unwrapped(&text);
    let found = find(&log);
    // Lines of one length may have been broken between words or within them. Both readings
    // are tried. The one with the more specific error wins, and in a tie the likelier one.
    let found = match lines::uncut(&text) {
        Some(uncut) => {
            let other = find(&lines::unwrapped(&uncut.text));
            let is_better = (specificity(other.as_ref()), uncut.is_likely)
                > (specificity(found.as_ref()), false);
            if is_better { other } else { found }
        }
        None => found,
    };
    found.ok_or_else(|| {
        Error::new(Reason::InvalidRequest, nothing_found(&log)).with_remedy(
            "Give an AWS error with its code, a reason that vmdriver shows, or a boot log.",
        )
    })
}

/// Orders errors: a classified one first, then one with a specific reason, then one with a field.
fn specificity(found: Option<&Error>) -> Option<(bool, bool, bool)> {
    found.map(|it| {
        (!it.is(Reason::Unclassified), !it.is(Reason::InvalidParameter), !it.field().is_empty())
    })
}

/// Tries each way of finding an error, the most reliable first.
fn find(log: &str) -> Option<Error> {
    let names = name::all(log);
    labelled(log)
        .or_else(|| in_object(log))
        // An object that a log holds as a string has its quotes escaped.
        .or_else(|| in_object(&lines::unescaped(log)))
        .or_else(|| names.iter().find_map(|name| known(log, name.word, || name.text())))
        // A plain word such as "Creating" counts only where it is all that was pasted.
        .or_else(|| {
            let mut distinct = names.iter().filter(|name| name.is_compound() || name.word == log);
            distinct.find_map(|name| controller_meaning(name.word))
        })
        .or_else(|| unanswered(log))
        .or_else(|| without_code(log))
        .or_else(|| by_likely_name(log, &names))
}

fn labelled(log: &str) -> Option<Error> {
    let found = LABELLED.iter().find_map(|format| format.captures(log))?;
    let text = match found.name("text") {
        Some(text) => text.as_str().to_owned(),
        None => lines::text_from(log, found.get_match().end()),
    };
    Some(refusal(answer_in(log, &found["code"], text)))
}

/// What a refusal means, whether or not the log gives its HTTP status.
fn refusal(answer: CloudError) -> Error {
    if answer.http_status != 0
        || answer.code.starts_with("Client.")
        || answer.code.starts_with("Server.")
    {
        return cloud_error(answer);
    }
    // Python shows the status only in place of a missing code. Most codes are the caller's fault.
    let error =
        cloud_error(CloudError { http_status: answer.code.parse().unwrap_or(400), ..answer });
    match error.cloud().map(|answer| CloudError { http_status: 0, ..answer.clone() }) {
        Some(answer) => error.with_cloud(answer),
        None => error,
    }
}

fn in_object(log: &str) -> Option<Error> {
    // The driver's own errors hold both a reason and AWS's code, and the code says more.
    let is_aws_code =
        |word: &str| is_aws_code(word) || (our_reason(word).is_none() && has_form_of_code(word));
    if let Some((code, text)) = object::code_and_text(log, is_aws_code) {
        return Some(refusal(answer_in(log, code, text)));
    }
    let (reason, text) = object::code_and_text(log, |word| our_reason(word).is_some())?;
    known(log, reason, || text)
}

/// What `word` means, if it is a reason of the driver's or a code that the rules know.
fn known(log: &str, word: &str, text: impl FnOnce() -> String) -> Option<Error> {
    if is_aws_code(word) {
        return Some(cloud_error(answer_in(log, word, text())));
    }
    let reason = our_reason(word)?;
    let text = Some(text()).filter(|text| !text.is_empty());
    let text = text.unwrap_or_else(|| format!("the driver reported {}", reason.as_str()));
    Some(Error::new(reason, text))
}

/// A few of the driver's reasons are AWS codes too. AWS's meaning wins, since its text may refine
/// it. The exception is `InvalidRequest`, which the driver gives often and EC2 hardly ever.
fn is_aws_code(word: &str) -> bool {
    match our_reason(word) {
        Some(Reason::InvalidRequest) => false,
        Some(_) => rules::literal_codes().any(|code| code == word),
        // A controller's reason can fit one of the patterns, as "ControlPlaneNotSupported" does.
        None => controller_meaning(word).is_none() && by_code(word, rules::known).is_some(),
    }
}

/// Whether `word` looks like a code, though no table has it.
fn has_form_of_code(word: &str) -> bool {
    let is_compound = word.chars().filter(char::is_ascii_uppercase).count() > 1;
    let has_side = word.starts_with("Client.") || word.starts_with("Server.");
    has_side
        || (is_compound
            && controller_meaning(word).is_none()
            && by_code(word, rules::family).is_some())
}

fn by_code(word: &str, rule: fn(&Answer<'_>) -> Option<Reason>) -> Option<Reason> {
    rule(&Answer::new(&CloudError { code: word.to_owned(), ..CloudError::default() }))
}

/// Finds a message of AWS's that has no code. It must be one that the rules know, or be followed by
/// the details that Java's SDK adds.
fn without_code(log: &str) -> Option<Error> {
    WITHOUT_CODE.captures_iter(log).find_map(|line| {
        let text = CloudError { message: line["text"].to_owned(), ..CloudError::default() };
        let is_known = rules::known(&Answer::new(&text)).is_some();
        (is_known || line[0].contains(" (Service: "))
            .then(|| refusal(answer_in(log, "", text.message)))
    })
}

/// Finds a code that no table has: a word that looks like a code, or else one before an HTTP status.
fn by_likely_name(log: &str, names: &[Name<'_>]) -> Option<Error> {
    let before_status = || {
        let status = STATUS.find(log)?.start();
        let is_label =
            |name: &&Name<'_>| name.prominence == Prominence::Label && name.is_compound();
        names.iter().filter(is_label).rfind(|name| name.end <= status)
    };
    let name = names.iter().find(|name| has_form_of_code(name.word)).or_else(before_status)?;
    Some(cloud_error(answer_in(log, name.word, name.text())))
}

fn our_reason(word: &str) -> Option<Reason> {
    let snake = || {
        Reason::ALL.iter().copied().find(|reason| reason.as_str().to_shouty_snake_case() == word)
    };
    Reason::parse(word).or_else(|| word.bytes().all(|b| !b.is_ascii_lowercase()).then(snake)?)
}

/// What `word` means, if it is one of the controllers' reasons.
fn controller_meaning(word: &str) -> Option<Error> {
    // `google.rpc.ErrorInfo` spells a reason in UPPER_SNAKE case.
    let name = word.replace('_', "");
    let reason = ControllerReason::ALL.iter().find(|it| it.as_str().eq_ignore_ascii_case(&name))?;
    Some(reason.error(reason.entry().meaning))
}

fn unanswered(log: &str) -> Option<Error> {
    let log = log.to_lowercase();
    let &(reason, message, _) =
        UNANSWERED.iter().find(|(.., phrases)| has_phrase(&log, phrases))?;
    Some(Error::new(reason, message))
}

/// Puts together AWS's answer from a code, its message and the details elsewhere in the log.
fn answer_in(log: &str, code: &str, message: String) -> CloudError {
    // Where one failure wraps another, the last is the cause.
    let last = |pattern: &Regex| Some(pattern.captures_iter(log).last()?[1].to_owned());
    let sts =
        ["AssumeRoleWithWebIdentity", "AssumeRole"].into_iter().find(|sts| message.contains(sts));
    CloudError {
        action: last(&ACTION).or(sts.map(str::to_owned)).unwrap_or_default(),
        code: code.to_owned(),
        http_status: last(&STATUS).and_then(|status| status.parse().ok()).unwrap_or_default(),
        request_id: last(&REQUEST_ID).unwrap_or_default(),
        message,
    }
}

fn nothing_found(text: &str) -> String {
    let nearest = rules::literal_codes()
        .chain(Reason::ALL.iter().map(|reason| reason.as_str()))
        .chain(ControllerReason::ALL.iter().map(|reason| reason.as_str()))
        .filter(|name| name.len().abs_diff(text.len()) <= 2)
        .map(|name| (strsim::levenshtein(&name.to_lowercase(), &text.to_lowercase()), name))
        .min()
        .filter(|&(distance, _)| distance <= 2);
    let problem = "found no AWS error code, state reason or reason of vmdriver's in the text";
    match nearest {
        Some((_, name)) => format!("{problem}; did you mean {name}?"),
        None => problem.to_owned(),
    }
}
