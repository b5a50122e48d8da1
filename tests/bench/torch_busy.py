"""One rank of the suite `busy`: `torch_busy.py CHILDREN ROUNDS`. Rank 0 prints JSON.

Gloo and gcoll take turns, batch by batch, while CHILDREN processes spin on the rank's CPUs, as a
DataLoader's workers do.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

LARGE = 2 << 20  # float32 elements
# A child ends with its rank, however that ends.
SPIN = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10000))"


class Call(NamedTuple):
    run: Callable[[Any], object]  # on a group
    count: int  # in a batch, which must last several of the scheduler's time slices
    output: torch.Tensor
    sums: bool = True


def batch_seconds(call: Call, group: Any) -> float:
    call.output.fill_(int(call.sums))
    dist.barrier(group)
    began = time.perf_counter()
    for _ in range(call.count):
        call.run(group)
    seconds = torch.tensor([(time.perf_counter() - began) / call.count], dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX, group)
    expected = float(dist.get_world_size()) ** call.count if call.sums else 1
    if not (call.output == expected).all():
        sys.exit("the result is wrong")
    return seconds.item()


def calls() -> dict[str, Call]:
    small, large, ones = torch.empty(2), torch.empty(LARGE), torch.ones(LARGE)
    gathered = torch.empty(dist.get_world_size() * LARGE)
    return {
        "allreduce 8 B": Call(lambda g: dist.all_reduce(small, group=g), 30, small),
        "allreduce 8 MiB": Call(lambda g: dist.all_reduce(large, group=g), 2, large),
        "allreduce 8 MiB, async": Call(
            lambda g: dist.all_reduce(large, group=g, async_op=True).wait(), 2, large
        ),
        "allgather 8 MiB": Call(
            lambda g: dist.all_gather_into_tensor(gathered, ones, group=g), 2, gathered, False
        ),
    }


def main(children: int, rounds: int) -> None:
    dist.init_process_group("gloo")
    groups = [("gloo", dist.group.WORLD), ("gcoll", dist.new_group(backend="gcoll"))]
    spinners = [subprocess.Popen([sys.executable, "-ISc", SPIN]) for _ in range(children)]
    seconds: dict[str, dict[str, list[float]]] = {}
    for name, call in calls().items():
        for _, group in groups:
            call.run(group)
        seconds[name] = {backend: [] for backend, _ in groups}
        for _ in range(rounds):
            groups.reverse()
            for backend, group in groups:
                seconds[name][backend].append(batch_seconds(call, group))
    for spinner in spinners:
        if spinner.poll() is not None:
            sys.exit("a child ended early")
        spinner.kill()
        spinner.wait()
    if dist.get_rank() == 0:
        print(json.dumps(seconds))
    dist.destroy_process_group()


main(*map(int, sys.argv[1:]))
