"""A network namespace, for servers that listen on every interface."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from e2e.rig.tools import run

CLONE_NEWNET = 0x40000000


@contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread, and the threads and processes that it starts, to a network with only loopback.

    Nothing can be downloaded in there, so install the tools first.
    """
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(CLONE_NEWNET) == 0, "this needs a network namespace: run it on Linux, as root"
        names = [name for name in os.environ if name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")]
        proxies = {name: os.environ.pop(name) for name in names}
        try:
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            os.environ.update(proxies)
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


def add_bridge(address: str, everywhere: str) -> None:
    """Adds the bridge br0 with an address such as "10.0.0.1/24", and a route to `everywhere` through it."""
    # A bridge with no MAC address of its own takes a port's, and changes it as ports come and go.
    run("ip", "link", "add", "br0", "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", address, "dev", "br0")
    run("ip", "link", "set", "br0", "up")
    run("ip", "route", "add", everywhere, "dev", "br0")
