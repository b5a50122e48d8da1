"""Making PyTorch's tensors fit libgcoll. A contiguous tensor of a gcoll type is used as it is."""

import contextlib
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from .._arrays import TYPE_NAMES
from .._errors import ArgumentError
from ._streams import Streams, Turn

NATIVE = {getattr(torch, name) for name in TYPE_NAMES}
_PLAIN = (Tensor, torch.nn.Parameter)


class Staging:
    """The tensors of one operation, and the copies to make just before it and just after it."""

    # Where the tensors are on a GPU.
    turn: Turn | None = None
    # Tells the streams of messages apart.
    purpose: Hashable = None
    is_barrier = False

    def __init__(self, streams: Streams, reducing: bool) -> None:
        # The program's tensors, each with whether the operation writes it.
        self.tensors: list[tuple[Tensor, bool]] = []
        self._streams, self._reducing = streams, reducing
        self._copies_in: list[tuple[Tensor, Tensor]] = []
        self._copies_out: list[tuple[Tensor, Tensor]] = []

    def read(self, tensor: Tensor) -> Tensor:
        if not self._fits(tensor):
            return self.read_as_one([tensor])
        self.tensors.append((tensor, False))
        return self._typed(tensor)

    def written(self, tensor: Tensor, read: bool = False) -> Tensor:
        if not self._fits(tensor):
            return self._joined([tensor], read, True)
        self.tensors.append((tensor, True))
        return self._typed(tensor)

    def read_as_one(self, tensors: Sequence[Tensor]) -> Tensor:
        return self._joined(tensors, True, False)

    def written_as_one(self, tensors: Sequence[Tensor]) -> Tensor:
        return self._joined(tensors, False, True)

    def count(self, tensor: Tensor) -> int:
        """The number of elements that libgcoll sees in a tensor that is only moved."""
        return tensor.numel() * (1 if tensor.dtype in NATIVE else tensor.element_size())

    def copy_in(self) -> None:
        if self._copies_in:
            self._copy(self._copies_in)

    def copy_out(self) -> None:
        if self._copies_out:
            self._copy(self._copies_out)
        if self.turn:
            self.turn.end()

    def join(self) -> None:
        """Let the calling thread see the results."""
        if self.turn:
            self.turn.join()
        elif self.is_barrier:
            self._streams.synchronize()

    def release(self) -> None:
        self.tensors, self._copies_in, self._copies_out = [], [], []

    def _copy(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        # The caller may have been in inference mode, which is a thread's own.
        with self.turn.current() if self.turn else contextlib.nullcontext(), torch.inference_mode():
            for target, source in pairs:
                target.copy_(source)
                # The copy may run after the operation has let go of its tensors.
                if self.turn:
                    target.record_stream(self.turn.stream)
                    source.record_stream(self.turn.stream)

    def _fits(self, tensor: Tensor) -> bool:
        return (
            type(tensor) in _PLAIN
            and tensor.layout is torch.strided
            and tensor.is_contiguous()
            and not (tensor.is_conj() or tensor.is_neg())
            and not (self._reducing and tensor.dtype is torch.int16)
        )

    def _joined(self, tensors: Sequence[Tensor], read: bool, written: bool) -> Tensor:
        first = tensors[0]
        for tensor in tensors:
            if tensor.layout is not torch.strided:
                raise ArgumentError(f"this call takes no {tensor.layout} tensor; pass a dense one")
            if tensor.dtype != first.dtype:
                raise ArgumentError(f"the list mixes {first.dtype} and {tensor.dtype}; use one")
        dtype = torch.int32 if self._reducing and first.dtype is torch.int16 else first.dtype
        sizes = [tensor.numel() for tensor in tensors]
        whole = torch.empty(sum(sizes), dtype=dtype, device=first.device)
        for tensor, part in zip(tensors, whole.split_with_sizes(sizes), strict=True):
            shaped = part.view(tensor.shape)
            self.tensors.append((tensor, written))
            if read:
                self._copies_in.append((shaped, tensor))
            if written:
                self._copies_out.append((tensor, shaped))
        return self._typed(whole)

    def _typed(self, tensor: Tensor) -> Tensor:
        if tensor.is_cuda and not self.turn:
            self.turn = Turn(self._streams.get(tensor.device, self.purpose))
        if tensor.dtype in NATIVE:
            return tensor
        if self._reducing and tensor.dtype is not torch.bool:
            # Any other type is left for the communicator to refuse.
            return torch.view_as_real(tensor) if tensor.is_complex() else tensor
        return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)
