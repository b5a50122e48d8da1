"""The backend "gcoll" of torch.distributed, found through the installed package's entry points."""

from pathlib import Path

import pytest
from python_package import PROGRAMS, emptied, manual_examples, pip, run_example, wheel
from steps import assert_right

pytestmark = pytest.mark.slow

EXAMPLES = manual_examples(with_torch=True)
TWO_BY_TWO = "srun --gcoll -K -N2 --ntasks-per-node=2 python -B -X faulthandler"


@pytest.fixture(scope="module")
def env(pytestconfig):
    python = pytestconfig.getoption("torch")
    if not python:
        pytest.skip("needs --torch=PYTHON, an interpreter that has PyTorch")
    target = emptied(pytestconfig, "beside-torch")
    pip(python, "install", f"--target={target}", wheel(pytestconfig))
    path = f"{Path(python).parent}:/usr/bin:/bin"
    return {"PATH": path, "PYTHONPATH": str(target), "OMP_NUM_THREADS": "1"}


def test_every_operation_works_with_no_address_port_or_store(cluster, env):
    command = f"GCOLL_EXPORT=none {TWO_BY_TWO} {PROGRAMS}/torch_operations.py"
    assert_right(cluster.run(command, env=env, timeout=120), 4)


@pytest.mark.parametrize("nodes", [1, 2])
def test_operations_take_effect_in_order(cluster, env, nodes):
    command = f"srun --gcoll -K -N{nodes} -n2 python -B -X faulthandler {PROGRAMS}/torch_order.py"
    assert_right(cluster.run(command, env=env, timeout=180), 2)


def test_no_disagreement_is_hidden(cluster, env):
    command = f"srun --gcoll -K -N2 -n3 python -B -X faulthandler {PROGRAMS}/torch_mismatch.py"
    assert_right(cluster.run(command, env=env, timeout=180), 3)


def test_ddp_and_fsdp_reach_the_same_weights_as_gloo(cluster, env):
    command = f"{TWO_BY_TWO} {PROGRAMS}/torch_training.py"
    assert_right(cluster.run(command, env=env, timeout=180), 4)


def test_registering_by_hand_works_with_and_without_autoload(cluster, env):
    program = """
import gcoll.pytorch
gcoll.pytorch.register()
import torch.distributed as dist
dist.init_process_group("gcoll", "gcoll://")
dist.barrier()
print(dist.get_backend(), "is right")
"""
    launch = "TORCH_DEVICE_BACKEND_AUTOLOAD=$SLURM_PROCID python -"
    assert_right(cluster.run(["srun", "--gcoll", "-n2", "sh", "-c", launch], env, 120, program), 2)


@pytest.mark.parametrize("command", EXAMPLES)
def test_the_manual_is_right(cluster, env, command):
    run_example(cluster, command, EXAMPLES[command], env)
