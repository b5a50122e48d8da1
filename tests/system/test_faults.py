"""Seeded faults at random moments: no hang, no wrong result, no drained node, nothing left."""

import contextlib
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import wait_until
from steps import finish, leftovers, running

LAUNCHES, LANES, NODES, RANKS = 100, 5, 3, 6
FAULTS = ["rank"] * 3 + ["agent"] * 3 + ["scancel"] * 2 + ["partition"]
PROGRAMS = ["churn", "gcoll-task", "gcoll-agent"]


def await_process(cluster, name, node, count=1):
    """Without pauses, because a whole launch would fit into one."""
    deadline = time.monotonic() + 30
    while len(pids := cluster.processes(name, node)) < count:
        assert time.monotonic() < deadline, f"no {name} on {node}"
    return pids


@contextlib.contextmanager
def cut_off(cluster, node):
    """From the other nodes only, so that srun still hears what the ranks say."""
    rule = f"iifname lo accept; ip saddr {cluster.addresses['login']} accept; ip protocol tcp drop"
    chain = f"chain in {{ type filter hook input priority 0; {rule}; }}"
    cluster.on_node(node, ["nft", f"table inet cut {{ {chain}; }}"])
    try:
        yield
    finally:
        cluster.on_node(node, "nft delete table inet cut")


def strike(cluster, fault, choices, nodes, victim):
    """Returns when the fault struck, and whether the launch was over by then for certain."""
    late = fault == "rank" or choices.random() < 0.5
    for node in nodes if late else []:
        await_process(cluster, "churn", node, RANKS // NODES)
    [agent] = await_process(cluster, "gcoll-agent", victim)
    time.sleep(choices.random() * (0.05 if late else 0.02))
    struck = time.monotonic()
    if fault == "scancel":
        cluster.on_node("login", ["scancel", f"--name={nodes[0]}"])
    elif fault == "partition":
        with cut_off(cluster, victim):
            struck = time.monotonic()
            wait_until(
                lambda: not any(cluster.processes(p, n) for p in PROGRAMS for n in nodes),
                "the ranks to give up",
            )
    else:
        target = agent if fault == "agent" else choices.choice(cluster.processes("churn", victim))
        os.kill(target, signal.SIGKILL)
    return struck, late


def launch(cluster, churn, nodes, seed):
    """Returns the fault, and how long each rank that survived it took to get its error."""
    choices = random.Random(seed)
    fault, victim = choices.choice(FAULTS), choices.choice(nodes)
    exchange = choices.choice(["pmix", "direct"])
    command = ["srun", f"--gcoll-exchange={exchange}", "--gcoll-timeout=4", f"-n{RANKS}"]
    command += ["-J", nodes[0], "-w", ",".join(nodes), churn]
    with running(cluster, command, env={"GCOLL_PEER_TIMEOUT": "2"}) as srun:
        struck, late = strike(cluster, fault, choices, nodes, victim)
        result = finish(srun)
    story = f"seed {seed}, {fault} on {victim} by {exchange}: {result.stdout}{result.stderr}"
    errors = [line.split(" ", 1) for line in result.stdout.splitlines()]
    assert "does not hold" not in result.stderr, story
    if fault != "scancel":
        assert errors or "gcoll: " in result.stderr, story
    if late and fault == "rank":
        assert len(errors) == RANKS - 1, story
        assert all(f"on {victim} was killed by signal 9" in text for _, text in errors), story
    elif late and fault != "scancel":
        assert len(errors) == RANKS, story
        assert all(victim in text for _, text in errors), story
    wait_until(lambda: not any(cluster.processes(p, n) for p in PROGRAMS for n in nodes), story, 10)
    return fault, [float(moment) - struck for moment, _ in errors if late]


@pytest.mark.slow
def test_launches_with_faults(make_cluster, build):
    churn = build("churn")
    with make_cluster(nodes=LANES * NODES, cpus=2, required=True) as cluster:
        before = leftovers(cluster, ["login", *cluster.nodes])

        def lane(index):
            nodes = cluster.nodes[index * NODES : (index + 1) * NODES]
            return [launch(cluster, churn, nodes, seed) for seed in range(index, LAUNCHES, LANES)]

        with ThreadPoolExecutor(LANES) as pool:
            results = [result for results in pool.map(lane, range(LANES)) for result in results]
        cluster.await_jobs()
        assert set(cluster.node_states().values()) <= {"idle", "planned"}
        assert leftovers(cluster, ["login", *cluster.nodes]) == before
    for fault in sorted(set(FAULTS)):
        runs = [delays for kind, delays in results if kind == fault]
        slowest = max((delay for delays in runs for delay in delays), default=0)
        print(f"{fault}: {len(runs)} launches, the slowest error after {slowest:.2f} s")
