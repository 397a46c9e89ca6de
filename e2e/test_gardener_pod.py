"""The image vmdriver-gardener under a real kubelet, as Gardener deploys it. These tests need root.

They follow the life of one pod, so they depend on their order.
"""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from e2e.rig.cloud import GROUPS, IMAGE, JOIN_TOKEN, KEY, ROLE, SUBNETS, MockCloud
from e2e.rig.cluster import Cluster
from e2e.rig.gardener import crd_folder
from e2e.rig.kube import at, is_ready
from e2e.rig.processes import reserve_port
from e2e.rig.release import collect_programs, version
from e2e.rig.tools import attempt, program, run
from e2e.rig.waits import eventually
from e2e.rig.web import Client

NAMESPACE = "shoot--dev--a"
POD = "machine-controller-manager"
KUBECONFIG_FOLDER = "/var/run/secrets/gardener.cloud/shoot/generic-kubeconfig"
IDENTITY_FOLDER = "/var/run/secrets/gardener.cloud/workload-identity"
IDENTITY_TOKEN = "mock-web-identity-token"
# What Gardener v1.150 gives a provider (ProviderSidecarContainer), with the mount that its extension for
# AWS adds for workload identity. Only the image can be set.
CONTAINER = {
    "name": "machine-controller-manager-aws",
    "args": [
        "--control-kubeconfig=inClusterConfig",
        "--kube-api-qps=100",
        "--kube-api-burst=200",
        "--machine-creation-timeout=20m",
        "--machine-drain-timeout=2h",
        "--machine-health-timeout=10m",
        "--machine-safety-apiserver-statuscheck-timeout=30s",
        "--machine-safety-apiserver-statuscheck-period=1m",
        "--machine-safety-orphan-vms-period=30m",
        f"--namespace={NAMESPACE}",
        "--port=10259",
        f"--target-kubeconfig={KUBECONFIG_FOLDER}/kubeconfig",
        "--v=3",
    ],
    "livenessProbe": {
        "httpGet": {"path": "/healthz", "port": 10259},
        "initialDelaySeconds": 30,
        "timeoutSeconds": 5,
        "periodSeconds": 10,
        "failureThreshold": 3,
    },
    "resources": {"requests": {"cpu": "10m", "memory": "20Mi"}},
    "securityContext": {"allowPrivilegeEscalation": False},
    "volumeMounts": [
        {"name": "kubeconfig", "mountPath": KUBECONFIG_FOLDER, "readOnly": True},
        {"name": "workload-identity", "mountPath": IDENTITY_FOLDER},
    ],
}
GRACE_SECONDS = 5
# What the provider's container uses of Gardener's Role.
WRITE = ["create", "get", "list", "patch", "update", "watch", "delete"]
RULES = [
    {
        "apiGroups": ["machine.sapcloud.io"],
        "resources": ["machines", "machines/status", "machineclasses"],
        "verbs": WRITE,
    },
    {"apiGroups": [""], "resources": ["secrets"], "verbs": WRITE},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]},
    {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create", "get", "update"]},
]


class Shoot:
    """A shoot's namespace in a seed, with one worker pool. The seed stands in for the shoot's cluster too."""

    def __init__(self, cluster, crds):
        self.cluster, processes = cluster, cluster.processes
        processes.start("cloud", program("vmdriver"), "mock-cloud", f"--listen={cluster.gateway}:0")
        self.cloud = MockCloud(processes.address("cloud", "mock cloud"))
        cluster.kube.kubectl("create", "--filename", crds)
        cluster.server.wait_for_crds()
        cluster.kube.api_versions.update(machines="machine.sapcloud.io/v1alpha1")

        self.kube = kube = cluster.kube.add_namespace(NAMESPACE)
        kube.create("ServiceAccount", POD)
        kube.create("Role", POD, rules=RULES)
        subjects = [{"kind": "ServiceAccount", "name": POD, "namespace": NAMESPACE}]
        kube.create("RoleBinding", POD, roleRef={"kind": "Role", "name": POD}, subjects=subjects)
        kubeconfig = kube.kubectl("config", "view", "--flatten")
        kube.create("Secret", "kubeconfig", stringData={"kubeconfig": kubeconfig})
        kube.create("Secret", "workload-identity", stringData={"token": IDENTITY_TOKEN})
        self.add_class()
        self.machine_history, self.pod_history = kube.record("machines"), kube.record("pods")
        self.start_pod()

    def add_class(self):
        secret = {
            "userData": f"{JOIN_TOKEN} <<BOOTSTRAP_TOKEN>> <<MACHINE_NAME>>",
            "roleARN": ROLE,
            "workloadIdentityTokenFile": f"{IDENTITY_FOLDER}/token",
        }
        self.kube.create("Secret", "pool", stringData=secret)
        machine_class = {
            "apiVersion": "machine.sapcloud.io/v1alpha1",
            "kind": "MachineClass",
            "metadata": {"name": "pool"},
            "provider": "AWS",
            "secretRef": {"namespace": NAMESPACE, "name": "pool"},
            "providerSpec": {
                "region": "us-east-1",
                "ami": IMAGE,
                "machineType": "m5.large",
                "networkInterfaces": [{"subnetID": SUBNETS[0], "securityGroupIDs": GROUPS[:1]}],
                "tags": {f"kubernetes.io/cluster/{NAMESPACE}": "1", "kubernetes.io/role/node": "1"},
            },
        }
        self.kube.kubectl("create", "--filename=-", stdin=json.dumps(machine_class))

    def start_pod(self, **security_context):
        # Gardener sets no variables. These stand for the way to AWS, and for an identity of the seed's.
        variables = self.cloud.variables | {"AWS_EC2_METADATA_DISABLED": "true"}
        container = CONTAINER | {
            "image": f"localhost/vmdriver-gardener:{version()}",
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "securityContext": CONTAINER["securityContext"] | security_context,
        }
        secrets = [mount["name"] for mount in CONTAINER["volumeMounts"]]
        spec = {
            "containers": [container],
            "serviceAccountName": POD,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "volumes": [{"name": name, "secret": {"secretName": name}} for name in secrets],
        }
        # Under one name, each pod has the lease of the last at once.
        self.kube.create("Pod", POD, spec=spec)
        eventually("the pod to be Ready", lambda: is_ready(self.pod()))

    def pod(self):
        return self.kube.get(f"pods/{POD}")

    def log(self):
        return attempt("kubectl", *self.kube.flags(), "logs", POD).stdout

    def restarts(self):
        return at(self.pod(), "status.containerStatuses")[0]["restartCount"]

    def processes_named(self, name):
        return [pid for pid, found in descendants(self.cluster.processes.running["n1"].pid) if found == name]

    def driver(self, other_than=None):
        return eventually("a driver", lambda: set(self.processes_named("vmdriver")) - {other_than}).pop()

    def add_machine(self, name):
        self.kube.create("Machine", name, spec={"class": {"kind": "MachineClass", "name": "pool"}})

    def machine(self, name, path):
        return at(self.kube.get(f"machines/{name}"), path)

    def launch(self, name):
        self.add_machine(name)
        eventually(f"the VM of {name}", lambda: self.machine(name, "spec.providerID"))

    def vms_of(self, name):
        return [vm for vm in self.cloud.vms() if vm["tags"]["Name"] == name]

    def failures_of(self, name):
        """Every failure that the Machine has shown, however briefly."""
        versions = [it for it in self.machine_history if at(it, "metadata.name") == name]
        return [at(it, "status") for it in versions if at(it, "status.lastOperation.state") == "Failed"]


def descendants(ancestor):
    """The id and the name of each live process below this one."""
    rows = [line.split(maxsplit=3) for line in run("ps", "-eo", "pid=,ppid=,stat=,comm=").splitlines()]
    parents = [ancestor]
    for parent in parents:
        for pid, ppid, state, name in rows:
            if int(ppid) == parent and not state.startswith("Z"):
                parents.append(int(pid))
                yield int(pid), name


@pytest.fixture(scope="module")
def programs(module_processes):
    return collect_programs(module_processes.folder)


@pytest.fixture(scope="module")
def shoot(module_processes, programs):
    images, crds = module_processes.folder / "images", crd_folder()
    run("nice", "scripts/images", programs, images, "gardener", timeout=1800)
    return Shoot(Cluster(module_processes, 4, [images / "gardener.tar"]), crds)


@pytest.fixture(autouse=True)
def show_log(shoot):
    """pytest shows this only if the test has failed."""
    yield
    print(*shoot.log().splitlines()[-40:], sep="\n")


def test_the_image_alone_launches_a_vm_with_the_shoots_identity(shoot):
    shoot.launch("first")
    eventually("a Pending Machine", lambda: shoot.machine("first", "status.currentStatus.phase") == "Pending")
    assert len(shoot.vms_of("first")) == 1 and shoot.failures_of("first") == []
    assert shoot.cloud.calls("AssumeRoleWithWebIdentity") > 0
    assert KEY["secretAccessKey"] not in Path(f"/proc/{shoot.driver()}/environ").read_text()

    metrics = Client(f"http://{at(shoot.pod(), 'status.podIP')}:10259").text("/metrics")
    assert 'mcm_cloud_api_requests_total{provider="aws",service="instance_create"} 1' in metrics
    log = shoot.log()
    assert re.search(r"^I\d{4} \S+ +\d+ \S+\] vmdriver: call rpc=CreateVm .*name=first", log, re.MULTILINE)
    assert JOIN_TOKEN not in log and IDENTITY_TOKEN not in log
    # Recording the launch on the Machine must not make the storing of its id fail.
    assert "labels/annotations UPDATE failed" not in log


def test_a_driver_that_dies_or_hangs_is_replaced_within_the_container(shoot):
    killed = shoot.driver()
    os.kill(killed, signal.SIGKILL)
    shoot.launch("after-a-kill")
    assert shoot.failures_of("after-a-kill") == []

    hung = shoot.driver(other_than=killed)
    os.kill(hung, signal.SIGSTOP)
    shoot.launch("after-a-hang")
    assert shoot.processes_named("vmdriver") == [shoot.driver(other_than=hung)]

    def probe_results():
        metrics = shoot.kube.kubectl("get", "--raw=/api/v1/nodes/n1/proxy/metrics/probes")
        return re.findall(r'^prober_probe_total{.*result="(\w+)"', metrics, re.MULTILINE)

    assert eventually("the first liveness probe", probe_results) == ["successful"]
    assert shoot.restarts() == 0


def test_the_journal_outlasts_the_container(shoot):
    def journal(driver):
        return {file.name for file in Path(f"/proc/{driver}/root/dev/shm").rglob("*") if file.is_file()}

    old = shoot.driver()
    before = journal(old)
    (controller,) = shoot.processes_named("machine-control")
    os.kill(controller, signal.SIGKILL)
    eventually("a new container", lambda: shoot.restarts() == 1)
    assert len(before) >= 3 and before <= journal(shoot.driver(other_than=old))


def test_the_pod_stops_within_its_grace_during_a_launch_and_its_successor_doubles_nothing(shoot):
    shoot.cloud.configure(hide_time="1h")
    shoot.cloud.inject("RunInstances", {"delay": "1h"}, after_acting=True)
    shoot.add_machine("cut-short")
    eventually("the launch", lambda: shoot.vms_of("cut-short"))
    shoot.kube.delete(f"pods/{POD}")
    eventually("the shutdown", lambda: "vmdriver: shutting down" in shoot.log() or shoot.pod() is None)
    shoot.add_machine("turned-away")
    eventually("the pod to go", lambda: shoot.pod() is None)
    # At the end of the grace period the kubelet kills the container, which then ends with 137.
    assert at(shoot.pod_history[-1], "status.containerStatuses")[0]["state"]["terminated"]["exitCode"] == 0
    assert shoot.failures_of("cut-short") + shoot.failures_of("turned-away") == []

    shoot.kube.patch("secrets/pool", stringData={"userData": "changed <<BOOTSTRAP_TOKEN>>"})
    # Gardener leaves the root writable, but a seed's policy may not.
    shoot.start_pod(readOnlyRootFilesystem=True, runAsNonRoot=True, capabilities={"drop": ["ALL"]})
    eventually("the create to be held back", lambda: "LaunchUnsettled" in str(shoot.failures_of("cut-short")))
    (vm,) = shoot.vms_of("cut-short")
    shoot.cloud.post(f"vms/{vm['id']}", "reveal")
    eventually(
        "the VM to be found", lambda: vm["id"] in (shoot.machine("cut-short", "spec.providerID") or "")
    )


def test_outside_a_container_the_driver_ends_with_a_killed_controller(shoot, programs, processes):
    kubeconfig = f"--target-kubeconfig={shoot.kube.kubeconfig}"
    command = programs / "machine-controller", kubeconfig, "--address=127.0.0.1", f"--port={reserve_port()}"
    processes.start("controller", *command, XDG_RUNTIME_DIR=str(processes.folder))
    processes.wait_for_log("controller", "successfully acquired lease")
    ((driver, _),) = descendants(processes.running["controller"].pid)
    processes.kill("controller")

    def has_ended():
        return attempt("ps", "-o", "stat=", "-p", str(driver)).stdout.strip()[:1] in ("", "Z")

    eventually("the driver to end", has_ended, 30)
