"""gcoll against itself: prepared against run-now, and its own algorithm against forced ones."""

from collections.abc import Iterable

from .cases import COLLECTIVES, KEY_SIZES, MIB, Case, Layout, buffer_bytes
from .harness import Harness, Samples
from .libraries import GCOLL
from .report import at_most, format_times

_LAYOUTS = (Layout(1, 2), Layout(2, 1), Layout(4, 4))
_AUTOMATIC = "automatic"
_ALGORITHMS = {
    "allreduce": ("recursive-doubling", "halving-doubling", "ring", "double-tree"),
    "allgather": ("logarithmic", "ring", "direct"),
    "reduce_scatter": ("logarithmic", "ring", "direct"),
    "broadcast": ("knomial", "pipeline"),
    "reduce": ("knomial", "pipeline"),
    "alltoall": ("bruck", "pairwise", "aggregated"),
}


def prepared(harness: Harness) -> None:
    """time of a prepared request over that of the run-now call"""
    work = (COLLECTIVES, ["allreduce"], ["allreduce", "alltoall"])
    for layout, collectives in zip(_LAYOUTS, work, strict=True):
        cases = _cases(harness, layout, collectives)
        if cases:
            _compare_modes(harness, layout, cases)


def algorithms(harness: Harness) -> None:
    """time of the automatic choice over that of the best forced algorithm"""
    for layout in _LAYOUTS if GCOLL in harness.libraries else ():
        cases = _cases(harness, layout, _ALGORITHMS)
        if cases:
            _compare_algorithms(harness, layout, cases)


def _cases(harness: Harness, layout: Layout, collectives: Iterable[str]) -> list[Case]:
    """Unless sizes were asked for, many ranks fill large buffers for allreduce only: each such
    case takes seconds."""

    def is_cheap(case: Case) -> bool:
        small = buffer_bytes(layout, case) <= MIB
        return small or layout.ranks <= 2 or case.collective == "allreduce"

    cases = harness.selection.cases(layout, collectives, KEY_SIZES)
    return [case for case in cases if harness.selection.sizes or is_cheap(case)]


def _compare_modes(harness: Harness, layout: Layout, cases: list[Case]) -> None:
    # The peers' ratios are only context, so they are measured where that is cheap.
    for_peers = [case for case in cases if layout.nodes == 1 and case.collective == "allreduce"]
    ratios, times = Samples(), Samples()
    with harness.cluster(layout) as cluster:
        for name in harness.turns([n for n in harness.libraries if n == GCOLL or for_peers]):
            own = cases if name == GCOLL else for_peers
            for case, seconds in harness.time_cases(cluster, layout, name, own, "both").items():
                ratios.add(case, name, seconds["prepared"] / seconds["now"])
                for mode in ("now", "prepared") if name == GCOLL else ():
                    times.add(case, mode, seconds[mode])
    for case in cases:
        peers, medians = ratios.medians(case), times.medians(case)
        ratio = peers.pop(GCOLL, None)
        detail = format_times(medians) + "".join(f"; {n} {r:.2f} x" for n, r in peers.items())
        data = {"layout": str(layout), **case._asdict(), "seconds": medians, "peer_ratios": peers}
        harness.report.row(f"{layout} {case}", ratio, "x", at_most(1.02), detail, **data)


def _compare_algorithms(harness: Harness, layout: Layout, cases: list[Case]) -> None:
    cases_of = {_AUTOMATIC: cases}
    for case in cases:
        for algorithm in _ALGORITHMS[case.collective]:
            cases_of.setdefault(algorithm, []).append(case)
    samples = Samples()
    with harness.cluster(layout) as cluster:
        for algorithm in harness.turns([*cases_of]):
            env = {} if algorithm == _AUTOMATIC else {"GCOLL_ALGORITHM": algorithm}
            timed = harness.time_cases(cluster, layout, GCOLL, cases_of[algorithm], env=env)
            for case, seconds in timed.items():
                samples.add(case, algorithm, seconds["now"])
    for case in cases:
        medians = samples.medians(case)
        forced = [value for name, value in medians.items() if name != _AUTOMATIC]
        ratio = medians[_AUTOMATIC] / min(forced) if forced and _AUTOMATIC in medians else None
        data = {"layout": str(layout), **case._asdict(), "seconds": medians}
        detail = format_times(medians)
        harness.report.row(f"{layout} {case}", ratio, "x", at_most(1.1), detail, **data)
