"""docs/reference.md is current, and the other pages' tables name what the programs have."""

import json
import os
import re

import pytest

from e2e.rig.cloud import start_driver
from e2e.rig.grpcurl import attempt_call, call
from e2e.rig.reference import with_current_tables
from e2e.rig.tools import ROOT, program, read, run
from e2e.rig.waits import eventually
from e2e.rig.web import Client

PAGE = "docs/reference.md"


@pytest.fixture
def driver_scrape(world):
    """The driver leaves out a metric that has no series, so each kind of trouble has to happen once."""
    cloud, create = world.cloud, json.loads(read("examples/create.json"))
    address = start_driver(world.processes, "--metrics-listen=127.0.0.1:0", **cloud.variables)
    cloud.inject("RunInstances", {"error": {"status": 400, "code": "NeverHeardOf", "message": "New."}})
    assert "NeverHeardOf" in attempt_call(address, "CreateVm", create).stderr
    cloud.inject("DescribeInstances", "throttle")
    call(address, "CreateVm", create)
    scrape = Client(world.processes.address("driver", "metrics")).text("/metrics")
    world.processes.kill("driver")
    return scrape


@pytest.fixture
def controller_scrape(world):
    world.start()
    world.add_pool(1)
    world.until_pool_is_ready(1)
    server = world.pod.metrics_server("controller")
    eventually("the pool's metrics", lambda: "_pool_ready_machines{" in server.text("/metrics"))
    return server.text("/metrics")


def test_the_reference_is_current(driver_scrape, controller_scrape):
    current = with_current_tables(read(PAGE), driver_scrape, controller_scrape)
    if "UPDATE_DOCS" in os.environ:
        (ROOT / PAGE).write_text(current)
    assert read(PAGE) == current, "to rewrite it: UPDATE_DOCS=1 scripts/e2e e2e/test_reference.py"


def test_the_alerts_and_the_manual_name_only_metrics_that_the_reference_has():
    served = re.findall(r"(?m)^\| `(vmdriver_\w+)`", read(PAGE))
    named = {
        re.sub("_(bucket|count|sum)$", "", name)
        for file in [*ROOT.glob("deploy/*alerts.yaml"), *ROOT.glob("docs/*.md")]
        for name in re.findall(r"\bvmdriver_[a-z_]*[a-z]\b", file.read_text())
    }
    assert named == set(served)


def names_in_table(path, header):
    """The first word of each `code` in the first column of that page's table."""
    rows = read(path).split(f"\n| {header} |")[1].split("\n\n")[0]
    return set(re.findall(r"`([\w-]+)[^`]*`", " ".join(re.findall(r"(?m)^\| (.*?) \|", rows))))


def test_the_manual_lists_every_command():
    commands = re.findall(r"(?m)^  ([a-z][\w-]+)  ", run(program("vmdriver"), "--help"))
    assert names_in_table("docs/cli.md", "Command") == set(commands) - {"help"}


def test_the_manual_lists_every_feature_of_the_iam_policy():
    usage = " ".join(run(program("vmdriver"), "iam-policy", "-h").split())
    features = re.search(r"--features .*?possible values: (.*?)\]", usage)[1].split(", ")
    assert names_in_table("docs/install.md", "Feature") == set(features) - {"none"}


def test_the_manual_lists_only_settings_that_the_mock_has(cloud):
    listed = names_in_table("docs/testing.md", "Setting")
    assert listed and listed <= cloud.send("GET", "settings").keys()
