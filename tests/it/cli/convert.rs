//! `vmdriver convert`

use serde_json::json;

use super::{CAPA_WORKERS, offline};

#[tokio::test]
async fn a_worker_template_is_carried_over_without_what_the_provider_inherits() {
    let ran = offline(&format!("convert -f {CAPA_WORKERS} -o json"), "").await.exits(0);
    let ran = ran.says("demo-control-plane is left out").says("cloudInit: not carried over");
    let image = json!({
        "name": "capa-ami-ubuntu-24.04-?1.34.0-*", "owners": ["819546954734"],
        "filters": [{"name": "virtualization-type", "values": ["hvm"]}],
    });
    let vm = json!({
        "instanceType": "m6i.large", "instanceProfile": "nodes", "keyName": "",
        "blockDevices": [{"sizeGib": 40}], "defaults": "cluster-api",
    });
    let expected = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1",
        "kind": "VmdriverMachineTemplate",
        "metadata": {"name": "demo-workers", "namespace": "clusters"},
        "spec": {"template": {
            "metadata": {"labels": {"pool": "a"}},
            "spec": {"vm": vm, "choices": {"image": image}},
        }},
    });
    assert_eq!(ran.json(), expected);
}

fn template(name: &str, more: &str) -> String {
    let spec = format!("{{ami: {{id: a}}, instanceType: t, {more}}}");
    format!(
        "{{kind: AWSMachineTemplate, metadata: {{name: '{name}'}}, spec: {{template: {{spec: {spec}}}}}}}"
    )
}

#[tokio::test]
async fn what_cannot_be_carried_over_is_named_and_nothing_is_printed() {
    for (name, more, named) in [
        ("t", "elasticIpPool: {}", "elasticIpPool"),
        ("t", "securityGroupOverrides: {node: g}", "replaces none"),
        ("t", "hibernation: true", "hibernation"),
        ("${NAME}", "", "NAME has no value"),
    ] {
        let file = template(name, more);
        assert_eq!(offline("convert -f -", &file).await.exits(4).says(named).stdout, "");
        offline("convert -f - --allow-partial", &file).await.exits(0).prints("instanceType: t");
    }
    for file in ["image: a", "kind: AWSMachine"] {
        offline("convert -f -", file).await.exits(4).says("no AWSMachineTemplate for workers");
    }
}

#[tokio::test]
async fn several_templates_make_one_file_that_reads_back() {
    let filters = "subnet: {filters: [{name: 'tag:size', values: ['1.10']}]}";
    let file = format!("[{}, {}]", template("a", ""), template("b", filters));
    let list = offline("convert -f - -o json", &file).await.exits(0).json();
    assert_eq!(
        (&list["kind"], &list["items"][1]["metadata"]["name"]),
        (&json!("List"), &json!("b"))
    );

    let ours = offline("convert -f -", &file).await.exits(0).stdout;
    let read =
        offline("create -c c -f - --template b --print-request -o json", &ours).await.exits(0);
    assert_eq!(read.json()["choices"]["subnets"]["filters"][0]["values"], json!(["1.10"]));
}

#[tokio::test]
async fn metadata_that_is_left_behind_is_named() {
    let with =
        |metadata: &str| template("t", "").replace("name: 't'", &format!("name: t, {metadata}"));
    for (metadata, named) in [
        ("annotations: {helm.sh/resource-policy: keep}", "metadata.annotations"),
        ("labels: {topology.cluster.x-k8s.io/owned: ''}", "metadata.labels"),
    ] {
        let ran = offline("convert -f - -o json", &with(metadata)).await.exits(0);
        assert_eq!(ran.says(named).json()["metadata"], json!({"name": "t"}));
    }
    let kubectls = with("annotations: {kubectl.kubernetes.io/last-applied-configuration: '{}'}");
    assert!(!offline("convert -f -", &kubectls).await.exits(0).stderr.contains("annotations"));
}
