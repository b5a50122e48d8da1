"""Groups before PyTorch 2.14, where Python can write only a whole group, with no backend in it."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from .._errors import ArgumentError
from ._collectives import Collectives
from ._group import Group, communicator_for, creation_argument, direct, has_options


def _full_form_only(name: str) -> Callable[..., Any]:
    """PyTorch would complete a short form of these, and then look for a backend."""

    def call(group: Group, *arguments: Any, **named: Any) -> Any:
        if not has_options(arguments, named):
            raise ArgumentError(
                f"before PyTorch 2.14, a gcoll group's {name} needs its options; give `opts`, or "
                "call the function of torch.distributed"
            )
        return getattr(group.backend, name)(*arguments, **named)

    return call


class OlderGroup(Group):
    def __init__(self, store: Store, backend: Collectives) -> None:
        # The constructor that takes a store cannot make a subclass.
        untyped: Any = dist.ProcessGroup
        untyped.__init__(self, backend.communicator.rank, backend.communicator.size)
        self._adopt(backend)
        self._store, self._name, self._description = store, "", ""

    def get_group_store(self) -> Store:
        return self._store

    # PyTorch would keep these in the backend.

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _get_backend(self, device: torch.device) -> Any:
        return self.backend

    alltoall_base = direct("alltoall_base", "all_to_all_single")
    allgather_into_tensor_coalesced = direct(
        "allgather_into_tensor_coalesced", "all_gather_single_coalesced"
    )
    reduce_scatter_tensor_coalesced = direct(
        "reduce_scatter_tensor_coalesced", "reduce_scatter_single_coalesced"
    )
    _allgather_base = _full_form_only("all_gather_single")
    _reduce_scatter_base = _full_form_only("reduce_scatter_single")
    alltoall = _full_form_only("alltoall")
    gather = _full_form_only("gather")
    reduce = _full_form_only("reduce")
    scatter = _full_form_only("scatter")


def _backends_asked_for() -> set[str]:
    """PyTorch would let our group silently replace the others."""
    config = creation_argument("backend_config")
    return set(config.get_device_backend_map().values()) if config else set()


def create(options: Any) -> Group:
    if others := _backends_asked_for() - {"gcoll"}:
        raise ArgumentError(
            f"a group of gcoll and {min(others)} needs PyTorch 2.14, and this is "
            f"{torch.__version__}; make a group for each, with new_group(backend=...)"
        )
    return OlderGroup(options.store, Collectives(communicator_for(options), options.timeout))
