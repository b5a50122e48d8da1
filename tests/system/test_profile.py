"""--gcoll-profile and --gcoll-trace, the warning of a dead port, and the line in slurmd's log."""

import collections
import itertools
import json
import os
import re

import pytest
from cluster import faults, slurm, wait_until
from steps import (
    await_file,
    finish,
    fresh_directory,
    logged_outcome,
    output_of,
    running,
    sentences_of,
)
from test_links import job_of

# GCOLL_TEST_STRAGGLERS=20 measures how often the slowest rank is found.
RUNS = int(os.environ.get("GCOLL_TEST_STRAGGLERS", "1"))
BOTH = "--gcoll-profile=profile --gcoll-trace=trace"
LAUNCHERS = {"srun": "srun -N2 --ntasks-per-node=2", "run": "gcoll run -n 4"}
NAME = 'a"b\\c %s</script>\033[2J\n\xe9'
PLAIN_NAME = 'a"b\\c %s</script>?[2J???'


@pytest.fixture(scope="module")
def cluster(make_cluster):
    """Each node's clock is an hour ahead of the last's."""
    launch = slurm.Daemons._launch

    def launch_ahead(daemons, name, host, argv):
        ahead = (
            ["unshare", "--time", f"--monotonic={3600 * int(name[1:])}"] if name[0] == "n" else []
        )
        launch(daemons, name, host, [*ahead, *argv])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slurm.Daemons, "_launch", launch_ahead)
        with make_cluster(nodes=4, cpus=4, rails=2) as made:
            yield made


@pytest.fixture(autouse=True)
def idle_nodes(cluster):
    """Slurm passes over nodes on which the last job is still ending."""
    cluster.await_jobs()


@pytest.fixture(scope="module")
def paced(build):
    return build("paced")


class Step:
    """A command that has run in a directory of its own."""

    def __init__(self, cluster, command, **options):
        self.directory = fresh_directory(cluster)
        self.result = cluster.run(f"cd {self.directory} && {command}", **options)

    def __getitem__(self, name):
        assert (self.directory / name).stat().st_size > 0, self.result.stderr
        return json.loads((self.directory / name).read_text())


def slices_by_rank(trace):
    ranks = {
        event["tid"]: int(re.search(r"\d+", event["args"]["name"])[0])
        for event in trace["traceEvents"]
        if event["name"] == "thread_name"
    }
    slices = collections.defaultdict(list)
    for event in trace["traceEvents"]:
        if event["ph"] == "X":
            slices[ranks[event["tid"]]].append(event)
    return slices


def end_of(event):
    return event["ts"] + event["dur"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_profile_counts_the_calls_of_all_programs(cluster, paced, launcher):
    script = f'{paced} steps=5 count=1000 && {paced} steps=2 count=1000 && {paced} steps=3 "$NAME"'
    step = Step(cluster, f"{LAUNCHERS[launcher]} {BOTH} sh -c '{script}'", env={"NAME": NAME})
    assert output_of(step.result) == "" and "gcoll" not in step.result.stderr
    profile = step["profile"]
    calls = {row["communicator"]: row for row in profile["calls"]}
    assert {name: (row["call"], row["count"], row["bytes"]) for name, row in calls.items()} == {
        "world": ("allreduce", 7, 28000),
        PLAIN_NAME: ("allreduce", 3, 24),
    }
    nodes = ["n1", "n1", "n2", "n2"] if launcher == "srun" else ["login"] * 4
    assert [(rank["rank"], rank["node"]) for rank in profile["ranks"]] == list(enumerate(nodes))
    waits = [rank["wait_seconds"] for rank in profile["ranks"]]
    assert sum(waits) / 4 == pytest.approx(sum(row["seconds"] for row in calls.values()), rel=1e-6)
    assert 0 < min(waits) <= max(waits) < profile["seconds"]
    assert profile["faults"] == [] and "mpi" not in profile
    names = [event["args"]["communicator"] for event in slices_by_rank(step["trace"])[3]]
    assert names == ["world"] * 7 + [PLAIN_NAME] * 3


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_table_is_on_standard_error(cluster, paced, launcher):
    command = f'{LAUNCHERS[launcher]} --gcoll-profile {paced} steps=3 count=1024 "$NAME"'
    result = cluster.run(command, env={"NAME": NAME})
    assert output_of(result) == "" and result.stderr.count("gcoll: profile of 4 ranks") == 1
    assert re.search(rf"^{re.escape(PLAIN_NAME)} +4  allreduce +3 +12.0 KiB", result.stderr, re.M)
    assert result.stderr.endswith("\nslowest: no evidence against any rank\n")


@pytest.mark.parametrize("transport", ["tcp", "ofi:tcp"])
def test_each_rails_bytes_are_those_of_its_interfaces(cluster, paced, transport):
    def sent():
        return [sum(cluster.counters(n, r)[1] for n in ("n1", "n2")) for r in ("rail0", "rail1")]

    before = sent()
    options = f"-N2 --gcoll-transport={transport} --gcoll-rails=^mgmt0 --gcoll-profile=profile"
    with logged_outcome(cluster) as lines:
        profile = Step(cluster, f"srun {options} {paced} steps=4 count=1000000")["profile"]
    rails = [rail for rail in profile["rails"] if rail["transport"] == transport]
    assert [rail["interface"] for rail in rails] == ["rail0", "rail1"]
    for rail, then, now in zip(rails, before, sent(), strict=True):
        assert rail["bytes"] <= now - then
    # Each of two ranks sends as much as its buffer holds.
    total = sum(rail["bytes"] for rail in profile["rails"])
    assert 32e6 <= total < 34e6 or profile["faults"]
    assert re.search(rf"; transport={transport} rails=rail0,rail1\S* bytes={total} ", lines[0])
    [row] = profile["calls"]
    assert row["line_rate_share"] == pytest.approx(16e6 * 8 / row["seconds"] / 20e9, rel=1e-6)


def test_the_log_has_the_bytes_of_a_step_without_a_profile(cluster, paced):
    with logged_outcome(cluster) as lines:
        output_of(cluster.run(f"srun --gcoll -N2 {paced} count=1000000"))
        output_of(cluster.run("srun --gcoll -N2 -wn[1-2] true"))
        cluster.run("srun --gcoll -N1 -wn1 false")
    used, unused, failed = (line.split("; ")[1] for line in lines)
    match = re.fullmatch(r"transport=tcp rails=mgmt0,rail0,rail1 bytes=(\d+) faults=0", used)
    assert match and 8e6 <= int(match[1]) < 9e6, used
    assert unused == "transport=tcp rails=mgmt0,rail0,rail1 bytes=0 faults=0"
    assert failed == "transport=shm rails=none bytes=0 faults=1 (rank 0 on n1 exited with status 1)"


@pytest.mark.parametrize("late", [0, 1])
def test_opening_and_ending_a_link_count_no_bytes(cluster, late):
    script = f"[ $GCOLL_RANK != {late} ] || sleep 0.5"
    profile = Step(cluster, f"srun -N2 --gcoll-profile=profile sh -c '{script}'")["profile"]
    assert [rail["bytes"] for rail in profile["rails"]] == [0, 0, 0]


@pytest.mark.parametrize("launcher", [*LAUNCHERS.values(), "srun -N4 -n4"])
@pytest.mark.parametrize("victim", [0, 3])
def test_a_killed_ranks_calls_are_there_too(cluster, paced, launcher, victim):
    step = Step(cluster, f"{launcher} {BOTH} {paced} steps=6 ms=5 dies={victim}")
    assert step.result.returncode != 0
    profile, slices = step["profile"], slices_by_rank(step["trace"])
    assert [(row["call"], row["ranks"]) for row in profile["calls"]] == [("allreduce", 4)]
    assert any(re.fullmatch(f"rank {victim} on .* signal 9 .*", text) for text in profile["faults"])
    assert [event["args"].get("outcome") for event in slices.pop(victim)] == [None] * 6
    assert [own[-1]["args"]["outcome"] for own in slices.values()] == ["failed"] * 3


def test_tasks_that_fail_at_one_moment_are_all_faults(cluster):
    command = "srun -N1 -n4 --gcoll-profile=profile sh -c 'sleep 0.2; exit $((GCOLL_RANK + 1))'"
    faults = sorted(Step(cluster, command)["profile"]["faults"])
    assert faults == [f"rank {rank} on n1 exited with status {rank + 1}" for rank in range(4)]


def test_the_profile_is_written_before_slurm_kills_the_step_for_a_failure(cluster, paced):
    """Where Slurm tracks processes by cgroup, it kills the agents too."""
    script = f"{paced}; [ $RANK != 3 ] || exit 3; exec sleep 60"
    profile = Step(cluster, f"{LAUNCHERS['srun']} -K {BOTH} sh -c '{script}'")["profile"]
    assert [rank["running"] for rank in profile["ranks"]] == [True, True, True, False]
    assert profile["faults"] == ["rank 3 on n2 exited with status 3"]


def test_a_cancelled_step_shows_where_its_ranks_waited(cluster, paced):
    directory = fresh_directory(cluster)
    with running(
        cluster, f"srun -D {directory} -N2 --ntasks-per-node=2 {BOTH} {paced} hangs=2"
    ) as srun:
        await_file(directory / "hangs")
        job = output_of(cluster.run("squeue -h -t R -o %i")).strip()
        waiting = f"gcoll status {job}"
        wait_until(lambda: "barrier" in cluster.run(waiting).stdout, "the ranks to wait")
        output_of(cluster.run(f"scancel --signal=TERM {job}"))
        finish(srun)
    slices = slices_by_rank(json.loads((directory / "trace").read_text()))
    assert slices.pop(2)[-1]["name"] == "allreduce"
    ends = {(own[-1]["name"], own[-1]["args"].get("outcome")) for own in slices.values()}
    assert ends & {("barrier", "unfinished"), ("barrier", "failed")}


def test_the_profile_waits_for_a_node_that_ends_later(cluster, paced):
    script = f"{paced}; [ $RANK = 0 ] || {{ sleep 2.5; exit 3; }}"
    profile = Step(cluster, f"srun -N2 --gcoll-profile=profile sh -c '{script}'")["profile"]
    assert [rank["running"] for rank in profile["ranks"]] == [False, False]
    assert profile["seconds"] > 2.5


def test_a_failure_on_the_first_node_is_not_kept_from_srun(cluster, paced):
    directory = fresh_directory(cluster)
    script = f"{paced}; [ $RANK != 0 ] || exit 3; until [ -e go ]; do sleep 0.05; done"
    with running(cluster, f"srun -D {directory} -N2 --gcoll-profile sh -c '{script}'") as srun:
        lines = []
        while "Exited with exit code 3" not in (line := srun.stderr.readline()):
            assert line, lines
            lines.append(line)
        (directory / "go").touch()
        assert "incomplete: ranks that still ran: 1;" in "".join(lines) + srun.stderr.read()


def test_the_trace_has_one_clock_and_no_overlaps_in_a_thread(cluster, paced):
    trace = Step(
        cluster, f"srun -N4 --ntasks-per-node=2 --gcoll-trace=trace {paced} steps=10 ms=5 overlap=1"
    )["trace"]
    slices, error_us = slices_by_rank(trace), trace["otherData"]["clock_error_seconds"] * 1e6
    assert [len(own) for own in slices.values()] == [20] * 8 and 0 < error_us < 1e5
    # No rank can leave an allreduce before all have entered it.
    for call in zip(*slices.values(), strict=True):
        assert max(event["ts"] for event in call) <= min(map(end_of, call)) + 2 * error_us
    threads = collections.defaultdict(list)
    for event in itertools.chain(*slices.values()):
        threads[event["tid"]].append(event)
    assert len(threads) > 8
    for events in threads.values():
        assert all(end_of(a) < b["ts"] for a, b in itertools.pairwise(events))


def test_the_trace_keeps_the_latest_calls(cluster, paced):
    script = f"{paced} steps=40000 && {paced} last"
    step = Step(cluster, f"gcoll run -n 1 {BOTH} sh -c '{script}'")
    [slices] = slices_by_rank(trace := step["trace"]).values()
    assert len(slices) == 32768 and trace["otherData"]["dropped_calls"] == 40001 - 32768
    assert slices[-1]["args"]["communicator"] == "last"
    assert sorted(row["count"] for row in step["profile"]["calls"]) == [1, 40000]


@pytest.mark.parametrize("slow", [True, False], ids=["slow", "even"])
def test_a_rank_that_is_a_tenth_slower_is_named_and_no_other(cluster, paced, slow):
    right = 0
    for run in range(RUNS):
        rank = (5 + run) % 8 if slow else -1
        command = "srun -N4 --ntasks-per-node=2 --gcoll-profile=profile"
        command += f" {paced} steps=40 ms=100 slow={rank}"
        slowest = Step(cluster, command)["profile"]["slowest"]
        print(f"slow rank {rank}: {slowest}")
        named = slowest and (slowest["rank"], slowest["node"])
        right += named == ((rank, f"n{rank // 2 + 1}") if slow else None)
    print(f"right in {right} of {RUNS} runs")
    assert right >= RUNS - RUNS // 20


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gcoll-profile=old --gcoll-trace=no/trace", "cannot write no/trace (No such file"),
        (
            "--gcoll-profile=. --gcoll-trace=old",
            "cannot write . (Is a directory); give --gcoll-pro",
        ),
        ("--gcoll-profile=old --gcoll-trace=/dev/stdout", "cannot write to the task's standard o"),
        ("--gcoll-profile=old --gcoll-trace=./old", "both name ./old; give each its own file"),
    ],
)
def test_a_bad_file_is_refused_before_the_program_runs(cluster, launcher, flags, words):
    step = Step(cluster, f"echo 7 >old; {LAUNCHERS[launcher]} {flags} touch ran")
    [sentence] = sentences_of(step.result)
    assert words in sentence
    assert step["old"] == 7 and not (step.directory / "ran").exists()


def test_a_profile_on_standard_error_erases_nothing_there(cluster):
    step = Step(cluster, "echo earlier >log; gcoll run -n 1 --profile=/dev/stderr true 2>>log")
    earlier, profile = (step.directory / "log").read_text().split("\n", 1)
    assert earlier == "earlier" and len(json.loads(profile)["ranks"]) == 1


def test_a_full_disk_costs_only_the_file(cluster, paced):
    result = cluster.run(f"gcoll run -n 2 --profile=/dev/full --trace=/dev/full {paced}")
    assert output_of(result) == "" and "gcoll: profile of 2 ranks" in result.stderr
    assert result.stderr.count("warning: cannot write /dev/full: No space left") == 2


def await_sound_rails(cluster):
    """After an earlier test's fault, the kernel asks for a neighbour only once a second."""
    launch = "srun --gcoll -N4 true"
    wait_until(lambda: "gcoll" not in cluster.run(launch).stderr, "a launch without a warning")


@pytest.mark.parametrize(
    ("fault", "nodes", "cause"),
    [
        ("drop", 4, "port rail1 on n2 is not used, because no other node answered on it; have"),
        ("down", 4, "port rail1 on n2 is not used, because it is down; have"),
        ("down", 2, "port rail1 on n2 is not used, because it is down; have"),
        ("drop", 2, "port rail1 on n1 is not used, because no other node answered on it; --gcoll-"),
    ],
)
def test_a_port_that_is_dead_at_the_launch_is_named(cluster, fault, nodes, cause):
    await_sound_rails(cluster)
    command = f"srun --gcoll -wn[1-{nodes}] -N{nodes}"
    with faults.PORT_FAULTS[fault](cluster.rails["rail1"], "n2"), logged_outcome(cluster) as lines:
        result = cluster.run(f"{command} true")
        accepted = cluster.run(f"{command} --gcoll-rails=^rail1 true")
    [warning] = (line for line in result.stderr.splitlines() if "gcoll" in line)
    assert warning.startswith(f"gcoll: warning: {cause}") and result.returncode == 0
    assert re.search(r"faults=[12] \(port rail1 on n[12] was not used, because", lines[0])
    assert "gcoll" not in accepted.stderr and lines[1].endswith("faults=0")


def test_a_port_that_dies_and_recovers_is_in_the_log(cluster, build):
    await_sound_rails(cluster)
    with (
        logged_outcome(cluster) as lines,
        job_of(cluster, [build("steady"), "500000", "20"]) as job,
    ):
        job.await_calls()
        with faults.down(cluster.rails["rail1"], "n3"):
            job.await_calls(seconds=2)
        job.end(4)
    # The agents may not have had time to find which end is to blame.
    fault = "n3 went down|n3 lost .*|n. lost .* to n3"
    assert re.search(rf"faults=\d+ \(port rail1 on ({fault})\)$", lines[0])
