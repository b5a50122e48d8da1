"""The sum of sparse tensors: ranks tell how many entries they have, and then gather them all.

The second stage can be prepared only after the first, when later collectives have taken their
numbers. So it runs on a communicator that the group keeps for such stages.
"""

import array
import zlib

import torch
from torch import Tensor

from .._communicator import Communicator
from .._errors import ArgumentError, MismatchError
from ._call import Call, abort
from ._streams import Streams


class SparseSum(Call):
    _mismatch: MismatchError | None = None

    def __init__(
        self, communicator: Communicator, streams: Streams, second: Communicator, tensor: Tensor
    ) -> None:
        if not tensor.is_cpu:
            raise ArgumentError(f"a sparse tensor is on {tensor.device}; move it to the CPU")
        super().__init__(communicator, streams, "sum", parts=2)
        self._second, self._tensor = second, tensor
        self._form = f"{tensor.dtype}{list(tensor.shape)}, {tensor.sparse_dim()} dimensions sparse"
        # For each rank: its form's checksum, and its number of entries.
        self._own = array.array("q", [zlib.crc32(self._form.encode()), 0])
        self._all = array.array("q", [0, 0] * self.size)
        self.tensors.append((tensor, True))
        self.allgather(self._own, self._all)
        self.sequel = self._gather_entries

    def copy_in(self) -> None:
        self._entries = self._tensor.detach().coalesce()
        self._own[1] = self._entries._nnz()

    def _gather_entries(self) -> None:
        if other := [rank for rank in range(self.size) if self._all[2 * rank] != self._own[0]]:
            self._mismatch = MismatchError(
                f"ranks disagree: this rank's sparse tensor is {self._form}, and that of the "
                f"group's rank {other[0]} is not; make them alike"
            )
            # All ranks must know of it before one of them aborts the group.
            self.requests.append(self._second.prepare.barrier())
            return
        counts = self._all[1::2]
        self._indices = self._gathered(self._entries.indices().T, counts)
        self._values = self._gathered(self._entries.values(), counts)

    def _gathered(self, rows: Tensor, counts: "array.array[int]") -> Tensor:
        whole = rows.new_empty(sum(counts), *rows.shape[1:])
        row_bytes = rows.shape[1:].numel() * rows.element_size()
        sizes = [count * row_bytes for count in counts]
        own = rows.clone(memory_format=torch.contiguous_format)
        self.requests.append(self._second.prepare.allgatherv(_bytes(own), _bytes(whole), sizes))
        return whole

    def explained(self, error: Exception) -> Exception:
        return self._mismatch or super().explained(error)

    def copy_out(self) -> None:
        if self._mismatch:
            raise self._mismatch
        with torch.inference_mode(self._tensor.is_inference()), torch.no_grad():
            total = torch.sparse_coo_tensor(
                self._indices.T, self._values, self._tensor.shape, check_invariants=False
            )
            self._tensor.copy_(total.coalesce())
        del self._entries, self._indices, self._values

    def abort(self) -> None:
        super().abort()
        abort(self._second)


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)
