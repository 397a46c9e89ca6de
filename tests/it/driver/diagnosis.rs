//! What DiagnoseVm finds, and what it says of the checks that it cannot make.

use vmdriver::testkit::mock::{Fault, StatusCheck, VmChange};

use super::*;

const CONSOLE: &str = "GetConsoleOutput";
const STATUS: &str = "DescribeInstanceStatus";
const TOKEN: &str = "abcdef.0123456789secret";
const DISK_FULL: &str = "tar: kubelet: Cannot write: No space left on device\n";
const HEALTHY: &str = "This node has joined the cluster:\n";

fn request(id: &str) -> DiagnoseVmRequest {
    DiagnoseVmRequest { scope: scope(), provider_id: id.into(), ..Default::default() }
}

async fn diagnose(rig: &Rig, id: &str) -> DiagnoseVmResponse {
    rig.driver.diagnose(request(id), soon()).await.unwrap()
}

fn reasons(errors: &[vmdriver::v1::Error]) -> Vec<&str> {
    errors.iter().map(|error| error.reason.as_str()).collect()
}

/// A VM that has run for long enough to have passed its status checks.
async fn vm_with(rig: &Rig, console: &str, change: impl FnOnce(&mut VmSpec)) -> String {
    let id = rig.create(create_with("vm", change)).await.unwrap().instance_id;
    tokio::time::sleep(secs(600)).await;
    rig.cloud.change_vm(&id, VmChange::Console(console.into()));
    id
}

#[tokio::test(start_paused = true)]
async fn the_cause_on_the_console_comes_before_the_failed_check_and_quotes_nothing() {
    let rig = Rig::new();
    let id = vm_with(&rig, HEALTHY, |_| {}).await;
    let healthy = diagnose(&rig, &id).await;
    assert_eq!((healthy.findings, healthy.unchecked, healthy.notices), (vec![], vec![], vec![]));
    assert_eq!(rig.cloud.count("DescribeSpotInstanceRequests"), 0);

    // Only the live copy has this line.
    let line = format!("cannot write token {TOKEN}: No space left on device\n");
    rig.cloud.change_vm(&id, VmChange::Print(line.clone()));
    rig.cloud.change_vm(&id, VmChange::Impair(StatusCheck::Instance));
    let by_name = DiagnoseVmRequest { name: "vm".into(), ..request("") };
    let found = rig.driver.diagnose(by_name, soon()).await.unwrap();
    assert_eq!(reasons(&found.findings), ["DiskFull", "StatusCheckFailed"]);
    assert_eq!(found.notices.len(), 1);
    assert!(!String::from_utf8_lossy(&prost::Message::encode_to_vec(&found)).contains(TOKEN));

    let with_text = DiagnoseVmRequest { console_output: true, ..request(&id) };
    let found = rig.driver.diagnose(with_text, soon()).await.unwrap();
    assert_eq!(found.console_output, format!("{HEALTHY}{line}").as_bytes());
    assert!(!format!("{found:?}").contains("console_output"));
}

#[tokio::test(start_paused = true)]
async fn a_type_without_a_live_console_gives_the_posted_one() {
    let rig = Rig::new();
    let id = vm_with(&rig, DISK_FULL, |spec| spec.instance_type = "t2.micro".into()).await;
    let found = diagnose(&rig, &id).await;
    assert_eq!((reasons(&found.findings), found.unchecked.len()), (vec!["DiskFull"], 0));
    assert_eq!(rig.cloud.count(CONSOLE), 2);
}

#[tokio::test(start_paused = true)]
async fn an_empty_console_and_checks_without_a_result_are_reported_as_unchecked() {
    let rig = Rig::new();
    let id = rig.create(create("vm")).await.unwrap().instance_id;
    for blank in ["", "\r\n \0\0"] {
        rig.cloud.change_vm(&id, VmChange::Console(blank.into()));
        let found = diagnose(&rig, &id).await;
        assert_eq!(found.findings, []);
        assert_eq!(reasons(&found.unchecked), ["ConsoleEmpty", "StatusChecksPending"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_right_costs_one_call_and_spoils_no_other_check() {
    let rig = Rig::new();
    let id = vm_with(&rig, DISK_FULL, |_| {}).await;
    rig.cloud.deny(ready::KEY_ID, STATUS);
    let found = diagnose(&rig, &id).await;
    assert_eq!(reasons(&found.findings), ["DiskFull"]);
    assert_eq!(reasons(&found.unchecked), ["AccessDenied"]);

    rig.cloud.deny(ready::KEY_ID, CONSOLE);
    rig.cloud.clear_calls();
    let found = diagnose(&rig, &id).await;
    assert_eq!((found.findings.len(), found.vm.unwrap().state()), (0, VmState::Running));
    let denied = found.unchecked.iter().map(|why| why.cloud.clone().unwrap().action);
    assert_eq!(denied.collect::<Vec<_>>(), [CONSOLE, STATUS]);
    assert_eq!((rig.cloud.count(CONSOLE), rig.cloud.count(STATUS)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_console_that_hangs_or_is_garbled_is_unchecked_and_is_not_quoted() {
    let reply = |output: &str| format!("<GetConsoleOutputResponse><output>{output}");
    let end = "</output></GetConsoleOutputResponse>";
    for (fault, expected) in [
        (Fault::delay(CONSOLE, secs(3600)), "DeadlineExceeded"),
        (Fault::raw(CONSOLE, 200, &(reply(TOKEN) + end)), "UnreadableReply"),
        (Fault::raw(CONSOLE, 200, &(reply(&format!("&{TOKEN};")) + end)), "UnreadableReply"),
        (Fault::raw(CONSOLE, 200, &reply(TOKEN)), "UnreadableReply"),
    ] {
        let rig = Rig::new();
        let id = vm_with(&rig, HEALTHY, |_| {}).await;
        rig.cloud.change_vm(&id, VmChange::Impair(StatusCheck::System));
        rig.cloud.inject(fault.forever());
        let found = rig.driver.diagnose(request(&id), Instant::now() + secs(5)).await.unwrap();
        assert_eq!(reasons(&found.findings), ["StatusCheckFailed"]);
        assert_eq!(reasons(&found.unchecked), [expected]);
        assert!(!format!("{:?}", found.unchecked).contains("secret"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_vms_state_reason_comes_first_unless_the_guest_shut_it_down() {
    for (code, expected) in [
        ("Server.SpotInstanceTermination", ["SpotInterrupted", "DiskFull"]),
        ("Client.InstanceInitiatedShutdown", ["DiskFull", "GuestShutDown"]),
    ] {
        let rig = Rig::new();
        let id = vm_with(&rig, DISK_FULL, |_| {}).await;
        rig.cloud.change_vm(&id, VmChange::Kill { code: code.into(), message: code.into() });
        let found = diagnose(&rig, &id).await;
        assert_eq!((reasons(&found.findings), found.unchecked.len()), (expected.into(), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_spot_notice_is_no_finding() {
    let rig = Rig::new();
    let id = vm_with(&rig, HEALTHY, notices::on_spot).await;
    assert!(rig.cloud.change_vm(&id, VmChange::Interrupt));
    let found = diagnose(&rig, &id).await;
    let [notice] = &found.notices[..] else { panic!("{found:?}") };
    assert!(notice.ends_vm && found.findings.is_empty(), "{found:?}");
    assert_eq!(notice.provider_id, found.vm.unwrap().provider_id);
}

#[tokio::test(start_paused = true)]
async fn the_console_of_a_vm_outside_the_scope_is_not_read() {
    let rig = Rig::new();
    let other = rig.cloud.seed(Seed { cluster: "other".into(), ..Seed::default() });
    assert_eq!(reason(rig.driver.diagnose(request(&other[0]), soon()).await), "VmNotOwned");
    assert_eq!(rig.cloud.count(CONSOLE), 0);
}
