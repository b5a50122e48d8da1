"""`gcoll status --stacks` shows where each rank of any job is, and the job goes on unharmed."""

import contextlib
import json
import os
import re
import signal
import time
from pathlib import Path

import pytest
from cluster import wait_until
from steps import NOBODY, finish, fresh_directory, output_of, running

PROGRAMS = Path(__file__).resolve().parent / "programs"
PYTHON_STUCK = f"/usr/bin/python3 {PROGRAMS}/python_stuck.py"


@contextlib.contextmanager
def stuck(cluster, command, ready, **options):
    """Runs the command until the block ends. `ready` are the files that say that it is stuck."""
    directory = fresh_directory(cluster)
    with running(cluster, f"cd {directory}; exec {command}", **options) as job:
        job.stopped = []
        try:
            files = [directory / name for name in ready]
            wait_until(lambda: all(map(Path.exists, files)) or job.poll(), "the job", 120)
            assert job.poll() is None, job.stderr.read()
            yield job
        finally:
            (directory / "go").touch()
            for pid in job.stopped:
                os.kill(pid, signal.SIGCONT)
        job.result = finish(job)


def functions(row):
    return [frame["function"] for frame in row["frames"]]


def step_once(cluster, settled, command="gcoll status"):
    """The only step, once `settled` holds for it: a busy machine may be slow to get there."""
    steps = []

    def asked():
        steps[:] = json.loads(output_of(cluster.run(f"{command} --stacks --json")))["steps"]
        return settled(steps[0])

    try:
        wait_until(asked, "the stacks", 60)
    finally:
        print(json.dumps(steps, indent=1))
    [step] = steps
    return step


def ranks_of(step):
    return [row["ranks"] for row in step["stacks"]]


def text_of(cluster):
    start = time.monotonic()
    text = output_of(cluster.run("gcoll status --stacks"))
    print(f"{text}took {time.monotonic() - start:.2f} s")
    return text


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


@pytest.mark.parametrize("how", ["loop", "stop"])
def test_a_c_program_that_never_calls_gcoll(cluster, build, how):
    command = f"srun --gcoll -N2 --ntasks-per-node=2 sh -c '{build('in_a_loop')} {how}; true'"

    def settled(step):
        first = step["stacks"][0]
        in_place = ranks_of(step) == [[1], [0, 2, 3]] and "never_converge" in functions(first)
        return in_place and first["stopped"] == (how == "stop")

    with stuck(cluster, command, "0123") as job:
        odd, others = step_once(cluster, settled)["stacks"]
        [process] = odd["processes"]
        job.stopped.append(process["pid"])
        wait_until(lambda: (state_of(process["pid"]) == "T") == (how == "stop"), "its old state")
        text = text_of(cluster)
        outsider = [*NOBODY, f"{cluster.prefix}/bin/gcoll", "status", "--stacks"]
        assert cluster.on_node("n1", outsider, False).stdout == ""
    assert output_of(job.result) == "finished\n" * 4
    assert re.search("never_converge solve main", " ".join(map(str, functions(odd))))
    assert "await_solution" in functions(others) and process["node"] == "n1"
    stopped = ", stopped" * (how == "stop")
    assert re.search(
        rf"first:\n +rank 1 on n1, pid {process['pid']}{stopped}:\n.*solve  \S*in_a_loop.c:\d+\n"
        r".*3 ranks \(0,2,3\).*await_solution",
        text,
        re.DOTALL,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher", ["--ntasks-per-node=2 python", "--ntasks-per-node=1 torchrun --nproc-per-node=2"]
)
def test_a_stock_gloo_job_with_a_stuck_data_loader(cluster, torch_env, launcher):
    command = f"srun --gcoll -N2 {launcher} {PROGRAMS}/stuck_loader.py gloo"

    def last_of(step):
        fields = "group", "backend", "call", "number", "finished", "ranks"
        return [tuple(row[field] for field in fields) for row in step["collectives"]]

    expected = [
        ("0", "gloo", "all_reduce", 2, True, [1]),
        ("0", "gloo", "all_reduce", 3, False, [0, 2, 3]),
        ("1", "gloo", "all_reduce", 1, True, [0, 1, 2, 3]),
    ]

    def settled(step):
        if ranks_of(step) != [[1], [0, 2, 3]] or last_of(step) != expected:
            return False
        odd = step["stacks"][0]
        loads = any("await_file_server" in functions(row) for row in odd["beneath"][:1])
        return loads and "_try_get_data" in functions(odd)

    with stuck(cluster, command, ["stuck"], env=torch_env) as job:
        step = step_once(cluster, settled)
        text = text_of(cluster)
        job.stopped.append(step["stacks"][1]["processes"][1]["pid"])
        os.kill(job.stopped[0], signal.SIGSTOP)
        with_stopped = step_once(cluster, lambda step: ranks_of(step) == [[2], [1], [0, 3]])
    assert output_of(job.result) == "total 24.0\n" * 4
    odd, others = step["stacks"]
    assert "train" in functions(odd) and "all_reduce" in functions(others)
    assert re.search(r"first:\n +rank 1 on n1.*await_file_server.*3 ranks", text, re.DOTALL)
    assert """group 1, 'odd "name"??[2J' (gloo):\n    4 ranks (0-3): number 1""" in text
    assert with_stopped["stacks"][0]["stopped"]


@pytest.mark.slow
def test_a_stopped_worker_has_pytorchs_number(cluster, torch_env):
    command = f"srun --gcoll -N1 python {PROGRAMS}/stuck_spawned.py"
    with stuck(cluster, command, ["stuck"], env=torch_env) as job:
        step = step_once(cluster, lambda step: step["stacks"][0]["stopped"])
        [process] = step["stacks"][0]["processes"]
        job.stopped.append(process["pid"])
    assert output_of(job.result) == "finished\n" and process["rank"] == 1


def test_python_answers_where_tracing_is_forbidden(cluster, build):
    ways = ["in_python", "in_c_with_the_gil", "on_a_lock", "under_an_odd_name"]
    command = f"gcoll run -n 5 {PYTHON_STUCK} {' '.join(ways)} with_its_descriptors_reused"
    asker = f"{build('no_ptrace')} gcoll status"

    def rows_of(step):
        return {rank: row for row in step["stacks"] for rank in row["ranks"]}

    def settled(step):
        rows = rows_of(step)
        found = all(way in functions(rows[rank]) for rank, way in enumerate(ways))
        return found and any("in_a_thread" in functions(row) for row in rows[2]["beneath"])

    with stuck(cluster, command, "01234") as job:
        rows = rows_of(step_once(cluster, settled, asker))
        text = output_of(cluster.run(f"{asker} --stacks"))
    assert output_of(job.result) == "finished\n" * 5 and job.result.stderr == ""
    assert r'a", line 7 in b\x0a\x1b[2J{$(id)}' in [frame["file"] for frame in rows[3]["frames"]]
    assert rows[4]["frames"] == [] and re.search("no Python.*no native", rows[4]["note"])
    assert "\x1b" not in text


def test_a_stopped_python_rank_shows_its_function_and_stays_stopped(cluster):
    def settled(step):
        return step["stacks"][0]["stopped"] and "stopped" in functions(step["stacks"][0])

    with stuck(cluster, f"srun --gcoll -N2 {PYTHON_STUCK} on_a_lock stopped", "01") as job:
        [process] = step_once(cluster, settled)["stacks"][0]["processes"]
        job.stopped.append(process["pid"])
        step_once(cluster, settled)
        wait_until(lambda: state_of(process["pid"]) == "T", "the rank to be as it was")
    assert output_of(job.result) == "finished\n" * 2 and process["rank"] == 1


def test_python_starts_as_it_does_without_gcoll(cluster):
    """With the same path and sitecustomize, no thread, and no warning from fork()."""
    folder = fresh_directory(cluster)
    (folder / "look.py").write_text(
        "import os, sys\n"
        "os.fork() or os._exit(0)\n"
        "print(sys.path, sys.modules.get('sitecustomize'), len(os.listdir('/proc/self/task')))\n"
    )
    (folder / "own").mkdir()
    (folder / "own" / "sitecustomize.py").write_text("print('own')\n")
    look = f"/usr/bin/python3 -B -Wall {folder}/look.py"
    (folder / "default.sh").write_text(f"PYTHONPATH=${{PYTHONPATH:-/default}} {look}\n")
    (folder / "outer").write_text(f". {folder}/default.sh\n")
    for variable, command in [
        ("", look),
        (f"PYTHONPATH={folder}/own", look),
        ("", f"sh {folder}/default.sh"),
        ("", f"sh -e {folder}/outer"),
        ("", f"sh -c 'PYTHONPATH=/first:$PYTHONPATH {look}'"),
    ]:
        plain, served = (
            cluster.run(f"{variable} {way} {command}") for way in ("", "gcoll run -n1")
        )
        # The user's own sitecustomize is found first, so gcoll's cannot remove its folder.
        left = f"'{cluster.prefix}/lib/gcoll/python', " if variable else ""
        assert output_of(served).replace(left, "") == output_of(plain)
        assert served.stderr == plain.stderr


def test_status_finds_all_of_the_users_jobs_from_the_login_node(cluster, build):
    program = f"{build('in_a_loop')} loop"
    with (
        stuck(cluster, f"srun --gcoll -w n1 -n1 {program}", "0"),
        stuck(cluster, f"srun -w n2 -n1 env GCOLL_RANK=0 {program}", "0"),
        stuck(cluster, f"srun --gcoll -w n3 -n1 {program}", "0"),
    ):
        steps = json.loads(output_of(cluster.run("gcoll status --json")))["steps"]
    assert [step["ranks"][0]["node"] for step in sorted(steps, key=lambda s: s["job"])] == [
        "n1",
        "n3",
    ]
    assert "stacks" not in steps[0]


@pytest.mark.parametrize(
    ("version", "asks"), [("slurm-wlm 23.02.0", False), ("slurm 23.11.1", True)]
)
def test_the_commands_step_takes_no_vni_where_slurm_allows(cluster, build, version, asks):
    folder = fresh_directory(cluster)
    (folder / "srun").write_text(
        f'#!/bin/sh\n[ "$1" != --version ] || exec echo {version}\n'
        f'echo "$@" >{folder}/words\nPATH=${{PATH#*:}} exec srun "$@"\n'
    )
    (folder / "srun").chmod(0o755)
    with stuck(cluster, f"srun --gcoll -n1 {build('in_a_loop')} loop", "0"):
        assert "rank 0" in output_of(cluster.run(f"PATH={folder}:$PATH gcoll status"))
    assert ("--network=no_vni" in (folder / "words").read_text()) == asks
