"""The mock cloud, the driver, and what the mock's account contains."""

from collections import Counter

from e2e.rig.processes import Processes
from e2e.rig.tools import Json, program
from e2e.rig.web import Client

IMAGE = "ami-0123456789abcdef0"
VPC = "vpc-0123456789abcdef0"
SUBNETS = [f"subnet-0123456789abcdef{n}" for n in (0, 1, 4)]
# The zones of those subnets.
ZONES = [f"us-east-1{letter}" for letter in "abc"]
GROUPS = [f"sg-0123456789abcdef{n}" for n in (0, 1)]
ROLE = "arn:aws:iam::123456789012:role/vmdriver"
# The mock's access key, as the data of a credentials Secret.
KEY = {"accessKeyID": "AKIAMOCKCLOUDEXAMPLE", "secretAccessKey": "mock-cloud-secret-key"}
# The user data of the tests' machines. It must never appear in a log, a status or an event.
JOIN_TOKEN = "join-token-7f3a9c51"
# What kubeadm prints on the console of a VM whose image is older than the cluster.
VERSION_SKEW = (
    "error execution phase preflight: unable to fetch the kubeadm-config ConfigMap: "
    'failed to decode cluster configuration data: no kind "ClusterConfiguration" '
    'is registered for version "kubeadm.k8s.io/v1beta4"\n'
)


class MockCloud:
    """A client of the mock's control API. See docs/testing.md."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.send = Client(f"{url}/_mock/").send
        # The environment with which a program uses this cloud.
        self.variables = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": KEY["accessKeyID"],
            "AWS_SECRET_ACCESS_KEY": KEY["secretAccessKey"],
        }

    def post(self, path: str, body: Json = None) -> Json:
        return self.send("POST", path, body)

    def configure(self, **settings: Json) -> None:
        self.send("PATCH", "settings", settings)

    def inject(self, action: str, effect: Json, **options: Json) -> None:
        """Scripts a fault. It happens once, or for ever with `times=None`."""
        self.post("faults", {"action": action, "effect": effect, **options})

    def vms(self) -> list[Json]:
        """Every VM that was ever launched, including those that EC2 hides."""
        return list(self.send("GET", "vms"))

    def live_vms(self) -> list[Json]:
        return [vm for vm in self.vms() if is_live(vm)]

    def calls_by_action(self) -> Counter[str]:
        return Counter({action: sum(by.values()) for action, by in self.send("GET", "counts").items()})

    def calls(self, action: str) -> int:
        return self.calls_by_action()[action]


def is_live(vm: Json) -> bool:
    return vm["state"] not in ("shutting-down", "terminated")


def provider_id(vm: Json) -> str:
    return f"aws:///{vm['zone']}/{vm['id']}"


def start_cloud(processes: Processes, *flags: str) -> MockCloud:
    processes.start("cloud", program("vmdriver"), "mock-cloud", "--listen=127.0.0.1:0", *flags)
    return MockCloud(processes.wait_for_log("cloud", r"(http://[\d.:]+)\s")[1])


def start_driver(processes: Processes, *flags: str, listen: str = "127.0.0.1:0", **variables: str) -> str:
    """Runs `vmdriver serve` as the process "driver", and returns its address."""
    variables.setdefault("VMDRIVER_STATE_DIR", str(processes.folder / "state"))
    processes.start("driver", program("vmdriver"), "serve", f"--listen={listen}", *flags, **variables)
    return processes.address("driver", "vmdriver")
