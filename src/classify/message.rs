//! From AWS's text to a message that is the same each time the same fault occurs.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Reason, pattern::regex};

/// AWS's text is cut to this many bytes. No real message has anything useful beyond them.
const LONGEST_TEXT: usize = 16 * 1024;

/// What differs between two occurrences of one fault, and what takes its place.
#[rustfmt::skip]
const UNSTABLE: &[(&str, &str)] = &[
    (r"(?s)\s*Encoded authorization failure message.*", ""),
    // The zones that have capacity change by the minute.
    (r"(?s)\s*You can currently get .*", ""),
    (r"(?s)(Signature (?:expired|not yet current)):.*", "$1"),
    (r"(?s)(Token expired|Token too old):.*", "$1"),
    (r"([Tt]oken) '[^']*'", "$1"),
    (r"(:assumed-role/[^/ ]+)/[0-9A-Za-z_+=,.@-]*[0-9A-Za-z_=@-]", "$1"),
    // The address of a Java object, as in "java.io.StringReader@1a2b3c4d" or "[B@1a2b3c4d".
    (r"(\b[A-Z][A-Za-z0-9_$]+|\[[A-Z])@[0-9a-f]{1,16}($|[^0-9A-Za-z.-]|\.(?:$|\s))", "$1$2"),
    (r"(fulfillment price) of [0-9.]*[0-9]", "$1"),
    (r"(more instances) \([0-9]+\)", "$1"),
    (r"allows for [0-9]+ more", "allows for <n> more"),
    (r"[,;]? *\(?[Rr]equest ?(?:ID|Id|id):? *[0-9A-Za-z]*[0-9-][0-9A-Za-z-]*\)?", ""),
    // A name can be a UUID too, but follows "key/" or "Value (", or stands in quotes.
    (r"(^|[ \[=:]|(?:^|[^ ]|[^e] |[^u]e )\()[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "$1<id>"),
    (r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?(?:Z|[+-][0-9:]{4,5})?|[0-9]{8}T[0-9]{6}Z", "<time>"),
    (r"(^|[ (])1[0-9]{9}(?:[0-9]{3})?($|[ ).,])", "$1<time>$2"),
];

static REWRITES: LazyLock<Vec<(Regex, &str)>> =
    LazyLock::new(|| UNSTABLE.iter().map(|&(pattern, with)| (regex(pattern), with)).collect());

static VALUES: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(^| )(?:'[^']*'|"[^"]*")|(Value) \(.*?\)( for parameter )"#));

/// Cuts off where AWS begins to quote the signed request, which holds the session token.
pub(crate) fn drop_echoed_request(text: &mut String) {
    text.truncate(text.floor_char_boundary(LONGEST_TEXT));
    for echo in [
        "The Canonical String",
        "The String-to-Sign",
        "AWS4-HMAC-SHA256",
        "Authorization=",
        ", got '",
    ] {
        if let Some(at) = text.find(echo) {
            text.truncate(text[..at].trim_end_matches([' ', '\n', '\'', ':']).len());
        }
    }
}

/// AWS's `text` without what varies, followed by its `code`.
pub(crate) fn stable(code: &str, text: &str) -> String {
    let text = without_noise(text);
    match (text.trim_end_matches(['.', ' ']), code) {
        ("", "") => "AWS gave no reason".to_owned(),
        ("", code) => format!("AWS answered {code}"),
        (text, "") => text.to_owned(),
        (text, code) => format!("{text} ({code})"),
    }
}

pub(crate) fn without_noise(text: &str) -> String {
    let text = REWRITES.iter().fold(text.to_owned(), |text, (pattern, with)| {
        pattern.replace_all(&text, *with).into_owned()
    });
    let words = text.split_whitespace().map(|word| if is_blob(word) { "<encoded>" } else { word });
    words.collect::<Vec<_>>().join(" ")
}

/// `text` with single spaces, and without what it quotes.
pub(crate) fn without_values(text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    VALUES.replace_all(&text, "$2$3").into_owned()
}

/// Whether `word` holds base64 or the like: a long run that mixes cases and digits as no name does.
fn is_blob(word: &str) -> bool {
    let encodes = |c: char| c.is_ascii_alphanumeric() || "+/=_-".contains(c);
    word.split(|c| !encodes(c)).any(|run| {
        let capitals = run.bytes().filter(u8::is_ascii_uppercase).count();
        run.len() >= 80 && capitals * 4 >= run.len() && !word.contains("arn:")
    })
}

/// The id or name of the thing at fault.
pub(crate) fn resource(reason: Reason, text: &str) -> Option<&str> {
    use Reason::*;

    let id = |prefixes: &[&str]| {
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        words.find(|word| prefixes.iter().any(|p| word.len() > p.len() && word.starts_with(p)))
    };
    let between = |open: &str, close: &str| Some(text.split_once(open)?.1.split_once(close)?.0);
    let after = |label: &str| text.split_once(label)?.1.split_whitespace().next();
    let named = || {
        between("Value (", ") for parameter")
            .or_else(|| between(" '", "' ").or_else(|| between(" '", "'")))
            .or_else(|| between(" \"", "\""))
    };
    let found = match reason {
        ImageNotFound | ImageNotReady | ImageUnusable | ImageIncompatible => id(&["ami-"]),
        SubnetNotFound | SubnetFull | SubnetUnusable => id(&["subnet-"]),
        SecurityGroupNotFound | NetworkMismatch => id(&["sg-"]).or_else(named),
        SnapshotNotFound | SnapshotNotReady | SnapshotUnusable => id(&["snap-"]),
        NetworkInterfaceNotFound => id(&["eni-"]),
        ReservationNotFound | ReservationFull | ReservationNotActive | ReservationUnusable => {
            id(&["cr-"])
        }
        HostFull | HostNotReady | NoSuitableHost => id(&["h-"]),
        VmNotVisible | TerminationProtected => id(&["i-"]),
        InstanceProfileNotFound => named().or_else(|| after("Instance profile ")),
        KeyPairNotFound | PlacementGroupNotFound => named(),
        ResourceNotFound | ResourceInUse => {
            id(&["eni-", "vol-", "vpc-", "h-", "lt-"]).or_else(|| after("Address ")).or_else(named)
        }
        AccessDenied | AssumeRoleDenied => after("on resource: "),
        InstanceTypeUnsupported => between("instance type (", ")"),
        _ => None,
    };
    found.filter(|resource| !resource.is_empty())
}
