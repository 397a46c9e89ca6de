"""Management clusters with the real Cluster API, its kubeadm bootstrap provider, CAPA and our provider."""

import base64
import functools
import json
from pathlib import Path

from e2e.rig.api_server import ApiServer, need_kubernetes
from e2e.rig.certificates import issue
from e2e.rig.cloud import MockCloud, start_cloud
from e2e.rig.kube import at, name_of, resource_of
from e2e.rig.network import private_network
from e2e.rig.processes import Processes, reserve_port
from e2e.rig.stand_ins import Kubelets, LocalPod
from e2e.rig.tools import Json, run, shell

HOME = "vmdriver-cluster-api-system"
# The name of the provider's Deployment and roles.
PROVIDER = "vmdriver-cluster-api"
# The namespace whose machines may use the driver's own AWS identity.
TRUSTED_NAMESPACE = "trusted"
# The mock's account has CAPA's image and EKS's for this version of Kubernetes.
VERSION = "v1.34.0"
# The instance profile that CAPA's templates and ours name.
NODES_PROFILE = "nodes.cluster-api-provider-aws.sigs.k8s.io"

# The programs that run beside our provider, each with the name that clusterctl gives its provider.
MANAGERS = {"core": "cluster-api", "kubeadm": "bootstrap-kubeadm", "capa": "infrastructure-aws"}

KINDS = {
    "cluster.x-k8s.io/v1beta2": ["Cluster", "Machine", "MachineDeployment", "MachineHealthCheck"],
    "bootstrap.cluster.x-k8s.io/v1beta2": ["KubeadmConfig", "KubeadmConfigTemplate", "NodeadmConfigTemplate"],
    "controlplane.cluster.x-k8s.io/v1beta2": [
        "AWSManagedControlPlane",
        "StandInControlPlane",
        "StandInControlPlaneTemplate",
    ],
    "infrastructure.cluster.x-k8s.io/v1beta2": [
        *("AWSCluster", "AWSClusterTemplate", "AWSManagedCluster", "AWSMachine", "AWSMachineTemplate"),
        *("AWSClusterControllerIdentity", "AWSClusterRoleIdentity", "AWSClusterStaticIdentity"),
    ],
    "admissionregistration.k8s.io/v1": ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"],
}


@functools.cache
def need_cluster_api() -> dict[str, Path]:
    """Installs all that a management cluster needs. Returns the paths of clusterctl and of the managers."""
    need_kubernetes()
    cluster_api, capa = Path(shell("cluster_api_folder")), Path(shell("capa_folder"))
    return {name: cluster_api / name for name in ("clusterctl", "core", "kubeadm")} | {"capa": capa / "capa"}


def release_of(manager: str) -> Path:
    """The folder of a manager's provider for clusterctl. Its name is the version."""
    (release,) = (need_cluster_api()[manager].parent / MANAGERS[manager]).iterdir()
    return release


class Management:
    """An API server after `clusterctl init`, with the managers running. `add_provider` adds ours.

    The managers' webhook servers listen on every interface, so make it in a private network.
    """

    # Only `start_management` sets this.
    kubelets: Kubelets

    def __init__(self, processes: Processes, cloud: MockCloud) -> None:
        self.processes = processes
        self.cloud = cloud
        self.server = ApiServer(processes)
        self.kube = self.server.kube
        self.kube.api_versions.update({resource_of(it): key for key, kinds in KINDS.items() for it in kinds})
        self.release = Path(run("scripts/clusterctl-files", processes.folder / "repository").strip())
        self.configure_clusterctl()
        self.define_stand_ins()
        self.install("--control-plane=-", "--infrastructure=aws")

        self.authority = issue(processes.folder, "tls", subject="IP:127.0.0.1").certificate.read_bytes()
        self.ports = {manager: reserve_port() for manager in MANAGERS}
        for manager in MANAGERS:
            self.point_webhooks_at(manager)
        self.server.wait_for_crds()
        self.start_managers(*MANAGERS)
        # CAPA makes this when it first manages a cluster's network, which it does not do here.
        self.kube.within("").create("AWSClusterControllerIdentity", "default", spec={"allowedNamespaces": {}})

    def configure_clusterctl(self) -> None:
        releases = [
            ("cluster-api", "Core", release_of("core")),
            ("kubeadm", "Bootstrap", release_of("kubeadm")),
            ("aws", "Infrastructure", release_of("capa")),
            ("vmdriver", "Infrastructure", self.release),
        ]
        providers = [
            {"name": name, "type": f"{role}Provider", "url": f"{release}/{role.lower()}-components.yaml"}
            for name, role, release in releases
        ]
        variables = {
            "CLUSTER_TOPOLOGY": "true",
            "VMDRIVER_OWN_IDENTITY_NAMESPACES": f"{TRUSTED_NAMESPACE},other",
            # No pod runs, so CAPA gets the mock's key from its environment instead.
            "AWS_B64ENCODED_CREDENTIALS": base64.b64encode(b"unused").decode(),
        }
        (self.processes.folder / "clusterctl.yaml").write_text(
            json.dumps({"providers": providers, **variables})
        )

    def define_stand_ins(self) -> None:
        # clusterctl takes cert-manager to be installed if it can create objects of these kinds.
        for kind in "Issuer", "Certificate":
            self.server.define_stand_in("cert-manager.io", kind, version="v1")
        # The real control plane provider would wait for real machines. The labels name the contract, and
        # tell `clusterctl move` to look at the kind.
        labels = {"cluster.x-k8s.io/v1beta2": "v1beta2", "clusterctl.cluster.x-k8s.io": ""}
        for kind in "StandInControlPlane", "StandInControlPlaneTemplate":
            self.server.define_stand_in("controlplane.cluster.x-k8s.io", kind, labels=labels)
        self.server.wait_for_crds()

    def install(self, *flags: str) -> None:
        self.clusterctl("init", *flags)
        # clusterctl has made and deleted this namespace to try cert-manager. No controller runs yet that
        # would finish the deletion, and the next `init` needs the name again.
        path = "namespaces/cert-manager-test"
        self.kube.send("PUT", f"{path}/finalize", self.kube.get(path) | {"spec": {"finalizers": []}})

    def installed(self, manager: str, resource: str) -> list[Json]:
        """The objects that clusterctl has made for a manager's provider."""
        selector = f"cluster.x-k8s.io/provider={MANAGERS[manager]}"
        return self.kube.within("").items(f"{resource}?labelSelector={selector}")

    def point_webhooks_at(self, manager: str) -> None:
        """The webhooks name a Service that no pod is behind. This sends them to the manager's process."""
        kube = self.kube.within("")

        def redirect(webhook: Json) -> Json:
            url = f"https://127.0.0.1:{self.ports[manager]}{at(webhook, 'clientConfig.service.path')}"
            client = {"service": None, "url": url, "caBundle": base64.b64encode(self.authority).decode()}
            return webhook | {"clientConfig": client}

        for resource in "mutatingwebhookconfigurations", "validatingwebhookconfigurations":
            for found in self.installed(manager, resource):
                kube.patch(f"{resource}/{name_of(found)}", webhooks=list(map(redirect, found["webhooks"])))
        for crd in self.installed(manager, "customresourcedefinitions"):
            if webhook := at(crd, "spec.conversion.webhook"):
                conversion = {"webhook": redirect(webhook)}
                kube.patch(f"customresourcedefinitions/{name_of(crd)}", spec={"conversion": conversion})

    def start_managers(self, *managers: str) -> None:
        """Runs them as processes, with their Deployments' arguments and an administrator's rights."""
        for manager in managers:
            (deployment,) = self.installed(manager, "deployments")
            (container,) = at(deployment, "spec.template.spec.containers")
            self.processes.start(
                manager,
                need_cluster_api()[manager],
                *container["args"],
                *(f"--kubeconfig={self.kube.kubeconfig}", "--leader-elect=false"),
                *(f"--webhook-port={self.ports[manager]}", f"--webhook-cert-dir={self.processes.folder}"),
                *("--health-addr=0", "--diagnostics-address=0"),
                **self.cloud.variables,
            )
        for manager in managers:
            self.processes.wait_for_port(manager, self.ports[manager])

    def add_provider(self, *flags: str) -> None:
        self.install("--infrastructure=vmdriver")
        # clusterctl would only log a warning, such as that the pod breaks its namespace's security level.
        deployment = json.dumps(self.kube.within(HOME).get(f"deployments/{PROVIDER}"))
        self.kube.within(HOME).kubectl(
            "replace", "--dry-run=server", "--warnings-as-errors", "--filename=-", stdin=deployment
        )
        self.server.wait_for_crds()
        self.server.start_controllers()
        self.pod = LocalPod(self.processes, self.server, HOME, PROVIDER)
        self.pod.start_driver("--dependency-grace=0s", **self.cloud.variables)
        self.pod.start_controller("provider", "--permanent-retry=5s", *flags)

    def clusterctl(self, *arguments: str, **variables: str) -> str:
        return run(
            need_cluster_api()["clusterctl"],
            *arguments,
            f"--config={self.processes.folder}/clusterctl.yaml",
            timeout=600,
            KUBECONFIG=str(self.kube.kubeconfig),
            XDG_CONFIG_HOME=str(self.processes.folder),
            CLUSTERCTL_DISABLE_VERSIONCHECK="true",
            **variables,
        )

    def generate(self, provider: str, flavor: str, cluster: str, **variables: str) -> str:
        """What clusterctl makes of one of a provider's templates, for a Cluster with one worker."""
        return self.clusterctl(
            *("generate", "cluster", cluster, f"--infrastructure={provider}", f"--flavor={flavor}"),
            *(f"--target-namespace={cluster}", f"--kubernetes-version={VERSION}", "--worker-machine-count=1"),
            **variables,
        )

    def reference(self, kind: str, name: str) -> Json:
        group = self.kube.api_versions[resource_of(kind)].split("/")[0]
        return {"apiGroup": group, "kind": kind, "name": name}


def start_management(processes: Processes) -> Management:
    """A management cluster with our provider, a mock cloud and kubelets, all in a private network."""
    need_cluster_api()
    processes.enter_context(private_network())
    management = Management(processes, start_cloud(processes))
    management.add_provider()
    management.cloud.post("resources", {"profile": {"name": NODES_PROFILE}})
    management.kubelets = Kubelets(processes, management.kube, management.cloud)
    return management
