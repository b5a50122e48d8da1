"""Prepared requests, and waiting for them in a way that signals and timeouts can end.

Python runs signal handlers only between calls into C, and gcoll_wait cannot be interrupted. So a
waiter polls for a moment, and then leaves gcoll_wait to another thread and sleeps on an event.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterable

from . import _background
from ._errors import DeadlineError, Error, StateError
from ._library import check, last_error, library, set_stream, stream_lock
from ._timer import Timer

# As long as libgcoll itself waits before it sleeps.
POLL_SECONDS = 0.001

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
        if self._stream is None:
            self._start()
            return
        with stream_lock(self._comm):
            self._start()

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
        if not self.test():
            self._wait(Timer(timeout))

    def _overdue(self, seconds: float) -> DeadlineError:
        return DeadlineError(
            f"{self._name} did not end within {seconds:.3g} s; make every rank reach this call, "
            "or allow more time"
        )

    def detach(self) -> None:
        """Let this start go on to its end while the program does other things."""
        if self._poll():
            self._watch()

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

    def _start(self) -> None:
        self._before_start()
        self._mark(True)
        if (code := self._library.gcoll_start(self._handle)) < 0:
            self._mark(False)
            raise last_error(code)

    def _wait(self, timer: Timer) -> None:
        began = time.monotonic()
        while not self._ended and time.monotonic() - began < POLL_SECONDS:
            if self.test():
                return
            os.sched_yield()
        ended = self._watch()
        while not ended.wait(timer.nap()):
            if not timer.left():
                raise self._overdue(timer.seconds)
        self.test()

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
        return self._ended or _hand_over([self], lambda: None)


def _hand_over(requests: list[Request], then: Callable[[], None]) -> threading.Event:
    def wait() -> None:
        for request in requests:
            request._note_end(request._library.gcoll_wait(request._handle))

    def conclude(_: None) -> None:
        ended.set()
        then()

    ended = threading.Event()
    _background.run(wait, conclude)
    for request in requests:
        request._ended = ended
    return ended


def watch_all(requests: Iterable[Request], then: Callable[[], None]) -> None:
    """Leave those that run unwatched, if any, to one thread, which calls `then` after the last."""
    if unwatched := [each for each in requests if each in _running and not each._ended]:
        _hand_over(unwatched, then)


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
    timer = Timer(timeout)
    for request in requests:
        if not request.test():
            request._wait(timer)
