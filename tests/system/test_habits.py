"""gcoll lives in someone else's process, which has its own descriptors, workers and timing."""

import time

import pytest
from steps import assert_right, await_file, finish, fresh_directory, output_of, running


@pytest.fixture
def habits(cluster, build):
    return lambda layout: f"srun --gcoll {layout} -D {fresh_directory(cluster)} {build('habits')}"


@pytest.mark.parametrize("scenario", ["no-stderr", "some-files", "all-files", "all-sockets"])
@pytest.mark.parametrize(
    ("layout", "ranks"), [("-N1", 2), ("-N2", 4), ("-N2 --gcoll-transport=ofi:tcp", 2)]
)
def test_the_programs_descriptors_and_gcolls_stay_apart(cluster, habits, scenario, layout, ranks):
    assert_right(cluster.run(f"{habits(f'{layout} -n{ranks}')} {scenario}", timeout=20), ranks)


def test_a_soft_limit_is_raised_although_a_few_low_descriptors_are_free(cluster, habits):
    assert_right(cluster.run(f"{habits('-N2')} low-gap"), 2)


def test_a_call_after_one_that_lacked_descriptors_does_not_join_another_world(cluster, habits):
    assert "an earlier call" in output_of(cluster.run(f"{habits('-N1')} attach-twice"))


@pytest.mark.parametrize("scenario", ["overlap", "polling"])
def test_only_waiting_counts_towards_the_deadline(cluster, habits, scenario):
    command = f"{habits('-N2')} {scenario}"
    assert_right(cluster.run(command, env={"GCOLL_COLLECTIVE_TIMEOUT": "1.9"}, timeout=30), 2)


def test_a_suspension_does_not_count_towards_the_deadline(cluster, build):
    directory = fresh_directory(cluster)
    command = f"srun --gcoll -N2 -D {directory} {build('habits')} suspension"
    with running(cluster, command, env={"GCOLL_COLLECTIVE_TIMEOUT": "6"}) as srun:
        await_file(directory / "waiting")
        job = output_of(cluster.run("squeue --noheader --format=%A")).split()[0]
        cluster.on_node("login", f"scontrol suspend {job}")
        # Slurm gives tasks 2 s to stop themselves.
        time.sleep(8)
        cluster.on_node("login", f"scontrol resume {job}")
        (directory / "go").touch()
        assert_right(finish(srun), 2)


@pytest.fixture
def torchrun(torch_python):
    return f"{torch_python} -m torch.distributed.run --standalone --no-python"


def test_every_worker_of_torchrun_is_refused_a_rank(cluster, hello, torchrun):
    workers = f"{torchrun} --nproc-per-node=2 sh -c 'sleep $LOCAL_RANK; {hello}; true'"
    result = cluster.run(f"srun --gcoll -N2 {workers}")
    assert output_of(result) == ""
    assert result.stderr.count("one of 2 workers") == 4 and "--ntasks-per-node" in result.stderr


@pytest.mark.parametrize(
    ("variables", "refused"),
    [
        ("CROSS_RANK=0 LOCAL_SIZE=8", True),
        ("TORCHELASTIC_RUN_ID=none LOCAL_WORLD_SIZE=1", False),
        ("LOCAL_WORLD_SIZE=8", False),
    ],
)
def test_a_worker_is_refused_only_if_it_has_siblings(cluster, hello, variables, refused):
    result = cluster.run(f"gcoll run -n 2 env {variables} {hello}")
    assert (result.returncode != 0, "8 workers" in result.stderr) == (refused, refused)


def test_a_worker_may_start_a_job_of_its_own(cluster, hello):
    inherited = {"TORCHELASTIC_RUN_ID": "none", "LOCAL_WORLD_SIZE": "4"}
    assert output_of(cluster.run(f"gcoll run -n 2 {hello}", env=inherited))
