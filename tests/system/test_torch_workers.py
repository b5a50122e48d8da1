"""PyTorch's launchers under --gcoll-workers, and the store of gcoll://."""

import json

import pytest
from python_package import PROGRAMS
from steps import assert_right, fresh_directory, output_of
from test_binding import bound  # noqa: F401
from test_torch_backend import env  # noqa: F401

pytestmark = pytest.mark.slow

WORKER = PROGRAMS / "torch_worker.py"


@pytest.fixture
def train(bound, env):  # noqa: F811
    def run(command, directory=None):
        srun = "srun --gcoll-workers=2 -N2 --ntasks-per-node=1 -c2"
        result = bound.run(f"{srun} -D {directory or fresh_directory(bound)} {command}", env, 240)
        lines = [line for line in output_of(result).splitlines() if line.startswith("{")]
        reports = sorted(map(json.loads, lines), key=lambda report: report["step"])
        assert [report["step"] for report in reports] == [0, 1, 2, 3], result.stderr
        assert [report["cpus"] for report in reports] == [[[0]], [[1]]] * 2
        assert all(report["weights"] == reports[0]["weights"] for report in reports)
        return [report["rank"] for report in reports]

    return run


def test_torchruns_workers_train_again_after_one_is_killed(bound, train):  # noqa: F811
    directory = fresh_directory(bound)
    torchrun = "torchrun --nproc-per-node=2 --max-restarts=1"
    assert train(f"{torchrun} {WORKER} gcoll gcoll:// kill", directory) == [0, 1, 2, 3]
    assert (directory / "killed").exists()


def test_torchrun_may_number_the_nodes_in_another_order(train):
    reverse = "--node-rank=$((1 - SLURM_NODEID)) --master-addr=n2"
    assert train(f"sh -c 'torchrun {reverse} {WORKER} gcoll env://'") == [2, 3, 0, 1]


def test_spawned_workers_that_use_only_gloo_are_bound(train):
    """Also where a container's hook has given their parent a LOCAL_RANK."""
    assert train(f"env LOCAL_RANK=0 python {WORKER} gloo env:// spawn") == [0, 1, 2, 3]


def test_the_store_keeps_c10ds_contract_with_no_address_or_port(cluster, env):  # noqa: F811
    command = "GCOLL_EXPORT=none GLOO_SOCKET_IFNAME=mgmt0 srun --gcoll -K -N3 python -B"
    assert_right(cluster.run(f"{command} {PROGRAMS}/torch_store.py", env, 180), 3)


def test_gloo_is_told_of_a_missing_worker(cluster, env):  # noqa: F811
    program = "import torch.distributed as d; d.init_process_group('gloo', 'gcoll://')"
    command = ["srun", "--gcoll-workers=2", "--gcoll-timeout=3", "-w", "n2", "env", "LOCAL_RANK=0"]
    result = cluster.run([*command, "python", "-c", program], env, 120)
    assert "rank 1 on n2 is a worker that has not come" in result.stderr, result.stderr
