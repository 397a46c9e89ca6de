"""What the Helm chart renders and what it refuses. These tests need no cluster and no built program."""

import copy
import json
import re

import pytest
import yaml

from e2e.rig.reference import leaves
from e2e.rig.tools import attempt, need, read, run

IMAGE = {"image": {"repository": "registry.invalid/vmdriver"}}
CONTROLLER = IMAGE | {"cluster": "prod"}
CLUSTER_API = IMAGE | {"mode": "cluster-api"}
DRIVER = IMAGE | {"mode": "driver", "driver": {"tlsSecret": "tls", "allowClusters": ["prod"]}}
EVERY_OPTION = yaml.safe_load(read("e2e/every-option.yaml"))
OWN_ACCOUNT = {"serviceAccount": {"existingName": EVERY_OPTION["serviceAccount"].pop("existingName")}}
AUTOSCALER = {"autoscaler": {"enabled": True, "tlsSecret": "ours"}}

in_each_mode = pytest.mark.parametrize(
    "mode", [CONTROLLER, CLUSTER_API, DRIVER], ids=["controller", "cluster-api", "driver"]
)


@pytest.fixture(scope="module", autouse=True)
def tools():
    need("need_helm", "need_kubectl", "need_debian promtool promtool prometheus")


def objects(text):
    """The objects in a YAML stream, by "Kind/name"."""
    documents = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {f"{it['kind']}/{it['metadata']['name']}": it for it in documents}


def render(values, namespace="vmdriver-system"):
    command = ["helm", "template", "vmdriver", "deploy", "--namespace", namespace, "--values=-"]
    return objects(run(*command, stdin=json.dumps(values)))


def is_hook(manifest):
    return "helm.sh/hook" in manifest["metadata"].get("annotations", {})


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def deployment_of(values):
    (deployment,) = (it for it in render(values).values() if it["kind"] == "Deployment")
    return deployment


def containers(workload):
    pod = pod_of(workload)
    return pod.get("initContainers", []) + pod["containers"]


def driver_variables(values):
    variables = containers(deployment_of(values))[0].get("env", [])
    by_name = {it["name"]: it.get("value") or it["valueFrom"] for it in variables}
    assert len(by_name) == len(variables), "the API server refuses a name that appears twice"
    return by_name


def without_bookkeeping(value):
    """Removes the labels and annotations that an installer adds for itself, and fields at their defaults."""
    if isinstance(value, list):
        return [without_bookkeeping(item) for item in value]
    if not isinstance(value, dict):
        return value
    added = r"app.kubernetes.io/(instance|managed-by|part-of)|helm.sh/|checksum/|cluster.x-k8s.io/provider"
    kept = {key: without_bookkeeping(item) for key, item in value.items() if not re.match(added, key)}
    defaults = [("labels", {}), ("annotations", {}), ("imagePullPolicy", "IfNotPresent")]
    return {key: item for key, item in kept.items() if (key, item) not in defaults}


def comparable(rendered):
    # With kustomize the user makes the ConfigMap, and with Helm the Namespace.
    shared = {key: it for key, it in rendered.items() if not key.startswith(("Namespace/", "ConfigMap/"))}
    shared = {key: it for key, it in shared.items() if not is_hook(it)}
    return yaml.dump(without_bookkeeping(shared))


DEFAULTS = leaves(yaml.safe_load(read("deploy/values.yaml")))


@in_each_mode
def test_helm_lint_passes_with_no_option_and_with_all(mode):
    for values in mode, EVERY_OPTION | mode:
        run("helm", "lint", "--strict", "deploy", "--values=-", stdin=json.dumps(values))


def test_the_chart_equals_the_controllers_plain_manifests():
    plain = objects(run("kubectl", "kustomize", "deploy"))
    assert comparable(render(CONTROLLER)) == comparable(plain)
    plain |= objects(read("deploy/examples/machine-namespace.yaml"))
    assert comparable(render(CONTROLLER | {"machineNamespace": "machines"})) == comparable(plain)


def test_the_rights_for_join_tokens_come_only_if_asked_for_and_with_their_policy():
    plain = objects(read("deploy/examples/join-tokens.yaml"))
    without, rendered = render(CONTROLLER), render(CONTROLLER | {"joinTokens": True})
    assert comparable({key: it for key, it in rendered.items() if key not in without}) == comparable(plain)
    assert "--join-tokens" in containers(rendered["Deployment/vmdriver-controller"])[-1]["args"]

    rendered = render(CONTROLLER | OWN_ACCOUNT | {"joinTokens": True}, "a")
    name = "vmdriver-controller-join-tokens-a"
    (condition,) = rendered[f"ValidatingAdmissionPolicy/{name}"]["spec"]["matchConditions"]
    assert "'system:serviceaccount:a:ours'" in condition["expression"]
    assert rendered[f"ValidatingAdmissionPolicyBinding/{name}"]["spec"]["policyName"] == name
    binding = rendered[f"RoleBinding/{name}"]
    assert binding["roleRef"]["name"] == name and binding["metadata"]["namespace"] == "kube-system"
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "ours", "namespace": "a"}]


def test_the_chart_equals_the_cluster_api_providers_plain_manifests():
    plain = objects(run("kubectl", "kustomize", "deploy/cluster-api"))
    assert comparable(render(CLUSTER_API, "vmdriver-cluster-api-system")) == comparable(plain)


@pytest.mark.parametrize("path", [path for path in DEFAULTS if path != "mode"])
def test_each_value_has_an_effect(path):
    *parents, key = path.split(".")
    modes = {"clusterApi": "cluster-api", "driver": "driver", "journal": "driver"}
    values = copy.deepcopy(EVERY_OPTION) | {"mode": modes.get(path.split(".")[0], "controller")}
    if parents == ["journal"]:
        # Each of these values makes the others idle.
        values["journal"] = {key: values["journal"][key]}
    if path == "serviceAccount.existingName":
        values |= copy.deepcopy(OWN_ACCOUNT)
    if path == "image.tag":
        del values["image"]["digest"]
    if path == "driver.useNodeRole":
        del values["demo"]
    with_the_value = render(values)

    section = values[parents[0]] if parents else values
    assert section[key] != DEFAULTS[path], "every-option.yaml leaves this value at its default"
    # A required value cannot go back to its default, so it gets another value.
    section[key] = "other" if key in ("repository", "tlsSecret") else DEFAULTS[path]
    assert render(values) != with_the_value


@pytest.mark.parametrize(
    ("named", "values"),
    [
        ("image.repository", {"cluster": "prod"}),
        ("repository", CONTROLLER | {"image": {"repository": "vmdriver:0.1.0"}}),
        ("Set cluster", IMAGE),
        ("cluster", IMAGE | {"cluster": "my cluster"}),
        ("driver.tlsSecret", DRIVER | {"driver": {"allowClusters": ["*"]}}),
        ("driver.allowClusters", DRIVER | {"driver": {"tlsSecret": "tls"}}),
        ("driver.allowClusters", CLUSTER_API | {"clusterApi": {"ownIdentityNamespaces": ["a"]}}),
        ("mode", CONTROLLER | {"mode": "capi"}),
        ("replicaCount", CONTROLLER | {"replicaCount": 1}),
        ("region", CONTROLLER | {"region": "us-east-1a"}),
        ("roleArn", CONTROLLER | {"serviceAccount": {"roleArn": "vmdriver"}}),
        ("existingName", CONTROLLER | {"serviceAccount": {"existingName": "a", "annotations": {"b": "c"}}}),
        ("autoscaler.tlsSecret", CONTROLLER | {"autoscaler": {"enabled": True}}),
        ("dnsPolicy", CONTROLLER | {"dnsPolicy": "default"}),
        ("volumes", CONTROLLER | {"volumes": [{"name": "journal", "emptyDir": {}}]}),
        ("enabled", CONTROLLER | {"demo": {"enabled": "false"}}),
    ],
)
def test_a_wrong_value_is_refused_by_name(named, values):
    done = attempt("helm", "template", "deploy", "--values=-", stdin=json.dumps(values))
    assert done.returncode != 0 and named in done.stderr


@in_each_mode
def test_the_driver_takes_the_nodes_role_only_if_asked(mode):
    name = "AWS_EC2_METADATA_DISABLED"
    driver = mode.get("driver", {})
    assert driver_variables(mode)[name] == "true"
    assert name not in driver_variables(mode | {"driver": driver | {"useNodeRole": True}})
    assert driver_variables(mode | {"driver": driver | {"env": [{"name": name, "value": "0"}]}})[name] == "0"


def test_the_driver_acts_on_any_cluster_only_if_asked():
    name = "VMDRIVER_ALLOW_CLUSTER"
    assert driver_variables(CONTROLLER)[name] == {"configMapKeyRef": {"name": "vmdriver", "key": "cluster"}}
    assert driver_variables(DRIVER)[name] == "prod"
    assert name not in driver_variables(CONTROLLER | {"driver": {"allowClusters": ["*"]}})
    assert name not in driver_variables(
        DRIVER | {"driver": {"tlsSecret": "tls", "args": ["--allow-cluster=a"]}}
    )


@pytest.mark.parametrize("mode", ["controller", "cluster-api"])
def test_the_uninstall_hook_checks_the_objects_that_the_controller_looks_after(mode):
    rendered = render(EVERY_OPTION | {"mode": mode})
    by_kind = {it["kind"]: it for it in rendered.values()}
    job, deployment = by_kind["Job"], by_kind["Deployment"]
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "pre-delete"
    check, controller = containers(job)[-1], containers(deployment)[-1]
    only_for_running = "--driver", "--metrics-listen", "--autoscaler", "--join-tokens"
    settings = [flag for flag in controller["args"] if not flag.startswith(only_for_running)]
    assert check["args"] == ["--prepare-uninstall", *settings]
    assert check["volumeMounts"] == EVERY_OPTION["controller"]["volumeMounts"]
    assert all(pod_of(job)[key] == EVERY_OPTION[key] for key in ("volumes", "hostNetwork", "dnsPolicy"))
    assert all(check[key] == controller[key] for key in ("image", "command", "env", "securityContext"))
    labels = job["spec"]["template"]["metadata"]["labels"]
    assert not deployment["spec"]["selector"]["matchLabels"].items() <= labels.items()


def journal_volume(deployment):
    """The volume on which the driver keeps its journal."""
    driver, pod = containers(deployment)[0], deployment["spec"]["template"]["spec"]
    (mount,) = (it for it in driver["volumeMounts"] if f"--state-dir={it['mountPath']}" in driver["args"])
    assert not mount.get("readOnly")
    return next(it for it in pod["volumes"] if it["name"] == mount["name"])


@pytest.mark.parametrize("mode", [CONTROLLER, CLUSTER_API], ids=["controller", "cluster-api"])
def test_a_sidecar_has_a_journal_with_no_claim_and_no_size_limit(mode):
    by_kind = {it["kind"]: it for it in render(mode).values()}
    assert journal_volume(by_kind["Deployment"])["emptyDir"] == {} and "PersistentVolumeClaim" not in by_kind


@pytest.mark.parametrize("values", [{}, {"replicas": 3}, {"journal": {"existingClaim": "ours"}}])
def test_the_driver_alone_is_one_pod_whose_journal_outlasts_it(values):
    rendered = render(DRIVER | values)
    deployment = rendered["Deployment/vmdriver"]
    assert deployment["spec"]["replicas"] == 1
    assert deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert f":{deployment['spec']['template']['spec']['securityContext']['fsGroup']}\n" in read("Dockerfile")

    claim = journal_volume(deployment)["persistentVolumeClaim"]["claimName"]
    made = [key.split("/")[1] for key in rendered if key.startswith("PersistentVolumeClaim/")]
    assert (claim, made) == (("ours", []) if "journal" in values else (claim, [claim]))


def test_the_driver_alone_has_several_pods_only_without_a_persistent_journal():
    rendered = render(DRIVER | {"journal": {"persistent": False}})
    assert rendered["Deployment/vmdriver"]["spec"]["replicas"] == 2
    assert "emptyDir" in journal_volume(rendered["Deployment/vmdriver"])
    assert "PersistentVolumeClaim/vmdriver-journal" not in rendered


def test_two_releases_share_no_cluster_wide_role():
    values = CONTROLLER | {"machineNamespace": "machines"}
    ours, theirs = render(values, "a"), render(values, "b")
    assert not [key for key in ours.keys() & theirs.keys() if key.startswith("ClusterRole")]
    for binding in (it for it in ours.values() if "roleRef" in it):
        assert "{kind}/{name}".format(**binding["roleRef"]) in ours
        assert {subject["namespace"] for subject in binding["subjects"]} == {"a"}


@in_each_mode
def test_an_existing_service_account_is_used_and_bound_but_not_made(mode):
    rendered = [it for it in render(mode | OWN_ACCOUNT).values() if not is_hook(it)]
    assert "ServiceAccount" not in {it["kind"] for it in rendered}
    assert all(subject["name"] == "ours" for it in rendered for subject in it.get("subjects", []))
    assert pod_of(deployment_of(mode | OWN_ACCOUNT))["serviceAccountName"] == "ours"


def test_the_autoscaler_is_served_only_if_asked_for_and_with_mutual_tls():
    assert "Service/vmdriver-controller" not in render(CONTROLLER)
    rendered = render(CONTROLLER | AUTOSCALER)
    deployment, service = rendered["Deployment/vmdriver-controller"], rendered["Service/vmdriver-controller"]
    controller = containers(deployment)[-1]
    flags = dict(flag.split("=") for flag in controller["args"])
    (port,) = service["spec"]["ports"]
    assert {"name": port["targetPort"], "containerPort": 8086} in controller["ports"]
    assert (flags["--autoscaler-listen"], port["port"]) == ("[::]:8086", 8086)
    assert service["spec"]["selector"] == deployment["spec"]["selector"]["matchLabels"]

    (volume,) = (it for it in pod_of(deployment)["volumes"] if "secret" in it)
    (mount,) = (it for it in controller["volumeMounts"] if it["name"] == volume["name"])
    assert volume["secret"]["secretName"] == "ours"
    files = [f"{mount['mountPath']}/{item['path']}" for item in volume["secret"]["items"]]
    assert [flags[f"--autoscaler-tls-{file}"] for file in ("cert", "key", "client-ca")] == files


@in_each_mode
@pytest.mark.parametrize("is_scraped", [False, True])
def test_on_the_nodes_network_metrics_stay_on_loopback_unless_they_are_scraped(mode, is_scraped):
    values = mode | {"hostNetwork": True, "monitoring": {"podMonitor": is_scraped}}
    deployment = deployment_of(values)
    assert deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert driver_variables(values)["AWS_EC2_METADATA_DISABLED"] == "true"
    for container in containers(deployment):
        host, port = "[::]" if is_scraped else "127.0.0.1", container["ports"][0]["containerPort"]
        assert f"--metrics-listen={host}:{port}" in container["args"]
        probed = {probe["httpGet"].get("host") for key, probe in container.items() if key.endswith("Probe")}
        assert probed == {None if is_scraped else host}


def test_the_mock_clouds_open_port_is_never_a_nodes():
    rendered = render(IMAGE | {"demo": {"enabled": True}, "hostNetwork": True})
    assert "hostNetwork" not in pod_of(rendered["StatefulSet/vmdriver-controller-mock"])
    assert pod_of(rendered["Deployment/vmdriver-controller"])["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_a_spread_constraint_keeps_a_selector_of_its_own():
    constraint = EVERY_OPTION["topologySpreadConstraints"][0] | {"labelSelector": {"matchLabels": {"a": "b"}}}
    pod = pod_of(deployment_of(CONTROLLER | {"topologySpreadConstraints": [constraint]}))
    assert pod["topologySpreadConstraints"] == [constraint]


def test_the_demo_cannot_change_a_real_node():
    rules = render(IMAGE | {"demo": {"enabled": True}})["ClusterRole/vmdriver-controller"]["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} <= {"get", "list", "watch"}


@in_each_mode
def test_the_monitored_ports_exist_and_prometheus_accepts_the_queries(mode):
    rendered = render(mode | {"monitoring": EVERY_OPTION["monitoring"]})
    spec = {it["kind"]: it.get("spec") for it in rendered.values()}
    (deployment,) = (it for it in rendered.values() if it["kind"] == "Deployment")
    ports = {port["name"] for it in containers(deployment) for port in it["ports"]} - {"grpc"}
    assert {it["port"] for it in spec["PodMonitor"]["podMetricsEndpoints"]} == ports

    (config,) = (it for key, it in rendered.items() if key.endswith("-dashboard"))
    panels = json.loads(config["data"]["vmdriver.json"])["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    rules = [{"record": "query", "expr": query.replace("$__rate_interval", "5m")} for query in queries]
    groups = [*spec["PrometheusRule"]["groups"], {"name": "dashboard", "rules": rules}]
    run("promtool", "check", "rules", "--lint=none", "/dev/stdin", stdin=json.dumps({"groups": groups}))


def alert_annotations(**monitoring):
    """The annotations of each alert that the chart installs, by the alert's name."""
    rendered = render(CONTROLLER | {"monitoring": {"alerts": True, **monitoring}})
    groups = rendered["PrometheusRule/vmdriver-controller"]["spec"]["groups"]
    return {rule["alert"]: rule["annotations"] for group in groups for rule in group["rules"]}


def test_each_alert_names_the_entry_of_the_runbook_that_lists_it():
    runbook = read("docs/operations.md").split("\n## Runbook\n")[1].split("\n## ")[0]
    listed = {}
    for entry in runbook.split("\n### ")[1:]:
        anchor = re.sub(r"[^\w -]", "", entry.splitlines()[0]).lower().replace(" ", "-")
        listed |= dict.fromkeys(re.findall(r"`(Vmdriver\w+)`", entry), f"docs/operations.md#{anchor}")
    assert {alert: it.get("runbook") for alert, it in alert_annotations().items()} == listed


@pytest.mark.parametrize("docs", ["https://example.com/x/docs", "https://example.com/x/docs/"])
def test_an_alert_has_a_link_only_if_the_chart_knows_where_the_manual_is(docs):
    assert not any("runbook_url" in it for it in alert_annotations().values())
    for annotations in alert_annotations(docsUrl=docs).values():
        assert annotations["runbook_url"] == f"https://example.com/x/{annotations['runbook']}"
