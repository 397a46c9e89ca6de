//! The rules for boot logs. The lines in `boot/real_vm.txt` are from guests of `scripts/real-vm`. The
//! other logs were written for the tests, around the programs' real messages.

use proptest::{prelude::*, test_runner::RngSeed};
use vmdriver::{boot_log::boot_findings, tools::explain::explain};

const START: &str = "[    0.000000] Command line: root=LABEL=/ console=ttyS0 panic=-1 nvme_core.io_timeout=4294967295
[    0.812000] ACPI Error: AE_NOT_FOUND, While resolving a named reference
[    7.100000] cloud-init[700]: Cloud-init v. 24.1 running 'modules:final' at Mon, 05 Jan 2026
";
const SCRIPT_FAILED: &str = "[   61.000000] cloud-init[700]: cc_scripts_user.py[WARNING]: Failed to run module scripts_user (scripts in /var/lib/cloud/instance/scripts)\n";
const FINISHED: &str = "[   61.100000] cloud-init[700]: Cloud-init v. 24.1 finished at Mon, 05 Jan 2026. Datasource DataSourceEc2Local. Up 61 seconds\n";
const JOINED: &str = "[   90.000000] cloud-init[700]: This node has joined the cluster:\n";

#[rustfmt::skip]
const CAUSES: &[(&str, &str)] = &[
    ("DiskFull", "dpkg: error processing archive kubelet.deb: failed to write (No space left on device)"),
    ("DiskFull", "E: You don't have enough free space in /var/cache/apt/archives/."),
    ("UserDataInvalid", "util.py[WARNING]: Failed loading yaml blob. Invalid format at line 7 column 3"),
    ("UserDataInvalid", "ERROR: bootstrap.sh has been removed from AL2023-based EKS AMIs."),
    ("UserDataInvalid", "early-boot-config[900]: Error parsing TOML user data: expected an equals at line 2"),
    ("MetadataUnreachable", "DataSourceEc2.py[CRITICAL]: Giving up on md from ['http://169.254.169.254/latest/api/token'] after 126 seconds"),
    ("MetadataUnreachable", "curl: (28) Failed to connect to 169.254.169.254 port 80: Connection timed out"),
    ("MetadataUnreachable", "curl http://169.254.169.254/latest/user-data failed: 401 Unauthorized"),
    ("VersionSkew", r#"error execution phase preflight: unable to fetch the kubeadm-config ConfigMap: failed to decode cluster configuration data: no kind "ClusterConfiguration" is registered for version "kubeadm.k8s.io/v1beta4""#),
    ("VersionSkew", r#"kubelet[901]: "command failed" err="failed to parse kubelet flag: unknown flag: --network-plugin""#),
    ("ClusterCaMismatch", "error execution phase preflight: couldn't validate the identity of the API Server: cluster CA found in cluster-info ConfigMap is invalid: none of the public keys \"sha256:11\" are pinned"),
    ("ClusterCaMismatch", r#"kubelet[901]: Get "https://10.0.0.1:6443/api/v1/nodes": x509: certificate signed by unknown authority"#),
    ("JoinCredentialsRejected", r#"error execution phase preflight: couldn't validate the identity of the API Server: could not find a JWS signature in the cluster-info ConfigMap for token ID "abcdef""#),
    ("JoinCredentialsRejected", r#"kubelet[901]: "Unable to register node with API server" err="Unauthorized""#),
    ("ApiServerUnreachable", r#"error execution phase preflight: couldn't validate the identity of the API Server: Get "https://10.0.0.1:6443/api/v1/namespaces/kube-public/configmaps/cluster-info": dial tcp 10.0.0.1:6443: i/o timeout"#),
    ("ApiServerUnreachable", r#"k3s[901]: level=error msg="failed to get CA certs: Get \"https://127.0.0.1:6444/cacerts\": EOF""#),
    ("ApiServerUnreachable", "curl: (28) Failed to connect to api.example.com port 6443: Connection timed out"),
    ("DownloadFailed", "curl: (28) Failed to connect to dl.k8s.io port 443: Connection timed out"),
    ("DownloadFailed", "E: Failed to fetch http://mirror.example.com/pool/kubelet.deb  401  Unauthorized"),
    ("DownloadFailed", r#"failed to pull image "registry.k8s.io/pause:3.10": x509: certificate signed by unknown authority"#),
    ("BootFailed", "Kernel panic - not syncing: VFS: Unable to mount root fs on unknown-block(0,0)"),
    ("BootFailed", "ALERT!  LABEL=cloudimg-rootfs does not exist.  Dropping to a shell!"),
    ("UserDataInvalid", "/var/lib/cloud/instance/scripts/part-001: line 1: apiVersion:: command not found"),
    ("NodeNameTaken", r#"error execution phase kubelet-start: a Node with name "a" and status "Ready" already exists in the cluster. You must delete the existing Node"#),
    ("NodeNameTaken", r#"rke2[901]: level=info msg="Waiting to retrieve agent configuration; server is not ready: Node password rejected, duplicate hostname or contents of '/etc/rancher/node/password' may not match""#),
    ("NodeRequirementUnmet", "[ERROR FileContent--proc-sys-net-ipv4-ip_forward]: /proc/sys/net/ipv4/ip_forward contents are not set to 1"),
    ("BootScriptFailed", "/var/lib/cloud/instance/scripts/part-001: line 3: /etc/eks/bootstrap.sh: No such file or directory"),
    ("BootScriptFailed", "/var/lib/cloud/instance/scripts/part-001: line 9: FOO: unbound variable"),
];

fn reasons(console: impl AsRef<[u8]>) -> Vec<String> {
    boot_findings(console.as_ref()).iter().map(|finding| finding.reason().to_owned()).collect()
}

fn failed_boot(line: &str) -> String {
    // cloud-init names the source of its user data, which it lacks if it gave up on the metadata.
    let finished = if line.contains("Giving up on md") {
        FINISHED.replace("Ec2Local", "None")
    } else {
        FINISHED.to_owned()
    };
    format!("{START}[   60.000000] cloud-init[700]: {line}\n{SCRIPT_FAILED}{finished}")
}

/// The title and the log of each case in `file`, where a line that begins with `==` is a title.
fn cases(file: &'static str) -> Vec<(&'static str, &'static str)> {
    let cases = file.strip_prefix("== ").unwrap().split("\n\n== ");
    cases.map(|case| case.split_once('\n').unwrap()).collect()
}

/// The reason that `explain` gives, or else why it gives none.
fn explained(text: &str) -> String {
    explain(text).map_or_else(|none| none.message().to_owned(), |it| it.reason().to_owned())
}

fn cut_at_80(log: &str) -> String {
    let cut = |line: &str| line.as_bytes().chunks(80).collect::<Vec<_>>().join(&b"\r\n"[..]);
    log.lines().map(|line| String::from_utf8(cut(line)).unwrap() + "\r\n").collect()
}

#[test]
fn the_cause_is_found_above_the_line_about_the_script_however_the_console_shows_it() {
    for (reason, line) in CAUSES {
        let log = failed_boot(line);
        let coloured = log.replace(": ", ": \x1b[0;1;31m").replace('\n', "\x1b[0m\r\r\n");
        let garbled = [b"\xff\xfe\x00\x1b]never ended\n", log.as_bytes(), b"\xc3"].concat();
        let wrapped = [cut_at_80(&log), textwrap::fill(&log, 80), coloured, log.clone()];
        for console in wrapped.map(String::into_bytes).into_iter().chain([garbled]) {
            assert_eq!(reasons(&console), [*reason], "{}", String::from_utf8_lossy(&console));
        }
        assert_eq!(explain(&log).unwrap().reason(), *reason, "{log}");
        assert!(reasons(log + JOINED).is_empty(), "{line}, and then it joined");
    }
}

#[test]
fn a_failure_that_passed_or_that_harms_no_boot_is_no_finding() {
    #[rustfmt::skip]
    let boots = [
        "url_helper.py[WARNING]: Calling 'http://169.254.169.254/latest/api/token' failed [0/120s]: Network is unreachable",
        "W: Failed to fetch http://mirror.example.com/InRelease  Temporary failure resolving 'mirror.example.com'",
        "[discovery] Failed to request cluster-info, will try again: dial tcp 10.0.0.1:6443: connect: connection refused",
        "+ grep -q 'No space left on device' /var/log/messages",
        "amazon-ssm-agent[800]: RequestError: dial tcp: lookup ssm.us-east-1.amazonaws.com: no such host",
        "schema.py[WARNING]: Invalid cloud-config provided: Please run 'sudo cloud-init schema --system'",
        "__init__.py[WARNING]: Unhandled unknown content-type (application/node.eks.aws) userdata: 'b'---'...'",
        r#"kubelet[901]: I0105 10:00:00.000000 901 flags.go:64] FLAG: --authorization-webhook-cache-unauthorized-ttl="30s""#,
        "kubelet[901]:     cacheUnauthorizedTTL: 30s",
        "[WARNING Swap]: swap is supported for cgroup v2 only.",
        "[ TIME ] Timed out waiting for device /dev/ttyS0.",
    ];
    for line in boots {
        let log = format!("{START}{line}\n{FINISHED}");
        assert_eq!(reasons(&log), [""; 0], "{line}");
        assert_eq!(explained(&log), "NothingFound", "{line}");
    }
}

#[test]
fn each_kind_of_node_gets_its_cause() {
    let mut wrong = Vec::new();
    for (title, log) in cases(include_str!("boot/failed.txt")) {
        let (reason, _) = title.split_once(':').unwrap();
        if reasons(log) != [reason] || explained(log) != reason {
            wrong.push(format!("{title}: {:?}, {}", reasons(log), explained(log)));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_real_vms_failure_is_named_while_its_boot_goes_on_and_after_it_has_ended() {
    let mut wrong = Vec::new();
    for (title, log) in cases(include_str!("boot/real_vm.txt")) {
        let (reason, phrase) = title.split_once(": ").unwrap();
        for console in [[START, log].concat(), [START, log, "\n", SCRIPT_FAILED, FINISHED].concat()]
        {
            match &boot_findings(console.as_bytes())[..] {
                [found] if found.reason() == reason && found.message().contains(phrase) => {}
                findings => wrong.push(format!("{title}: {findings:?}")),
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn each_kind_of_node_boots_despite_alarming_lines() {
    let mut wrong = Vec::new();
    for (title, log) in cases(include_str!("boot/healthy.txt")) {
        if !reasons(log).is_empty() || explained(log) != "NothingFound" {
            wrong.push(format!("{title}: {:?}, {}", reasons(log), explained(log)));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn what_ec2_or_the_kernel_writes_into_a_line_does_not_hide_it() {
    for (reason, line) in CAUSES {
        for at in (1..line.len()).step_by(7) {
            let stamped = [&line[..at], "[2026-04-22T19:51:34.523804]", &line[at..]].concat();
            let log = failed_boot(line).replace(line, &stamped);
            assert_eq!(reasons(&log), [*reason], "{stamped}");
        }
    }
    assert_eq!(explained("No space le[2026-04-22T19:51:34.523804]ft on device"), "DiskFull");
    assert_eq!(reasons("No space le[   61.000000] audit: type=1400\r\nft on device"), ["DiskFull"]);
}

#[test]
fn a_finding_names_its_cause_and_a_remedy_that_cures_it() {
    let unknown = |start: &str| {
        format!(
            "__init__.py[WARNING]: Unhandled non-multipart (text/x-not-multipart) userdata: 'b'{start}'...'"
        )
    };
    let swap = "\t[WARNING Swap]: swap is supported for cgroup v2 only. The kubelet must be properly configured\n\
        [kubelet-start] Writing kubelet configuration to file\n[kubelet-start] Starting the kubelet\n";
    let unhealthy = "[kubelet-check] The kubelet is not healthy after 4m0.000s\n";
    let started = "systemd[1]: Started kubelet.service - kubelet: The Kubernetes Node Agent.\n";
    let crash = format!("[FAILED] Failed to start Kubelet.\n{started}");
    let no_answer = "error execution phase preflight: couldn't validate the identity of the API Server: abort connecting";
    for (log, message, remedy) in [
        (unknown("package_update: true"), "header is missing", "#cloud-config"),
        (unknown("# cloud-config"), "header is missing", "#cloud-config"),
        (unknown("set -eu"), "header is missing", "#!"),
        (unknown("{\"ignition\":{\"version\":"), "another kind of image", "Use the image"),
        (unknown("[settings.kubernetes]"), "another kind of image", "Use the image"),
        (unknown("IyEvYmluL2Jhc2gK"), "base64", "the driver encodes it"),
        ([swap, unhealthy].concat(), "swap", "swapoff"),
        ([swap, unhealthy, started].concat(), "swap", "swapoff"),
        ([swap, no_answer].concat(), "cannot connect", "routes"),
        ([unhealthy, started].concat(), "did not stay up", "journalctl"),
        (crash.repeat(3), "does not start", "journalctl"),
        ("[ERROR FileExisting-conntrack]: conntrack not found".into(), "lacks a program", "Install"),
        ("[ERROR Port-10250]: Port 10250 is in use".into(), "earlier join", "kubeadm reset"),
        (
            r#"kubelet[9]: "Unable to register node with API server" err="nodes \"a\" is forbidden: node \"b\" is not allowed to modify node \"a\"""#.into(),
            "another name",
            "private DNS name",
        ),
    ] {
        let findings = boot_findings(log.as_bytes());
        let [found] = &findings[..] else { panic!("{log}: {findings:?}") };
        assert!(found.message().contains(message) && found.remedy().contains(remedy), "{log}: {found:?}");
    }
}

#[test]
fn a_script_that_fails_after_the_join_still_has_its_cause() {
    let download = "curl: (6) Could not resolve host: cni.example.com\n";
    assert_eq!(reasons([JOINED, download].concat()), [""; 0]);
    assert_eq!(reasons([JOINED, download, SCRIPT_FAILED].concat()), ["DownloadFailed"]);
}

#[test]
fn a_log_reads_the_same_however_it_was_pasted() {
    // The cause needs both ends of its long line, and the lines around it must not run into it.
    let cause = r#"Get "https://10.0.0.1:6443/version": the request to the load balancer in front of the control plane ended in: no route to host"#;
    let lines = ["+ ./join.sh", cause, "amazon-ssm-agent[800]: started", "+ exit 1"];
    let each = |prefix: &str, end: &str| lines.map(|it| format!("{prefix}{it}{end}")).concat();
    let console = each("[   60.000000] cloud-init[700]: ", "\r\n");
    let journal = each("Jan 05 10:00:00 ip-10-0-0-9 cloud-init[700]: ", "\n");
    let string = serde_json::json!(console);
    let wrong: Vec<_> = [
        each("> ", "\n"),
        each("| [   60.000000] cloud-init[700]: ", "\n"),
        each("2026-01-05T10:00:00+0000 ip-10-0-0-9 cloud-init[700]: ", "\n"),
        each("cloud-init[700]: ^[[0;31m", "^[[0m\n").replace("no route", "no #033[1mroute"),
        textwrap::fill(&journal, 100),
        textwrap::fill(&journal, 132),
        journal,
        // The AWS CLI's JSON, its `--query Output`, and its YAML.
        format!("{:#}", serde_json::json!({"InstanceId": "i-1", "Output": console})),
        string.to_string(),
        format!("InstanceId: i-1\nOutput: {string}\nTimestamp: '2026-01-05T10:00:00+00:00'\n"),
    ]
    .into_iter()
    .filter(|log| explained(log) != "ApiServerUnreachable")
    .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn an_aws_error_that_matches_a_boot_rule_is_not_read_as_a_boot_log() {
    for text in [
        "InvalidUserData.Malformed: Invalid BASE64 encoding of user data.",
        "InvalidParameterValue: failed to decode the user data",
        "k3s[900]: api error InsufficientFreeAddressesInSubnet: not enough space",
    ] {
        let error = explain(text).unwrap();
        assert!(error.cloud().is_some(), "{text}: {error}");
    }
    assert_eq!(explained("Unable to locate credentials"), "CredentialsMissing");
    assert_eq!(explained("x509: certificate signed by unknown authority"), "UntrustedCertificate");
}

#[test]
fn a_step_that_recovered_is_not_blamed_for_a_later_failure() {
    let recovered =
        "ignition[500]: GET error: dial tcp 169.254.169.254:80: connect: network is unreachable
[    4.000000] ignition[500]: GET result: OK";
    assert_eq!(reasons(failed_boot(recovered)), ["BootScriptFailed"]);
}

#[test]
fn a_program_that_gave_up_counts_although_cloud_init_saw_no_failure() {
    let log = format!("{START}{}\n{FINISHED}", CAUSES[8].1);
    assert_eq!(reasons(log), ["VersionSkew"]);
}

#[test]
fn fatal_errors_come_before_retried_ones_and_a_symptom_shows_only_without_a_cause() {
    let download = "curl: (6) Could not resolve host: dl.k8s.io\n";
    let api = "Get https://10.0.0.1:6443/api: dial tcp 10.0.0.1:6443: i/o timeout\n";
    let full = "write /var/lib/kubelet: no space left on device\n";
    let emergency = "You are in emergency mode.\n";
    let all = ["DiskFull", "ApiServerUnreachable", "DownloadFailed"];
    assert_eq!(reasons([full, download, api, emergency].concat()), all);
    assert_eq!(reasons([api, download].concat()), ["DownloadFailed", "ApiServerUnreachable"]);
    assert_eq!(reasons(emergency), ["BootFailed"]);
}

#[test]
fn explain_tells_a_boot_log_from_an_error_of_aws() {
    let reason = |text: &str| explain(text).unwrap().reason().to_owned();
    assert_eq!(reason("dial tcp 10.0.0.1:6443: i/o timeout"), "ApiServerUnreachable");
    assert_eq!(
        reason(r#"Post "https://ec2.us-east-1.amazonaws.com/": i/o timeout"#),
        "CloudTimeout"
    );
    let refused =
        "An error occurred (UnauthorizedOperation) when calling the CreateTags operation: No.";
    assert_eq!(reason(&failed_boot(refused)), "AccessDenied");

    let console = format!("{}{JOINED}{}", failed_boot(CAUSES[0].1), CAUSES[8].1);
    let from_the_aws_cli = serde_json::json!({"InstanceId": "i-1", "Output": console});
    assert_eq!(reason(&format!("{from_the_aws_cli:#}")), "VersionSkew");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn no_bytes_around_a_cause_hide_it_or_get_into_its_finding(
        before in prop::collection::vec(any::<u8>(), 0..2000),
        secret in "[a-z0-9]{6}\\.[a-z0-9]{16}",
    ) {
        let line = "[ 1.0] No space left on device ";
        let console = [&before[..], b"\n", line.as_bytes(), secret.as_bytes()].concat();
        prop_assert_eq!(boot_findings(&console), boot_findings(line.as_bytes()));
    }
}
