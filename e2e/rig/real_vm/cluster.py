"""The controller, the driver and the mock cloud, with a real guest behind each of the cloud's VMs."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import yaml

from e2e.rig.api_server import need_kubernetes
from e2e.rig.pools import CONTROLLER, HOME, World
from e2e.rig.processes import Processes
from e2e.rig.real_vm.control_plane import ControlPlane
from e2e.rig.real_vm.hypervisor import Hypervisor
from e2e.rig.real_vm.metadata import EC2_METADATA_HOST, METADATA_HOST
from e2e.rig.real_vm.network import GuestNetwork
from e2e.rig.tools import shell
from e2e.rig.waits import eventually

T = TypeVar("T")

EXAMPLE = "deploy/examples/kubeadm-pool.yaml"
# What the example has in place of the hash of the cluster's CA.
NO_CA_HASH = "sha256:" + "0" * 64
# The only container image that a guest has. Its one program is /busybox.
BUSYBOX = "localhost/busybox:1"
# A boot takes two minutes of one CPU, and many times as long on a busy host.
STARTUP_TIMEOUT = 3600


class RealVmCluster:
    def __init__(self, processes: Processes) -> None:
        need_kubernetes()
        image = Path(shell("guest_image_folder"))
        self.network = GuestNetwork(processes)
        self.control_plane = ControlPlane(processes)
        self.kube = self.control_plane.server.kube.within(HOME)
        self.kube.within("kube-system").kubectl("apply", "--filename=deploy/examples/join-tokens.yaml")

        self.world = World(processes, self.control_plane.server, self.kube)
        # The Deployment's programs run as processes here. Its pods would land on a guest, which lacks their image.
        self.kube.delete(f"deployments/{CONTROLLER}")
        self.world.kubelets.joins = lambda _vm: False
        # The example names no credentials, so the driver needs an identity of its own.
        self.world.driver_variables |= self.world.cloud.variables
        self.world.start("--join-tokens")
        self.hypervisor = Hypervisor(processes, image, self.network, self.world.cloud)

    def apply(self, manifests: str) -> None:
        """Applies manifests like the example's, with this cluster's CA and this network's metadata address.

        Each pool gets one machine, with time enough for an emulated boot.
        """
        manifests = manifests.replace(NO_CA_HASH, self.control_plane.ca_hash)
        objects = list(filter(None, yaml.safe_load_all(EC2_METADATA_HOST.sub(METADATA_HOST, manifests))))
        for pool in (it for it in objects if it["kind"] == "MachinePool"):
            pool["spec"]["replicas"] = 1
            pool["spec"]["template"]["spec"]["nodeStartupTimeoutSeconds"] = STARTUP_TIMEOUT
        self.kube.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(objects))

    def run_until(self, what: str, check: Callable[[], T | None], seconds: float = STARTUP_TIMEOUT) -> T:
        """As `eventually`. Guests are started and ended only in here, so that the caller sees any failure."""

        def follow_and_check() -> T | None:
            self.hypervisor.follow_cloud()
            return check()

        return eventually(what, follow_and_check, seconds)
