//! Generates the tables of docs/errors.md, and checks that the page is current.

use std::{env, fmt::Write, fs};

use heck::ToShoutySnakeCase;

use crate::{
    ControllerReason, Reason,
    boot_log::rules::RULES,
    classify::rules::{BY_CODE, BY_TEXT, STATE_REASONS},
    error::{
        Verdict,
        controller_reason::{Entry, Kind},
    },
    v1::ErrorCode,
};

const MARK: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --lib page_is_current -->\n";

fn tables() -> String {
    use ErrorCode::{FailedDependency, InvalidParameter, Transient, Unauthorized};

    let mut page = String::new();
    for code in [Unauthorized, InvalidParameter, FailedDependency, Transient] {
        let name = code.as_str_name().trim_start_matches("ERROR_CODE_");
        writeln!(page, "\n## {name}\n\n| Reason | Retry | gRPC status | Field | Remedy |").unwrap();
        page.push_str("| --- | --- | --- | --- | --- |\n");
        for reason in Reason::ALL.iter().filter(|reason| reason.entry().code == code) {
            let entry = reason.entry();
            let retry = match entry.verdict {
                Verdict::Permanent => "permanent".to_owned(),
                Verdict::Grace => "grace".to_owned(),
                Verdict::Retry(seconds) => format!("after {seconds} s"),
            };
            let status = format!("{:?}", entry.status).to_shouty_snake_case();
            let (name, field, remedy) = (reason.as_str(), quoted(entry.field), entry.remedy);
            writeln!(page, "| `{name}` | {retry} | {status} | {field} | {remedy} |").unwrap();
        }
    }

    page.push_str("\n## Reasons that the controllers and doctor show\n\n");
    page.push_str("| Reason | Code | Meaning | What to do |\n| --- | --- | --- | --- |\n");
    for name in ControllerReason::ALL {
        let Entry { kind, meaning, remedy } = name.entry();
        let code = match kind {
            Kind::Permanent(code) | Kind::Retryable(code) => code.as_str_name(),
            Kind::Progress => "no failure",
        };
        let code = code.trim_start_matches("ERROR_CODE_");
        writeln!(page, "| `{name}` | {code} | {meaning} | {remedy} |").unwrap();
    }

    page.push_str("\n## AWS's codes\n\nA `*` stands for any text, and case is ignored.\n\n");
    page.push_str("| Code or state reason | Reason |\n| --- | --- |\n");
    for (reason, codes) in BY_CODE.iter().chain(STATE_REASONS) {
        writeln!(page, "| {} | `{}` |", quoted(codes), reason.as_str()).unwrap();
    }
    page.push_str("\nWhere one code hides several causes, AWS's text decides first:\n\n");
    page.push_str("| Text | Reason |\n| --- | --- |\n");
    for (reason, _, phrases) in BY_TEXT {
        writeln!(page, "| `{}` | `{}` |", phrases.replace('|', "`, `"), reason.as_str()).unwrap();
    }
    page
}

fn quoted(names: &str) -> String {
    names.split_whitespace().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn console_rules() -> String {
    let mut page = "\n## Causes that a console shows\n\n".to_owned();
    page.push_str("| Reason | Code | Message | Remedy |\n| --- | --- | --- | --- |\n");
    for rule in RULES {
        let (name, entry) = (rule.reason.as_str(), rule.reason.entry());
        let code = entry.code.as_str_name().trim_start_matches("ERROR_CODE_");
        let (message, remedy) = (rule.message, rule.remedy.unwrap_or(entry.remedy));
        writeln!(page, "| `{name}` | {code} | {message} | {remedy} |").unwrap();
    }
    page
}

#[test]
fn errors_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/errors.md");
    let page = fs::read_to_string(path).unwrap();
    let (prose, _) = page.split_once(MARK).expect("the page has the mark");
    let current = format!("{prose}{MARK}{}{}", tables(), console_rules());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, current).unwrap();
    } else {
        assert!(page == current, "docs/errors.md is stale. {MARK}");
    }
}
