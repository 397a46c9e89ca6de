"""Finds and runs programs: this project's, and the tools that scripts/tools.sh installs."""

import functools
import os
import subprocess
from pathlib import Path
from typing import Any

Json = Any
ROOT = Path(__file__).parents[2]


def clean_environment() -> None:
    """Keeps every program that is started from now on away from real credentials, clouds and clusters."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "VMDRIVER_")) and name not in ("VMDRIVER_BIN_DIR", "VMDRIVER_CACHE"):
            del os.environ[name]
    no_proxy = ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get("NO_PROXY")]))
    os.environ.update(
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        KUBECONFIG=os.devnull,
        NO_PROXY=no_proxy,
        no_proxy=no_proxy,
    )


def attempt(
    *command: str | Path, stdin: str = "", timeout: float = 600, **variables: str
) -> subprocess.CompletedProcess[str]:
    """Runs a command in the repository's root, with these extra environment variables. It may fail."""
    return subprocess.run(
        command,
        input=stdin,
        cwd=ROOT,
        env=os.environ | variables,
        timeout=timeout,
        capture_output=True,
        text=True,
        check=False,
    )


def run(*command: str | Path, stdin: str = "", timeout: float = 600, **variables: str) -> str:
    """Like `attempt`, but the command must succeed. Returns its standard output."""
    done = attempt(*command, stdin=stdin, timeout=timeout, **variables)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def shell(script: str) -> str:
    """Runs a script that can call the functions of scripts/tools.sh, and returns what it prints.

    Some of them compile for minutes. They run at low priority, so as not to starve other tests.
    """
    return run("nice", "bash", "-euc", f"source scripts/tools.sh; {script}", timeout=3600).strip()


@functools.cache
def need(*installers: str) -> None:
    """Calls these functions of scripts/tools.sh, such as "need_helm", and takes over the PATH they set."""
    os.environ["PATH"] = shell("; ".join([*installers, 'echo "$PATH"']))


def program(name: str) -> Path:
    """The path of one of this project's built programs."""
    folder = os.environ.get("VMDRIVER_BIN_DIR")
    assert folder, "run this through scripts/e2e, which builds the programs, or set VMDRIVER_BIN_DIR"
    return Path(folder, name).absolute()


def read(path: str) -> str:
    """The text of a file of the repository."""
    return (ROOT / path).read_text()
