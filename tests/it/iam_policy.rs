//! `vmdriver iam-policy`, and deploy/iam-policy.json, which is its output.
//!
//! e2e/test_iam_policy.py tests what the policy allows and denies.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use vmdriver::ec2::{Action, Feature};

use crate::process;

const EXAMPLE: &str = "--cluster demo --node-role arn:*:iam::123456789012:role/nodes";

/// The exit status, standard output and standard error.
fn run(flags: &str) -> (i32, String, String) {
    let output = process::vmdriver().arg("iam-policy").args(flags.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn parse(policy: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(policy).unwrap()["Statement"].as_array().unwrap().clone()
}

fn statements(flags: &str) -> Vec<Value> {
    let (status, policy, stderr) = run(flags);
    assert_eq!(status, 0, "{stderr}");
    parse(&policy)
}

fn with_id<'a>(statements: &'a [Value], id: &str) -> &'a Value {
    statements.iter().find(|it| it["Sid"] == id).expect(id)
}

/// A policy may write a list of one as the item alone.
fn items(value: &Value) -> BTreeSet<&str> {
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    all.iter().map(|it| it.as_str().unwrap()).collect()
}

#[test]
fn the_file_in_deploy_is_its_output() {
    let (_, policy, stderr) = run(EXAMPLE);
    let file = std::fs::read_to_string("deploy/iam-policy.json").unwrap();
    assert!(file == policy, "run: vmdriver iam-policy {EXAMPLE} > deploy/iam-policy.json");
    assert_eq!(stderr, "");
}

#[test]
fn each_feature_gets_the_permissions_of_its_actions_and_no_other() {
    let flags = |feature: Feature| match feature {
        Feature::Always => "none",
        Feature::AssumedRoles => "none --assume-role machines",
        Feature::Choices => "choices",
        Feature::Diagnosis => "diagnose",
        Feature::Ipv6Prefixes => "ipv6-prefixes",
        Feature::Notices => "notices",
        Feature::SourceDestCheck => "source-dest-check",
        Feature::TagChanges => "tags",
        Feature::Validation => "validate",
    };
    let features = Action::ALL.iter().flat_map(|it| it.features());
    for &feature in features.collect::<std::collections::HashSet<_>>() {
        let is_used =
            |it: &&Action| [Feature::Always, feature].iter().any(|one| it.features().contains(one));
        let needed = Action::ALL.iter().filter(is_used).flat_map(|it| it.rights()).copied();
        let policy = statements(&format!("{EXAMPLE} --features {}", flags(feature)));
        let granted = policy.iter().flat_map(|it| items(&it["Action"]));
        assert_eq!(BTreeSet::from_iter(granted), BTreeSet::from_iter(needed), "{feature:?}");
    }
}

#[test]
fn only_look_ups_reach_everything_without_a_condition() {
    for statement in statements(&format!("{EXAMPLE} --assume-role machines")) {
        let is_open =
            items(&statement["Resource"]).contains("*") && statement["Condition"].is_null();
        let only_looks =
            items(&statement["Action"]).iter().all(|it| it.starts_with("ec2:Describe"));
        assert_eq!(is_open, only_looks, "{statement}");
    }
}

#[test]
fn it_narrows_to_a_partition_roles_parameters_and_each_cluster() {
    let flags = "--partition aws-cn -c a -c b -c a --node-role k8s/nodes --ssm-parameter /nodes/* --assume-role tenant --kms-key 1234 --network-interface eni-12";
    let policy = statements(flags);
    let text = Value::from(policy.clone()).to_string();
    assert_eq!(text.matches("\"arn:").count(), text.matches("\"arn:aws-cn:").count());
    let ids = BTreeSet::from_iter(policy.iter().map(|it| it["Sid"].as_str()));
    assert!(ids.len() == policy.len() && !ids.contains(&Some("LaunchIntoTheCluster3")));

    let required = &with_id(&policy, "ActWithinTheCluster2")["Condition"]["Null"];
    assert_eq!(required["aws:ResourceTag/kubernetes.io/cluster/b"], "false");
    let pass = with_id(&policy, "PassTheNodesRole");
    assert_eq!(pass["Resource"], json!(["arn:aws-cn:iam::*:role/k8s/nodes"]));
    let assumed = &with_id(&policy, "OnlyForAssumedRoles")["Resource"];
    assert_eq!(*assumed, json!(["arn:aws-cn:iam::*:role/tenant"]));
    let services = &pass["Condition"]["StringEquals"]["iam:PassedToService"];
    assert_eq!(*services, json!(["ec2.amazonaws.com", "ec2.amazonaws.com.cn"]));
    assert_eq!(
        with_id(&policy, "OnlyForImageParameters")["Resource"],
        json!([
            "arn:aws-cn:ssm:*:*:parameter/aws/service/*",
            "arn:aws-cn:ssm:*:*:parameter/nodes/*"
        ])
    );
}

#[test]
fn the_manuals_two_clusters_fit_in_a_managed_policy_with_every_flag() {
    let flags = "-c vmdriver-doctor --ssm-parameter /nodes/* --assume-role tenant \
        --kms-key 1234abcd-12ab-34cd-56ef-1234567890ab --network-interface eni-0123456789abcdef0";
    let (status, _, stderr) = run(&format!("{EXAMPLE} {flags}"));
    assert_eq!((status, &*stderr), (0, ""));
}

#[test]
fn it_says_what_is_wrong_with_its_input() {
    let many = Vec::from_iter((0..9).map(|n| format!("-c cluster-{n}"))).join(" ");
    let cases = [
        ("--node-role nodes", 2, "--cluster"),
        ("-c ${aws:username}", 2, "letters, digits"),
        ("-c a --node-role ${aws:username}", 2, "a role's name"),
        ("-c a --node-role=", 2, "a role's name"),
        ("-c a --node-role arn:aws:iam::1:instance-profile/nodes", 2, "the role in it"),
        ("-c a --ssm-parameter /nodes/image:3", 2, "no version"),
        ("-c a --features spot", 2, "notices"),
        ("-c a --features none --ssm-parameter /a", 4, "needs choices"),
        ("-c a --partition aws-cn --node-role arn:aws:iam::*:role/nodes", 4, "not in aws-cn"),
        ("-c a --node-role arn:aws:iam:us-east-1:123456789012:role/nodes", 2, "an ARN like"),
        ("-c a --node-role arn:aws:iam:::role/nodes", 2, "an ARN like"),
        ("-c a --node-role arn:aws:iam::12345678901:role/nodes", 2, "an ARN like"),
        ("-c a --assume-role arn::iam::123456789012:role/nodes", 2, "an ARN like"),
        ("-c a --node-role k8s/", 2, "a role's name"),
        ("-c a --ssm-parameter /nodes/", 2, "a parameter's name"),
        ("-c a --ssm-parameter arn:aws:ssm::123456789012:parameter/a", 2, "or its ARN"),
        ("-c a --ssm-parameter arn:aws:ssm:*:*:parameter//a", 2, "or its ARN"),
        ("-c a --kms-key alias/nodes", 2, "by its alias"),
        ("-c a --kms-key key/1234", 2, "a key's id"),
        ("-c a --partition aws --kms-key arn:aws-cn:kms:*:*:key/1234", 4, "not in aws"),
        ("-c a --network-interface subnet-1", 2, "an id like"),
        ("-c a --kms-key *", 0, "every KMS key"),
        ("-c a --ssm-parameter /*", 0, "every parameter"),
        ("-c a --node-role arn:aws:iam::123456789012:role/*", 0, "every role"),
        ("-c a", 0, "no VM with an instance profile"),
        (&many, 0, "at most 6144"),
    ];
    for (flags, expected, text) in cases {
        let (status, policy, stderr) = run(flags);
        assert!(status == expected && stderr.contains(text), "{flags}: {status}, {stderr}");
        assert_eq!(policy.is_empty(), expected != 0, "{flags}");
    }
}

#[test]
fn the_trust_policies_in_the_manual_are_json() {
    let page = std::fs::read_to_string("docs/install.md").unwrap();
    let page = page.split("\n## ").find(|section| section.starts_with("IAM\n")).unwrap();
    let blocks = page.split("```json\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let principals = blocks
        .map(|block| parse(block)[0]["Principal"].as_object().unwrap().keys().next().cloned());
    assert_eq!(Vec::from_iter(principals.flatten()), ["Federated", "Service", "AWS"]);
}
