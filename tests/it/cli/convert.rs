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

#[tokio::test]
async fn the_note_about_bootstrap_data_comes_only_if_that_moves() {
    for (more, store) in [
        ("", Some("Secrets Manager")),
        ("cloudInit: {insecureSkipSecretsManager: false}", Some("Secrets Manager")),
        ("cloudInit: {secureSecretsBackend: ssm-parameter-store}", Some("Parameter Store")),
        ("ignition: {version: '3.4'}", Some("S3")),
        ("cloudInit: {insecureSkipSecretsManager: true}, uncompressedUserData: true", None),
        ("ignition: {storageType: UnencryptedUserData}", None),
    ] {
        let ran = offline("convert -f -", &template("t", more)).await.exits(0);
        match store {
            Some(store) => _ = ran.says(&format!("moves from {store} to plain user data")),
            None => assert!(!ran.stderr.contains("bootstrap"), "{ran:#?}"),
        }
    }
}

#[tokio::test]
async fn a_dual_stack_clusters_template_says_whether_it_gets_an_ipv6_address() {
    let cluster = "{kind: AWSCluster, spec: {network: {vpc: {ipv6: {}}}}}";
    for (more, interface) in [
        ("", json!({"primaryIpv6": true, "ipv6AddressCount": 1})),
        ("assignPrimaryIPv6: disabled", json!({"primaryIpv6": false})),
    ] {
        let file = format!("[{cluster}, {}]", template("t", more));
        let ours = offline("convert -f - -o json", &file).await.exits(0).json();
        assert_eq!(ours["spec"]["template"]["spec"]["vm"]["networkInterfaces"], json!([interface]));
    }
}

#[tokio::test]
async fn a_control_planes_template_is_left_out_however_it_is_referred_to() {
    let to = "{name: masters}";
    for user in [
        format!(
            "kind: KubeadmControlPlane, spec: {{machineTemplate: {{infrastructureRef: {to}}}}}"
        ),
        format!("kind: TalosControlPlane, spec: {{infrastructureTemplate: {to}}}"),
        format!("kind: RKE2ControlPlane, spec: {{infrastructureRef: {to}}}"),
        format!(
            "kind: K0sControlPlaneTemplate, spec: {{template: {{spec: {{machineTemplate: {{infrastructureRef: {to}}}}}}}}}"
        ),
        format!(
            "kind: ClusterClass, spec: {{controlPlane: {{machineInfrastructure: {{ref: {to}}}}}}}"
        ),
        format!(
            "kind: ClusterClass, spec: {{controlPlane: {{machineInfrastructure: {{templateRef: {to}}}}}}}"
        ),
    ] {
        let file = format!("[{{{user}}}, {}, {}]", template("masters", ""), template("md", ""));
        let ran = offline("convert -f - -o json", &file).await.exits(0);
        assert_eq!(ran.says("masters is left out").json()["metadata"]["name"], "md", "{user}");
    }
    let profile = "iamInstanceProfile: control-plane.cluster-api-provider-aws.sigs.k8s.io";
    offline("convert -f -", &template("t", profile)).await.exits(4).says("t is left out");
}

#[tokio::test]
async fn workers_in_a_machine_pool_are_named_and_the_control_plane_is_not_launched_for_them() {
    let control_plane = "{kind: KubeadmControlPlane, spec: {machineTemplate: {infrastructureRef: {name: masters}}}}";
    let file = format!("[{control_plane}, {}, {{kind: AWSMachinePool}}]", template("masters", ""));
    let create = "create a -c c -f - --print-request";
    for command in [create, "convert -f -"] {
        let ran = offline(command, &file).await.exits(4);
        assert_eq!(ran.says("the workers are an AWSMachinePool").stdout, "");
    }
    offline(&format!("{create} --template masters"), &file).await.exits(0);
}
