"""libgcoll's completion callbacks. One thread advances all their requests, and calls them."""

import ctypes
import itertools
import os
import threading
from collections.abc import Callable

from . import _background
from ._library import check, library

_waiting: dict[int, Callable[[], object]] = {}
_keys = itertools.count(1)
_threads: dict[int, threading.Thread] = {}


def notify(request: int, callback: Callable[[], object]) -> None:
    """`callback` must not wait for a request, because it holds up all other callbacks."""
    key = next(_keys)
    _waiting[key] = callback
    check(library().gcoll_request_notify(request, key))
    if (pid := os.getpid()) not in _threads:
        thread = threading.Thread(target=_serve, name="gcoll-callbacks", daemon=True)
        if _threads.setdefault(pid, thread) is thread:
            thread.start()


def _serve() -> None:
    key = ctypes.c_void_p()
    while library().gcoll_callback_next(ctypes.byref(key)) == 0:
        _background.conclude(_waiting.pop(key.value or 0))
