//! DiagnoseVm.

use super::prelude::*;
use crate::testkit::mock::StatusCheck;

cases! {
    "diagnosis/cause":
        "The cause on the console is the first finding, ahead of the failed script that follows it."
        => cause(ready::INSTANCE_TYPE);
    "diagnosis/posted-console":
        "A type with no live console is diagnosed from the posted one." => cause("t2.micro");
    "diagnosis/live-console": "What the VM printed just now is read." => live_console;
    "diagnosis/any-bytes": "Colours, CRLF and bytes that are no text hide no cause." => any_bytes;
    "diagnosis/healthy": "A healthy boot has no finding, and nothing unchecked." => healthy;
    "diagnosis/no-quote": "No finding quotes the console." => no_quote;
    "diagnosis/console-on-request":
        "A request for the console's text gets it, or NotAllowed." => console_on_request;
    "diagnosis/empty-console": "An empty console is unchecked." => empty_console;
    "diagnosis/denied":
        "A console that may not be read is unchecked, and a failed status check is still found."
        => denied;
    "diagnosis/not-ours":
        "A missing VM is VmNotFound, and another cluster's is VmNotOwned with its console unread."
        => not_ours;
}

const JOIN_TOKEN: &str = "abcdef.0123456789abcdef";
const VERSION_SKEW: &str = "error execution phase preflight: unable to fetch the kubeadm-config \
    ConfigMap: failed to decode cluster configuration data: no kind \"ClusterConfiguration\" is \
    registered for version \"kubeadm.k8s.io/v1beta4\"";
const SCRIPT_FAILED: &str = "cc_scripts_user.py[WARNING]: Failed to run module scripts-user \
    (scripts in /var/lib/cloud/instance/scripts)";
const HEALTHY: &str = "[    0.000000] Command line: root=/dev/nvme0n1p1 console=ttyS0 panic=-1\n\
    [   31.204117] cloud-init[901]: This node has joined the cluster:\n\
    [   31.830521] cloud-init[901]: Cloud-init v. 24.1 finished. Up 31.82 seconds\n";

fn failed_join() -> String {
    format!(
        "[   20.1] cloud-init[901]: + kubeadm join --token {JOIN_TOKEN}\n\
         [   21.2] cloud-init[901]: {VERSION_SKEW}\n[   21.3] cloud-init[901]: {SCRIPT_FAILED}\n"
    )
}

fn request(lab: &Lab) -> DiagnoseVmRequest {
    DiagnoseVmRequest { scope: Some(lab.scope()), name: NAME.into(), ..Default::default() }
}

/// Adds the case's VM, and returns its id.
async fn vm_with(lab: &Lab, change: VmChange) -> Verdict<String> {
    let id = lab.seed_one(lab.seed_of(1, NAME)).await?;
    lab.change(&id, change).await.map(|()| id)
}

async fn finds_version_skew(lab: &Lab) -> Verdict<DiagnoseVmResponse> {
    let reply = lab.diagnose(request(lab)).await?;
    let first = present("a finding", reply.findings.first())?;
    INVALID.named("VersionSkew").check(first)?;
    check(!first.remedy.is_empty(), "a remedy", first)?;
    Ok(reply)
}

async fn cause(lab: &Lab, instance_type: &str) -> Verdict {
    let vm = lab.created(lab.create_with(|spec| spec.instance_type = instance_type.into())).await?;
    lab.change(&vm.instance_id, VmChange::Console(failed_join())).await?;
    same("the VM", finds_version_skew(lab).await?.vm.map(|it| it.instance_id), Some(vm.instance_id))
}

async fn live_console(lab: &Lab) -> Verdict {
    let id = vm_with(lab, VmChange::Console("[    0.000000] Linux version 6.8.0\n".into())).await?;
    lab.change(&id, VmChange::Print(failed_join())).await?;
    finds_version_skew(lab).await.map(drop)
}

async fn any_bytes(lab: &Lab) -> Verdict {
    let text = failed_join().replace('\n', "\r\n").replace("error", "\x1b[0;31merror\x1b[0m");
    let bytes = [&b"\xff\xfe\x00\x1b[2J\r\n"[..], text.as_bytes()].concat();
    vm_with(lab, VmChange::ConsoleBytes(bytes)).await?;
    finds_version_skew(lab).await.map(drop)
}

async fn healthy(lab: &Lab) -> Verdict {
    let id = vm_with(lab, VmChange::Console(HEALTHY.into())).await?;
    let reply = lab.diagnose(request(lab)).await?;
    same("the VM", reply.vm.map(|it| it.instance_id), Some(id))?;
    same("the findings", reply.findings, [])?;
    same("what was not checked", reply.unchecked, [])
}

async fn no_quote(lab: &Lab) -> Verdict {
    let line_with_secret = format!("{VERSION_SKEW} for {JOIN_TOKEN}");
    vm_with(lab, VmChange::Console(failed_join().replace(VERSION_SKEW, &line_with_secret))).await?;
    let reply = finds_version_skew(lab).await?;
    same("the length of console_output", reply.console_output.len(), 0)?;
    let said = format!("{:?} {:?}", reply.findings, reply.unchecked);
    check(!said.contains(JOIN_TOKEN) && !said.contains("v1beta4"), "none of its text", said)
}

async fn console_on_request(lab: &Lab) -> Verdict {
    vm_with(lab, VmChange::Console(HEALTHY.into())).await?;
    match lab.diagnose(DiagnoseVmRequest { console_output: true, ..request(lab) }).await {
        Ok(reply) => same("the text", String::from_utf8_lossy(&reply.console_output), HEALTHY),
        refused => refused.fails(DENIED.named("NotAllowed")).map(drop),
    }
}

async fn empty_console(lab: &Lab) -> Verdict {
    vm_with(lab, VmChange::Console(String::new())).await?;
    let reply = lab.diagnose(request(lab)).await?;
    same("the findings", reply.findings, [])?;
    present("an unchecked check", reply.unchecked.first()).map(drop)
}

async fn denied(lab: &Lab) -> Verdict {
    vm_with(lab, VmChange::Impair(StatusCheck::Instance)).await?;
    let denial = Fault::error("GetConsoleOutput", 403, "UnauthorizedOperation", "Not authorized.");
    lab.inject(denial.forever()).await?;
    let reply = lab.diagnose(request(lab)).await?;
    DENIED.check(present("an unchecked check", reply.unchecked.first())?)?;
    TRANSIENT.named("StatusCheckFailed").check(present("a finding", reply.findings.first())?)
}

async fn not_ours(lab: &Lab) -> Verdict {
    lab.diagnose(request(lab)).await.fails(NOT_FOUND)?;
    let provider_id =
        lab.seed_one(Seed { cluster: fresh_id("other"), ..lab.seed_of(1, NAME) }).await?;
    let by_id = DiagnoseVmRequest { name: String::new(), provider_id, ..request(lab) };
    lab.diagnose(by_id).await.fails(NOT_OWNED)?;
    same("the reads of a console", lab.calls("GetConsoleOutput").await?, [])
}
