"""Making process groups."""

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend, PrefixStore, Store, TCPStore

from .._communicator import Communicator, comm
from .._errors import ArgumentError
from ._collectives import Collectives

_CUSTOM = dist.ProcessGroup.BackendType.CUSTOM


def has_options(arguments: tuple[Any, ...], named: dict[str, Any]) -> bool:
    # The type is asked, because reading a property of PyTorch's costs as much as a call.
    return hasattr(type(named.get("opts") or (arguments[-1] if arguments else None)), "asyncOp")


def direct(name: str, operation: str | None = None) -> Callable[..., Any]:
    """The group's method `name`. `operation` is the backend's name for it, where that differs."""
    dispatched = getattr(dist.ProcessGroup, name, None)

    def call(group: "Group", *arguments: Any, **named: Any) -> Any:
        if dispatched is None or has_options(arguments, named):
            return getattr(group.backend, operation or name)(*arguments, **named)
        # PyTorch completes a short form, such as allreduce(tensor), and comes back here.
        return dispatched(group, *arguments, **named)

    return call


class Group(dist.ProcessGroup):
    """A group whose only backend is gcoll, and which calls it directly.

    PyTorch's dispatcher would wrap each Work in one whose is_completed() is never true.
    """

    def __init__(self, store: Store, backend: Collectives) -> None:
        super().__init__(store, backend.communicator.rank, backend.communicator.size)
        self._adopt(backend)

    def _adopt(self, backend: Collectives) -> None:
        self.backend = backend
        self._set_default_backend(_CUSTOM)
        registered = backend if isinstance(backend, Backend) else None
        for device in dist.Backend.backend_capability["gcoll"]:
            self._register_backend(torch.device(device), _CUSTOM, registered)

    def getBackendName(self) -> str:
        return "gcoll"

    def set_timeout(self, timeout: timedelta) -> None:
        self.backend.set_timeout(timeout)

    def abort(self) -> None:
        self.backend.abort()

    def shutdown(self) -> None:
        self.backend.shutdown()

    def _set_group_desc(self, description: str) -> None:
        super()._set_group_desc(description)
        self.backend.describe(description, self.group_name)

    def _get_sequence_number_for_group(self) -> int:
        return self.backend._get_sequence_number_for_group()

    def start_coalescing(self, device: torch.device) -> None:
        self.backend.start_coalescing()

    def end_coalescing(self, device: torch.device) -> dist.Work:
        return self.backend.end_coalescing()

    _start_coalescing, _end_coalescing = start_coalescing, end_coalescing

    barrier = direct("barrier")
    broadcast = direct("broadcast")
    allreduce = direct("allreduce")
    allreduce_coalesced = direct("allreduce_coalesced")
    reduce = direct("reduce")
    allgather = direct("allgather")
    allgather_coalesced = direct("allgather_coalesced")
    all_gather_single = direct("all_gather_single")
    all_gather_single_coalesced = direct("all_gather_single_coalesced")
    gather = direct("gather")
    gather_single = direct("gather_single")
    scatter = direct("scatter")
    reduce_scatter = direct("reduce_scatter")
    reduce_scatter_single = direct("reduce_scatter_single")
    reduce_scatter_single_coalesced = direct("reduce_scatter_single_coalesced")
    alltoall = direct("alltoall")
    all_to_all_single = direct("all_to_all_single")

    def send(self, tensors: list[torch.Tensor], dstRank: int, tag: int) -> dist.Work:
        return self.backend.send(tensors, dstRank, tag)

    def recv(self, tensors: list[torch.Tensor], srcRank: int, tag: int) -> dist.Work:
        return self.backend.recv(tensors, srcRank, tag)

    def recv_anysource(self, tensors: list[torch.Tensor], tag: int) -> dist.Work:
        return self.backend.recv_anysource(tensors, tag)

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
        communicator = self.backend.communicator.create(ranks)
        backend = type(self.backend)(communicator, timeout or self.backend.timeout)
        group = type(self)(PrefixStore(f"{name}/", self.get_group_store()), backend)
        group._set_group_name(name)
        group._set_group_desc(group_desc or f"{self.group_desc}:split")
        return group


def creation_argument(name: str) -> Any:
    """A variable of the function that is making the group, which PyTorch does not pass on."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    return frame.f_locals.get(name) if frame else None


def communicator_for(options: Any) -> Communicator:
    """Each group gets a communicator of its own, so that it is ordered and fails by itself."""
    world = comm("world")
    ranks = options.global_ranks_in_group or range(options.group_size)
    rank = ranks[options.group_rank]
    size = dist.get_world_size() if dist.is_initialized() else options.group_size
    if size == world.size and _numbered_by_torchrun(options.store):
        # That store outlives its groups, so a key may be an earlier one's, with the same value.
        keys = [f"gcoll/{member}" for member in ranks]
        options.store.set(keys[options.group_rank], str(world.rank))
        ranks = [int(value) for value in options.store.multi_get(keys)]
    elif (rank, size) != (world.rank, world.size):
        raise ArgumentError(
            f"PyTorch takes this process for rank {rank} of {size}, but it is rank {world.rank} "
            f"of {world.size} in its step; declare a launcher's workers with --gcoll-workers, and "
            "otherwise leave RANK and WORLD_SIZE to gcoll"
        )
    return world.create(ranks)


def _numbered_by_torchrun(store: Store) -> bool:
    """Its rendezvous may put the nodes in another order than Slurm's."""
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return dist.is_torchelastic_launched() and isinstance(store, TCPStore)
