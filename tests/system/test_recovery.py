"""Steps that go on after a fault: of the network with no error, and of ranks by shrinking.

GCOLL_TEST_LAUNCHES gives the number of seeded launches, and GCOLL_TEST_FAULTS their kinds.
"""

import contextlib
import os
import queue
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import faults, wait_until
from python_package import PROGRAMS, TOP
from steps import EXCHANGES, finish, fresh_directory, leftovers, running

LANES, NODES, PER_NODE = 5, 3, 2
RANKS = range(NODES * PER_NODE)
GO_ON = ["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]
PEER_TIMEOUT = 3
# Seconds to an error. An agent whose sockets are reset is given five, in case it was a firewall.
LOAD = 3
BOUNDS = {"rank": 1, "wrapped": 1, "two": 1, "agent": 5, "node": 5, "cut": PEER_TIMEOUT + 4}
# These give no error. A rank is then killed while they last, and the news may need a new edge.
HARMLESS = ["link", *faults.PORT_FAULTS]
BOUNDS |= dict.fromkeys(HARMLESS, 3)
FAULTS = os.environ.get("GCOLL_TEST_FAULTS", "").split() or list(BOUNDS)
LAUNCHES = int(os.environ.get("GCOLL_TEST_LAUNCHES", 2 * len(FAULTS)))


class Step:
    """A running churn that shrinks. Its ranks are on the nodes in blocks."""

    def __init__(self, cluster, nodes, flags=GO_ON):
        self.cluster, self.nodes, self.flags = cluster, nodes, flags
        self.directory = fresh_directory(cluster)

    @contextlib.contextmanager
    def run(self, program, options=(), wrapped=False, peer_timeout=PEER_TIMEOUT):
        command = ["srun", "--gcoll", *self.flags, *options, f"-n{len(RANKS)}"]
        command += [f"--ntasks-per-node={PER_NODE}", "-w", ",".join(self.nodes)]
        if wrapped:
            script = '"$0" "$1"; until [ -e "$1/stop" ]; do sleep 0.1; done'
            command += ["sh", "-c", script]
        environment = {"GCOLL_PEER_TIMEOUT": str(peer_timeout)}
        with running(self.cluster, [*command, *program, self.directory], env=environment) as srun:
            try:
                self.await_members(RANKS)
                yield srun
            finally:
                (self.directory / "stop").touch()
                self.errors = finish(srun).stderr
        assert "does not hold" not in self.errors, self

    def __str__(self):
        return "".join(f"\nrank {rank}: {self.lines(rank, '')}" for rank in RANKS)

    def lines(self, rank, word):
        path = self.directory / str(rank)
        lines = path.read_text().splitlines() if path.exists() else []
        return [line[len(word) :].strip() for line in lines if line.startswith(word)]

    def ranks_on(self, node):
        return [rank for rank in RANKS if self.nodes[rank // PER_NODE] == node]

    def kill(self, rank):
        """A rank that has lost its agent may have ended by itself."""
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(self.lines(rank, "pid")[0]), signal.SIGKILL)

    def await_members(self, ranks):
        """Until exactly these ranks have run right collectives together."""
        wanted, deadline = [" ".join(map(str, ranks))], time.monotonic() + 30
        while any(self.lines(rank, "members")[-1:] != wanted for rank in ranks):
            assert time.monotonic() < deadline, f"no communicator of {wanted}: {self}"
            time.sleep(0.02)

    def await_lines(self, ranks, word):
        deadline = time.monotonic() + 30
        while not all(self.lines(rank, word) for rank in ranks):
            assert time.monotonic() < deadline, f"not all of {ranks} say '{word}': {self}"
            time.sleep(0.02)

    def kill_node(self, node):
        os.kill(self.cluster.processes("gcoll-agent", node)[0], signal.SIGKILL)
        for rank in self.ranks_on(node):
            self.kill(rank)

    @contextlib.contextmanager
    def stopped(self, rank):
        pid = int(self.lines(rank, "pid")[0])
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def delay(self, ranks, struck):
        """The longest time to a first error."""
        return max(float(self.lines(rank, "error")[0].split()[0]) - struck for rank in ranks)

    def assert_unharmed(self):
        assert all(self.lines(rank, "")[2:] == ["done"] for rank in RANKS), f"{self}{self.errors}"


@contextlib.contextmanager
def filtered(cluster, node, rules):
    chain = f"chain in {{ type filter hook input priority 0; {rules}; }}"
    cluster.on_node(node, ["nft", f"table inet fault {{ {chain}; }}"])
    try:
        yield
    finally:
        cluster.on_node(node, "nft delete table inet fault")


def cut_off(cluster, node, verdict="drop"):
    """From the other nodes only, so that Slurm goes on."""
    spared = f"iifname lo accept; ip saddr {cluster.addresses['login']} accept"
    return filtered(cluster, node, f"{spared}; meta l4proto tcp {verdict}")


def connections(cluster, node, of_ranks):
    """The links, or the tree's edges, each as its own and its peer's address and port."""
    listing = cluster.on_node(node, "ss -Htnp state established").stdout.splitlines()
    own = [line for line in listing if "gcoll-agent" in line and ('"churn"' in line) == of_ranks]
    return [[end.rsplit(":", 1) for end in line.split()[2:4]] for line in own]


def matching(connection):
    (_, own), (_, peer) = connection
    return f"tcp sport {peer} tcp dport {own}"


def network_fault(cluster, node, fault, choices):
    name, reset = choices.choice(list(cluster.rails)), "reject with tcp reset"
    if fault == "link":
        link = choices.choice(connections(cluster, node, of_ranks=True))
        return filtered(cluster, node, f"{matching(link)} {reset}")
    if fault == "reset":
        # faults.reset() takes the rail's firewall on all nodes, which other steps are using.
        return filtered(cluster, node, f"iifname {name} meta l4proto tcp {reset}")
    return faults.PORT_FAULTS[fault](cluster.rails[name], node)


def ranks_strike(step, node, fault, choices):
    """Returns the ranks that cannot go on."""
    if fault == "agent":
        os.kill(step.cluster.processes("gcoll-agent", node)[0], signal.SIGKILL)
        return step.ranks_on(node)
    if fault == "node":
        step.kill_node(node)
        return step.ranks_on(node)
    victims = choices.sample(RANKS, 2 if fault == "two" else 1)
    for index, rank in enumerate(victims):
        # The second of two dies about when the others shrink.
        time.sleep(choices.uniform(0.18, 0.24) if index else 0)
        step.kill(rank)
    return victims


def launch(cluster, churn, nodes, seed):
    """Returns the fault, and how long the slowest survivor took to get its error."""
    choices = random.Random(seed)
    fault, node = FAULTS[seed % len(FAULTS)], choices.choice(nodes)
    exchange = choices.choice(["pmix", "direct"])
    step = Step(cluster, nodes)
    with contextlib.ExitStack() as lasting:
        with step.run([churn], [f"--gcoll-exchange={exchange}"], wrapped=fault == "wrapped"):
            time.sleep(choices.random() * 0.1)
            if fault in HARMLESS:
                lasting.enter_context(network_fault(cluster, node, fault, choices))
                (step.directory / "mark").touch()
                step.await_lines(RANKS, "marked")
                assert not any(step.lines(rank, "error") for rank in RANKS), step
            if fault == "cut":
                lasting.enter_context(cut_off(cluster, node))
                struck, victims = time.monotonic(), step.ranks_on(node)
            else:
                struck, victims = time.monotonic(), ranks_strike(step, node, fault, choices)
            survivors = [rank for rank in RANKS if rank not in victims]
            step.await_members(survivors)
            if fault == "cut":
                step.await_members(victims)
                survivors += victims
    assert all(step.lines(rank, "done") for rank in survivors), step
    assert step.delay(survivors, struck) < BOUNDS[fault] + LOAD, step
    return fault, step.delay(survivors, struck)


@pytest.mark.slow
def test_launches_go_on_after_a_fault(make_cluster, build):
    churn, lanes = build("churn"), queue.SimpleQueue()
    with make_cluster(nodes=LANES * NODES, cpus=PER_NODE, rails=2, required=True) as cluster:
        before = leftovers(cluster, ["login", *cluster.nodes])
        for first in range(0, LANES * NODES, NODES):
            lanes.put(cluster.nodes[first : first + NODES])

        def launch_on_free_nodes(seed):
            nodes = lanes.get()
            try:
                return launch(cluster, churn, nodes, seed)
            finally:
                lanes.put(nodes)

        with ThreadPoolExecutor(LANES) as pool:
            launches = [pool.submit(launch_on_free_nodes, seed) for seed in range(LAUNCHES)]
        failures = [
            f"seed {seed}, {FAULTS[seed % len(FAULTS)]}: {each.exception()}"
            for seed, each in enumerate(launches)
            if each.exception()
        ]
        assert not failures, "\n".join(failures)
        cluster.await_jobs()
        wait_until(lambda: not cluster.processes("gcoll-agent"), "the agents to end")
        assert set(cluster.node_states().values()) <= {"idle", "planned"}
        assert leftovers(cluster, ["login", *cluster.nodes]) == before
    results = [each.result() for each in launches]
    for fault in FAULTS:
        if delays := [delay for kind, delay in results if kind == fault]:
            print(f"{fault}: {len(delays)} launches, the slowest error after {max(delays):.2f} s")


@pytest.fixture
def step(cluster):
    return Step(cluster, cluster.nodes[:NODES])


@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset"])
def test_a_lost_edge_of_the_tree_is_replaced(cluster, step, build, verdict):
    """Only the tree can tell the others that the rank was killed, and which it was."""
    last = step.nodes[-1]
    with step.run([build("churn")], peer_timeout=30):
        edges = connections(cluster, last, of_ranks=False)
        assert edges
        with filtered(cluster, last, "; ".join(f"{matching(edge)} {verdict}" for edge in edges)):
            struck = time.monotonic()
            step.kill(0)
            step.await_members(RANKS[1:])
            assert time.monotonic() - struck < 2.5 + LOAD
    assert all(step.lines(rank, "done") for rank in RANKS[1:]), step


def test_the_end_of_a_rank_does_not_overtake_its_cause(cluster, build):
    """Rank 2 learns of rank 1's end by their link, and of its abort only round the tree's root."""
    directory = fresh_directory(cluster)
    command = ["srun", "--gcoll", "-N3", "-D", directory, build("absent"), "aborts"]
    with running(cluster, command) as srun:
        wait_until(lambda: len(list(directory.glob("ready*"))) == 3, "the ranks to meet")
        with cut_off(cluster, cluster.nodes[0]):
            (directory / "cut").touch()
            wait_until((directory / "told").exists, "rank 2's error")
        result = finish(srun)
    assert "rank 1 on n2 called gcoll_comm_abort" in result.stdout, result.stderr


def test_an_outage_shorter_than_the_peer_timeout_is_survived(cluster, step, build):
    with step.run([build("churn")], peer_timeout=6):
        with cut_off(cluster, step.nodes[0]):
            time.sleep(4)
        time.sleep(4)
    step.assert_unharmed()


def test_a_stopped_agent_is_not_lost(cluster, step, build):
    """Not even if its edges must be dialled again meanwhile."""
    last = step.nodes[-1]
    with step.run([build("churn")], peer_timeout=2):
        edges = connections(cluster, last, of_ranks=False)
        [agent] = cluster.processes("gcoll-agent", last)
        os.kill(agent, signal.SIGSTOP)
        try:
            with filtered(cluster, last, "; ".join(f"{matching(edge)} drop" for edge in edges)):
                time.sleep(6)
        finally:
            os.kill(agent, signal.SIGCONT)
    step.assert_unharmed()


def test_a_shrink_waits_for_a_stopped_rank(step, build):
    with step.run([build("churn")], peer_timeout=2):
        with step.stopped(3):
            step.kill(0)
            time.sleep(3)
            assert len(step.lines(1, "members")) == 1, step
        step.await_members(RANKS[1:])


@pytest.fixture(params=["c", pytest.param("python", marks=pytest.mark.slow), "fortran"])
def survivor(request):
    """The command of a program that reports as churn does."""
    if request.param == "c":
        return [request.getfixturevalue("build")("churn")]
    if request.param == "fortran":
        return [request.getfixturevalue("fortran")(PROGRAMS / "survivor.f90")]
    package = f"PYTHONPATH={TOP}/runtime/python"
    return ["env", package, sys.executable, "-B", PROGRAMS / "python_survivor.py"]


@pytest.mark.parametrize("second", ["rank", "node"])
def test_survivors_agree_when_the_leader_dies_during_the_agreement(step, survivor, second):
    """A stopped rank keeps the agreement open. Rank 0 leads it, and its node is the tree's root."""
    survivors = [1, 2, 3, 4] if second == "rank" else [2, 3, 4]
    with step.run(survivor):
        with step.stopped(3):
            step.kill(5)
            step.await_lines([0, 1, 2, 4], "error")
            time.sleep(0.1)
            if second == "rank":
                step.kill(0)
            else:
                step.kill_node(step.nodes[0])
        step.await_members(survivors)
    assert all(step.lines(rank, "done") for rank in survivors), step
    assert len({len(step.lines(rank, "error")) for rank in survivors}) == 1, step


@pytest.fixture
def strict_site(make_cluster):
    """Its defaults end a step that has lost a task."""
    settings = ["KillOnBadExit=1", "WaitTime=1"]
    with make_cluster(nodes=NODES, cpus=PER_NODE, slurm_conf=settings) as cluster:
        yield cluster


def mark_down(cluster, node):
    cluster.on_node("login", f"scontrol update nodename={node} state=down reason=test")


@pytest.mark.parametrize("exchange", EXCHANGES)
def test_with_the_flags_slurm_lets_the_step_go_on(strict_site, build, exchange):
    step = Step(strict_site, strict_site.nodes)
    with step.run([build("churn")], [f"--gcoll-exchange={exchange}"]):
        step.kill(5)
        step.await_members(RANKS[:5])
        mark_down(strict_site, "n2")
        step.await_members([0, 1, 4])
        time.sleep(2)
    assert all(step.lines(rank, "done") for rank in [0, 1, 4]), f"{step}{step.errors}"


@pytest.mark.parametrize("missing", GO_ON)
def test_without_any_of_the_flags_slurm_ends_the_step(strict_site, build, missing):
    step = Step(strict_site, strict_site.nodes, [flag for flag in GO_ON if flag != missing])
    with step.run([build("churn")]) as srun:
        if missing == "--no-kill":
            mark_down(strict_site, "n2")
        else:
            step.kill(5)
        wait_until(lambda: srun.poll() is not None, "Slurm to end the step")
    assert not any(step.lines(rank, "done") for rank in RANKS), step
