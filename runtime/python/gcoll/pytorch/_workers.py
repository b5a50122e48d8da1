"""Gives each worker of --gcoll-workers its own CPUs and variables, whatever backend it uses."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._library import check, library

# The attribute of that name is a function.
_spawn: Any = sys.modules["torch.multiprocessing.spawn"]
_start_processes = _spawn.start_processes


def prepare() -> None:
    """For every process of a task with workers: a worker, or one that may start them."""
    if "LOCAL_RANK" in os.environ:
        _become_worker()
    for module in _spawn, torch.multiprocessing:
        vars(module)["start_processes"] = _start_workers


def _become_worker() -> None:
    record = ctypes.c_char_p()
    check(library().gcoll_worker_bind(ctypes.byref(record)))
    variables = dict(item.split("=", 1) for item in (record.value or b"").decode().split(";")[:-1])
    # That one is the user's way to override libgcoll.
    variables.pop("GCOLL_TASK_DEVICE", None)
    # Container hooks give a launcher a LOCAL_RANK, so what is set may be another worker's.
    inherited = "GCOLL_LOCAL_RANK" in os.environ
    for name, value in variables.items():
        by_torchrun = (name, os.environ.get(name)) == ("OMP_NUM_THREADS", "1")
        if inherited or by_torchrun or name not in os.environ:
            os.environ[name] = value
            if name == "OMP_NUM_THREADS":
                torch.set_num_threads(int(value))


def _start_workers(
    fn: Callable[..., object],
    args: Sequence[object] = (),
    nprocs: int = 1,
    *rest: Any,
    **named: Any,
) -> Any:
    """mp.spawn tells a worker its place only by an argument. A worker's own children are none."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return _start_processes(fn, args, nprocs, *rest, **named)
    return _start_processes(_run_worker, (nprocs, fn, args), nprocs, *rest, **named)


def _run_worker(index: int, count: int, fn: Callable[..., object], args: Sequence[object]) -> None:
    os.environ.update(LOCAL_RANK=str(index), LOCAL_WORLD_SIZE=str(count))
    _become_worker()
    os.environ.update(RANK=os.environ["GCOLL_RANK"], WORLD_SIZE=os.environ["GCOLL_SIZE"])
    fn(index, *args)
