"""This build against another installation of gcoll, where ranks cannot read each other's memory."""

import dataclasses

from .cases import KEY_SIZES, Layout
from .harness import Harness
from .libraries import GCOLL, find
from .ratios import Rounds
from .report import at_most, format_times

_LAYOUT = Layout(1, 2)
_BASELINE = "baseline"
# As in a container for each task: no other rank has a pid here, so process_vm_readv cannot work.
_APART = ["unshare", "--user", "--map-current-user", "--pid", "--fork", "--kill-child"]
# Two installations cannot share a process. Many short launches give more pairs than a few long.
_LAUNCHES, _SHORTER = 3, 1 / 3


def forbidden_1x2(harness: Harness) -> None:
    """each task in its own PID namespace: time over that of --baseline, in pairs of launches"""
    cases = harness.selection.cases(_LAYOUT, ["allreduce", "allgather", "alltoall"], KEY_SIZES)
    if not harness.baseline:
        print("left out: name another installation with --baseline")
    if not harness.baseline or not cases or GCOLL not in harness.libraries:
        return
    other = dataclasses.replace(
        harness,
        prefix=harness.baseline,
        build=harness.build / _BASELINE,
        libraries={GCOLL: find(GCOLL, harness.baseline, harness.build)},
    )
    rounds = {case: Rounds() for case in cases}
    with harness.cluster(_LAYOUT) as own_cluster, other.cluster(_LAYOUT) as other_cluster:
        sides = [(GCOLL, harness, own_cluster), (_BASELINE, other, other_cluster)]
        for _ in range(harness.runs * _LAUNCHES):
            pair = {
                name: side.time_cases(
                    cluster, _LAYOUT, GCOLL, cases, longer=_SHORTER, options=_APART
                )
                for name, side, cluster in sides
            }
            for case in pair[GCOLL].keys() & pair[_BASELINE].keys():
                rounds[case].extend({name: [times[case]["now"]] for name, times in pair.items()})
            sides.reverse()
    for case, times in rounds.items():
        if times:
            ratio, seconds = times.ratio(GCOLL, _BASELINE), times.medians()
            label = f"{_LAYOUT} {case}"
            harness.report.ratio(label, ratio, at_most(1), format_times(seconds), seconds=seconds)
