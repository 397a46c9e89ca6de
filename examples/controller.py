"""Keeps one VM for each ConfigMap that has the label example.com/vm."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime

import grpc

from client import Driver, DriverError, Json, connect

FINALIZER = "example.com/vm"
PROVIDER_ID, LAST_CREATE = "example.com/provider-id", "example.com/last-create"


def kubectl(*arguments: str, body: Json | None = None) -> Json:
    command = ["kubectl", *arguments, "--output=json"]
    return dict(json.loads(subprocess.check_output(command, input=json.dumps(body), text=True)))


def reconcile(driver: Driver, cluster: str, machine: Json) -> None:
    meta = machine["metadata"]
    finalizers, stored = (meta.setdefault("finalizers", []), meta.setdefault("annotations", {}))
    call = {"scope": {"cluster": cluster}, "name": meta["name"], "providerId": stored.get(PROVIDER_ID)}
    call |= {"startTime": datetime.now(UTC).isoformat(), "lastCreateTime": stored.get(LAST_CREATE)}

    if "deletionTimestamp" in meta:
        if FINALIZER in finalizers and not driver.call("DeleteVm", call).get("vms"):
            finalizers.remove(FINALIZER)
            kubectl("replace", "--filename=-", body=machine)
    elif PROVIDER_ID not in stored:
        # These are stored before the create is sent. The write fails if the object has changed.
        meta["finalizers"], stored[LAST_CREATE] = (sorted({*finalizers, FINALIZER}), call["startTime"])
        machine = kubectl("replace", "--filename=-", body=machine)
        request = json.loads(machine["data"]["request"]) | call | {"uid": meta["uid"]}
        machine["metadata"]["annotations"][PROVIDER_ID] = driver.call("CreateVm", request)["vm"]["providerId"]
        kubectl("replace", "--filename=-", body=machine)


driver, cluster = Driver(connect(sys.argv[1])), sys.argv[2]
while True:
    for machine in kubectl("get", "configmaps", f"--selector={FINALIZER}")["items"]:
        try:
            reconcile(driver, cluster, machine)
        except (DriverError, grpc.RpcError, subprocess.CalledProcessError, KeyError, ValueError) as error:
            print(machine["metadata"]["name"], repr(error), flush=True)
    time.sleep(1)
