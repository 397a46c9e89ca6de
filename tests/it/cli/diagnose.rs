//! `diagnose`, and `explain` on a boot log.

use vmdriver::{
    server::{AllowList, Config},
    testkit::mock::{Fault, Seed, StatusCheck, VmChange},
};

use super::{World, command, run};

fn vm(world: &World) -> String {
    let seed = Seed { name: "a".into(), cluster: "demo".into(), ..Seed::default() };
    world.cloud.seed(seed).remove(0)
}

#[tokio::test]
async fn only_a_vm_with_no_finding_and_no_failed_check_exits_with_zero() {
    let world = World::new().await;
    let id = vm(&world);
    let healthy = world.run("diagnose a").await.exits(0).prints("its console is empty");
    assert!(!healthy.stdout.contains("not checked"), "{healthy:#?}");
    world.cloud.inject(Fault::error("DescribeInstanceStatus", 403, "UnauthorizedOperation", "No."));
    let unchecked = world.run("diagnose a").await.exits(3);
    unchecked.prints("not everything could be checked").prints("ConsoleEmpty");

    world.cloud.change_vm(&id, VmChange::Console("login:".into()));
    let after = std::time::Duration::from_hours(48);
    world.cloud.change_vm(&id, VmChange::Schedule { code: "instance-stop".into(), after });
    let ran = world.run(&format!("diagnose {id}")).await.exits(0).prints("show nothing wrong");
    ran.prints("warning: AWS has scheduled a stop of the VM, not before 2");

    world.cloud.change_vm(&id, VmChange::Print("\nKernel panic - not syncing: oops".into()));
    world.run("diagnose a").await.exits(4).prints("BootFailed").prints("What to do");
    let json = world.run("diagnose a -o json").await.exits(4).json();
    assert_eq!(json["findings"][0]["reason"], "BootFailed");
    world.run("diagnose a --console").await.exits(3).says("--allow-console-output");
    world.run("diagnose b").await.exits(5).says("VmNotFound");
    world.run("diagnose a --last-create-time 2026-01-01T00:00:00Z").await.exits(4).says("alone");
}

#[tokio::test]
async fn a_failed_status_check_is_told_once() {
    let world = World::new().await;
    let id = vm(&world);
    world.cloud.change_vm(&id, VmChange::Console("login:".into()));
    world.cloud.change_vm(&id, VmChange::Impair(StatusCheck::System));
    let ran = world.run("diagnose a").await.prints("problem:");
    assert_eq!(ran.stdout.matches("  Reason").count(), 1, "{ran:#?}");
}

#[tokio::test]
async fn a_vms_name_cannot_drive_the_terminal() {
    let world = World::new().await;
    let seed =
        Seed { name: "a\u{202e}\nproblem".into(), cluster: "demo".into(), ..Seed::default() };
    let id = world.cloud.seed(seed).remove(0);
    world.run(&format!("diagnose {id}")).await.prints(r"a\u{202e}\nproblem (i-");
}

#[tokio::test]
async fn console_text_cannot_drive_the_terminal_or_pass_for_the_report() {
    let allow = AllowList { console_output: true, ..AllowList::default() };
    let world = World::serving(Config { allow, ..Config::default() }).await;
    let mut text =
        Vec::from("\x1b]0;title\x07\x1b[2Jone\u{9b}31m\u{202e}\x08\rtwo\r\nproblem: forged");
    text.extend(b"\n\x9b\xff\x1b]52;c;never ended\nlast");
    world.cloud.change_vm(&vm(&world), VmChange::ConsoleBytes(text));

    for format in ["table", "json", "yaml"] {
        let mut command = world.command(&format!("diagnose a --console -o {format}"));
        // Otherwise the output's own stream would drop escape sequences, as it does for a pipe.
        let ran = run(command.env("CLICOLOR_FORCE", "1"), "").await.exits(0);
        let is_obeyed = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(!ran.stdout.contains(is_obeyed), "{ran:?}");
        if format == "table" {
            ran.prints("| one").prints("\n| problem: forged\n").prints("\n| last\n");
        }
    }
}

#[tokio::test]
async fn explain_reads_a_boot_log_from_standard_input() {
    let log = "[   9.1] cloud-init[811]: E: Unable to locate package kubelet\r\n";
    run(&mut command("explain"), log).await.exits(0).prints("DownloadFailed");
}

#[tokio::test]
async fn explain_blames_nobody_for_what_is_no_failure() {
    let healthy = "[   9.1] cloud-init[811]: This node has joined the cluster:\r\n";
    for (text, meaning) in [(healthy, "nothing looks wrong"), ("NodeReady", "Node is Ready")] {
        let ran = run(&mut command("explain"), text).await.exits(0).prints(meaning);
        assert!(!ran.stdout.contains("Code") && !ran.stdout.contains("Who must act"), "{ran:#?}");
    }
}
