"""This build against another installation of gcoll, in pairs of launches."""

import dataclasses
import statistics

from .cases import MIB, Layout, sizes_up_to
from .harness import Harness
from .libraries import GCOLL, find
from .report import at_most, format_seconds

_LAYOUT = Layout(2, 1)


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
    times: tuple[list, list] = [], []
    with harness.cluster(_LAYOUT) as own_cluster, other.cluster(_LAYOUT) as other_cluster:
        sides = (harness, own_cluster), (other, other_cluster)
        for side in harness.turns([0, 1]):
            runner, cluster = sides[side]
            times[side].append(runner.time_cases(cluster, _LAYOUT, GCOLL, cases))
    for case in cases:
        pairs = [
            (own[case]["now"], base[case]["now"])
            for own, base in zip(*times, strict=True)
            if case in own and case in base
        ]
        if len(pairs) < 2:
            continue
        low, median, high = statistics.quantiles([own / base for own, base in pairs])
        usual = format_seconds(statistics.median(own for own, _ in pairs))
        detail = f"quartiles {low:.2f} and {high:.2f}; {usual}"
        harness.report.row(f"{_LAYOUT} {case}", median, "x", at_most(1.05), detail)
