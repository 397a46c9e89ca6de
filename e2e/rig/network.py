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
