"""The manual's commands and manifests work as they are written. rig/manual.py says how a page is read."""

import json
import re
import time

import pytest

from e2e.rig.api_server import ApiServer
from e2e.rig.cloud import VERSION_SKEW, start_cloud, start_driver
from e2e.rig.manual import block_with, blocks_of, follow
from e2e.rig.moto import need_moto, start_moto
from e2e.rig.network import private_network
from e2e.rig.tools import ROOT, attempt, need, program, read, run

PAGES = sorted(str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# These presume something, which a test of their own sets up. That of cluster-api.md is in test_flavors.py.
WITH_OWN_TEST = [
    "README.md",
    *(
        f"docs/{name}.md"
        for name in ("cli", "cluster-api", "controller-authors", "errors", "install", "operations", "pools")
    ),
]


@pytest.fixture(autouse=True)
def network(processes):
    need("need_kubernetes", "need_helm", "need grpcurl grpcurl", "need jq jq", "need curl curl")
    need("need aws awscli", "need_python grpcio grpcio-reflection")
    need_moto()
    processes.enter_context(private_network())


@pytest.fixture
def server(processes):
    return ApiServer(processes)


def page(path):
    return blocks_of(read(path))


@pytest.mark.parametrize("path", [path for path in PAGES if path not in WITH_OWN_TEST])
def test_a_page_that_presumes_nothing(processes, path):
    follow(processes, page(path))


def test_the_readmes_call_falls_back_and_a_repeat_gets_the_same_vm(processes):
    printed = follow(processes, [*page("README.md"), block_with("README.md", "grpcurl")])
    first, again = map(json.loads, re.findall(r"(?ms)^\{.*?^\}", printed))
    assert first["vm"]["market"] == "on-demand" and "SpotPriceTooLow" in json.dumps(first["passedOver"])
    assert again["vm"]["providerId"] == first["vm"]["providerId"]


def test_the_page_on_the_command_line_and_the_error_that_it_shows(processes):
    printed = follow(processes, page("docs/cli.md"))
    # The page shows it as on a terminal, where long lines are wrapped. Its last word is a request's id.
    *shown, _ = block_with("docs/cli.md", "Who must act").text.split()
    assert " ".join(shown) in " ".join(printed.split())


def test_the_page_for_controller_authors(processes, server):
    printed = follow(processes, page("docs/controller-authors.md"), KUBECONFIG=str(server.kube.kubeconfig))
    assert re.search(r"(?m)^web-1 .* i-", printed)


def test_the_page_on_errors(processes, cloud):
    cloud.post("consoles", {"name": "worker-0", "text": VERSION_SKEW})
    start_driver(processes, listen="127.0.0.1:50051", **cloud.variables)
    run(program("vmdriver"), "create", "worker-0", "--cluster=prod", "--file=examples/spec.yaml", "--wait")
    follow(processes, page("docs/errors.md"))


def test_the_page_on_installing(processes, server):
    # The mock cloud has no IAM, so moto stands in for it.
    iam = start_moto(processes)
    variables = start_cloud(processes).variables
    variables |= {"AWS_ENDPOINT_URL_IAM": iam, "AWS_DEFAULT_REGION": "us-east-1"}

    blocks = [block for block in page("docs/install.md") if block.heading != "Without Helm"]
    (processes.folder / "checkout").mkdir()
    (trust,) = (block for block in blocks if block.heading == "IRSA")
    (processes.folder / "checkout/trust.json").write_text(trust.text)
    follow(processes, blocks, KUBECONFIG=str(server.kube.kubeconfig), **variables)


def test_installing_without_helm(processes, server):
    blocks = [block for block in page("docs/install.md") if block.heading == "Without Helm"]
    follow(processes, blocks, KUBECONFIG=str(server.kube.kubeconfig))
    assert server.kube.within("vmdriver-system").get("configmaps/vmdriver")


def test_the_page_on_operations(processes, server, cloud):
    server.kube.kubectl("create", "--filename=deploy/crds.yaml")
    server.wait_for_crds()
    follow(processes, page("docs/operations.md"), KUBECONFIG=str(server.kube.kubeconfig), **cloud.variables)


def masked(session):
    """Its lines in a fixed order, without what differs from run to run: machines' names, ages and widths."""
    lines = re.sub(r"(?m)(?<=workers-)\w{5}| \d[\dms]*[ms]$", "", session).splitlines()
    return sorted({" ".join(line.split()) for line in lines})


def replay(block, kubeconfig):
    """A `console` block, with what its commands print now in place of its output."""
    session = ""
    for command in re.findall(r"(?m)^\$ (.*)", block.text):
        # A command that names a machine means the one that has failed.
        if failed := re.search(r"(workers-\w+) +False", session):
            command = re.sub(r"workers-\w+", failed[1], command)
        session += f"$ {command}\n{attempt('bash', '-c', command, KUBECONFIG=kubeconfig).stdout}"
    return session


def until_printed(block, kubeconfig):
    end = time.monotonic() + 90
    while masked(session := replay(block, kubeconfig)) != masked(block.text):
        assert time.monotonic() < end, f"the page shows:\n{block.text}but the commands print:\n{session}"
        time.sleep(2)


def test_the_page_on_pools_and_the_failure_that_it_and_the_readme_show(processes):
    start, apply, *rest = (block for block in page("docs/pools.md") if block.is_run)
    processes.start("try", "bash", "-c", f"cd {ROOT}; exec {start.text}")
    try:
        kubeconfig = processes.wait_for_log("try", r"export KUBECONFIG=(\S+) ")[1]
        follow(processes, [apply], KUBECONFIG=kubeconfig)

        mistype = processes.wait_for_log("try", r"kubectl patch machinepool workers .*\n.*")[0]
        wait = "kubectl wait machinepool workers --for=jsonpath={.status.readyReplicas}=3 --timeout=120s"
        run("bash", "-ec", f"{wait}; {mistype}", KUBECONFIG=kubeconfig)
        for path in "README.md", "docs/pools.md":
            until_printed(block_with(path, "$ kubectl"), kubeconfig)

        follow(processes, rest, KUBECONFIG=kubeconfig)
    finally:
        processes.stop("try")


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```sh\nfalse\ntrue\n```", "This failed: false"),
        ("```sh\nfalse | true\n```", "This failed"),
        ("1. A step:\n   <!-- not run: -->\n   ```sh\n   false\n   ```", "This failed: false"),
        ("```sh\necho Oops # fails with Oops\n```", "This failed"),
        ("```sh\nvmdriver --oops # fails with Other\n```", "unexpected argument"),
        ("```sh\nvmdriver serve --oops\n```", "unexpected argument"),
        ("```sh\nvmdriver-controller --oops &\n```", "No such process"),
        ("```sh\nvmdriver mock-cloud &\ncurl localhost:4566/_mock/oops\n```", "returned error: 404"),
        ("```sh\nvmdriver serve --mock &\n```\n```yaml\nimagee: x\n```", "unknown key imagee"),
        ("```json\n{oops}\n```", "parse error"),
        ("```ruby\nputs 1\n```", "nothing runs this block"),
        ("<!-- checked by: oops.py -->\n```ruby\nputs 1\n```", "there is no oops.py"),
    ],
)
def test_a_page_that_does_not_work_is_noticed(processes, markdown, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(processes, blocks_of(markdown))
