"""c10d's Store, on the store that the step's agents serve."""

import ctypes
import math
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import torch.distributed as dist
from torch._C._distributed_c10d import Store as BaseStore

from .._errors import DeadlineError, Error
from .._library import check, library
from .._timer import Timer

# In the order of gcoll_store_op.
_GET, _WAIT, _SET, _APPEND, _ADD, _COMPARE_SET, _DELETE, _LIST = range(8)

# Even the shortest timeout must find a key that is there.
_LEAST_SECONDS = 1.0

# Each thread that is in a call has a connection. The others wait here.
_idle: list[ctypes.c_void_p] = []
os.register_at_fork(after_in_child=_idle.clear)

# PyTorch holds only the C++ half of a store.
_kept: list["Store"] = []


class _Answer(NamedTuple):
    found: bool
    value: bytes
    number: int


def _connect() -> ctypes.c_void_p:
    try:
        return _idle.pop()
    except IndexError:
        connection = ctypes.c_void_p()
        check(library().gcoll_store_open(ctypes.byref(connection)))
        return connection


def _await(connection: ctypes.c_void_p, timer: Timer) -> _Answer:
    value, size, number = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_int64()
    places = [ctypes.byref(place) for place in (value, size, number)]
    while True:
        try:
            nap_ms = math.ceil(1000 * timer.nap())
            found = check(library().gcoll_store_answer(connection, nap_ms, *places))
            return _Answer(bool(found), ctypes.string_at(value, size.value), number.value)
        except DeadlineError:
            if not timer.left():
                raise


def _timer(timeout: timedelta, least: float = 0) -> Timer:
    """To c10d, a timeout of 0 is none."""
    return Timer(max(timeout.total_seconds(), least) if timeout else None)


def _bytes(value: bytes | str) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class Store(BaseStore):
    """The stores of one `prefix` have the same keys, on all ranks."""

    timeout: timedelta

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix
        _kept.append(self)
        # This also tells the agent to keep its part of the keys for the other nodes.
        _idle.append(_connect())

    def set(self, key: str, value: bytes | str) -> None:
        self._ask(_SET, key, _bytes(value))

    def append(self, key: str, value: bytes | str) -> None:
        self._ask(_APPEND, key, _bytes(value))

    def add(self, key: str, value: int) -> int:
        return self._ask(_ADD, key, number=value).number

    def compare_set(
        self, key: str, expected_value: bytes | str, desired_value: bytes | str
    ) -> bytes:
        expected = _bytes(expected_value)
        answer = self._ask(_COMPARE_SET, key, expected + _bytes(desired_value), len(expected))
        return answer.value if answer.found else expected

    def delete_key(self, key: str) -> bool:
        return self._ask(_DELETE, key).found

    def check(self, keys: Sequence[str]) -> bool:
        return all(self._ask(_GET, key).found for key in keys)

    def get(self, key: str) -> bytes:
        return self._values([key], self.timeout)[0]

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return self._values(keys, self.timeout)

    def multi_set(self, keys: Sequence[str], values: Sequence[bytes | str]) -> None:
        for key, value in zip(keys, values, strict=True):
            self.set(key, value)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        self._values(keys, self.timeout if timeout is None else timeout)

    def list_keys(self) -> list[str]:
        keys: list[bytes] = []
        node = 0
        while (answer := self._ask(_LIST, "", number=node)).found:
            keys += answer.value.split(b"\0")[:-1]
            node += 1
        return [key.decode().removeprefix(self._prefix) for key in keys]

    def num_keys(self) -> int:
        return len(self.list_keys())

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> "Store":
        twin = Store(self._prefix)
        twin.set_timeout(self.timeout)
        return twin

    # The names under which PyTorch's C++ looks for them.
    deleteKey, getNumKeys = delete_key, num_keys

    def _values(self, keys: Sequence[str], timeout: timedelta) -> list[bytes]:
        timer = _timer(timeout)
        return [self._value(key, timer) for key in keys]

    def _value(self, key: str, timer: Timer) -> bytes:
        try:
            return self._request(timer, _WAIT, key, b"", 0).value
        except DeadlineError:
            if (answer := self._ask(_GET, key)).found:
                return answer.value
        raise dist.DistStoreError(
            f"wait timeout after {1000 * timer.seconds:.0f}ms: no rank has set the key '{key}'; "
            "make every rank reach this point, or allow more time"
        )

    def _ask(self, op: int, key: str, value: bytes = b"", number: int = 0) -> _Answer:
        try:
            return self._request(_timer(self.timeout, _LEAST_SECONDS), op, key, value, number)
        except DeadlineError:
            raise dist.DistStoreError(
                f"the store has not answered in time about '{key}'; check the nodes and the network"
            ) from None

    def _request(self, timer: Timer, op: int, key: str, value: bytes, number: int) -> _Answer:
        if "\0" in key:
            raise dist.DistStoreError(f"the key {key!r} has a NUL character; use one without")
        connection, name = None, (self._prefix + key).encode()
        try:
            connection = _connect()
            check(library().gcoll_store_ask(connection, op, name, value, len(value), number))
            answer = _await(connection, timer)
        except BaseException as error:
            # Its answer may still come.
            library().gcoll_store_close(connection)
            if isinstance(error, Error) and not isinstance(error, DeadlineError):
                raise dist.DistStoreError(str(error)) from None
            raise
        _idle.append(connection)
        return answer
