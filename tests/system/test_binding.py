"""What tasks are really bound to under task/affinity, and which GPU each is told to use."""

import os
from pathlib import Path

import pytest
from cluster import fake_gpus
from cluster.fake_gpus import pci_address
from showing import launch

SIBLINGS = Path("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list")


@pytest.fixture(scope="module")
def bound(make_cluster):
    """Slurm's cores 0 and 1 must be CPUs 0 and 1."""
    if os.sched_getaffinity(0) != {0, 1} and (
        not {0, 1} <= os.sched_getaffinity(0) or SIBLINGS.read_text().strip() != "0"
    ):
        pytest.skip("needs CPUs 0 and 1, without hardware threads")
    with make_cluster(nodes=2, cpus=2, task_plugin="affinity") as running:
        yield running


@pytest.fixture(scope="module")
def gpu_cluster(make_cluster):
    with make_cluster(nodes=2, cpus=4, gpus=2) as running:
        yield running


@pytest.mark.parametrize(
    ("options", "cpus"),
    [
        ("-N2 -n4", ["0", "1", "0", "1"]),
        ("-N1 -n1 -c2", ["0-1"]),
        ("-N1 -n2 --gcoll-bind=cores", ["0", "1"]),
        ("-N1 -n2 --gcoll-bind=numa", ["0-1", "0-1"]),
        ("-N1 -n2 --gcoll-bind=none", ["0", "1"]),
        ("-N1 -n2 --overcommit", ["0", "0"]),
        ("-N1 -n2 --cpu-bind=map_cpu:1,0", ["1", "0"]),
        ("-N1 -n2 --cpu-bind none", ["0-1", "0-1"]),
        ("-N1 -n1 -c2 --cpu-bind=map_cpu:1 --gcoll-bind=numa", ["1"]),
        ("-N1 -n2 --cpu-bind=quiet --gcoll-bind=numa", ["0-1", "0-1"]),
    ],
)
def test_tasks_run_where_the_report_says(bound, options, cpus):
    step = launch(bound, options)
    assert step.values("CPUS") == cpus
    assert [task["cpus"] for task in step.report["tasks"]] == cpus


def test_a_binding_in_the_environment_is_kept(bound):
    step = launch(bound, "-N1 -n2", env={"SLURM_CPU_BIND": "map_cpu:1,0"})
    assert step.values("CPUS") == ["1", "0"]


def test_a_memory_binding_is_kept(bound):
    if not Path("/proc/self/numa_maps").exists():
        pytest.skip("this kernel has no NUMA policies")
    assert launch(bound, "-N1 -n2 --mem-bind=map_mem:0").values("POLICY") == ["bind:0"] * 2
    assert not any(policy.startswith("bind") for policy in launch(bound, "-n2").values("POLICY"))


@pytest.mark.parametrize("bind", ["auto", "numa"])
def test_a_step_on_a_shared_node_stays_on_its_own_cpus(bound, bind):
    holder = "grep Cpus_allowed_list /proc/self/status; cat"
    with bound.start(["srun", "-n1", "-w", "n1", "sh", "-c", holder], stdin=-1) as other:
        taken = other.stdout.readline().split()[1]
        step = launch(bound, f"-n1 -w n1 --gcoll-bind={bind}")
        other.communicate(timeout=10)
    assert sorted([taken, *step.values("CPUS")]) == ["0", "1"]


def in_batch(bound, job, options):
    script = f"sbatch -Q {job} -o out -e err --wrap '{{}}; touch done'"
    wait = "until [ -e done ]; do sleep 0.05; done; rm done; cat out; cat err >&2"
    step = launch(bound, options, around=f"{script}; {wait}", report=False)
    bound.await_jobs()
    return step


def test_a_lone_task_gets_all_that_the_step_has(bound):
    step = in_batch(bound, "-n1 -c2", "")
    assert step.values("CPUS") == ["0-1"] and not step.warnings


def test_the_flag_that_gives_the_jobs_other_cpus_is_named(bound):
    step = in_batch(bound, "-N2 -n2 -c2", "--exact")
    if step.values("CPUS") == ["0-1"] * 2:
        assert not step.warnings, "this srun inherits --cpus-per-task"
        return
    (warning,) = step.warnings
    assert "add --cpus-per-task=2 to srun" in warning
    advised = in_batch(bound, "-N2 -n2 -c2", "--exact --cpus-per-task=2")
    assert advised.values("CPUS") == ["0-1"] * 2 and not advised.warnings


@pytest.mark.parametrize("options", ["-c1", "-n2 --overcommit"])
def test_no_flag_is_named_that_would_not_help(bound, options):
    assert not in_batch(bound, "-n1 -c2", options).warnings


def test_tasks_that_see_all_gpus_get_one_each(gpu_cluster):
    step = launch(gpu_cluster, "-N2 --ntasks-per-node=2 --gpus-per-node=2")
    for name in ("LOCAL_RANK", "JAX_LOCAL_DEVICE_IDS", "GCOLL_TASK_DEVICE"):
        assert step.values(name) == ["0", "1", "0", "1"]
    assert step.values("GCOLL_TASK_GPUS") == [pci_address(0), pci_address(1)] * 2
    assert step.values("CUDA_VISIBLE_DEVICES") == ["0,1"] * 4
    assert not step.report["notes"]


def test_tasks_that_see_one_gpu_use_device_zero(gpu_cluster):
    options = "-N2 -n4 --gpus-per-task=1"
    step = launch(gpu_cluster, options)
    assert step.values("CUDA_VISIBLE_DEVICES") == ["0", "1", "0", "1"]
    for name in ("LOCAL_RANK", "JAX_LOCAL_DEVICE_IDS", "GCOLL_TASK_DEVICE"):
        assert step.values(name) == ["0"] * 4
    assert step.values("GCOLL_LOCAL_RANK") == ["0", "1", "0", "1"]
    assert step.values("GCOLL_TASK_GPUS") == [pci_address(0), pci_address(1)] * 2
    (note,) = step.report["notes"]
    assert "--gres-flags=allow-task-sharing" in note and "23.11.4" in note
    assert "gres-flags" not in gpu_cluster.run(f"srun --gcoll {options} true").stderr


def test_a_lone_task_gets_all_gpus_and_no_rank(gpu_cluster):
    (task,) = launch(gpu_cluster, "-n1 --gpus-per-node=2").tasks
    assert (task["GCOLL_TASK_DEVICE"], task["JAX_LOCAL_DEVICE_IDS"]) == ("0", "0,1")
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"} & task.keys()
    assert launch(gpu_cluster, "-n1 --gpus-per-node=1").values("RANK") == ["0"]
    assert launch(gpu_cluster, "-N2 --gpus-per-node=2").values("LOCAL_RANK") == ["0", "0"]


def test_ordinals_are_valid_where_the_command_narrows_the_gpus(gpu_cluster):
    options = """-N1 -n2 --gpus-per-node=2 sh -c 'CUDA_VISIBLE_DEVICES=$SLURM_LOCALID "$@"' sh"""
    step = launch(gpu_cluster, options)
    assert step.values("CUDA_VISIBLE_DEVICES") == ["0", "1"]
    for name in ("LOCAL_RANK", "JAX_LOCAL_DEVICE_IDS", "GCOLL_TASK_DEVICE"):
        assert step.values(name) == ["0", "0"]


@pytest.fixture(scope="module")
def imitated(make_cluster):
    """Gives a function that replaces the node's GPUs, of which Slurm knows nothing."""
    with make_cluster(nodes=1, cpus=8) as running:
        running.on_node("n1", "\n".join(fake_gpus.mount_commands(0) + fake_gpus.AMD_MOUNTS))

        def with_gpus(commands):
            running.on_node("n1", "\n".join([fake_gpus.REMOVAL, *commands]))
            return running

        yield with_gpus


@pytest.mark.parametrize("numbered", [False, True])
def test_each_partition_is_an_ordinal(imitated, numbered):
    cluster = imitated(fake_gpus.partition_commands([4, 1], numbered))
    step = launch(cluster, "-n5")
    for name in ("LOCAL_RANK", "JAX_LOCAL_DEVICE_IDS", "GCOLL_TASK_DEVICE"):
        assert step.values(name) == ["0", "1", "2", "3", "4"]
    assert [gpus[:-1] for gpus in step.values("GCOLL_TASK_GPUS")] == [
        pci_address(gpu)[:-1] for gpu in (0, 0, 0, 0, 1)
    ]
    assert launch(cluster, "-n2").values("JAX_LOCAL_DEVICE_IDS") == ["0,1", "2,3,4"]


def test_some_task_has_ordinal_zero(imitated):
    cluster = imitated(fake_gpus.file_commands(4))
    assert launch(cluster, "-n2").values("LOCAL_RANK") == ["0", "2"]
    # As with CPUs that are far from it, ordinal 0 is not its task's first choice.
    step = launch(cluster, "-n2", env={"CUDA_VISIBLE_DEVICES": "3,2,1,0"})
    assert step.values("LOCAL_RANK") == step.values("GCOLL_TASK_DEVICE") == ["3", "0"]


def test_ordinals_are_among_the_gpus_that_the_command_lists(imitated):
    step = launch(imitated(fake_gpus.file_commands(4)), "-n2 env CUDA_VISIBLE_DEVICES=1,2,3")
    assert step.values("LOCAL_RANK") == ["0", "1"]
    assert step.values("JAX_LOCAL_DEVICE_IDS") == ["0,2", "1"]


def test_a_mig_instance_of_an_unknown_gpu_is_ordinal_zero(imitated):
    cluster = imitated(fake_gpus.file_commands(2))
    step = launch(cluster, "-n2", env={"CUDA_VISIBLE_DEVICES": "MIG-1234"})
    assert step.values("LOCAL_RANK") == ["0", "0"]


def test_tasks_that_share_gpus_get_valid_ordinals(gpu_cluster):
    step = launch(gpu_cluster, "-N1 -n4 --gpus-per-node=2")
    assert step.values("LOCAL_RANK") == ["0", "0", "1", "1"]
