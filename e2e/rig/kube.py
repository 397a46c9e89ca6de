"""A small Kubernetes client, and helpers for reading the objects that it returns."""

import json
import threading
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

from e2e.rig.tools import Json, run
from e2e.rig.web import Client, Refused

# By resource. Those that are not listed are in the core group.
API_VERSIONS = {
    "machines": "vmdriver.internal/v1alpha1",
    "machinepools": "vmdriver.internal/v1alpha1",
    "vmdrivermachines": "infrastructure.cluster.x-k8s.io/v1alpha1",
    "vmdrivermachinetemplates": "infrastructure.cluster.x-k8s.io/v1alpha1",
    "customresourcedefinitions": "apiextensions.k8s.io/v1",
    "daemonsets": "apps/v1",
    "deployments": "apps/v1",
    "endpointslices": "discovery.k8s.io/v1",
    "leases": "coordination.k8s.io/v1",
    "poddisruptionbudgets": "policy/v1",
    "clusterroles": "rbac.authorization.k8s.io/v1",
    "roles": "rbac.authorization.k8s.io/v1",
    "rolebindings": "rbac.authorization.k8s.io/v1",
}
CLUSTER_WIDE = {"clusterroles", "customresourcedefinitions", "namespaces", "nodes"}


@dataclass(frozen=True)
class Kube:
    """An administrator's client for one namespace, or for all if that is "".

    A path starts at the resource: "machines", "machines/a", "machines/a/status".
    """

    client: Client
    kubeconfig: Path
    api_versions: dict[str, str]
    namespace: str = "default"

    def within(self, namespace: str) -> "Kube":
        return replace(self, namespace=namespace)

    def add_namespace(self, name: str, **metadata: Json) -> "Kube":
        self.create("Namespace", name, metadata=metadata)
        return self.within(name)

    def full_path(self, path: str) -> str:
        resource = path.split("?")[0].split("/")[0]
        api = f"apis/{self.api_versions[resource]}" if resource in self.api_versions else "api/v1"
        is_namespaced = self.namespace and resource not in CLUSTER_WIDE
        return f"/{api}/namespaces/{self.namespace}/{path}" if is_namespaced else f"/{api}/{path}"

    def send(self, method: str, path: str, body: Json = None) -> Json:
        return self.client.send(method, self.full_path(path), body)

    def get(self, path: str) -> Json:
        """The object, or None if there is none."""
        try:
            return self.send("GET", path)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return None

    def items(self, resource: str) -> list[Json]:
        return list(self.send("GET", resource)["items"])

    def names(self, resource: str) -> list[str]:
        return [name_of(item) for item in self.items(resource)]

    def create(self, kind: str, name: str, **fields: Json) -> Json:
        resource = resource_of(kind)
        body = {"apiVersion": self.api_versions.get(resource, "v1"), "kind": kind, **fields}
        body["metadata"] = {"name": name, **fields.get("metadata", {})}
        return self.send("POST", f"{resource}?fieldValidation=Strict", body)

    def patch(self, path: str, **fields: Json) -> Json:
        return self.send("PATCH", path, fields)

    def delete(self, path: str) -> None:
        self.send("DELETE", path)

    def events(self, name: str, event_type: str) -> list[Json]:
        return self.items(f"events?fieldSelector=involvedObject.name={name},type={event_type}")

    def record(self, resource: str) -> list[Json]:
        """Returns a list that grows by every later version of every object of the resource."""
        since = self.get(resource)["metadata"]["resourceVersion"]
        url = self.client.url + self.full_path(f"{resource}?watch=1&resourceVersion={since}")
        request = urllib.request.Request(url, headers=self.client.headers)
        versions: list[Json] = []

        def watch() -> None:
            # The stream breaks when the API server is killed, after the test.
            with suppress(OSError, HTTPException), self.client.opener.open(request) as stream:
                versions.extend(json.loads(line)["object"] for line in stream)

        threading.Thread(target=watch, daemon=True).start()
        return versions

    def flags(self) -> list[str]:
        """The flags that point kubectl, helm or clusterctl at this namespace."""
        return [f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}"]

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        cache = f"--cache-dir={self.kubeconfig.parent}/cache"
        return run("kubectl", *self.flags(), cache, *arguments, stdin=stdin)

    def table(self, resource: str) -> dict[str, dict[str, str]]:
        """What `kubectl get` prints, by name and column."""
        header, *lines = self.kubectl("get", resource).splitlines()
        columns = header.split()
        starts = [f" {header} ".index(f" {column} ") for column in columns]
        spans = list(zip(columns, starts, [*starts[1:], None], strict=True))
        rows = [{column: line[start:end].strip() for column, start, end in spans} for line in lines]
        return {row["NAME"]: row for row in rows}


def resource_of(kind: str) -> str:
    name = kind.lower()
    return f"{name[:-1]}ies" if name.endswith("y") else f"{name}s"


def at(value: Json, path: str) -> Json:
    """The value at a path such as "status.lastFailure.code", or None."""
    for key in path.split("."):
        value = value.get(key) if value else None
    return value


def name_of(resource: Json) -> str:
    return str(resource["metadata"]["name"])


def condition(resource: Json, kind: str) -> dict[str, str]:
    conditions = at(resource, "status.conditions") or []
    return next((found for found in conditions if found["type"] == kind), {})


def is_ready(resource: Json) -> bool:
    return condition(resource, "Ready").get("status") == "True"
