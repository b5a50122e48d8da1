"""A large allreduce over four shaped rails, with a slow management link beside them."""

import statistics

from cluster import Cluster

from .cases import MIB, Case, Layout
from .harness import Harness, Samples, speedup
from .libraries import GCOLL
from .report import at_least, at_most

_LAYOUT = Layout(2, 1)
_CASE = Case("allreduce", 16 * MIB)
_CALLS = 8
_NETWORK = {"rails": 4, "rate": "1gbit", "management_rate": "100mbit"}

# Bytes on each rail, by node and direction.
Traffic = dict[str, list[int]]


def rails(harness: Harness) -> None:
    """16 MiB allreduce between 2 nodes with 4 rails of 1 Gbit/s, from the first call on"""
    if harness.selection.cases(_LAYOUT, [_CASE.collective], [_CASE.bytes]):
        _measure(harness, "four subnets", one_subnet=False)
        _measure(harness, "one subnet", one_subnet=True)


def _measure(harness: Harness, label: str, one_subnet: bool) -> None:
    samples = Samples()
    traffic: Traffic = {}
    with harness.cluster(_LAYOUT, one_subnet=one_subnet, **_NETWORK) as cluster:
        for name in harness.turns([*harness.libraries]):
            before = _counters(cluster)
            command = ["first_calls", str(_CALLS), f"{_CASE.collective}:{_CASE.bytes}"]
            records = harness.launch(cluster, _LAYOUT, name, command).records
            calls = [record["seconds"] for record in records]
            if calls:
                samples.add("later", name, statistics.mean(calls[_CALLS // 2 :]))
            if calls and name == GCOLL:
                _add_since(traffic, before, _counters(cluster))
                for number, seconds in enumerate(calls):
                    samples.add("each", str(number), seconds)

    each = [_CASE.bytes / seconds / 1e6 for seconds in samples.medians("each").values()]
    detail = f"calls 1 to {_CALLS}: " + " ".join(f"{rate:.0f}" for rate in each)
    slowest = min(each, default=None)
    harness.report.row(
        f"{label}, the slowest call", slowest, "MB/s", at_least(470), detail, each=each
    )
    later = samples.medians("later")
    rates = {name: _CASE.bytes / later[name] / 1e6 for name in sorted(later, key=later.get)}
    detail = ", ".join(f"{name} {rate:.0f} MB/s" for name, rate in rates.items())
    row = f"{label}, the later calls"
    harness.report.row(row, rates.get(GCOLL), "MB/s", at_least(470), detail, rates=rates)
    harness.report.row(f"{label}, against the best peer", speedup(later), "x", None)
    for way, counts in traffic.items():
        shares = [100 * count / max(sum(counts), 1) for count in counts]
        uneven = max(abs(share * len(shares) - 100) for share in shares)
        detail = "shares " + " ".join(f"{share:.1f}%" for share in shares)
        row = f"{label}, {way}, off even by"
        harness.report.row(row, uneven, "%", at_most(10), detail, shares=shares)


def _counters(cluster: Cluster) -> Traffic:
    return {
        f"{node} {direction}": [cluster.counters(node, rail)[index] for rail in cluster.rails]
        for node in cluster.nodes
        for index, direction in enumerate(("rx", "tx"))
    }


def _add_since(traffic: Traffic, before: Traffic, after: Traffic) -> None:
    for way, counts in after.items():
        totals = traffic.setdefault(way, [0] * len(counts))
        for rail, count in enumerate(counts):
            totals[rail] += count - before[way][rail]
