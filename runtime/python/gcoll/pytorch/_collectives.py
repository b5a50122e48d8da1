"""PyTorch's operations in terms of a communicator's."""

import contextlib
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._communicator import Communicator
from .._errors import ArgumentError, Error, StateError
from .._operations import Op
from ._call import Call
from ._order import Operation, Order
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
        self._rank, self._size = communicator.rank, communicator.size
        self._order = Order()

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
                self._order.finish_collectives(self.timeout.total_seconds())
        # What is still active keeps the communicator.
        with contextlib.suppress(StateError):
            self.communicator.free()

    def barrier(self, opts: Any) -> Work:
        call = Call(self.communicator)
        call.barrier()
        # A negative timeout is one that was not given.
        return self._run(call, [], opts, opts.timeout if opts.timeout > timedelta(0) else None)

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool) -> None:
        self.barrier(opts).wait()

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        call, root, tensor = Call(self.communicator), opts.rootRank, _only(tensors)
        call.broadcast(call.read(tensor) if root == self._rank else call.written(tensor), root=root)
        return self._run(call, tensors, opts)

    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        call, tensor = Call(self.communicator, op := _op(opts)), _only(tensors)
        call.allreduce(call.written(tensor, True), op=_op_for(op, tensor))
        return self._run(call, tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        call = Call(self.communicator, op := _op(opts), len(tensors))
        for tensor in tensors:
            call.allreduce(call.written(tensor, True), op=_op_for(op, tensor))
        return self._run(call, tensors, opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        call, root, tensor = Call(self.communicator, op := _op(opts)), opts.rootRank, _only(tensors)
        data = call.written(tensor, True) if root == self._rank else call.read(tensor)
        call.reduce(data, op=_op_for(op, tensor), root=root)
        return self._run(call, tensors, opts)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        call, blocks = Call(self.communicator), self._per_rank(outputs)
        own, whole = call.read(_only(inputs)), call.written_as_one(blocks)
        counts = [call.count(block) for block in blocks]
        if len(set(counts)) == 1:
            call.allgather(own, whole)
        else:
            call.allgatherv(own, whole, counts)
        return self._run(call, blocks, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        call = Call(self.communicator, parts=len(inputs))
        for output, input in zip(outputs, inputs, strict=True):
            call.allgather(call.read(input), call.written(output))
        return self._run(call, outputs, opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        call, root = Call(self.communicator), opts.rootRank
        blocks = self._equal_per_rank(outputs) if root == self._rank else []
        whole = call.written_as_one(blocks) if blocks else None
        call.gather(call.read(_only(inputs)), whole, root=root)
        return self._run(call, blocks, opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        call, root = Call(self.communicator), opts.rootRank
        whole = call.written(output) if root == self._rank else None
        call.gather(call.read(input), whole, root=root)
        return self._run(call, [output], opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        call, root = Call(self.communicator), opts.rootRank
        whole = call.read_as_one(self._equal_per_rank(inputs)) if root == self._rank else None
        call.scatter(whole, call.written(_only(outputs)), root=root)
        return self._run(call, outputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        blocks, output, op = self._per_rank(inputs), _only(outputs), _op(opts)
        even = len({block.numel() for block in blocks}) == 1
        call, op = Call(self.communicator, op, 1 if even else self._size), _op_for(op, blocks[0])
        if even:
            call.reduce_scatter(call.read_as_one(blocks), call.written(output), op=op)
        else:
            for root, block in enumerate(blocks):
                own = call.written(output) if root == self._rank else None
                call.reduce(call.read(block), own, op=op, root=root)
        return self._run(call, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        call = Call(self.communicator, op := _op(opts), len(inputs))
        for output, input in zip(outputs, inputs, strict=True):
            call.reduce_scatter(call.read(input), call.written(output), op=_op_for(op, input))
        return self._run(call, outputs, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        call = Call(self.communicator)
        call.alltoallv(
            call.read_as_one(self._per_rank([inputs])),
            call.written_as_one(self._per_rank([outputs])),
            [call.count(block) for block in inputs],
            [call.count(block) for block in outputs],
        )
        return self._run(call, outputs, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int] | None,
        input_rows: list[int] | None,
        opts: Any,
    ) -> Work:
        call = Call(self.communicator)
        source, target = call.read(input), call.written(output)
        if output_rows or input_rows:
            in_counts = self._counts(source.numel(), len(input), input_rows)
            out_counts = self._counts(target.numel(), len(output), output_rows)
            call.alltoallv(source, target, in_counts, out_counts)
        else:
            call.alltoall(source, target)
        return self._run(call, [output], opts)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        call = Call(self.communicator)
        call.send(call.read(_only(tensors)), peer, tag=tag)
        return self._issue(Operation(call, ("send", peer, tag)), tensors, self.timeout)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        call = Call(self.communicator)
        call.recv(call.written(_only(tensors)), peer, tag=tag)
        return self._issue(Operation(call, ("recv", peer, tag)), tensors, self.timeout)

    def recv_anysource(self, tensors: Tensors, tag: int) -> NoReturn:
        raise ArgumentError("gcoll cannot receive from any rank; give `src`")

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> NoReturn:
        raise ArgumentError("gcoll has no all_gather_coalesced; call all_gather for each tensor")

    def _run(
        self, call: Call, results: Tensors, opts: Any, timeout: timedelta | None = None
    ) -> Work:
        operation, timeout = Operation(call), timeout or self.timeout
        if opts.asyncOp:
            return self._issue(operation, results, timeout)
        seconds = timeout.total_seconds()
        self._order.run(operation, seconds)
        work = Work(self._order, operation, results, seconds)
        work.wait()
        return work

    def _issue(self, operation: Operation, results: Tensors, timeout: timedelta) -> Work:
        self._order.issue(operation)
        return Work(self._order, operation, results, timeout.total_seconds())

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


def _op(opts: Any) -> Op:
    kind = opts.reduceOp.op
    op = _OPS.get(int(kind))
    if op is None:
        raise ArgumentError(f"gcoll has no {kind.name}; scale the tensor first, and use SUM")
    return op


def _op_for(op: Op, tensor: Tensor) -> Op:
    """What libgcoll must do to the tensor as it sees it."""
    if op not in ("sum", "avg") and tensor.is_complex():
        raise ArgumentError(f"complex tensors have no {op.upper()}; use SUM or AVG")
    if tensor.dtype is not torch.bool:
        return op
    if op == "avg":
        raise ArgumentError("a bool tensor has no average; convert it to a number first")
    return "max" if op == "sum" else op
