"""Two workers of mp.spawn form a group, and the second stops itself. Only PyTorch numbers them."""

import os
import signal

import torch.distributed as dist
import torch.multiprocessing as mp


def work(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    if rank == 1:
        open("stuck", "w").close()
        os.kill(os.getpid(), signal.SIGSTOP)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.spawn(work, nprocs=2)
    print("finished")
