//! The spec files that earlier releases shipped are still read as those releases read them.
//!
//! A request is hashed into its VM's client token, so reading a file differently could launch a
//! second VM. Each difference that is meant is listed under `changes`, with its reason.

use serde_json::Value;

use super::{command, run};

async fn printed_request(file: &str, flags: &[&str], input: &str) -> Value {
    let mut create = command("create --print-request --output json --file");
    run(create.arg(file).args(flags), input).await.exits(0).json()
}

/// The request that the release printed, with the case's `changes` made to it.
fn expected_today(case: &Value) -> Value {
    let mut request = case["request"].clone();
    for change in case["changes"].as_array().into_iter().flatten() {
        let (parent, key) = change["at"].as_str().unwrap().rsplit_once('/').unwrap();
        request.pointer_mut(parent).unwrap()[key] = change["to"].clone();
    }
    request
}

async fn check_format(folder: &str) {
    let recorded = std::fs::read_to_string(format!("{folder}/requests.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_str(&recorded).unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let file = format!("{folder}/{}", case["file"].as_str().unwrap());
        let flags = case["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap());
        let flags: Vec<_> = flags.collect();
        assert_eq!(printed_request(&file, &flags, "").await, expected_today(&case), "{file}");

        // A printed request is itself a spec file, which a user may have saved.
        let saved = &case["request"];
        assert_eq!(&printed_request("-", &[], &saved.to_string()).await, saved, "{file}, saved");
    }
}

#[tokio::test]
async fn the_spec_files_of_format_1_give_the_same_requests() {
    check_format("testdata/formats/1").await;
}

#[tokio::test]
async fn the_spec_files_of_format_2_give_the_same_requests() {
    check_format("testdata/formats/2").await;
}
