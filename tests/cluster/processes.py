"""The sandbox's processes, as its own /proc shows them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    host_id: str


def host_id_of(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/ns/uts")


def live_processes() -> Iterator[Process]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            name = Path(f"/proc/{pid}/comm").read_text(errors="replace").rstrip("\n")
            yield Process(pid, name, host_id_of(pid))
        except OSError:
            continue  # It has just ended, or is a zombie, which has no namespaces.
