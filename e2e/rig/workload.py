"""The Clusters of a management cluster, and their workers."""

import base64

from e2e.rig.cloud import GROUPS, IMAGE, JOIN_TOKEN, KEY, SUBNETS, VPC, ZONES, is_live, provider_id
from e2e.rig.cluster_api import VERSION, Management
from e2e.rig.kube import at, condition, is_ready
from e2e.rig.tools import Json
from e2e.rig.waits import eventually

EKS = "AWSManagedControlPlane"
ENDPOINT = {"host": "127.0.0.1", "port": 6443}
# The spec of an AWSMachine. The mock cloud has no Secrets Manager.
CAPAS_WORKER = {
    "ami": {"id": IMAGE},
    "instanceType": "m5.large",
    "sshKeyName": "",
    "cloudInit": {"insecureSkipSecretsManager": True},
}


class Workload:
    """A running Cluster in a namespace of the same name. Its Nodes are on the management cluster.

    `infrastructure` is the kind of CAPA's object that describes its network, and `spec` has more fields for
    that object. The mock cloud cannot build a network or an EKS cluster. So that object is paused, and is
    filled in here as CAPA would leave it. CAPA's webhooks, machines and bootstrap data are unaffected.
    """

    def __init__(
        self, management: Management, name: str, infrastructure: str | None = "AWSCluster", **spec: Json
    ) -> None:
        self.management = management
        self.cloud = management.cloud
        self.name = name
        self.infrastructure = infrastructure
        self.control_plane = f"{name}-control-plane"
        # The name in the tags of its VMs. CAPA's webhook makes it up for an EKS cluster.
        self.name_in_aws = f"{name}_{self.control_plane}" if infrastructure == EKS else name
        self.kube = kube = management.kube.add_namespace(name)
        self.add_secrets()

        references = {}
        if infrastructure == EKS:
            self.add_network(EKS, self.control_plane, {"version": VERSION, **spec})
            kube.create("AWSManagedCluster", name, spec={})
            references["controlPlaneRef"] = management.reference(EKS, self.control_plane)
            references["infrastructureRef"] = management.reference("AWSManagedCluster", name)
        else:
            status = {
                "initialization": {"controlPlaneInitialized": True},
                "externalManagedControlPlane": True,
            }
            endpoint = {"controlPlaneEndpoint": ENDPOINT}
            kube.create("StandInControlPlane", self.control_plane, spec=endpoint, status=status)
            references["controlPlaneRef"] = management.reference("StandInControlPlane", self.control_plane)
        if infrastructure == "AWSCluster":
            self.add_network("AWSCluster", name, spec)
            references["infrastructureRef"] = management.reference("AWSCluster", name)
        if infrastructure:
            self.report_network()
        services = {"services": {"cidrBlocks": ["10.96.0.0/12"]}}
        kube.create("Cluster", name, spec={"clusterNetwork": services, **references})

    def add_secrets(self) -> None:
        """The workers' AWS key, and the two Secrets that a control plane provider makes."""
        self.kube.create("Secret", "vmdriver-aws", stringData=KEY)
        metadata = {"labels": {"cluster.x-k8s.io/cluster-name": self.name}}
        kubeconfig = {"value": self.kube.kubectl("config", "view", "--flatten")}
        self.kube.create("Secret", f"{self.name}-kubeconfig", metadata=metadata, stringData=kubeconfig)
        # A worker's bootstrap data needs only the certificate, but the provider checks that there is a key.
        authority = {"tls.crt": self.management.server.authority.read_text(), "tls.key": "unused"}
        self.kube.create("Secret", f"{self.name}-ca", metadata=metadata, stringData=authority)

    def add_network(self, kind: str, name: str, spec: Json) -> None:
        vpc = {"id": VPC, **(at(spec, "network.vpc") or {})}
        subnets = [
            {"id": f"private-{zone}", "resourceID": subnet, "availabilityZone": zone, "isIpv6": "ipv6" in vpc}
            for subnet, zone in zip(SUBNETS, ZONES, strict=True)
        ]
        network = {**spec.get("network", {}), "vpc": vpc, "subnets": subnets}
        spec = {"region": "us-east-1", "controlPlaneEndpoint": ENDPOINT, **spec, "network": network}
        self.kube.create(kind, name, metadata={"annotations": {"cluster.x-k8s.io/paused": ""}}, spec=spec)

    @property
    def network_path(self) -> str:
        is_eks = self.infrastructure == EKS
        return f"awsmanagedcontrolplanes/{self.control_plane}" if is_eks else f"awsclusters/{self.name}"

    def report_network(self) -> None:
        """Writes the status that CAPA gives its object once the network is built."""
        node, other = ({"id": group, "name": group} for group in GROUPS)
        groups = {"node": node, "node-eks-additional" if self.infrastructure == EKS else "lb": other}
        network = {"securityGroups": groups, "apiServerElb": {"dnsName": "api.example.com"}}
        status = {"ready": True, "networkStatus": network}
        if self.infrastructure == EKS:
            since = {"lastTransitionTime": "2026-01-01T00:00:00Z"}
            conditions = [{"type": "EKSControlPlaneReady", "status": "True", **since}]
            status |= {"initialized": True, "version": VERSION, "conditions": conditions}
        self.kube.patch(f"{self.network_path}/status", status=status)

    def add_deployment(self, replicas: int, vm: Json = None, **fields: Json) -> None:
        """A MachineDeployment of ours and its templates, all named "md". A field that is None is left out."""
        vm = {"image": IMAGE, "instanceType": "m5.large", **(vm or {})}
        worker = {"credentialsSecretRef": {"name": "vmdriver-aws"}, "vm": vm, **fields}
        self.deploy("VmdriverMachineTemplate", "md", replicas, worker)

    def add_deployment_of_capas(self, replicas: int) -> None:
        """The same with an AWSMachineTemplate, all named "capa"."""
        self.deploy("AWSMachineTemplate", "capa", replicas, CAPAS_WORKER)

    def deploy(self, kind: str, name: str, replicas: int, worker: Json) -> None:
        reference = self.management.reference
        joiner = "Nodeadm" if self.infrastructure == EKS else "Kubeadm"
        # This puts a known secret in each machine's bootstrap data, which tests then look for in the logs.
        commands = {f"pre{joiner}Commands": [f"echo {JOIN_TOKEN}"]}
        self.kube.create(f"{joiner}ConfigTemplate", name, spec={"template": {"spec": commands}})
        self.kube.create(kind, name, spec={"template": {"spec": worker}})
        machine = {
            "clusterName": self.name,
            "version": VERSION,
            "bootstrap": {"configRef": reference(f"{joiner}ConfigTemplate", name)},
            "infrastructureRef": reference(kind, name),
        }
        spec = {"clusterName": self.name, "replicas": replicas, "selector": {"matchLabels": {}}}
        self.kube.create("MachineDeployment", name, spec=spec | {"template": {"spec": machine}})

    def apply_flavor(self, flavor: str) -> None:
        objects = self.management.generate("vmdriver", flavor, self.name)
        self.kube.kubectl("apply", "--filename=-", stdin=objects)

    def add_identity(self, source: str, name: str, **spec: Json) -> Json:
        """Makes a "Static" or "Role" identity of CAPA's, and returns a reference to it.

        Unless `spec` says otherwise, it selects this namespace by label.
        """
        kind = f"AWSCluster{source}Identity"
        allowed = {"selector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}}}
        if source == "Static":
            key = {"AccessKeyID": KEY["accessKeyID"], "SecretAccessKey": KEY["secretAccessKey"]}
            self.kube.within("capa-system").create("Secret", name, stringData=key)
            spec["secretRef"] = name
        self.kube.within("").create(kind, name, spec={"allowedNamespaces": allowed, **spec})
        return {"kind": kind, "name": name}

    def use_identity(self, identity: Json) -> None:
        self.kube.patch(self.network_path, spec={"identityRef": identity})

    def bootstrap_data(self, machine: Json) -> bytes:
        secret = self.kube.get(f"secrets/{at(machine, 'spec.bootstrap.dataSecretName')}")
        return base64.b64decode(secret["data"]["value"])

    def scale(self, replicas: int, deployment: str = "md") -> None:
        self.kube.patch(f"machinedeployments/{deployment}", spec={"replicas": replicas})

    def owns(self, vm: Json) -> bool:
        return f"kubernetes.io/cluster/{self.name_in_aws}" in vm["tags"]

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
