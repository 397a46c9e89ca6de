"""Background processes, with their logs in a scratch folder."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from e2e.rig.waits import eventually

# On Linux, this prefix ends a process even if the test run is killed before it can clean up.
DIE_WITH_PARENT = ["setpriv", "--pdeathsig=KILL"] if shutil.which("setpriv") else []


class Processes(ExitStack):
    """Named processes. Leaving the `with` block kills them and removes the folder."""

    # The groups that are still open, so that a failed test can show their logs.
    open: ClassVar[list["Processes"]] = []

    def __init__(self) -> None:
        super().__init__()
        # pytest's own folders have paths that are too long for a Unix socket.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="e2e-")))
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.log_starts: dict[str, int] = {}
        Processes.open.append(self)
        self.callback(Processes.open.remove, self)

    def start(self, name: str, *command: str | Path, **variables: str) -> None:
        """Starts a process with these extra environment variables. A restart appends to the same log."""
        self.log_starts[name] = len(self.log(name))
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                [*DIE_WITH_PARENT, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | variables,
            )
        self.running[name] = process
        self.callback(process.wait)
        self.callback(process.kill)

    def kill(self, *names: str) -> None:
        for name in names:
            process = self.running.pop(name)
            assert process.poll() is None, f"{name} had already exited"
            process.kill()
            process.wait()

    def stop(self, name: str) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self.running[name].terminate()
        return self.running.pop(name).wait(60)

    def memory_mib(self, name: str, figure: str) -> float:
        """A figure of Linux's /proc/PID/status, such as "VmHWM"."""
        status = Path(f"/proc/{self.running[name].pid}/status").read_text()
        return int(status.split(f"{figure}:")[1].split()[0]) / 1024

    def cpu_seconds(self, name: str) -> float:
        """The time that the process has spent on a CPU, with that of its threads that have ended."""
        fields = Path(f"/proc/{self.running[name].pid}/stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def log(self, name: str) -> str:
        path = self.folder / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def log_ends(self) -> str:
        ends = {name: "\n".join(self.log(name).splitlines()[-15:]) for name in self.log_starts}
        return "".join(f"-- the end of the log of {name}\n{end}\n" for name, end in ends.items())

    def wait_for_log(self, name: str, pattern: str) -> re.Match[str]:
        """Waits until the process has logged this since it was last started."""

        def check() -> re.Match[str] | None:
            assert self.running[name].poll() is None, f"{name} has exited:\n{self.log(name)[-2000:]}"
            return re.search(pattern, self.log(name)[self.log_starts[name] :])

        return eventually(f"{name} to log {pattern}", check)

    def address(self, name: str, server: str) -> str:
        """The address in the process's line "SERVER listening on ADDRESS"."""
        return self.wait_for_log(name, rf'{server} listening on ([^\s"]+)[\s"]')[1]

    def wait_for_port(self, name: str, port: int, host: str = "127.0.0.1") -> None:
        def accepts() -> bool:
            assert self.running[name].poll() is None, f"{name} has exited:\n{self.log(name)[-2000:]}"
            try:
                socket.create_connection((host, port)).close()
            except OSError:
                return False
            return True

        eventually(f"{name} to listen on port {port}", accepts)


def reserve_port() -> int:
    """A loopback port, for a server that cannot choose its own and say which it took.

    A port that is merely found free can go to another process before the server has started. So this
    leaves a closed connection on it. Linux then hands the port to nobody for a minute, but lets a server
    that asks for it bind it, because servers set SO_REUSEADDR.
    """
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])
