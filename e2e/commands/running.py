"""What every command does first and last."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from e2e.rig.processes import Processes
from e2e.rig.tools import clean_environment


@contextmanager
def command_processes() -> Iterator[Processes]:
    """Processes that end with the command, also on Ctrl-C or SIGTERM. A failure shows their logs."""
    clean_environment()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Processes() as processes:
        try:
            yield processes
        except AssertionError as failure:
            raise SystemExit(f"{processes.log_ends()}FAIL: {failure}") from None
        except KeyboardInterrupt:
            raise SystemExit(130) from None


class Targets:
    """Prints a benchmark's figures beside their limits, and fails the command if one is over."""

    def __init__(self) -> None:
        self.all_met = True

    def check(self, name: str, value: float, limit: float) -> None:
        print(f"{'ok' if value <= limit else 'FAIL'}: {name}: {value:.2f} of {limit:g}", flush=True)
        self.all_met &= value <= limit

    def exit(self) -> NoReturn:
        raise SystemExit(0 if self.all_met else 1)
