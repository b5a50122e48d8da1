"""Layouts, sizes and collectives: what there is to measure."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

KIB, MIB = 1 << 10, 1 << 20
SIZES = (8, 128, KIB, 8 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB)
KEY_SIZES = (8, KIB, 64 * KIB, MIB, 16 * MIB)

WITH_BLOCKS = ("reduce_scatter", "allgather", "alltoall", "gather", "scatter")
COLLECTIVES = ("barrier", "broadcast", "reduce", "allreduce", *WITH_BLOCKS)

_LARGEST_BUFFER = 64 * MIB


class Layout(NamedTuple):
    nodes: int
    tasks_per_node: int

    @property
    def ranks(self) -> int:
        return self.nodes * self.tasks_per_node

    @property
    def is_oversubscribed(self) -> bool:
        """The nodes share this machine's CPUs."""
        return self.ranks > len(os.sched_getaffinity(0))

    def __str__(self) -> str:
        return f"{self.nodes}x{self.tasks_per_node}"


class Case(NamedTuple):
    collective: str
    bytes: int  # per peer, where there are blocks

    def __str__(self) -> str:
        return f"{self.collective} {format_size(self.bytes)}" if self.bytes else self.collective


@dataclass(frozen=True)
class Selection:
    """The user's narrowing of a run. An empty field narrows nothing."""

    layouts: Sequence[str] = ()
    collectives: Sequence[str] = ()
    sizes: Sequence[int] = ()

    def wants(self, layout: Layout) -> bool:
        return not self.layouts or str(layout) in self.layouts

    def cases(self, layout: Layout, collectives: Iterable[str], sizes: Sequence[int]) -> list[Case]:
        """The user's sizes replace the suite's, within the suite's range."""
        chosen = [size for size in self.sizes or sizes if min(sizes) <= size <= max(sizes)]
        cases = []
        for name in collectives if self.wants(layout) else ():
            if self.collectives and name not in self.collectives:
                continue
            cases += [Case(name, size) for size in ([0] if name == "barrier" else chosen)]
        return [case for case in cases if buffer_bytes(layout, case) <= _LARGEST_BUFFER]


def buffer_bytes(layout: Layout, case: Case) -> int:
    return case.bytes * (layout.ranks if case.collective in WITH_BLOCKS else 1)


def sizes_up_to(largest: int) -> list[int]:
    return [size for size in SIZES if size <= largest]


def format_size(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)([KM]?)", text.upper())
    size = int(match[1]) * {"": 1, "K": KIB, "M": MIB}[match[2]] if match else 0
    if size == 0 or size % 4:
        raise ValueError(text)
    return size
