//! Properties that hold for any reply, whether from AWS or from something else at its address.

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use tonic::{Code, Status};
use vmdriver::{
    Error,
    tools::explain::explain,
    v1::{self, ErrorCode},
};

use super::{answer, wire::header_list_size};

/// Pieces that the rules look for, among arbitrary ones.
fn text() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "Value (",
        ") for parameter ",
        "'",
        "\"",
        "\\",
        " ",
        "\n",
        ":",
        "\u{1b}[2J",
        "\u{202e}",
        "İ",
        "ami-",
        "Client.",
        "on resource: ",
        "Invalid IAM Instance Profile",
        "An error occurred (",
        ")",
        "api error ",
        "AuthFailure",
        "status code: 400",
        "AWS4-HMAC-SHA256",
        ":assumed-role/a/",
    ];
    let piece = prop_oneof![select(PIECES).prop_map(str::to_owned), any::<String>()];
    let repeats = prop_oneof![9 => Just(1), 1 => 1..40_usize];
    (prop::collection::vec(piece, 0..16), repeats).prop_map(|(pieces, n)| pieces.concat().repeat(n))
}

fn code() -> impl Strategy<Value = String> {
    const CODES: &[&str] =
        &["InvalidParameterValue", "AuthFailure", "InvalidKeyPair.NotFound", "X.InUse", ""];
    prop_oneof![3 => select(CODES).prop_map(str::to_owned), 1 => text()]
}

fn assert_well_formed(error: &Error) {
    let message = error.message();
    assert!(!message.is_empty() && message.len() <= 1024, "{message:?}");
    assert!(!message.contains(|c: char| c.is_control() || c == '\u{202e}'), "{message:?}");
    assert_ne!(error.code(), ErrorCode::Unspecified);
    assert_eq!(error.is_retryable(), error.retry_after().is_some());
    assert!(!error.remedy().is_empty());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_answer_makes_an_error_that_travels(status in 0..600_u32, code in code(), text in text()) {
        let error = answer("RunInstances", status, &code, &text);
        assert_well_formed(&error);
        prop_assert_eq!(&Error::from(v1::Error::from(error.clone())), &error);

        let status = Status::from(error.clone());
        prop_assert!(![Code::Ok, Code::Unknown, Code::Internal].contains(&status.code()));
        prop_assert!(header_list_size(&status) <= 8192);
        let back = Error::from(status);
        prop_assert_eq!((back.code(), back.reason(), back.retry_after()), (error.code(), error.reason(), error.retry_after()));
    }

    #[test]
    fn any_paste_is_explained_or_refused(text in text()) {
        assert_well_formed(&explain(&text).unwrap_or_else(|refusal| refusal));
    }

    #[test]
    fn a_denial_reads_the_same_for_every_session(session in "[A-Za-z0-9=@_-]{2,64}", blob in "[A-Za-z0-9_-]{1,900}") {
        let text = format!("User: arn:aws:sts::1:assumed-role/ci/{session} is denied. Encoded authorization failure message: {blob}");
        let error = answer("RunInstances", 403, "UnauthorizedOperation", &text);
        prop_assert_eq!(error.message(), "User: arn:aws:sts::1:assumed-role/ci is denied (UnauthorizedOperation)");
        prop_assert!(error.cloud().unwrap().message.ends_with(&blob));
    }
}
