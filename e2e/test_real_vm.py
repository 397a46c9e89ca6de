"""The kubeadm example on real VMs, where nothing stands in for cloud-init, kubeadm or the kubelet."""

import json
from base64 import b64decode
from datetime import datetime

import pytest

from e2e.rig.api_server import rejected
from e2e.rig.cloud import is_live, provider_id
from e2e.rig.kube import at, condition, is_ready, name_of
from e2e.rig.real_vm.cluster import BUSYBOX, EXAMPLE, STARTUP_TIMEOUT, RealVmCluster
from e2e.rig.tools import attempt, program, read

GOOD_POOL, BAD_POOL = "kubeadm-workers", "expired-workers"
EXPIRED_TOKEN = "gone00.k7q2xw9zr4m8tv3n"
STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/vmdriver"
LABELS = {
    "node-role.kubernetes.io/worker": "",
    "vmdriver.internal/pool": GOOD_POOL,
    "vmdriver.internal/market": "spot",
}
# A workload that takes a while to shut down, and exits with 0 only if it is given that time.
SLOW_TO_STOP = (
    "trap '/busybox sleep 5; exit 0' TERM; echo serving on $(/busybox uname -r); /busybox sleep inf & wait"
)


def with_an_expired_token(example):
    """The example under other names, with a token that the cluster no longer has in place of a fresh one."""
    for old, new in [
        ("name: kubeadm-join", "name: expired-join"),
        (GOOD_POOL, BAD_POOL),
        ("__VMDRIVER_JOIN_TOKEN__", EXPIRED_TOKEN),
        ("joinToken: {}", ""),
    ]:
        assert old in example
        example = example.replace(old, new)
    return example


@pytest.fixture(scope="module")
def cluster(module_processes):
    """Both guests boot at once, since the one that cannot join is first diagnosed after five minutes."""
    cluster = RealVmCluster(module_processes)
    everywhere = cluster.kube.within("")
    cluster.history = {it: everywhere.record(it) for it in ("nodes", "machines", "machinepools", "events")}
    cluster.apply(read(EXAMPLE))
    cluster.apply(with_an_expired_token(read(EXAMPLE)))
    cluster.run_until("both guests to start", lambda: len(cluster.hypervisor.guests()) == 2, seconds=180)
    yield cluster

    assert cluster.network.stray_packets() == 0
    assert rejected(cluster.world.requests()) == []


def machine_of(cluster, pool):
    (machine,) = cluster.kube.items(f"machines?labelSelector=vmdriver.internal/pool={pool}")
    return machine


def vm_of(cluster, pool):
    (vm,) = (vm for vm in cluster.world.cloud.vms() if vm["tags"]["vmdriver.internal/pool"] == pool)
    return vm


def shown_by_the_programs(cluster):
    processes = cluster.world.processes
    return processes.log("driver") + processes.log("controller") + json.dumps(cluster.history)


def explained(console):
    done = attempt(program("vmdriver"), "explain", stdin=console)
    return done.stdout + done.stderr


def taints_of(node):
    return [taint["key"] for taint in at(node, "spec.taints") or []]


def test_the_example_joins_a_node_that_runs_a_pod_and_is_drained(cluster):
    kube, vm = cluster.kube, vm_of(cluster, GOOD_POOL)
    container = {"name": "main", "image": BUSYBOX, "command": ["/busybox", "sh", "-c", SLOW_TO_STOP]}
    spec = {"nodeSelector": LABELS, "terminationGracePeriodSeconds": 300, "containers": [container]}
    apps = kube.within("default")
    pod_history = apps.record("pods")
    apps.create("Pod", "workload", spec=spec)

    cluster.run_until("the Machine to be Ready", lambda: is_ready(machine_of(cluster, GOOD_POOL)))
    node = kube.get(f"nodes/{at(machine_of(cluster, GOOD_POOL), 'status.nodeName')}")
    assert at(node, "spec.providerID") == provider_id(vm)
    assert name_of(node).endswith(".ec2.internal")

    # The kubelet got its certificate with the pool's token, and not with one of kubeadm's.
    (requester,) = set(kube.kubectl("get", "csr", "--output=jsonpath={.items[*].spec.username}").split())
    token_id = requester.removeprefix("system:bootstrap:")
    assert token_id in [it["id"] for it in at(kube.get(f"machinepools/{GOOD_POOL}"), "status.joinTokens")]
    stored = kube.within("kube-system").get(f"secrets/bootstrap-token-{token_id}")
    secret = b64decode(stored["data"]["token-secret"]).decode()

    cluster.run_until("the pod to run", lambda: is_ready(apps.get("pods/workload")))
    cluster.run_until("the pod to log its kernel", lambda: "cloud-amd64" in apps.kubectl("logs", "workload"))
    # No pod could have landed before the labels were on.
    assert STARTUP_TAINT in taints_of(cluster.history["nodes"][0])
    for version in cluster.history["nodes"]:
        assert STARTUP_TAINT in taints_of(version) or LABELS.items() <= at(version, "metadata.labels").items()
    assert "NothingFound" in explained(cluster.hypervisor.console(vm["id"]))

    machine = name_of(machine_of(cluster, GOOD_POOL))
    kube.delete(f"machinepools/{GOOD_POOL}")
    cluster.run_until("the Machine to go", lambda: not kube.get(f"machines/{machine}"), seconds=600)
    assert not is_live(vm_of(cluster, GOOD_POOL))
    assert kube.get(f"nodes/{name_of(node)}") is None
    # Only the kubelet can report an exit, so the guest still had power when the pod ended.
    pod = pod_history[-1]
    assert condition(pod, "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
    assert [at(it, "state.terminated.exitCode") for it in at(pod, "status.containerStatuses")] == [0]
    assert secret not in shown_by_the_programs(cluster)


def test_an_expired_token_is_named_on_the_machine_long_before_the_timeout(cluster):
    finding = cluster.run_until("a finding", lambda: at(machine_of(cluster, BAD_POOL), "status.finding"))
    assert finding["reason"] == "JoinCredentialsRejected"
    assert "the token has expired" in finding["message"]

    machine = machine_of(cluster, BAD_POOL)
    launched, diagnosed = (time_of(machine, field) for field in ("provisionedAt", "diagnosedAt"))
    # It takes five minutes, unless the host is so busy that the guest has not reached kubeadm by then.
    assert (diagnosed - launched).total_seconds() < STARTUP_TIMEOUT * 2 / 3
    assert at(machine, "status.lastFailure") is None
    assert EXPIRED_TOKEN.split(".")[1] not in shown_by_the_programs(cluster)

    # kubeadm tries for five minutes. The example has it print the cause while it is still trying.
    console = cluster.hypervisor.console(vm_of(cluster, BAD_POOL)["id"])
    assert "JoinCredentialsRejected" in explained(console.partition("error execution phase")[0])


def time_of(machine, field):
    return datetime.fromisoformat(machine["status"][field])
