"""One MPI binary with and without --gcoll-mpi.

Each MPI is judged on its own, with the same tuning both ways. The two launches take turns, and a
figure is the median of the runs' ratios. A persistent call is timed against the blocking one in
alternating batches of one process.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from cluster import Cluster

from .cases import KEY_SIZES, KIB, MIB, Case, Layout, sizes_up_to
from .harness import Harness
from .libraries import GCOLL
from .ratios import Rounds
from .report import Goal, at_least, at_most, format_times

_WAYS = {"with": ["--gcoll-mpi"], "without": []}
_PAIRS = (Layout(1, 2), Layout(2, 1))
_RAILS = {"rails": 4, "one_subnet": True, "rate": "1gbit", "management_rate": "100mbit"}
_RAIL_CALLS = 4

# Seconds for each case, in one launch of one library with some options of srun.
Timer = Callable[[Cluster, Layout, str, Sequence[Case], Sequence[str]], dict[Case, float]]


def forwarded(harness: Harness) -> None:
    """times as fast with --gcoll-mpi as without it; and a persistent call's time over a blocking"""

    def steady(
        cluster: Cluster, layout: Layout, name: str, cases: Sequence[Case], options: Sequence[str]
    ) -> dict[Case, float]:
        timed = harness.time_cases(cluster, layout, name, cases, options=options)
        return {case: record["now"] for case, record in timed.items()}

    def later_calls(
        cluster: Cluster, layout: Layout, name: str, cases: Sequence[Case], options: Sequence[str]
    ) -> dict[Case, float]:
        [case] = cases
        command = ["first_calls", str(_RAIL_CALLS), f"{case.collective}:{case.bytes}"]
        records = harness.launch(cluster, layout, name, command, options).records
        return {case: statistics.mean(r["seconds"] for r in records[1:])} if records else {}

    select = harness.selection.cases
    rails, many = Layout(2, 1), Layout(4, 4)
    cases = select(rails, ["allreduce"], [16 * MIB])
    _compare(harness, rails, cases, at_least(3), later_calls, on_rails=True)
    _compare(harness, many, select(many, ["alltoall"], sizes_up_to(KIB)), at_least(2), steady)
    for layout in _PAIRS:
        cases = select(layout, ["allreduce"], sizes_up_to(16 * MIB))
        _compare(harness, layout, cases, at_least(1), steady)
        _compare_persistent(harness, layout, select(layout, ["allreduce"], KEY_SIZES[:4]))


def _mpis(harness: Harness, cases: Sequence[Case]) -> Iterator[str]:
    if cases and GCOLL in harness.libraries:
        yield from (name for name in harness.libraries if name != GCOLL)


def _compare(
    harness: Harness,
    layout: Layout,
    cases: Sequence[Case],
    goal: Goal,
    timer: Timer,
    on_rails: bool = False,
) -> None:
    for name in _mpis(harness, cases):
        rounds: dict[Case, Rounds] = defaultdict(Rounds)
        with harness.cluster(layout, **(_RAILS if on_rails else {})) as cluster:
            for way in harness.turns([*_WAYS]):
                for case, seconds in timer(cluster, layout, name, cases, _WAYS[way]).items():
                    rounds[case].extend({way: [seconds]})
        for case in cases:
            label = f"{name} {layout} {case}{', rails' if on_rails else ''}"
            _report(harness, label, rounds[case], "without", "with", goal)


def _compare_persistent(harness: Harness, layout: Layout, cases: Sequence[Case]) -> None:
    for name in _mpis(harness, cases):
        rounds: dict[Case, Rounds] = defaultdict(Rounds)
        with harness.cluster(layout) as cluster:
            for options in harness.turns([_WAYS["with"]]):
                timed = harness.time_cases(cluster, layout, name, cases, "both", options=options)
                for case, record in timed.items():
                    times = {"persistent": [record["prepared"]], "blocking": [record["now"]]}
                    rounds[case].extend(times)
        for case in cases:
            label = f"{name} {layout} {case}, persistent"
            _report(harness, label, rounds[case], "persistent", "blocking", at_most(1.05))


def _report(harness: Harness, label: str, rounds: Rounds, way: str, over: str, goal: Goal) -> None:
    if all(len(rounds.get(each, ())) == harness.runs for each in (way, over)):
        seconds = rounds.medians()
        ratio = rounds.ratio(way, over)
        harness.report.ratio(label, ratio, goal, format_times(seconds), seconds=seconds)
    else:
        harness.report.row(label, None, "x", goal)
