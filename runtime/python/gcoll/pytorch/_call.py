"""One call of PyTorch's, as prepared requests.

libgcoll compares the ranks' calls, but some of PyTorch's look alike to it: bool is moved as uint8,
and a coalesced call is several plain ones. Such a call begins with a label: a small operation of
type uint32 whose count says what libgcoll cannot see. Ranks that differ there, or of which only
some have a label, get a mismatch. Calls on uint32 have a label too, so that none passes for one.
"""

import array
import contextlib
from collections.abc import Sequence

import torch

from .._arrays import Memory
from .._communicator import Communicator
from .._errors import ArgumentError, StateError
from .._operations import Op, Operations
from .._request import Request
from ._staging import NATIVE, Staging

_UNLABELLED = NATIVE - {torch.uint32}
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

    def __init__(self, communicator: Communicator, op: Op | None = None, parts: int = 1) -> None:
        """`op` is the program's, where it reduces."""
        Staging.__init__(self, op is not None)
        self.rank, self.size = communicator.rank, communicator.size
        self.requests: list[Request] = []
        # What the labels stand for, to explain a mismatch.
        self.labelled = ""
        self._communicator, self._op, self._parts = communicator, op, parts
        self._submitted = 0
        if parts == 0:
            self._label_parts()

    def abort(self) -> None:
        # A communicator that was freed has nothing left to end.
        with contextlib.suppress(StateError):
            self._communicator.abort()

    def _submit(self, name: str, arrays: Sequence[Memory], *arguments: object) -> None:
        # The usual call has one tensor.
        dtype = self.tensors[0][0].dtype if len(self.tensors) == 1 else self._part_type()
        self._submitted = len(self.tensors)
        if self._parts != 1 and not self.requests:
            self._label_parts()
        if dtype is not None and dtype not in _UNLABELLED:
            self._label_type(name, dtype, arguments)
        self.requests.append(self._communicator._request(name, arrays, arguments))

    def _part_type(self) -> torch.dtype | None:
        dtype = None
        for tensor, _ in self.tensors[self._submitted :]:
            if dtype is not None and tensor.dtype is not dtype:
                raise ArgumentError(f"the call mixes {dtype} and {tensor.dtype}; use one")
            dtype = tensor.dtype
        return dtype

    def _label_parts(self) -> None:
        self.labelled = f"{self._parts} parts"
        self.requests.append(
            self._communicator.prepare.allreduce(_label(_PARTS_LABEL + self._parts))
        )

    def _label_type(self, name: str, dtype: torch.dtype, arguments: Sequence[object]) -> None:
        prepare, label = self._communicator.prepare, _label(_TYPE_LABELS[str(dtype)])
        self.labelled = f"tensors of {dtype}"
        if name in ("send", "recv"):
            *_, peer, tag = arguments
            self.requests.append(getattr(prepare, name)(label, peer, tag=tag))
        else:
            self.requests.append(prepare.allreduce(label, op=self._op or "bor"))


def _label(number: int) -> "array.array[int]":
    return array.array("I", bytes(4 * number))
