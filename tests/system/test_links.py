"""Links that are reset, rails that fail and come back, and descriptors that run short."""

import contextlib
import os
import time
from pathlib import Path

import pytest
from cluster import faults, wait_until
from steps import assert_right, await_file, finish, fresh_directory, running

# Several times what a stall takes, so that a busy machine does not fail the test.
MAX_STALL = 6
MOVED = "its traffic has moved to the other rails"


@pytest.fixture(scope="module")
def railed(make_cluster):
    with make_cluster(
        nodes=4, cpus=2, rails=4, rate="200mbit", management_rate="50mbit"
    ) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def steady(build):
    return build("steady")


@pytest.fixture(scope="module")
def absent(build):
    return build("absent")


class Job:
    """A step of one rank on each node, in a directory of its own."""

    def __init__(self, cluster, process, directory):
        self.cluster, self.process, self.directory = cluster, process, directory

    def calls(self):
        path = self.directory / "calls"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [tuple(map(float, line.split())) for line in lines]

    def await_calls(self, count=3, seconds=0):
        """Until more calls have been made, and the last began so long from now."""
        target, moment = len(self.calls()) + count, time.monotonic() + seconds

        def made():
            assert self.process.poll() is None, finish(self.process).stderr
            return len(calls := self.calls()) >= target and calls[-1][0] > moment

        wait_until(made, "more calls")

    def sends_on(self, node, rail):
        before = self.cluster.counters(node, rail)[1]
        self.await_calls(2)
        return self.cluster.counters(node, rail)[1] - before > 200_000

    def end(self, ranks):
        (self.directory / "stop").touch()
        result = finish(self.process)
        assert_right(result, ranks)
        return [line.removeprefix("gcoll: warning: ") for line in result.stderr.splitlines()]

    def longest_call(self):
        return max(ended - began for began, ended in self.calls()[3:])


@contextlib.contextmanager
def job_of(cluster, command, nodes=4, rails=None, timeout=30):
    directory = fresh_directory(cluster)
    options = [f"--chdir={directory}", f"-N{nodes}", f"-wn[1-{nodes}]", "--gcoll"]
    options += [f"--gcoll-rails={rails}"] if rails else []
    variables = {"GCOLL_PEER_TIMEOUT": str(timeout)}
    try:
        with running(cluster, ["srun", *options, *command], env=variables) as process:
            yield Job(cluster, process, directory)
    finally:
        cluster.cancel_jobs()


@pytest.mark.parametrize("fault", faults.PORT_FAULTS)
def test_a_dead_port_is_named_once_and_used_again_when_it_works(railed, steady, fault):
    with job_of(railed, [steady, "500000", "0"]) as job:
        job.await_calls(5)
        with faults.PORT_FAULTS[fault](railed.rails["rail2"], "n2"):
            job.await_calls(seconds=3)
            assert job.sends_on("n1", "rail2") or job.sends_on("n3", "rail2")
            assert not job.sends_on("n2", "mgmt0")
        wait_until(lambda: job.sends_on("n2", "rail2"), "the port to be used again")
        lines = job.end(4)
    assert lines == [f"port rail2 on n2 is down; {MOVED}", "port rail2 on n2 works again"]
    assert job.longest_call() < MAX_STALL


@pytest.mark.parametrize("fault", ["down", "drop"])
def test_short_calls_leave_the_rail_that_they_took(railed, steady, fault):
    """Ranks 0 and 1 send short messages on the first rail."""
    with job_of(railed, [steady, "16", "20"]) as job:
        job.await_calls(5)
        with faults.PORT_FAULTS[fault](railed.rails["rail0"], "n2"):
            job.await_calls(seconds=3)
            assert job.end(4) == [f"port rail0 on n2 is down; {MOVED}"]
    assert job.longest_call() < MAX_STALL


def test_a_dead_switch_is_one_line(railed, steady):
    with job_of(railed, [steady, "500000", "0"]) as job, contextlib.ExitStack() as dead:
        job.await_calls(5)
        for node in railed.nodes:
            dead.enter_context(faults.drop(railed.rails["rail1"], node))
        job.await_calls(seconds=4)
        assert job.end(4) == [
            f"port rail1 on n1 is down, as is this rail on 3 other nodes; {MOVED}"
        ]


def test_between_two_nodes_both_ports_are_named(railed, steady):
    with job_of(railed, [steady, "500000", "0"], nodes=2) as job:
        job.await_calls(5)
        with faults.drop(railed.rails["rail3"], "n2"):
            job.await_calls(seconds=6)
            lines = job.end(2)
    assert lines == [f"the path from port rail3 on n1 to port rail3 on n2 is down; {MOVED}"]


def test_the_management_network_is_the_last_resort(railed, steady):
    with job_of(railed, [steady, "100000", "0"], nodes=2) as job, contextlib.ExitStack() as dead:
        job.await_calls(5)
        for rail in railed.rails.values():
            dead.enter_context(faults.drop(rail, "n2"))
        assert job.sends_on("n2", "mgmt0")
        job.end(2)


@pytest.mark.parametrize("rails", [None, "rail2"])
def test_connections_that_are_reset_are_dialled_again(railed, steady, rails):
    with job_of(railed, [steady, "500000", "0"], rails=rails) as job:
        for _ in range(4):
            job.await_calls(2)
            with faults.reset(railed.rails["rail2"], "n2"):
                time.sleep(0.05)
        job.await_calls()
        job.end(4)
    assert job.longest_call() < MAX_STALL


@pytest.mark.parametrize("fault", ["drop", "reset"])
def test_an_outage_of_the_only_rail_is_survived(railed, steady, fault):
    with job_of(railed, [steady, "100000", "0"], rails="rail2", timeout=5) as job:
        job.await_calls(5)
        with faults.PORT_FAULTS[fault](railed.rails["rail2"], "n2"):
            time.sleep(4)
        job.await_calls()
        job.end(4)
    assert 3.5 < job.longest_call() < 4 + MAX_STALL


def test_the_only_rail_goes_on_with_small_packets(railed, steady):
    with job_of(railed, [steady, "100000", "0"], rails="rail2") as job:
        job.await_calls(5)
        with faults.mtu(railed.rails["rail2"], "n2"):
            job.await_calls(seconds=2)
            job.end(4)


def test_a_peer_that_no_path_reaches_is_lost_after_the_timeout(railed, steady):
    """n2 and n3 each keep their edge of the agents' tree, to n1."""
    rule = "type filter hook input priority 0; ip saddr 10.3.0.3 drop;"
    with job_of(railed, [steady, "100000", "0"], nodes=3, rails="rail2", timeout=2) as job:
        job.await_calls(5)
        began = time.monotonic()
        railed.on_node("n2", ["nft", f"table inet cut {{ chain in {{ {rule} }}; }}"])
        try:
            result = finish(job.process)
        finally:
            railed.on_node("n2", "nft delete table inet cut")
    assert 2 < time.monotonic() - began < 2 + 2 * MAX_STALL
    assert result.stderr.count("no path has worked for 2 s") == 3, result.stderr


@pytest.mark.parametrize("sender", ["computes", "exits"])
def test_a_send_that_has_ended_arrives_though_its_rail_is_dead(railed, absent, sender):
    with job_of(railed, [absent, sender], nodes=2) as job:
        await_file(job.directory / "ready0")
        await_file(job.directory / "ready1")
        with faults.drop(railed.rails["rail0"], "n2"):
            before = railed.counters("n1", "rail0")[1]
            (job.directory / "cut").touch()
            await_file(job.directory / "received")
            assert railed.counters("n1", "rail0")[1] - before > 9000
            job.end(2)


def test_a_death_behind_an_idle_link_on_a_dead_rail_is_soon_told(railed, absent):
    with job_of(railed, ["-n3", "-mcyclic", absent, "dies"], nodes=2) as job:
        await_file(job.directory / "ready0")
        await_file(job.directory / "ready1")
        with faults.drop(railed.rails["rail0"], "n2"):
            (job.directory / "cut").touch()
            began = time.monotonic()
            await_file(job.directory / "told")
            assert time.monotonic() - began < MAX_STALL


def test_the_last_send_of_a_rank_that_has_exited_outlasts_a_firewall(railed, absent):
    """The send goes into a rail that drops it, and the firewall then resets all that is tried."""
    rail = railed.rails["rail2"]
    with job_of(railed, [absent, "exits"], nodes=2, rails="rail2") as job:
        await_file(job.directory / "ready0")
        await_file(job.directory / "ready1")
        with contextlib.ExitStack() as firewall:
            with faults.drop(rail, "n2"):
                (job.directory / "cut").touch()
                await_file(job.directory / "sent")
                firewall.enter_context(faults.reset(rail, "n2"))
            time.sleep(1.5)
            assert not (job.directory / "received").exists()
        job.end(2)


@pytest.mark.parametrize("fault", [None, "drop"])
def test_a_peer_that_does_not_read_is_not_lost(railed, absent, fault):
    with job_of(railed, [absent, "late-reader"], nodes=2, timeout=1) as job:
        await_file(job.directory / "ready1")
        time.sleep(2)
        with faults.drop(railed.rails["rail0"], "n2") if fault else contextlib.nullcontext():
            time.sleep(2)
            (job.directory / "read").touch()
            lines = job.end(2)
    assert fault or not lines


@pytest.mark.parametrize("rails", [0, 2])
def test_more_pairs_talk_than_the_agent_has_descriptors(make_cluster, absent, rails):
    """Each node has 6 x 12 pairs, with a lane on each rail. Rank 0 takes no link until the end."""
    limit, most = 160, 0
    with make_cluster(nodes=3, cpus=6, rails=rails) as cluster:
        for pid in [pid for node in cluster.nodes for pid in cluster.processes("slurmd", node)]:
            cluster.on_node("login", ["prlimit", f"--pid={pid}", f"--nofile={limit}"])
        with job_of(cluster, ["-n18", "--gcoll-bind=none", absent, "all-pairs"], nodes=3) as job:
            while job.process.poll() is None:
                for pid in cluster.processes("gcoll-agent"):
                    with contextlib.suppress(OSError):
                        assert f" {limit} " in Path(f"/proc/{pid}/limits").read_text()
                        most = max(most, len(os.listdir(f"/proc/{pid}/fd")))
                time.sleep(0.02)
            assert job.end(18) == []
    assert limit / 4 < most < limit * 3 / 4
