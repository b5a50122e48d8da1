"""gcoll's PyTorch backend against Gloo, while children of each rank keep its core busy."""

import json
from pathlib import Path

from .cases import Layout
from .harness import PINNED, Harness, srun
from .libraries import GCOLL
from .ratios import Rounds
from .report import at_least, format_times

_PROGRAM = Path(__file__).with_name("torch_busy.py")
_CHILDREN = 2


def busy(harness: Harness) -> None:
    """times as fast as Gloo, with two busy children on each rank's core"""
    if not harness.python:
        print("left out: name an interpreter that has PyTorch and gcoll with --python")
    if harness.python and GCOLL in harness.libraries:
        for layout in filter(harness.selection.wants, (Layout(1, 2), Layout(2, 1))):
            _measure(harness, layout)


def _measure(harness: Harness, layout: Layout) -> None:
    """Importing PyTorch takes long, so one launch does the rounds of all runs."""
    command = [*srun(layout), "--gcoll-bind=none", *PINNED, harness.python, _PROGRAM]
    environment = {"OMP_NUM_THREADS": "1", **harness.gcoll_environment}
    with harness.cluster(layout) as cluster:
        argv = [*command, _CHILDREN, 5 * harness.runs]
        result = cluster.run(argv, environment, harness.timeout * harness.runs)
    if result.returncode:
        harness.report.failure(GCOLL, f"{_PROGRAM.name} at {layout}: {result.stderr}")
        return
    for call, times in json.loads(result.stdout.splitlines()[-1]).items():
        rounds = Rounds(times)
        ratio, seconds = rounds.ratio("gloo", GCOLL), rounds.medians()
        label = f"{layout} {call}"
        harness.report.ratio(label, ratio, at_least(1), format_times(seconds), seconds=seconds)
