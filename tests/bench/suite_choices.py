"""gcoll against itself: prepared against run-now, and its own algorithm against forced ones."""

import json
from collections.abc import Iterable
from itertools import groupby

from .cases import COLLECTIVES, KEY_SIZES, MIB, Case, Layout, buffer_bytes
from .harness import PINNED, Harness, Samples, srun
from .libraries import GCOLL
from .report import at_most, format_times

_LAYOUTS = (Layout(1, 2), Layout(2, 1), Layout(4, 4))
_WITH_CHOICES = ("broadcast", "reduce", "allreduce", "reduce_scatter", "allgather", "alltoall")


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
        collectives = {case.collective for case in _cases(harness, layout, _WITH_CHOICES)}
        if collectives:
            _compare_algorithms(harness, layout, collectives)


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


def _compare_algorithms(harness: Harness, layout: Layout, collectives: Iterable[str]) -> None:
    """`gcoll bench` times them in turns in one process: from one launch to the next,
    the same code varies by more than the goal allows."""
    bench = ["gcoll", "bench", "--json", "--algorithm=all", f"--collective={','.join(collectives)}"]
    bench += ["--min=128", "--max=4M", "--factor=8", "--milliseconds=6"]
    command = [*srun(layout), "--gcoll-bind=none", *PINNED, *bench]
    shares, chosen = Samples(), {}
    with harness.cluster(layout) as cluster:
        for _ in range(harness.runs):
            result = cluster.run(command, harness.gcoll_environment, timeout=10 * harness.timeout)
            if result.returncode != 0:
                harness.report.failure(GCOLL, f"gcoll bench at {layout}: {result.stderr}")
                return
            rows = json.loads(result.stdout)["results"]
            for case, group in groupby(rows, lambda row: Case(row["collective"], row["size"])):
                automatic, *forced = group
                chosen[case] = automatic["algorithm"]
                for row in forced:
                    shares.add(case, row["algorithm"], row["time_us"] / automatic["time_us"])
    for case, algorithm in chosen.items():
        medians = shares.medians(case)
        detail = f"chose {algorithm}; " + ", ".join(f"{n} {x:.2f}" for n, x in medians.items())
        data = {"layout": str(layout), **case._asdict(), "chosen": algorithm, "shares": medians}
        ratio = medians[algorithm] / min(medians.values())
        harness.report.row(f"{layout} {case}", ratio, "x", at_most(1.1), detail, **data)
