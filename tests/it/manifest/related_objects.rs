//! Which cluster and users a Cluster API template gets, in what `kubectl get` lists.

use super::{choices::convert_all, paths};

fn template(namespace: &str) -> String {
    let spec = "{template: {spec: {instanceType: m5.large}}}";
    format!(
        "- {{kind: AWSMachineTemplate, metadata: {{name: t, namespace: '{namespace}'}}, spec: {spec}}}\n"
    )
}

fn deployment(namespace: &str, cluster: &str, version: &str) -> String {
    let machine = format!("{{spec: {{infrastructureRef: {{name: t}}, version: {version}}}}}");
    let spec = format!("{{clusterName: {cluster}, template: {machine}}}");
    format!("- {{kind: MachineDeployment, metadata: {{namespace: '{namespace}'}}, spec: {spec}}}\n")
}

/// As it is on a live cluster: with a name of its own, and its `Cluster`'s in a label.
fn infrastructure(kind: &str, namespace: &str, cluster: &str, spec: &str) -> String {
    let labels = format!("{{cluster.x-k8s.io/cluster-name: {cluster}}}");
    let metadata = format!("{{name: {cluster}-x7, namespace: '{namespace}', labels: {labels}}}");
    format!("- {{kind: {kind}, metadata: {metadata}, spec: {{{spec}}}}}\n")
}

/// For each template, its cluster, its region and how its image is found.
fn found(objects: &[String]) -> Vec<String> {
    let describe = |(converted, choices): (vmdriver::v1::ConvertedSpec, vmdriver::v1::Choices)| {
        let (scope, image) = (converted.scope.unwrap(), choices.image.unwrap());
        format!("{} {} {}{}", scope.cluster, scope.region, image.name, image.ssm_parameter)
    };
    let variables = [("KUBERNETES_VERSION", "v1.30.0")];
    convert_all(&objects.concat(), &variables).into_iter().map(describe).collect()
}

#[test]
fn objects_of_one_name_in_two_namespaces_are_kept_apart() {
    let cluster = |namespace, version, region| {
        template(namespace)
            + &deployment(namespace, "blue", version)
            + &infrastructure("AWSCluster", namespace, "blue", &format!("region: {region}"))
    };
    assert_eq!(
        found(&[cluster("a", "v1.33.0", "eu-west-1"), cluster("b", "v1.34.0", "us-east-1")]),
        [
            "blue eu-west-1 capa-ami-ubuntu-24.04-?1.33.0-*",
            "blue us-east-1 capa-ami-ubuntu-24.04-?1.34.0-*"
        ]
    );
    // A namespace that is left out, or is a variable, may be any.
    for open in ["", "${NAMESPACE}"] {
        let objects = [template("a"), deployment(open, "blue", "v1.33.0")];
        assert_eq!(found(&objects), ["blue  capa-ami-ubuntu-24.04-?1.33.0-*"]);
    }
}

#[test]
fn with_no_cluster_object_the_label_says_whose_an_aws_cluster_is() {
    let workers = template("a") + &deployment("a", "blue", "v1.32.0");
    let others =
        infrastructure("AWSCluster", "a", "green", "region: us-east-1, imageLookupBaseOS: rocky");
    let own = infrastructure("AWSManagedControlPlane", "a", "blue", "region: eu-west-1");
    assert_eq!(
        found(&[workers.clone(), others.clone()]),
        ["blue  capa-ami-ubuntu-24.04-?1.32.0-*"]
    );
    assert_eq!(
        found(&[workers, others.clone(), own]),
        [
            "a_blue-x7 eu-west-1 /aws/service/eks/optimized-ami/1.32/amazon-linux-2/recommended/image_id"
        ]
    );
    assert_eq!(found(&[template("a"), others]), ["green us-east-1 capa-ami-rocky-?1.30.0-*"]);
}

#[test]
fn an_image_that_the_absent_cluster_could_change_gets_a_note() {
    let workers = template("a") + &deployment("a", "blue", "v1.32.0");
    let has_note =
        |file: &str| paths(&convert_all(file, &[])[0].0, false).contains(&"spec.template.spec.ami");
    assert!(has_note(&workers));
    assert!(!has_note(&(workers + &infrastructure("AWSCluster", "a", "blue", ""))));
}

#[test]
fn a_clusters_own_identity_gets_a_note() {
    for (kind, notes) in [
        ("AWSClusterRoleIdentity", &["AWSCluster.spec.identityRef"][..]),
        ("AWSClusterControllerIdentity", &[]),
    ] {
        let identity = format!("identityRef: {{kind: {kind}, name: n}}");
        let file = template("a")
            + &deployment("a", "blue", "v1.32.0")
            + &infrastructure("AWSCluster", "a", "blue", &identity);
        assert_eq!(paths(&convert_all(&file, &[])[0].0, false), notes);
    }
}

#[test]
fn eks_shows_in_the_bootstrap_provider_or_the_clusters_reference() {
    let workers = template("a") + &deployment("a", "blue", "v1.34.0");
    let nodeadm = "bootstrap: {configRef: {kind: NodeadmConfigTemplate}}, version";
    let cluster = "- {kind: Cluster, metadata: {name: blue}, spec: {controlPlaneRef: {kind: AWSManagedControlPlane}}}\n";
    for file in [workers.replace("version", nodeadm), workers + cluster] {
        assert!(found(&[file])[0].contains("/eks/optimized-ami/1.34/amazon-linux-2023/"));
    }
}
