//! Tells a pasted boot log from an error of AWS's, and gives it to the rules for a console.

use std::sync::LazyLock;

use regex::Regex;

use super::{is_aws_code, lines, name, our_reason};
use crate::{
    ControllerReason, Error, Reason, boot_log,
    pattern::{has_phrase, regex},
};

/// Phrases that show a text to be about a call to AWS. A time-out in such a text is no boot failure.
const ABOUT_AWS: &str = "//ec2*.amazonaws.|//sts*.amazonaws.|request id|requestid|request_id|operation error|api error\
    |requesterror|botocore|credentialproviders|credentials: |locate credentials|ec2metadata|imds role|endpoint url";

/// A colour code whose escape character was spelled out or lost on the way, and a backslash as the
/// kernel spells it out.
static BROKEN_ESCAPES: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?:\^\[|#033|\\033|\\x1[bB]|\\e|␛|\x{fffd})?\[[0-9;]+m|\\x5c"));

/// Diagnoses `text` as a boot log. Returns `None` if it is better read as an error of AWS's.
pub(super) fn cause(text: &str) -> Option<Error> {
    let console = as_printed(text);
    let lower_case = text.to_lowercase();
    let has_cli_error = has_phrase(&lower_case, "an error occurred (");
    let is_about_aws = has_cli_error || has_phrase(&lower_case, ABOUT_AWS) || names_an_error(text);
    // A controller that calls AWS may log through the same journal as the kubelet.
    let is_boot_log = boot_log::is_boot_log(&console)
        || (!is_about_aws && boot_log::is_node_agents_log(&console));

    match boot_log::boot_findings(console.as_bytes()).into_iter().next() {
        // The error of a script's own call to AWS says more than that the script failed.
        Some(cause) if has_cli_error && cause.is(Reason::BootScriptFailed) => None,
        Some(cause) if is_boot_log || !is_about_aws => Some(cause),
        // A healthy boot is full of words such as "refused" and "Unauthorized".
        None if is_boot_log && !has_cli_error => {
            let message = "nothing looks wrong in this boot log";
            let remedy = "If the Node has not joined, read the kubelet's log on the VM, which seldom reaches the console.";
            Some(ControllerReason::NothingFound.error(message).with_remedy(remedy))
        }
        _ => None,
    }
}

/// `text` as the VM printed it. The AWS CLI and Ansible give a whole log as one quoted string.
fn as_printed(text: &str) -> String {
    let text = BROKEN_ESCAPES.replace_all(text, "");
    let is_one_string = text.contains(r"\r\n")
        || text.contains("\"Output\":")
        || text.matches(r"\n").count() > text.lines().count();
    if is_one_string { lines::unescaped(&text.replace(r"\r", r"\n")) } else { text.into_owned() }
}

/// Whether `text` has a code of AWS's or a reason of the driver's, which says more than any phrase.
fn names_an_error(text: &str) -> bool {
    let is_known = |word| is_aws_code(word) || our_reason(word).is_some();
    name::all(text).iter().any(|name| name.is_compound() && is_known(name.word))
}
