"""Groups from PyTorch 2.14 on, where a backend can be written in Python."""

from datetime import timedelta
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d

from .._communicator import Communicator
from ._collectives import Collectives
from ._group import Group, communicator_for, creation_argument


class Backend(Collectives, c10d.Backend):
    # PyTorch recurses for ever on any `supports_` that a Python backend leaves out.
    supports_splitting = True
    supports_reconfigure = supports_window = False

    def __init__(self, communicator: Communicator, timeout: timedelta) -> None:
        c10d.Backend.__init__(self, communicator.rank, communicator.size)
        Collectives.__init__(self, communicator, timeout)

    # With a device_id, PyTorch makes groups through these. Members need nothing from the others.

    @property
    def options(self) -> c10d.Backend.Options:
        return c10d.Backend.Options("gcoll", self.timeout)

    def split(self, store: c10d.Store, ranks: list[int], opts: c10d.Backend.Options) -> "Backend":
        return Backend(self.communicator.create(ranks), opts._timeout)

    def perform_nocolor_split(self, device: torch.device) -> None:
        pass


def create(options: Any) -> Group | Backend:
    backend = Backend(communicator_for(options), options.timeout)
    # As in "cpu:gcoll,cuda:nccl". A group of our own would replace the one that has the other.
    shared = options.process_group
    if shared._device_types or shared._get_backend_name() != "custom":
        backend.describe(creation_argument("group_desc") or "", options.group_id)
        return backend
    return Group(options.store, backend)
