"""Finding libgcoll, and the signatures of its functions. ctypes releases the GIL for each call."""

import ctypes
import functools
import operator
import os
import threading
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import SupportsIndex

from ._errors import ArgumentError, Error, LibraryError, error_class

_SONAME = "libgcoll.so.0"

# p is a pointer, z a size_t, i an int or an enum, l an int64_t, and s a string. All return an int.
_TYPES = {"p": c_void_p, "z": c_size_t, "i": c_int, "l": c_int64, "s": c_char_p}
_SIGNATURES = {
    "comm_get": "sp",
    "rank": "p",
    "size": "p",
    "world_rank": "pi",
    "comm_create": "ppip",
    "comm_shrink": "pp",
    "comm_set_name": "ps",
    "comm_abort": "p",
    "comm_free": "p",
    "comm_set_stream": "pp",
    "alloc": "zp",
    "free": "p",
    "barrier": "pp",
    "broadcast": "ppziip",
    "reduce": "pppziiip",
    "allreduce": "pppziip",
    "reduce_scatter": "pppziip",
    "allgather": "pppzip",
    "alltoall": "pppzip",
    "gather": "pppziip",
    "scatter": "pppziip",
    "allgatherv": "pppppip",
    "alltoallv": "pppppppip",
    "send": "ppziiip",
    "recv": "ppziiip",
    "start": "p",
    "start_all": "pi",
    "wait_for": "pi",
    "request_notify": "pp",
    "callback_next": "p",
    "request_time_out": "pi",
    "request_is_queued": "p",
    "probe": "pipp",
    "request_free": "p",
    "worker_bind": "p",
    "store_open": "p",
    "store_ask": "pispzl",
    "store_answer": "pippp",
    "store_close": "p",
}


def _candidates() -> list[tuple[str, str]]:
    """Each path to try, and where it comes from."""
    if chosen := os.environ.get("GCOLL_LIBRARY"):
        path = os.path.expanduser(chosen)
        return [(os.path.join(path, _SONAME) if os.path.isdir(path) else path, "GCOLL_LIBRARY")]
    loader = (_SONAME, "LD_LIBRARY_PATH and the system's folders")
    if folder := os.environ.get("GCOLL_LIBDIR"):
        return [(os.path.join(folder, _SONAME), "the step's GCOLL_LIBDIR"), loader]
    return [loader]


def _open() -> ctypes.CDLL:
    # A second copy would count as a second claim on the rank.
    try:
        return ctypes.CDLL(_SONAME, mode=os.RTLD_NOLOAD)
    except OSError:
        attempts = []
    for path, origin in _candidates():
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            attempts.append(f"\n  by {origin}: {error}")
    raise LibraryError(
        "cannot load libgcoll; start the program with `srun --gcoll` or `gcoll run`, or set "
        f"GCOLL_LIBRARY to the path of {_SONAME}. It was looked for{''.join(attempts)}"
    )


@functools.cache
def library() -> ctypes.CDLL:
    loaded = _open()
    try:
        loaded.gcoll_last_error.restype = c_char_p
        for name, signature in _SIGNATURES.items():
            getattr(loaded, f"gcoll_{name}").argtypes = [_TYPES[letter] for letter in signature]
    except AttributeError as error:
        raise LibraryError(f"{error}; set GCOLL_LIBRARY to the path of {_SONAME}") from None
    return loaded


@functools.cache
def function(name: str) -> Callable[..., int]:
    found: Callable[..., int] = getattr(library(), f"gcoll_{name}")
    return found


def last_error(code: int) -> Error:
    """Call this on the thread that got `code`."""
    return error_class(code)(library().gcoll_last_error().decode(errors="replace"))


def check(result: int) -> int:
    if result < 0:
        raise last_error(result)
    return result


@functools.cache
def stream_lock(comm: int) -> "threading.RLock":
    """A communicator has one stream. This keeps it from set_stream until the start that uses it."""
    return threading.RLock()


def set_stream(comm: int, stream: int) -> None:
    with stream_lock(comm):
        check(library().gcoll_comm_set_stream(comm, stream))


def integer(value: SupportsIndex, name: str) -> int:
    """ctypes would silently keep the low bits of a value that an int cannot hold."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} is {value!r}; give an integer") from None
    if not -(1 << 31) <= number < 1 << 31:
        raise ArgumentError(f"{name} is {number}; give an integer of at most 32 bits")
    return number
