"""Gives each worker of --gcoll-workers its own CPUs and variables, whatever backend it uses."""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from .._library import check, library

# The attribute of that name is a function.
_spawn: Any = sys.modules["torch.multiprocessing.spawn"]
_run_worker = _spawn._wrap


def prepare() -> None:
    """For every process of a task with workers: a worker, or one that may start them."""
    if "LOCAL_RANK" in os.environ:
        _become_worker()
    else:
        _spawn._wrap = _run_spawned


def _become_worker() -> None:
    record = ctypes.c_char_p()
    check(library().gcoll_worker_bind(ctypes.byref(record)))
    variables = dict(item.split("=", 1) for item in (record.value or b"").decode().split(";")[:-1])
    os.environ.update(variables)
    if threads := variables.get("OMP_NUM_THREADS"):
        torch.set_num_threads(int(threads))


def _run_spawned(function: Callable[..., object], index: int, *rest: object) -> None:
    """mp.spawn tells a worker its place only by an argument."""
    if "LOCAL_RANK" not in os.environ:
        os.environ["LOCAL_RANK"] = str(index)
        _become_worker()
        os.environ.update(RANK=os.environ["GCOLL_RANK"], WORLD_SIZE=os.environ["GCOLL_SIZE"])
    _run_worker(function, index, *rest)
