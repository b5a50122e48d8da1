"""A stock PyTorch script trains with no variables set by hand."""

import re
from pathlib import Path

import pytest

TRAIN = Path(__file__).resolve().parents[2] / "examples" / "train.py"
TORCHRUN = "srun --gcoll -N2 --ntasks-per-node=1 torchrun"

pytestmark = pytest.mark.slow


@pytest.fixture
def env(pytestconfig):
    python = pytestconfig.getoption("torch")
    if not python:
        pytest.skip("needs --torch=PYTHON, an interpreter that has PyTorch")
    return {"PATH": f"{Path(python).parent}:/usr/bin:/bin", "OMP_NUM_THREADS": "1"}


def trained(output):
    return sorted(re.findall(r"rank (\d+ of \d+) learnt \[1.0, 2.0, 3.0, 4.0\]", output))


def test_two_jobs_train_at_once_on_the_same_nodes(cluster, env):
    # Neither starts to train until both steps are running.
    meet = "touch up$SLURM_JOB_ID; until [ $(ls up* | wc -l) = 2 ]; do sleep 0.05; done"
    job = f"srun --gcoll -w n1,n2 -n2 sh -c '{meet}; python {TRAIN}'"
    result = cluster.run(f"{job} & {job}; wait; rm up*", env=env, timeout=120)
    assert trained(result.stdout) == ["0 of 2"] * 2 + ["1 of 2"] * 2, result.stderr


def test_training_needs_no_names_and_no_ipv4(make_cluster, env):
    with make_cluster(nodes=2) as cluster:
        cluster.add_rail(interfaces={"n2": "other"}, subnets=["fd00:1::/64"])
        for node in cluster.nodes:
            cluster.on_node(node, f"echo 127.0.1.1 {node} > /etc/hosts")
        command = f"srun --gcoll-rails=fd00::/16 -N2 python {TRAIN}"
        result = cluster.run(command, env=env, timeout=120)
    assert trained(result.stdout) == ["0 of 2", "1 of 2"], result.stderr


def test_torchrun_forms_one_world(cluster, env):
    result = cluster.run(f"{TORCHRUN} --nproc-per-node=2 {TRAIN}", env=env, timeout=120)
    assert trained(result.stdout) == [f"{rank} of 4" for rank in range(4)], result.stderr


def test_standalone_keeps_the_nodes_apart(cluster, env):
    result = cluster.run(f"{TORCHRUN} --standalone {TRAIN}", env=env, timeout=120)
    assert trained(result.stdout) == ["0 of 1"] * 2, result.stderr


def test_standalone_may_be_hidden_in_a_script(cluster, env):
    # torchrun would otherwise give a second node 30 s to join.
    torchrun = f"torchrun --standalone --rdzv-conf=last_call_timeout=1 {TRAIN}"
    (cluster.work / "wrapper.sh").write_text(f"{torchrun}\n")
    result = cluster.run("srun --gcoll -N2 sh wrapper.sh", env=env, timeout=120)
    assert trained(result.stdout) == ["0 of 1"] * 2, result.stderr
