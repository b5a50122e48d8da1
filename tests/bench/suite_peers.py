"""gcoll's collectives against the best peer at each size."""

import statistics
from collections.abc import Callable, Sequence

from .cases import COLLECTIVES, KIB, MIB, SIZES, Case, Layout, sizes_up_to
from .harness import Harness, Samples, speedup
from .libraries import GCOLL
from .report import Goal, at_least, format_times


def allreduce_1x2(harness: Harness) -> None:
    """times as fast as the best peer"""
    _compare(harness, Layout(1, 2), ["allreduce"], SIZES, lambda size: at_least(1.5))


def others_1x2(harness: Harness) -> None:
    """times as fast as the best peer; sizes are per peer"""
    others = [name for name in COLLECTIVES if name != "allreduce"]
    ratios = _compare(
        harness, Layout(1, 2), others, sizes_up_to(16 * MIB), lambda _: at_least(0.95)
    )
    mean = statistics.geometric_mean(ratios) if ratios else None
    harness.report.row("1x2 geometric mean", mean, "x", at_least(1.25))


def allreduce_2x1(harness: Harness) -> None:
    """times as fast as the best peer"""

    def goal(size: int) -> Goal | None:
        return at_least(1) if size <= 64 * KIB else at_least(1.2) if size >= MIB else None

    _compare(harness, Layout(2, 1), ["allreduce"], sizes_up_to(16 * MIB), goal)


def alltoall_4x4(harness: Harness) -> None:
    """times as fast as the best peer; sizes are per peer"""

    def goal(size: int) -> Goal | None:
        return at_least(2) if size <= KIB else at_least(1) if size >= 64 * KIB else None

    _compare(harness, Layout(4, 4), ["alltoall"], sizes_up_to(64 * KIB), goal)


def allreduce_4x4(harness: Harness) -> None:
    """times as fast as the best peer"""
    _compare(harness, Layout(4, 4), ["allreduce"], sizes_up_to(16 * MIB), lambda _: at_least(1.5))


def _compare(
    harness: Harness,
    layout: Layout,
    collectives: Sequence[str],
    sizes: Sequence[int],
    goal: Callable[[int], Goal | None],
) -> list[float]:
    cases = harness.selection.cases(layout, collectives, sizes)
    if not cases:
        return []
    samples = Samples()
    with harness.cluster(layout) as cluster:
        for name in harness.turns([*harness.libraries]):
            own = [case for case in cases if not _is_outclassed(name, samples.medians(case))]
            for case, seconds in harness.time_cases(cluster, layout, name, own).items():
                samples.add(case, name, seconds["now"])
    # A virtual machine's cores share a cache in some runs and not in others. Within a node that
    # halves the time, so medians would compare one library's lucky runs with another's unlucky.
    times = samples.minima if layout.nodes == 1 else samples.medians
    ratios = [_report(harness, layout, case, times(case), goal(case.bytes)) for case in cases]
    return [ratio for ratio in ratios if ratio is not None]


def _is_outclassed(name: str, seconds: dict[str, float]) -> bool:
    """A peer that is both slow and far behind another is not worth the time of a repeat."""
    peers = {peer: value for peer, value in seconds.items() if peer != GCOLL}
    return name in peers and peers[name] > max(0.1, 3 * min(peers.values()))


def _report(
    harness: Harness, layout: Layout, case: Case, seconds: dict[str, float], goal: Goal | None
) -> float | None:
    ratio = speedup(seconds)
    data = {"layout": str(layout), **case._asdict(), "seconds": seconds, "speedup": ratio}
    harness.report.row(f"{layout} {case}", ratio, "x", goal, format_times(seconds), **data)
    return ratio
