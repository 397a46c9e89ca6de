"""A real etcd and kube-apiserver, with RBAC and an audit log of what service accounts ask."""

import json
import secrets
from collections import Counter
from pathlib import Path

from e2e.rig.kube import API_VERSIONS, Kube, condition, resource_of
from e2e.rig.processes import Processes, reserve_port
from e2e.rig.tools import Json, need, run
from e2e.rig.waits import eventually
from e2e.rig.web import Client

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [
        {"level": "Metadata", "omitStages": ["RequestReceived"], "userGroups": ["system:serviceaccounts"]}
    ],
}
# With these flags, the controller manager leaves a Node Ready for an hour without a kubelet's heartbeat.
PATIENT_WITH_NODES = "--node-monitor-grace-period=1h", "--node-startup-grace-period=1h"


def need_kubernetes() -> None:
    need("need_kubernetes")


class ApiServer:
    """No pod starts on it, and nothing collects garbage until `start_controllers` is called."""

    def __init__(self, processes: Processes, *flags: str, host: str = "127.0.0.1", port: int = 0) -> None:
        need_kubernetes()
        self.processes = processes
        folder = processes.folder
        etcd, peer = (f"http://127.0.0.1:{reserve_port()}" for _ in range(2))
        processes.start(
            *("etcd", "etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync", "--log-level=warn"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster=default={peer}",
        )
        processes.wait_for_port("etcd", int(etcd.rsplit(":", 1)[1]))

        port = port or reserve_port()
        self.url = f"https://{host_and_port(host, port)}"
        self.authority = folder / "apiserver.crt"
        self.signing_key = folder / "accounts.key"
        self.audit_log = folder / "audit.jsonl"
        token = secrets.token_hex()
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        (folder / "audit.yaml").write_text(json.dumps(AUDIT_POLICY))
        run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self.signing_key)
        processes.start(
            *("kube-apiserver", "kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={folder}"),
            *(f"--bind-address={host}", f"--advertise-address={host}", f"--secure-port={port}"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--authorization-mode=RBAC", f"--token-auth-file={folder}/tokens.csv"),
            *(f"--service-account-issuer={self.url}", f"--service-account-key-file={self.signing_key}"),
            f"--service-account-signing-key-file={self.signing_key}",
            *(f"--audit-policy-file={folder}/audit.yaml", f"--audit-log-path={self.audit_log}"),
            *flags,
        )
        processes.wait_for_port("kube-apiserver", port, host)
        client = Client(self.url, str(self.authority), token)
        eventually("the API server to be ready", lambda: client.status("/readyz") == 200)
        self.kube = Kube(client, self.write_kubeconfig("admin", token, "default"), dict(API_VERSIONS))

    def write_kubeconfig(self, user: str, token: str, namespace: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.authority)}
        context = {"cluster": "local", "user": user, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "local", "context": context}],
        }
        path = self.processes.folder / f"{user}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def kubeconfig_of(self, namespace: str, account: str) -> Path:
        """A kubeconfig with the rights of that service account."""
        request = {"spec": {"expirationSeconds": 24 * 3600}}
        issued = self.kube.within(namespace).send("POST", f"serviceaccounts/{account}/token", request)
        return self.write_kubeconfig(account, issued["status"]["token"], namespace)

    def start_controllers(
        self, *flags: str, which: str = "garbagecollector,namespace,serviceaccount"
    ) -> None:
        """Runs kube-controller-manager. Define CRDs first, or it takes half a minute to notice them."""
        self.processes.start(
            *("kube-controller-manager", "kube-controller-manager", f"--kubeconfig={self.kube.kubeconfig}"),
            *(f"--controllers={which}", "--leader-elect=false", "--secure-port=0", *flags),
        )

    def start_scheduler(self) -> None:
        self.processes.start(
            *("kube-scheduler", "kube-scheduler", f"--kubeconfig={self.kube.kubeconfig}"),
            *("--leader-elect=false", "--secure-port=0"),
        )

    def define_stand_in(self, group: str, kind: str, version: str = "v1beta2", **metadata: Json) -> None:
        """Defines a kind that takes any fields. Its objects can be created with a status."""
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
        names = {"kind": kind, "plural": resource_of(kind)}
        spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}
        self.kube.create(
            "CustomResourceDefinition", f"{names['plural']}.{group}", metadata=metadata, spec=spec
        )

    def wait_for_crds(self) -> None:
        def are_established() -> bool:
            crds = self.kube.items("customresourcedefinitions")
            return all(condition(crd, "Established").get("status") == "True" for crd in crds)

        eventually("the CRDs to be established", are_established)

    def requests(self) -> list[Json]:
        """Every request for a resource that a service account has made."""
        *lines, _unfinished = self.audit_log.read_text().split("\n")
        return [request for request in map(json.loads, lines) if "objectRef" in request]


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def permission_of(request: Json) -> tuple[str, str]:
    """The resource and the verb that RBAC must grant for a request of the audit log."""
    target = request["objectRef"]
    return "/".join(filter(None, [target["resource"], target.get("subresource")])), request["verb"]


def count_writes(requests: list[Json]) -> Counter[str]:
    """How many of the audit log's requests were writes, by verb and resource."""
    asked = map(permission_of, requests)
    return Counter(f"{verb} {resource}" for resource, verb in asked if verb not in ("get", "list", "watch"))


def unused_permissions(roles: list[Json], requests: list[Json]) -> set[tuple[str, str]]:
    rules = [rule for role in roles for rule in role["rules"]]
    granted = {(resource, verb) for rule in rules for resource in rule["resources"] for verb in rule["verbs"]}
    return granted - set(map(permission_of, requests))


def rejected(requests: list[Json]) -> list[str]:
    """The requests that the API server found forbidden or invalid."""
    failed = [request for request in requests if request["responseStatus"]["code"] in (400, 403, 422)]
    return [f"{it['verb']} {it['requestURI']}: {it['responseStatus']}" for it in failed]
