"""Prepared requests, and waiting for them in a way that signals and timeouts can end.

Python runs signal handlers only between calls into C, and gcoll_wait cannot be interrupted. So a
waiter polls for a moment, and then leaves gcoll_wait to another thread and sleeps on an event.
"""

import ctypes
import math
import os
import threading
import time
from collections.abc import Iterable

from . import _background
from ._errors import DeadlineError, Error, StateError
from ._library import check, last_error, library, set_stream

# As long as libgcoll itself waits before it sleeps.
_POLL_SECONDS = 0.001
# A signal does not wake a sleeper if it comes just before the sleep, or to another thread.
_SIGNAL_SECONDS = 0.1

# libgcoll uses their arrays whether or not the program still holds them, even while Python exits.
_running: set["Request"] = set()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_running))


class Request:
    """An operation from `Communicator.prepare`, to start and await any number of times.

    It holds on to its arrays, and is freed when nothing refers to it.
    """

    __slots__ = (
        "__weakref__",
        "_active",
        "_arrays",
        "_comm",
        "_ended",
        "_failure",
        "_handle",
        "_library",
        "_name",
        "_stream",
    )

    def __init__(
        self, handle: int | None, comm: int, name: str, arrays: object, stream: int | None
    ) -> None:
        self._handle, self._comm, self._name = handle, comm, name
        self._arrays, self._stream = arrays, stream
        self._library = library()
        self._active = False
        self._failure: Error | None = None
        # Set while another thread is the one that waits in libgcoll.
        self._ended: threading.Event | None = None

    def __del__(self) -> None:
        self._library.gcoll_request_free(self._handle)

    def __repr__(self) -> str:
        return f"<gcoll.Request for {self._name}{', active' if self._active else ''}>"

    def __reduce__(self) -> str:
        raise TypeError("a request cannot be copied; prepare another")

    def start(self) -> None:
        """Its arrays are gcoll's until `wait` returns or `test` is true."""
        self._before_start()
        self._mark(True)
        if (code := self._library.gcoll_start(self._handle)) < 0:
            self._mark(False)
            raise last_error(code)

    def test(self) -> bool:
        """Advance all requests without waiting, and say whether this one has ended."""
        if self._poll() or (self._ended and not self._ended.is_set()):
            return False
        self._active = False
        if self._failure:
            raise type(self._failure)(*self._failure.args)
        return True

    def wait(self, timeout: float | None = None) -> None:
        """After a DeadlineError or a KeyboardInterrupt, the request is still active."""
        if self.test():
            return
        began = time.monotonic()
        while not self._ended and time.monotonic() - began < _POLL_SECONDS:
            if self.test():
                return
            os.sched_yield()
        ended, deadline = self._watch(), math.inf if timeout is None else began + timeout
        while not ended.wait(min(_SIGNAL_SECONDS, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                raise DeadlineError(
                    f"{self._name} did not end within {timeout:.3g} s; make every rank reach "
                    "this call, or allow more time"
                )
        self.test()

    def detach(self) -> None:
        """Let this start go on to its end while the program does other things."""
        detach_all([self])

    def abort(self) -> None:
        """End an active request now, by failing its communicator on all ranks."""
        if self in _running:
            check(self._library.gcoll_comm_abort(self._comm))
            self._watch().wait()
        self._active = False

    def free(self) -> None:
        """Let go of the arrays and of libgcoll's scratch memory."""
        if self._active:
            raise StateError(f"this {self._name} is active; wait for it before freeing it")
        check(self._library.gcoll_request_free(self._handle))
        self._handle = self._arrays = None

    def _before_start(self) -> None:
        if self._active:
            raise StateError(f"this {self._name} is already active; wait for it first")
        if self._handle is None:
            raise StateError(f"this {self._name} was freed; prepare another")
        if self._stream is not None:
            set_stream(self._comm, self._stream)

    def _mark(self, active: bool) -> None:
        """It comes before the start, because a signal's exception can follow that at once."""
        self._active, self._ended, self._failure = active, None, None
        if active:
            _running.add(self)
        else:
            _running.discard(self)

    def _poll(self) -> bool:
        """Whether it is still running, with no thread that waits for it."""
        if self._ended or self not in _running:
            return False
        done = ctypes.c_int()
        code = self._library.gcoll_test(self._handle, ctypes.byref(done))
        if done.value or code < 0:
            self._note_end(code)
            return False
        return True

    def _note_end(self, code: int) -> None:
        if code < 0:
            self._failure = last_error(code)
        _running.discard(self)

    def _watch(self) -> threading.Event:
        return self._ended or _watch_all([self])


def _watch_all(requests: list[Request]) -> threading.Event:
    def wait() -> None:
        for request in requests:
            request._note_end(request._library.gcoll_wait(request._handle))

    ended = threading.Event()
    _background.run(wait, lambda _: ended.set())
    for request in requests:
        request._ended = ended
    return ended


def detach_all(requests: Iterable[Request]) -> None:
    """Leave them to one thread. Each counts as ended only when all have."""
    if running := [request for request in requests if request._poll()]:
        _watch_all(running)


def start_all(requests: Iterable[Request]) -> None:
    """Start all of them, or none."""
    listed = list(requests)
    for request in listed:
        request._before_start()
    handles = (ctypes.c_void_p * len(listed))(*(request._handle for request in listed))
    for request in listed:
        request._mark(True)
    if (code := library().gcoll_start_all(handles, len(listed))) < 0:
        for request in listed:
            request._mark(False)
        raise last_error(code)


def wait_all(requests: Iterable[Request], timeout: float | None = None) -> None:
    """Wait for each in turn, while all advance. An error leaves the later ones active."""
    began = time.monotonic()
    for request in requests:
        request.wait(None if timeout is None else max(began + timeout - time.monotonic(), 0))
