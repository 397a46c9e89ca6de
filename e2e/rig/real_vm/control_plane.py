"""A control plane that `kubeadm join` accepts: the rig's API server, with kubeadm's certificates and objects."""

import json
from pathlib import Path

from e2e.rig.api_server import PATIENT_WITH_NODES, ApiServer
from e2e.rig.pools import apply_deploy
from e2e.rig.processes import Processes
from e2e.rig.real_vm.network import API_HOST, GATEWAY
from e2e.rig.tools import run

PORT = 6443
KUBEADM_API = "kubeadm.k8s.io/v1beta4"


class ControlPlane:
    """It has deploy/ applied. `ca_hash` is what a VM that joins must know the cluster's CA by."""

    def __init__(self, processes: Processes) -> None:
        self.folder = processes.folder / "kubeadm"
        self.folder.mkdir()
        pki = self.folder / "pki"
        # Only here may kubeadm know of `pki`: it would tell the nodes to look for the CA in there too.
        self.run_phase("certs", "all", certificatesDir=str(pki))
        self.run_phase(
            "kubeconfig", "super-admin", f"--kubeconfig-dir={self.folder}", certificatesDir=str(pki)
        )
        admin = f"--kubeconfig={self.folder}/super-admin.conf"

        self.server = start_api_server(processes, pki)
        apply_deploy(self.server)
        self.server.start_controllers(
            *(f"--cluster-signing-cert-file={pki}/ca.crt", f"--cluster-signing-key-file={pki}/ca.key"),
            # On a busy host, an emulated kubelet can be late with its heartbeat.
            *PATIENT_WITH_NODES,
            f"--root-ca-file={pki}/ca.crt",
            # The signer vouches for the cluster to the holder of each join token.
            which="*,bootstrapsigner",
        )
        self.server.start_scheduler()
        # Lets the API server ask a kubelet for a pod's log.
        self.server.kube.kubectl(
            *("create", "clusterrolebinding", "kubelet-client", "--clusterrole=system:kubelet-api-admin"),
            "--user=kube-apiserver-kubelet-client",
        )
        self.run_phase("upload-config", "all", admin)
        self.run_phase("bootstrap-token", admin)
        # The command that the kubeadm example tells its reader to run.
        join = run("kubeadm", "token", "create", "--print-join-command", "--ttl", "1s", admin)
        self.ca_hash = join.split()[-1]

    def run_phase(self, *words: str, **cluster_settings: str) -> None:
        """Runs a phase of `kubeadm init`."""
        init = {
            "apiVersion": KUBEADM_API,
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": GATEWAY, "bindPort": PORT},
            "nodeRegistration": {"name": "control", "criSocket": "unix:///run/containerd/containerd.sock"},
        }
        cluster = {
            "apiVersion": KUBEADM_API,
            "kind": "ClusterConfiguration",
            # Without a version, kubeadm asks the internet for one.
            "kubernetesVersion": run("kubeadm", "version", "--output=short").strip().split("-")[0],
            "encryptionAlgorithm": "ECDSA-P256",
            "apiServer": {"certSANs": [API_HOST]},
            **cluster_settings,
        }
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            # Otherwise the nodes would be given the path that suits this host's resolver.
            "resolvConf": "/etc/resolv.conf",
        }
        config = self.folder / "config.yaml"
        config.write_text("\n---\n".join(map(json.dumps, [init, cluster, kubelet])))
        run("kubeadm", "init", "phase", *words, f"--config={config}")


def start_api_server(processes: Processes, pki: Path) -> ApiServer:
    # The API server makes a certificate of its own only if it finds none under these names.
    chain = (pki / "apiserver.crt").read_text() + (pki / "ca.crt").read_text()
    (processes.folder / "apiserver.crt").write_text(chain)
    (processes.folder / "apiserver.key").symlink_to(pki / "apiserver.key")
    return ApiServer(
        processes,
        *(f"--client-ca-file={pki}/ca.crt", "--enable-bootstrap-token-auth"),
        *("--authorization-mode=Node", "--enable-admission-plugins=NodeRestriction"),
        # For `kubectl logs` and `kubectl exec`.
        f"--kubelet-client-certificate={pki}/apiserver-kubelet-client.crt",
        f"--kubelet-client-key={pki}/apiserver-kubelet-client.key",
        "--kubelet-preferred-address-types=InternalIP",
        host=GATEWAY,
        port=PORT,
    )
