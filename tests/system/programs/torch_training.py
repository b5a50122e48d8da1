"""What PyTorch builds on a backend, on 4 ranks. It imports nothing of ours."""

import copy
import os
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from python_checks import raises, run_checks
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

OLDER = torch.__version__ < "2.14"
all_gather = functional.all_gather_tensor if OLDER else functional.all_gather_single
reduce_scatter = functional.reduce_scatter_tensor if OLDER else functional.reduce_scatter_single

dist.init_process_group("gcoll")
rank, size, world = dist.get_rank(), dist.get_world_size(), dist.group.WORLD
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 3))


def train(model, shares):
    """The batch has a share for each rank."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(10):
        batch = torch.randn(size, 16, 8, generator=torch.Generator().manual_seed(step))
        inputs = batch[shares].flatten(0, 1)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs[:, :3].sin()).backward()
        optimizer.step()
    return [parameter.detach() for parameter in model.parameters()]


ALONE = train(network(0), slice(None))
assert all((a - b).abs().max() > 0.01 for a, b in zip(ALONE, network(0).parameters(), strict=True))


def check_ddp_reaches_the_weights_of_gloo():
    def weights(group, **options):
        model = DistributedDataParallel(network(rank), process_group=group, **options)
        return train(model, [rank])

    under_gloo = weights(dist.new_group(backend="gloo"))
    assert_close(under_gloo, ALONE)
    assert_close(weights(world, bucket_cap_mb=0.0005), under_gloo)
    assert_close(weights(world, find_unused_parameters=True), under_gloo)
    if OLDER:
        with raises(ValueError, "a group of gcoll and gloo needs PyTorch 2.14"):
            dist.new_group(backend="cpu:gcoll,cuda:gloo")
        return
    mixed = dist.new_group(backend="cpu:gcoll,cuda:gloo", group_desc="mixed")
    names = [mixed._get_backend(torch.device(device)).name() for device in ("cpu", "cuda")]
    assert names == ["gcoll", "gloo"]
    assert_close(weights(mixed), under_gloo)
    half = mixed.split_group([rank % 2, rank % 2 + 2], group_name=f"half{rank % 2}")
    half.allreduce(total := torch.tensor(rank)).wait()
    assert total == 2 + rank % 2 * 2
    dist.monitored_barrier(mixed)
    dist.barrier()
    with raises(RuntimeError, "on 'mixed' failed: ranks disagree"):
        dist.all_reduce(torch.ones(1 + rank % 2), group=mixed)


def check_a_failure_reaches_backward():
    group = dist.new_group(timeout=timedelta(seconds=60))
    model = DistributedDataParallel(network(0), process_group=group)
    dist.barrier()
    if rank == 0:
        dist.barrier()
        group.abort()
        return
    loss = model(torch.ones(8)).sum()
    dist.barrier()
    with raises(RuntimeError, "rank 0 on n. called gcoll_comm_abort"):
        loss.backward()


def check_fsdp_with_and_without_tensor_parallelism():
    flat = init_device_mesh("cpu", (size,))
    split = parallelize_module(
        network(0), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
    )
    half = slice(rank // 2 * 2, rank // 2 * 2 + 2)
    for model, shards, shares in [
        (network(0), flat, [rank]),
        (network(0), mesh, [rank]),
        (split, mesh["dp"], half),
    ]:
        fully_shard(model[0], mesh=shards)
        fully_shard(model, mesh=shards)
        assert_close([weight.full_tensor() for weight in train(model, shares)], ALONE)


def check_dtensor_and_its_checkpoint():
    whole = torch.arange(35.0).reshape(5, 7)
    tensor = distribute_tensor(whole * (rank == 0), mesh, [Shard(0), Shard(1)])
    assert_close((tensor @ tensor.T).full_tensor(), whole @ whole.T)
    assert_close(tensor.redistribute(mesh, [Replicate(), Shard(0)]).full_tensor(), whole)
    loaded, folder = copy.deepcopy(tensor).zero_(), f"checkpoint.{os.environ['SLURM_JOB_ID']}"
    checkpoint.save({"tensor": tensor}, checkpoint_id=folder)
    checkpoint.load({"tensor": loaded}, checkpoint_id=folder)
    assert_close(loaded.full_tensor(), whole)


def check_functional_collectives():
    own, ranks = torch.full([size], float(rank)), torch.arange(float(size))
    for result, expected in [
        (functional.all_reduce(own, "avg", world), [1.5] * size),
        (functional.all_reduce(own, "max", mesh["tp"]), [rank | 1] * size),
        (functional.broadcast(own, 2, world), [2] * size),
        (all_gather(own[:1], 0, world), ranks.tolist()),
        (reduce_scatter(ranks, "sum", 0, world), [rank * size]),
        (functional.all_to_all_single(own, None, None, world), ranks.tolist()),
        (functional.all_reduce_coalesced([own, ranks], "sum", world)[1], (size * ranks).tolist()),
    ]:
        assert result.tolist() == expected
    # A result that has not been awaited is a tensor with no memory of its own.
    dist.all_reduce(pending := functional.all_reduce(own, "sum", world))
    assert pending.tolist() == [6 * size] * size


run_checks(globals())
dist.destroy_process_group()
