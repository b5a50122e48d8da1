"""A stock PyTorch script trains with no variables set by hand."""

import re
import subprocess
from pathlib import Path

import pytest
from cluster import wait_until
from steps import output_of

TRAIN = Path(__file__).resolve().parents[2] / "examples" / "train.py"
TORCHRUN = "srun --gcoll -N2 --ntasks-per-node=1 torchrun"

pytestmark = pytest.mark.slow


def trained(output):
    return sorted(re.findall(r"rank (\d+ of \d+) learnt \[1.0, 2.0, 3.0, 4.0\]", output))


def test_two_jobs_train_at_once_on_the_same_nodes(cluster, torch_env):
    # Neither starts to train until both steps are running.
    meet = "touch up$SLURM_JOB_ID; until [ $(ls up* | wc -l) = 2 ]; do sleep 0.05; done"
    job = f"srun --gcoll -w n1,n2 -n2 sh -c '{meet}; python {TRAIN}'"
    result = cluster.run(f"{job} & {job}; wait; rm up*", env=torch_env, timeout=120)
    assert trained(result.stdout) == ["0 of 2"] * 2 + ["1 of 2"] * 2, result.stderr


def test_training_needs_no_names_and_no_ipv4(make_cluster, torch_env):
    with make_cluster(nodes=2) as cluster:
        cluster.add_rail(interfaces={"n2": "other"}, subnets=["fd00:1::/64"])
        for node in cluster.nodes:
            cluster.on_node(node, f"echo 127.0.1.1 {node} > /etc/hosts")
        command = f"srun --gcoll-rails=fd00::/16 -N2 python {TRAIN}"
        result = cluster.run(command, env=torch_env, timeout=120)
    assert trained(result.stdout) == ["0 of 2", "1 of 2"], result.stderr


def test_torchrun_forms_one_world(cluster, torch_env):
    result = cluster.run(f"{TORCHRUN} --nproc-per-node=2 {TRAIN}", env=torch_env, timeout=120)
    assert trained(result.stdout) == [f"{rank} of 4" for rank in range(4)], result.stderr


@pytest.mark.parametrize("option", ["--standalone", "--nnodes=1"])
def test_an_option_keeps_the_nodes_apart(cluster, torch_env, option):
    result = cluster.run(f"{TORCHRUN} {option} {TRAIN}", env=torch_env, timeout=120)
    assert trained(result.stdout) == ["0 of 1"] * 2, result.stderr


@pytest.mark.parametrize(
    ("variable", "ranks"), [("", ["0 of 1"] * 2), ("PET_NNODES=2", ["0 of 2", "1 of 2"])]
)
def test_torchrun_in_a_script_joins_the_nodes_only_if_asked(cluster, torch_env, variable, ranks):
    (cluster.work / "wrapper.sh").write_text(f"torchrun {TRAIN}\n")
    result = cluster.run(f"{variable} srun --gcoll -N2 sh wrapper.sh", env=torch_env, timeout=120)
    assert trained(result.stdout) == ranks, result.stderr


@pytest.fixture
def frameworks(torch_python, torch_env):
    find = "import importlib.util as u; exit(not all(map(u.find_spec, ['accelerate', 'submitit'])))"
    if subprocess.run([torch_python, "-c", find]).returncode:
        pytest.skip("needs accelerate and submitit beside PyTorch")
    return torch_env


def test_accelerate_on_one_machine_stays_there(cluster, frameworks):
    launcher = "accelerate launch --multi_gpu --num_machines 1 --num_processes 2"
    result = cluster.run(f"srun --gcoll -N2 {launcher} {TRAIN}", env=frameworks, timeout=180)
    assert trained(result.stdout) == ["0 of 2"] * 2 + ["1 of 2"] * 2, result.stderr


def test_submitit_exports_its_own_variables(cluster, frameworks):
    program = f"""
import runpy, submitit

def train():
    submitit.helpers.TorchDistributedEnvironment().export()
    runpy.run_path("{TRAIN}")

executor = submitit.SlurmExecutor("submitted")
executor.update_parameters(nodes=2, ntasks_per_node=1, srun_args=["--gcoll"])
job = executor.submit(train)
print(job.paths.folder, job.job_id)
"""
    folder, job = output_of(cluster.run("python -", frameworks, 120, program)).split()
    wait_until(lambda: not cluster.run(f"squeue -h -j {job}").stdout, "the job to end", 120)
    logs = "".join(path.read_text() for path in Path(folder).glob(f"{job}_*_log.*"))
    assert trained(logs) == ["0 of 2", "1 of 2"], logs
