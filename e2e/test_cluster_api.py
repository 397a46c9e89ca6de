"""The provider under its own RBAC, in a real management cluster."""

import json

import pytest

from e2e.rig.api_server import rejected, unused_permissions
from e2e.rig.cloud import GROUPS, JOIN_TOKEN, KEY, ROLE, SUBNETS, VERSION_SKEW, provider_id
from e2e.rig.cluster_api import HOME, PROVIDER, TRUSTED_NAMESPACE, Management, start_management
from e2e.rig.kube import at, condition, name_of
from e2e.rig.waits import eventually, throughout
from e2e.rig.web import Refused
from e2e.rig.workload import EKS, Workload


@pytest.fixture(scope="module")
def shared_management(module_processes):
    return start_management(module_processes)


@pytest.fixture
def management(shared_management):
    """After each test, this checks that the provider was denied nothing and has shown no secret."""
    earlier = len(shared_management.server.requests())
    yield shared_management

    kube, processes = shared_management.kube.within(""), shared_management.processes
    # pytest shows this only if the test has failed.
    print(kube.kubectl("get", "--all-namespaces", "--output=wide", "machines,vmdrivermachines"))
    assert rejected(shared_management.server.requests()[earlier:]) == []
    objects = json.dumps([kube.items("vmdrivermachines"), kube.items("events")])
    shown = objects + processes.log("driver") + processes.log("provider")
    assert JOIN_TOKEN not in shown and KEY["secretAccessKey"] not in shown


def test_a_deployment_scales_from_zero_and_back_with_the_drivers_identity(management):
    cluster = Workload(management, TRUSTED_NAMESPACE, infrastructure=None)
    cluster.add_deployment(0, choices={"subnets": {"ids": SUBNETS}}, credentialsSecretRef=None)
    template = "vmdrivermachinetemplates/md"
    capacity = eventually(
        "the template's capacity", lambda: at(cluster.kube.get(template), "status.capacity")
    )
    assert capacity == {"cpu": "2", "memory": "8192Mi"}

    cluster.scale(3)
    cluster.until_ready(3)
    provider = management.pod.metrics_server("provider")
    gauge = f'{{pool="{cluster.name}/md",ready="true",code="",reason="VmRunning",retry=""}} 3'
    assert f"vmdriver_controller_machines{gauge}" in provider.text("/metrics")
    assert provider.text("/readyz") == "ok\n"

    cluster.scale(0)
    cluster.until_ready(0)
    ids = {vm["id"] for vm in cluster.vms()}
    assert len(ids) == 3 and not cluster.kube.items("vmdrivermachines")
    assert not ids & set(cluster.kube.names("nodes"))


def test_a_missing_profile_and_a_wrong_key_show_in_the_cluster_and_are_cured_without_a_delete(management):
    cluster = Workload(management, "failures")
    cluster.add_deployment(2, {"instanceProfile": "nodez"})

    def shows(cause):
        cluster.until_shown("machinedeployments/md", "MachinesReady", cause)
        return cluster.until_shown(f"clusters/{cluster.name}", "WorkerMachinesReady", cause)

    def set_key(key):
        cluster.kube.patch("secrets/vmdriver-aws", stringData={"secretAccessKey": key})

    cause = "FAILED_DEPENDENCY InstanceProfileNotFound: "
    eventually("two failures", lambda: len(cluster.failing("InstanceProfileNotFound")) == 2)
    for machine in cluster.kube.items("machines"):
        assert condition(machine, "InfrastructureReady")["message"].startswith(cause)
    assert "nodez" in shows(cause)
    names = cluster.names()
    # Cluster API groups the machines only if their messages are identical.
    message = cluster.until_shown("machinedeployments/md", "MachinesReady", f"* Machines {', '.join(names)}:")
    assert message.count(cause) == 1
    assert "InstanceProfileNotFound" in [event["reason"] for event in cluster.kube.items("events")]
    cluster.cloud.post("resources", {"profile": {"name": "nodez"}})
    cluster.until_ready(2)
    assert cluster.names() == names

    set_key("wrong")
    cluster.scale(3)
    shows("UNAUTHORIZED AuthFailure: ")
    (failed,) = cluster.failing("AuthFailure")
    assert name_of(failed) not in names
    set_key(KEY["secretAccessKey"])
    cluster.until_ready(3)
    assert set(cluster.names()) == {*names, name_of(failed)}

    set_key("wrong")
    cluster.scale(2)
    (deleted,) = eventually("the failed delete", lambda: cluster.failing("AuthFailure"))
    assert at(deleted, "metadata.deletionTimestamp") and len(cluster.live_vms()) == 3
    cluster.until_shown("machinedeployments/md", "MachinesReady", "UNAUTHORIZED AuthFailure: ")
    set_key(KEY["secretAccessKey"])
    cluster.until_ready(2)


def test_the_deployment_names_the_cause_when_a_node_never_joins(management):
    cluster = Workload(management, "never-joins", EKS)
    management.kubelets.joins = lambda vm: vm["id"] not in [first["id"] for first in cluster.vms()[:1]]
    cluster.add_deployment(2, nodeStartupTimeoutSeconds=20)
    stuck = eventually("a VM", cluster.vms)[0]
    cluster.cloud.post(f"vms/{stuck['id']}", {"console": VERSION_SKEW})

    cluster.until_shown("machinedeployments/md", "MachinesReady", "VersionSkew")
    eventually(
        "the other Node", lambda: at(cluster.kube.get("machinedeployments/md"), "status.readyReplicas")
    )
    (late,) = eventually("the timeout", lambda: cluster.failing("NodeStartupTimeout"))
    assert late["spec"]["providerID"] == provider_id(stuck)
    assert "VersionSkew" in condition(late, "InfrastructureReady")["message"]


def test_a_spot_vm_is_replaced_before_aws_ends_it_and_every_permission_is_used(management):
    # Only a worker with a Secret of its own makes the provider hold that Secret.
    Workload(management, "own-secret").add_deployment(1)
    # Only a worker of an EKS cluster makes the provider read a control plane.
    eks = Workload(management, "eks", EKS)
    controller = {"kind": "AWSClusterControllerIdentity", "name": "default"}
    eks.use_identity(eks.add_identity("Role", "eks", roleARN=ROLE, sourceIdentityRef=controller))
    eks.add_deployment(1, credentialsSecretRef=None)
    cluster = Workload(management, "spot")
    cluster.use_identity(cluster.add_identity("Static", "spot"))
    cluster.add_deployment(1, choices={"markets": ["spot", "on-demand"]}, credentialsSecretRef=None)
    selector = {"matchLabels": {"cluster.x-k8s.io/deployment-name": "md"}}
    cluster.kube.create("MachineHealthCheck", "md", spec={"clusterName": cluster.name, "selector": selector})
    cluster.until_ready(1)
    (old,), (vm,) = cluster.names(), cluster.vms()
    eventually(
        "the Node's label", lambda: cluster.kube.items("nodes?labelSelector=cluster.x-k8s.io/interruptible")
    )

    # This is longer than AWS's two minutes, so that a slow test machine cannot lose the race.
    cluster.cloud.post(f"vms/{vm['id']}", {"interrupt_in": "10m"})
    eventually("the machine to go", lambda: old not in cluster.names())
    cluster.until_ready(1)
    ended, _replacement = cluster.vms()
    assert ended["state_reason"]["code"] == "Client.UserInitiatedShutdown"

    eks.until_ready(1)
    roles = [management.kube.within(HOME).get(f"{kind}/{PROVIDER}") for kind in ("roles", "clusterroles")]
    # Only a write conflict, or a failure that repeats, needs these. test_kubernetes.py causes both.
    rarely_used = {("vmdrivermachines", "get"), ("events", "patch")}
    assert unused_permissions(roles, management.server.requests()) - rarely_used == set()


def test_clusterctls_template_adds_a_worker_and_a_control_plane_machine_is_refused(management):
    cluster = Workload(management, "template")
    cluster.apply_flavor("workers")
    cluster.until_ready(1)
    (machine,), (vm,) = cluster.kube.items("machines"), cluster.vms()
    assert b"kubeadm join" in cluster.bootstrap_data(machine)
    assert sorted(vm["interfaces"][0]["security_groups"]) == GROUPS
    assert {"type": "InternalIP", "address": vm["interfaces"][0]["private_ip"]} in at(
        machine, "status.addresses"
    )
    assert at(machine, "status.failureDomain") == vm["zone"]

    for edit in {"region": "eu-west-1"}, {"region": None}, {"clusterName": "other"}:
        with pytest.raises(Refused, match="^422: .*cannot change"):
            cluster.kube.patch(f"vmdrivermachines/{name_of(machine)}", spec=edit)

    cluster.kube.create("VmdriverMachine", "cp", spec={"vm": {"instanceType": "m5.large"}})
    metadata = {"labels": {"cluster.x-k8s.io/control-plane": ""}}
    infrastructure = management.reference("VmdriverMachine", "cp")
    bootstrap = {"dataSecretName": at(machine, "spec.bootstrap.dataSecretName")}
    spec = {"clusterName": cluster.name, "bootstrap": bootstrap, "infrastructureRef": infrastructure}
    cluster.kube.create("Machine", "cp", metadata=metadata, spec=spec)
    eventually("the refusal", lambda: cluster.failing("ControlPlaneNotSupported"))
    assert len(cluster.vms()) == 1


def test_clusterctl_move_keeps_every_vm_and_launches_none(management, processes):
    cluster = Workload(management, "move")
    cluster.add_deployment(2)
    target = Management(processes, management.cloud)
    target.add_provider(f"--namespace={cluster.name}")
    cluster.until_ready(2)
    names = cluster.names()

    management.clusterctl("move", *cluster.kube.flags(), f"--to-kubeconfig={target.kube.kubeconfig}")
    assert not cluster.kube.items("vmdrivermachines")
    cluster.kube = target.kube.within(cluster.name)
    # A move drops every status.
    cluster.report_network()
    cluster.until_ready(2)
    throughout("no VM comes or goes", lambda: len(cluster.live_vms()) == len(cluster.vms()) == 2, 5)
    assert cluster.names() == names

    # The credentials have moved too, so the target can end the VMs.
    cluster.scale(0)
    cluster.until_ready(0)
    requests = target.server.requests()
    assert len(cluster.vms()) == 2 and rejected(requests) == []
    # Outside its own two namespaces, the provider reads only the Namespace that identifies its cluster.
    elsewhere = [it for it in requests if at(it, "objectRef.namespace") not in (cluster.name, HOME)]
    asked = {(it["verb"], at(it, "objectRef.resource"), at(it, "objectRef.name")) for it in elsewhere}
    assert asked == {("get", "namespaces", "kube-system")}
