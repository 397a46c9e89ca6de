"""What a kubelet would do, for an API server that has none: run a Deployment's pod, and register Nodes."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from e2e.rig.api_server import ApiServer
from e2e.rig.cloud import MockCloud, provider_id
from e2e.rig.kube import Kube, at
from e2e.rig.processes import Processes
from e2e.rig.tools import Json, program
from e2e.rig.waits import repeating
from e2e.rig.web import Client

# Cluster API counts a Node as healthy only if it has all of these conditions.
HEALTHY = [
    {"type": "Ready", "status": "True"},
    *({"type": f"{resource}Pressure", "status": "False"} for resource in ("Memory", "Disk", "PID")),
]


class LocalPod:
    """Runs the controller and the driver of a Deployment as processes, under its service account."""

    def __init__(self, processes: Processes, server: ApiServer, namespace: str, deployment: str) -> None:
        self.processes = processes
        self.spec = at(server.kube.within(namespace).get(f"deployments/{deployment}"), "spec.template.spec")
        self.kubeconfig = server.kubeconfig_of(namespace, self.spec["serviceAccountName"])

    def start_container(self, name: str, container: Json, *flags: str, **variables: str) -> None:
        """Runs the container's own command, with its volumes in our folder and its port on loopback."""
        command, *words = container["command"] + container["args"]
        words = [re.sub("/(run|var/lib)/vmdriver", str(self.processes.folder), word) for word in words]
        words = [re.sub(r"\[::\]:\d+", "127.0.0.1:0", word) for word in words]
        self.processes.start(name, program(command), *words, *flags, **variables)

    def start_driver(self, *flags: str, **variables: str) -> None:
        self.start_container("driver", self.spec["initContainers"][0], *flags, **variables)
        self.processes.address("driver", "vmdriver")

    def start_controller(self, name: str, *flags: str, **variables: str) -> None:
        variables |= {"KUBECONFIG": str(self.kubeconfig), "VMDRIVER_IDENTITY": name}
        self.start_container(name, self.spec["containers"][0], *flags, **variables)

    def metrics_server(self, name: str) -> Client:
        return Client(self.processes.address(name, "metrics"))


class Kubelets:
    """Registers a Ready Node, once, for each running VM. The Node is named after the VM's id."""

    def __init__(self, processes: Processes, kube: Kube, cloud: MockCloud, **node_spec: Json) -> None:
        self.kube = kube
        self.cloud = cloud
        self.node_spec = node_spec
        # Whether a VM's Node joins. A test replaces this to keep some out.
        self.joins: Callable[[Json], bool] = lambda _vm: True
        self.joined: set[str] = set()
        self.threads = processes.enter_context(ThreadPoolExecutor(8))
        processes.enter_context(repeating(self.register_new_vms))

    def register_new_vms(self) -> None:
        new = [vm for vm in self.cloud.vms() if vm["state"] == "running" and vm["id"] not in self.joined]
        list(self.threads.map(self.register, filter(self.joins, new)))

    def register(self, vm: Json) -> None:
        spec = {"providerID": provider_id(vm), **self.node_spec}
        self.kube.create("Node", vm["id"], spec=spec, status={"conditions": HEALTHY})
        self.joined.add(vm["id"])
