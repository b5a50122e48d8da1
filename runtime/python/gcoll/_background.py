"""Threads for jobs that may block, so that the program's own need not.

There is one for each job that is under way, since one that never ends must not hold up another.
They are daemons for the same reason, which rules out concurrent.futures. A few stay for later use.
"""

import atexit
import functools
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Callable[[Any], object]]

_EXIT_SECONDS = 5
_IDLE_THREADS = 4

_idle: list[queue.SimpleQueue[_Job]] = []
_concluding: set[int] = set()


def run(wait: Callable[[], T], then: Callable[[T], object]) -> None:
    """Call `then(wait())` on another thread. Only `wait` may block for long."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="gcoll-wait", daemon=True).start()
    inbox.put((wait, then))


def conclude(action: Callable[[], T]) -> T:
    """For a daemon thread: Python's exit waits a while for `action`."""
    _concluding.add(threading.get_ident())
    try:
        return action()
    finally:
        _concluding.discard(threading.get_ident())


def _serve(inbox: queue.SimpleQueue[_Job]) -> None:
    while True:
        wait, then = inbox.get()
        conclude(functools.partial(then, wait()))
        del wait, then
        if len(_idle) >= _IDLE_THREADS:
            return
        _idle.append(inbox)


@atexit.register
def _let_conclude() -> None:
    """The process aborts if Python ends a daemon thread that is inside PyTorch's C++."""
    deadline = time.monotonic() + _EXIT_SECONDS
    while _concluding and time.monotonic() < deadline:
        time.sleep(0.001)


os.register_at_fork(after_in_child=_idle.clear)
os.register_at_fork(after_in_child=_concluding.clear)
