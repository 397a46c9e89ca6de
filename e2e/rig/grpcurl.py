"""Calls a driver with grpcurl, which gets the contract by reflection and shares no code with it."""

import json
import subprocess

from e2e.rig.tools import Json, attempt, need


def attempt_call(address: str, method: str, request: Json) -> subprocess.CompletedProcess[str]:
    """`method` is a method of DriverService, or else "package.Service/Method"."""
    need("need grpcurl grpcurl")
    method = method if "/" in method else f"vmdriver.v1.DriverService/{method}"
    return attempt(
        "grpcurl", "-plaintext", "-max-time=90", "-d=@", address, method, stdin=json.dumps(request)
    )


def call(address: str, method: str, request: Json) -> Json:
    done = attempt_call(address, method, request)
    assert done.returncode == 0, f"{method}: {done.stderr}"
    return json.loads(done.stdout)
