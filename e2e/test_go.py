"""The Go modules against the real driver, a real API server and Gardener's real machine controller."""

import pytest

from e2e.rig.api_server import ApiServer
from e2e.rig.cloud import IMAGE, MockCloud, start_driver
from e2e.rig.gardener import set_up_gardener
from e2e.rig.kube import at
from e2e.rig.manual import blocks_of
from e2e.rig.network import private_network
from e2e.rig.tools import ROOT, attempt, need, program, read, run
from e2e.rig.waits import eventually


@pytest.fixture(scope="module")
def server(module_processes):
    server = ApiServer(module_processes)
    server.kube.kubectl("create", "--filename=deploy/crds.yaml,go/examples/reconciler/crd.yaml")
    server.wait_for_crds()
    return server


def go(module, *arguments, **variables):
    need("need go go")
    variables["VMDRIVER_TEST_BINARY"] = str(program("vmdriver"))
    run("go", "-C", module, *arguments, timeout=1800, **variables)


# Go's test cache cannot tell that the driver has changed, so -count=1 turns it off.
TEST = "test", "-count=1", "-tags=e2e", "-parallel=3", "./..."


def test_the_stubs_are_current():
    run("go/generate.sh", "--check", timeout=1800)


def test_the_client_and_the_status_rules_pass_their_tests():
    go("go", *TEST)


def test_the_manuals_program_builds_in_a_module_of_its_own_and_creates_a_vm(processes):
    blocks = [it for it in blocks_of(read("docs/controller-authors.md")) if it.heading == "The Go client"]
    commands, source = (block.text for block in blocks)
    folder = processes.folder
    (folder / "main.go").write_text(source)
    go(folder, "mod", "init", "example.com/mine")
    run("env", f"--chdir={folder}", "bash", "-ec", commands.replace("/path/to/vmdriver", str(ROOT)))
    go(folder, "build")

    processes.enter_context(private_network())
    start_driver(processes, "--mock", listen="127.0.0.1:50051")
    assert "aws:///us-east-1a/i-" in attempt(folder / "mine").stderr


def test_the_gardener_provider_passes_its_tests_with_the_real_machine_controller(server):
    go("go/gardener", *TEST, **set_up_gardener(server))


def test_the_api_server_stores_the_status_that_the_rules_make(server):
    go("go/examples/reconciler", *TEST, E2E_KUBECONFIG=str(server.kube.kubeconfig))


def test_the_example_reports_a_missing_image_recovers_and_deletes_its_vm(server, processes):
    kube, reconciler = server.kube, processes.folder / "reconciler"
    go("go/examples/reconciler", "build", "-o", reconciler, ".")
    driver = start_driver(
        processes, "--mock", "--dependency-grace=0s", listen=f"unix://{processes.folder}/socket"
    )
    cloud = MockCloud(processes.address("driver", "mock cloud"))
    processes.start("reconciler", reconciler, "-driver", driver, KUBECONFIG=str(kube.kubeconfig))

    def status(path):
        return kube.kubectl("get", "server/web-0", f"--output=jsonpath={{.status.{path}}}")

    def reasons():
        return [at(event, "reason") for event in kube.items("events")]

    example = read("go/examples/reconciler/server.yaml")
    kube.kubectl("apply", "--filename=-", stdin=example.replace(IMAGE, "ami-00000000000000000"))
    eventually("the failure", lambda: status("conditions[0].reason") == "ImageNotFound")
    eventually("its event", lambda: "ImageNotFound" in reasons())
    kube.kubectl("apply", "--filename=-", stdin=example)
    eventually("the recovery", lambda: status("vmState") == "Running" and "Recovered" in reasons())
    assert [vm["state"] for vm in cloud.vms()] == ["running"]
    kube.kubectl("delete", "server", "web-0", "--timeout=120s")
    assert [vm["state"] for vm in cloud.vms()] == ["terminated"]
