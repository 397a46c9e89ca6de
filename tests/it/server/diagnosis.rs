//! Who may read a console, and where its text must never show.

use vmdriver::{
    ec2::{Action, Feature},
    testkit::mock::{StatusCheck, VmChange},
    v1::diagnosis_service_client::DiagnosisServiceClient,
};

use super::*;

const TOKEN: &str = "abcdef.join0token0on0the0console";

async fn diagnose(rig: &Rig, console_output: bool) -> Result<DiagnoseVmResponse, Status> {
    let request = DiagnoseVmRequest {
        scope: scope(),
        name: "a".into(),
        console_output,
        ..Default::default()
    };
    Ok(DiagnosisServiceClient::new(rig.channel.clone()).diagnose_vm(request).await?.into_inner())
}

async fn failed_spot_vm(rig: &Rig) -> String {
    let mut request = CreateVmRequest { wait: true, ..create("a") };
    request.spec.as_mut().unwrap().market =
        Some(Market { r#type: "spot".into(), ..Market::default() });
    let id = rig.client().create_vm(request).await.unwrap().into_inner().vm.unwrap().instance_id;
    let console = format!("echo: write error on {TOKEN}: No space left on device\n");
    rig.cloud.change_vm(&id, VmChange::Console(console));
    id
}

#[tokio::test(flavor = "multi_thread")]
async fn console_text_takes_the_operators_flag_and_findings_do_not() {
    let rig = Rig::start(&[]).await;
    failed_spot_vm(&rig).await;
    let refusal = fails(diagnose(&rig, true).await, Reason::NotAllowed);
    assert!(refusal.remedy().contains("--allow-console-output"), "{refusal}");
    assert_eq!(rig.cloud.count("GetConsoleOutput"), 0);

    rig.cloud.clear_calls();
    let found = diagnose(&rig, false).await.unwrap();
    assert_eq!((&*found.findings[0].reason, found.console_output.len()), ("DiskFull", 0));
    let needed = Action::ALL.iter().filter(|it| it.features().contains(&Feature::Diagnosis));
    assert!(needed.map(|it| rig.cloud.count(it.name())).eq([1; 3]));
}

#[tokio::test(flavor = "multi_thread")]
async fn findings_and_notices_are_counted_and_no_log_level_shows_the_console() {
    let variables = [
        ("RUST_LOG", "trace,aws_sdk_ec2=trace,aws_smithy_runtime=trace,h2=trace,tonic=trace"),
        ("LOG_SENSITIVE_BODIES", "true"),
    ];
    let mut rig = Rig::start_as(process::vmdriver(), &["--allow-console-output"], &variables).await;
    let findings = r#"vmdriver_boot_findings_total{reason="DiskFull"}"#;
    assert_eq!(rig.metric(findings), Some(0));
    let id = failed_spot_vm(&rig).await;
    let text = diagnose(&rig, true).await.unwrap().console_output;
    assert!(String::from_utf8_lossy(&text).contains(TOKEN));
    assert_eq!(rig.metric(findings), Some(1));

    rig.cloud.change_vm(&id, VmChange::Impair(StatusCheck::System));
    let mut client = DiagnosisServiceClient::new(rig.channel.clone());
    let mut watches = Vec::new();
    for _ in 0..2 {
        let watch = client.watch_notices(WatchNoticesRequest { scope: scope() }).await;
        let mut watch = watch.unwrap().into_inner();
        assert_eq!(watch.message().await.unwrap().unwrap().notices.len(), 1);
        watches.push(watch);
    }
    assert_eq!(rig.metric(r#"vmdriver_notices_total{reason="StatusCheckFailed"}"#), Some(1));

    let output = rig.http_get("/metrics").1 + &observe::final_log(&mut rig);
    fails(watches[0].message().await, Reason::ShuttingDown);
    assert!(output.contains("DEBUG") && output.contains("rpc=DiagnoseVm"), "{output}");
    for leak in observe::encodings(TOKEN) {
        assert_eq!(output.lines().find(|line| line.contains(&leak)), None);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_allow_list_holds_for_both_calls() {
    let rig = Rig::start(&["--allow-cluster", "other"]).await;
    fails(diagnose(&rig, false).await, Reason::NotAllowed);
    let mut client = DiagnosisServiceClient::new(rig.channel.clone());
    fails(client.watch_notices(WatchNoticesRequest { scope: scope() }).await, Reason::NotAllowed);
    assert!(rig.cloud.counts().is_empty());
}
