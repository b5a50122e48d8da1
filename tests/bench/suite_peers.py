"""gcoll's collectives against the best peer at each size."""

import statistics

from .cases import COLLECTIVES, KEY_SIZES, KIB, MIB, SIZES, Case, Layout, sizes_up_to
from .comparison import compare
from .harness import Harness
from .report import Goal, at_least, at_most

_PAIR = Layout(1, 2)


def allreduce_1x2(harness: Harness) -> None:
    """times as fast as the best peer"""
    cases = harness.selection.cases(_PAIR, ["allreduce"], SIZES)
    compare(harness, _PAIR, cases, lambda _: at_least(1.5))


def alloc_1x2(harness: Harness) -> None:
    """times as fast on gcoll_alloc's buffers as the best peer on ordinary ones"""
    _allreduce_alloc(harness, "alloc")


def alloc_in_place_1x2(harness: Harness) -> None:
    """times as fast on gcoll_alloc's buffers as the best peer on ordinary ones, both in place"""
    _allreduce_alloc(harness, "alloc-in-place")


def _allreduce_alloc(harness: Harness, memory: str) -> None:
    def goal(case: Case) -> Goal | None:
        return at_least(3) if 64 * KIB <= case.bytes <= MIB else None

    cases = harness.selection.cases(_PAIR, ["allreduce"], SIZES)
    compare(harness, _PAIR, cases, goal, memory, floor_goal=at_most(1.25))


def blocks_1x2(harness: Harness) -> None:
    """times as fast as the best peer; sizes are per peer"""
    cases = harness.selection.cases(_PAIR, ["allgather", "alltoall"], [MIB, 4 * MIB])
    compare(harness, _PAIR, cases, lambda _: at_least(1))
    compare(harness, _PAIR, cases, lambda _: at_least(1.3), "alloc")


def others_1x2(harness: Harness) -> None:
    """times as fast as the best peer; sizes are per peer"""
    others = [name for name in COLLECTIVES if name != "allreduce"]
    cases = harness.selection.cases(_PAIR, others, sizes_up_to(16 * MIB))
    ratios = compare(harness, _PAIR, cases, lambda _: at_least(0.95))
    mean = statistics.geometric_mean(ratios) if ratios else None
    harness.report.row("1x2 geometric mean", mean, "x", at_least(1.25))


def allreduce_2x1(harness: Harness) -> None:
    """times as fast as the best peer"""
    layout = Layout(2, 1)
    cases = harness.selection.cases(layout, ["allreduce"], sizes_up_to(16 * MIB))
    compare(harness, layout, cases, lambda case: at_least(1.25 if case.bytes >= 256 * KIB else 1))


def collectives_1x32(harness: Harness) -> None:
    """times as fast as the best peer; sizes are per peer"""
    layout = Layout(1, 32)
    cases = harness.selection.cases(layout, ["allreduce", "broadcast"], KEY_SIZES[:4])
    cases += harness.selection.cases(layout, ["allgather"], KEY_SIZES[:3])
    cases += harness.selection.cases(layout, ["alltoall"], [8])
    compare(harness, layout, cases, lambda _: at_least(1.5))


def alltoall_4x4(harness: Harness) -> None:
    """times as fast as the best peer; sizes are per peer"""

    def goal(case: Case) -> Goal | None:
        return at_least(2) if case.bytes <= KIB else at_least(1) if case.bytes >= 64 * KIB else None

    layout = Layout(4, 4)
    cases = harness.selection.cases(layout, ["alltoall"], sizes_up_to(64 * KIB))
    compare(harness, layout, cases, goal)


def allreduce_4x4(harness: Harness) -> None:
    """times as fast as the best peer"""
    layout = Layout(4, 4)
    cases = harness.selection.cases(layout, ["allreduce"], sizes_up_to(16 * MIB))
    compare(harness, layout, cases, lambda _: at_least(1.5))
