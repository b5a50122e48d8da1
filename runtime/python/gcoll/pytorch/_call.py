"""One call of PyTorch's, as prepared requests.

libgcoll compares the ranks' calls, but some of PyTorch's look alike to it: bool is moved as uint8,
and a coalesced call is several plain ones. Such a call begins with a label: a small operation of
type uint32 whose count says what libgcoll cannot see. Ranks that differ there, or of which only
some have a label, get a mismatch. Calls on uint32 have a label too, so that none passes for one.
"""

import array
import contextlib
import ctypes
import functools
from collections.abc import Callable, Sequence

import torch

from .._arrays import TYPE_NAMES, Array, Memory, memory_of
from .._communicator import Communicator
from .._errors import ArgumentError, MismatchError, StateError
from .._library import integer
from .._operations import Op, Operations, _same_size
from .._request import Request
from ._staging import Staging
from ._streams import Streams

_PLAIN_TYPES = {getattr(torch, name): number for number, name in enumerate(TYPE_NAMES)}
del _PLAIN_TYPES[torch.uint32]
# The usual ones come first, so that they have one number in every release of PyTorch.
_LABELLED = "bool int16 uint16 uint32 complex32 complex64 complex128".split()
_LABELLED += "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu".split()
_LABELLED += sorted(
    {str(each)[len("torch.") :] for each in vars(torch).values() if isinstance(each, torch.dtype)}
    - set(_LABELLED)
)
_TYPE_LABELS = {f"torch.{name}": number for number, name in enumerate(_LABELLED, 1)}
_PARTS_LABEL = 100


class Call(Staging, Operations[None]):
    """Stage the tensors of each part of the call, and then name that part's operation."""

    # What the labels stand for, to explain a mismatch.
    _labelled = ""
    # Prepares further requests, once the present ones have ended.
    sequel: Callable[[], None] | None = None
    # Of a receive from any rank, once it is known.
    source: ctypes.c_int | None = None
    _submitted = 0

    def __init__(
        self, communicator: Communicator, streams: Streams, op: Op | None = None, parts: int = 1
    ) -> None:
        """`op` is the program's, where it reduces."""
        Staging.__init__(self, streams, op is not None)
        self.rank, self.size = communicator.rank, communicator.size
        self.requests: list[Request] = []
        self._communicator, self._op, self._parts = communicator, op, parts
        if parts == 0:
            self._label_parts()

    def recv_from_any(self, array: Array, tag: int) -> None:
        # A bad array is refused now, when that costs the group nothing.
        memory_of(array, "array", True)
        source = self.source = ctypes.c_int()
        arguments = integer(tag, "`tag`"), ctypes.byref(source)
        holder = Memory(0, 0, 0, None, source)
        self.requests.append(self._communicator._request("probe", [holder], arguments))
        self.sequel = lambda: self.recv(array, source.value, tag=tag)

    def alltoall_evenly(self, array: Array, out: Array) -> None:
        """As an alltoallv, which other ranks may call with counts of their own."""
        source, target = both = _same_size(array, out)
        blocks = _even_blocks(source.count // self.size, self.size)
        self._submit(
            "alltoallv", both, source.address, *blocks, target.address, *blocks, source.type
        )

    def is_queued(self) -> bool:
        """Of a started call on a GPU. Its labels, which are on the host, do not count."""
        on_gpu = [request for request in self.requests if request._stream is not None]
        return bool(on_gpu) and all(request._is_queued() for request in on_gpu)

    def explained(self, error: Exception) -> Exception:
        if isinstance(error, MismatchError) and self._labelled:
            return MismatchError(
                f"{error}. This rank's call has {self._labelled}, which PyTorch's backend "
                "announces by an operation on uint32"
            )
        return error

    def abort(self) -> None:
        abort(self._communicator)

    def _submit(self, name: str, arrays: Sequence[Memory], *arguments: object) -> None:
        # The usual call has one tensor.
        dtype = self.tensors[0][0].dtype if len(self.tensors) == 1 else self._part_type()
        self._submitted = len(self.tensors)
        if self._parts != 1 and not self.requests:
            self._label_parts()
        if dtype is not None and dtype not in _PLAIN_TYPES:
            self._label_type(name, dtype, arguments)
        if self.turn and arrays and arrays[0].stream is not None:
            arrays[0].stream = self.turn.stream.cuda_stream
        self.requests.append(self._communicator._request(name, arrays, arguments))

    def _part_type(self) -> torch.dtype | None:
        dtype = None
        for tensor, _ in self.tensors[self._submitted :]:
            if dtype is not None and tensor.dtype is not dtype:
                raise ArgumentError(f"the call mixes {dtype} and {tensor.dtype}; use one")
            dtype = tensor.dtype
        return dtype

    def _label_parts(self) -> None:
        self._labelled = f"{self._parts} parts"
        self.requests.append(
            self._communicator.prepare.allreduce(_label(_PARTS_LABEL + self._parts))
        )

    def _label_type(self, name: str, dtype: torch.dtype, arguments: Sequence[object]) -> None:
        prepare, label = self._communicator.prepare, _label(_TYPE_LABELS[str(dtype)])
        self._labelled = f"tensors of {dtype}"
        if name in ("send", "recv"):
            *_, peer, tag = arguments
            self.requests.append(getattr(prepare, name)(label, peer, tag=tag))
        else:
            self.requests.append(prepare.allreduce(label, op=self._op or "bor"))


def plain_memory(tensor: torch.Tensor) -> Memory | None:
    """Of a tensor on the CPU that needs neither a copy nor a label."""
    element = _PLAIN_TYPES.get(tensor.dtype)
    if (
        element is None
        or type(tensor) is not torch.Tensor
        or tensor.layout is not torch.strided
        or not (tensor.is_cpu and tensor.is_contiguous())
        or tensor.is_neg()
    ):
        return None
    return Memory(tensor.data_ptr(), tensor.numel(), element, None, tensor.untyped_storage())


def abort(communicator: Communicator) -> None:
    # A communicator that was freed has nothing left to end.
    with contextlib.suppress(StateError):
        communicator.abort()


@functools.lru_cache(64)
def _even_blocks(count: int, size: int) -> tuple[object, object]:
    sizes = ctypes.c_size_t * size
    return sizes(*[count] * size), sizes(*range(0, count * size, count))


def _label(number: int) -> "array.array[int]":
    return array.array("I", bytes(4 * number))
