"""The log of the library and the agent, and why an agent dies."""

import os
import signal
from pathlib import Path

import pytest
from cluster import wait_until
from steps import await_file, finish, fresh_directory, output_of, running

PROGRAMS = Path(__file__).parent / "programs"
LAUNCHERS = [("srun --gcoll -w n1 -n1", "n1"), ("gcoll run -n 1", "login")]


def agent_lines(result, level, node):
    prefix = f"gcoll: {level}: agent on {node}: "
    lines = result.stderr.splitlines()
    return "\n".join(line.split(prefix)[1] for line in lines if prefix in line)


def test_the_default_level_says_nothing(cluster, hello):
    result = cluster.run(f"srun --gcoll -w n1,n2 {hello}")
    assert result.returncode == 0 and "gcoll:" not in result.stderr


def test_info_tells_what_each_node_decided(cluster, hello):
    result = cluster.run(f"srun --gcoll-log=info -w n1,n2 -n4 {hello}")
    assert output_of(result).count("of 4,") == 4 and "debug" not in result.stderr
    for node in ("n1", "n2"):
        lines = agent_lines(result, "info", node)
        for text in ("placement: done", "exchange: done", " is used", "nodes is tcp", "ending"):
            assert text in lines, result.stderr


def test_debug_adds_connections_and_programs(cluster, hello):
    result = cluster.run(f"srun --gcoll -w n1,n2 -n2 {hello}", env={"GCOLL_LOG": "debug"})
    lines = agent_lines(result, "debug", "n1")
    for text in (
        "probe of n2",
        "tree edge to node 1 is open",
        "link from rank 0 to rank 1",
        "attached as program 1 of rank 0",
        "program 1 of rank 0 has ended",
    ):
        assert text in lines, result.stderr


@pytest.mark.parametrize(
    ("launcher", "node"),
    [("srun --gcoll-log=info -w n1 -n2", "n1"), ("gcoll run --log=info -n 2", "login")],
)
def test_the_log_outlasts_the_task_that_started_the_agent(cluster, launcher, node):
    """Task 1 fails once task 0 has gone."""
    first = "echo $$ >new; mv new pid"
    second = "until [ -e pid ] && ! kill -0 $(cat pid) 2>&-; do sleep 0.01; done; exit 3"
    script = f"if [ $GCOLL_RANK = 0 ]; then {first}; else {second}; fi"
    result = cluster.run(f"cd {fresh_directory(cluster)}; {launcher} sh -c '{script}'")
    assert f"rank 1 on {node} exited with status 3" in agent_lines(result, "info", node)


def test_the_library_tells_of_its_rank_its_peers_and_its_links(cluster, hello):
    result = cluster.run(f"srun --gcoll-log=debug -w n1,n2 -n2 {hello}")
    for line in (
        "info: rank 1 on n2: has attached as one of 2 ranks, over tcp",
        "debug: rank 1 on n2: is rank 1 of 2 in 'world'",
        "debug: rank 1 on n2: reaches rank 0 over tcp",
        "debug: rank 1 on n2: the link to rank 0 on rail ",
    ):
        assert f"gcoll: {line}" in result.stderr


def test_one_rank_can_say_more_than_the_others(cluster, hello):
    script = f"[ $GCOLL_RANK = 0 ] || export GCOLL_LOG=INFO; exec {hello}"
    result = cluster.run(["gcoll", "run", "-n", "2", "sh", "-c", script])
    assert result.stderr.splitlines() == [
        "gcoll: info: rank 1 on login: has attached as one of 2 ranks, over shared memory"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("limits", ["ulimit -s 128", "ulimit -s 2000000 -v 1500000"])
def test_the_log_works_whatever_the_stack_limit(cluster, limits):
    result = cluster.run(f"{limits}; gcoll run --log=info -n 1 true")
    assert result.returncode == 0 and "ending" in agent_lines(result, "info", "login")


def test_a_log_that_nobody_reads_holds_nothing_up(cluster):
    """The step's standard error is a full pipe."""
    driver = """
import os, subprocess, sys
unread, errors = os.pipe()
os.set_blocking(errors, False)
try:
    while True:
        os.write(errors, bytes(4096))
except BlockingIOError:
    os.set_blocking(errors, True)
sys.exit(subprocess.run(sys.argv[1:], stderr=errors, timeout=20).returncode)
"""
    rank = ["python3", PROGRAMS / "bare_rank.py", "2000"]
    step = ["gcoll", "run", "--log=debug", "-n", "1", *rank]
    assert output_of(cluster.run(["python3", "-c", driver, *step])) == "served\n"
    wait_until(lambda: not cluster.processes("gcoll-agent"), "the agent to end", 5)


def death_of_agent(cluster, launcher, failures, strike):
    directory = fresh_directory(cluster)
    rank = f"python3 {PROGRAMS / 'bare_rank.py'} {failures} go"
    with running(cluster, f"cd {directory}; exec {launcher} {rank}") as step:
        await_file(directory / "go.ready")
        [agent] = cluster.processes("gcoll-agent")
        strike(agent)
        (directory / "go").touch()
        return finish(step)


@pytest.mark.parametrize(("launcher", "node"), LAUNCHERS)
def test_an_agent_that_crashes_says_so(cluster, launcher, node):
    def crash(agent):
        os.kill(agent, signal.SIGABRT)
        wait_until(lambda: not cluster.processes("gcoll-agent"), "the agent to die")

    result = death_of_agent(cluster, launcher, 0, crash)
    sentence = f"the gcoll-agent on {node} has died: it got signal 6"
    assert result.stdout.startswith(sentence) and f"gcoll: {sentence}" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "node"), LAUNCHERS)
def test_an_agent_without_memory_says_so(cluster, launcher, node):
    def starve(agent):
        limit = ["prlimit", f"--pid={agent}", "--data=4096"]
        output_of(cluster.run(limit))

    result = death_of_agent(cluster, launcher, 100000, starve)
    sentence = f"the gcoll-agent on {node} has died: it cannot allocate memory"
    assert result.stdout.startswith(sentence) and f"gcoll: {sentence}" in result.stderr


def test_ranks_fail_with_their_agents_last_words(cluster, build):
    directory = fresh_directory(cluster)
    command = f"cd {directory}; exec gcoll run -n 2 {build('straggler')} world busy 1"
    with running(cluster, command) as step:
        wait_until(lambda: "allreduce" in cluster.run("gcoll status").stdout, "rank 0 to wait")
        [agent] = cluster.processes("gcoll-agent")
        os.kill(agent, signal.SIGABRT)
        error = step.stdout.readline()
        (directory / "go").touch()
        finish(step)
    assert "failed: the gcoll-agent on login has died: it got signal 6" in error
