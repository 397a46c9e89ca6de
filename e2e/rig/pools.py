"""The controller of Machines and MachinePools, as deploy/ installs it, on a real API server."""

from e2e.rig.api_server import ApiServer
from e2e.rig.cloud import IMAGE, JOIN_TOKEN, KEY, SUBNETS, start_cloud
from e2e.rig.kube import Kube, at, condition
from e2e.rig.processes import Processes
from e2e.rig.stand_ins import HEALTHY, Kubelets, LocalPod
from e2e.rig.tools import Json
from e2e.rig.waits import eventually

HOME = "vmdriver-system"
# The name of the controller's Deployment, Lease and roles.
CONTROLLER = "vmdriver-controller"
CLUSTER = "demo"


def start_server_for_pools(processes: Processes) -> ApiServer:
    """An API server with deploy/ applied, and with Kubernetes' garbage collector."""
    server = ApiServer(
        processes, "--disable-admission-plugins=ServiceAccount", "--enable-bootstrap-token-auth"
    )
    apply_deploy(server)
    server.start_controllers()
    return server


def apply_deploy(server: ApiServer) -> None:
    server.kube.within(HOME).kubectl("apply", "--warnings-as-errors", "--kustomize", "deploy")
    server.wait_for_crds()


def add_controller_namespace(server: ApiServer, name: str) -> Kube:
    """A new namespace with the Secrets of `machine_spec`, where the controller has its rights."""
    home, kube = server.kube.within(HOME), server.kube.add_namespace(name)
    kube.create("Role", CONTROLLER, rules=home.get(f"roles/{CONTROLLER}")["rules"])
    binding = home.get(f"rolebindings/{CONTROLLER}")
    kube.create("RoleBinding", CONTROLLER, roleRef=binding["roleRef"], subjects=binding["subjects"])
    kube.create("Secret", "aws", stringData=KEY)
    kube.create("Secret", "bootstrap", stringData={"userData": JOIN_TOKEN})
    return kube


def machine_spec(vm: Json = None, **fields: Json) -> Json:
    """A Machine's spec that launches on the mock cloud, with these changes."""
    usual = {"image": IMAGE, "instanceType": "m5.large", "instanceProfile": "nodes", "subnet": SUBNETS[0]}
    secrets = {"credentialsSecretRef": {"name": "aws"}, "userDataSecretRef": {"name": "bootstrap"}}
    return {**secrets, "vm": usual | (vm or {}), **fields}


class World:
    """One namespace with its own controller, driver and mock cloud. Its one pool is named "pool"."""

    def __init__(self, processes: Processes, server: ApiServer, kube: Kube) -> None:
        self.processes = processes
        self.server = server
        self.kube = kube
        self.cloud = start_cloud(processes)
        self.pod = LocalPod(processes, server, HOME, CONTROLLER)
        self.kubelets = Kubelets(processes, kube, self.cloud)
        self.controller_flags: tuple[str, ...] = ()
        self.driver_flags: tuple[str, ...] = ()
        self.driver_variables = {"AWS_ENDPOINT_URL": self.cloud.url, "VMDRIVER_ALLOW_CLUSTER": CLUSTER}
        # The namespaces in which a test expects the API server to deny the controller something.
        self.denied_in: set[str] = set()
        self.earlier_requests = len(server.requests())

    def start(self, *controller_flags: str, driver_flags: tuple[str, ...] = ()) -> None:
        self.controller_flags, self.driver_flags = controller_flags, driver_flags
        self.start_again()

    def start_again(self) -> None:
        self.start_driver()
        self.start_controller()

    def start_driver(self) -> None:
        self.pod.start_driver(*self.driver_flags, **self.driver_variables)

    def start_controller(self, *flags: str, name: str = "controller", **variables: str) -> None:
        variables |= {"VMDRIVER_NAMESPACE": self.kube.namespace, "VMDRIVER_CLUSTER": CLUSTER}
        self.pod.start_controller(name, *self.controller_flags, *flags, **variables)

    def requests(self) -> list[Json]:
        """What this world's controllers have asked of the API server."""
        return self.server.requests()[self.earlier_requests :]

    def add_machine(self, name: str, vm: Json = None, **fields: Json) -> None:
        self.kube.create("Machine", name, spec=machine_spec(vm, **fields))

    def add_pool(self, replicas: int, template: Json = None, **fields: Json) -> None:
        spec = {"replicas": replicas, "template": {"spec": template or machine_spec()}, **fields}
        self.kube.create("MachinePool", "pool", spec=spec)

    def add_pod(self, name: str, node: str, **metadata: Json) -> None:
        # With no grace period, a pod that is evicted goes without a kubelet's help.
        containers = [{"name": "main", "image": "none"}]
        spec = {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": containers}
        self.kube.create("Pod", name, metadata=metadata, spec=spec)
        self.kube.patch(f"pods/{name}/status", status={"phase": "Running", "conditions": HEALTHY[:1]})

    def scale(self, replicas: int) -> None:
        self.kube.kubectl("scale", "machinepool", "pool", f"--replicas={replicas}")

    def edit_template(self, **spec: Json) -> None:
        self.kube.patch("machinepools/pool", spec={"template": {"spec": spec}})

    def machine(self, name: str) -> Json:
        return self.kube.get(f"machines/{name}")

    def names(self) -> list[str]:
        return self.kube.names("machines")

    def pool(self) -> Json:
        return self.kube.get("machinepools/pool")

    def listed(self, field: str, key: str) -> list[str]:
        """One key of each entry of a list in the pool's status."""
        return [entry[key] for entry in at(self.pool(), f"status.{field}") or []]

    def until(self, name: str, path: str, value: Json) -> Json:
        """Waits until the machine has that value in its status, and returns the status."""

        def check() -> Json:
            status = at(self.machine(name), "status")
            return status if at(status, path) == value else None

        return eventually(f"{name} to have {path} {value}", check)

    def until_gone(self, name: str) -> None:
        eventually(f"{name} to go", lambda: self.machine(name) is None)

    def until_pool_is_ready(self, count: int, seconds: float = 180) -> None:
        def check() -> bool:
            pool = self.pool()
            ready = condition(pool, "MachinesReady")
            return (
                ready.get("status") == "True"
                and ready.get("observedGeneration") == pool["metadata"]["generation"]
                and condition(pool, "RollingOut")["status"] == "False"
                and pool["status"]["readyReplicas"] == count
                and len(self.names()) == count
            )

        eventually(f"a pool of {count} ready machines", check, seconds)
