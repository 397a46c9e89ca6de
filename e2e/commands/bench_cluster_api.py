"""Scales a MachineDeployment up and down with our provider and then with CAPA, and compares the costs.

Each provider has its default limits, and is measured in a process that has done nothing else. Ours counts
together with its driver. Cluster API's manager sets the pace, so run this on an idle machine: both
providers poll while VMs change, and a slower run has more calls.

Both get their bootstrap data from kubeadm's provider, so no two launches are alike and none can be batched.
CAPA is spared its calls to Secrets Manager, which the mock cloud lacks, and its CPU time at start-up.
"""

import os
import time
from collections import Counter
from dataclasses import dataclass

from e2e.commands.running import Targets, command_processes
from e2e.rig.api_server import count_writes
from e2e.rig.cluster_api import start_management
from e2e.rig.kube import at
from e2e.rig.waits import eventually
from e2e.rig.workload import Workload

SIZE = int(os.environ.get("SIZE", "100"))
MAX_SHARE_OF_CAPAS = 0.5
MAX_CALLS_FOR_EACH = 4
PATIENCE = 900


@dataclass
class Cost:
    calls_up: Counter[str]
    calls_down: Counter[str]
    # These two are by program.
    cpu_seconds: dict[str, float]
    peak_mib: dict[str, float]
    seconds_up: float
    seconds_down: float

    @property
    def calls(self) -> int:
        return self.calls_up.total() + self.calls_down.total()


def scale(cluster: Workload, deployment: str, replicas: int) -> tuple[float, Counter[str]]:
    """Returns the seconds and the calls to AWS until there are exactly that many Machines, all Ready."""

    def is_done() -> bool:
        # Listing the Machines this often would take CPU from what is measured.
        status = at(cluster.kube.get(f"machinedeployments/{deployment}"), "status") or {}
        return bool(status.get("replicas") == status.get("readyReplicas") == replicas)

    began, earlier_calls = time.monotonic(), cluster.cloud.calls_by_action()
    cluster.scale(replicas, deployment)
    eventually(f"{replicas} machines of {deployment}", is_done, PATIENCE)
    seconds = time.monotonic() - began
    cluster.until_ready(replicas)
    return seconds, cluster.cloud.calls_by_action() - earlier_calls


def measure(cluster: Workload, deployment: str, *programs: str) -> Cost:
    processes = cluster.management.processes
    eventually("the MachineSet", lambda: cluster.kube.kubectl("get", "machinesets", "--output=name"))
    earlier_cpu = {name: processes.cpu_seconds(name) for name in programs}
    seconds_up, calls_up = scale(cluster, deployment, SIZE)
    seconds_down, calls_down = scale(cluster, deployment, 0)
    assert [vm["state"] for vm in cluster.vms()] == ["terminated"] * SIZE
    return Cost(
        calls_up=calls_up,
        calls_down=calls_down,
        cpu_seconds={name: processes.cpu_seconds(name) - earlier_cpu[name] for name in programs},
        peak_mib={name: processes.memory_mib(name, "VmHWM") for name in programs},
        seconds_up=seconds_up,
        seconds_down=seconds_down,
    )


def share(ours: dict[str, float], capas: dict[str, float]) -> float:
    return sum(ours.values()) / sum(capas.values())


def show(name: str, cost: Cost) -> None:
    print(f"{name}: {cost.calls} calls to AWS")
    for program, seconds in cost.cpu_seconds.items():
        print(f"  {program}: {seconds:.2f}s of CPU, {cost.peak_mib[program]:.0f} MiB at most")
    print(f"  up in {cost.seconds_up:.1f}s, with {dict(cost.calls_up.most_common())}")
    print(f"  down in {cost.seconds_down:.1f}s, with {dict(cost.calls_down.most_common())}", flush=True)


with command_processes() as processes:
    management = start_management(processes)
    # Both providers keep to EC2's default rate limits, and the mock holds them to it.
    management.cloud.configure(rate_limit_speed=1)
    our_cluster, capas_cluster = Workload(management, "ours"), Workload(management, "capas")
    our_cluster.add_deployment(0)
    capas_cluster.add_deployment_of_capas(0)
    print(f"{SIZE} Machines, up and down")
    ours = measure(our_cluster, "md", "provider", "driver")
    show("vmdriver", ours)
    writes = count_writes(management.server.requests())
    print(f"  API writes: {dict(writes.most_common())}", flush=True)

    # CAPA has run until now for its webhooks, and has seen our Machines.
    processes.kill("provider", "driver", "capa")
    management.start_managers("capa")
    processes.wait_for_log("capa", 'Starting workers" controller="awsmachine"')
    capas = measure(capas_cluster, "capa", "capa")
    show("CAPA", capas)

targets = Targets()
targets.check("our calls for each Machine", ours.calls / SIZE, MAX_CALLS_FOR_EACH)
targets.check("calls, relative to CAPA", ours.calls / capas.calls, MAX_SHARE_OF_CAPAS)
targets.check("CPU, relative to CAPA", share(ours.cpu_seconds, capas.cpu_seconds), MAX_SHARE_OF_CAPAS)
targets.check("memory, relative to CAPA", share(ours.peak_mib, capas.peak_mib), MAX_SHARE_OF_CAPAS)
targets.check("time up, relative to CAPA", ours.seconds_up / capas.seconds_up, 1)
targets.check("time down, relative to CAPA", ours.seconds_down / capas.seconds_down, 1)
targets.exit()
