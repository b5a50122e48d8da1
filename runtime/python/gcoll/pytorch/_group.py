"""Making process groups. None of it communicates."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from .._communicator import comm
from .._errors import ArgumentError, LibraryError
from ._backend import Backend

_CUSTOM = dist.ProcessGroup.BackendType.CUSTOM


def _direct(name: str) -> Callable[..., Any]:
    dispatched = getattr(dist.ProcessGroup, name, None)

    def call(group: "Group", *arguments: Any, **named: Any) -> Any:
        last = named.get("opts") or (arguments[-1] if arguments else None)
        if dispatched is None or hasattr(last, "asyncOp"):
            return getattr(group.backend, name)(*arguments, **named)
        # PyTorch completes a short form, such as allreduce(tensor), and comes back here.
        return dispatched(group, *arguments, **named)

    return call


class Group(dist.ProcessGroup):
    """A group whose only backend is gcoll, and which calls it directly.

    PyTorch's dispatcher would wrap each Work in one whose is_completed() is never true.
    """

    def __init__(self, store: Store, backend: Backend) -> None:
        super().__init__(store, backend.rank(), backend.size())
        self.backend = backend
        self._set_default_backend(_CUSTOM)
        for device in dist.Backend.backend_capability["gcoll"]:
            self._register_backend(torch.device(device), _CUSTOM, backend)

    def getBackendName(self) -> str:
        return "gcoll"

    barrier = _direct("barrier")
    broadcast = _direct("broadcast")
    allreduce = _direct("allreduce")
    allreduce_coalesced = _direct("allreduce_coalesced")
    reduce = _direct("reduce")
    allgather = _direct("allgather")
    all_gather_single = _direct("all_gather_single")
    all_gather_single_coalesced = _direct("all_gather_single_coalesced")
    gather = _direct("gather")
    gather_single = _direct("gather_single")
    scatter = _direct("scatter")
    reduce_scatter = _direct("reduce_scatter")
    reduce_scatter_single = _direct("reduce_scatter_single")
    reduce_scatter_single_coalesced = _direct("reduce_scatter_single_coalesced")
    alltoall = _direct("alltoall")
    all_to_all_single = _direct("all_to_all_single")

    def send(self, tensors: list[torch.Tensor], dstRank: int, tag: int) -> dist.Work:
        return self.backend.send(tensors, dstRank, tag)

    def recv(self, tensors: list[torch.Tensor], srcRank: int, tag: int) -> dist.Work:
        return self.backend.recv(tensors, srcRank, tag)

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: Any = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "Group | None":
        if self.rank() not in ranks:
            return None
        name: Any = group_name or f"{self.group_name}:split:{ranks}"
        backend = Backend(self.backend.communicator.create(ranks), timeout or self.backend.timeout)
        group = Group(PrefixStore(f"{name}/", self.get_group_store()), backend)
        group._set_group_name(name)
        group._set_group_desc(group_desc or f"{self.group_desc}:split")
        return group


def create(options: Any) -> Group | Backend:
    """Each group gets a communicator of its own, so that it is ordered and fails by itself."""
    if [int(number) for number in torch.__version__.split(".")[:2]] < [2, 14]:
        raise LibraryError(f"this is PyTorch {torch.__version__}; the gcoll backend needs 2.14")
    world = comm("world")
    ranks = options.global_ranks_in_group or range(options.group_size)
    rank = ranks[options.group_rank]
    size = dist.get_world_size() if dist.is_initialized() else options.group_size
    if (rank, size) != (world.rank, world.size):
        raise ArgumentError(
            f"PyTorch takes this process for rank {rank} of {size}, but it is rank {world.rank} "
            f"of {world.size} in its step; start one task per process with --ntasks-per-node, "
            "without torchrun, and leave RANK and WORLD_SIZE to gcoll"
        )
    backend = Backend(world.create(ranks), options.timeout)
    # As in "cpu:gcoll,cuda:nccl". A group of our own would replace the one that has the other.
    shared = options.process_group
    if shared._device_types or shared._get_backend_name() != "custom":
        return backend
    return Group(options.store, backend)
