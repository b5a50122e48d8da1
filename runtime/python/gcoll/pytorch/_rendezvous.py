"""gcoll://. The step already knows its ranks, and its agents serve the store."""

import atexit
import itertools
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch
import torch.distributed as dist

from .._communicator import comm
from .._errors import ArgumentError
from ._store import Store

# PyTorch names its groups afresh in each init_process_group, so each gets keys of its own.
_inits = itertools.count()


def rendezvous(url: str) -> tuple[Store, int, int]:
    world = comm("world")
    given = dict(parse_qsl(urlparse(url).query))
    for name, actual in ("rank", world.rank), ("world_size", world.size):
        if given.get(name, "-1") not in ("-1", str(actual)):
            raise ArgumentError(
                f"{name} is given as {given[name]}, but the step's is {actual}; leave it out"
            )
    return Store(f"{next(_inits)}/"), world.rank, world.size


@atexit.register
def _end_nccl_groups() -> None:
    """A thread of theirs polls the store, and would wait for an interpreter that has ended."""
    for group, config in list(dist.distributed_c10d._world.pg_backend_config.items()):
        if "cuda:nccl" in config:
            backend: Any = group._get_backend(torch.device("cuda"))
            backend.abort()
