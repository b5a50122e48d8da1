"""One call from its start to its end. Its group's Order says when, and holds the lock meanwhile."""

from typing import NamedTuple

from .._errors import AbortedError, Error
from .._request import Request
from ._call import Call
from ._footprint import Span, spans_of
from ._profiler import Event


class Route(NamedTuple):
    """Equal for messages that match in order. The peer of a receive from any rank is None."""

    receives: bool
    peer: int | None
    tag: int


class Operation:
    # Those that must have ended before this one starts, or be ahead of it on a stream.
    after: "list[Operation] | tuple[()]" = ()
    # Receives that must have chosen their message before this one starts.
    behind: "list[Operation] | tuple[()]" = ()
    # `queued` says that all of it is on a CUDA stream, so that nobody need wait on the host.
    started = queued = ended = False
    failure: Exception | None = None
    event: Event | None = None
    watched: Request | None = None
    _spans: list[Span] | None = None

    def __init__(self, call: Call, seconds: float, route: Route | None = None) -> None:
        """`route` is None for a collective. The group fails if a wait takes over `seconds`."""
        self.call, self.seconds, self.route = call, seconds, route

    @property
    def spans(self) -> list[Span]:
        if self._spans is None:
            self._spans = spans_of(self.call.tensors)
        return self._spans

    def obstacle(self) -> "Operation | None":
        """An operation that keeps this one from starting."""
        for earlier in self.after:
            if not earlier.ended and not (earlier.queued and self.call.turn):
                return earlier
        return next((earlier for earlier in self.behind if not earlier.is_posted()), None)

    def is_posted(self) -> bool:
        return self.ended or (self.started and not self.call.sequel)

    def start(self) -> None:
        call = self.call
        try:
            if call.turn:
                call.turn.begin(each.call.turn for each in self.after if each.call.turn)
            call.copy_in()
            for request in call.requests:
                request.start()
            if call.turn and call.is_queued():
                call.copy_out()
                self.queued = True
                self._end_event()
        except Exception as error:
            self.abort(error)
        except BaseException:
            self.abort(AbortedError("an operation was interrupted as it started; its group failed"))
            raise
        finally:
            self.started = True
            self.after = self.behind = ()

    def running(self, seconds: float = 0) -> Request | None:
        """The first request of a started operation that still runs after waiting that long."""
        for request in self.call.requests:
            try:
                if not request._wait_for(seconds):
                    return request
            except Error as error:
                self._fail(error)
        if self.call.sequel and not self.failure:
            self._proceed()
            return self.running(seconds)
        return None

    def end(self) -> None:
        call = self.call
        if self.failure:
            call.abort()
        elif not self.queued:
            try:
                call.copy_out()
            except Exception as error:
                self.abort(error)
        if self.event:
            self._end_event()
        self.ended = True
        call.release()
        self._spans = self.watched = None

    def abort(self, cause: Exception | None = None) -> None:
        """Fail the group on all ranks, which ends every operation of it."""
        if cause:
            self._fail(cause)
        self.call.abort()

    def _proceed(self) -> None:
        call, sequel = self.call, self.call.sequel
        assert sequel
        call.requests, call.sequel = [], None
        try:
            sequel()
            for request in call.requests:
                request.start()
        except Exception as error:
            self.abort(error)

    def _end_event(self) -> None:
        event, self.event = self.event, None
        if event:
            event.end()

    def _fail(self, error: Exception) -> None:
        self.failure = self.failure or self.call.explained(error)
