"""Communicators that are ready when the program starts.

Start the program with `srun --gcoll` or `gcoll run -n N`, then:

    gcoll.comm("world").allreduce(array)

The rules of gcoll.h hold here too.
"""

from ._arrays import Array
from ._communicator import Communicator, Preparer, comm
from ._errors import (
    AbortedError,
    ArgumentError,
    ClaimedError,
    DeadlineError,
    Error,
    LaunchError,
    LibraryError,
    MismatchError,
    PeerError,
    ResourceError,
    StateError,
)
from ._memory import alloc, zeros
from ._operations import Op
from ._request import Request, start_all, wait_all

__all__ = [
    "AbortedError",
    "ArgumentError",
    "Array",
    "ClaimedError",
    "Communicator",
    "DeadlineError",
    "Error",
    "LaunchError",
    "LibraryError",
    "MismatchError",
    "Op",
    "PeerError",
    "Preparer",
    "Request",
    "ResourceError",
    "StateError",
    "alloc",
    "comm",
    "start_all",
    "wait_all",
    "zeros",
]
