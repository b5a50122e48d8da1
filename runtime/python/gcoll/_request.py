"""Prepared requests, and waiting for them in a way that signals and timeouts can end.

Python runs signal handlers only between calls into C, so a wait is a series of short ones.
"""

import ctypes
import math
from collections.abc import Callable, Iterable

from . import _callbacks
from ._errors import DeadlineError, StateError
from ._library import check, last_error, library, set_stream, stream_lock
from ._timer import NAP_SECONDS, Timer

_LONGEST_MS = (1 << 31) - 1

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
        "_handle",
        "_library",
        "_names",
        "_stream",
    )

    def __init__(
        self,
        handle: int | None,
        comm: int,
        names: tuple[str, str],
        arrays: object,
        stream: int | None,
    ) -> None:
        """`names` are the operation's and the communicator's."""
        self._handle, self._comm, self._names = handle, comm, names
        self._arrays, self._stream = arrays, stream
        self._library = library()
        self._active = False

    def __del__(self) -> None:
        # It was detached, and has ended.
        if self._active:
            self._library.gcoll_wait_for(self._handle, 0)
        self._library.gcoll_request_free(self._handle)

    @property
    def _name(self) -> str:
        return "{} on '{}'".format(*self._names)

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
        return self._wait_for(0)

    def wait(self, timeout: float | None = None) -> None:
        """After a DeadlineError or a KeyboardInterrupt, the request is still active."""
        if timeout is None:
            while not self._wait_for(NAP_SECONDS):
                pass
        else:
            self._wait(Timer(timeout))

    def detach(self) -> None:
        """Let this start go on to its end while the program does other things."""
        if self in _running:
            # Until its end, the callback holds the request.
            self._notify(lambda: self)
            _running.discard(self)

    def abort(self) -> None:
        """End an active request now, by failing its communicator on all ranks."""
        if self._active and not self._library.gcoll_wait_for(self._handle, 0):
            check(self._library.gcoll_comm_abort(self._comm))
            while not self._library.gcoll_wait_for(self._handle, _LONGEST_MS):
                pass
        self._mark(False)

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

    def _wait_for(self, seconds: float) -> bool:
        """Whether it has ended. Several threads may ask, and each gets its failure."""
        if self._handle is None:
            return True
        outcome = self._library.gcoll_wait_for(self._handle, math.ceil(seconds * 1000))
        if not outcome:
            return False
        self._active = False
        _running.discard(self)
        if outcome < 0:
            raise last_error(outcome)
        return True

    def _run(self, seconds: float | None = None) -> None:
        """Start it and see it end. Any exception, as from Ctrl-C, takes the arrays back."""
        try:
            self.start()
            if not self._wait_for(0.001):
                self._finish(Timer(seconds))
        except BaseException:
            self.abort()
            raise

    def _finish(self, timer: Timer) -> None:
        """The communicator fails when the time is up."""
        while not self._wait_for(timer.nap()):
            if not timer.left():
                self._time_out(timer.seconds)
                self.wait()

    def _wait(self, timer: Timer) -> None:
        while not self._wait_for(timer.nap()):
            if not timer.left():
                raise self._overdue(timer.seconds)

    def _overdue(self, seconds: float) -> DeadlineError:
        return DeadlineError(
            f"{self._name} did not end within {seconds:.3g} s; make every rank reach this call, "
            "or allow more time. `gcoll status` names the ranks that are missing"
        )

    def _time_out(self, seconds: float) -> None:
        """Soon fails the communicator with the absent ranks' names, unless the request ends."""
        milliseconds = min(max(round(seconds * 1000), 1), _LONGEST_MS)
        check(self._library.gcoll_request_time_out(self._handle, milliseconds))

    def _notify(self, callback: Callable[[], object]) -> None:
        assert self._handle
        _callbacks.notify(self._handle, callback)

    def _is_queued(self) -> bool:
        return bool(check(self._library.gcoll_request_is_queued(self._handle)))

    def _before_start(self) -> None:
        if self._active:
            raise StateError(f"this {self._name} is already active; wait for it first")
        if self._handle is None:
            raise StateError(f"this {self._name} was freed; prepare another")
        if self._stream is not None:
            set_stream(self._comm, self._stream)

    def _mark(self, active: bool) -> None:
        """It comes before the start, because a signal's exception can follow that at once."""
        self._active = active
        if active:
            _running.add(self)
        else:
            _running.discard(self)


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
        request._wait(timer)
