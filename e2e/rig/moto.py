"""moto, an imitation of AWS that shares nothing with this project's mock."""

from e2e.rig.processes import Processes, reserve_port
from e2e.rig.tools import need


def need_moto() -> None:
    need("need_python 'moto[server,ec2]'")


def start_moto(processes: Processes) -> str:
    """Runs its server on loopback, and returns its URL. Call `need_moto` first, outside a private network."""
    port = reserve_port()
    processes.start("moto", "moto_server", "--host=127.0.0.1", f"--port={port}")
    processes.wait_for_port("moto", port)
    return f"http://127.0.0.1:{port}"
