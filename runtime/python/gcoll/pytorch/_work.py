"""An operation that is under way, as PyTorch sees it. Its group's Order starts and ends it."""

import contextlib
from datetime import timedelta

import torch
import torch.distributed as dist

from .._errors import StateError
from ._operation import Operation
from ._order import Order
from ._streams import Turn

_Future = torch.futures.Future[list[torch.Tensor]]


class Work(dist.Work):
    def __init__(self, order: Order, operation: Operation, results: list[torch.Tensor]) -> None:
        super().__init__()
        self._order, self._operation, self._results = order, operation, results

    def wait(self, timeout: timedelta | None = None) -> bool:
        """The work goes on if `timeout` passes. The group's own timeout aborts the group.

        As with NCCL, only a `timeout` makes the host wait for what is queued on a stream.
        """
        if not self._operation.ended:
            seconds = timeout.total_seconds() if timeout else None
            self._order.wait(self._operation, seconds, queued=not timeout)
        self._conclude()
        if timeout and (turn := self._operation.call.turn):
            turn.synchronize()
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        if not self._order.test(self._operation):
            return False
        turn = self._operation.call.turn
        return not turn or bool(self._operation.failure) or turn.has_ended()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._operation.failure if self.is_completed() else None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def source_rank(self) -> int:
        route, found = self._operation.route, self._operation.call.source
        if not route or not route.receives or not self.is_completed():
            raise StateError("only a receive that has ended has a source; wait for one first")
        self._conclude()
        return found.value if found is not None else route.peer or 0

    _source_rank = source_rank

    def get_future(self) -> _Future:
        turn = self._operation.call.turn
        ended: torch.futures.Future[None] = torch.futures.Future(
            devices=[turn.stream.device] if turn else []
        )
        # C++ callers see an error only if a callback raised it: set_exception is for Python alone.
        future = ended.then(lambda _: self._conclude())
        self._order.notify(self._operation, lambda: _complete(ended, turn))
        return future

    def _conclude(self) -> list[torch.Tensor]:
        if self._operation.failure:
            raise self._operation.failure
        self._operation.call.join()
        return self._results


class Works(dist.Work):
    """All that was issued within a coalescing manager."""

    def __init__(self, works: list[Work]) -> None:
        super().__init__()
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def result(self) -> list[torch.Tensor]:
        return [tensor for work in self._works for tensor in work.result()]

    def get_future(self) -> _Future:
        futures = [work.get_future() for work in self._works]
        turns = [turn for work in self._works if (turn := work._operation.call.turn)]
        ended: torch.futures.Future[None] = torch.futures.Future(
            devices=[turn.stream.device for turn in turns[:1]]
        )
        future = ended.then(lambda _: self.result())
        torch.futures.collect_all(futures).then(lambda _: _complete(ended, next(iter(turns), None)))
        return future


def _complete(future: torch.futures.Future[None], turn: Turn | None) -> None:
    # A future runs its callbacks on the GPU that is current as it completes.
    with turn.current() if turn else contextlib.nullcontext():
        future.set_result(None)
