"""Steps that share nodes keep apart, and outsiders are refused."""

import re
from pathlib import Path

import pytest
from steps import NOBODY, assert_right, await_file, finish, fresh_directory, output_of, running


def test_two_jobs_share_nodes(cluster, build):
    directory = fresh_directory(cluster)
    launch = f"srun --gcoll -w n1,n2 -n4 -D {directory} {build('token')}"
    with running(cluster, f"{launch} 1 a") as first, running(cluster, f"{launch} 2 b") as second:
        await_file(directory / "a.ready")
        await_file(directory / "b.ready")
        assert len(cluster.processes("gcoll-agent", "n1")) == 2
        for gate, srun in (("a", first), ("b", second)):
            (directory / gate).touch()
            assert_right(finish(srun), 4)


def test_two_steps_of_a_job_share_nodes(cluster, build):
    step = f"srun --overlap {build('token')}"
    script = (
        f"cd {fresh_directory(cluster)}; {step} 1 go & {step} 2 go2 & "
        "until [ -e go.ready -a -e go2.ready ]; do sleep 0.01; done; touch go go2; wait"
    )
    assert_right(cluster.run(["salloc", "--gcoll", "-N2", "-n4", "bash", "-c", script]), 8)


@pytest.fixture
def held_step(cluster, build):
    """The directory of a step on n1 and n2, which must still be right when the test is over."""
    directory = fresh_directory(cluster)
    task = f"echo $GCOLL_AGENT >agent$RANK; {build('token')} 1 go && exec {build('token')} 2"
    command = ["srun", "--gcoll", "-w", "n1,n2", "-D", directory, "sh", "-c", task]
    with running(cluster, command) as srun:
        await_file(directory / "go.ready")
        yield directory
        (directory / "go").touch()
        assert_right(finish(srun), 4)


def test_a_peer_without_the_steps_id_is_refused(cluster, held_step):
    listeners = cluster.on_node("n1", "ss -Hltnp").stdout
    [port] = re.findall(r":(\d+) .*\"gcoll-agent\"", listeners)
    stranger = Path(__file__).parent / "programs" / "stranger.py"
    answers = output_of(cluster.run(["python3", stranger, cluster.addresses["n1"], port]))
    assert answers.split() == ["0"] * 4


def test_another_users_claim_is_refused(cluster, held_step, hello):
    agent = (held_step / "agent0").read_text().strip()
    claim = [*NOBODY, "env", f"GCOLL_AGENT={agent}", "GCOLL_RANK=0", hello]
    result = cluster.on_node("n1", claim, check=False)
    assert (result.returncode, result.stderr) == (1, "gcoll: this step belongs to another user\n")


def test_a_program_that_outlives_its_step_is_told_so(cluster, hello):
    agent = output_of(cluster.run("srun --gcoll -w n1 printenv GCOLL_AGENT")).strip()
    result = cluster.run(f"srun -w n1 env GCOLL_AGENT={agent} GCOLL_RANK=0 {hello}")
    assert "its step is over" in result.stderr


def test_a_task_inherits_what_it_would_without_gcoll(cluster):
    task = "sh -c 'ls /proc/self/fd | wc -l; ulimit -n; exec grep ^Sig[BI] /proc/self/status'"
    plain = output_of(cluster.run(f"srun --mpi=pmix -N2 {task}"))
    launched = output_of(cluster.run(f"srun --gcoll -N2 {task}"))
    assert sorted(launched.split()) == sorted(plain.split())
