"""Calls the controller as cluster-autoscaler would, with grpcurl and mutual TLS."""

import json
import shutil
import subprocess
from pathlib import Path

from e2e.rig.certificates import issue
from e2e.rig.tools import Json, attempt, need

SERVICE = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"


class Authority:
    """A certificate authority, with a certificate for a server at `ip` and one for a client."""

    def __init__(self, folder: Path, name: str, ip: str = "127.0.0.1") -> None:
        self.root = issue(folder, name)
        self.server = issue(folder, f"{name}-server", self.root, f"IP:{ip}")
        self.client = issue(folder, f"{name}-client", self.root)
        # grpcurl's flags.
        self.trust = f"-cacert={self.root.certificate}"
        self.identity = f"-cert={self.client.certificate}", f"-key={self.client.key}"

    def install(self, folder: Path) -> list[str]:
        """Writes the server's files, and returns the controller's flags that name them."""
        files = {"cert": self.server.certificate, "key": self.server.key, "client-ca": self.root.certificate}
        return [f"--autoscaler-tls-{name}={shutil.copy(path, folder / name)}" for name, path in files.items()]

    def secret_data(self) -> dict[str, str]:
        """The server's files, as the chart wants them."""
        files = {
            "tls.crt": self.server.certificate,
            "tls.key": self.server.key,
            "ca.crt": self.root.certificate,
        }
        return {key: file.read_text() for key, file in files.items()}


def need_grpcurl() -> None:
    need("need grpcurl grpcurl")


def attempt_call(address: str, method: str, request: Json, *flags: str) -> subprocess.CompletedProcess[str]:
    need_grpcurl()
    contract = "-import-path=controller/proto", "-proto=externalgrpc.proto"
    command = "grpcurl", *contract, *flags, "-max-time=30", "-d=@", address, f"{SERVICE}/{method}"
    return attempt(*command, stdin=json.dumps(request))


def call_autoscaler(address: str, method: str, request: Json, authority: Authority) -> Json:
    done = attempt_call(address, method, request, authority.trust, *authority.identity)
    assert done.returncode == 0, f"{method}: {done.stderr}"
    return json.loads(done.stdout)
