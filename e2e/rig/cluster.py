"""A real Kubernetes with a kubelet, containerd and DNS, in namespaces of its own. It needs root.

It reaches no network, and leaves the host's kernel settings and cgroups as they are. There is no
kube-proxy, so only headless Services work, and the API server listens on its own Service's address.
"""

import os
from pathlib import Path

from e2e.rig.api_server import PATIENT_WITH_NODES, ApiServer, need_kubernetes
from e2e.rig.kube import is_ready
from e2e.rig.network import add_bridge, private_network
from e2e.rig.processes import Processes
from e2e.rig.tools import ROOT, need, run, shell
from e2e.rig.waits import eventually


class Cluster:
    """Its pods get addresses of one IP family only, 4 or 6. The first node is "n1"."""

    def __init__(self, processes: Processes, family: int, images: list[Path]) -> None:
        need_kubernetes()
        need("need coredns coredns")
        self.runtime = shell("debian_tree containerd containerd runc containernetworking-plugins libseccomp2")
        self.processes = processes
        self.family = family
        if family == 4:
            self.prefix, self.bits, service_bits, self.everywhere = "10.88.0.", 24, 29, "0.0.0.0/0"
        else:
            self.prefix, self.bits, service_bits, self.everywhere = "fd00:88::", 64, 125, "::/0"
        self.gateway = f"{self.prefix}1"

        processes.enter_context(private_network())
        self.make_bridge()
        services = f"--service-cluster-ip-range={self.prefix}0/{service_bits}"
        kubelets = "--kubelet-preferred-address-types=InternalIP"
        self.server = ApiServer(processes, services, kubelets, host=self.gateway, port=443)
        self.kube = self.server.kube
        self.start_control_plane()
        self.add_node(1, images)

    def make_bridge(self) -> None:
        if self.family == 6:
            # Makes a new address usable at once. Nothing else in this network could have it.
            Path("/proc/sys/net/ipv6/conf/default/accept_dad").write_text("0")
        add_bridge(f"{self.gateway}/{self.bits}", self.everywhere)

    def start_control_plane(self) -> None:
        server, kubeconfig = self.server, self.kube.kubeconfig
        key = f"--service-account-private-key-file={server.signing_key}"
        # A Node that a test registers has no kubelet.
        server.start_controllers(*PATIENT_WITH_NODES, key, f"--root-ca-file={server.authority}", which="*")
        server.start_scheduler()
        corefile = self.processes.folder / "Corefile"
        corefile.write_text(
            f". {{\n kubernetes cluster.local {{\n kubeconfig {kubeconfig} local\n ttl 1\n }}\n}}\n"
        )
        self.processes.start("coredns", "coredns", "-conf", corefile)

    def add_node(self, number: int, images: list[Path], *kubelet_flags: str) -> None:
        """Starts the node "nNUMBER" with these image archives loaded, and waits until it is Ready."""
        name = f"n{number}"
        self.processes.start(
            *(
                name,
                "unshare",
                "--mount",
                "--uts",
                "--ipc",
                "--pid",
                "--fork",
                "--mount-proc",
                "--kill-child",
            ),
            *("bash", f"{ROOT}/e2e/rig/node.sh", str(number), f"{self.processes.folder}/{name}"),
            *kubelet_flags,
            PATH=f"{self.runtime}/usr/bin:{os.environ['PATH']}",
            RUNTIME=self.runtime,
            KUBECONFIG=str(self.kube.kubeconfig),
            IMAGES="".join(f"{image.absolute()}\n" for image in images),
            PREFIX=self.prefix,
            BITS=str(self.bits),
            EVERYWHERE=self.everywhere,
        )
        self.processes.wait_for_log(name, "Started kubelet")
        eventually(f"{name} to be Ready", lambda: is_ready(self.kube.get(f"nodes/{name}")))

    def ctr(self, node: str, *arguments: str) -> str:
        """Runs containerd's command line on that node."""
        socket = self.processes.folder / node / "containerd.sock"
        return run(f"{self.runtime}/usr/bin/ctr", "--address", socket, "--namespace=k8s.io", *arguments)
