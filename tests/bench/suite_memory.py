"""The memory that gcoll takes in each rank and in each node's agent."""

import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from .cases import KIB, MIB, Layout
from .harness import Harness
from .libraries import GCOLL
from .report import at_most

_LAYOUT = Layout(16, 2)


def memory(harness: Harness) -> None:
    """the largest of any rank or agent, after collectives of every kind up to 16 MiB"""
    if GCOLL not in harness.libraries or not harness.selection.wants(_LAYOUT):
        return
    agents: dict[int, float] = {}
    with harness.cluster(_LAYOUT) as cluster, ThreadPoolExecutor(1) as pool:
        launch = pool.submit(harness.launch, cluster, _LAYOUT, GCOLL, ["memory"])
        while not wait([launch], timeout=0.05).done:
            for pid in cluster.processes("gcoll-agent"):
                agents[pid] = max(agents.get(pid, 0), _peak_rss_bytes(pid) / MIB)
    records = launch.result().records
    for kind in ("rss", "pss"):
        growth = records[0][kind] / MIB if records else None
        harness.report.row(f"{_LAYOUT} rank, growth of {kind.upper()}", growth, "MiB", at_most(16))
    peaks = sorted(agents.values())
    detail = f"{len(peaks)} agents, the smallest {peaks[0]:.1f} MiB" if peaks else "no agent seen"
    largest = peaks[-1] if peaks and records else None
    harness.report.row(f"{_LAYOUT} agent, peak RSS", largest, "MiB", at_most(32), detail, all=peaks)


def _peak_rss_bytes(pid: int) -> int:
    try:
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0  # It has just ended.
    return int(peak[1]) * KIB if peak else 0
