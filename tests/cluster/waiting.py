"""Bounded waits, and the error raised when the cluster itself goes wrong."""

import time
from collections.abc import Callable


class ClusterError(RuntimeError):
    """The cluster could not do what it was asked."""


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    """Poll until the condition holds. `what` completes the phrase "waiting for"."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not condition():
        if time.monotonic() > deadline:
            raise ClusterError(f"gave up after {timeout:g} s waiting for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.03)
