"""One rank of torch-run: `torch_timing.py BACKEND INIT_METHOD [LATE_MS]`. Rank 0 prints JSON.

Without LATE_MS, ranks go into init as they come from importing PyTorch, and only init is timed.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["GCOLL_RANK"]), int(os.environ["GCOLL_SIZE"])
JOB = os.environ["SLURM_JOB_ID"]
CASES = {"8 B": (2, 100), "16 MiB": (4 << 20, 2)}  # float32 elements, and calls in a batch
BATCHES = 11


def common_start(late_seconds: float) -> float:
    """Gives the time at which the last rank, rank 0, goes on. The nodes share a clock."""
    Path(f"ready.{JOB}.{RANK}").touch()
    while len(files := list(Path().glob(f"ready.{JOB}.*"))) < SIZE:
        time.sleep(0.001)
    start = max(file.stat().st_mtime for file in files) + 0.1 + late_seconds
    own = start if RANK == 0 else start - late_seconds
    time.sleep(max(own - time.time() - 0.002, 0))
    while time.time() < own:
        pass
    return start


def seconds_per_call(allreduce: Callable[[torch.Tensor], object], count: int, calls: int) -> float:
    tensor, batches = torch.empty(count), []
    for _ in range(BATCHES):
        tensor.fill_(1)
        dist.barrier()
        began = time.perf_counter()
        for _ in range(calls):
            allreduce(tensor)
        batches.append((time.perf_counter() - began) / calls)
        if not (tensor == float(SIZE) ** calls).all():
            sys.exit("the sum is wrong")
    return statistics.median(batches[1:])


def latest(values: list[float]) -> list[float]:
    tensor = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


def main(backend: str, init_method: str, late_ms: str | None = None) -> None:
    first = torch.ones(2)
    start = time.time() if late_ms is None else common_start(float(late_ms) / 1000)
    dist.init_process_group(backend, init_method.replace("JOB", JOB), rank=RANK, world_size=SIZE)
    dist.all_reduce(first)
    # No backend can end before the last rank has come, so the time counts from then.
    start, end = latest([start, time.time()])
    seconds = {"init": end - start}
    if late_ms is not None:
        for name, case in CASES.items():
            (seconds[name],) = latest([seconds_per_call(dist.all_reduce, *case)])
    if RANK == 0:
        print(json.dumps(seconds))
    dist.destroy_process_group()


main(*sys.argv[1:])
