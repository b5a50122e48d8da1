"""A launch ends, leaves nothing behind and drains no node, whatever goes wrong."""

import contextlib
import os
import signal
import time

import pytest
from cluster import ClusterError, wait_until
from steps import (
    assert_right,
    await_file,
    finish,
    fresh_directory,
    leftovers,
    mounted,
    output_of,
    run_batch,
    running,
    sentences_of,
)

PROGRAMS = ["gcoll-agent", "gcoll-task", pytest.param("gcoll-pmix", marks=pytest.mark.pmix)]


def test_a_tiny_dev_shm_does_not_matter(cluster, exercise):
    with mounted(cluster, ["n1", "n2"], "-t tmpfs -o size=4k tmpfs", "/dev/shm"):
        assert_right(cluster.run(f"srun --gcoll -w n1,n2 -n4 {exercise} 1 20 700000"), 4)


def test_emptying_dev_shm_does_not_matter(cluster, build):
    # Earlier tests' frameworks leave files there.
    cluster.on_node("n1", "find /dev/shm -mindepth 1 -delete")
    directory = fresh_directory(cluster)
    with running(cluster, f"srun --gcoll -w n1 -n3 -D {directory} {build('token')} 1 go") as srun:
        await_file(directory / "go.ready")
        assert cluster.on_node("n1", "find /dev/shm -mindepth 1 -print -delete").stdout == ""
        (directory / "go").touch()
        assert_right(finish(srun), 3)


@pytest.mark.parametrize("failer", [1, 0], ids=["another task", "the sender"])
def test_finished_sends_arrive_though_a_task_of_their_node_fails(cluster, build, failer):
    directory = fresh_directory(cluster)
    command = f"srun --gcoll -w n1,n2 -n3 -m plane=2 -D {directory} {build('last_words')} {failer}"
    with running(cluster, command) as srun:
        await_file(directory / "sent")
        wait_until(lambda: not cluster.processes("last_words", "n1"), "n1's tasks to end")
        # Longer than an agent stays in a step that is to be killed.
        with contextlib.suppress(ClusterError):
            wait_until(lambda: not cluster.processes("gcoll-agent", "n1"), "the agent to end", 2.5)
        (directory / "read").touch()
        result = finish(srun)
    assert (result.stdout, result.returncode) == ("all arrived\n", 3), result.stderr


@pytest.mark.parametrize(
    "launch", ["srun -K", "srun -lK1", "srun --kill-on-bad-exit", "SLURM_KILL_BAD_EXIT=1 srun"]
)
def test_unread_sends_do_not_delay_the_kill_of_a_step(cluster, build, launch):
    options = f"--gcoll -w n1,n2 -n3 -m plane=2 -D {fresh_directory(cluster)}"
    # The sender fails, so that the failure is among the node's last exits.
    result = cluster.run(f"{launch} {options} {build('last_words')} 0", timeout=30)
    assert result.returncode != 0 and "does not hold" not in result.stderr


def await_first_agent(cluster):
    """Without pauses, because a whole launch would fit into one."""
    deadline = time.monotonic() + 30
    while not cluster.processes("gcoll-agent"):
        assert time.monotonic() < deadline


@pytest.mark.slow
def test_steps_killed_during_launch_leave_nothing(make_cluster, hello):
    with make_cluster(nodes=2) as cluster:
        before = leftovers(cluster, cluster.nodes)
        job = output_of(cluster.run("sbatch --parsable -N2 -n4 --wrap='sleep 300'")).strip()
        wait_until(lambda: "idle" not in cluster.node_states().values(), "the job to start")
        step = ["srun", "--jobid", job, "--overlap", "--gcoll", "-N2", "-n4", "sleep", "100"]
        for attempt in range(50):
            with running(cluster, step) as srun:
                await_first_agent(cluster)
                time.sleep(attempt % 10 * 0.003)
                srun.terminate()
                assert finish(srun).returncode != 0
            wait_until(lambda: not cluster.processes("gcoll-agent"), "the agents to end", 10)
        cluster.cancel_jobs()
        assert leftovers(cluster, cluster.nodes) == before
        assert output_of(cluster.run(f"srun --gcoll -N2 {hello}")).count("of 2,") == 2


@pytest.mark.parametrize("required", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_missing_helper_fails_the_launch_and_drains_nothing(cluster, prefix, program, required):
    cluster.set_plugstack(cluster.plugstack_line(required))
    with mounted(cluster, ["n2"], "--bind /dev/null", prefix / "libexec" / "gcoll" / program):
        # Only a node that never reports makes the others wait for the deadline.
        seconds = 10 if program == "gcoll-pmix" else 0.5
        result = cluster.run(f"srun --gcoll-timeout={seconds} -w n1,n2 -n4 echo ran", timeout=20)
    assert [s for s in sentences_of(result) if program in s and "n2" in s], result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    "arguments", ["colour=red", "timeout=soon", f"rails={'x' * 5000}"], ids=len
)
def test_a_required_plugin_with_bad_arguments_fails_only_gcoll_steps(cluster, arguments):
    cluster.set_plugstack(cluster.plugstack_line(True, arguments))
    output = run_batch(cluster, "-N1 --gcoll", "srun echo gcoll ran\nsrun --gcoll=off echo plain")
    assert "plugstack.conf" in output and "gcoll ran" not in output and "plain" in output


def test_forged_variables_cannot_fail_a_batch_step(cluster):
    cluster.set_plugstack(cluster.plugstack_line(True))
    forged = f"SLURM_GCOLL_STEP=refused,_SLURM_SPANK_OPTION_gcoll_gcoll_mesh={'%n' * 3000}"
    assert run_batch(cluster, f"--export=ALL,{forged}", "echo batch") == "batch\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_the_step_ends_though_its_agent_does_not_answer(cluster, number):
    directory = fresh_directory(cluster)
    task = "touch ready; until [ -e go ]; do sleep 0.01; done"
    with running(cluster, ["srun", "--gcoll", "-D", directory, "sh", "-c", task]) as srun:
        await_file(directory / "ready")
        [agent] = cluster.processes("gcoll-agent")
        os.kill(agent, number)
        (directory / "go").touch()
        assert finish(srun).returncode == 0
    wait_until(lambda: not cluster.processes("gcoll-agent"), "the agent to end", 5)


@pytest.fixture(scope="module", params=["linuxproc", "pgid"])
def tracked_cluster(request, make_cluster):
    with make_cluster(nodes=2, proctrack=request.param, required=True) as cluster:
        yield cluster


@pytest.mark.parametrize(
    "task", ["{hello}", "true", "exit 3", "kill -9 $$", "{hello}; sleep 60 >&- 2>&- &"]
)
def test_the_agents_have_ended_when_srun_returns(tracked_cluster, hello, task):
    command = ["srun", "--gcoll", "-N2", "-n4", "sh", "-c", task.format(hello=hello)]
    result = tracked_cluster.run(command, timeout=20)
    assert "gcoll:" not in result.stderr
    assert not tracked_cluster.processes("gcoll-agent")


def test_the_agent_is_nothing_that_slurm_must_wait_for(tracked_cluster):
    """Slurm sleeps for a second if it has to kill a task's process group or descendants, and srun
    waits for whoever holds a task's output."""
    directory = fresh_directory(tracked_cluster)
    command = ["srun", "--gcoll", "-D", directory, "sh", "-c", "touch ready; sleep 60"]
    with running(tracked_cluster, command) as srun:
        await_file(directory / "ready")
        [agent] = tracked_cluster.processes("gcoll-agent")
        assert os.getsid(agent) == os.getpgid(agent) == agent
        assert {os.readlink(f"/proc/{agent}/fd/{fd}") for fd in range(3)} == {"/dev/null"}
        tracked_cluster.cancel_jobs()
        assert finish(srun).returncode != 0
    assert not tracked_cluster.processes("gcoll-agent")
