"""gcoll against MPICH, both on the tcp provider of one libfabric."""

from .cases import MIB, Layout, sizes_up_to
from .harness import Harness, Samples, speedup
from .libraries import GCOLL
from .report import at_least, format_times

# libfabric 2 offers its tcp provider bare and under ofi_rxm. MPICH gets the better at each size.
_MPICH_PROVIDERS = {"mpich": "tcp", "mpich-rxm": "tcp;ofi_rxm"}


def allreduce_ofi(harness: Harness) -> None:
    """times as fast as MPICH, both over libfabric's tcp provider"""
    layout = Layout(2, 1)
    cases = harness.selection.cases(layout, ["allreduce"], sizes_up_to(16 * MIB))
    if not cases or not {GCOLL, "mpich"} <= harness.libraries.keys():
        return
    [libfabric] = [flag[2:] for flag in harness.libraries["mpich"].flags if flag.startswith("-L")]
    options = ["--gcoll-transport=ofi:tcp", "env", f"LD_LIBRARY_PATH={libfabric}"]
    samples = Samples()
    with harness.cluster(layout) as cluster:
        for name in harness.turns([GCOLL, *_MPICH_PROVIDERS]):
            if name == GCOLL:
                times = harness.time_cases(cluster, layout, GCOLL, cases, options=options)
            else:
                env = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": _MPICH_PROVIDERS[name]}
                env["FI_TCP_IFACE"] = "mgmt0"
                times = harness.time_cases(cluster, layout, "mpich", cases, env=env)
            for case, seconds in times.items():
                samples.add(case, name, seconds["now"])
    for case in cases:
        medians = samples.medians(case)
        ratio = speedup(medians)
        data = {"layout": str(layout), **case._asdict(), "seconds": medians, "speedup": ratio}
        harness.report.row(f"ofi {case}", ratio, "x", at_least(1), format_times(medians), **data)
