"""--gcoll-workers, with a shell for the launcher. test_torch_workers.py has the real ones."""

import json

import pytest
from cluster import wait_until
from cluster.fake_gpus import pci_address
from steps import EXCHANGES, fresh_directory, output_of, running, sentences_of
from test_binding import bound, gpu_cluster  # noqa: F401


@pytest.fixture(scope="module")
def worker(build):
    return build("worker")


def launcher(program, indexes="0 1"):
    return f"sh -c 'for i in {indexes}; do LOCAL_RANK=$i {program} & done; wait'"


def reports(result):
    lines = [line.rstrip(";").split(";") for line in output_of(result).splitlines()]
    found = [dict(item.split("=", 1) for item in line) for line in lines]
    assert found, result.stderr
    return sorted(found, key=lambda report: int(report["RANK"]))


def column(found, name):
    return [report.get(name) for report in found]


@pytest.mark.parametrize("exchange", EXCHANGES)
def test_the_workers_of_all_tasks_are_one_world(cluster, worker, exchange):
    options = f"--gcoll-exchange={exchange} --gcoll-workers=3 --gcoll-mesh=a=3,b=3 -m cyclic"
    found = reports(cluster.run(f"srun {options} -N2 -n3 {launcher(worker, '0 1 2')}"))
    assert column(found, "RANK") == column(found, "GCOLL_RANK") == [str(i) for i in range(9)]
    assert column(found, "NODE_SIZE") == [*"666333666"]
    assert column(found, "GCOLL_LOCAL_RANK") == [*"012012345"]


def test_workers_need_no_slurm(cluster, worker):
    found = reports(cluster.run(f"gcoll run -n 2 --workers 2 --mesh a=4 {launcher(worker)}"))
    assert column(found, "RANK") == [*"0123"]


@pytest.mark.parametrize(
    ("options", "wrapper", "cpus"),
    [
        ("", "", ["0", "1"]),
        ("--gcoll-bind=none", "", ["01", "01"]),
        ("", "taskset -c 1", ["1", "1"]),
    ],
)
def test_each_worker_has_its_own_cpus(bound, worker, options, wrapper, cpus):  # noqa: F811
    command = f"srun --gcoll-workers=2 {options} -N2 -c2 {launcher(f'{wrapper} {worker}')}"
    assert column(reports(bound.run(command)), "CPUS") == cpus * 2


def test_each_worker_has_the_gpu_of_its_local_rank(gpu_cluster, worker):  # noqa: F811
    command = f"srun --gcoll-workers=GPU -N2 --gpus-per-node=2 {launcher(worker)}"
    found = reports(gpu_cluster.run(command))
    assert column(found, "GCOLL_TASK_DEVICE") == [*"0101"]
    assert column(found, "GCOLL_TASK_GPUS") == [pci_address(0), pci_address(1)] * 2


def test_tasks_with_different_numbers_of_gpus_are_refused(gpu_cluster):  # noqa: F811
    command = "srun --gcoll-workers=gpu -w n1 --gpus-per-node=2 true : --gcoll -w n2 -G1 true"
    sentence = "\n".join(sentences_of(gpu_cluster.run(command)))
    assert "--gcoll-workers gives 2 workers to a task on n1, and 1 on n2" in sentence


def test_each_worker_has_its_own_nics(make_cluster, worker):
    with make_cluster(nodes=2, rails=2) as pair:
        command = f"srun --gcoll-workers=2 --gcoll-rails=rail0,rail1 -N2 {launcher(worker)}"
        assert column(reports(pair.run(command)), "GCOLL_TASK_NICS") == ["rail0", "rail1"] * 2


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ("--gcoll-workers=two", "--gcoll-workers=two is not valid: use gpu, none, or a number"),
        ("--gcoll-workers=gpu", "--gcoll-workers=gpu finds no GPU in the tasks on n1"),
        ("--gcoll-workers=4000 -n2", "at most 4096 ranks on a node"),
        ("--gcoll-workers=2 --gcoll-mesh=a=3", "a=3"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(cluster, options, sentence):
    result = cluster.run(f"srun {options} -w n1 echo ran")
    assert sentence in sentences_of(result)[0] and not result.stdout


@pytest.mark.parametrize(
    ("wrapper", "indexes", "sentence", "times"),
    [
        ("env -u LOCAL_RANK", "0 1", "this process has no LOCAL_RANK", 2),
        ("", "0 1 2", "this process has LOCAL_RANK=2", 1),
        ("LOCAL_WORLD_SIZE=3", "0 1 2", "the launcher has started 3 workers", 3),
        ("LOCAL_WORLD_SIZE=1", "0", "the launcher has started 1 workers", 1),
        ("", "0 0", "is already the worker with LOCAL_RANK=0", 1),
        ("", "0", "is a worker that has not come within --gcoll-timeout", 1),
    ],
)
def test_the_wrong_workers_get_an_error(cluster, worker, wrapper, indexes, sentence, times):
    workers = launcher(f"{wrapper} {worker}", indexes)
    result = cluster.run(f"srun --gcoll-workers=2 --gcoll-timeout=3 -w n2 {workers}")
    lines = [line for line in result.stderr.splitlines() if sentence in line]
    assert len(lines) == times, result.stderr
    assert all("on n2" in line and "--gcoll-workers" in line for line in lines)


def test_a_worker_that_its_launcher_has_counted_may_be_late(cluster, worker):
    late = f'LOCAL_WORLD_SIZE=2 sh -c "sleep $((4 * i)); exec {worker}"'
    found = reports(cluster.run(f"srun --gcoll-workers=2 --gcoll-timeout=3 {launcher(late)}"))
    assert column(found, "RANK") == [*"01"]


def test_a_new_generation_meets_only_its_own(cluster, worker):
    """Of the first generation, only one worker of one node gets as far as gcoll."""
    directory = fresh_directory(cluster)
    (directory / "launch").write_text(f"""
        export TORCHELASTIC_MAX_RESTARTS=1 LOCAL_WORLD_SIZE=2
        if [ $SLURM_PROCID = 0 ]; then LOCAL_RANK=1 {worker} 0 none; sleep 0.5; touch over; fi
        until [ -e over ]; do sleep 0.05; done
        {launcher(f"{worker} 1")}
    """)
    found = reports(cluster.run(f"srun --gcoll-workers=2 -N2 -D {directory} sh launch"))
    assert column(found, "RANK") == [*"0123"]


def test_a_node_that_restarts_alone_ends_the_others_wait_in_the_store(cluster, worker):
    directory = fresh_directory(cluster)
    (directory / "launch").write_text(f"""
        export TORCHELASTIC_MAX_RESTARTS=1 LOCAL_WORLD_SIZE=1
        if [ $SLURM_PROCID = 0 ]; then
            until [ -e asked ]; do sleep 0.05; done
            {worker} 0 none
        else
            {worker} 0 never
        fi
        sleep 0.1
        {worker} 1
    """)
    result = cluster.run(f"srun --gcoll-workers=1 -N2 -D {directory} sh launch")
    assert column(reports(result), "RANK") == [*"01"]
    assert "a launcher has restarted its workers" in result.stderr


def test_the_status_names_the_worker_that_is_missing(cluster, worker):
    workers = launcher(f"LOCAL_WORLD_SIZE=2 {worker}", "$(seq 0 $((1 - SLURM_PROCID)))")
    with running(cluster, f"srun --gcoll-workers=2 -N2 -J short {workers}"):
        status = "gcoll status $(squeue -h -n short -o %i)"
        wait_until(lambda: "missing: rank 3 on n2" in cluster.run(status).stdout, "the status")


def test_a_step_inside_a_worker_has_no_workers(cluster, hello):
    inner = launcher(f"gcoll run -n 3 {hello}", "1")
    assert output_of(cluster.run(f"srun --gcoll-workers=2 {inner}")).count("one of 3") == 3


def test_the_plan_shows_each_worker(cluster):
    report = json.loads(output_of(cluster.run("gcoll plan -n 2 --workers 3 --json")))
    assert len(report["tasks"]) == 6
