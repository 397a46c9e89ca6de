"""Gardener's real machine controller with our provider, for the tests in go/gardener."""

from e2e.rig.api_server import ApiServer
from e2e.rig.tools import need, program, shell


def set_up_gardener(server: ApiServer) -> dict[str, str]:
    """Builds the controller and defines its kinds. Returns the environment that the Go tests read."""
    need("need go go")
    controller = server.processes.folder / "machine-controller"
    shell(f"build_gardener_provider '{controller}'")
    module = "github.com/gardener/machine-controller-manager"
    source = shell(f"go -C go/gardener list -m -f '{{{{.Dir}}}}' {module}")
    server.kube.kubectl("create", "--filename", f"{source}/kubernetes/crds")
    server.wait_for_crds()
    return {
        "VMDRIVER_TEST_BINARY": str(program("vmdriver")),
        "MACHINE_CONTROLLER": str(controller),
        "E2E_KUBECONFIG": str(server.kube.kubeconfig),
    }
