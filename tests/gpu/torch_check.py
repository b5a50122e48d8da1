"""The PyTorch backend with CUDA tensors, on two ranks.

usage: torch_check.py nccl|engine      the path that libgcoll is expected to take
"""

import os
import sys
from datetime import timedelta

import gcoll.pytorch
import torch
import torch.distributed as dist

ON_NCCL = sys.argv[1] == "nccl"
GPU = int(os.environ["GCOLL_TASK_DEVICE"])
DELAY_CYCLES = 200_000_000

gcoll.pytorch.register()
torch.cuda.set_device(GPU)
dist.init_process_group("gcoll", init_method="gcoll://", timeout=timedelta(seconds=60))
rank, store = dist.get_rank(), dist.distributed_c10d._get_default_store()


def filled(value, count=4):
    return torch.full([count], float(value)).cuda()


def holds(tensor, value):
    """As the current stream sees it."""
    return bool((tensor.cpu() == value).all())


def check_an_operation_lies_between_the_callers_kernels():
    for later in False, True:
        x, own, blocks, seen = filled(0), filled(rank + 1), [filled(0), filled(0)], filled(0)
        with torch.cuda.stream(torch.cuda.Stream()):
            # Rank 0's collectives end late, and rank 1's input comes late.
            torch.cuda._sleep(DELAY_CYCLES * rank)
            x.copy_(own)
            summing = dist.all_reduce(x, async_op=later)
            gathering = dist.all_gather(blocks, x, async_op=later)
            assert not later or (gathering.wait() and summing.wait())
            seen.copy_(blocks[1])
            assert holds(seen, 3) and holds(x, 3)


def check_the_host_goes_on_before_the_peer_has_come():
    if not ON_NCCL:
        return
    x, y, other, one = filled(1), filled(1), filled(0), filled(1)
    if rank == 1:
        store.wait(["gone on"])
    work = dist.all_reduce(x, async_op=True)
    # Until the wait, the caller's stream does not stand behind the collective.
    other.copy_(one)
    assert holds(other, 1)
    assert work.get_future().done() and work.wait()
    dist.all_reduce(y)
    assert rank == 1 or not work.is_completed()
    store.set("gone on", "")
    assert holds(x, 2) and holds(y, 2)


def check_a_send_passes_a_collective_unless_they_share_a_tensor():
    x, message = filled(1), filled(7 * (1 - rank))
    if rank == 0:
        work = dist.all_reduce(x, async_op=True)
        dist.send(message, 1)
        dist.send(x, 1)
        work.wait()
    else:
        assert dist.recv(message) == 0 and holds(message, 7)
        dist.all_reduce(x)
        dist.recv(message, 0)
        assert holds(message, 2)


def check_tensors_are_held_until_the_end():
    out = filled(0, 8)
    if rank == 1:
        store.wait(["dropped"])
    dist.group.WORLD.alltoall_base(out, filled(5, 8), [], [])
    # It would get the input's memory, if that were free.
    filled(9, 8)
    store.set("dropped", "")
    dist.barrier()
    assert holds(out, 5)


def check_no_thread_makes_a_context_on_another_gpu():
    blocks, own = [filled(0), filled(0)], filled(4)
    if rank == 1:
        store.wait(["issued"])
    future = dist.all_gather(blocks, own, async_op=True).get_future()
    future = future.then(lambda _: torch.cuda.current_device())
    store.set("issued", "")
    assert future.wait() == GPU
    dist.barrier()
    assert holds(blocks[0], 4) and holds(blocks[1], 4)
    assert GPU == 0 or not torch._C._cuda_hasPrimaryContext(0)


# The first call of a kind loads kernels and connects NCCL, which waits for the peer.
dist.group.WORLD.alltoall_base(filled(0, 8), filled(0, 8), [], []).wait()
for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        dist.barrier()
dist.destroy_process_group()
print(f"rank {rank} of PyTorch is right\n", end="")
