"""Starts and ends a group's operations so that they take effect in the order of their issue.

Collectives start in order and end in order. One starts at once, unless an earlier operation uses
its memory and either of them writes there. A send or receive waits in that way for collectives
alone, and otherwise only starts after those with its peer and tag. More order than that would
deadlock a rank that issues a collective and a send, against one that receives first. A receive
from any rank also keeps its place among all receives with its tag.

An operation ends, with its staged outputs copied, on whichever thread sees it done: one that waits
for it, or the one that runs libgcoll's callbacks. The callbacks of futures are the program's and
may block, so they have threads of their own. No thread belongs to an operation.
"""

import collections
import contextlib
import threading
import time
from collections.abc import Callable

from .. import _background
from .._errors import Error
from .._request import Request
from .._timer import Timer
from ._footprint import conflict, may_conflict
from ._operation import Operation, Route

# A lone collective that ends within this time is never entered in the lists.
_MOMENT_SECONDS = 0.005
_TICK_SECONDS = 0.05
# One callback may wait for another's future, as PowerSGD's does.
_CALLERS = 2


class Order:
    def __init__(self) -> None:
        # It guards what follows, and the operations. A signal handler may take it again.
        self._lock = threading.RLock()
        # Those that have not ended, oldest first.
        self._collectives: collections.deque[Operation] = collections.deque()
        self._messages: dict[Operation, None] = {}
        # Those that have not started, by route.
        self._held: dict[Route | None, collections.deque[Operation]] = {}
        # The latest receive from any rank, by tag.
        self._open: dict[int, Operation] = {}
        # Of those whose end is awaited by a future or a stream, and not by a thread.
        self._timers: dict[Operation, Timer] = {}
        self._futures: dict[Operation, list[Callable[[], None]]] = {}
        # The futures' callbacks that can run, the threads that run them, and whether one began
        # since the last tick.
        self._due: collections.deque[Callable[[], None]] = collections.deque()
        self._callers = 0
        self._called = self._ticking = False
        # Of a collective that counted as done when it was queued, until a later one reports it.
        self.unseen_failure: Exception | None = None

    def is_idle(self) -> bool:
        return not (self._collectives or self._messages)

    def run(self, operation: Operation) -> None:
        """Issue a collective, and wait until it has ended or is queued."""
        try:
            if self.is_idle() and not operation.call.turn:
                operation.start()
                if not operation.running(_MOMENT_SECONDS):
                    operation.end()
                    return
            with self._lock:
                self._add(operation)
                # Behind messages alone, it may well end without waking the callbacks' thread.
                if len(self._collectives) == 1 and self._start_unblocked() and not operation.queued:
                    operation.running(_MOMENT_SECONDS)
            self.wait(operation)
        except BaseException:
            # The program takes its tensors back, as after Ctrl-C.
            with self._lock:
                operation.abort()
                for request in operation.call.requests:
                    request.abort()
                self._advance()
            raise

    def issue(self, operation: Operation) -> None:
        with self._lock:
            self._add(operation)
            self._advance(operation)

    def test(self, operation: Operation) -> bool:
        if not operation.ended:
            with self._lock:
                self._advance(operation)
        return operation.ended

    def wait(self, operation: Operation, seconds: float | None = None, queued: bool = True) -> None:
        """Until it has ended, or is queued if `queued` allows that.

        After `seconds` this raises, and the operation goes on. Without them, the operation's own
        timeout fails the group.
        """
        timer, candidate = Timer(seconds or operation.seconds), operation
        while True:
            with self._lock:
                self._advance(candidate)
                if operation.ended or (queued and operation.queued):
                    return
                candidate = self._in_the_way(operation)
                if not (request := candidate.running()):
                    continue
            if not (nap := timer.nap()):
                if seconds:
                    raise request._overdue(seconds)
                request._time_out(operation.seconds)
                nap = _TICK_SECONDS
            # The operation takes note of a failure when it is next asked.
            with contextlib.suppress(Error):
                request._wait_for(nap)

    def finish_collectives(self, seconds: float) -> None:
        with self._lock:
            last = self._collectives[-1] if self._collectives else None
        if last:
            self.wait(last, seconds, queued=False)

    def notify(self, operation: Operation, callback: Callable[[], None]) -> None:
        """Call back when the operation has ended or is queued. Its timeout counts from now."""
        with self._lock:
            if not self.test(operation) and not operation.queued:
                self._futures.setdefault(operation, []).append(callback)
                self._time(operation)
                return
        callback()

    def _add(self, operation: Operation) -> None:
        route = operation.route
        test = may_conflict if route is None else conflict
        after = []
        for earlier in reversed(self._collectives):
            if test(operation.spans, earlier.spans):
                after.append(earlier)
                # Collectives end in order, so it stands for all. One that is only queued does not.
                if not earlier.call.turn:
                    break
        if route is None:
            after += [each for each in self._messages if conflict(operation.spans, each.spans)]
            self._collectives.append(operation)
        else:
            if route.receives:
                self._line_up(operation, route)
            self._messages[operation] = None
        if not operation.started:
            operation.after = after
            self._held.setdefault(route, collections.deque()).append(operation)

    def _line_up(self, receive: Operation, route: Route) -> None:
        """Else one receive could take the message that an earlier one has found."""
        if route.tag in self._open:
            receive.behind = [self._open[route.tag]]
        if route.peer is None:
            self._open[route.tag] = receive
            receive.behind = [*receive.behind] + [
                held[-1]
                for other, held in self._held.items()
                if other and other.receives and other.tag == route.tag
            ]

    def _in_the_way(self, operation: Operation) -> Operation:
        """The started operation that must advance for this one to end."""
        while True:
            if operation.route is None:
                operation = self._collectives[0]
            if operation.started:
                return operation
            obstacle = self._held[operation.route][0].obstacle()
            assert obstacle
            operation = obstacle

    def _advance(self, message: Operation | None = None) -> None:
        """Do all that can be done. Of the running messages, this looks only at the one given."""
        messages = [message] if message else []
        while True:
            if self._held:
                messages += self._start_unblocked()
            if messages:
                each = messages.pop()
                if each.started and each in self._messages:
                    self._look_at(each)
            elif not (self._collectives and self._look_at(self._collectives[0])):
                return

    def _start_unblocked(self) -> list[Operation]:
        started = []
        for route, held in list(self._held.items()):
            while held and not held[0].obstacle():
                started.append(operation := held.popleft())
                operation.start()
                if operation.queued:
                    self._time(operation)
                    self._fall_due(operation)
            if not held:
                self._held.pop(route, None)
        return started

    def _look_at(self, operation: Operation) -> bool:
        """Whether anything changed."""
        if not operation.started:
            return False
        posted = operation.is_posted()
        if request := operation.running():
            self._watch(operation, request)
            return posted != operation.is_posted()
        operation.end()
        if route := operation.route:
            del self._messages[operation]
            if self._open.get(route.tag) is operation:
                del self._open[route.tag]
        else:
            self._collectives.popleft()
            self.unseen_failure = operation.failure if operation.queued else None
            # The next may have run well, but whoever waits for it relies on this one too.
            if operation.failure and self._collectives:
                self._collectives[0].failure = self._collectives[0].failure or operation.failure
        self._timers.pop(operation, None)
        self._fall_due(operation)
        return True

    def _watch(self, operation: Operation, request: Request) -> None:
        if operation.watched is not request:
            request._notify(lambda: self.test(operation))
            operation.watched = request

    def _fall_due(self, operation: Operation) -> None:
        if operation in self._futures:
            self._due += self._futures.pop(operation)
            if self._callers < _CALLERS:
                self._add_caller()

    def _add_caller(self) -> None:
        self._callers += 1
        _background.run(lambda: None, self._call_back)

    def _call_back(self, _: None) -> None:
        while True:
            with self._lock:
                if not self._due:
                    self._callers -= 1
                    return
                callback, self._called = self._due.popleft(), True
            callback()

    def _time(self, operation: Operation) -> None:
        self._timers.setdefault(operation, Timer(operation.seconds))
        if not self._ticking:
            self._ticking = True
            _background.run(self._keep_time, lambda _: None)

    def _keep_time(self) -> None:
        time.sleep(_TICK_SECONDS)
        while _background.conclude(self._tick):
            time.sleep(_TICK_SECONDS)

    def _tick(self) -> bool:
        """Whether another must follow."""
        with self._lock:
            for operation in [each for each, timer in self._timers.items() if not timer.left()]:
                if not self.test(operation):
                    blocker = self._in_the_way(operation)
                    if request := blocker.running():
                        request._time_out(operation.seconds)
                    self._advance(blocker)
            # The callers are all blocked, perhaps on a future that is behind them.
            if self._due and not self._called:
                self._add_caller()
            self._called, self._ticking = False, bool(self._timers or self._due)
            return self._ticking
