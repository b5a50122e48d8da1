"""The backend "gcoll" of torch.distributed, found through the installed package's entry points."""

from collections import Counter

import pytest
from gpu_doubles import GPU_TESTS, doubles, workshop  # noqa: F401
from python_package import PROGRAMS, emptied, manual_examples, pip, run_example, wheel
from steps import assert_right, fresh_directory, output_of

pytestmark = pytest.mark.slow

EXAMPLES = manual_examples(with_torch=True)
TWO_BY_TWO = "srun --gcoll -K -N2 --ntasks-per-node=2 python -B -X faulthandler"


@pytest.fixture(scope="module")
def env(pytestconfig, torch_python, torch_env):
    target = emptied(pytestconfig, "beside-torch")
    pip(torch_python, "install", f"--target={target}", wheel(pytestconfig))
    return {**torch_env, "PYTHONPATH": str(target)}


def test_every_operation_works_with_no_address_or_port(cluster, env):
    command = f"GCOLL_EXPORT=none {TWO_BY_TWO} {PROGRAMS}/torch_operations.py"
    assert_right(cluster.run(command, env=env, timeout=120), 4)


@pytest.mark.parametrize("nodes", [1, 2])
def test_operations_take_effect_in_order(cluster, env, nodes):
    command = f"srun --gcoll -K -N{nodes} -n2 python -B -X faulthandler {PROGRAMS}/torch_order.py"
    assert_right(cluster.run(command, env=env, timeout=180), 2)


def test_no_disagreement_is_hidden(cluster, env):
    command = f"srun --gcoll -K -N2 -n3 python -B -X faulthandler {PROGRAMS}/torch_mismatch.py"
    assert_right(cluster.run(command, env=env, timeout=180), 3)


def test_programs_get_what_the_built_in_backends_give(cluster, env, prefix):
    program = f"{PROGRAMS}/torch_like_gloo.py {prefix}/bin/gcoll"
    command = f"srun --gcoll -K --wait=0 -N2 -n3 python -B -X faulthandler {program}"
    assert_right(cluster.run(command, env=env, timeout=180), 3)


def test_pytorchs_own_tests_pass_as_on_gloo(cluster, env):
    """With `gloo` for its argument, the program passes 90 tests of PyTorch 2.14."""
    command = f"srun --gcoll -K -N2 -n3 python -B -X faulthandler {PROGRAMS}/torch_suite.py gcoll"
    result = cluster.run(command, env=env, timeout=300)
    lines = Counter(output_of(result).splitlines())
    assert not [line for line in lines if line.startswith("failed")], result.stderr
    assert sum(line.startswith("passed") and ranks == 3 for line, ranks in lines.items()) >= 90


@pytest.mark.parametrize(("path", "collectives"), [("nccl", "nccl"), ("engine", "none")])
def test_cuda_tensors_follow_the_stream_rules_on_the_doubles(
    cluster,
    env,
    doubles,  # noqa: F811
    path,
    collectives,
):
    variables = {
        "LD_LIBRARY_PATH": f"{doubles}/cuda:{doubles}/{collectives}",
        "DOUBLE_NCCL_DIR": str(fresh_directory(cluster)),
        "DOUBLE_GPUS": "8",
    }
    programs = f"{GPU_TESTS}/torch_double.py {GPU_TESTS}/torch_check.py"
    launch = f"GCOLL_TASK_DEVICE=$((GCOLL_RANK + 1)) exec python -B {programs} {path}"
    command = ["srun", "--gcoll", "-K", "-N1", "-n2", "sh", "-c", launch]
    assert_right(cluster.run(command, env=env | variables, timeout=180), 2)


def test_ddp_and_fsdp_reach_the_same_weights_as_gloo(cluster, env):
    command = f"{TWO_BY_TWO} {PROGRAMS}/torch_training.py"
    assert_right(cluster.run(command, env=env, timeout=180), 4)


def test_a_callback_may_fall_due_after_python_has_ended(cluster, env):
    """A handler of libc's keeps rank 0 in its exit while the message comes."""
    program = """
import ctypes, time, torch, torch.distributed as dist
dist.init_process_group("gcoll", "gcoll://")
dist.barrier()
if dist.get_rank() == 0:
    work = dist.irecv(torch.ones(1), 1)
    libc = ctypes.CDLL(None)
    libc.__cxa_atexit(libc.sleep, 4, None)
else:
    time.sleep(3)
    dist.send(torch.ones(1), 0)
"""
    output_of(cluster.run("srun --gcoll -n2 python -", env, 120, program))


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
