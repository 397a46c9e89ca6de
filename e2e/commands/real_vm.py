"""Boots a guest and shows its console, for scripts/real-vm."""

import os
import shutil
import sys
from collections import defaultdict
from pathlib import Path

from e2e.commands.running import command_processes
from e2e.rig.kube import at, condition, name_of
from e2e.rig.real_vm.cluster import EXAMPLE, RealVmCluster
from e2e.rig.tools import ROOT, Json

GUIDE = """
The guest boots in about two minutes. If its Node does not join, the controller looks for the cause after
five. The cluster is in a network namespace, which another terminal reaches like this:

  alias kubectl='nsenter --net=/proc/{pid}/ns/net {kubectl} {flags}'
  kubectl get machines,nodes

The consoles and logs are in {logs}. Ctrl-C stops and removes everything.
"""


class Progress:
    """Prints what is new on the guests' consoles and in the Machines' statuses."""

    def __init__(self, cluster: RealVmCluster) -> None:
        self.cluster = cluster
        self.printed: dict[str, int] = defaultdict(int)
        self.summaries: dict[str, str] = {}

    def show(self) -> None:
        for vm in self.cluster.hypervisor.guests():
            console = self.cluster.hypervisor.console(vm)
            print(console[self.printed[vm] :], end="", flush=True)
            self.printed[vm] = len(console)
        for machine in self.cluster.kube.items("machines"):
            name, summary = name_of(machine), summary_of(machine)
            if summary != self.summaries.get(name):
                print(f"==== Machine {name}: {summary}", flush=True)
            self.summaries[name] = summary


def summary_of(machine: Json) -> str:
    if finding := at(machine, "status.finding"):
        return f"{finding['reason']}: {finding['message']}. {finding['remedy']}"
    return condition(machine, "Ready").get("message", "no status yet")


file = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / EXAMPLE
if len(sys.argv) > 2 or not file.is_file():
    sys.exit(f"usage: scripts/real-vm [FILE], where FILE is like {EXAMPLE}")

with command_processes() as processes:
    print("Starting the control plane. The first run also builds the guest's image.", flush=True)
    cluster = RealVmCluster(processes)
    cluster.apply(file.read_text())
    flags = " ".join(cluster.kube.flags())
    print(GUIDE.format(pid=os.getpid(), kubectl=shutil.which("kubectl"), flags=flags, logs=processes.folder))
    cluster.run_until("Ctrl-C", Progress(cluster).show, seconds=float("inf"))
