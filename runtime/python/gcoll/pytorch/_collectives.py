"""PyTorch's operations in terms of a communicator's."""

import contextlib
import sys
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._communicator import Communicator
from .._errors import ArgumentError, Error, StateError
from .._operations import Op
from .._request import Request, wait_all
from ._staging import Staging
from ._work import Work

# By number, because pybind11's enums are slow to hash.
_OPS: dict[int, Op] = {
    c10d.ReduceOp.SUM.value: "sum",
    c10d.ReduceOp.PRODUCT.value: "prod",
    c10d.ReduceOp.MIN.value: "min",
    c10d.ReduceOp.MAX.value: "max",
    c10d.ReduceOp.AVG.value: "avg",
    c10d.ReduceOp.BAND.value: "band",
    c10d.ReduceOp.BOR.value: "bor",
    c10d.ReduceOp.BXOR.value: "bxor",
}

Tensors = list[Tensor]


class Collectives:
    """The names and argument orders are PyTorch's."""

    supports_splitting = supports_coalescing = supports_time_estimate = supports_shrinking = False

    def __init__(self, communicator: Communicator, timeout: timedelta) -> None:
        self.communicator, self.timeout = communicator, timeout
        self._prepare = communicator.prepare
        self._rank, self._size = communicator.rank, communicator.size
        self._unawaited: weakref.WeakSet[Request] = weakref.WeakSet()

    def getBackendName(self) -> str:
        return "gcoll"

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout

    def abort(self) -> None:
        self.communicator.abort()

    def shutdown(self) -> None:
        """Other ranks need this one's part of its collectives, unless the program is failing."""
        if sys.exc_info()[0] is None:
            # A failure is for those who wait for the work.
            with contextlib.suppress(Error):
                wait_all(list(self._unawaited), self.timeout.total_seconds())
        # What is still active keeps the communicator.
        with contextlib.suppress(StateError):
            self.communicator.free()

    def barrier(self, opts: Any) -> Work:
        # A negative timeout is one that was not given.
        timeout = opts.timeout if opts.timeout > timedelta(0) else self.timeout
        return self._run([self._prepare.barrier()], Staging(), [], opts, timeout)

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool) -> None:
        self.barrier(opts).wait()

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        staging, root, tensor = Staging(), opts.rootRank, _only(tensors)
        data = staging.read(tensor) if root == self._rank else staging.written(tensor)
        return self._run([self._prepare.broadcast(data, root=root)], staging, tensors, opts)

    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        staging, tensor = Staging(reducing=True), _only(tensors)
        request = self._prepare.allreduce(staging.written(tensor, True), op=_op(opts, tensor))
        return self._run([request], staging, tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        staging = Staging(reducing=True)
        requests = [
            self._prepare.allreduce(staging.written(tensor, True), op=_op(opts, tensor))
            for tensor in tensors
        ]
        return self._run(requests, staging, tensors, opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        staging, root, tensor = Staging(reducing=True), opts.rootRank, _only(tensors)
        data = staging.written(tensor, True) if root == self._rank else staging.read(tensor)
        request = self._prepare.reduce(data, op=_op(opts, tensor), root=root)
        return self._run([request], staging, tensors, opts)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        staging, blocks = Staging(), self._per_rank(outputs)
        own, whole = staging.read(_only(inputs)), staging.written_as_one(blocks)
        counts = [staging.count(block) for block in blocks]
        if len(set(counts)) == 1:
            request = self._prepare.allgather(own, whole)
        else:
            request = self._prepare.allgatherv(own, whole, counts)
        return self._run([request], staging, blocks, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        staging = Staging()
        requests = [
            self._prepare.allgather(staging.read(input), staging.written(output))
            for output, input in zip(outputs, inputs, strict=True)
        ]
        return self._run(requests, staging, outputs, opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        staging, root = Staging(), opts.rootRank
        blocks = self._equal_per_rank(outputs) if root == self._rank else []
        whole = staging.written_as_one(blocks) if blocks else None
        request = self._prepare.gather(staging.read(_only(inputs)), whole, root=root)
        return self._run([request], staging, blocks, opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        staging = Staging()
        own, whole = staging.read(input), staging.written(output)
        request = self._prepare.gather(own, whole, root=opts.rootRank)
        return self._run([request], staging, [output], opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        staging, root = Staging(), opts.rootRank
        whole = staging.read_as_one(self._equal_per_rank(inputs)) if root == self._rank else None
        request = self._prepare.scatter(whole, staging.written(_only(outputs)), root=root)
        return self._run([request], staging, outputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        staging, blocks = Staging(reducing=True), self._per_rank(inputs)
        own, op = staging.written(_only(outputs)), _op(opts, blocks[0])
        if len({block.numel() for block in blocks}) == 1:
            requests = [self._prepare.reduce_scatter(staging.read_as_one(blocks), own, op=op)]
        else:
            requests = [
                self._prepare.reduce(staging.read(block), own, op=op, root=root)
                for root, block in enumerate(blocks)
            ]
        return self._run(requests, staging, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        staging = Staging(reducing=True)
        requests = [
            self._prepare.reduce_scatter(
                staging.read(input), staging.written(output), op=_op(opts, input)
            )
            for output, input in zip(outputs, inputs, strict=True)
        ]
        return self._run(requests, staging, outputs, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        staging = Staging()
        request = self._prepare.alltoallv(
            staging.read_as_one(self._per_rank([inputs])),
            staging.written_as_one(self._per_rank([outputs])),
            [staging.count(block) for block in inputs],
            [staging.count(block) for block in outputs],
        )
        return self._run([request], staging, outputs, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int] | None,
        input_rows: list[int] | None,
        opts: Any,
    ) -> Work:
        staging = Staging()
        source, target = staging.read(input), staging.written(output)
        if output_rows or input_rows:
            in_counts = self._counts(source.numel(), len(input), input_rows)
            out_counts = self._counts(target.numel(), len(output), output_rows)
            request = self._prepare.alltoallv(source, target, in_counts, out_counts)
        else:
            request = self._prepare.alltoall(source, target)
        return self._run([request], staging, [output], opts)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        staging = Staging()
        request = self._prepare.send(staging.read(_only(tensors)), peer, tag=tag)
        return Work([request], staging, tensors, self.timeout).run(True)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        staging = Staging()
        request = self._prepare.recv(staging.written(_only(tensors)), peer, tag=tag)
        return Work([request], staging, tensors, self.timeout).run(True)

    def recv_anysource(self, tensors: Tensors, tag: int) -> NoReturn:
        raise ArgumentError("gcoll cannot receive from any rank; give `src`")

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> NoReturn:
        raise ArgumentError("gcoll has no all_gather_coalesced; call all_gather for each tensor")

    def _run(
        self,
        requests: list[Request],
        staging: Staging,
        results: Tensors,
        opts: Any,
        timeout: timedelta | None = None,
    ) -> Work:
        if later := opts.asyncOp:
            self._unawaited.update(requests)
        return Work(requests, staging, results, timeout or self.timeout).run(later)

    def _per_rank(self, lists: Sequence[Tensors]) -> Tensors:
        if len(lists) != 1 or len(lists[0]) != self._size:
            given = sum(len(tensors) for tensors in lists)
            raise ArgumentError(f"the list has {given} tensors; give {self._size}, one per rank")
        return lists[0]

    def _equal_per_rank(self, lists: Sequence[Tensors]) -> Tensors:
        blocks = self._per_rank(lists)
        if len({block.numel() for block in blocks}) > 1:
            raise ArgumentError("the list's tensors differ in size; make them equal")
        return blocks

    def _counts(self, elements: int, rows: int, split: list[int] | None) -> list[int]:
        split = split or [rows // self._size] * self._size
        if sum(split) != rows:
            raise ArgumentError(
                f"the split sizes {split} do not add up to the tensor's {rows} rows; make them"
            )
        return [part * elements // max(rows, 1) for part in split]


def _only(tensors: Tensors) -> Tensor:
    if len(tensors) != 1:
        raise ArgumentError(f"the call has {len(tensors)} tensors on this rank; give one")
    return tensors[0]


def _op(opts: Any, tensor: Tensor) -> Op:
    kind = opts.reduceOp.op
    op = _OPS.get(int(kind))
    if op is None:
        raise ArgumentError(f"gcoll has no {kind.name}; scale the tensor first, and use SUM")
    if tensor.is_complex() and op not in ("sum", "avg"):
        raise ArgumentError(f"complex tensors have no {kind.name}; use SUM or AVG")
    if tensor.dtype is not torch.bool:
        return op
    if op == "avg":
        raise ArgumentError("a bool tensor has no average; convert it to a number first")
    return "max" if op == "sum" else op
