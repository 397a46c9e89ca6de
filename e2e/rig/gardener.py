"""Gardener's real machine controller with our provider, for the tests in go/gardener."""

from e2e.rig.api_server import ApiServer
from e2e.rig.tools import need, program, shell


def crd_folder() -> str:
    """The folder with the machine controller's kinds. Build the controller first, which downloads them."""
    need("need go go")
    module = "github.com/gardener/machine-controller-manager"
    return shell(f"go -C go/gardener list -m -f '{{{{.Dir}}}}' {module}") + "/kubernetes/crds"


def set_up_gardener(server: ApiServer) -> dict[str, str]:
    """Builds the controller and defines its kinds. Returns the environment that the Go tests read."""
    controller = server.processes.folder / "machine-controller"
    shell(f"build_gardener_provider '{controller}'")
    server.kube.kubectl("create", "--filename", crd_folder())
    server.wait_for_crds()
    return {
        "VMDRIVER_TEST_BINARY": str(program("vmdriver")),
        "MACHINE_CONTROLLER": str(controller),
        "E2E_KUBECONFIG": str(server.kube.kubeconfig),
    }
