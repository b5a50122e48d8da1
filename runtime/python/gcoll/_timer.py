"""Timeouts that leave out the time in which the process was stopped, as by `scontrol suspend`."""

import math
import time

# A signal does not wake a sleeper if it comes just before the sleep, or to another thread.
NAP_SECONDS = 0.1
_STOPPED_SECONDS = 1.0


class Timer:
    """Its owner looks at it after every nap, so a long gap means that nobody was waiting."""

    __slots__ = ("_left", "_looked", "seconds")

    def __init__(self, seconds: float | None) -> None:
        self.seconds = self._left = math.inf if seconds is None else seconds
        self._looked = time.monotonic()

    def left(self) -> float:
        now = time.monotonic()
        self._left -= min(now - self._looked, _STOPPED_SECONDS)
        self._looked = now
        return max(self._left, 0)

    def nap(self) -> float:
        """How long to sleep before the next look; 0 once the time is up."""
        return min(self.left(), NAP_SECONDS)
