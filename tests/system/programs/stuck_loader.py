"""A stock job on the backend that is named. Rank 1's DataLoader waits for the file "go"."""

import os
import sys
import time

import torch
import torch.distributed as dist


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        if rank == 1 and index == 2:
            await_file_server()
        return torch.tensor(float(index))


def await_file_server():
    open("stuck", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)


def train():
    total = 0.0
    for batch in torch.utils.data.DataLoader(Shards(), num_workers=int(rank == 1)):
        batch = batch.to(device)
        dist.all_reduce(batch)
        total += batch.item()
    return total


backend = sys.argv[1]
device = "cuda" if backend == "nccl" else "cpu"
dist.init_process_group(backend)
rank = dist.get_rank()
group = dist.new_group(group_desc='odd "name"\n\x1b[2J')
dist.all_reduce(torch.ones(1, device=device), group=group)
sys.stdout.write(f"total {train()}\n")
dist.destroy_process_group()
