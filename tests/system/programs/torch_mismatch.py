"""Calls that differ between ranks, also where libgcoll would see the same bytes. Three ranks."""

import functools
import itertools
from datetime import timedelta

import gcoll
import torch
import torch.distributed as dist
from python_checks import raises, run_checks
from torch.distributed import ReduceOp
from torch.distributed import distributed_c10d as c10d

dist.init_process_group("gcoll", init_method="gcoll://")
rank, size = dist.get_rank(), dist.get_world_size()
ODD = rank == 1


def ones(count, dtype=torch.float32):
    return torch.ones(count, dtype=dtype)


def disagree(call, pattern="ranks disagree"):
    """`call` takes the group and async_op."""
    for later in False, True:
        group = dist.new_group(timeout=timedelta(seconds=30))
        with raises(gcoll.MismatchError, pattern):
            work = call(group=group, async_op=later)
            if later:
                work.wait()
            # A rank that only sends learns of it here.
            dist.barrier(group)
        dist.barrier()
        dist.destroy_process_group(group)


def check_calls_counts_operations_and_roots():
    def gather_list(sizes):
        return functools.partial(dist.all_gather, [ones(n) for n in sizes], ones(sizes[rank]))

    def scatter_sums(sizes):
        return functools.partial(dist.reduce_scatter, ones(sizes[rank]), [ones(n) for n in sizes])

    def exchange_rows(received):
        output = ones(sum(received))
        return functools.partial(dist.all_to_all_single, output, ones(size), received, [1] * size)

    for call in [
        functools.partial(dist.all_reduce, ones(0 if ODD else 2)),
        functools.partial(dist.all_reduce, ones(0, torch.int32 if ODD else torch.float32)),
        functools.partial(dist.all_reduce, ones(0), ReduceOp.AVG if ODD else ReduceOp.SUM),
        dist.barrier if ODD else functools.partial(dist.all_reduce, ones(0)),
        functools.partial(dist.broadcast, ones(1), rank),
        functools.partial(dist.broadcast, ones(0), int(ODD)),
        functools.partial(dist.reduce, ones(1), (rank + 1) % size),
        gather_list([2, 1, 0] if ODD else [0, 1, 2]),
        scatter_sums([2, 1, 0] if ODD else [2, 1, 3]),
        exchange_rows([0, 1, 1] if ODD else [1, 1, 1]),
    ]:
        disagree(call)


def check_a_later_handle_tells_of_an_earlier_disagreement():
    group = dist.new_group()
    with raises(gcoll.MismatchError, "collective (number 0|before number 1)"):
        # Each waits for another to send, which only a later look at the calls finds.
        dist.broadcast(ones(1), (rank + 1) % size, group, async_op=True)
        dist.all_reduce(ones(1), group=group, async_op=True).wait()
    dist.barrier()


def check_types_of_the_same_bytes():
    pairs = [
        ((4, torch.bool), (4, torch.uint8)),
        ((4, torch.int16), (4, torch.int32)),
        ((4, torch.int16), (8, torch.uint8)),
        ((2, torch.complex64), (4, torch.float32)),
        ((2, torch.complex64), (1, torch.complex128)),
        ((4, torch.float16), (4, torch.bfloat16)),
    ]
    for usual, odd in pairs:
        x = ones(*(odd if ODD else usual))
        op = ReduceOp.MAX if usual[1] is torch.bool else ReduceOp.SUM
        disagree(functools.partial(reduce, x, op))
        disagree(functools.partial(exchange, x))
    x = ones(4, torch.float8_e5m2 if ODD else torch.float8_e4m3fn)
    # The others may hear of the disagreement before they call.
    disagree(functools.partial(exchange, x), f"has tensors of {x.dtype}" if ODD else "disagree")


# The functions of torch.distributed would pass a complex tensor on as a real one.


def reduce(x, op, group, async_op):
    options = c10d.AllreduceOptions()
    options.reduceOp, options.asyncOp = op, async_op
    return group.allreduce([x], options)


def exchange(x, group, async_op):
    options = c10d.AllToAllOptions()
    options.asyncOp = async_op
    return group.alltoall([x.clone() for _ in range(size)], [x] * size, options)


def check_operations_that_are_alike_for_bool():
    op = ReduceOp.SUM if ODD else ReduceOp.MAX
    disagree(functools.partial(dist.all_reduce, ones(2, torch.bool), op))


def check_coalesced_calls_of_different_lengths():
    for usual, odd in (1, 2), (3, 2):
        disagree(functools.partial(coalesce, odd if ODD else usual))


def coalesce(parts, group, async_op):
    options = c10d.AllreduceCoalescedOptions()
    options.asyncOp = async_op
    return group.allreduce_coalesced([ones(2) for _ in range(parts)], options)


def check_messages_of_another_type():
    for sent, received in itertools.permutations([torch.bool, torch.uint8, torch.float8_e5m2], 2):
        group = dist.new_group([0, 1])
        if rank < 2:
            with raises(gcoll.MismatchError, ""):
                if rank == 0:
                    dist.send(ones(4, sent), 1, group)
                dist.recv(ones(4, received), 1 - rank, group)
        dist.barrier()


def check_one_call_has_one_type():
    with raises(gcoll.ArgumentError, "mixes torch.bool and torch.uint8"):
        dist.group.WORLD.alltoall_base(ones(size, torch.uint8), ones(size, torch.bool), [], [])
    dist.barrier()


run_checks(globals())
dist.destroy_process_group()
