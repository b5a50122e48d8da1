"""A stock PyTorch DDP script. It knows nothing of gcoll or Slurm.

srun --gcoll -N2 --ntasks-per-node=2 python train.py
srun --gcoll -N2 --ntasks-per-node=1 torchrun --nproc-per-node=2 train.py
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(rank)
inputs = torch.randn(256, 4)
targets = inputs @ torch.tensor([[1.0], [2.0], [3.0], [4.0]])
model = DistributedDataParallel(torch.nn.Linear(4, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for _ in range(30):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()

weights = [round(weight, 2) for weight in model.module.weight[0].tolist()]
print(f"rank {rank} of {size} learnt {weights}\n", end="", flush=True)
dist.barrier()
dist.destroy_process_group()
