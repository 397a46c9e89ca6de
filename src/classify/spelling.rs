//! From a code as AWS or another program spells it to the code that the rules list.
//!
//! CloudTrail and several SDKs put `Exception` after a code, Ruby drops its dots, and EC2 itself
//! has both `InvalidSubnetID.NotFound` and `InvalidSubnet.NotFound`.

use std::{collections::HashMap, sync::LazyLock};

use super::rules;
use crate::pattern::has_phrase;

static BY_STEM: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
    let mut by_stem = HashMap::new();
    for code in listed() {
        by_stem.entry(stem(without_suffix(code, "Exception"))).or_insert(code);
    }
    by_stem
});

/// The code that goes with a text, for programs that print only the text. The first row that fits
/// wins.
#[rustfmt::skip]
const IMPLIED: &[(&str, &str)] = &[
    ("UnauthorizedOperation", "not authorized to perform this operation"),
    ("AccessDenied", "not authorized to perform"),
    ("AuthFailure", "not able to validate the provided access credentials|not authorized for images"),
    ("InvalidClientTokenId", "security token included in the request is invalid"),
    ("ExpiredToken", "security token included in the request is expired"),
    ("RequestExpired", "request has expired"),
    ("SignatureDoesNotMatch", "request signature we calculated does not match"),
    ("RequestLimitExceeded", "request limit exceeded"),
    ("InsufficientInstanceCapacity", "currently do not have sufficient*capacity|no spot capacity available|limit of instances in this spread placement group"),
    ("InsufficientHostCapacity", "do not have a host with a matching configuration"),
    ("VcpuLimitExceeded", "more vcpu capacity than your current vcpu limit"),
    ("InstanceLimitExceeded", "than your current instance limit"),
    ("MaxSpotInstanceCountExceeded", "max spot instance count exceeded"),
    ("SpotMaxPriceTooLow", "lower than the minimum required spot request"),
    ("OptInRequired", "in order to use this aws marketplace product|not subscribed to this service"),
    ("PendingVerification", "account is currently being verified"),
    ("Blocked", "account is currently blocked"),
    ("TagPolicyViolation", "tag policy does not allow"),
    ("InvalidInstanceID.NotFound", "the instance id*not exist"),
    ("InvalidPlacementGroup.InUse", "placement group*in use in another availability zone"),
    ("IdempotentParameterMismatch", "idempotent request are inconsistent"),
    ("IdempotentInstanceTerminated", "associated with a terminated instance"),
    ("OperationNotPermitted", "may not be terminated"),
    ("AccessDeniedException", "permissions to assume the associated role|aws/*is not a valid namespace"),
    ("Unsupported", "key pairs are not supported"),
    ("InvalidParameterValue", "for parameter *is invalid|no associated iam roles|the image id*not exist|the subnet id*not exist|\
        the security group*not exist|the key pair*not exist|the placement group*is unknown|belong to different networks|\
        not enough free addresses|not a valid tag key|user data is limited|smaller than snapshot|httptokensenforced|\
        not supported in your requested availability zone|requested configuration is currently not supported|\
        does not match the architecture"),
];

/// The listed code that `code` stands for. Failing that, `code` without `Exception`.
pub(super) fn known(code: &str) -> &str {
    if listed().any(|listed| listed.eq_ignore_ascii_case(code)) {
        return code;
    }
    let short = without_suffix(code, "Exception");
    // A bare word such as "Internal" must not pass for `InternalError`.
    let as_error = (short != code).then(|| format!("{short}Error"));
    let spellings = [short, without_suffix(code, "Error"), without_suffix(code, "Fault")];
    let mut spellings = spellings.into_iter().chain(as_error.as_deref());
    spellings.find_map(|spelling| BY_STEM.get(&stem(spelling)).copied()).unwrap_or(short)
}

/// `words` is a text in lower case.
pub(super) fn implied_by(words: &str) -> Option<&'static str> {
    IMPLIED.iter().find(|(_, phrases)| has_phrase(words, phrases)).map(|&(code, _)| code)
}

/// The codes that the rules spell out, without `Client.` or `Server.`.
fn listed() -> impl Iterator<Item = &'static str> {
    let bare =
        |code: &'static str| code.trim_start_matches("Client.").trim_start_matches("Server.");
    rules::literal_codes().map(bare).chain(["Unsupported", "UnsupportedOperation"])
}

fn without_suffix<'a>(code: &'a str, suffix: &str) -> &'a str {
    code.strip_suffix(suffix).filter(|rest| !rest.is_empty()).unwrap_or(code)
}

/// Normalizes a code, so that its different spellings compare equal.
fn stem(code: &str) -> String {
    let letters: String =
        code.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let endings = [
        ("notfound", "missing"),
        ("doesnotexist", "missing"),
        ("unknown", "missing"),
        ("unavailable", "unavailable"),
        ("inuse", "in use"),
    ];
    let split = |(ending, state)| Some((letters.strip_suffix::<&str>(ending)?, state));
    let Some((thing, state)) = endings.into_iter().find_map(split).filter(|it| !it.0.is_empty())
    else {
        return letters;
    };
    let thing = thing.strip_prefix("invalid").unwrap_or(thing);
    let thing = thing.strip_suffix("id").or(thing.strip_suffix("name")).unwrap_or(thing);
    format!("{} {state}", if thing == "image" { "ami" } else { thing })
}
