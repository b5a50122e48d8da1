"""An operation that is under way, as PyTorch sees it. Its group's Order starts and ends it."""

from datetime import timedelta

import torch
import torch.distributed as dist

from ._order import Operation, Order


class Work(dist.Work):
    def __init__(
        self, order: Order, operation: Operation, results: list[torch.Tensor], group_seconds: float
    ) -> None:
        super().__init__()
        self._order, self._operation, self._results = order, operation, results
        self._group_seconds = group_seconds

    def wait(self, timeout: timedelta | None = None) -> bool:
        """The work goes on if `timeout` passes. The group's own timeout aborts the group."""
        if not self._operation.ended:
            seconds = timeout.total_seconds() if timeout else self._group_seconds
            self._order.wait(self._operation, seconds, aborting=not timeout)
        self._conclude()
        return True

    def is_completed(self) -> bool:
        if not self._order.test(self._operation):
            return False
        self._operation.call.join_stream()
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._operation.failure if self.is_completed() else None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        devices = self._operation.call.devices
        ended: torch.futures.Future[None] = torch.futures.Future(devices=[*devices])
        # C++ callers see an error only if a callback raised it: set_exception is for Python alone.
        future = ended.then(lambda _: self._conclude())
        self._order.notify(self._operation, lambda: ended.set_result(None), self._group_seconds)
        return future

    def _conclude(self) -> list[torch.Tensor]:
        if self._operation.failure:
            raise self._operation.failure
        self._operation.call.join_stream()
        return self._results
