"""Five ways in which users report that other controllers lose a failure on its way to them."""

import time
from functools import partial

from e2e.rig.api_server import permission_of
from e2e.rig.cloud import KEY, provider_id
from e2e.rig.kube import at, condition, is_ready, name_of
from e2e.rig.pools import machine_spec
from e2e.rig.waits import eventually, repeating, throughout
from e2e.rig.web import Refused

WRONG_KEY = {"secretAccessKey": "not-the-secret-key"}


def test_wrong_credentials_show_on_create_and_on_delete_without_flicker(world):
    world.kube.patch("secrets/aws", stringData=WRONG_KEY)
    world.start("--permanent-retry=1s")
    world.add_pool(1)
    (name,) = eventually("a machine", world.names)

    def fails_and_is_retried(operation):
        status = world.until(name, "lastFailure.operation", operation)
        history = world.kube.record("machines")
        assert status["lastFailure"]["cloudCode"] == "AuthFailure" and status["lastFailure"]["requestID"]
        assert status["lastOperation"]["type"] == operation
        assert "AuthFailure" in status["lastOperation"]["description"]
        eventually("failedMachines", lambda: world.listed("failedMachines", "operation") == [operation])
        assert world.listed("failedMachines", "name") == [name]
        calls = world.cloud.calls("DescribeInstances")
        eventually("retries", lambda: world.cloud.calls("DescribeInstances") >= calls + 4)
        shown = [version["status"]["lastOperation"] for version in [*history, world.machine(name)]]
        assert {(last["state"], last.get("errorCode")) for last in shown} == {("Failed", "UNAUTHORIZED")}

    fails_and_is_retried("Create")
    row = world.kube.table("machines")[name]
    assert (row["READY"], row["CODE"], row["REASON"]) == ("False", "UNAUTHORIZED", "AuthFailure")
    remedy = at(world.machine(name), "status.lastFailure.remedy")
    assert remedy in world.kube.kubectl("describe", "machine", name)

    # Only a machine that has a VM needs the key to be deleted.
    world.kube.patch("secrets/aws", stringData=KEY)
    world.until_pool_is_ready(1)
    world.kube.patch("secrets/aws", stringData=WRONG_KEY)
    eventually("the key to fail", lambda: world.listed("failedMachines", "code") == ["UNAUTHORIZED"])
    world.scale(0)
    fails_and_is_retried("Delete")
    assert len(world.cloud.live_vms()) == 1

    world.kube.patch("secrets/aws", stringData=KEY)
    world.until_gone(name)
    assert not world.cloud.live_vms()


def test_a_corrected_secret_clears_the_failure_at_once_and_the_pool_remembers_it(world):
    world.kubelets.joins = lambda _vm: False
    world.kube.patch("secrets/aws", stringData=WRONG_KEY)
    world.start()
    world.add_pool(2)
    eventually("two failures", lambda: len(world.listed("failedMachines", "name")) == 2)
    world.cloud.post("capacity", {"room": 1})

    # Without this change, the next attempt would be five minutes away.
    world.kube.patch("secrets/aws", stringData=KEY)
    eventually("one failure", lambda: len(world.listed("failedMachines", "name")) == 1, 60)
    (lucky,) = set(world.names()) - set(world.listed("failedMachines", "name"))
    status = world.machine(lucky)["status"]
    assert status["providerID"] and status["reason"] == "WaitingForNode"
    assert "lastFailure" not in status and status["lastOperation"]["state"] == "Successful"

    eventually("the new cause", lambda: world.listed("failedMachines", "code") == ["TRANSIENT"])
    assert "AuthFailure" in world.listed("recentFailures", "reason")
    (recovery,) = eventually("an event", lambda: world.kube.events(lucky, "Normal"))
    assert recovery["reason"] == "Recovered"


def test_a_mistyped_profile_is_one_series_of_warnings_and_is_cured_without_a_delete(world):
    history = world.kube.record("machines")
    # If the kill below cuts a create short, the next one waits for the visibility window.
    world.start("--permanent-retry=1s", driver_flags=("--dependency-grace=4s", "--visibility-window=30s"))
    world.add_pool(1, machine_spec({"instanceProfile": "nodez"}))
    (name,) = eventually("a machine", world.names)
    world.add_machine("alone", {"instanceProfile": "unmade"})

    failure = world.until(name, "lastFailure.retry", "Permanent")["lastFailure"]
    assert (failure["code"], failure["reason"]) == ("FAILED_DEPENDENCY", "InstanceProfileNotFound")
    assert "nodez" in failure["message"] and failure["field"] == "spec.vm.instanceProfile"

    # A restart must neither begin a second series nor make the failure retryable again.
    world.processes.kill("controller", "driver")
    world.start_again()

    def repeats():
        return sum(at(event, "series.count") or 0 for event in world.kube.events(name, "Warning"))

    before = eventually("a repeated Warning", repeats)
    eventually("the series to go on", lambda: repeats() > before + 5)
    (warning,) = world.kube.events(name, "Warning")
    assert warning["reason"] == failure["reason"] and failure["remedy"] in warning["message"]
    failures = [at(version, "status.lastFailure") for version in history if name_of(version) == name]
    verdicts = [it["retry"] for it in failures if at(it, "reason") == failure["reason"]]
    assert verdicts[0] == "Retryable" and set(verdicts[verdicts.index("Permanent") :]) == {"Permanent"}

    # Events expire, so the status must not depend on them.
    world.kube.delete(f"events/{name_of(warning)}")
    assert at(world.machine(name), "status.reason") == failure["reason"]
    assert world.listed("failedMachines", "reason") == [failure["reason"]]

    world.edit_template(vm={"instanceProfile": "nodes"})
    world.cloud.post("resources", {"profile": {"name": "unmade"}})
    eventually("both to be ready", lambda: all(map(is_ready, world.kube.items("machines"))))
    assert world.names() == ["alone", name] and len(world.cloud.vms()) == 2


def test_a_profile_that_is_a_few_seconds_late_raises_no_warning(world):
    world.start()
    world.add_machine("a", {"instanceProfile": "late"})
    assert world.until("a", "reason", "InstanceProfileNotFound")["lastFailure"]["retry"] == "Retryable"
    world.cloud.post("resources", {"profile": {"name": "late"}})
    world.until("a", "reason", "NodeReady")
    assert not world.kube.items("events")


def test_status_writes_are_valid_keep_another_writers_conditions_and_stop(world):
    world.start()
    world.cloud.configure(latency="300ms")
    world.add_machine("busy")
    world.add_machine("failing", {"image": "not-an-image"})
    world.add_pool(1)
    written = {"machines/busy": [], "machinepools/pool": []}

    def add_condition(path):
        resource, kind = world.kube.get(path), f"Other{len(written[path])}"
        ours = {"type": kind, "status": "True", "reason": "A", "message": ""}
        ours["lastTransitionTime"] = "2030-01-01T00:00:00Z"
        status = {"conditions": [*(at(resource, "status.conditions") or []), ours]}
        version = {"resourceVersion": resource["metadata"]["resourceVersion"]}
        try:
            world.kube.patch(f"{path}/status", metadata=version, status=status)
            written[path].append(kind)
        except Refused as refusal:
            assert refusal.status == 409

    with (
        repeating(partial(add_condition, "machines/busy"), every=0.15),
        repeating(partial(add_condition, "machinepools/pool"), every=0.15),
    ):
        world.until("busy", "reason", "NodeReady")
        eventually("a ready pool", lambda: at(world.pool(), "status.readyReplicas") == 1)
    for path, kinds in written.items():
        assert kinds and all(condition(world.kube.get(path), kind) for kind in kinds)
    assert len(world.cloud.vms()) == world.cloud.calls("RunInstances") == 2

    def status_writes():
        """The audit log also has the writes that changed nothing."""
        return sum(permission_of(request)[0].endswith("/status") for request in world.requests())

    world.until("failing", "lastFailure.code", "INVALID_PARAMETER")
    eventually("both VMs to run", lambda: world.kube.kubectl("get", "machines").count("Running") == 2)
    # A write that met a conflict is repeated after 5 s.
    time.sleep(7)
    writes = status_writes()
    assert writes > 0
    # Each label causes a reconcile that has nothing to write.
    world.kube.kubectl("label", "machines,machinepools,secrets", "--all", "touched=yes")
    throughout("nothing is written", lambda: status_writes() == writes, 12)


def test_a_node_that_never_joins_shows_in_its_pool_and_does_not_block_a_rollout(world):
    world.kubelets.joins = lambda _vm: False
    world.start("--replace-after=1h")
    world.add_pool(2, maxUnavailable=1)
    eventually("two machines", lambda: len(world.names()) == 2)
    good, stuck = world.names()
    # The two may share a launch, and their VMs then get their names only later.
    kept_out = world.until(stuck, "reason", "WaitingForNode")["providerID"]
    world.kubelets.joins = lambda vm: provider_id(vm) != kept_out
    world.until(good, "reason", "NodeReady")
    world.edit_template(nodeStartupTimeoutSeconds=3)

    eventually("the timeout", lambda: at(world.pool(), "status.reason") == "NodeStartupTimeout")
    ready = condition(world.pool(), "MachinesReady")
    assert (ready["status"], ready["reason"]) == ("False", "NodeStartupTimeout")
    assert stuck in ready["message"] and good not in ready["message"]
    row = world.kube.table("machinepools")["pool"]
    shown = [row[column] for column in ("DESIRED", "READY", "AVAILABLE", "CODE", "REASON")]
    assert shown == ["2", "1", "True", "FAILED_DEPENDENCY", "NodeStartupTimeout"]

    history = world.kube.record("machinepools")
    world.edit_template(vm={"instanceType": "m5.xlarge"}, nodeStartupTimeoutSeconds=600)
    world.until_pool_is_ready(2)
    assert not {good, stuck} & set(world.names())
    assert [vm["instance_type"] for vm in world.cloud.live_vms()] == ["m5.xlarge"] * 2
    assert any(condition(pool, "RollingOut")["status"] == "True" for pool in history)
    assert all(condition(pool, "Available")["status"] == "True" for pool in history)
    assert "NodeStartupTimeout" in world.listed("recentFailures", "reason")
