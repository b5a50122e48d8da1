"""gcoll://. The step already knows its ranks, so nothing is exchanged and nothing listens."""

from typing import Any, NoReturn
from urllib.parse import parse_qsl, urlparse

from torch._C._distributed_c10d import Store

from .._communicator import comm
from .._errors import ArgumentError, Error


class _NoStore(Store):
    """A store that only this rank saw would leave other backends waiting for each other."""

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise Error(
            "init_method='gcoll://' has no store, and something has asked for one, such as a Gloo "
            "or NCCL group; leave init_method out, since `srun --gcoll` sets all that env:// needs"
        )

    set = get = add = compare_set = check = wait = delete_key = num_keys = _refuse
    append = multi_get = multi_set = _refuse

    def clone(self) -> "_NoStore":
        return self


# PyTorch holds only the C++ half of it.
_STORE = _NoStore()


def rendezvous(url: str) -> tuple[Store, int, int]:
    world = comm("world")
    given = dict(parse_qsl(urlparse(url).query))
    for name, actual in ("rank", world.rank), ("world_size", world.size):
        if given.get(name, "-1") not in ("-1", str(actual)):
            raise ArgumentError(
                f"{name} is given as {given[name]}, but the step's is {actual}; leave it out"
            )
    return _STORE, world.rank, world.size
