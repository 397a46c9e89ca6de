//! Reading the commit for `--version`. `e2e/test_archive.py` checks what the programs print.

use vmdriver::process::version::{checked_out, commit, describe};

const OLD: &str = "1111111111111111111111111111111111111111";
const NEW: &str = "0123456789abcdef0123456789abcdef01234567";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_last_move_of_head_names_the_commit() {
    let first = format!("{NEW} {OLD} A <a@example.com> 1 +0000\tclone: from elsewhere\n");
    let last = format!("{OLD} {NEW} Zoë <z@example.com> 2 +0000\tcommit: {OLD} is reverted\n");
    for log in [last.clone(), format!("{first}{last}"), format!("{first}{}", last.trim_end())] {
        assert_eq!(describe(checked_out(log.as_bytes())), format!("{VERSION} (0123456789ab)"));
    }
}

#[test]
fn what_is_no_commit_is_left_out() {
    for log in ["", "\n", OLD, &format!("{OLD} 0123")] {
        assert_eq!(describe(checked_out(log.as_bytes())), VERSION, "{log:?}");
    }
    for text in ["", "0123456", "$Format:%H$\n", "refs/heads/main"] {
        assert_eq!(commit(text.as_bytes()), None, "{text:?}");
    }
}
