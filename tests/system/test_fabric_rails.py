"""A fabric's rails fail and come back: ofi:tcp in the throwaway cluster. tests/vm has verbs."""

import contextlib
import re
import time
from pathlib import Path

import pytest
from cluster import faults, wait_until
from steps import await_file, finish
from test_links import MAX_STALL, MOVED, job_of

OFI = "--gcoll-transport=ofi:tcp"


@pytest.fixture(scope="module")
def railed(make_cluster):
    with make_cluster(
        nodes=3, cpus=4, rails=2, rate="200mbit", management_rate="20mbit"
    ) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def steady(build):
    return build("steady")


@pytest.fixture(scope="module")
def absent(build):
    return build("absent")


def agent_sockets(cluster, node, state):
    listing = cluster.on_node(node, f"ss -Htnp state {state}").stdout
    return [line.split()[2:4] for line in listing.splitlines() if '"gcoll-agent"' in line]


@contextlib.contextmanager
def agents_cut_off(cluster):
    """Drops everything between agents. ofi:tcp, which stands for the fabric, has other ports."""
    for node in cluster.nodes:
        listeners = agent_sockets(cluster, node, "listening")
        ports = ",".join(own.rsplit(":", 1)[1] for own, _ in listeners)
        chains = "".join(
            f"chain {end}s {{ type filter hook {hook} priority 0; tcp {end} {{{ports}}} drop; }}; "
            for hook, end in (("input", "dport"), ("postrouting", "sport"))
        )
        if ports:
            cluster.on_node(node, ["nft", f"table inet cut {{ {chains} }}"])
    try:
        yield
    finally:
        for node in cluster.nodes:
            cluster.on_node(node, "nft delete table inet cut", check=False)


@pytest.mark.parametrize("fault", faults.PORT_FAULTS)
def test_a_dead_port_is_named_once_and_used_again_when_it_works(railed, steady, fault):
    with job_of(railed, [OFI, steady, "300000", "0"], nodes=3) as job:
        job.await_calls(5)
        with faults.PORT_FAULTS[fault](railed.rails["rail0"], "n2"):
            job.await_calls(seconds=5)
        wait_until(lambda: job.sends_on("n2", "rail0"), "the port to be used again")
        # The first traffic may only be the kernel's retransmissions.
        job.await_calls(seconds=4)
        lines = job.end(3)
    print(f"the longest call took {job.longest_call():.2f} s")
    assert lines == [f"port rail0 on n2 is down; {MOVED}", "port rail0 on n2 works again"]
    assert job.longest_call() < MAX_STALL


def test_a_dead_switch_is_one_line(railed, steady):
    with job_of(railed, [OFI, steady, "300000", "0"], nodes=3) as job:
        job.await_calls(5)
        with contextlib.ExitStack() as dead:
            for node in railed.nodes:
                dead.enter_context(faults.drop(railed.rails["rail1"], node))
            job.await_calls(seconds=5)
            [line] = job.end(3)
    assert re.fullmatch(rf"port rail1 on n\d is down(, as is this rail on .*)?; {MOVED}", line)


def test_a_rank_opens_another_nic_only_when_its_own_dies(railed, steady):
    """Each of a node's two ranks has one rail. Between two nodes, either port may be at fault."""

    def nics():
        listing = railed.on_node("n1", "ss -Htlnp").stdout
        return sorted(re.findall(r'(10\.\d)\.0\.1:\d+ .*"steady"', listing))

    with job_of(railed, [OFI, "--ntasks-per-node=2", steady, "16", "5"], nodes=2) as job:
        job.await_calls(5)
        assert nics() == ["10.1", "10.2"]
        with faults.drop(railed.rails["rail0"], "n2"):
            job.await_calls(seconds=5)
            assert nics() == ["10.1", "10.2", "10.2"]
            lines = job.end(4)
    print(f"the longest call took {job.longest_call():.2f} s")
    assert lines == [f"the path from port rail0 on n1 to port rail0 on n2 is down; {MOVED}"]
    assert job.longest_call() < MAX_STALL


@pytest.mark.parametrize("fault", ["down", "reset"])
def test_an_outage_of_the_only_rail_is_survived(railed, steady, fault):
    command = [OFI, steady, "100000", "0"]
    with job_of(railed, command, nodes=2, rails="rail0", timeout=5) as job:
        job.await_calls(5)
        with faults.PORT_FAULTS[fault](railed.rails["rail0"], "n2"):
            time.sleep(3.5)
        job.await_calls()
        job.end(2)
    assert 3 < job.longest_call() < 3.5 + MAX_STALL


def test_resets_leave_no_packets_with_the_provider(railed, steady):
    """The journal would grow by each send that never ends. One window takes less than 1 MiB."""
    with job_of(railed, [OFI, steady, "500000", "0"], nodes=2, rails="rail0") as job:
        for _ in range(6):
            job.await_calls(2)
            with faults.reset(railed.rails["rail0"], "n2"):
                time.sleep(0.1)
        job.await_calls(2)
        for pid in railed.processes("steady"):
            assert 1 <= Path(f"/proc/{pid}/maps").read_text().count("gcoll-journal") <= 2
        job.end(2)


@pytest.mark.parametrize("sender", ["computes", "exits"])
def test_a_send_that_has_ended_arrives_though_its_rail_is_dead(railed, absent, sender):
    """The agents' connection was on that rail too."""
    with job_of(railed, [OFI, absent, sender], nodes=2) as job:
        await_file(job.directory / "ready0")
        await_file(job.directory / "ready1")
        with faults.drop(railed.rails["rail0"], "n2"):
            (job.directory / "cut").touch()
            await_file(job.directory / "received")
            job.end(2)


def test_a_peer_that_does_not_read_is_not_lost(railed, absent):
    with job_of(railed, [OFI, absent, "late-reader"], nodes=2, timeout=1) as job:
        await_file(job.directory / "ready1")
        time.sleep(4)
        (job.directory / "read").touch()
        assert job.end(2) == []


def test_agents_have_no_socket_for_a_pair_of_ranks(railed, absent):
    """48 pairs talk. Each two nodes have one connection for those, and perhaps a tree's edge."""
    most = 0
    with job_of(railed, [OFI, "-n12", absent, "all-pairs"], nodes=3) as job:
        while job.process.poll() is None:
            if not list(job.directory.glob("exchanged")):
                sockets = agent_sockets(railed, "n3", "established")
                most = len(sockets) or most
        assert job.end(12) == []
    assert most == 3


def test_the_job_goes_on_while_the_agents_are_cut_off(railed, steady):
    with job_of(railed, [OFI, steady, "100000", "0"], nodes=3, timeout=2) as job:
        job.await_calls(5)
        with agents_cut_off(railed):
            job.await_calls(seconds=7)
        assert job.end(3) == []


def test_a_peer_that_nothing_reaches_is_lost_after_the_timeout(railed, steady):
    with job_of(railed, [OFI, steady, "100000", "0"], nodes=2, rails="rail0", timeout=2) as job:
        job.await_calls(5)
        began = time.monotonic()
        with agents_cut_off(railed), faults.drop(railed.rails["rail0"], "n2"):
            result = finish(job.process)
    assert 2 < time.monotonic() - began < 2 + 2 * MAX_STALL
    assert result.returncode != 0 and re.search("n[12].* for 2 s", result.stderr), result.stderr
