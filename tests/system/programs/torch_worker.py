"""torch_worker.py BACKEND INIT_METHOD [spawn|kill]: trains, and prints what each worker was given.

With `kill`, rank 3 is killed in the middle of its first generation.
"""

import json
import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

BACKEND, INIT_METHOD, *MODE = sys.argv[1:]


def train(group):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1).double()
    model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(1 + dist.get_rank())
    for step in range(10):
        if MODE == ["kill"] and (dist.get_rank(), step) == (3, 5) and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.zero_grad()
        (model(torch.randn(8, 4).double()) - 1).square().mean().backward()
        optimizer.step()
    return model.module.weight.detach()


def main(_index=None):
    dist.init_process_group(BACKEND, INIT_METHOD, timeout=timedelta(seconds=100))
    weights = train(None)
    torch.testing.assert_close(weights, train(dist.new_group(backend="gloo")), rtol=0, atol=1e-12)
    cpus = {
        tuple(sorted(os.sched_getaffinity(int(each)))) for each in os.listdir("/proc/self/task")
    }
    report = {"rank": dist.get_rank(), "step": int(os.environ["GCOLL_RANK"]), "cpus": [*cpus]}
    os.write(1, f"{json.dumps(report | {'weights': weights.tolist()})}\n".encode())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.spawn(main, nprocs=2, start_method="fork") if MODE == ["spawn"] else main()
