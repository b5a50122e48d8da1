"""How soon a program has its communicators."""

import time
from collections.abc import Sequence

from cluster import Cluster

from .cases import Layout
from .harness import Harness, Samples, speedup, srun
from .libraries import GCOLL
from .ratios import Rounds
from .report import at_least, at_most, format_times

_BASELINE = "pmix true"
_MESH = "dp=2,pp=2,tp=2"
_MESH_NAMES = ("dp", "pp", "tp", "dp+pp", "dp+tp", "pp+tp", "dp+pp+tp")

# Short launches vary the most and cost the least, so each run has several.
_SHORT_LAUNCHES = 5


def startup(harness: Harness) -> None:
    """first allreduce, times as fast as the best peer"""
    for layout in filter(harness.selection.wants, (Layout(2, 1), Layout(4, 4))):
        _launches(harness, layout)
    if GCOLL in harness.libraries:
        _fetch(harness, Layout(2, 1), "first gcoll_comm_get", ["world"], [], 0.5)
        _fetch(harness, Layout(4, 4), "first gcoll_comm_get", ["world"], [], 0.5)
        mesh = [f"--gcoll-mesh={_MESH}"]
        _fetch(harness, Layout(2, 4), "7 mesh communicators", _MESH_NAMES, mesh, 1)


def whole_srun(harness: Harness) -> None:
    """a whole srun of one allreduce, over `srun --mpi=pmix true`, in pairs of launches"""
    layouts = (Layout(2, 1), Layout(4, 4)) if GCOLL in harness.libraries else ()
    for layout in filter(harness.selection.wants, layouts):
        rounds, names = Rounds(), [GCOLL, _BASELINE]
        with harness.cluster(layout) as cluster:
            for _ in range(harness.runs * _SHORT_LAUNCHES):
                pair = {name: _srun_seconds(harness, cluster, layout, name) for name in names}
                if pair[GCOLL]:
                    rounds.extend({name: [seconds] for name, seconds in pair.items()})
                names.reverse()
        if rounds:
            ratio, whole = rounds.ratio(GCOLL, _BASELINE), rounds.medians()
            label = f"{layout} whole srun"
            harness.report.ratio(label, ratio, at_most(1.4), format_times(whole), seconds=whole)


def _launches(harness: Harness, layout: Layout) -> None:
    samples = Samples()
    with harness.cluster(layout) as cluster:
        for name in harness.turns([*harness.libraries]):
            for _ in range(_SHORT_LAUNCHES if name == GCOLL else 1):
                for record in harness.launch(cluster, layout, name, ["startup"]).records:
                    samples.add("main", name, record["seconds"])
    first = samples.medians("main")
    label = f"{layout} main to first allreduce"
    harness.report.row(label, speedup(first), "x", at_least(10), format_times(first), seconds=first)


def _srun_seconds(harness: Harness, cluster: Cluster, layout: Layout, name: str) -> float | None:
    if name == GCOLL:
        return harness.launch(cluster, layout, GCOLL, ["startup"]).seconds
    start = time.monotonic()
    cluster.run([*srun(layout), "--mpi=pmix", "true"]).check_returncode()
    seconds = time.monotonic() - start
    cluster.await_jobs()
    return seconds


def _fetch(
    harness: Harness,
    layout: Layout,
    label: str,
    names: Sequence[str],
    options: Sequence[str],
    limit_ms: float,
) -> None:
    if not harness.selection.wants(layout):
        return
    samples = Samples()
    with harness.cluster(layout) as cluster:
        for name in harness.turns([GCOLL]):
            for record in harness.launch(cluster, layout, name, ["fetch", *names], options).records:
                samples.add("ms", name, 1000 * record["seconds"])
    median = samples.medians("ms").get(GCOLL)
    harness.report.row(f"{layout} {label}", median, "ms", at_most(limit_ms))
