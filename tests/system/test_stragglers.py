"""A rank that holds the others up is named, by the deadline's error and by `gcoll status`."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

import pytest
from cluster import wait_until
from steps import NOBODY, finish, fresh_directory, output_of, running, sentences_of

# With 8 ranks on 4 nodes, most never wait for rank 5 directly.
LAYOUT = "-N4 --ntasks-per-node=2 --gcoll-mesh=dp=4,tp=2"


@contextlib.contextmanager
def held(cluster, program, arguments, launcher=f"srun {LAYOUT}", **options):
    directory = fresh_directory(cluster)
    command = f"cd {directory}; exec {launcher} {program} {arguments}"
    with running(cluster, command, **options) as srun:
        try:
            yield srun
        finally:
            (directory / "go").touch()
            for pid in cluster.processes("straggler"):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
        srun.result = finish(srun)


def job_of(cluster):
    wait_until(lambda: cluster.processes("straggler"), "the ranks to start")
    return output_of(cluster.run("squeue --noheader --format=%A")).split()[0]


def one_is_stopped(cluster):
    stats = [Path(f"/proc/{pid}/stat").read_text() for pid in cluster.processes("straggler")]
    return any(stat.rpartition(")")[2].split()[0] == "T" for stat in stats)


def settled_status(cluster, operand, waiters):
    """Once so many ranks have waited for a while."""
    steps = []

    def settled():
        result = cluster.run(f"gcoll status --json {operand}")
        steps[:] = json.loads(result.stdout)["steps"] if result.returncode == 0 else []
        calls = [rank["in"] for step in steps for rank in step["ranks"] if rank["in"]]
        return sum((call["seconds"] or 0) > 0.6 for call in calls) >= waiters

    wait_until(settled, "the ranks to wait")
    return steps


@pytest.fixture(scope="module")
def straggler(build):
    return build("straggler")


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("busy", "never arrived (it is busy elsewhere)"),
        ("unprepared", "never arrived (it is busy elsewhere)"),
        ("crowded", "never arrived (it is busy elsewhere)"),
        ("late", "never arrived (it has made no gcoll call)"),
        ("stop", "never arrived (it is stopped)"),
        ("inside", "has arrived, but is stopped"),
        ("receive", "never arrived (it waits in another call, on 'world')"),
    ],
)
def test_the_deadline_names_the_ranks_that_hold_it_up(cluster, straggler, how, words):
    environment = {"GCOLL_COLLECTIVE_TIMEOUT": "1.5"}
    with held(cluster, straggler, f"world {how} 2 5", env=environment) as srun:
        errors = [srun.stdout.readline() for _ in range(6)]
    for error in errors:
        assert "allreduce on 'world' failed: " in error and "TIMEOUT=1.5" in error
        named = sorted(re.findall(r"rank \d on n\d (?:never arrived \(.*?\)|has arr.*?ped)", error))
        assert named == [f"rank 2 on n2 {words}", f"rank 5 on n3 {words}"]


def test_the_deadline_blames_members_only_and_spares_other_communicators(cluster, straggler):
    with held(cluster, straggler, "dp late 5", env={"GCOLL_COLLECTIVE_TIMEOUT": "1.5"}) as srun:
        lines = sorted(srun.stdout.readline() for _ in range(7))
    assert lines[:4] == ["finished\n"] * 4
    assert [re.findall(r"rank (\d) on n\d never", line) for line in lines[4:]] == [["5"]] * 3


@pytest.mark.parametrize(
    ("how", "state"), [("stop", "stopped"), ("late", "no gcoll call yet"), ("inside", "stopped")]
)
def test_status_shows_who_is_missing_and_disturbs_nothing(cluster, straggler, how, state):
    with held(cluster, straggler, f"world {how} 5") as srun:
        job = job_of(cluster)
        # On a busy machine the calls before the stop may be slow too.
        wait_until(lambda: state != "stopped" or one_is_stopped(cluster), "rank 5 to stop")
        [step] = settled_status(cluster, job, 7)
        text = output_of(cluster.run(f"gcoll status {job}.0"))
        pids = cluster.processes("straggler", "n3")
    assert output_of(srun.result) == "finished\n" * 7
    [call] = step["calls"]
    assert (step["job"], step["step"], call["communicator"]) == (int(job), 0, "world")
    assert re.fullmatch(r"allreduce\(count \d+, float32, sum\)", call["call"])
    assert set(call["ranks"]) | {5} == set(range(8)) and call["seconds"] > 0.6
    [missing] = call["missing"]
    assert missing.pop("pid") in pids
    assert missing == {"rank": 5, "node": "n3", "state": state}
    assert re.search(r"ranks \(.*\): in allreduce.* on 'world', for \d+\.\d s\n", text)
    assert re.search(rf"missing: rank 5 on n3, pid \d+: {state}", text)


def test_status_follows_a_chain_of_waits(cluster, straggler):
    with held(cluster, straggler, "dp receive 5"):
        [step] = settled_status(cluster, job_of(cluster), 4)
    waits = {
        call["communicator"]: (call["ranks"], call.get("tag"), [r["rank"] for r in call["missing"]])
        for call in step["calls"]
    }
    assert waits == {"dp": ([1, 3, 7], None, [5]), "world": ([5], 77, [0])}


def test_status_tells_of_a_node_whose_agent_is_stopped(cluster, straggler):
    with held(cluster, straggler, "world busy 5"):
        job = job_of(cluster)
        settled_status(cluster, job, 7)
        [agent] = cluster.processes("gcoll-agent", "n3")
        os.kill(agent, signal.SIGSTOP)
        [step] = json.loads(output_of(cluster.run(f"gcoll status {job} --json")))["steps"]
        os.kill(agent, signal.SIGCONT)
    missing = {rank["rank"]: rank["state"] for rank in step["calls"][0]["missing"]}
    assert missing == {4: "no answer", 5: "no answer"}


def test_status_joins_the_components_of_a_heterogeneous_job(cluster, straggler):
    launcher = f"srun --gcoll -n2 {straggler} world busy 2 : --gcoll -n1"
    with held(cluster, straggler, "world busy 2", launcher):
        job_of(cluster)
        leader = min(output_of(cluster.run("squeue -h -o %A")).split(), key=int)
        [step] = settled_status(cluster, leader, 2)
        # As `squeue -s` shows a component of a job, and of a step.
        for operand in (f"{leader}+1.0", f"{leader}.0+1"):
            [same] = settled_status(cluster, operand, 2)
            assert [rank["node"] for rank in same["ranks"]] == [r["node"] for r in step["ranks"]]
    assert [(r["rank"], r["state"]) for r in step["calls"][0]["missing"]] == [(2, "running")]


def test_status_names_a_rank_that_left_a_call_without_sending(cluster, straggler):
    with held(cluster, straggler, "world stingy 1 2", "srun --gcoll -N3"):
        [step] = settled_status(cluster, job_of(cluster), 1)
    [call] = step["calls"]
    assert call["call"] == "gather(count 1, float32, root 0)"
    assert [(rank["rank"], rank["state"]) for rank in call["missing"]] == [(1, "running")]


def test_status_works_in_a_job_that_holds_everything_and_past_a_prolog(make_cluster, straggler):
    prolog = Path(straggler).with_name("chatty_prolog")
    prolog.write_text("#!/bin/sh\necho 'print [site] welcome'\n")
    prolog.chmod(0o755)
    launcher = "srun --gcoll -N2 --exclusive --mem=0 --gpus-per-node=2"
    with (
        make_cluster(nodes=2, gpus=2, slurm_conf=[f"TaskProlog={prolog}"]) as cluster,
        held(cluster, straggler, "world busy 1", launcher),
    ):
        [step] = settled_status(cluster, job_of(cluster), 1)
    assert [rank["rank"] for rank in step["calls"][0]["missing"]] == [1]


def test_status_without_a_job_shows_this_machine(cluster, straggler):
    with held(cluster, straggler, "world stop 1", "gcoll run -n 30"):
        [step] = settled_status(cluster, "", 29)
        outsider = cluster.on_node(
            "login", [*NOBODY, f"{cluster.prefix}/bin/gcoll", "status"], False
        )
    assert step["job"] is None and [r["rank"] for r in step["calls"][0]["missing"]] == [1]
    assert "has no running step of yours" in outsider.stderr


def test_status_is_for_the_owner_and_a_running_step(cluster, straggler):
    with held(cluster, straggler, "world busy 1", "srun --gcoll -O -N2 -n40"):
        job = job_of(cluster)
        [step] = settled_status(cluster, job, 39)
        outsider = cluster.on_node("login", [f"{cluster.prefix}/bin/gcoll", "status", job], False)
        assert "has no such step" in sentences_of(cluster.run(f"gcoll status {job}.99"))[0]
    assert len(step["ranks"]) == 40
    assert "belongs to another user" in outsider.stderr
    assert "name a running job" in sentences_of(cluster.run("gcoll status 999999"))[0]


@pytest.mark.parametrize(
    "operand", ["", "x", "1.x", "1.2.3", "1_", "1+x", "1.batch", "1;id", "9" * 40]
)
def test_status_refuses_what_names_no_job(shared_cluster, operand):
    result = shared_cluster.run(["gcoll", "status", operand])
    assert result.returncode == 2 and "write JOB or JOB.STEP" in result.stderr
