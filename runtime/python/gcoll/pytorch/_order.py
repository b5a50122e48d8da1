"""Starts and ends a group's operations so that they take effect in the order of their issue.

Collectives start in order and end in order. One starts at once, unless an earlier operation uses
its memory and either of them writes there. A send or receive waits in that way for collectives
alone, and otherwise only starts after those with its peer and tag. More order than that would
deadlock a rank that issues a collective and a send, against one that receives first.

An operation ends, with its staged outputs copied, on whichever thread sees it done. One thread
waits in libgcoll for the oldest collective and one for the oldest message, which advances them
all. libgcoll has no wait for any of several requests, so a third looks at the other messages now
and then. The number of threads thus does not grow with the operations.
"""

import collections
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable

from .. import _background
from .._errors import AbortedError, Error, MismatchError
from .._request import POLL_SECONDS, watch_all
from .._timer import Timer
from ._call import Call
from ._footprint import Span, conflict, may_conflict, spans_of

_SWEEP_SECONDS = 0.01
_SWEEP_SECONDS_PER_MESSAGE = 0.00005
_SWEEP_SECONDS_AT_MOST = 0.5


class Operation:
    """`route` is None for a collective, and equal for messages that match in order."""

    __slots__ = ("_spans", "after", "call", "ended", "failure", "route", "started")

    def __init__(self, call: Call, route: Hashable = None) -> None:
        self.call, self.route = call, route
        self.after: list[Operation] = []
        self.started = self.ended = False
        self.failure: Exception | None = None
        self._spans: list[Span] | None = None

    @property
    def spans(self) -> list[Span]:
        if self._spans is None:
            self._spans = spans_of(self.call.tensors)
        return self._spans

    def start(self) -> None:
        try:
            self.call.copy_in()
            for request in self.call.requests:
                request.start()
        except Exception as error:
            self.abort(error)
        except BaseException:
            self.abort(AbortedError("an operation was interrupted as it started; its group failed"))
            raise
        finally:
            self.started = True

    def is_done(self) -> bool:
        done = self.started
        for request in self.call.requests if done else ():
            try:
                done &= request.test()
            except Error as error:
                self._fail(error)
        return done

    def end(self) -> None:
        if not self.failure:
            try:
                self.call.copy_out()
            except Exception as error:
                self.abort(error)
        self.ended = True
        self.call.tensors, self._spans = [], None

    def abort(self, cause: Exception | None = None) -> None:
        """Fail the group on all ranks, which ends every operation of it."""
        if cause:
            self._fail(cause)
        self.call.abort()

    def overdue(self, seconds: float) -> Error:
        return self.call.requests[-1]._overdue(seconds)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, MismatchError) and self.call.labelled:
            error = MismatchError(
                f"{error}. This rank's call has {self.call.labelled}, which PyTorch's backend "
                "announces by an operation on uint32"
            )
        self.failure = self.failure or error


class Order:
    def __init__(self) -> None:
        # It guards what follows, and the operations' requests. A signal handler may take it again.
        self._changed = threading.Condition()
        # Those that have not ended, oldest first.
        self._collectives: collections.deque[Operation] = collections.deque()
        self._messages: dict[Operation, None] = {}
        # Those that have not started, by route.
        self._held: dict[Hashable, collections.deque[Operation]] = {}
        self._futures: dict[Operation, tuple[Timer, list[Callable[[], None]]]] = {}
        # The callbacks of those that have ended. They run without the lock, and may block.
        self._due: collections.deque[Callable[[], None]] = collections.deque()
        self._sweeping = False

    def run(self, operation: Operation, seconds: float) -> None:
        """Issue a collective, and wait for it."""
        try:
            if not self._collectives and not self._messages:
                operation.start()
                if _soon_done(operation):
                    operation.end()
                    return
            with self._changed:
                self._add(operation)
                self._start_unblocked()
                if self._messages and self._collectives[0] is operation:
                    _soon_done(operation)
            self.wait(operation, seconds, aborting=True)
        except BaseException:
            # The program takes its tensors back, as after Ctrl-C.
            with self._changed:
                operation.abort()
                for request in operation.call.requests:
                    request.abort()
                self._attend()
            raise

    def issue(self, operation: Operation) -> None:
        with self._changed:
            self._add(operation)
            self._attend(operation)

    def test(self, operation: Operation) -> bool:
        if not operation.ended:
            with self._changed:
                self._attend(operation)
        return operation.ended

    def wait(self, operation: Operation, seconds: float, aborting: bool) -> None:
        """When the time is up, either the group fails, or this raises and the operation goes on."""
        timer = Timer(seconds)
        with self._changed:
            self._attend(operation)
            while not operation.ended:
                if operation.route is not None:
                    self._watch(operation)
                if not (nap := timer.nap()):
                    if not aborting:
                        raise operation.overdue(seconds)
                    operation.abort(operation.overdue(seconds))
                    timer = Timer(None)
                self._changed.wait(nap)
                self._attend(operation)

    def finish_collectives(self, seconds: float) -> None:
        with self._changed:
            if self._collectives:
                self.wait(self._collectives[-1], seconds, aborting=False)

    def notify(self, operation: Operation, callback: Callable[[], None], seconds: float) -> None:
        """Call back when the operation has ended. The group fails if that takes over `seconds`."""
        with self._changed:
            if not self.test(operation):
                self._futures.setdefault(operation, (Timer(seconds), []))[1].append(callback)
                self._attend()
                return
        callback()

    def _add(self, operation: Operation) -> None:
        # Collectives end in order, so the latest one that is in the way stands for them all.
        test = may_conflict if operation.route is None else conflict
        for earlier in reversed(self._collectives):
            if test(operation.spans, earlier.spans):
                operation.after.append(earlier)
                break
        if operation.route is None:
            operation.after += [m for m in self._messages if conflict(operation.spans, m.spans)]
            self._collectives.append(operation)
        else:
            self._messages[operation] = None
        if not operation.started:
            self._held.setdefault(operation.route, collections.deque()).append(operation)

    def _attend(self, *operations: Operation) -> None:
        """For the program's threads, which must not run other operations' callbacks."""
        if self._advance(operations):
            _background.run(lambda: None, lambda _: self._call_back())

    def _advance(self, candidates: Iterable[Operation]) -> bool:
        """Do all that can be done, and say whether callbacks came due.

        Of the messages, it looks only at the oldest and at those among `candidates`.
        """
        due = len(self._due)
        self._start_unblocked()
        for message in candidates:
            if message in self._messages and message.is_done():
                self._end(message)
        while oldest := next((each for each in self._oldest() if each.is_done()), None):
            self._end(oldest)
        for oldest in self._oldest():
            self._watch(oldest)
        # If a callback blocks, the next sweep takes over those behind it.
        if not self._sweeping and (self._futures or self._due or len(self._messages) > 1):
            self._sweep_later()
        return len(self._due) > due

    def _oldest(self) -> Iterable[Operation]:
        """The oldest collective, and the oldest message that has started."""
        if self._collectives:
            yield self._collectives[0]
        for message in self._messages:
            if message.started:
                yield message
                return

    def _start_unblocked(self) -> None:
        for route, held in list(self._held.items()):
            while held and all(earlier.ended for earlier in held[0].after):
                operation = held.popleft()
                operation.after = []
                operation.start()
            if not held:
                self._held.pop(route, None)

    def _end(self, operation: Operation) -> None:
        operation.end()
        self._messages.pop(operation, None)
        while self._collectives and self._collectives[0].ended:
            failure = self._collectives.popleft().failure
            # The next may have run well, but whoever waits for it relies on this one too.
            if failure and self._collectives:
                self._collectives[0].failure = self._collectives[0].failure or failure
        if operation in self._futures:
            self._due += self._futures.pop(operation)[1]
        self._changed.notify_all()
        self._start_unblocked()

    def _watch(self, operation: Operation) -> None:
        if operation.started:
            watch_all(operation.call.requests, lambda: self._woken(operation))

    def _woken(self, operation: Operation) -> None:
        with self._changed:
            self._advance([operation])
        self._call_back()

    def _sweep_later(self) -> None:
        self._sweeping = True
        seconds = _SWEEP_SECONDS + _SWEEP_SECONDS_PER_MESSAGE * len(self._messages)
        _background.run(lambda: time.sleep(min(seconds, _SWEEP_SECONDS_AT_MOST)), self._sweep)

    def _sweep(self, _: None) -> None:
        with self._changed:
            self._sweeping = False
            for operation, (timer, _callbacks) in self._futures.items():
                if not timer.left() and not operation.failure:
                    operation.abort(operation.overdue(timer.seconds))
            self._advance(list(self._messages))
        self._call_back()

    def _call_back(self) -> None:
        while True:
            try:
                callback = self._due.popleft()
            except IndexError:
                return
            callback()


def _soon_done(operation: Operation) -> bool:
    """Polls for a moment, since handing a short wait to another thread takes longer than it."""
    if operation.is_done():
        return True
    until = time.monotonic() + POLL_SECONDS
    while time.monotonic() < until:
        os.sched_yield()
        if operation.is_done():
            return True
    return False
