"""Times gcoll against each peer and against the floors, and reports it against the best of each.

Two ranks that have a core each run paired.c, in which a round is a batch of calls by every
contender. Other layouts launch each library on its own, and a round is one launch of each.
"""

from collections.abc import Callable, Sequence

from cluster import Cluster

from .cases import Case, Layout
from .harness import Harness
from .libraries import GCOLL
from .ratios import Rounds
from .report import Goal, format_seconds, format_times

_PEER = "peer"
# A peer that is this much slower than another at some size is not timed there again. Separate
# launches of the same code differ by a factor of two.
_OUTCLASSED_PAIRED, _OUTCLASSED_SEPARATE = 1.5, 3

# By the library of the launches: a peer, or gcoll if there is no peer.
Results = dict[str, Rounds]


def compare(
    harness: Harness,
    layout: Layout,
    cases: Sequence[Case],
    goal: Callable[[Case], Goal | None],
    memory: str = "ordinary",
    floor_goal: Goal | None = None,
) -> list[float]:
    """Gives how many times as fast as the best peer gcoll is in each case. `memory` is a mode of
    paired.c; `floor_goal` is for gcoll's time over the floor's."""
    paired = layout.ranks == 2 and not layout.is_oversubscribed
    if not cases or GCOLL not in harness.libraries or (memory != "ordinary" and not paired):
        return []
    results: dict[Case, Results] = {case: {} for case in cases}
    with harness.cluster(layout) as cluster:
        if paired:
            _time_paired(harness, cluster, layout, memory, results)
        else:
            _time_separately(harness, cluster, layout, results)
    ratios = [
        _report(harness, layout, case, memory, results[case], goal(case), floor_goal)
        for case in cases
    ]
    return [ratio for ratio in ratios if ratio is not None]


def _time_paired(
    harness: Harness, cluster: Cluster, layout: Layout, memory: str, results: dict[Case, Results]
) -> None:
    for name in harness.turns([name for name in harness.libraries if name != GCOLL] or [GCOLL]):
        cases = _contested(results, name, _OUTCLASSED_PAIRED)
        timed = harness.time_cases(cluster, layout, name, cases, memory, program="paired")
        for case, record in timed.items():
            results[case].setdefault(name, Rounds()).extend(record["seconds"])


def _time_separately(
    harness: Harness, cluster: Cluster, layout: Layout, results: dict[Case, Results]
) -> None:
    run = {}
    for name in harness.turns([*harness.libraries]):
        cases = _contested(results, name, _OUTCLASSED_SEPARATE)
        run[name] = harness.time_cases(cluster, layout, name, cases)
        if len(run) < len(harness.libraries):
            continue
        for case, own in run[GCOLL].items():
            for library in (library for library in run if case in run[library]):
                peer = {} if library == GCOLL else {_PEER: [run[library][case]["now"]]}
                results[case].setdefault(library, Rounds()).extend({GCOLL: [own["now"]], **peer})
        run = {}


def _speedups(results: Results) -> dict[str, float]:
    return {name: r.ratio(_PEER, GCOLL).median for name, r in results.items() if name != GCOLL}


def _contested(results: dict[Case, Results], name: str, factor: float) -> list[Case]:
    def is_outclassed(speedups: dict[str, float]) -> bool:
        return name in speedups and speedups[name] > factor * min(speedups.values())

    return [case for case in results if not is_outclassed(_speedups(results[case]))]


def _report(
    harness: Harness,
    layout: Layout,
    case: Case,
    memory: str,
    results: Results,
    goal: Goal | None,
    floor_goal: Goal | None,
) -> float | None:
    """All figures of a case come from the launches with its best peer."""
    label = f"{layout} {case}{'' if memory == 'ordinary' else f', {memory}'}"
    speedups = _speedups(results)
    best = min(speedups, key=speedups.__getitem__, default=GCOLL)
    rounds = results.get(best, Rounds())
    medians = rounds.medians()
    seconds = {best if name == _PEER else name: time for name, time in medians.items()}
    data = {"layout": str(layout), **case._asdict(), "memory": memory, "seconds": seconds}
    details = [format_times({name: seconds[name] for name in (GCOLL, best) if name in seconds})]

    floors = {name: rounds.ratio(GCOLL, name) for name in rounds if name not in (GCOLL, _PEER)}
    floor = max(floors, key=floors.__getitem__, default=None)
    if floor:
        details.append(f"floor {format_seconds(medians[floor])} ({floor}), gcoll {floors[floor]}")
        data |= {"floor": floor, "over_floor": floors[floor]._asdict()}
    ratio = rounds.ratio(_PEER, GCOLL) if speedups else None
    speedup = ratio and ratio.median
    data |= {"speedup": speedup, "speedups": speedups, **(ratio.data() if ratio else {})}
    detail = (f"{ratio.range} " if ratio else "") + "; ".join(details)
    harness.report.row(label, speedup, "x", goal, detail, **data)
    if floor and floor_goal:
        harness.report.ratio("    its time over the floor's", floors[floor], floor_goal, of=label)
    return speedup
