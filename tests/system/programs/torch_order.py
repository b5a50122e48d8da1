"""A group's operations take effect in the order of their issue. It needs two ranks."""

import itertools
import random
import threading
from datetime import timedelta

import torch
import torch.distributed as dist
from python_checks import gate, raises, run_checks, until
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

dist.init_process_group("gcoll", init_method="gcoll://", timeout=timedelta(seconds=60))
rank, other = dist.get_rank(), 1 - dist.get_rank()
LARGE = 1 << 20
turns = itertools.count()


def before_the_other(issue):
    """Rank 0 issues everything before rank 1 issues anything."""
    issued = gate(f"issued{next(turns)}")
    if rank == 1:
        until(issued.exists)
    result = issue()
    issued.touch()
    return result


def later(function, *arguments, **named):
    return function(*arguments, **named, async_op=True)


def matrices():
    """One that is used where it is, and one that is staged."""
    return torch.ones(1024, 1024), torch.ones(1024, 1024).T


def check_a_barrier_finishes_earlier_collectives():
    blocks, (plain, turned) = [torch.zeros(2), torch.zeros(2)], matrices()
    later(dist.all_gather, blocks, torch.full([2], rank + 1.0))
    later(dist.all_reduce, plain)
    later(dist.all_reduce, turned)
    dist.barrier()
    assert (plain == 2).all() and (turned == 2).all()
    assert torch.cat(blocks).tolist() == [1, 1, 2, 2]


def check_the_last_handle_stands_for_the_earlier_ones():
    for finish in lambda work: work.wait(), lambda work: work.get_future().wait():
        large = torch.ones(8 * LARGE)
        first = later(dist.all_reduce, large)
        finish(later(dist.all_reduce, torch.ones(1)))
        assert large[-1] == 2 and first.is_completed() and (large == 2).all()


def check_a_collective_reads_what_earlier_ones_wrote():
    for x in matrices():
        blocks, rows = [torch.zeros(1024), torch.zeros(1024)], torch.zeros(2, 1024)

        def chain(x=x, blocks=blocks, rows=rows):
            later(dist.all_reduce, x)
            later(dist.all_reduce, x)
            later(dist.all_reduce, x[-1])
            later(dist.all_gather, blocks, x[-1])
            return later(dist.all_to_all, list(rows), blocks)

        before_the_other(chain).wait()
        assert (x[:-1] == 4).all() and (x[-1] == 8).all() and (rows == 8).all()


def check_a_collective_overwrites_only_what_earlier_ones_have_read():
    x, blocks = torch.full([LARGE], rank + 1.0), torch.zeros(2 * LARGE)

    def chain():
        later(dist.all_to_all_single, blocks[:LARGE], x)
        return later(dist.broadcast, x[-1:], 1)

    before_the_other(chain).wait()
    assert x[-1] == 2 and blocks[:LARGE].tolist() == [1] * (LARGE // 2) + [2] * (LARGE // 2)


def check_random_work_gives_what_it_gives_one_at_a_time():
    def outcome(seed, in_background):
        dice = random.Random(seed)
        x = torch.arange(64 * 1024).view(64, 1024) * (rank + 1)
        works = []
        for _ in range(40):
            a, b, c = (x[row : row + 4] for row in dice.sample(range(0, 64, 4), 3))
            columns = x[:, dice.randrange(8) :: 8]
            function, *arguments = dice.choice(
                [
                    (dist.all_reduce, a),
                    (dist.all_reduce, columns),
                    (dist.reduce, x[dice.randrange(60) :], dice.randrange(2)),
                    (dist.broadcast, columns, dice.randrange(2)),
                    (dist.all_gather, [a, b], c),
                    (dist.reduce_scatter, a, [b, c]),
                    (dist.all_to_all_single, a, b),
                ]
            )
            works.append(function(*arguments, async_op=in_background))
            if in_background and random.random() < 0.05:
                random.choice(works).wait()
        dist.barrier()
        return x

    for seed in range(20):
        assert torch.equal(outcome(seed, True), outcome(seed, False)), seed


def check_staged_outputs_need_no_wait():
    turned, never, first, second = (torch.zeros(3, 2).T for _ in range(4))
    if rank == 0:
        stuck = dist.irecv(never, 1, tag=1)
        dist.irecv(first, 1, tag=2)
        future = dist.irecv(second, 1, tag=3).get_future()
    before_the_other(lambda: later(dist.all_reduce, turned.fill_(1)))
    until(lambda: (turned == 2).all())
    if rank == 0:
        until(lambda: (first == 2).all() and future.done())
        assert (second == 3).all() and not stuck.is_completed()
    else:
        for tag in 2, 3:
            dist.send(torch.full([6], float(tag)), 0, tag=tag)
    dist.barrier()
    stuck.wait() if rank == 0 else dist.send(torch.ones(6), 0, tag=1)


def check_messages_and_collectives_on_one_tensor_keep_their_order():
    x, y = torch.ones(LARGE), torch.zeros(LARGE)
    if rank == 0:
        works = before_the_other(
            lambda: [later(dist.all_reduce, x), dist.isend(x, 1), dist.isend(y + 7, 1)]
        )
        works += [dist.irecv(y, 1), later(dist.all_reduce, y)]
        gate("receiving").touch()
        for work in works:
            work.wait()
    else:
        before_the_other(lambda: dist.all_reduce(x))
        for expected in 2, 7:
            dist.recv(y, 0)
            assert (y == expected).all()
        until(gate("receiving").exists)
        dist.send(y, 0)
        dist.all_reduce(y)
    assert (y == 14).all()


def check_messages_and_collectives_otherwise_pass_each_other():
    matrix = torch.full([LARGE, 2], rank + 1.0)
    # The columns interleave, and share no element.
    for message, summed in (torch.ones(LARGE), torch.ones(1)), (matrix[:, 0], matrix[:, 1]):
        if rank == 0:
            work = dist.isend(message, 1)
            dist.all_reduce(summed)
            work.wait()
            work = later(dist.all_reduce, summed)
            dist.send(message, 1)
            work.wait()
        else:
            dist.all_reduce(summed)
            dist.recv(message, 0)
            dist.recv(message, 0)
            dist.all_reduce(summed)
    assert matrix[0].tolist() == matrix[-1].tolist() == [1, 6]


def check_many_operations_need_few_threads():
    tensors = [torch.ones(3, 2).T for _ in range(1200)]

    def issue():
        message = dist.irecv if rank == 0 else dist.isend
        works = [later(dist.all_reduce, x) for x in tensors[:600]]
        works += [message(x.fill_(2 * rank), other, tag=n) for n, x in enumerate(tensors[600:])]
        futures = [work.get_future() for work in works]
        assert rank == 1 or threading.active_count() < 12
        return futures

    torch.futures.wait_all(before_the_other(issue))
    assert (torch.stack(tensors) == 2).all()
    until(lambda: threading.active_count() < 8)


def check_a_callback_may_wait_for_the_group():
    def again(done):
        return later(dist.all_reduce, done.value()[0]).get_future().wait()[0]

    future = before_the_other(
        lambda: later(dist.all_reduce, torch.ones(1)).get_future().then(again)
    )
    assert future.wait() == 4
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64, bias=False))
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        model.zero_grad()
        model(torch.full([64], 2.0 * rank)).sum().backward()
        torch.testing.assert_close(model.module.weight.grad, torch.ones(64, 64))


def check_a_failure_ends_those_that_have_not_started():
    group, x = dist.new_group(), torch.ones(1)
    if rank == 0:
        works = [later(dist.all_reduce, x, group=group) for _ in range(3)]
        works.append(dist.isend(x, 1, group))
    before_the_other(lambda: rank == 1 and group.abort())
    if rank == 0:
        for work in reversed(works):
            with raises(RuntimeError, "rank 1 on n. called gcoll_comm_abort"):
                work.wait()
    dist.barrier()


run_checks(globals())
dist.destroy_process_group()
