"""torch.distributed over gcoll://, on 4 ranks. Until its last check, it imports nothing of ours."""

import itertools
import os
import signal
import warnings
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from python_checks import gate, once_waiting, raises, run_checks, until
from torch.distributed import ReduceOp

warnings.simplefilter("error")

OLDER = torch.__version__ < "2.14"
all_gather_single = dist.all_gather_into_tensor if OLDER else dist.all_gather_single
reduce_scatter_single = dist.reduce_scatter_tensor if OLDER else dist.reduce_scatter_single


def listeners():
    tables = [Path("/proc/net/tcp").read_text(), Path("/proc/net/tcp6").read_text()]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    own = {os.path.basename(os.path.realpath(fd)) for fd in Path("/proc/self/fd").iterdir()}
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


inherited = listeners()
with raises(ValueError, "world_size is given as 9, but the step's is 4"):
    dist.init_process_group("gcoll", init_method="gcoll://", world_size=9)
with raises(ValueError, "takes this process for rank 0 of 1"):
    dist.init_process_group("gcoll", store=dist.HashStore(), rank=0, world_size=1)
dist.init_process_group("gcoll", init_method="gcoll://")
rank, size = dist.get_rank(), dist.get_world_size()
assert dist.get_backend() == dist.group.WORLD.name() == "gcoll"
assert listeners() == inherited


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_stride=False)


def check_every_collective():
    types = torch.float32, torch.bfloat16, torch.int16, torch.bool, torch.complex64
    for dtype, strided, later in itertools.product(types, (False, True), (False, True)):
        try_one_kind(dtype, strided, later)


def try_one_kind(dtype, strided, later):
    def own(tensor):
        spaced = torch.zeros(*tensor.shape, 2 if strided else 1, dtype=dtype)
        return spaced[..., 0].copy_(tensor)

    def run(function, *arguments, **named):
        work = function(*arguments, **named, async_op=later)
        assert not later or (work.wait() and work.is_completed() and work.is_success())

    # data[r, p] goes from rank r to rank p.
    data = torch.randint(5, (size, size, 3), generator=torch.Generator().manual_seed(1)).to(dtype)
    total, blank = data.sum(0).to(dtype), torch.zeros(size, 3, dtype=dtype)

    run(dist.all_reduce, x := own(data[rank]))
    same(x, total)
    run(dist.reduce, x := own(data[rank]), 1)
    same(x, total if rank == 1 else data[rank])
    run(dist.broadcast, x := own(data[rank]), 2)
    same(x, data[2])
    run(dist.all_gather, list(x := own(blank)), own(data[rank, 0]))
    same(x, data[:, 0])
    run(all_gather_single, x := own(blank), own(data[rank, 0]))
    same(x, data[:, 0])
    run(dist.gather, own(data[rank, 0]), list(x := own(blank)) if rank == 3 else None, 3)
    same(x, data[:, 0])
    if not OLDER:
        run(dist.gather_single, own(data[rank, 0]), x := own(blank), 3)
        same(x, data[:, 0] if rank == 3 else blank)
    run(dist.scatter, x := own(blank[0]), list(own(data[1])) if rank == 1 else None, 1)
    same(x, data[1, rank])
    run(dist.reduce_scatter, x := own(blank[0]), list(own(data[rank])))
    same(x, total[rank])
    run(reduce_scatter_single, x := own(blank[0]), own(data[rank]))
    same(x, total[rank])
    run(dist.all_to_all, list(x := own(blank)), list(own(data[rank])))
    same(x, data[:, rank])
    run(dist.all_to_all_single, x := own(blank), own(data[rank]))
    same(x, data[:, rank])
    run(dist.barrier)

    # Rank r has, or is sent, r elements.
    x = own(blank)
    run(dist.all_gather, [x[r, :r] for r in range(size)], own(data[rank, 0, :rank]))
    for r in range(size):
        same(x[r, :r], data[r, 0, :r])
    run(dist.reduce_scatter, x[0, :rank], [own(data[rank, r, :r]) for r in range(size)])
    same(x[0, :rank], total[rank, :rank])
    x, rows = own(data.flatten(0, 1)[: rank * size]), data[rank, 0].expand(6, 3)
    run(dist.all_to_all_single, x, own(rows), [rank] * size, list(range(size)))
    same(x, data[:, 0].repeat_interleave(rank, 0))

    x = own(blank)
    ring = [
        dist.P2POp(dist.irecv, x, (rank - 1) % size),
        dist.P2POp(dist.isend, own(data[rank]), (rank + 1) % size),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    same(x, data[rank - 1])


def check_every_reduction():
    expected = {"SUM": 32, "AVG": 8, "PRODUCT": 3465, "MIN": 5, "MAX": 11}
    for name, value in (expected | {"BAND": 1, "BOR": 15, "BXOR": 0}).items():
        dist.all_reduce(x := torch.tensor(5 + 2 * rank), getattr(ReduceOp, name))
        assert x == value, name
    for dtype, value in (torch.int8, 100), (torch.int16, 30000), (torch.float16, 60000):
        dist.all_reduce(x := torch.tensor(value, dtype=dtype), ReduceOp.AVG)
        assert x == value, dtype
    dist.group.WORLD.allreduce(x := torch.tensor(rank), ReduceOp.MAX).wait()
    dist.group.WORLD.barrier().wait()
    assert x == 3


def check_objects():
    dist.all_gather_object(names := [None] * size, "x" * rank)
    dist.broadcast_object_list(chosen := [rank], 2)
    assert names == ["", "x", "xx", "xxx"] and chosen == [2]
    dist.gather_object({rank}, sets := [None] * size if rank == 1 else None, 1)
    assert rank != 1 or sets == [{0}, {1}, {2}, {3}]
    dist.scatter_object_list(own := [None], names, 3)
    assert own == ["x" * rank]
    if rank % 2:
        dist.recv_object_list(own, rank - 1)
    else:
        dist.send_object_list(own, rank + 1)
    assert own == ["x" * (rank & 2)]


def check_tensors_with_no_elements_or_no_dimensions():
    group = dist.new_group(backend="cpu:gcoll")
    dist.all_reduce(torch.ones(0), group=group)
    dist.all_gather(flags := [torch.tensor(False) for _ in range(size)], torch.tensor(rank > 1))
    dist.all_reduce(flags[rank], ReduceOp.MIN, group)
    assert flags == [r > 1 and r != rank for r in range(size)]


def check_barriers():
    dist.barrier(device_ids=[0])
    if not OLDER:
        dist.monitored_barrier()


def check_tensors_that_require_grad():
    types = torch.float32, torch.complex64
    for dtype, turned in itertools.product(types, (False, True)):
        x = torch.ones(2, 3, dtype=dtype)
        leaf = (x.T if turned else x).requires_grad_()
        for tensor in leaf * 1, leaf:
            dist.all_reduce(tensor)
            dist.broadcast(tensor, 1)
            dist.all_gather(blocks := [tensor * 0 for _ in range(size)], tensor)
            assert tensor.requires_grad and (torch.stack(blocks) == size).all()
        assert leaf.is_leaf


def check_views_that_are_not_what_their_memory_holds():
    def number():
        return torch.tensor([1 + 1j * rank])

    dist.group.WORLD.allreduce(x := number().conj() if rank == 1 else number()).wait()
    assert x == 4 + 4j
    dist.group.WORLD.broadcast(x := number().conj() if rank == 1 else number(), 1).wait()
    assert x == 1 - 1j
    dist.all_reduce(x := number().conj().imag, ReduceOp.MAX)
    assert x == 0


def check_short_forms_work_or_say_why():
    world, x = dist.group.WORLD, torch.ones(1)
    world.alltoall_base(out := torch.zeros(size), x.repeat(size), [], []).wait()
    assert out.sum() == size
    if OLDER:
        with raises(ValueError, "before PyTorch 2.14, .* reduce needs its options"):
            world.reduce(x, 0)
    else:
        world.reduce(x, 0).wait()
        assert x == (size if rank == 0 else 1)


def check_ctrl_c_aborts_only_its_group():
    group = dist.new_group([0, 1])
    if rank == 0:
        once_waiting(lambda: os.kill(os.getpid(), signal.SIGINT))
        with raises(KeyboardInterrupt, ""):
            dist.all_reduce(torch.ones(1), group=group)
    elif rank == 1:
        with raises(RuntimeError, "rank 0 on n. called gcoll_comm_abort"):
            dist.recv(torch.ones(1), 0, group)
    dist.barrier()


def check_destroying_finishes_collectives_unless_the_program_is_failing():
    group, x = dist.new_group(), torch.ones(1 << 20)
    if rank == 0:
        dist.all_reduce(x, group=group, async_op=True)
        once_waiting(gate("destroying").touch)
        dist.destroy_process_group(group)
    else:
        until(gate("destroying").exists)
        dist.all_reduce(x, group=group)
    assert (x == size).all()
    group = dist.new_group()
    if rank == 0:
        with raises(ZeroDivisionError, ""):
            try:
                dist.all_reduce(x, group=group, async_op=True)
                raise ZeroDivisionError
            finally:
                dist.destroy_process_group(group)
    dist.barrier()


def check_work_goes_on_in_the_background():
    x = torch.ones(8 << 20)
    if rank == 0:
        work = dist.all_reduce(x, async_op=True)
        assert not work.is_completed()
        with raises(RuntimeError, "did not end within"):
            work.wait(timedelta(milliseconds=10))
        doubled = work.get_future().then(lambda done: 2 * done.value()[0][-1])
        gate("started").touch()
        # The others cannot finish unless this rank's part advances with no call to gcoll.
        until(gate("finished").exists)
        assert doubled.wait() == 2 * size
        until(work.is_completed)
    else:
        until(gate("started").exists)
        dist.all_reduce(x)
        gate("finished").touch()
    assert x.min() == x.max() == size


def check_groups_need_no_other_rank():
    if rank > 0:
        until(gate("made").exists)
    first, second = dist.new_group([0, 1]), dist.new_group([0, 1])
    listed = [0, 1, 3] if OLDER else [3, 1, 0]
    three = dist.new_group(listed) if OLDER else dist.new_group(listed, sort_ranks=False)
    split = dist.group.WORLD.split_group([2, 0], group_name="split")
    gate("made").touch()
    if rank < 2:
        # Equal groups are ordered apart.
        tensors = {first: torch.ones(1), second: torch.ones(2)}
        order = (first, second) if rank else (second, first)
        for work in [dist.all_reduce(tensors[g], group=g, async_op=True) for g in order]:
            work.wait()
        assert torch.cat([*tensors.values()]).tolist() == [2] * 3
        dist.destroy_process_group(first)
    for group, members in (three, listed), (split, [2, 0]):
        if rank in members:
            x = torch.zeros(len(members), dtype=torch.int64)
            all_gather_single(x, torch.tensor([rank]), group)
            assert x.tolist() == members


def check_a_timeout_fails_only_its_group():
    for later in False, True:
        group = dist.new_group([0, 1], timeout=timedelta(seconds=0.05 if rank == 0 else 60))
        if rank == 0:
            with raises(RuntimeError, "allreduce on .* its timeout of 0.05 s"):
                dist.all_reduce(torch.ones(1), group=group, async_op=later).get_future().wait()
        elif rank == 1:
            with raises(RuntimeError, "rank 0 on n. has waited in collective number 0"):
                dist.recv(torch.ones(1), 0, group)
    dist.barrier()


def check_bad_input():
    x, options = torch.ones(4), dist.distributed_c10d.AllgatherOptions()
    for call, pattern in [
        (lambda: dist.recv(x.to("meta")), "on the device meta"),
        (lambda: dist.group.WORLD.allgather_coalesced([[x]], [x], options), "give 4 lists"),
        (lambda: dist.broadcast(x.to_sparse(), 0), "takes no torch.sparse_coo tensor"),
        (lambda: dist.all_reduce(x.to_sparse(), ReduceOp.MAX), "sparse tensors have no MAX"),
        (lambda: dist.all_to_all_single(x[:3], x[:3]), "give a multiple of the 4 ranks"),
        (lambda: dist.all_reduce(x.to(torch.float8_e5m2)), "unsupported type torch.float8_e5m2"),
        (lambda: dist.all_reduce(x.bool(), ReduceOp.AVG), "has no average"),
        (lambda: dist.reduce_scatter(x[0] * 1j, [*x * 1j], ReduceOp.MAX), "complex .* no MAX"),
        (lambda: dist.all_gather([x], x), "the list has 1 tensors; give 4"),
        (lambda: all_gather_single(x, x), "has 4 elements; give 16"),
        (lambda: dist.all_to_all_single(x, x, [1] * 4, [2] * 4), "do not add up"),
    ]:
        with raises(RuntimeError, pattern):
            call()
    dist.barrier()


def check_the_package_takes_tensors():
    import gcoll

    world = gcoll.comm("world")
    world.allreduce(x := torch.ones(2, 3, dtype=torch.bfloat16, requires_grad=True))
    assert x.tolist() == [[size] * 3] * 2
    for tensor, pattern in [
        (x.T, r"not contiguous.*contiguous\(\)"),
        (torch.ones(2).to_sparse(), "dense"),
        (torch.ones(2, device="meta"), "on the device meta"),
        (torch.tensor([1j]).conj().imag, "negated view"),
        (torch.ones(2).bool(), "unsupported type torch.bool"),
    ]:
        with raises(gcoll.ArgumentError, pattern):
            world.allreduce(tensor)


def check_a_second_init():
    for _ in range(2):
        pair = dist.new_group([rank & 2, rank | 1], use_local_synchronization=True)
        dist.all_reduce(x := torch.ones(1), group=pair)
        dist.destroy_process_group()
        dist.init_process_group("gcoll", init_method="gcoll://")
        dist.all_reduce(x)
        assert x == 2 * size


run_checks(globals())
# A receive that nobody awaits must not keep the program from ending.
dist.irecv(torch.ones(1), rank ^ 1).get_future()
dist.destroy_process_group()
