"""One port of four rails fails amid checked allreduces: the stall, and the rate afterwards."""

import contextlib
import statistics
import subprocess
import time
from pathlib import Path

from cluster import Cluster, faults, wait_until

from .cases import MIB, Layout
from .harness import Harness, srun
from .libraries import GCOLL
from .report import at_least, at_most

_LAYOUT = Layout(4, 1)
_BYTES = 8 * MIB
_NETWORK = {"rails": 4, "rate": "200mbit", "management_rate": "50mbit"}
_SECONDS = 6
_SOURCE = Path(__file__).parent.parent / "system/programs/steady.c"


def failover(harness: Harness, transport: str = "tcp") -> None:
    """8 MiB allreduce on 4 nodes with 4 rails of 200 Mbit/s, of which one fails on one node"""
    if GCOLL not in harness.libraries or not harness.selection.wants(_LAYOUT):
        return
    program = harness.build / "steady"
    flags = [*harness.libraries[GCOLL].flags, "-lm"]
    subprocess.run(["cc", "-O2", "-D_GNU_SOURCE", "-o", program, _SOURCE, *flags], check=True)
    command = [f"--gcoll-transport={transport}", str(program), str(_BYTES // 4), "0"]
    runs: dict[str, list[list[float]]] = {}
    for fault in harness.turns(["none", *faults.PORT_FAULTS]):
        # A wrong MTU leaves the rail's offloads switched off, so no cluster is used twice.
        with harness.cluster(_LAYOUT, **_NETWORK) as cluster:
            runs.setdefault(fault, []).append(_calls(harness, cluster, command, fault))
    usual = statistics.median(statistics.mean(calls) for calls in runs.pop("none"))
    harness.report.row("three rails from the launch on", _BYTES / usual / 1e6, "MB/s", None)
    for fault, each in runs.items():
        longest = max(max(calls) for calls in each)
        later = statistics.median(statistics.mean(calls[len(calls) // 2 :]) for calls in each)
        harness.report.row(f"{fault}: the longest call", longest, "s", at_most(2))
        harness.report.row(f"{fault}: rate over three rails'", usual / later, "x", at_least(0.9))


def failover_ofi(harness: Harness) -> None:
    """as `failover`, over libfabric's tcp provider"""
    failover(harness, "ofi:tcp")


def _calls(harness: Harness, cluster: Cluster, command: list[str], fault: str) -> list[float]:
    """The seconds of each call that ended after the fault."""
    log, rail = cluster.work / "calls", cluster.rails["rail2"]
    options = ["--gcoll-rails=^rail2"] if fault == "none" else ["--gcoll"]
    with cluster.start([*srun(_LAYOUT), *options, *command]) as process:
        wait_until(lambda: log.exists() and log.read_text().count("\n") > 4, "the first calls")
        time.sleep(0.05)
        began = time.monotonic()
        with contextlib.nullcontext() if fault == "none" else faults.PORT_FAULTS[fault](rail, "n2"):
            time.sleep(_SECONDS)
            (cluster.work / "stop").touch()
            _, errors = process.communicate(timeout=harness.timeout)
    if process.returncode:
        harness.report.failure(GCOLL, f"{fault}: {errors}")
    calls = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    return [end - start for start, end in calls if end > began]
