"""The fixtures that several test files use."""

import json
import signal
import uuid

import pytest

pytest.register_assert_rewrite("e2e.rig")

from e2e.rig.api_server import rejected
from e2e.rig.cloud import JOIN_TOKEN, KEY, start_cloud, start_driver
from e2e.rig.pools import World, add_controller_namespace, start_server_for_pools
from e2e.rig.processes import Processes
from e2e.rig.tools import clean_environment


def pytest_configure():
    clean_environment()
    # As after Ctrl-C, the fixtures then end their processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The two longest files start first, so that neither is left to run alone at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_pod.py", "test_real_vm.py"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"An end-to-end test may not skip: {report.longrepr}"
    if report.failed:
        report.sections.append(("logs", "".join(group.log_ends() for group in Processes.open)))
    return report


@pytest.fixture
def processes():
    with Processes() as group:
        yield group


@pytest.fixture(scope="module")
def module_processes():
    """For servers that all the tests of a file share."""
    with Processes() as group:
        yield group


@pytest.fixture
def cloud(processes):
    return start_cloud(processes)


@pytest.fixture
def driver(processes, cloud):
    """The address of a driver whose own identity is the mock cloud's key."""
    return start_driver(processes, **cloud.variables)


@pytest.fixture(scope="module")
def pools_server(module_processes):
    return start_server_for_pools(module_processes)


@pytest.fixture
def world(processes, pools_server):
    """A namespace for the controller. After the test, this checks what must hold whatever the test did."""
    kube = add_controller_namespace(pools_server, f"test-{uuid.uuid4().hex[:8]}")
    # Nodes belong to no namespace, and an earlier test's would count towards the cluster's health.
    kube.delete("nodes")
    world = World(processes, pools_server, kube)
    history = [kube.record(resource) for resource in ("machines", "machinepools", "events")]
    yield world

    # pytest shows this only if the test has failed.
    print(kube.kubectl("get", "machinepools,machines", "--output=wide"))
    assert [name for name, process in processes.running.items() if process.poll() is not None] == []
    requests = [it for it in world.requests() if it["objectRef"].get("namespace") not in world.denied_in]
    assert rejected(requests) == []
    shown = processes.log("driver") + processes.log("controller") + json.dumps(history)
    assert JOIN_TOKEN not in shown and KEY["secretAccessKey"] not in shown
