//! The conformance suite passes this driver, and catches broken ones.

mod broken;

use std::{collections::BTreeSet, process::Output};

use futures::StreamExt;
use vmdriver::testkit::conformance::{self, Finding, Outcome, Timing, report};

use crate::process::{self, Process};
use broken::{Broken, Flaw};

/// Runs `vmdriver conformance`, and returns its exit status and all that it printed.
fn run(args: &[&str]) -> (i32, String) {
    let command = process::vmdriver().arg("conformance").args(args).output();
    let Output { status, stdout, stderr } = command.unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn this_driver_passes_every_case() {
    let folder = tempfile::tempdir().unwrap();
    let junit = folder.path().join("results.xml");
    let (status, output) = run(&["--junit", junit.to_str().unwrap()]);
    let cases = conformance::all().count();
    assert!(output.contains(&format!("\n{cases} passed, 0 failed, 0 skipped")), "{output}");
    assert_eq!(status, 0);
    assert_eq!(std::fs::read_to_string(junit).unwrap().matches("<testcase ").count(), cases);
}

#[test]
fn this_driver_passes_every_case_where_a_refusal_binds_its_token() {
    let (status, output) = run(&["--failure-binds-token"]);
    let cases = conformance::all().count();
    assert!(output.contains(&format!("\n{cases} passed, 0 failed, 0 skipped")), "{output}");
    assert_eq!(status, 0);
}

#[test]
fn a_running_driver_is_tested_twice_and_long_waits_are_skipped() {
    let driver = Process::serve(&["--mock"]);
    let against = |filters: &[&str]| {
        let mut args = vec!["--driver", driver.address(), "--mock-cloud", driver.mock_url()];
        args.extend(filters.iter().flat_map(|filter| ["--filter", filter]));
        run(&args)
    };
    for _ in 0..2 {
        let (status, output) = against(&["once/hidden", "dependencies/grace"]);
        assert!(output.contains("2 passed, 0 failed, 1 skipped"), "{output}");
        assert!(output.contains("skip  dependencies/grace") && output.contains("it waits 2m"));
        assert_eq!(status, 0);
    }
    let (status, output) = against(&["dependencies/grace"]);
    assert_eq!(status, 1, "nothing ran: {output}");
}

#[test]
fn a_driver_with_another_grace_than_the_flag_says_fails() {
    let driver = Process::serve(&["--mock", "--dependency-grace", "1h"]);
    let target = ["--driver", driver.address(), "--mock-cloud", driver.mock_url()];
    let (status, output) =
        run(&[&target[..], &["--dependency-grace=1s", "--filter=/grace"]].concat());
    for line in [
        "FAIL  dependencies/grace",
        "expected: from CreateVm, FAILED_DEPENDENCY, permanent, InstanceProfileNotFound",
        "got:      FAILED_DEPENDENCY, retryable, InstanceProfileNotFound",
        "): InvalidParameterValue",
    ] {
        assert!(output.contains(line), "no {line:?} in {output}");
    }
    assert_eq!(status, 1);
}

#[test]
fn a_run_that_cannot_start_says_why() {
    let driver = Process::serve(&["--mock"]);
    // The driver speaks only gRPC, so its address cannot serve as the mock cloud's.
    let not_a_cloud = format!("http://{}", driver.address());
    let another = Process::serve(&["--mock"]);
    let cases: [(&[&str], _); 6] = [
        (&["--driver", driver.address(), "--mock-cloud", another.mock_url()], "pointed at another"),
        (&["--filter", "no such case"], "no case matches"),
        (&["--driver", driver.address()], "--mock-cloud"),
        (
            &["--driver", "unix:///nonexistent/sock", "--mock-cloud", driver.mock_url()],
            "reach the driver",
        ),
        (&["--driver", driver.address(), "--mock-cloud", &not_a_cloud], "reach the mock cloud"),
        (&["--junit", "/nonexistent/results.xml"], "cannot write /nonexistent/results.xml"),
    ];
    for (args, text) in cases {
        let (status, output) = run(args);
        assert!(status == 2 && output.contains(text), "{args:?}: {status}, {output}");
    }
}

#[test]
fn the_list_names_each_case_once_and_the_manual_each_group() {
    let (status, output) = run(&["--list"]);
    let names: BTreeSet<_> = output.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!((status, names.len()), (0, conformance::all().count()));

    let manual = include_str!("../../docs/testing.md");
    let groups: Vec<_> = names.iter().map(|name| name.split('/').next().unwrap()).collect();
    for cases in groups.chunk_by(PartialEq::eq) {
        let row = format!("| `{}` | {} |", cases[0], cases.len());
        assert!(manual.contains(&row), "docs/testing.md lacks {row}");
    }
}

/// Runs the cases against a driver with `flaw`. Those in `caught` must fail, and the rest pass.
async fn check(flaw: Flaw, caught: &[&str], unaffected: &[&str]) -> Vec<Finding> {
    let broken = Broken::start(flaw, Timing::SHORT).await;
    let named = |name: &&str| conformance::all().find(|case| case.name == *name).expect(name);
    let cases: Vec<_> = caught.iter().chain(unaffected).map(named).collect();
    let findings: Vec<_> = broken.target.run(cases, 8).collect().await;
    let surprising = |finding: &&Finding| match finding.outcome {
        Outcome::Failed { .. } => !caught.contains(&finding.case.name),
        Outcome::Passed => !unaffected.contains(&finding.case.name),
        Outcome::Skipped(_) => true,
    };
    let surprises: Vec<_> = findings.iter().filter(surprising).map(ToString::to_string).collect();
    assert!(surprises.is_empty(), "with {flaw:?}:\n{}", surprises.join("\n"));
    findings
}

#[tokio::test]
async fn it_catches_a_driver_whose_every_error_is_internal() {
    let caught = [
        "codes/bad-key-delete",
        "dependencies/profile",
        "lifecycle/get-missing",
        "requests/no-image",
        "messages/complete",
    ];
    let findings = check(Flaw::EveryErrorInternal, &caught, &["lifecycle/create"]).await;
    assert!(findings[0].to_string().contains("no vmdriver.v1.Error in the details"));
}

#[tokio::test]
async fn it_catches_random_tokens() {
    let caught = ["once/hidden", "once/reply-lost", "once/caller-hangs-up", "once/replaced-once"];
    let findings = check(Flaw::RandomTokens, &caught, &["lifecycle/create"]).await;
    assert!(findings[0].to_string().matches("RunInstances (token ").count() > 1);
}

#[tokio::test]
async fn it_catches_a_driver_that_repeats_an_assignment_by_count() {
    let caught = ["steps/prefix-reply-lost", "steps/prefix-reply-5xx", "steps/stale-look-ups"];
    let findings = check(Flaw::PrefixesByCount, &caught, &["steps/efa"]).await;
    assert!(findings[0].to_string().contains("got:      [(1, 2, false), (1, 2, false)]"));
}

#[tokio::test]
async fn it_catches_a_listing_of_the_first_page_only() {
    let caught = ["listing/all-pages", "listing/ragged-pages", "listing/later-page-fails"];
    check(Flaw::FirstPageOnly, &caught, &["listing/terminated"]).await;
}

#[tokio::test]
async fn it_catches_a_failed_look_up_that_is_read_as_no_vm() {
    let caught = [
        "once/look-up-fails",
        "codes/bad-key-no-vm",
        "codes/outage-get",
        "codes/outage-list",
        "codes/delete-look-up-fails",
        "watch/failed-poll",
    ];
    check(Flaw::FailedLookUpIsEmpty, &caught, &["lifecycle/delete-by-name"]).await;
}

#[tokio::test]
async fn it_catches_request_ids_in_messages() {
    let caught = ["messages/stable", "messages/stable-denial", "messages/cloud-details"];
    let findings = check(Flaw::RequestIdsInMessages, &caught, &["codes/bad-key-get"]).await;
    let junit = report::junit(&findings);
    assert!(junit.contains(r#"tests="4" failures="3" errors="0" skipped="0""#), "{junit}");
    assert_eq!(junit.matches("<failure ").count(), 3);
}

#[tokio::test]
async fn it_catches_a_driver_that_calls_everything_retryable() {
    let caught = ["codes/bad-key-create", "codes/unknown-type", "dependencies/protected"];
    check(Flaw::AlwaysRetryable, &caught, &["dependencies/capacity"]).await;
}

#[tokio::test]
async fn it_catches_a_driver_that_forgets_its_launches() {
    let caught = [
        "leaks/delete-hidden",
        "leaks/delete-hidden-namesake",
        "once/changed-spec-waits",
        "fallback/unknown-outcome",
    ];
    check(Flaw::NoVisibilityWindow, &caught, &["once/hidden"]).await;
}

#[tokio::test]
async fn it_catches_a_driver_that_takes_a_strangers_image() {
    check(Flaw::AnyonesImage, &["choices/newest-image"], &["choices/parameter"]).await;
}

#[tokio::test]
async fn it_catches_a_driver_that_falls_back_wrongly() {
    let caught = ["fallback/next-zone", "fallback/none-left", "fallback/type-before-zone"];
    check(Flaw::NoFallback, &caught, &["fallback/token"]).await;
    check(Flaw::IgnoresZoneRanks, &["fallback/zone-ranks"], &["fallback/none-left"]).await;
}

#[tokio::test]
async fn it_catches_a_driver_that_ignores_a_callers_times() {
    let caught =
        ["times/after-refusal", "times/own-time", "times/slow-clock", "times/previous-launches"];
    check(Flaw::IgnoresStartTime, &caught, &["times/fixed-waits"]).await;
    let caught = ["times/fixed-waits", "times/previous-waits"];
    check(Flaw::IgnoresLastCreateTime, &caught, &["times/in-doubt"]).await;
}

#[tokio::test]
async fn it_catches_a_driver_that_does_not_wait() {
    let caught = ["lifecycle/get-wait", "lifecycle/get-wait-dies", "leaks/delete-waits-for-hidden"];
    check(Flaw::IgnoresWait, &caught, &["lifecycle/create-wait"]).await;
}

#[tokio::test]
async fn it_catches_a_driver_that_leaves_fields_out() {
    let caught = [
        "lifecycle/create",
        "leaks/later-step-fails",
        "fallback/next-zone",
        "fallback/next-market",
    ];
    check(Flaw::FewerFields, &caught, &["fallback/token"]).await;
}

#[tokio::test]
async fn it_catches_findings_that_quote_the_console() {
    check(Flaw::ConsoleInFindings, &["diagnosis/no-quote"], &["diagnosis/cause"]).await;
}

#[tokio::test]
async fn it_catches_notices_from_outside_the_scope() {
    check(Flaw::NoticesIgnoreScopeTags, &["notices/scope"], &["notices/events"]).await;
}

/// This also shows that the cases make this driver share launches.
#[tokio::test]
async fn it_catches_a_driver_that_shares_launches_wrongly() {
    check(Flaw::AlwaysBatches, &["batches/not-allowed"], &["batches/own-vms"]).await;
    let caught = ["batches/own-vms", "batches/no-name-tags", "batches/one-deleted"];
    check(Flaw::TrustsTheReplysOrder, &caught, &["batches/not-allowed"]).await;
}

#[tokio::test]
async fn it_catches_a_driver_that_changes_too_few_tags_or_too_many() {
    let caught = ["tags/in-place", "tags/attached-later", "tags/hidden"];
    check(Flaw::TagsOnlyTheInstance, &caught, &["tags/others-kept"]).await;
    check(Flaw::RemovesEveryTag, &["tags/others-kept", "tags/limit"], &["tags/gone"]).await;
}

#[tokio::test]
async fn it_catches_a_driver_that_gives_up_on_a_denial_for_a_new_vm() {
    let caught = ["leaks/terminate-denied", "steps/denied"];
    check(Flaw::DenialsArePermanent, &caught, &["codes/denied-delete", "tags/denied"]).await;
}

/// This driver answers every call with an empty success, so a case that it passes checks nothing.
#[tokio::test]
async fn nearly_every_case_catches_a_driver_that_does_nothing() {
    let right_by_chance = ["listing/empty", "lifecycle/delete-long-gone"];
    let names = conformance::all().map(|case| case.name);
    let caught: Vec<_> = names.filter(|name| !right_by_chance.contains(name)).collect();
    check(Flaw::EmptySuccess, &caught, &right_by_chance).await;
}

#[tokio::test]
async fn it_skips_the_rpcs_that_a_driver_lacks() {
    let broken = Broken::start(Flaw::NoOptionalRpcs, Timing::SHORT).await;
    let groups = ["validate/", "choices/", "diagnosis/", "notices/", "tags/"];
    let cases = conformance::all().filter(|case| groups.iter().any(|it| case.name.starts_with(it)));
    let findings: Vec<_> = broken.target.run(cases, 8).collect().await;
    let tally = report::Tally::of(&findings);
    assert_eq!((tally.skipped, tally.is_success()), (findings.len(), false));
    assert_eq!(
        report::missing_rpcs(&findings).join(" "),
        "ConvertSpecs DiagnoseVm ResolveSpec UpdateVmTags ValidateVm WatchNotices"
    );
}

#[test]
fn cases_that_would_wait_too_long_are_skipped() {
    let driver = Process::serve(&["--mock", "--no-rate-limit"]);
    let (status, output) = run(&["--driver", driver.address(), "--mock-cloud", driver.mock_url()]);
    assert!(status == 0 && output.contains("0 failed, 5 skipped"), "{output}");
}
