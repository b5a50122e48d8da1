"""Every collective gives the right bytes, on every layout and with every algorithm."""

import itertools
import re

import pytest
from steps import assert_right

LARGE = "700000"


def assert_all_right(result, ranks):
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(f"of {ranks} is right") == ranks


@pytest.mark.parametrize("ranks", [1, 2, 3, 9])
def test_one_machine_needs_no_slurm(cluster, exercise, ranks):
    result = cluster.run(["gcoll", "run", "-n", ranks, exercise, ranks, 150, LARGE])
    assert_all_right(result, ranks)


def test_many_ranks_share_one_machine(cluster, exercise):
    assert_all_right(cluster.run(["gcoll", "run", "-n", 36, exercise, 5, 20, 2000]), 36)


@pytest.fixture
def overrides(cluster, hello):
    """Values of GCOLL_ALGORITHM that together select every algorithm that gcoll offers."""
    refusal = cluster.run(["gcoll", "run", "-n", 1, hello], env={"GCOLL_ALGORITHM": "?"}).stderr
    offered = re.search(r"from these \((.*)\)", refusal)[1]
    by_collective = [
        [f"{collective}:{name}" for name in names.split(", ")]
        for collective, names in re.findall(r"(\w+): ([^;]+)", offered)
    ]
    assert "allreduce:ring" in by_collective[0]
    return [",".join(filter(None, row)) for row in itertools.zip_longest(*by_collective)]


@pytest.mark.parametrize("layout", ["-N1 -n5", "-N3 -n7 -m cyclic", "-N2 -n4 -m block"])
def test_every_algorithm_is_right(cluster, exercise, overrides, layout):
    for override in overrides:
        print(override)
        result = cluster.run(
            f"srun --gcoll {layout} {exercise} 1 60 {LARGE}", env={"GCOLL_ALGORITHM": override}
        )
        assert_all_right(result, int(layout.split()[1][2:]))


@pytest.mark.parametrize("distribution", ["block", "cyclic", "plane=3"])
def test_seven_tasks_on_one_node_and_eight_on_the_other(cluster, exercise, distribution):
    result = cluster.run(
        f"srun --gcoll-mesh=a=3,b=* -N2 -n15 -m {distribution} {exercise} 2 40 100000 a b b+a"
    )
    assert_all_right(result, 15)


def test_striping_over_rails_is_right(cluster, exercise):
    with cluster.add_rail(), cluster.add_rail(mtu=1500):
        assert_all_right(cluster.run(f"srun --gcoll -N3 -n3 {exercise} 3 120 3000000"), 3)


def test_the_progress_thread_is_right(cluster, exercise):
    result = cluster.run(
        f"srun --gcoll -N2 -n4 {exercise} 4 100 {LARGE}", env={"GCOLL_PROGRESS": "thread"}
    )
    assert_all_right(result, 4)


@pytest.mark.parametrize("layout", ["-N1 -n3", "-N2 -n5 -m cyclic", "-N4 -n6 -m plane=1"])
def test_open_mpi_gives_the_same_results(cluster, build, layout):
    program = build("exercise", "exercise_mpi", compiler="mpicc.openmpi")
    ranks = int(layout.split()[1][2:])
    environment = {
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OMPI_MCA_pml": "ob1",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    result = cluster.run(f"srun --gcoll {layout} {program} {ranks} 80 200000", env=environment)
    assert_all_right(result, ranks)


ACCURACY_ARGUMENTS = "1 1000 30001 1200000"


@pytest.mark.parametrize(
    ("launcher", "ranks"),
    [("gcoll run", 2), ("srun --gcoll -N2", 2), ("gcoll run", 64), ("srun --gcoll -N4", 32)],
)
def test_reductions_neither_round_nor_overflow_on_the_way(cluster, build, launcher, ranks):
    command = f"{launcher} -n {ranks} {build('accuracy')} {ACCURACY_ARGUMENTS}"
    assert_right(cluster.run(command), ranks)


def test_no_algorithm_rounds_or_overflows_on_the_way(cluster, build, overrides):
    command = f"srun --gcoll -N3 -m cyclic -n 11 {build('accuracy')} {ACCURACY_ARGUMENTS}"
    for override in overrides:
        print(override)
        assert_right(cluster.run(command, env={"GCOLL_ALGORITHM": override}), 11)
