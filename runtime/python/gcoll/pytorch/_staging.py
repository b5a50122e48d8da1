"""Making PyTorch's tensors fit libgcoll. A contiguous tensor of a gcoll type is used as it is."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from .._arrays import TYPE_NAMES
from .._errors import ArgumentError

_NATIVE = {getattr(torch, name) for name in TYPE_NAMES}
_PLAIN = (Tensor, torch.nn.Parameter)

# The program's thread and a future's may finish one operation at once.
_copying = threading.Lock()


class Staging:
    """The tensors of one operation, and the copies that remain to be made after it."""

    __slots__ = ("_copies", "_reducing", "_stream")

    def __init__(self, reducing: bool = False) -> None:
        self._reducing = reducing
        self._copies: list[tuple[Tensor, Tensor]] = []
        self._stream: torch.cuda.Stream | None = None

    @property
    def devices(self) -> list[torch.device]:
        """As a Future wants them: none for the CPU."""
        return [self._stream.device] if self._stream else []

    def read(self, tensor: Tensor) -> Tensor:
        return self._typed(tensor if self._fits(tensor) else self._joined([tensor], True))

    def written(self, tensor: Tensor, read: bool = False) -> Tensor:
        if self._fits(tensor):
            return self._typed(tensor)
        return self.written_as_one([tensor], read)

    def read_as_one(self, tensors: Sequence[Tensor]) -> Tensor:
        return self._typed(self._joined(tensors, True))

    def written_as_one(self, tensors: Sequence[Tensor], read: bool = False) -> Tensor:
        whole = self._joined(tensors, read)
        self._copies += zip(tensors, _parts(whole, tensors), strict=True)
        return self._typed(whole)

    def count(self, tensor: Tensor) -> int:
        """The number of elements that libgcoll sees in a tensor that is only moved."""
        return tensor.numel() * (1 if tensor.dtype in _NATIVE else tensor.element_size())

    def finish(self) -> None:
        """Call it when the operation has ended, on a thread that wants the results."""
        if self._stream is None:
            self._copy_out()
            return
        with torch.cuda.stream(self._stream):
            self._copy_out()
        torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)

    def _copy_out(self) -> None:
        if self._copies:
            # The caller may have been in this mode, which is a thread's own.
            with _copying, torch.inference_mode():
                for tensor, part in self._copies:
                    tensor.copy_(part)
                self._copies = []

    def _fits(self, tensor: Tensor) -> bool:
        return (
            type(tensor) in _PLAIN
            and tensor.layout is torch.strided
            and tensor.is_contiguous()
            and not (tensor.is_conj() or tensor.is_neg())
            and not (self._reducing and tensor.dtype is torch.int16)
        )

    def _joined(self, tensors: Sequence[Tensor], filled: bool) -> Tensor:
        first = tensors[0]
        for tensor in tensors:
            if tensor.layout is not torch.strided:
                raise ArgumentError(f"gcoll takes no {tensor.layout} tensor; pass a dense one")
            if tensor.dtype != first.dtype:
                raise ArgumentError(f"the list mixes {first.dtype} and {tensor.dtype}; use one")
        dtype = torch.int32 if self._reducing and first.dtype is torch.int16 else first.dtype
        whole = torch.empty(sum(t.numel() for t in tensors), dtype=dtype, device=first.device)
        if filled:
            for tensor, part in zip(tensors, _parts(whole, tensors), strict=True):
                part.copy_(tensor.detach())
        return whole

    def _typed(self, tensor: Tensor) -> Tensor:
        if tensor.is_cuda:
            self._stream = torch.cuda.current_stream(tensor.device)
        if tensor.dtype in _NATIVE:
            return tensor
        if self._reducing and tensor.dtype is not torch.bool:
            # Any other type is left for the communicator to refuse.
            return torch.view_as_real(tensor) if tensor.is_complex() else tensor
        return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)


def _parts(whole: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    parts = whole.split_with_sizes([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
