"""An operation that is under way, as PyTorch sees it."""

from datetime import timedelta

import torch
import torch.distributed as dist

from .. import _background
from .._errors import DeadlineError, Error
from .._request import Request, detach_all, wait_all
from ._staging import Staging


class Work(dist.Work):
    def __init__(
        self,
        requests: list[Request],
        staging: Staging,
        results: list[torch.Tensor],
        group_timeout: timedelta,
    ) -> None:
        super().__init__()
        self._requests, self._staging, self._results = requests, staging, results
        self._group_timeout = group_timeout
        self._failure: Error | None = None
        self._ended = False

    def run(self, in_background: bool) -> "Work":
        try:
            for request in self._requests:
                request.start()
            if in_background:
                detach_all(self._requests)
            else:
                self.wait()
        except BaseException:
            self._abort()
            raise
        return self

    def wait(self, timeout: timedelta | None = None) -> bool:
        """The work goes on if `timeout` passes. The group's own timeout aborts the group."""
        if timeout and not self._failure:
            wait_all(self._requests, timeout.total_seconds())
        if not self._ended:
            self._await_end()
        self._conclude()
        return True

    def is_completed(self) -> bool:
        try:
            if not all(request.test() for request in self._requests):
                return False
        except Error as error:
            self._failure = self._failure or error
        else:
            self._conclude()
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Error | None:
        self.is_completed()
        return self._failure

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        ended: torch.futures.Future[None] = torch.futures.Future(devices=[*self._staging.devices])
        # C++ callers see an error only if a callback raised it: set_exception is for Python alone.
        future = ended.then(lambda _: self._conclude())
        if self.is_completed():
            ended.set_result(None)
        else:
            _background.run(self._await_end, ended.set_result)
        return future

    def _await_end(self) -> None:
        try:
            for request in self._requests:
                request.wait(self._group_timeout.total_seconds())
        except Error as error:
            self._failure = self._failure or error
            if isinstance(error, DeadlineError):
                self._abort()
        self._ended = True

    def _abort(self) -> None:
        for request in self._requests:
            request.abort()

    def _conclude(self) -> list[torch.Tensor]:
        if self._failure:
            raise self._failure
        self._staging.finish()
        return self._results
