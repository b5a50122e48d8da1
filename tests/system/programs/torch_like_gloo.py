"""What programs expect of the built-in backends, beyond PyTorch's own tests. Three ranks."""

import os
import re
import subprocess
import sys
import threading
from datetime import timedelta

import gcoll
import torch
import torch.distributed as dist
from python_checks import gate, raises, run_checks, until
from torch.distributed.distributed_c10d import _coalescing_manager

dist.init_process_group("gcoll", init_method="gcoll://", timeout=timedelta(seconds=60))
rank, size = dist.get_rank(), dist.get_world_size()
OLDER = torch.__version__ < "2.14"


def check_a_receive_from_any_rank_keeps_its_place():
    for count, dtype in (1, torch.float32), (1 << 20, torch.float32), (3, torch.int16):
        posted = gate(f"posted{count}")
        if rank == 0:
            x = torch.zeros(4, count, dtype=dtype)
            works = [dist.irecv(x[0], 2), dist.irecv(x[1]), dist.irecv(x[2], 2), dist.irecv(x[3])]
            posted.touch()
            # No call of this thread's advances them.
            until(lambda x=x: x[3, -1] != 0)
            assert [work.wait() and work._source_rank() for work in works] == [2] * 4
            assert x[:, 0].tolist() == [1, 2, 3, 4]
        elif rank == 2:
            until(posted.exists)
            for number in 1, 2, 3, 4:
                dist.send(torch.full([count], number, dtype=dtype), 0)
    dist.barrier()


def check_a_receive_from_any_rank_minds_group_and_tag():
    pair, x = dist.new_group([1, 2]), torch.zeros(1)
    if rank == 0:
        dist.send(x + 1, 1, tag=5)
    elif rank == 2:
        dist.send(x + 2, 1, tag=6)
        dist.send(x + 3, 1, pair, tag=5)
    dist.barrier()
    if rank == 1:
        assert (dist.recv(x, group=pair, tag=5), x) == (2, 3)
        assert (dist.recv(x, tag=6), x) == (2, 2)
        assert (dist.recv(x, tag=5), x) == (0, 1)


def check_sparse_sums_wait_for_nobody_and_keep_their_order():
    def dense(r):
        return (torch.arange(12.0).view(6, 2) * (torch.arange(6) < 2 * r).view(6, 1)).double()

    first, second, x = dense(rank).to_sparse(1), dense(rank).to_sparse(), torch.ones(1)
    if rank > 0:
        until(gate("sparse").exists)
    for tensor in first, x, second, first:
        work = dist.all_reduce(tensor, async_op=True)
    gate("sparse").touch()
    work.wait()
    total = dense(1) + dense(2)
    assert x == 3 and first.is_coalesced()
    assert torch.equal(second.to_dense(), total) and torch.equal(first.to_dense(), 3 * total)
    dist.all_reduce(nothing := torch.zeros(3).to_sparse())
    assert nothing._nnz() == 0
    with raises(gcoll.MismatchError, r"sparse tensor is torch.float32\[.\]"):
        dist.all_reduce(torch.ones(2 + rank % 2).to_sparse(), group=dist.new_group())
    dist.barrier()


def check_ddp_with_sparse_gradients():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(4, 1, sparse=True))
    (3 * model(torch.tensor([rank, 0]))).sum().backward()
    assert model.module.weight.grad.to_dense().flatten().tolist() == [4, 1, 1, 0]


def check_coalescing_on_a_device():
    x, y = torch.ones(2), torch.zeros(1)
    with _coalescing_manager(device=x.device, async_ops=True) as manager:
        dist.irecv(y, (rank - 1) % size)
        dist.isend(torch.tensor([rank + 1.0]), (rank + 1) % size)
        dist.all_reduce(x)
    manager.wait()
    assert x.tolist() == [3, 3] and y == (rank - 1) % size + 1


def check_even_splits_match_omitted_ones():
    x, out = torch.arange(6) + 10 * rank, torch.zeros(6, dtype=torch.int64)
    dist.all_to_all_single(out, x, *[[[2] * 3] * 2, [None, [2] * 3], []][rank])
    assert out.tolist() == [10 * r + 2 * rank + i for r in range(size) for i in (0, 1)]
    # Rank 0 cannot know that the others exchange more.
    splits = [[1, 1, 1], [1, 1, 2], [1, 2, 1]][rank]
    out = torch.zeros(sum(splits))
    dist.all_to_all_single(out, torch.ones(sum(splits)), *([splits] * 2 if rank else []))
    assert out.all()


def errors_of_a_timeout(call):
    """Rank 1 stays away. Gives the errors of ranks 0 and 2."""
    timeout = timedelta(seconds=0.1 if rank == 0 else 60)
    group, x = dist.new_group(timeout=timeout, group_desc="tensor_parallel"), torch.ones(1)
    work = dist.all_reduce(x, group=group, async_op=True) if rank == 2 else None
    dist.barrier()
    text = None
    try:
        rank == 1 or (work.wait() if work else call(x, group))
    except RuntimeError as error:
        text = str(error)
    dist.all_gather_object(texts := [None] * size, text)
    return texts[0], texts[2]


def check_a_timeout_names_the_absent_rank_and_the_group_on_all_ranks():
    named = "on 'tensor_parallel' failed: rank 0 .* 0.1 s: rank 1 on n. never arrived .[^)]*.; find"
    for call in [
        lambda x, group: dist.all_reduce(x, group=group),
        lambda x, group: dist.all_reduce(x, group=group, async_op=True).wait(),
        lambda x, group: dist.all_reduce(x, group=group, async_op=True).get_future().wait(),
    ]:
        # On a busy machine the agents may answer too late.
        tries = (errors_of_a_timeout(call) for _ in range(10))
        texts = next(texts for texts in tries if "no rank is known" not in texts[0])
        assert all(re.search(named, text) for text in texts), texts
    group = dist.new_group([0, 2], timeout=timedelta(seconds=0.05))
    if rank == 0:
        with raises(gcoll.DeadlineError, r"on 'group \w+'.* for rank 2 on n. to send a message"):
            dist.recv(torch.ones(1), 2, group)
    dist.barrier()


def check_status_shows_the_name():
    group = dist.new_group(group_desc="data\033[2J%s")
    if rank == 0:
        command = [sys.argv[1], "status", os.environ["SLURM_JOB_ID"]]
        until(
            lambda: "'data?[2J%s'" in subprocess.run(command, capture_output=True, text=True).stdout
        )
    dist.barrier(group)


def check_a_monitored_barrier_names_only_those_that_are_absent():
    if OLDER:
        return
    group = dist.new_group()
    if rank != 1:
        gate(f"monitored{rank}").touch()
        until(gate(f"monitored{2 - rank}").exists)
        with raises(RuntimeError, "Rank 2 successfully" if rank else "Ranks 1 failed"):
            dist.monitored_barrier(group, timedelta(seconds=2), wait_all_ranks=True)
    group = dist.new_group()
    if rank == 0:
        with raises(RuntimeError, "Ranks 1, 2 failed to pass monitoredBarrier in 50 ms"):
            dist.monitored_barrier(group, timedelta(seconds=0.05), wait_all_ranks=True)
    dist.barrier()
    if rank == 2:
        with raises(RuntimeError, "Rank 2 successfully reached .* for rank 1 on n. to send"):
            dist.monitored_barrier(group)


def check_an_event_in_the_profiler_lasts_until_its_operation_ends():
    with torch.profiler.profile(record_shapes=True) as profile:
        if rank > 0:
            until(gate("profiled").exists)
        work = dist.all_reduce(torch.ones(5), async_op=True)
        with torch.profiler.record_function("meanwhile"):
            pass
        gate("profiled").touch()
        work.wait()
    events = {event.name: event for event in profile.events()}
    event = events["gcoll:all_reduce"]
    assert event.input_shapes == [[5]] and event.is_async
    assert rank > 0 or event.time_range.end >= events["meanwhile"].time_range.end


def check_600_outstanding_operations_add_no_threads():
    def issue(count):
        works = [dist.all_reduce(torch.ones(1), async_op=True) for _ in range(count // 2)]
        for tag in range(count // 2 if rank < 2 else 0):
            works.append((dist.isend if rank else dist.irecv)(torch.ones(1), 1 - rank, tag=tag))
        return [work.get_future() for work in works]

    if rank > 0:
        until(gate("outstanding").exists)
    futures, before = issue(2), len(os.listdir("/proc/self/task"))
    futures += issue(598)
    if rank == 0:
        assert len(os.listdir("/proc/self/task")) <= before + 4
        assert not any(future.done() for future in futures)
    gate("outstanding").touch()
    torch.futures.wait_all(futures)
    # The program's, the one for libgcoll's callbacks, and four that stay for later jobs.
    until(lambda: threading.active_count() <= 6)


run_checks(globals())
if rank == 0:
    with raises(gcoll.PeerError, "from any rank, but all others have ended"):
        dist.recv(torch.ones(1))
