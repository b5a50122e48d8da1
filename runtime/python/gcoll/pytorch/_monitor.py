"""monitored_barrier: each rank reports to rank 0, which answers once all have.

As in Gloo, only rank 0 applies the timeout. Programs match the errors' first words, so those are
Gloo's too.
"""

import array

from .._communicator import Communicator
from .._errors import DeadlineError, Error
from .._request import Request, start_all
from .._timer import Timer

# PyTorch's own backends refuse a negative tag, so programs have none.
_TAG = -(1 << 31)


def monitored_barrier(
    communicator: Communicator, seconds: float, group_seconds: float, names_all: bool
) -> None:
    requests: list[Request] = []
    try:
        if communicator.rank == 0:
            _hear_all(communicator, requests, seconds, names_all)
        else:
            _report(communicator, requests, group_seconds)
    except BaseException:
        # The messages that are left would pass for those of the next barrier.
        communicator.abort()
        for request in requests:
            request.abort()
        raise


def _token() -> "array.array[int]":
    return array.array("B", [0])


def _report(communicator: Communicator, requests: list[Request], seconds: float) -> None:
    prepare, timer = communicator.prepare, Timer(seconds)
    try:
        requests += prepare.send(_token(), 0, tag=_TAG), prepare.recv(_token(), 0, tag=_TAG)
        start_all(requests)
        for request in requests:
            request._finish(timer)
    except Error as error:
        raise type(error)(
            f"Rank {communicator.rank} successfully reached monitoredBarrier, but received errors "
            f"while waiting for send/recv from rank 0: {error}"
        ) from None


def _hear_all(
    communicator: Communicator, requests: list[Request], seconds: float, names_all: bool
) -> None:
    others, timer = range(1, communicator.size), Timer(seconds)
    if others and not seconds:
        raise DeadlineError("Rank 0 timed out in monitoredBarrier after 0 ms; allow more time")
    reports = {rank: communicator.prepare.recv(_token(), rank, tag=_TAG) for rank in others}
    requests += reports.values()
    start_all(requests)
    try:
        for request in requests:
            request._finish(timer)
    except Error as error:
        absent = [str(rank) for rank, request in reports.items() if not _has_come(request)]
        who = f"Ranks {', '.join(absent)}" if names_all else f"Rank {absent[0]}"
        raise type(error)(
            f"{who} failed to pass monitoredBarrier in {seconds * 1000:.0f} ms: {error}"
        ) from None
    requests[:] = [communicator.prepare.send(_token(), rank, tag=_TAG) for rank in others]
    start_all(requests)
    for request in requests:
        request.wait()


def _has_come(report: Request) -> bool:
    try:
        return report.test()
    except Error:
        return False
