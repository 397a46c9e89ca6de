//! What needs no driver.

use serde_json::json;

use super::{SPEC, command, offline, run};

const CLUSTER: &str = "tests/it/manifest/fixtures/cluster.yaml";

#[tokio::test]
async fn explain_reads_a_code_or_a_log_line() {
    let ran = offline("explain RequestLimitExceeded", "").await.exits(0);
    ran.prints("TRANSIENT").prints("Throttled").prints("Retry         yes").prints("What to do");

    let line = "An error occurred (InvalidSubnetID.NotFound) when calling the RunInstances \
        operation: The subnet ID 'subnet-1' does not exist\r\n";
    let meaning = offline("explain -o json", line).await.exits(0).json();
    assert_eq!(meaning["code"], "ERROR_CODE_FAILED_DEPENDENCY");
    assert_eq!(meaning["reason"], "SubnetNotFound");
    offline("explain", "").await.exits(4);
}

#[tokio::test]
async fn completions_name_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        offline(&format!("completions {shell}"), "")
            .await
            .exits(0)
            .prints("validate")
            .prints("user-data");
    }
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure() {
    for line in ["completions bash", "explain AuthFailure", "explain AuthFailure -o json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(run(command(line).stdout(writer), "").await.exits(0).stderr, "");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_a_failure() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    run(command("explain AuthFailure").stdout(full), "").await.exits(1).says("cannot write");
}

#[tokio::test]
async fn an_absent_driver_is_transient_and_changes_nothing() {
    let ran = offline(&format!("create a -c c -f {SPEC} -o json"), "").await.exits(6);
    assert_eq!(ran.json()["error"]["reason"], "DriverUnreachable");
    assert_eq!(ran.json()["error"]["outcomeUnknown"], false);
}

#[tokio::test]
async fn bad_input_names_what_to_fix() {
    offline("list", "").await.exits(4).says("--cluster");
    offline(&format!("create -c c -f {SPEC}"), "").await.exits(4).says("name the VM");
    offline("create a -c c -f absent.yaml", "").await.exits(4).says("cannot read absent.yaml");
    offline("create a -c c -f /dev/zero", "").await.exits(4).says("larger than 1 MiB");
    offline("create a -c c -f -", "\nimag: a").await.exits(4).says("standard input: line 2");
    offline("delete a -c c --provider-id=", "").await.exits(2).says("must not be empty");
    offline("list -c c --timeout 0s", "").await.exits(2);
    offline("conformance --visibility-window 5000y", "").await.exits(2).says("24h at most");
    offline("delete a -c c --scope-tag pool=", "").await.exits(2).says("give the key alone");
    offline("list -c c --credentials -", "access_key:").await.exits(4).says("holds no access_key");
    offline("create a -c c -f - --user-data -", "image: a").await.exits(4).says("only one flag");
    let misspelt = "kind: GCPMachine\n---\nkind: AWSMachineTemplat";
    offline("create a -f -", misspelt).await.exits(4).says("line 3: unknown kind; did you mean");
    let ran = offline("list -c c --credentials s3cret", "").await.exits(4);
    assert!(!ran.stderr.contains("s3cret"));
}

#[tokio::test]
async fn flags_choose_a_template_and_supply_what_it_lacks() {
    let create = format!("create a --print-request -o json -f {CLUSTER}");
    offline(&create, "")
        .await
        .exits(4)
        .says("choose one of ${CLUSTER}-gpu (1), ${CLUSTER}-workers (2)");

    let workers = format!("{create} --template workers --var CLUSTER=blue");
    let ran = offline(&workers, "").await.exits(4);
    ran.says("TYPE has no value (see --instance-type)")
        .says("KUBERNETES_VERSION, is given (see --image)");
    let partial = offline(&format!("{workers} --allow-partial"), "").await.exits(0).json();
    assert_eq!(partial["choices"]["subnets"]["filters"][0]["name"], "tag:tier");

    // Flags for the image and the subnet do not take away the cluster's groups.
    let with_ids = offline(&format!("{workers} --instance-type t --image i --subnet s"), "").await;
    let groups = with_ids.exits(0).json()["choices"]["securityGroups"].take();
    assert_eq!(groups.as_array().unwrap().len(), 2);

    let line =
        format!("{workers} --var TYPE --image i --subnet s --security-group g,h --key-name=");
    let ran = run(command(&line).env("TYPE", "t"), "").await.exits(0).says("cloudInit");
    let spec = json!({
        "image": "i", "instanceType": "t", "instanceProfile": "nodes", "market": {"type": "spot"},
        "networkInterfaces": [{"subnet": "s", "securityGroups": ["g", "h"]}],
        "tags": {"team": "platform", "tier": "shared"}, "defaults": "cluster-api",
    });
    let scope = json!({"cluster": "blue", "region": "us-east-1"});
    assert_eq!(ran.json(), json!({"name": "a", "scope": scope, "spec": spec}));
    assert!(!ran.stderr.contains("warning"), "{ran:#?}");
}

#[tokio::test]
async fn a_template_that_could_be_either_of_two_is_refused() {
    let file = (0..3).map(|n| format!("kind: AWSMachine\nmetadata: {{name: md-{n}}}\n---\n"));
    let file: String = file.collect();
    let line = "create -c c -f - --allow-partial --print-request --template";
    offline(&format!("{line} 2"), &file).await.exits(4).says("choose one of");
    offline(&format!("{line} md-2"), &file).await.exits(0).prints("name: md-2");
}

#[tokio::test]
async fn security_groups_are_not_dropped_in_silence() {
    let line = "create a -c c -f - --print-request --security-group kept,new";
    offline(line, "security_groups: [kept, lost]").await.exits(0).says("the file's lost\n");

    let class = "kind: MachineClass\nproviderSpec: {ami: a, machineType: t, region: r, networkInterfaces: \
        [{subnetID: s}, {subnetID: s, securityGroupIDs: [g, '${B}']}]}";
    offline(line, class).await.exits(4).says("B has no value");
}

#[tokio::test]
async fn a_flag_beats_the_file_and_the_file_beats_the_environment() {
    for (flag, file, expected) in
        [("", "", "env"), ("", "file", "file"), ("-c flag", "file", "flag")]
    {
        let mut create = command(&format!("create --print-request -o json -f - {flag}"));
        let ran =
            run(create.env("VMDRIVER_CLUSTER", "env"), &format!("scope: {{cluster: {file} }}"))
                .await;
        assert_eq!(ran.json()["scope"]["cluster"], expected);
    }
}

#[tokio::test]
async fn a_printed_request_reads_back_and_holds_no_secret() {
    let file = r#"{"scope": {"cluster": "c", "credentials": {"accessKey": {"secret": "s3cret"}}},
        "spec": {"userData": "s3cretAA", "monitoring": false, "tags": {"a": "null", "b": "1.10", "c": " x\n"}},
        "choices": {"zones": ["a"]}}"#;
    let json = offline("create a --print-request -o json -f -", file).await.exits(0);
    let yaml = offline("create a --print-request -f -", file).await.says("6 bytes of user data");
    assert!(!format!("{json:?}{yaml:?}").contains("s3cret"));
    assert_eq!(json.json()["spec"]["monitoring"], false);
    assert_eq!(json.json()["choices"], json!({"zones": ["a"]}));
    assert_eq!(
        offline("create --print-request -o json -f -", &yaml.stdout).await.stdout,
        json.stdout
    );
}

#[tokio::test]
async fn user_data_that_will_not_run_gets_a_warning() {
    let create = format!("create a -c c --print-request -f {SPEC} --user-data -");
    offline(&create, "#!/bin/sh\r\ntrue\r\n").await.exits(0).says("CRLF");
    offline(&create, "\u{feff}#cloud-config\n").await.exits(0).says("byte-order mark");
    assert!(!offline(&create, "#!/bin/sh\n").await.stderr.contains("warning"));
}

#[tokio::test]
async fn a_class_launched_in_another_cluster_leaves_its_own() {
    let create = "create a --print-request -f tests/it/manifest/fixtures/machine-class.yaml";
    offline(create, "").await.exits(0).prints("kubernetes.io/cluster/shoot--dev--blue");
    let moved = offline(&format!("{create} -c green"), "").await.exits(0).prints("cluster: green");
    assert!(!moved.stdout.contains("blue"), "{moved:#?}");
}
