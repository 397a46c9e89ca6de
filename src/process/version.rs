//! What `--version` prints: the package's version and, where it is known, the commit.
//!
//! Cargo recompiles a library whenever its build script runs again, so the script must not watch for
//! new commits. It only finds where the commit is recorded, and writes the macro `version!`. Each
//! program expands that in its `main.rs`, and so reads the record itself. A new commit then recompiles
//! that one file.

include!(concat!(env!("OUT_DIR"), "/version.rs"));

/// The first digits of a commit's id. It is a copy, so that its source does not end up in the program.
pub type Commit = [u8; 12];

/// The commit whose id begins `text`.
pub const fn commit(text: &[u8]) -> Option<Commit> {
    let Some(&digits): Option<&Commit> = text.first_chunk() else { return None };
    let mut at = 0;
    while at < digits.len() {
        if !digits[at].is_ascii_hexdigit() {
            return None;
        }
        at += 1;
    }
    Some(digits)
}

/// The commit that is checked out, from git's log of HEAD. Each move adds a line "OLD NEW ...".
pub const fn checked_out(log: &[u8]) -> Option<Commit> {
    let log = log.trim_ascii_end();
    let mut at = log.len();
    while at > 0 && log[at - 1] != b'\n' {
        at -= 1;
    }
    while at < log.len() && log[at] != b' ' {
        at += 1;
    }
    commit(log.split_at(at).1.trim_ascii_start())
}

/// Such as "0.1.0 (ea94773c0ffe)". Call it once: the text is never freed.
pub fn describe(commit: Option<Commit>) -> &'static str {
    let version = env!("CARGO_PKG_VERSION");
    match commit {
        Some(digits) => format!("{version} ({})", digits.escape_ascii()).leak(),
        None => version,
    }
}
