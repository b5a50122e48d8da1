"""What programs do with CUDA tensors, on two ranks that NCCL takes for two hosts.

usage: torch_jobs.py training|graph|desertion
"""

import os
import sys

import gcoll.pytorch
import torch
import torch.distributed as dist

torch.cuda.set_device(int(os.environ["GCOLL_TASK_DEVICE"]))
world = gcoll.comm("world")


def weights_trained(group):
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(64, 4096), torch.nn.Linear(4096, 1)).cuda()
    parallel = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    torch.manual_seed(2 + world.rank)
    for _ in range(10):
        optimizer.zero_grad()
        parallel(torch.randn(8, 64).cuda()).square().mean().backward()
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters())


def training():
    """NCCL starts from gcoll's store, and gcoll's backend trains to the same weights."""
    gcoll.pytorch.register()
    dist.init_process_group("nccl", init_method="gcoll://")
    expected = weights_trained(dist.group.WORLD)
    assert torch.equal(weights_trained(dist.new_group(backend="gcoll")), expected)
    dist.destroy_process_group()


def graph():
    x, captured = torch.ones(1 << 16).cuda(), torch.cuda.CUDAGraph()
    world.allreduce(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(captured):
        world.allreduce(x)
    for _ in range(3):
        captured.replay()
    assert (x.cpu() == 16).all()
    world.barrier()


def desertion():
    """The kernel that waits for the rank that has gone must end, and the error must name it."""
    x = torch.ones(1 << 20).cuda()
    world.allreduce(x)
    torch.cuda.synchronize()
    world.barrier()
    if world.rank == 1:
        os._exit(0)
    try:
        for _ in range(2):
            world.allreduce(x)
            torch.cuda.synchronize()
    except gcoll.PeerError as error:
        assert "rank 1" in str(error), error
    else:
        raise AssertionError("no call failed")


globals()[sys.argv[1]]()
print(f"rank {world.rank} is right\n", end="")
