"""PyTorch's operations in terms of a communicator's."""

import contextlib
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.autograd import profiler

from .._communicator import Communicator
from .._errors import ArgumentError, Error, StateError
from .._operations import OP_NUMBERS, Op
from ._call import Call, abort, plain_memory
from ._monitor import monitored_barrier
from ._operation import Operation, Route
from ._order import Order
from ._profiler import Event
from ._sparse import SparseSum
from ._streams import Streams
from ._work import Work, Works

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
        self._order, self._streams = Order(), Streams()
        self._issued = 0
        # Stands for the operations that ended within their call.
        self._ended = Operation(self._call(), 0)
        self._ended.ended = True
        # For the second stage of sparse sums, once there is one.
        self._second: Communicator | None = None
        # What has been issued within a coalescing manager.
        self._coalesced: list[Work] | None = None

    def getBackendName(self) -> str:
        return "gcoll"

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout

    def abort(self) -> None:
        self.communicator.abort()
        if self._second:
            abort(self._second)

    def describe(self, description: str, name: str) -> None:
        """Takes the group's `group_desc` and `group_name`."""
        given = description not in ("", "undefined")
        self.communicator.set_name(description.replace("\0", "?") if given else f"group {name}")

    def _get_sequence_number_for_group(self) -> int:
        return self._issued

    def start_coalescing(self) -> None:
        self._coalesced = []

    def end_coalescing(self) -> Works:
        works, self._coalesced = self._coalesced or [], None
        return Works(works)

    def shutdown(self) -> None:
        """Other ranks need this one's part of its collectives, unless the program is failing."""
        if healthy := sys.exc_info()[0] is None:
            # A failure is for those who wait for the work.
            with contextlib.suppress(Error):
                self._order.finish_collectives(self.timeout.total_seconds())
        # What is still active keeps the communicator.
        with contextlib.suppress(StateError):
            self.communicator.free()
            if self._second:
                self._second.free()
        if healthy and self._order.unseen_failure:
            raise self._order.unseen_failure

    def barrier(self, opts: Any) -> Work:
        call = self._call()
        call.barrier()
        call.is_barrier = True
        # A negative timeout is one that was not given.
        timeout = opts.timeout if opts.timeout > timedelta(0) else None
        return self._run("barrier", call, [], [], opts, timeout)

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool) -> None:
        own = self.timeout.total_seconds()
        seconds = opts.timeout.total_seconds() if opts.timeout >= timedelta(0) else own
        monitored_barrier(self.communicator, seconds, own, wait_all_ranks)
        self._order.finish_collectives(own)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        call, root, tensor = self._call(), opts.rootRank, _only(tensors)
        call.broadcast(call.read(tensor) if root == self._rank else call.written(tensor), root=root)
        return self._run("broadcast", call, tensors, tensors, opts)

    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        op, tensor = _op(opts), _only(tensors)
        if self._is_alone(opts) and (data := plain_memory(tensor)):
            # The call that programs make most. With nothing to stage or order, it is half as long.
            self._issued += 1
            arguments = data.address, data.address, data.count, data.type, OP_NUMBERS[op]
            request = self.communicator._request("allreduce", (data,), arguments)
            request._run(self.timeout.total_seconds())
            return Work(self._order, self._ended, tensors)
        if tensor.is_sparse:
            return self._run("sparse_all_reduce", self._sparse(tensor, op), tensors, tensors, opts)
        call = self._call(op)
        call.allreduce(call.written(tensor, True), op=_op_for(op, tensor))
        return self._run("all_reduce", call, tensors, tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        call = self._call(op := _op(opts), len(tensors))
        for tensor in tensors:
            call.allreduce(call.written(tensor, True), op=_op_for(op, tensor))
        return self._run("all_reduce", call, tensors, tensors, opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        call, root, tensor = self._call(op := _op(opts)), opts.rootRank, _only(tensors)
        data = call.written(tensor, True) if root == self._rank else call.read(tensor)
        call.reduce(data, op=_op_for(op, tensor), root=root)
        return self._run("reduce", call, tensors, tensors, opts)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        call, blocks = self._call(), self._per_rank(outputs)
        own, whole = call.read(_only(inputs)), call.written_as_one(blocks)
        counts = [call.count(block) for block in blocks]
        if len(set(counts)) == 1:
            call.allgather(own, whole)
        else:
            call.allgatherv(own, whole, counts)
        return self._run("all_gather", call, inputs, blocks, opts)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        """`outputs` has a list for each rank, like that rank's `inputs`."""
        if len(outputs) != self._size or any(len(each) != len(inputs) for each in outputs):
            raise ArgumentError(
                f"the output lists have {[len(each) for each in outputs]} tensors; give "
                f"{self._size} lists, one per rank, of {len(inputs)} each"
            )
        parts = [self._equal_per_rank([list(blocks)]) for blocks in zip(*outputs, strict=True)]
        call = self._call(parts=len(inputs))
        for blocks, input in zip(parts, inputs, strict=True):
            call.allgather(call.read(input), call.written_as_one(blocks))
        return self._run("all_gather", call, inputs, [t for each in outputs for t in each], opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        call = self._call(parts=len(inputs))
        for output, input in zip(outputs, inputs, strict=True):
            call.allgather(call.read(input), call.written(output))
        return self._run("all_gather", call, inputs, outputs, opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        call, root = self._call(), opts.rootRank
        blocks = self._equal_per_rank(outputs) if root == self._rank else []
        whole = call.written_as_one(blocks) if blocks else None
        call.gather(call.read(_only(inputs)), whole, root=root)
        return self._run("gather", call, inputs, blocks, opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        call, root = self._call(), opts.rootRank
        whole = call.written(output) if root == self._rank else None
        call.gather(call.read(input), whole, root=root)
        return self._run("gather", call, [input], [output], opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        call, root = self._call(), opts.rootRank
        whole = call.read_as_one(self._equal_per_rank(inputs)) if root == self._rank else None
        call.scatter(whole, call.written(_only(outputs)), root=root)
        return self._run("scatter", call, inputs[0] if inputs else [], outputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        blocks, output, op = self._per_rank(inputs), _only(outputs), _op(opts)
        even = len({block.numel() for block in blocks}) == 1
        call, op = self._call(op, 1 if even else self._size), _op_for(op, blocks[0])
        if even:
            call.reduce_scatter(call.read_as_one(blocks), call.written(output), op=op)
        else:
            for root, block in enumerate(blocks):
                own = call.written(output) if root == self._rank else None
                call.reduce(call.read(block), own, op=op, root=root)
        return self._run("reduce_scatter", call, blocks, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        call = self._call(op := _op(opts), len(inputs))
        for output, input in zip(outputs, inputs, strict=True):
            call.reduce_scatter(call.read(input), call.written(output), op=_op_for(op, input))
        return self._run("reduce_scatter", call, inputs, outputs, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        call = self._call()
        call.alltoallv(
            call.read_as_one(self._per_rank([inputs])),
            call.written_as_one(self._per_rank([outputs])),
            [call.count(block) for block in inputs],
            [call.count(block) for block in outputs],
        )
        return self._run("all_to_all", call, inputs, outputs, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int] | None,
        input_rows: list[int] | None,
        opts: Any,
    ) -> Work:
        call = self._call()
        source, target = call.read(input), call.written(output)
        # A rank cannot know that the others' splits are even too, so every call is an alltoallv.
        in_counts = self._counts(source.numel(), input, input_rows)
        out_counts = self._counts(target.numel(), output, output_rows)
        if input_rows or output_rows or not source.numel():
            call.alltoallv(source, target, in_counts, out_counts)
        else:
            call.alltoall_evenly(source, target)
        return self._run("all_to_all", call, [input], [output], opts)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        call = self._message_call(route := Route(False, peer, tag))
        call.send(call.read(_only(tensors)), peer, tag=tag)
        return self._post("send", call, tensors, route)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        call = self._message_call(route := Route(True, peer, tag))
        call.recv(call.written(_only(tensors)), peer, tag=tag)
        return self._post("recv", call, tensors, route)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        call = self._message_call(route := Route(True, None, tag))
        call.recv_from_any(call.written(_only(tensors)), tag)
        return self._post("recvAnySource", call, tensors, route)

    def _is_alone(self, opts: Any) -> bool:
        """Whether the call blocks, and neither other operations nor the profiler concern it."""
        return not opts.asyncOp and self._order.is_idle() and not profiler._is_profiler_enabled

    def _call(self, op: Op | None = None, parts: int = 1) -> Call:
        return Call(self.communicator, self._streams, op, parts)

    def _message_call(self, route: Route) -> Call:
        call = self._call()
        call.purpose = route.receives, route.peer
        return call

    def _sparse(self, tensor: Tensor, op: Op) -> Call:
        if op != "sum":
            raise ArgumentError(f"sparse tensors have no {op.upper()}; use SUM")
        if not self._second:
            self._second = self.communicator.create(range(self._size))
            self._second.set_name(f"{self.communicator.name}/sparse")
        return SparseSum(self.communicator, self._streams, self._second, tensor)

    def _run(
        self,
        title: str,
        call: Call,
        inputs: Tensors,
        results: Tensors,
        opts: Any,
        timeout: timedelta | None = None,
    ) -> Work:
        """`title` and `inputs` are for the profiler."""
        self._issued += 1
        operation = Operation(call, (timeout or self.timeout).total_seconds())
        work = self._work(title, operation, inputs, results)
        if opts.asyncOp:
            self._order.issue(operation)
        else:
            self._order.run(operation)
            work._conclude()
        return work

    def _post(self, title: str, call: Call, tensors: Tensors, route: Route) -> Work:
        operation = Operation(call, self.timeout.total_seconds(), route)
        work = self._work(title, operation, tensors, tensors)
        self._order.issue(operation)
        return work

    def _work(self, title: str, operation: Operation, inputs: Tensors, results: Tensors) -> Work:
        if operation.call.turn:
            operation.call.turn.issue()
        if profiler._is_profiler_enabled:
            operation.event = Event(title, inputs)
        work = Work(self._order, operation, results)
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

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

    def _counts(self, elements: int, tensor: Tensor, split: list[int] | None) -> list[int]:
        if not split:
            if tensor.numel() % self._size:
                raise ArgumentError(
                    f"a tensor has {tensor.numel()} elements; give a multiple of the {self._size} "
                    "ranks, or split sizes"
                )
            return [elements // self._size] * self._size
        rows = len(tensor)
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
    op = _OPS.get(kind.value)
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
