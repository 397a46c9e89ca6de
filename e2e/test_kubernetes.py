"""What the controller needs a real Kubernetes for: RBAC, schema rules, evictions and garbage collection.

Every test that uses `world` also fails if the API server denied or rejected a request of the controller.
"""

import hashlib
import json
from base64 import b64decode
from dataclasses import replace

import pytest

from e2e.rig.api_server import rejected, unused_permissions
from e2e.rig.kube import at, condition, name_of
from e2e.rig.pools import CONTROLLER, HOME, add_controller_namespace, machine_spec
from e2e.rig.tools import ROOT, read
from e2e.rig.waits import eventually, throughout
from e2e.rig.web import Client, Refused

CHOICES = {
    "image": {"name": "node-*", "owners": ["self"]},
    "instanceTypes": ["m5.large", "m6i.large"],
    "subnets": {"tags": {"tier": "nodes"}},
    "markets": ["spot", "on-demand"],
}


def with_choices(vm, **choices):
    return machine_spec({"image": None, "instanceType": None, "subnet": None} | vm, choices=CHOICES | choices)


def with_interface(interface, **vm):
    return machine_spec({"subnet": None, "networkInterfaces": [interface]} | vm)


def with_taint(**changes):
    return machine_spec(nodeTaints=[{"key": "a", "effect": "NoSchedule"} | changes])


# Templates that would leak a secret or could never launch, each with the field that its refusal names.
BAD_TEMPLATES = [
    ("userData", machine_spec({"userData": "c2VjcmV0"})),
    ("sizeGib", machine_spec({"blockDevices": [{"sizeGib": -1}]})),
    ("region", machine_spec(region="us-east-1a")),
    ("pinnedImages", machine_spec(pinnedImages={"x86_64": "ami-1"})),
    ("vm.image", machine_spec({"image": ""})),
    ("vm.instanceType", machine_spec({"instanceType": None})),
    ("vm.subnet", machine_spec({"subnet": None})),
    ("vm.market.maxPrice", machine_spec({"market": {"maxPrice": "1"}})),
    ("vm.subnet", with_interface({"id": "eni-1"}, subnet="subnet-1")),
    ("vm.networkInterfaces", with_interface({})),
    ("vm.securityGroups", with_interface({"id": "eni-1"}, securityGroups=["sg-1"])),
    ("vm.image", with_choices({"image": "ami-1"})),
    ("vm.instanceType", with_choices({"instanceType": "m5.large"})),
    ("vm.subnet", with_choices({"subnet": "subnet-1"})),
    ("vm.market.type", with_choices({"market": {"type": "spot"}})),
    ("choices.image", with_choices({}, image={"name": "node-*"})),
    ("nodeLabels", machine_spec(nodeLabels={"two words": "a"})),
    ("nodeLabels", machine_spec(nodeLabels={"example.com/" + "a" * 64: "a"})),
    ("nodeLabels", machine_spec(nodeLabels={"vmdriver.internal/pool": "a"})),
    ("nodeLabels.team", machine_spec(nodeLabels={"team": "a/b"})),
    (r"nodeTaints\[0\].key", with_taint(key="-a")),
    (r"nodeTaints\[0\].key", with_taint(key="node.kubernetes.io/not-ready")),
    (r"nodeTaints\[0\].value", with_taint(value="a b")),
    (r"nodeTaints\[0\].effect", with_taint(effect="Never")),
    (r"nodeTaints\[1\]", machine_spec(nodeTaints=[{"key": "a", "effect": "NoExecute"}] * 2)),
]


def refused(naming):
    return pytest.raises(Refused, match=f"^(400|422): .*{naming}")


def test_the_schema_refuses_a_pool_that_could_not_work(world):
    for field, template in BAD_TEMPLATES:
        with refused(field):
            world.add_pool(1, template)
    for surge in 0, "0%", -1, "many", "101%", "1":
        with refused("maxSurge"):
            world.add_pool(1, maxSurge=surge)
    with refused("replicas"):
        world.add_pool(-1)
    for limits in {"minReplicas": 1}, {"maxReplicas": 1}, {"minReplicas": 2, "maxReplicas": 1}:
        with refused("minReplicas"):
            world.add_pool(1, **limits)
    with refused("maxAgeSeconds"):
        world.add_pool(1, maxAgeSeconds=30)
    with refused("joinToken.group"):
        world.add_pool(1, joinToken={"group": "system:masters"})
    with refused("63"):
        world.kube.create("MachinePool", "p" * 64, spec={"template": {"spec": machine_spec()}})
    world.add_pool(0, machine_spec(region="us-gov-west-1"), maxSurge="25%")
    with refused("vm.image"):
        world.edit_template(vm={"image": None})


def test_a_machines_region_can_be_corrected_only_until_it_may_have_a_vm(world):
    with refused("userData"):
        world.add_machine("a", {"userData": "c2VjcmV0"})
    world.start()
    for name in "a", "b":
        world.add_machine(name, region="not a region")
        world.until(name, "lastFailure.code", "INVALID_PARAMETER")
    world.kube.delete("machines/b")
    world.until_gone("b")
    world.kube.patch("machines/a", spec={"region": "us-west-2"})
    world.until("a", "reason", "NodeReady")
    with refused("region"):
        world.kube.patch("machines/a", spec={"region": "us-east-1"})


def test_the_examples_are_valid_and_those_for_the_mock_cloud_come_up(world):
    apply = "apply", "--server-side", "--force-conflicts", "--filename"
    for example in ROOT.glob("deploy/examples/*pool*.yaml"):
        world.kube.kubectl(*apply, example, "--dry-run=server")
    world.start()
    world.kube.kubectl(*apply, "deploy/examples/pool.yaml,deploy/examples/pool-with-choices.yaml")

    def ready_replicas():
        return {name_of(pool): at(pool, "status.readyReplicas") for pool in world.kube.items("machinepools")}

    eventually("both pools", lambda: ready_replicas() == {"workers": 3, "flexible": 4})
    assert at(world.kube.get("machinepools/flexible"), "status.images.pinned.x86_64")


def test_a_pool_that_is_applied_without_replicas_keeps_its_size_and_labels_its_nodes(world):
    def apply(**spec):
        marks = {"nodeLabels": {"team": "a"}, "nodeTaints": [{"key": "db", "effect": "NoExecute"}]}
        spec["template"] = {"spec": machine_spec(**marks)}
        pool = {"apiVersion": "vmdriver.internal/v1alpha1", "kind": "MachinePool", "spec": spec}
        world.kube.kubectl("apply", "--filename=-", stdin=json.dumps(pool | {"metadata": {"name": "pool"}}))

    startup = "startup-taint.cluster-autoscaler.kubernetes.io/vmdriver"
    world.kubelets.node_spec = {"taints": [{"key": startup, "effect": "NoSchedule"}]}
    world.start()
    apply(replicas=2)
    world.until_pool_is_ready(2)
    apply(minReplicas=0, maxReplicas=5)
    eventually("the size to be filled in", lambda: at(world.pool(), "spec.replicas") == 2)

    selector = at(world.kube.get("machinepools/pool/scale"), "status.selector")
    nodes = world.kube.items(f"nodes?labelSelector={selector},team=a")
    assert len(nodes) == len(world.cloud.live_vms()) == 2
    for node in nodes:
        keys = [taint["key"] for taint in node["spec"]["taints"]]
        assert "db" in keys and startup not in keys


def allow_join_tokens(world):
    """Grants the rights, and makes the Secret "join" with user data that is nothing but a token."""
    world.kube.within("kube-system").kubectl("apply", "--filename=deploy/examples/join-tokens.yaml")
    world.kube.create("Secret", "join", stringData={"userData": "__VMDRIVER_JOIN_TOKEN__"})
    return machine_spec(userDataSecretRef={"name": "join"})


def test_a_join_token_authenticates_until_its_pool_is_deleted(world):
    template = allow_join_tokens(world)
    world.start("--join-tokens")
    world.add_pool(2, template, joinToken={})
    world.until_pool_is_ready(2)
    system = world.kube.within("kube-system")
    (token_id,) = world.listed("joinTokens", "id")
    secret = b64decode(system.get(f"secrets/bootstrap-token-{token_id}")["data"]["token-secret"]).decode()
    token = f"{token_id}.{secret}"
    launched_with = [vm["parameters"]["UserData"] for vm in world.cloud.vms()]
    assert launched_with == [f"sha256:{hashlib.sha256(token.encode()).hexdigest()}"] * 2

    as_vm = Client(world.server.url, str(world.server.authority), token)
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    answer = as_vm.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    assert at(answer, "status.userInfo.username") == f"system:bootstrap:{token_id}"
    assert "system:bootstrappers:kubeadm:default-node-token" in at(answer, "status.userInfo.groups")

    world.kube.delete("machinepools/pool")
    eventually("the pool to go", lambda: not world.pool())
    eventually("the token to stop working", lambda: as_vm.status("/api") == 401)
    shown = world.processes.log("controller") + world.processes.log("driver")
    assert secret not in shown + json.dumps(world.kube.items("events"))
    assert rejected(world.requests()) == []

    # The policy leaves the controller no other use of its rights.
    world.denied_in = {"kube-system"}
    system.create("Secret", "other", stringData={"a": "b"})
    as_controller = replace(system, kubeconfig=world.pod.kubeconfig)
    for command in ("create", "secret", "generic", "new"), ("delete", "secret", "other", "--wait=false"):
        with pytest.raises(AssertionError, match="only its pools' bootstrap tokens"):
            as_controller.kubectl(*command)


def add_guarded_pod(world, node):
    """The pod "guarded", with the PodDisruptionBudget "db" that allows no disruption."""
    world.add_pod("guarded", node, labels={"app": "db"})
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    world.kube.create("PodDisruptionBudget", "db", spec=budget)
    allow_disruptions(world, 0)


def allow_disruptions(world, count):
    """Writes the budget's status, as Kubernetes' disruption controller would."""
    healthy = {"desiredHealthy": 1, "currentHealthy": 1 + count, "expectedPods": 1 + count}
    status = {"observedGeneration": 1, "disruptionsAllowed": count, **healthy}
    world.kube.patch("poddisruptionbudgets/db/status", status=status)


def add_daemon_pod(world, node):
    # The garbage collector would delete a pod whose owner does not exist.
    labels = {"app": "agent"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
    made = world.kube.create(
        "DaemonSet", "agent", spec={"selector": {"matchLabels": labels}, "template": template}
    )
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": at(made, "metadata.uid")}
    world.add_pod("agent", node, ownerReferences=[owner | {"controller": True}])


def test_a_disruption_budget_holds_a_rollout_until_it_allows_the_eviction(world):
    world.start()
    world.add_pool(1)
    world.until_pool_is_ready(1)
    (old,), (vm,) = world.names(), world.cloud.vms()
    add_guarded_pod(world, vm["id"])
    add_daemon_pod(world, vm["id"])
    world.add_pod("free", vm["id"])

    world.edit_template(vm={"instanceType": "m5.xlarge"})
    world.until(old, "reason", "DrainBlocked")
    message = condition(world.machine(old), "Drained")["message"]
    assert "guarded" in message and "budget db" in message
    eventually("the pool to show it", lambda: at(world.pool(), "status.reason") == "DrainBlocked")
    node = world.kube.get(f"nodes/{vm['id']}")
    assert node["spec"]["unschedulable"]
    assert "vmdriver.internal/to-be-replaced" in [taint["key"] for taint in node["spec"]["taints"]]
    assert "node.kubernetes.io/exclude-from-external-load-balancers" in node["metadata"]["labels"]
    assert world.kube.names("pods") == ["agent", "guarded"]
    throughout("the old VM lives", lambda: len(world.cloud.live_vms()) == 2, 5)

    allow_disruptions(world, 1)
    world.until_pool_is_ready(1)
    assert world.kube.names("pods") == ["agent"] and vm["id"] not in world.kube.names("nodes")
    assert [vm["instance_type"] for vm in world.cloud.live_vms()] == ["m5.xlarge"]


@pytest.mark.parametrize("guarded", [0, 1])
def test_a_scale_down_spares_the_node_whose_pod_a_budget_guards(world, guarded):
    world.start()
    world.add_pool(2)
    world.until_pool_is_ready(2)
    nodes = [at(machine, "status.nodeName") for machine in world.kube.items("machines")]
    add_guarded_pod(world, nodes[guarded])
    world.add_pod("free", nodes[1 - guarded])
    world.scale(1)
    world.until_pool_is_ready(1)
    assert [vm["id"] for vm in world.cloud.live_vms()] == [nodes[guarded]]


def test_a_drain_timeout_that_is_set_later_ends_a_blocked_drain(world):
    world.start()
    world.add_pool(1)
    world.until_pool_is_ready(1)
    (name,), (vm,) = world.names(), world.cloud.vms()
    add_guarded_pod(world, vm["id"])
    world.scale(0)
    world.until(name, "reason", "DrainBlocked")
    world.edit_template(drainTimeoutSeconds=1)
    world.until_gone(name)
    assert "DrainTimedOut" in [event["reason"] for event in world.kube.events(name, "Warning")]
    assert world.kube.get("pods/guarded") and not world.cloud.live_vms()


def test_a_pool_that_is_deleted_without_its_machines_and_applied_again_adopts_them(world):
    world.start()
    world.add_pool(2)
    world.until_pool_is_ready(2)
    names = world.names()
    world.kube.kubectl("delete", "machinepool", "pool", "--cascade=orphan")
    world.add_pool(2)
    world.until_pool_is_ready(2)

    def owners():
        machines = world.kube.items("machines")
        return [owner["uid"] for it in machines for owner in at(it, "metadata.ownerReferences") or []]

    eventually("the adoptions", lambda: owners() == [at(world.pool(), "metadata.uid")] * 2)
    assert world.names() == names and len(world.cloud.vms()) == len(world.cloud.live_vms()) == 2


def test_a_restored_machine_that_is_collected_for_its_stale_owner_is_drained(world):
    world.start()
    world.add_pool(1)
    world.until_pool_is_ready(1)
    (machine,), (vm,) = world.kube.items("machines"), world.cloud.vms()
    name = name_of(machine)
    world.add_pod("tenant", vm["id"])
    world.processes.kill("controller")
    for path in f"machines/{name}", "machinepools/pool":
        world.kube.patch(path, metadata={"finalizers": None})
        world.kube.delete(path)

    # As with a backup tool, the restored object has a new UID and no status.
    kept = ("labels", "annotations", "finalizers", "ownerReferences")
    metadata = {key: machine["metadata"].get(key) for key in kept}
    world.kube.create("Machine", name, metadata=metadata, spec=machine["spec"])
    eventually("the garbage collector", lambda: at(world.machine(name), "metadata.deletionTimestamp"))
    world.start_controller()
    world.until_gone(name)
    assert not (world.cloud.live_vms() or world.kube.items("pods") or world.kube.items("nodes"))


def test_secrets_that_are_deleted_with_their_machines_stay_until_the_vms_are_gone(world):
    world.start()
    world.add_machine("alone")
    world.add_pool(1)
    eventually("two VMs", lambda: len(world.cloud.live_vms()) == 2)
    # After a restart, the controller cannot rely on credentials that it had in memory.
    world.processes.kill("controller", "driver")
    world.kube.kubectl("delete", "--wait=false", "secrets,machinepools", "--all")
    world.kube.delete("machines/alone")
    world.start_again()
    resources = "machines", "machinepools", "secrets"
    eventually("everything to go", lambda: not any(map(world.kube.items, resources)))
    assert [vm["state"] for vm in world.cloud.vms()] == ["terminated"] * 2


def test_a_controller_that_loses_its_permissions_is_not_ready_until_it_has_them_again(world):
    world.denied_in = {world.kube.namespace}
    world.start()
    controller = world.pod.metrics_server("controller")
    eventually("readiness", lambda: controller.status("/readyz") == 200)
    rules = world.kube.get(f"roles/{CONTROLLER}")["rules"]
    world.kube.patch(f"roles/{CONTROLLER}", rules=[rule for rule in rules if "leases" in rule["resources"]])
    eventually("the loss of readiness", lambda: controller.status("/readyz") == 503)
    world.kube.patch(f"roles/{CONTROLLER}", rules=rules)
    eventually("readiness again", lambda: controller.status("/readyz") == 200)


def test_the_controller_uses_every_permission_and_a_deleted_namespace_ends_its_vms(world):
    """The machines are in a namespace apart from the controller's, with the rights of deploy's example."""
    here = world.kube.namespace
    home = add_controller_namespace(world.server, f"{here}-home")
    world.kube.kubectl("delete", "role,rolebinding", CONTROLLER)
    example = read("deploy/examples/machine-namespace.yaml").replace(": machines\n", f": {here}\n")
    world.kube.kubectl("apply", "--server-side", "--filename=-", stdin=example)
    template = allow_join_tokens(world)
    namespaces = f"--namespace={home.namespace}", f"--machine-namespace={here}"
    world.start(*namespaces, "--permanent-retry=1s", "--join-tokens")

    # An edit during a launch makes the controller's write conflict, so it reads the Machine again.
    world.cloud.inject("RunInstances", {"delay": "5s"}, after_acting=True)
    world.add_machine("edited")
    eventually("the launch", world.cloud.vms)
    world.kube.patch("machines/edited", metadata={"labels": {"edited": "yes"}})
    # A failure that repeats makes it patch an event.
    world.add_machine("failing", {"image": "not-an-image"})
    eventually("a repeated Warning", lambda: any("series" in it for it in world.kube.items("events")))
    world.kube.delete("machines/failing")
    # A scale-down makes it drain a Node. The pool's token is deleted with the pool.
    world.add_pool(2, template, joinToken={})
    eventually("a ready pool", lambda: at(world.pool(), "status.readyReplicas") == 2)
    for node in world.kube.names("nodes"):
        world.add_pod(node, node)
    world.scale(1)
    eventually("the scale-down", lambda: len(world.names()) == 2)

    # The VMs take so long to end that the namespace controller asks to delete the RoleBinding first.
    world.cloud.configure(end_time="10s")
    # Once the namespace is gone, so are the controller's rights in it.
    assert rejected(world.requests()) == []
    world.denied_in = {here}
    world.kube.delete(f"namespaces/{here}")
    eventually("the namespace to go", lambda: not world.kube.get(f"namespaces/{here}"))
    assert [vm["state"] for vm in world.cloud.vms()] == ["terminated"] * 3 and not world.kube.items("nodes")

    paths = f"roles/{CONTROLLER}", f"clusterroles/{CONTROLLER}", f"clusterroles/{CONTROLLER}-machines"
    roles = [world.kube.within(HOME).get(path) for path in paths]
    assert unused_permissions(roles, world.requests()) == set()
    for_tokens = world.kube.within("kube-system").get(f"roles/{CONTROLLER}-join-tokens")
    in_kube_system = [it for it in world.requests() if it["objectRef"].get("namespace") == "kube-system"]
    assert unused_permissions([for_tokens], in_kube_system) == set()
