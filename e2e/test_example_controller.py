"""The small controller of docs/controller-authors.md, on a real API server."""

import base64
import json
import random
import shutil
import sys
import time
from collections import Counter

import yaml

from e2e.rig.api_server import ApiServer
from e2e.rig.cloud import provider_id, start_driver
from e2e.rig.kube import at, name_of
from e2e.rig.tools import ROOT, need, read
from e2e.rig.waits import eventually

SEED, ROUNDS = 23, 12
CHOICES = yaml.safe_load(read("examples/choices.yaml"))["choices"]


def test_the_manual_shows_the_example_as_it_is():
    assert f"```python\n{read('examples/controller.py')}```" in read("docs/controller-authors.md")


def test_no_vm_is_doubled_or_left_when_it_is_killed_with_its_driver_and_its_disk(processes, cloud):
    need("need_python grpcio grpcio-reflection")
    kube, chance = ApiServer(processes).kube.within("default"), random.Random(SEED)
    journal, kept = processes.folder / "journal", []
    cloud.configure(hide_time="11s", end_time="0s")

    def start():
        flags = "--visibility-window=15s", "--no-rate-limit"
        driver = start_driver(processes, *flags, **cloud.variables, VMDRIVER_STATE_DIR=str(journal))
        command = sys.executable, "-B", ROOT / "examples/controller.py", driver, "demo"
        processes.start("controller", *command, KUBECONFIG=str(kube.kubeconfig))

    def data(version):
        user_data = base64.b64encode(f"join with token {version}".encode()).decode()
        return {"request": json.dumps({"spec": {"userData": user_data}, "choices": CHOICES})}

    def launches():
        return Counter(vm["tags"]["Name"] for vm in cloud.vms())

    def stored_ids():
        machines = kube.items("configmaps?labelSelector=example.com/vm")
        return {
            name_of(it): (at(it, "metadata.annotations") or {}).get("example.com/provider-id")
            for it in machines
        }

    for number in range(ROUNDS):
        name = f"worker-{number:02}"
        kube.create("ConfigMap", name, metadata={"labels": {"example.com/vm": ""}}, data=data(number))
        kept.append(name)
        # A kill at a random moment seldom falls between a launch and its reply, so half of them do.
        loses_reply = number % 2 == 0
        if loses_reply:
            cloud.inject("RunInstances", {"delay": "1h"}, after_acting=True, times=None, containing=name)
        start()
        if loses_reply:
            eventually(f"the launch of {name}", lambda name=name: launches()[name])
        time.sleep(chance.uniform(0, 0.5 if loses_reply else 3))
        processes.kill("controller", "driver")
        shutil.rmtree(journal)
        cloud.send("DELETE", "faults")

        if number % 4 == 0:
            kube.delete(f"configmaps/{kept.pop()}")
        for each in kept:
            kube.patch(f"configmaps/{each}", data=data(number + 1))

    start()
    eventually(
        "each ConfigMap to have a VM or be gone",
        lambda: list(ids := stored_ids()) == kept and all(ids.values()),
    )
    assert max(launches().values()) == 1
    assert {vm["tags"]["Name"]: provider_id(vm) for vm in cloud.live_vms()} == stored_ids()

    kube.delete("configmaps?labelSelector=example.com/vm")
    eventually("the finalizers to go", lambda: not stored_ids())
    assert cloud.live_vms() == []
