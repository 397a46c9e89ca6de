"""What the Helm chart renders and what it refuses. These tests need no cluster and no built program."""

import copy
import json
import re

import pytest
import yaml

from e2e.rig.tools import attempt, need, read, run

IMAGE = {"image": {"repository": "registry.invalid/vmdriver"}}
CONTROLLER = IMAGE | {"cluster": "prod"}
CLUSTER_API = IMAGE | {"mode": "cluster-api"}
DRIVER = IMAGE | {"mode": "driver", "driver": {"tlsSecret": "tls", "allowClusters": ["prod"]}}
EVERY_OPTION = yaml.safe_load(read("e2e/every-option.yaml"))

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


def containers(workload):
    pod = workload["spec"]["template"]["spec"]
    return pod.get("initContainers", []) + pod["containers"]


def driver_variables(values):
    (deployment,) = (it for it in render(values).values() if it["kind"] == "Deployment")
    variables = containers(deployment)[0].get("env", [])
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


def leaves(values, path=""):
    """Each value of a values file, by its dotted path."""
    if not isinstance(values, dict) or not values or path.endswith("resources."):
        return {path.rstrip("."): values}
    parts = (leaves(value, f"{path}{key}.") for key, value in values.items())
    return {path: value for part in parts for path, value in part.items()}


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


def test_the_chart_equals_the_cluster_api_providers_plain_manifests():
    plain = objects(run("kubectl", "kustomize", "deploy/cluster-api"))
    assert comparable(render(CLUSTER_API, "vmdriver-cluster-api-system")) == comparable(plain)


@pytest.mark.parametrize("path", [path for path in DEFAULTS if path != "mode"])
def test_each_value_has_an_effect_and_is_in_the_manual(path):
    assert f"`{path}`" in read("docs/install.md")
    *parents, key = path.split(".")
    mode = {"clusterApi": "cluster-api", "driver": "driver"}.get(path.split(".")[0], "controller")
    values = copy.deepcopy(EVERY_OPTION) | {"mode": mode}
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
    assert check["args"] == ["--prepare-uninstall", *controller["args"][2:]]
    assert all(check[key] == controller[key] for key in ("image", "command", "env", "securityContext"))
    labels = job["spec"]["template"]["metadata"]["labels"]
    assert not deployment["spec"]["selector"]["matchLabels"].items() <= labels.items()


def test_two_releases_share_no_cluster_wide_role():
    values = CONTROLLER | {"machineNamespace": "machines"}
    ours, theirs = render(values, "a"), render(values, "b")
    assert not [key for key in ours.keys() & theirs.keys() if key.startswith("ClusterRole")]
    for binding in (it for it in ours.values() if "roleRef" in it):
        assert "{kind}/{name}".format(**binding["roleRef"]) in ours
        assert {subject["namespace"] for subject in binding["subjects"]} == {"a"}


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
