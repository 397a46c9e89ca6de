"""Management clusters with Cluster API's real manager and our provider, and the Clusters in them."""

import base64
import functools
import json
from pathlib import Path

import yaml

from e2e.rig.api_server import ApiServer, need_kubernetes
from e2e.rig.certificates import issue
from e2e.rig.cloud import GROUPS, IMAGE, JOIN_TOKEN, KEY, SUBNETS, MockCloud, is_live, provider_id
from e2e.rig.kube import at, condition, is_ready, resource_of
from e2e.rig.processes import Processes, reserve_port
from e2e.rig.stand_ins import LocalPod
from e2e.rig.tools import Json, run, shell
from e2e.rig.waits import eventually

HOME = "vmdriver-cluster-api-system"
# The name of the provider's Deployment and roles.
PROVIDER = "vmdriver-cluster-api"
# The namespace whose machines may use the driver's own AWS identity.
TRUSTED_NAMESPACE = "trusted"

# CAPA's kinds that belong to no namespace.
IDENTITY_KINDS = [f"AWSCluster{source}Identity" for source in ("Controller", "Role", "Static")]

API_VERSIONS = {
    **{resource_of(kind): "infrastructure.cluster.x-k8s.io/v1beta2" for kind in IDENTITY_KINDS},
    "awsclusters": "infrastructure.cluster.x-k8s.io/v1beta2",
    "awsmanagedcontrolplanes": "controlplane.cluster.x-k8s.io/v1beta2",
    "standincontrolplanes": "controlplane.cluster.x-k8s.io/v1beta2",
    "kubeadmconfigs": "bootstrap.cluster.x-k8s.io/v1beta2",
    "clusters": "cluster.x-k8s.io/v1beta2",
    "machines": "cluster.x-k8s.io/v1beta2",
    "machinedeployments": "cluster.x-k8s.io/v1beta2",
    "machinehealthchecks": "cluster.x-k8s.io/v1beta2",
}


@functools.cache
def need_cluster_api() -> Path:
    """Installs all that a management cluster needs. Returns the folder of Cluster API's programs."""
    need_kubernetes()
    return Path(shell("cluster_api_folder"))


class Management:
    """An API server, Cluster API's manager with its webhooks, and the provider as clusterctl installs it."""

    def __init__(self, processes: Processes, cloud: MockCloud, *provider_flags: str) -> None:
        self.processes = processes
        self.cloud = cloud
        self.server = ApiServer(processes)
        self.server.kube.api_versions.update(API_VERSIONS)
        self.kube = self.server.kube
        self.define_kinds()
        self.install_provider()
        self.server.wait_for_crds()
        self.start_manager()
        self.server.start_controllers()
        self.pod = LocalPod(processes, self.server, HOME, PROVIDER)
        self.pod.start_driver("--dependency-grace=0s", **cloud.variables)
        self.pod.start_controller("provider", "--permanent-retry=5s", *provider_flags)

    def define_kinds(self) -> None:
        self.kube.kubectl("create", "--filename", need_cluster_api() / "crds")
        kubeadm = [f"kubeadmconfig{suffix}.bootstrap.cluster.x-k8s.io" for suffix in ("s", "templates")]
        self.kube.kubectl("label", "crd", *kubeadm, "cluster.x-k8s.io/v1beta2=v1beta2")
        # CAPA's kinds follow Cluster API's earlier contract.
        labels = {"cluster.x-k8s.io/v1beta1": "v1beta2"}
        for kind in "AWSCluster", "AWSManagedControlPlane", "StandInControlPlane":
            self.server.define_stand_in(self.reference(kind, "")["apiGroup"], kind, labels=labels)
        for kind in IDENTITY_KINDS:
            self.server.define_stand_in(self.reference(kind, "")["apiGroup"], kind, scope="Cluster")
        # `clusterctl init` would add this label, which tells `clusterctl move` what kinds to look at.
        self.kube.kubectl("label", "crd", "--all", "clusterctl.cluster.x-k8s.io=")

    def install_provider(self) -> None:
        self.release = Path(run("scripts/clusterctl-files", self.processes.folder / "repository").strip())
        url = f"{self.release}/infrastructure-components.yaml"
        config = {"providers": [{"name": "vmdriver", "type": "InfrastructureProvider", "url": url}]}
        (self.processes.folder / "clusterctl.yaml").write_text(json.dumps(config))
        components = self.clusterctl("generate", "provider", "--infrastructure=vmdriver")
        self.kube.within(HOME).kubectl("create", "--warnings-as-errors", "--filename=-", stdin=components)

    def start_manager(self) -> None:
        port, folder = reserve_port(), self.processes.folder
        authority = issue(folder, "tls", subject="IP:127.0.0.1").certificate.read_bytes()
        self.processes.start(
            *("manager", need_cluster_api() / "core", f"--kubeconfig={self.kube.kubeconfig}"),
            *(f"--webhook-port={port}", f"--webhook-cert-dir={folder}"),
            *("--health-addr=0", "--diagnostics-address=0", "--feature-gates=ClusterTopology=true"),
        )
        self.processes.wait_for_port("manager", port)
        configurations = list(yaml.safe_load_all((need_cluster_api() / "webhooks.yaml").read_text()))
        for webhook in (webhook for each in configurations for webhook in each["webhooks"]):
            url = f"https://127.0.0.1:{port}{webhook['clientConfig']['service']['path']}"
            webhook["clientConfig"] = {"url": url, "caBundle": base64.b64encode(authority).decode()}
        self.kube.kubectl("create", "--filename=-", stdin=yaml.dump_all(configurations))

    def clusterctl(self, *arguments: str) -> str:
        return run(
            need_cluster_api() / "clusterctl",
            *arguments,
            f"--config={self.processes.folder}/clusterctl.yaml",
            KUBECONFIG=str(self.kube.kubeconfig),
            XDG_CONFIG_HOME=str(self.processes.folder),
            CLUSTERCTL_DISABLE_VERSIONCHECK="true",
            VMDRIVER_OWN_IDENTITY_NAMESPACES=f"{TRUSTED_NAMESPACE},other",
        )

    def reference(self, kind: str, name: str) -> Json:
        group = self.kube.api_versions[resource_of(kind)].split("/")[0]
        return {"apiGroup": group, "kind": kind, "name": name}


class Workload:
    """A running Cluster in a namespace of the same name. Its Nodes are on the management cluster.

    `infrastructure` is the kind of object that describes its network, filled in as CAPA would.
    """

    def __init__(self, management: Management, name: str, infrastructure: str | None = "AWSCluster") -> None:
        self.management = management
        self.cloud = management.cloud
        self.name = name
        self.kube = kube = management.kube.add_namespace(name)
        kube.create("Secret", "vmdriver-aws", stringData=KEY)
        kube.create("Secret", "join", stringData={"value": JOIN_TOKEN})
        kubeconfig = {"value": kube.kubectl("config", "view", "--flatten")}
        labels = {"cluster.x-k8s.io/cluster-name": name}
        kube.create("Secret", f"{name}-kubeconfig", metadata={"labels": labels}, stringData=kubeconfig)

        spec = {
            "controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443},
            "region": "us-east-1",
            "eksClusterName": f"{name}_eks",
            "network": {"subnets": [{"id": f"n{n}", "resourceID": it} for n, it in enumerate(SUBNETS)]},
        }
        node, other = ({"id": group} for group in GROUPS)
        status = {
            "ready": True,
            "initialized": True,
            "externalManagedControlPlane": True,
            "networkStatus": {"securityGroups": {"node": node, "lb": other, "node-eks-additional": other}},
        }
        kinds = {"controlPlaneRef": "StandInControlPlane"}
        if infrastructure:
            kinds["infrastructureRef" if infrastructure == "AWSCluster" else "controlPlaneRef"] = (
                infrastructure
            )
        for kind in kinds.values():
            kube.create(kind, name, spec=spec, status=status)
        kube.create("Cluster", name, spec={key: management.reference(it, name) for key, it in kinds.items()})

    def add_deployment(self, replicas: int, vm: Json = None, **fields: Json) -> None:
        """A MachineDeployment and its template, both named "md". A field that is None is left out."""
        vm = {"image": IMAGE, "instanceType": "m5.large", **(vm or {})}
        worker = {"credentialsSecretRef": {"name": "vmdriver-aws"}, "vm": vm, **fields}
        self.kube.create("VmdriverMachineTemplate", "md", spec={"template": {"spec": worker}})
        template = {"spec": self.machine_spec("VmdriverMachineTemplate", "md")}
        spec = {"clusterName": self.name, "replicas": replicas, "selector": {"matchLabels": {}}}
        self.kube.create("MachineDeployment", "md", spec=spec | {"template": template})

    def add_identity(self, kind: str, name: str, **spec: Json) -> Json:
        """One of CAPA's identities, which selects this namespace by label. Returns a reference to it."""
        allowed = {"selector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}}}
        self.kube.within("").create(kind, name, spec={"allowedNamespaces": allowed, **spec})
        return {"kind": kind, "name": name}

    def machine_spec(self, kind: str, name: str) -> Json:
        infrastructure = self.management.reference(kind, name)
        bootstrap = {"dataSecretName": "join"}
        return {"clusterName": self.name, "bootstrap": bootstrap, "infrastructureRef": infrastructure}

    def scale(self, replicas: int) -> None:
        self.kube.patch("machinedeployments/md", spec={"replicas": replicas})

    def owns(self, vm: Json) -> bool:
        return bool(vm["tags"]["vmdriver.internal/cluster-api-namespace"] == self.name)

    def vms(self) -> list[Json]:
        """Every VM that was ever launched for this Cluster."""
        return list(filter(self.owns, self.cloud.vms()))

    def live_vms(self) -> list[Json]:
        return list(filter(is_live, self.vms()))

    def names(self) -> list[str]:
        return self.kube.names("machines")

    def failing(self, reason: str) -> list[Json]:
        """The Machines whose infrastructure is not ready for this reason."""
        machines = self.kube.items("machines")
        return [it for it in machines if condition(it, "InfrastructureReady").get("reason") == reason]

    def until_shown(self, path: str, kind: str, text: str) -> str:
        """Waits until that condition of the object is False with the text in its message, and returns it."""

        def check() -> str | None:
            found = condition(self.kube.get(path), kind)
            return found["message"] if found.get("status") == "False" and text in found["message"] else None

        return eventually(f"{text} in {kind} of {path}", check)

    def until_ready(self, count: int) -> None:
        """Waits for exactly that many Machines, all Ready. They must have exactly the live VMs."""

        def are_ready() -> bool:
            # Cluster API writes a Machine's conditions first, then its spec, and last its nodeRef.
            ready = [is_ready(it) and bool(at(it, "status.nodeRef")) for it in self.kube.items("machines")]
            return ready == [True] * count

        eventually(f"{count} Ready machines", are_ready, 300)
        claimed = [at(machine, "spec.providerID") for machine in self.kube.items("machines")]
        assert sorted(claimed) == sorted(map(provider_id, self.live_vms()))
