"""A large allreduce over four shaped rails, with a slow management link beside them."""

from cluster import Cluster

from .cases import MIB, Case, Layout
from .harness import Harness, Samples, speedup
from .libraries import GCOLL
from .report import at_least, at_most

_LAYOUT = Layout(2, 1)
_CASE = Case("allreduce", 16 * MIB)
_NETWORK = {"rails": 4, "rate": "1gbit", "management_rate": "100mbit"}

# Bytes on each rail, by node and direction.
Traffic = dict[str, list[int]]


def rails(harness: Harness) -> None:
    """16 MiB allreduce between 2 nodes with 4 rails of 1 Gbit/s"""
    if harness.selection.cases(_LAYOUT, [_CASE.collective], [_CASE.bytes]):
        _measure(harness, "four subnets", one_subnet=False)
        _measure(harness, "one subnet", one_subnet=True)


def _measure(harness: Harness, label: str, one_subnet: bool) -> None:
    samples = Samples()
    traffic: Traffic = {}
    with harness.cluster(_LAYOUT, one_subnet=one_subnet, **_NETWORK) as cluster:
        for name in harness.turns([*harness.libraries]):
            before = _counters(cluster)
            timed = harness.time_cases(cluster, _LAYOUT, name, [_CASE], longer=8)
            if timed:
                samples.add(_CASE, name, timed[_CASE]["now"])
            if timed and name == GCOLL:
                _add_since(traffic, before, _counters(cluster))

    seconds = samples.medians(_CASE)
    rates = {name: _CASE.bytes / seconds[name] / 1e6 for name in sorted(seconds, key=seconds.get)}
    detail = ", ".join(f"{name} {rate:.0f} MB/s" for name, rate in rates.items())
    harness.report.row(label, rates.get(GCOLL), "MB/s", at_least(450), detail, rates=rates)
    harness.report.row(f"{label}, against the best peer", speedup(seconds), "x", None)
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
