"""The driver with grpcurl, with the Python example, and with Prometheus's rules."""

import json
import re
import sys

import pytest

from e2e.rig.cloud import start_driver
from e2e.rig.grpcurl import attempt_call, call
from e2e.rig.tools import need, read, run

CREATE = json.loads(read("examples/create.json"))


def check_error(answer, status, **expected):
    """Checks what grpcurl printed for a failed call. Returns the types of the error's details."""
    assert f"  Code: {status}\n" in answer
    details = [json.loads(it) for it in re.split(r"(?m)^  \d+\)", answer.split("  Details:")[1])[1:]]
    types = [detail["@type"].split("/")[-1] for detail in details]
    assert "google.rpc.ErrorInfo" in types and not any("@error" in detail for detail in details)
    (ours,) = (detail for detail in details if "remedy" in detail)
    assert expected.items() <= ours.items() and ours["cloud"]["requestId"]
    return types


def test_the_example_requests_give_one_vm_and_two_typed_errors(processes):
    address = start_driver(processes, "--mock")
    answers = {}
    for name in "create", "bad-credentials", "bad-profile":
        done = attempt_call(address, "CreateVm", json.loads(read(f"examples/{name}.json")))
        answers[name] = done.stdout + done.stderr

    vm = json.loads(answers["create"])["vm"]
    assert vm["state"] == "VM_STATE_RUNNING" and vm["providerId"].startswith("aws:///")
    error = {"code": "ERROR_CODE_UNAUTHORIZED", "retry": "RETRY_PERMANENT", "field": "scope.credentials"}
    check_error(answers["bad-credentials"], "Unauthenticated", reason="AuthFailure", **error)
    error = {
        "code": "ERROR_CODE_FAILED_DEPENDENCY",
        "retry": "RETRY_RETRYABLE",
        "field": "spec.instance_profile",
    }
    types = check_error(
        answers["bad-profile"], "FailedPrecondition", reason="InstanceProfileNotFound", **error
    )
    assert "google.rpc.RetryInfo" in types

    # A repeated create and the two failed ones leave one VM.
    call(address, "CreateVm", CREATE)
    assert [vm["name"] for vm in call(address, "ListVms", {"scope": {"cluster": "demo"}})["vms"]] == [
        "worker-1"
    ]
    assert processes.stop("driver") == 0


def test_reflection_and_health_answer_on_a_unix_socket(processes):
    address = start_driver(processes, "--mock", listen=f"unix://{processes.folder}/driver.sock")
    assert call(address, "grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}
    for version in "v1", "v1alpha":
        method = f"grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        assert call(address, method, {"file_containing_symbol": "google.rpc.ErrorInfo"})[
            "fileDescriptorResponse"
        ]
    described = run("grpcurl", "-plaintext", address, "describe", "vmdriver.v1.CreateVmRequest")
    assert "// A Kubernetes object name" in described


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix://{}/driver.sock"])
def test_the_python_example_creates_lists_and_deletes_a_vm_and_reads_a_typed_error(processes, listen):
    """Python's gRPC library is also C++'s."""
    need("need_python grpcio grpcio-reflection")
    address = start_driver(processes, "--mock", listen=listen.format(processes.folder))
    printed = run(sys.executable, "examples/client.py", address)
    for line in [
        "created worker-1 VM_STATE_RUNNING aws:///us-east-1a/i-",
        "listed worker-1\n",
        "refused ERROR_CODE_FAILED_DEPENDENCY RETRY_RETRYABLE InstanceProfileNotFound spec.instance_profile ",
        "deleted worker-1\n",
    ]:
        assert line in printed


def test_a_socket_named_driver_at_localhost_needs_no_option_in_python(processes):
    need("need_python grpcio grpcio-reflection")
    address = start_driver(processes, "--mock", listen=f"unix://{processes.folder}/driver@localhost")
    check = f"grpc.insecure_channel({address!r}).unary_unary('/grpc.health.v1.Health/Check')"
    run(sys.executable, "-c", f"import grpc; {check}(b'', timeout=60)")


@pytest.mark.parametrize("rules", ["alerts", "controller-alerts"])
def test_the_alert_rules_pass_their_unit_tests(rules):
    need("need_debian promtool promtool prometheus")
    run("promtool", "check", "rules", f"deploy/{rules}.yaml")
    run("promtool", "test", "rules", f"deploy/{rules}_test.yaml")
