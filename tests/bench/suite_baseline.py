"""This build against another installation of gcoll.

Launches differ by more than the builds do, so two jobs run at once, and take turns case by case.
"""

import contextlib
import dataclasses
import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .cases import MIB, Case, Layout, sizes_up_to
from .harness import Harness
from .libraries import GCOLL, find
from .report import at_most, format_seconds

_LAYOUT = Layout(2, 1)
_TURNS = 10  # of each case in a launch


@contextlib.contextmanager
def _turns(folder: Path, first: int) -> Iterator[list[dict[str, str]]]:
    """The variables by which each of two jobs waits for its turn."""
    with contextlib.ExitStack() as fifos:
        for side in (0, 1):
            for rank in range(_LAYOUT.ranks):
                path = folder / f"turn{side}.{rank}"
                os.mkfifo(path)
                path.chmod(0o666)
                fifos.callback(path.unlink)
                fifo = fifos.enter_context(path.open("r+b", buffering=0))
                fifo.write(b"." if side == first else b"")
        yield [
            {"OWN_TURN": f"{folder}/turn{side}", "NEXT_TURN": f"{folder}/turn{1 - side}"}
            for side in (0, 1)
        ]


def allreduce_2x1(harness: Harness) -> None:
    """time over that of --baseline: the median of the paired ratios"""
    cases = harness.selection.cases(_LAYOUT, ["allreduce"], sizes_up_to(16 * MIB))
    if not harness.baseline or not cases:
        return
    other = dataclasses.replace(
        harness,
        prefix=harness.baseline,
        build=harness.build / "baseline",
        libraries={GCOLL: find(GCOLL, harness.baseline, harness.build)},
        _binaries={},
    )
    command = ["timing", "now", str(harness.milliseconds / _TURNS)]
    command += [f"{case.collective}:{case.bytes}" for case in cases] * _TURNS
    times: dict[Case, list[tuple[float, float]]] = {}
    with harness.cluster(_LAYOUT) as own_cluster, other.cluster(_LAYOUT) as other_cluster:
        sides = (harness, own_cluster), (other, other_cluster)
        for run in range(harness.runs):
            with _turns(harness.build, run % 2) as envs, ThreadPoolExecutor() as pool:
                jobs = [
                    pool.submit(runner.launch, cluster, _LAYOUT, GCOLL, command, env=env)
                    for (runner, cluster), env in zip(sides, envs, strict=True)
                ]
            for own, base in zip(*(job.result().records for job in jobs), strict=False):
                case = Case(own["collective"], own["bytes"])
                times.setdefault(case, []).append((own["now"], base["now"]))
    for case, pairs in times.items():
        if len(pairs) < 2:
            continue
        low, median, high = statistics.quantiles([own / base for own, base in pairs])
        usual = format_seconds(statistics.median(own for own, _ in pairs))
        detail = f"quartiles {low:.2f} and {high:.2f}; {usual}"
        harness.report.row(f"{_LAYOUT} {case}", median, "x", at_most(1.05), detail)
