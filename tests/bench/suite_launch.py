"""What a launch costs a step that did not ask for gcoll, and how it grows with the nodes."""

import re
import time
from collections.abc import Sequence

from cluster import Cluster

from .cases import KIB, Layout
from .harness import Harness, Samples, srun
from .libraries import GCOLL
from .report import at_most, format_times

_SHORT_LAUNCHES = 10
_NODE_COUNTS = (8, 16, 32, 64)
_PLAIN = {"pmix": "--mpi=pmix", "direct": "--mpi=none"}

# Prints the peak memory of the node's one agent, which shares the task's host name.
_AGENT_PEAK = """for pid in $(pgrep -x gcoll-agent); do
    [ "$(readlink /proc/$pid/ns/uts)" != "$(readlink /proc/self/ns/uts)" ] ||
        grep VmHWM /proc/$pid/status
done 2>/dev/null"""


def _seconds(cluster: Cluster, command: Sequence[str]) -> float:
    start = time.monotonic()
    result = cluster.run(command)
    seconds = time.monotonic() - start
    result.check_returncode()
    if "gcoll" in result.stderr:
        raise RuntimeError(result.stderr)
    cluster.await_jobs()
    return seconds


def site_default(harness: Harness) -> None:
    """whole `srun hostname` with default=on, over the same with no plugin at all"""
    if GCOLL not in harness.libraries:
        return
    for layout in filter(harness.selection.wants, (Layout(1, 2), Layout(2, 1), Layout(4, 4))):
        samples = Samples()
        with harness.cluster(layout) as cluster:
            lines = {"no plugin": "", GCOLL: cluster.plugstack_line(arguments="default=on")}
            for name in harness.turns([*lines] * _SHORT_LAUNCHES):
                cluster.set_plugstack(lines[name])
                samples.add("srun", name, _seconds(cluster, [*srun(layout), "hostname"]))
        whole = samples.medians("srun")
        ratio = whole[GCOLL] / whole["no plugin"]
        detail = format_times(whole)
        harness.report.row(f"{layout} whole srun", ratio, "x", at_most(1.25), detail, seconds=whole)


def scale(harness: Harness) -> None:
    """whole `srun true` by each exchange, over the same without gcoll; the largest agent"""
    if GCOLL not in harness.libraries:
        return
    for nodes in _NODE_COUNTS:
        layout = Layout(nodes, 1)
        with harness.cluster(layout) as cluster:
            for exchange, plain in _PLAIN.items():
                # Unless it is told the MPI type, gcoll selects PMIx whatever the exchange.
                flags = {"plain": [plain], GCOLL: [plain, f"--gcoll-exchange={exchange}"]}
                samples = Samples()
                for name in harness.turns([*flags]):
                    samples.add(
                        "srun", name, _seconds(cluster, [*srun(layout), *flags[name], "true"])
                    )
                whole = samples.medians("srun")
                looks = cluster.run([*srun(layout), *flags[GCOLL], "sh", "-c", _AGENT_PEAK]).stdout
                peak = max(map(int, re.findall(r"\d+", looks))) / KIB
                harness.report.row(
                    f"{layout} {exchange}",
                    whole[GCOLL] / whole["plain"],
                    "x",
                    None,
                    f"{format_times(whole)}; agent {peak:.1f} MiB",
                    seconds=whole,
                    agent_mib=peak,
                )
