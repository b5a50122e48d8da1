"""Communicators, and the two ways to call their operations."""

import array
import ctypes
import queue
from collections.abc import Iterable, Sequence

from . import _background
from ._arrays import Memory
from ._errors import ArgumentError, Error, StateError
from ._library import check, function, integer, last_error, library, set_stream
from ._operations import Operations
from ._request import Request


class Communicator(Operations[None]):
    """A group of ranks, from `gcoll.comm`, `split`, `create` or `shrink`. Operations run now.

    An exception from a signal handler, such as KeyboardInterrupt, ends a waiting operation by
    aborting the communicator.
    """

    def __init__(self, handle: ctypes.c_void_p, name: str, prebuilt: bool) -> None:
        self._handle, self._prebuilt = handle.value, prebuilt
        self.name = name
        self.rank = check(library().gcoll_rank(handle))
        self.size = check(library().gcoll_size(handle))
        self.prepare = Preparer(self)

    def __repr__(self) -> str:
        return f"<gcoll.Communicator {self.name!r}, rank {self.rank} of {self.size}>"

    def __reduce__(self) -> str:
        raise TypeError("a communicator belongs to its process; call gcoll.comm there instead")

    def world_rank(self, rank: int) -> int:
        return check(library().gcoll_world_rank(self._live_handle(), integer(rank, "`rank`")))

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """A collective. Ranks of one color form a communicator, ordered by key and then by rank.

        None or a negative color joins none.
        """
        # gcoll_comm_split would wait where no signal can end it.
        color = -1 if color is None else integer(color, "`color`")
        pairs = array.array("i", [0, 0] * self.size)
        self.allgather(array.array("i", [color, integer(key, "`key`")]), pairs)
        if color < 0:
            return None
        members = [rank for rank in range(self.size) if pairs[2 * rank] == color]
        return self.create(sorted(members, key=lambda rank: pairs[2 * rank + 1]))

    def create(self, ranks: Iterable[int]) -> "Communicator":
        """Form a communicator of these ranks, which alone call this. It does not communicate."""
        members = [integer(rank, "a rank") for rank in ranks]
        listed, made = (ctypes.c_int * len(members))(*members), ctypes.c_void_p()
        create = library().gcoll_comm_create
        check(create(self._live_handle(), listed, len(members), ctypes.byref(made)))
        return Communicator(made, f"{self.name}/{len(members)} ranks from {members[0]}", False)

    def shrink(self) -> "Communicator":
        """Form a communicator of the members that are left, which all call this. This one fails.

        An exception from a signal handler ends the wait, but the rank stays a member.
        """
        handle, made = self._live_handle(), ctypes.c_void_p()
        outcomes: queue.SimpleQueue[Error | None] = queue.SimpleQueue()

        def agree() -> Error | None:
            try:
                check(library().gcoll_comm_shrink(handle, ctypes.byref(made)))
            except Error as error:
                return error
            return None

        _background.run(agree, outcomes.put)
        if error := outcomes.get():
            raise error
        return Communicator(made, f"{self.name}/{library().gcoll_size(made)} survivors", False)

    def set_name(self, name: str) -> None:
        """Local. This rank's errors and `gcoll status` show the name from now on."""
        if not isinstance(name, str) or "\0" in name:
            raise ArgumentError(f"{name!r} is no name; give text without NUL")
        check(library().gcoll_comm_set_name(self._live_handle(), name.encode("ascii", "replace")))
        self.name = name

    def abort(self) -> None:
        """Fail the communicator on all its ranks. Any thread may call this."""
        check(library().gcoll_comm_abort(self._live_handle()))

    def free(self) -> None:
        """Local. Refused while a request is active. Does nothing for a prebuilt communicator."""
        if not self._prebuilt:
            check(library().gcoll_comm_free(self._handle))
            self._handle = None

    def _live_handle(self) -> int:
        if self._handle is None:
            raise StateError(f"the communicator '{self.name}' was freed; create another")
        return self._handle

    def _request(self, name: str, arrays: Sequence[Memory], arguments: Sequence[object]) -> Request:
        handle, prepared = self._live_handle(), ctypes.c_void_p()
        stream = arrays[0].stream if arrays else None
        if stream is not None:
            # Only so does libgcoll take managed memory, and arrays with no address, for a GPU's.
            set_stream(handle, stream)
        if (code := function(name)(handle, *arguments, ctypes.byref(prepared))) < 0:
            raise last_error(code)
        return Request(prepared.value, handle, (name, self.name), arrays, stream)

    def _submit(self, name: str, arrays: Sequence[Memory], *arguments: object) -> None:
        self._request(name, arrays, arguments)._run()


class Preparer(Operations[Request]):
    """`Communicator.prepare`: the same operations, each giving a request that has not started."""

    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        self.rank, self.size = communicator.rank, communicator.size

    def _submit(self, name: str, arrays: Sequence[Memory], *arguments: object) -> Request:
        return self._communicator._request(name, arrays, arguments)


_prebuilt: dict[int | None, Communicator] = {}


def comm(name: str = "world") -> Communicator:
    """Fetch "world", "node", "cross", an axis of --gcoll-mesh, or axes joined by "+".

    It never waits for another rank.
    """
    if not isinstance(name, str) or "\0" in name:
        raise ArgumentError(f"there is no communicator {name!r}; give a name such as 'world'")
    handle = ctypes.c_void_p()
    check(library().gcoll_comm_get(name.encode(errors="replace"), ctypes.byref(handle)))
    if handle.value not in _prebuilt:
        _prebuilt[handle.value] = Communicator(handle, name, True)
    return _prebuilt[handle.value]
