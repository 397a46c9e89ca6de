"""Ways to wait for something, and to repeat something."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


def eventually(what: str, check: Callable[[], T | None], seconds: float = 180) -> T:
    """Repeats the check until its result is truthy, and returns that result."""
    end = time.monotonic() + seconds
    while not (found := check()):
        if time.monotonic() > end:
            raise AssertionError(f"gave up after {seconds}s waiting for {what}")
        time.sleep(0.3)
    return found


def throughout(what: str, check: Callable[[], object], seconds: float) -> None:
    """Fails unless the check stays truthy for that long."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        assert check(), f"it stopped being true that {what}"
        time.sleep(0.3)


@contextmanager
def repeating(action: Callable[[], object], every: float = 0.5) -> Iterator[None]:
    """Repeats the action in another thread while the block runs."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(every):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
