"""The operations of both calling modes. libgcoll sees only addresses, so sizes are checked here."""

import abc
import ctypes
import itertools
import operator
from collections.abc import Sequence
from typing import Generic, Literal, TypeAlias, TypeVar, get_args

from ._arrays import TYPE_NAMES, Array, Memory, memory_of
from ._errors import ArgumentError
from ._library import integer

# In the order of gcoll_op.
Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg", "band", "bor", "bxor"]
OP_NUMBERS = {name: number for number, name in enumerate(get_args(Op))}

_RANK_NONE = -1
_ON_HOST = ctypes.c_int64()

Result = TypeVar("Result")
_Sizes: TypeAlias = "ctypes.Array[ctypes.c_size_t]"


class Operations(abc.ABC, Generic[Result]):
    """Arrays may have any shape: only their elements count, in C order.

    Where `out` may be left out, the operation is then in place. The others are in place when the
    small array is this rank's slice of the large one.
    """

    rank: int
    size: int

    @abc.abstractmethod
    def _submit(self, name: str, arrays: Sequence[Memory], *arguments: object) -> Result:
        """`arguments` are those of gcoll_`name`, between the communicator and the request."""

    def barrier(self) -> Result:
        return self._submit("barrier", ())

    def broadcast(self, array: Array, *, root: int = 0) -> Result:
        root = integer(root, "`root`")
        data = memory_of(array, "array", root != self.rank)
        return self._submit("broadcast", (data,), data.address, data.count, data.type, root)

    def reduce(self, array: Array, out: Array = None, *, op: Op = "sum", root: int = 0) -> Result:
        """Only the root's `out` is used."""
        root = integer(root, "`root`")
        if root == self.rank:
            source, target = both = _same_size(array, out)
        else:
            source, target = both = _unwritten(array)
        return self._submit("reduce", both, *_call(source, target, source), _op(op), root)

    def allreduce(self, array: Array, out: Array = None, *, op: Op = "sum") -> Result:
        source, target = both = _same_size(array, out)
        return self._submit("allreduce", both, *_call(source, target, source), _op(op))

    def reduce_scatter(self, array: Array, out: Array, *, op: Op = "sum") -> Result:
        """`array` has a block of the size of `out` for each rank."""
        source, target = both = _pair(array, out)
        self._check_blocks(source, "array", target)
        return self._submit("reduce_scatter", both, *_call(source, target, target), _op(op))

    def allgather(self, array: Array, out: Array) -> Result:
        """`out` has a block of the size of `array` for each rank."""
        source, target = both = _pair(array, out)
        self._check_blocks(target, "out", source)
        return self._submit("allgather", both, *_call(source, target, source))

    def alltoall(self, array: Array, out: Array = None) -> Result:
        source, target = both = _same_size(array, out)
        count, rest = divmod(source.count, self.size)
        if rest:
            raise ArgumentError(
                f"`array` has {source.count} elements; give a multiple of the {self.size} ranks, "
                "or use alltoallv"
            )
        return self._submit("alltoall", both, source.address, target.address, count, source.type)

    def gather(self, array: Array, out: Array = None, *, root: int = 0) -> Result:
        """Only the root needs `out`."""
        root = integer(root, "`root`")
        if root == self.rank:
            source, target = both = _pair(array, out)
            self._check_blocks(target, "out", source)
        else:
            source, target = both = _unwritten(array)
        return self._submit("gather", both, *_call(source, target, source), root)

    def scatter(self, array: Array, out: Array, *, root: int = 0) -> Result:
        """Only the root needs `array`; the others may pass None."""
        root = integer(root, "`root`")
        if root == self.rank:
            source, target = _pair(array, out)
            self._check_blocks(source, "array", target)
        else:
            target = memory_of(out, "out", True)
            source = _absent(target)
        return self._submit("scatter", (source, target), *_call(source, target, target), root)

    def allgatherv(
        self, array: Array, out: Array, counts: Sequence[int], offsets: Sequence[int] | None = None
    ) -> Result:
        """Rank r's `array` has `counts[r]` elements. By default the blocks follow each other."""
        source, target = both = _pair(array, out)
        blocks = self._blocks(target, "out", "", counts, offsets)
        if source.count != blocks[0][self.rank]:
            raise ArgumentError(
                f"`array` has {source.count} elements and `counts[{self.rank}]` is "
                f"{blocks[0][self.rank]}; make them equal"
            )
        addresses = source.address, target.address
        return self._submit("allgatherv", both, *addresses, *blocks, source.type)

    def alltoallv(
        self,
        array: Array,
        out: Array,
        in_counts: Sequence[int],
        out_counts: Sequence[int],
        in_offsets: Sequence[int] | None = None,
        out_offsets: Sequence[int] | None = None,
    ) -> Result:
        """Rank r is sent `in_counts[r]` elements, and `out_counts[r]` come from it."""
        source, target = both = _pair(array, out)
        # With no address at all, libgcoll would guess between the host and a GPU.
        address = source.address or (ctypes.addressof(_ON_HOST) if source.stream is None else 0)
        sent = address, *self._blocks(source, "array", "in_", in_counts, in_offsets)
        received = target.address, *self._blocks(target, "out", "out_", out_counts, out_offsets)
        return self._submit("alltoallv", both, *sent, *received, source.type)

    def send(self, array: Array, peer: int | None, *, tag: int = 0) -> Result:
        """May wait for its receive. A peer of None is nobody."""
        return self._message("send", memory_of(array, "array", False), peer, tag)

    def recv(self, array: Array, peer: int | None, *, tag: int = 0) -> Result:
        """Messages match in order per peer and tag, and have the same size and type."""
        return self._message("recv", memory_of(array, "array", True), peer, tag)

    def _message(self, name: str, data: Memory, peer: int | None, tag: int) -> Result:
        envelope = _RANK_NONE if peer is None else integer(peer, "`peer`"), integer(tag, "`tag`")
        return self._submit(name, (data,), data.address, data.count, data.type, *envelope)

    def _check_blocks(self, large: Memory, name: str, block: Memory) -> None:
        if large.count != block.count * self.size:
            raise ArgumentError(
                f"`{name}` has {large.count} elements; give {block.count * self.size}, which is "
                f"{block.count} for each of {self.size} ranks"
            )

    def _blocks(
        self,
        memory: Memory,
        name: str,
        prefix: str,
        counts: Sequence[int],
        offsets: Sequence[int] | None,
    ) -> tuple[_Sizes, _Sizes]:
        counts = self._per_rank(counts, f"{prefix}counts")
        if offsets is None:
            offsets = [0, *itertools.accumulate(counts[:-1])]
        offsets = self._per_rank(offsets, f"{prefix}offsets")
        ends = [offset + count for offset, count in zip(offsets, counts, strict=True) if count]
        if max(ends, default=0) > memory.count:
            raise ArgumentError(
                f"`{name}` has {memory.count} elements and its blocks reach to {max(ends)}; give "
                f"a larger array, or check `{prefix}counts` and `{prefix}offsets`"
            )
        sizes = ctypes.c_size_t * self.size
        return sizes(*counts), sizes(*offsets)

    def _per_rank(self, values: Sequence[int], name: str) -> list[int]:
        try:
            numbers = [operator.index(value) for value in values]
        except TypeError:
            numbers = []
        if len(numbers) != self.size or min(numbers) < 0:
            raise ArgumentError(
                f"`{name}` is {values!r:.100}; give {self.size} integers of 0 or more, one for "
                "each rank"
            )
        return numbers


def _op(op: Op) -> int:
    try:
        return OP_NUMBERS[op]
    except (KeyError, TypeError):
        raise ArgumentError(f"{op!r} is no operation; use one of {', '.join(OP_NUMBERS)}") from None


def _call(source: Memory, target: Memory, block: Memory) -> tuple[int, int, int, int]:
    return source.address, target.address, block.count, block.type


def _absent(like: Memory) -> Memory:
    return Memory(0, 0, like.type, like.stream, None)


def _unwritten(array: Array) -> tuple[Memory, Memory]:
    source = memory_of(array, "array", False)
    return source, _absent(source)


def _pair(array: Array, out: Array) -> tuple[Memory, Memory]:
    source, target = memory_of(array, "array", False), memory_of(out, "out", True)
    if source.type != target.type:
        raise ArgumentError(
            f"`array` is {TYPE_NAMES[source.type]} and `out` is {TYPE_NAMES[target.type]}; give "
            "both the same type"
        )
    if (source.stream is None) != (target.stream is None):
        raise ArgumentError("only one of `array` and `out` is on a GPU; put both on one device")
    return source, target


def _same_size(array: Array, out: Array) -> tuple[Memory, Memory]:
    if out is None:
        source = memory_of(array, "array", True)
        return source, source
    source, target = _pair(array, out)
    if source.count != target.count:
        raise ArgumentError(
            f"`array` has {source.count} elements and `out` has {target.count}; make them equal"
        )
    return source, target
