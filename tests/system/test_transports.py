"""The transports that need no RDMA hardware, and how one is chosen. tests/vm has the others."""

import contextlib
import os
import re
import shutil

import pytest
from cluster import Cluster
from conformance import Conformance, Route
from steps import (
    assert_right,
    await_file,
    finish,
    fresh_directory,
    logged_outcome,
    output_of,
    running,
    sentences_of,
)

NEWER = os.environ.get("GCOLL_TEST_LIBFABRIC")
OFI = ["ofi:tcp", "ofi:tcp on libfabric 2"]


@pytest.fixture(scope="module")
def pair(prefix):
    with Cluster(prefix, rails=1, visible=[NEWER] if NEWER else []) as cluster:
        yield cluster


@pytest.fixture
def route(request, pair):
    transport, _, newer = request.param.partition(" on ")
    if newer and not NEWER:
        pytest.skip("needs GCOLL_TEST_LIBFABRIC, a prefix that has libfabric 2")
    yield Route(pair, transport, f"env LD_LIBRARY_PATH={NEWER}/lib" if newer else "")
    pair.cancel_jobs()


on_ofi = pytest.mark.parametrize("route", OFI, indirect=True)


@pytest.mark.parametrize("route", ["shm", "tcp", *OFI], indirect=True)
class TestConformance(Conformance):
    pass


@on_ofi
@pytest.mark.parametrize(
    "program",
    [
        "messages order",
        "messages flood",
        "messages mismatch",
        "messages abort-midway",
        "messages room-after-aborts",
        "rules threads",
        "rules idle-wait",
        "rules use-after-fork",
    ],
)
def test_libfabric_keeps_the_rules_that_tcp_keeps(route, build, program):
    name, scenario = program.split()
    assert_right(route.run(f"{build(name)} {scenario}"), 2)


@on_ofi
def test_the_progress_thread_drives_libfabric(route, build):
    threaded = {"GCOLL_PROGRESS": "thread"}
    assert_right(route.run(f"{build('messages')} unattended", env=threaded), 2)


@on_ofi
def test_fetching_waits_for_nobody(route, build):
    output_of(route.run(f"{build('fetch_alone')} world cross"))


@on_ofi
def test_both_rails_carry_data(route, build):
    def sent():
        return [route.cluster.counters("n1", rail)[1] for rail in ("mgmt0", "rail0")]

    before = sent()
    output_of(route.run(build("flood")))
    shares = [after - earlier for after, earlier in zip(sent(), before, strict=True)]
    assert min(shares) > sum(shares) / 5, shares


@pytest.mark.parametrize("stale", [False, True])
def test_a_relocated_library_loads_the_module_beside_it_if_it_fits(pair, prefix, hello, stale):
    moved = fresh_directory(pair)
    shutil.copy(prefix / "lib/libgcoll.so.0", moved)
    shutil.copytree(prefix / "lib/gcoll", moved / "gcoll")
    module = moved / "gcoll/transport_ofi.so"
    release = output_of(pair.run("gcoll --version")).split()[1].encode()
    if stale:
        module.write_bytes(module.read_bytes().replace(release + b"\0", b"9" + release[1:] + b"\0"))
    loader = f"env LD_LIBRARY_PATH={moved} LD_DEBUG=files"
    result = pair.run(f"srun --gcoll --gcoll-transport=ofi:tcp -N2 {loader} {hello}")
    assert result.returncode == 0 and f"calling init: {module}" in result.stderr
    assert (f"calling init: {prefix}/lib/gcoll/{module.name}" in result.stderr) == stale


@contextlib.contextmanager
def cut_midway(route, program, **options):
    """Drops libfabric's packets, and no others, once both ranks have paused."""
    cluster, directory = route.cluster, fresh_directory(route.cluster)
    with running(cluster, route.command(program, directory=directory), **options) as srun:
        await_file(directory / "paused0")
        await_file(directory / "paused1")
        listeners = "".join(cluster.on_node(node, "ss -Hltnp").stdout for node in cluster.nodes)
        ports = ",".join(re.findall(r':(\d+) .*"conformance"', listeners))
        drops = "".join(f"tcp {end} {{ {ports} }} drop; " for end in ("sport", "dport"))
        rules = f"table inet cut {{ chain in {{ type filter hook input priority 0; {drops}}}; }}"
        cluster.on_node("n2", ["nft", rules])
        try:
            (directory / "resume").touch()
            yield srun
        finally:
            cluster.on_node("n2", "nft delete table inet cut")


@on_ofi
def test_the_agent_delivers_what_the_fabric_had_not_when_the_sender_exited(route, build):
    with cut_midway(route, f"{build('conformance')} handlers pause last-words") as srun:
        assert_right(finish(srun), 6)


@pytest.mark.slow
@pytest.mark.parametrize("route", OFI[:1], indirect=True)
@pytest.mark.parametrize(("before", "when"), [("handlers", ""), ("", "failed: ")])
def test_a_fabric_that_drops_everything_is_named(route, build, before, when):
    program = f"{build('conformance')} {before} pause reductions"
    with cut_midway(route, program, env={"GCOLL_PEER_TIMEOUT": "3"}) as srun:
        result = finish(srun)
    assert result.returncode != 0
    assert f"{when}nothing gets through, though TCP does" in result.stderr


@on_ofi
def test_a_provider_that_is_not_there_is_an_error(route, hello):
    result = Route(route.cluster, "ofi:nothing", route.wrapper).run(hello)
    release = "2" if route.wrapper else r"\d"
    cause = rf"cannot be met, because .* libfabric {release}\.\d+ has no provider 'nothing'"
    assert result.returncode != 0 and re.search(f"rank 1 on n2: .*{cause}", result.stderr)


@pytest.mark.parametrize("transport", ["verbs", "ofi:efa", "ofi:cxi", "'ofi:verbs;ofi_rxm'"])
def test_hardware_that_is_not_there_fails_the_launch(pair, transport):
    [sentence] = sentences_of(pair.run(f"srun -N2 --gcoll-transport={transport} true"))
    assert "cannot be met, because no node has a port for it" in sentence


@contextlib.contextmanager
def slingshot(cluster):
    """As much of sysfs as makes rail0 a Slingshot port."""
    show = "d=$(readlink -f /sys/class/net/rail0); c=$(mktemp -d); cp -r $d/. $c 2>/dev/null;"
    show += " chmod 755 $c; mkdir -p $c/device/cxi; mount -n --bind $c $d"
    for node in cluster.nodes:
        cluster.on_node(node, show)
    try:
        yield
    finally:
        for node in cluster.nodes:
            cluster.on_node(node, "umount -n $(readlink -f /sys/class/net/rail0)")


def test_beside_a_fabric_tasks_get_its_variable_and_all_lockable_memory(pair):
    def found(options="", **variables):
        show = "sh -c 'echo ${FI_CXI_RX_MATCH_MODE:-unset} $(ulimit -Sl) $(ulimit -Hl)'"
        result = pair.run(f"ulimit -Sl 64; srun --gcoll -N2 {options} {show}", env=variables)
        [line] = set(output_of(result).splitlines())
        return line.split()

    mode, soft, hard = found()
    assert [mode, soft] == ["unset", "64"] and hard != soft
    with slingshot(pair):
        assert found() == ["hybrid", hard, hard]
        assert found(FI_CXI_RX_MATCH_MODE="software")[0] == "software"
        assert found("--propagate=MEMLOCK")[1] == "64"


def test_a_fall_back_to_tcp_is_warned_of_and_in_the_profile_and_the_log(pair, exercise):
    with slingshot(pair), logged_outcome(pair) as lines:
        result = pair.run(f"srun --gcoll-profile -N2 {exercise} 1 5 1000")
    assert output_of(result).count("is right") == 2
    assert "uses TCP in place of ofi:cxi, because" in result.stderr
    assert "ranks on n2 used TCP in place of ofi:cxi" in result.stderr
    assert lines[0].endswith("faults=2 (ranks on n1 used TCP in place of ofi:cxi)")


def test_a_node_without_the_module_is_named(pair, prefix):
    folder = prefix / "lib" / "gcoll"
    pair.on_node("n2", f"mount -n -t tmpfs tmpfs {folder}")
    try:
        [sentence] = sentences_of(pair.run("srun -N2 --gcoll-transport=ofi true"))
    finally:
        pair.on_node("n2", f"umount -n {folder}")
    assert "gcoll on n2 lacks its module for libfabric" in sentence


@pytest.mark.parametrize(
    ("options", "loads"),
    [
        ("-N2 --gcoll", False),
        ("-N1 --gcoll-transport=ofi:nothing", False),
        ("-N1 --gcoll-transport=verbs", False),
        ("-N2 --gcoll-transport=OFI", True),
    ],
)
def test_a_module_is_loaded_only_where_it_carries_data(pair, hello, options, loads):
    result = pair.run(f"srun -n2 {options} env LD_DEBUG=files {hello}")
    assert output_of(result).count("of 2,") == 2
    assert bool(re.search("transport_|libfabric|libibverbs", result.stderr)) == loads


@on_ofi
def test_a_low_soft_limit_on_open_files_is_raised(route, hello):
    result = route.run(f"sh -c 'ulimit -Sn 20; exec {hello}'", ranks=8)
    assert output_of(result).count("of 8,") == 8


@on_ofi
@pytest.mark.parametrize(
    ("limit", "advice"),
    [("-n 20", "open files is 20: raise `ulimit -Hn`"), ("-f 100", "raise `ulimit -f`")],
)
def test_a_low_hard_limit_is_named(route, hello, limit, advice):
    result = route.run(f"sh -c '[ $RANK = 0 ] || ulimit {limit}; exec {hello}'")
    assert result.returncode != 0 and re.search(f"rank 1 on n2: .*{advice}", result.stderr)


def test_the_modules_export_one_symbol(prefix, pair):
    for name in ("transport_ofi.so", "transport_verbs.so"):
        listing = output_of(pair.run(f"nm -Dj --defined-only {prefix}/lib/gcoll/{name}"))
        assert listing.split() == ["gcoll_fabric_driver"]
