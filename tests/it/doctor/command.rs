//! The real program: its flags, its signals and its report.

use std::{process::Command, time::Duration};

use vmdriver::testkit::mock::{Cloud, Fault, Server, ready};

use super::{RUN, on_the_launch, vms};
use crate::process::{self, Process};

const TRIAL: [&str; 5] = ["--file", "examples/spec.yaml", "--cluster", "demo", "--launch"];

async fn served() -> (Cloud, Server) {
    let cloud = Cloud::new();
    let server = cloud.spawn(([127, 0, 0, 1], 0).into()).await.unwrap();
    (cloud, server)
}

fn doctor(server: &Server) -> Command {
    let mut command = process::vmdriver();
    command.arg("doctor").env("AWS_ENDPOINT_URL", server.url());
    command.env("AWS_ACCESS_KEY_ID", ready::KEY_ID).env("AWS_SECRET_ACCESS_KEY", ready::SECRET);
    command
}

/// The exit status, and all that it printed.
fn finished(mut process: Process) -> (i32, String) {
    (process.wait().code().unwrap(), process.log())
}

#[test]
fn it_passes_on_the_mock() {
    let (status, log) =
        finished(Process::spawn(process::vmdriver().args(["doctor", "--mock"]).args(TRIAL)));
    assert!(status == 0 && log.contains(" passed, 0 failed, "), "{log}");
    assert!(log.contains("a repeat gave the same VM") && log.contains("nothing is left"), "{log}");
}

#[test]
fn a_flag_for_a_launch_needs_a_spec() {
    for flags in [&["--launch"][..], &["--image", ready::IMAGE]] {
        let (status, log) =
            finished(Process::spawn(process::vmdriver().args(["doctor", "--mock"]).args(flags)));
        assert!(status == 2 && log.contains("--file"), "{log}");
    }
}

#[test]
fn an_account_is_taken_as_the_console_writes_it() {
    for (account, expected) in [("1234-5678-9012", 0), ("210987654321", 3), ("12345678901", 2)] {
        let flags = ["doctor", "--mock", "--account", account];
        let (status, log) = finished(Process::spawn(process::vmdriver().args(flags)));
        assert_eq!(status, expected, "{log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_exit_status_is_that_of_the_first_failure() {
    let (cloud, server) = served().await;
    cloud.deny(ready::KEY_ID, "DescribeImages");
    cloud.inject(Fault::error("GetParameter", 503, "ServiceUnavailable", "Later.").forever());
    let (status, log) = finished(Process::spawn(&mut doctor(&server)));
    assert!(status == 3 && log.contains(" 2 failed"), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_region_it_says_how_to_give_one() {
    let (_cloud, server) = served().await;
    let (status, log) = finished(Process::spawn(doctor(&server).env_remove("AWS_REGION")));
    assert!(status == 4 && log.contains("--region"), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_report_has_no_secret_and_no_whole_account_or_key_id() {
    let (cloud, server) = served().await;
    cloud.deny(ready::ROLE, "DescribeSubnets");
    let echo = format!("{} of {} is \u{202e}wrong", ready::KEY_ID, ready::ACCOUNT);
    cloud.inject(Fault::error("DescribeKeyPairs", 400, "Novel", &echo));
    let (status, log) =
        finished(Process::spawn(doctor(&server).args(["--assume-role", ready::ROLE])));
    assert!(log.contains("arn:aws:sts::...9012:assumed-role/vmdriver/"), "{log}");
    assert!(
        log.contains("FAIL  ec2:DescribeSubnets") && log.contains("...MPLE of ...9012"),
        "{log}"
    );
    for hidden in
        [ready::SECRET, ready::KEY_ID, ready::ACCOUNT, "Encoded", "\u{202e}", &server.url()]
    {
        assert!(!log.contains(hidden), "{hidden} in {log}");
    }
    assert_ne!(status, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_ends_the_vm_first() {
    for signal in ["INT", "TERM", "HUP"] {
        let (cloud, server) = served().await;
        cloud.configure(|it| it.start_time = Duration::from_hours(1));
        let process = Process::spawn(doctor(&server).args(TRIAL));
        process.wait_for_log("in the cluster vmdriver-doctor");
        process.signal(signal);
        let (status, log) = finished(process);
        assert_eq!((status, vms(&cloud)), (130, (1, 0)), "{signal}: {log}");
        assert!(log.contains(&format!("terminated {}", cloud.vms()[0].id)), "{log}");
    }
}

/// `timeout` signals the program and then its group, and a terminal that closes may hang up twice.
#[tokio::test(flavor = "multi_thread")]
async fn a_signal_that_comes_twice_still_ends_the_vm() {
    for signal in ["TERM", "HUP"] {
        let (cloud, server) = served().await;
        cloud.configure(|it| it.start_time = Duration::from_hours(1));
        cloud.inject(Fault::throttle("TerminateInstances").forever());
        let process = Process::spawn(doctor(&server).args(TRIAL));
        process.wait_for_log("in the cluster vmdriver-doctor");
        process.signal(signal);
        process.wait_for_log("again to leave");
        process.signal(signal);
        cloud.clear_faults();
        let (status, log) = finished(process);
        assert_eq!((status, vms(&cloud)), (130, (1, 0)), "{signal}: {log}");
        assert!(log.contains("nothing is left"), "{signal}: {log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_ctrl_c_leaves_at_once_and_says_what_may_be_left() {
    let (cloud, server) = served().await;
    cloud.inject(on_the_launch(Fault::delay(RUN, Duration::from_hours(1)).after_acting()));
    let process = Process::spawn(doctor(&server).args(TRIAL));
    process.wait_for_log("a dry run of its launch found no problem");
    let launched = async {
        while cloud.vms().is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), launched).await.unwrap();
    process.signal("INT");
    process.wait_for_log("again to leave");
    process.signal("INT");
    let (status, log) = finished(process);
    let left = format!("perhaps a VM named {}", cloud.vms()[0].name());
    assert!(status == 130 && log.contains(&left), "{log}");
}
