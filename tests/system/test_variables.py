"""The variables that unmodified programs need are set, unless someone else has set them."""

import pytest
from showing import SHOW, Step, launch
from steps import fresh_directory, output_of, variables_of

OPT_INS = ["NCCL_IB_HCA", "UCX_NET_DEVICES", "FI_TCP_IFACE", "OMP_NUM_THREADS"]


def test_every_task_knows_its_place(cluster):
    step = launch(cluster, "-N2 -n5 -m cyclic")
    nodes = step.values("SLURM_NODEID")
    for standard, own, values in [
        ("RANK", "GCOLL_RANK", range(5)),
        ("WORLD_SIZE", "GCOLL_SIZE", [5] * 5),
        ("LOCAL_RANK", "GCOLL_LOCAL_RANK", [nodes[:i].count(n) for i, n in enumerate(nodes)]),
        ("LOCAL_WORLD_SIZE", "GCOLL_LOCAL_SIZE", [nodes.count(node) for node in nodes]),
    ]:
        assert step.values(standard) == step.values(own) == [str(value) for value in values]
    (port,) = set(step.values("MASTER_PORT"))
    (coordinator,) = set(step.values("JAX_COORDINATOR_ADDRESS"))
    assert coordinator.startswith("10.0.0.1:") and coordinator != f"10.0.0.1:{port}"
    assert step.values("GCOLL_TASK_NICS") == ["mgmt0"] * 5
    assert not {*OPT_INS, "PET_NNODES", "JAX_LOCAL_DEVICE_IDS"} & step.tasks[0].keys()


def test_one_node_needs_no_network(cluster):
    task = launch(cluster, "-N1 -n2").tasks[1]
    assert task["MASTER_ADDR"] == "127.0.0.1"
    assert not {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"} & task.keys()


def told(cluster, command, env):
    """What each task finds, by node. Every launcher is a program that only shows its variables."""
    folder = fresh_directory(cluster)
    for name in "torchrun", "accelerate", "deepspeed", "mpirun", "python", "hidden.sh":
        (folder / name).write_text(f"#!/bin/sh\n{SHOW}\n")
        (folder / name).chmod(0o755)
    result = cluster.run(f"PATH={folder}:$PATH srun --gcoll -N2 {command}", env=env)
    tasks = [variables_of(line.replace(" ", "\n")) for line in output_of(result).splitlines()]
    return Step(sorted(tasks, key=lambda task: task["SLURM_PROCID"]), {}, [])


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ("torchrun --nproc-per-node=4 train.py --nnodes=1", {}),
        ("python -m torch.distributed.run --nnodes 2 train.py", {}),
        ("sh -c 'cd .; torchrun --nnodes=$SLURM_NNODES train.py'", {}),
        ("sh -c 'torchrun --nnodes=$NODES $SCRIPT'", {"NODES": "2", "SCRIPT": "train"}),
        ("hidden.sh", {"PET_NNODES": "1:2"}),
    ],
)
def test_torchrun_is_told_of_the_nodes(cluster, command, env):
    step = told(cluster, command, env)
    assert step.values("PET_NODE_RANK") == step.values("RANK") == ["0", "1"]
    assert step.values("PET_NNODES") == ["1:2"] * 2
    assert step.values("PET_MASTER_PORT") == step.values("MASTER_PORT")


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ("torchrun --nnodes=1 train.py", {}),
        ("torchrun --nnodes=4 --node-rank=3 --master-addr=elsewhere train.py", {}),
        ("torchrun train.py", {"PET_STANDALONE": "1"}),
        ("torchrun train.py", {"PET_NNODES": "1"}),
        ("hidden.sh", {}),
        ("python train.py --strategy deepspeed", {}),
        ("sh -c 'accelerate launch --machine_rank $RANK train.py'", {}),
    ],
)
def test_no_other_torchrun_is_told_of_the_nodes(cluster, command, env):
    step = told(cluster, command, env)
    assert step.values("RANK") == ["0", "1"]
    assert {name for task in step.tasks for name in task if name.startswith("PET_")} == set(env)


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ("accelerate launch --num_machines 1 train.py", {}),
        ("deepspeed train.py", {}),
        ("sh -c 'cd .; mpirun ./app'", {}),
        ("python train.py", {"SUBMITIT_EXECUTOR": "slurm"}),
    ],
)
def test_a_launcher_that_sets_the_ranks_is_left_to_it(cluster, command, env):
    step = told(cluster, command, env)
    assert step.values("GCOLL_RANK") == ["0", "1"]
    family = ("RANK", "WORLD_", "LOCAL_", "MASTER_", "PET_", "JAX_")
    assert not [name for task in step.tasks for name in task if name.startswith(family)]


def test_the_users_values_are_kept(cluster):
    own = {"MASTER_ADDR": "n1", "MASTER_PORT": "1234", "NCCL_SOCKET_IFNAME": "^lo"}
    step = launch(cluster, "-N2", env=own)
    assert all(own.items() <= task.items() for task in step.tasks) and not step.warnings
    assert step.values("GLOO_SOCKET_IFNAME") == ["mgmt0"] * 2


@pytest.mark.parametrize("name", [".nccl.conf", ".rccl.conf", "chosen.conf"])
@pytest.mark.parametrize(("start", "exported"), [("", None), ("# ", "=mgmt0")])
def test_nccls_own_files_are_not_overridden(cluster, name, start, exported):
    path = cluster.work / name
    path.write_text(f"NCCL_DEBUG=WARN\n{start}NCCL_SOCKET_IFNAME=ib0\n")
    try:
        step = launch(cluster, "-N2", env={"NCCL_CONF_FILE": cluster.work / "chosen.conf"})
    finally:
        path.unlink()
    assert step.values("NCCL_SOCKET_IFNAME") == [exported] * 2


def test_an_outer_steps_values_are_not_the_users(cluster):
    outer = "salloc -Q -N2 -n4 srun --gcoll -N1 -n1 env MASTER_PORT=1234 {}"
    step = launch(cluster, "--overlap -N2 -n4 --gcoll-bind=none", around=outer)
    assert step.values("RANK") == ["0", "1", "2", "3"] and not step.warnings
    assert step.values("MASTER_ADDR") == ["10.0.0.1"] * 4
    assert step.values("WORLD_SIZE") == ["4"] * 4
    assert step.values("MASTER_PORT") == ["1234"] * 4


@pytest.mark.parametrize("layout", ["-N4 -n8", "-N2 -n2"])
def test_a_rank_set_in_the_script_is_warned_of_once(cluster, layout):
    step = launch(cluster, layout, env={"RANK": "0"}, report=False)
    assert set(step.values("RANK")) == {"0"}
    (warning,) = step.warnings
    assert "RANK=0" in warning and "remove `export RANK`" in warning


def test_one_nodes_warning_does_not_hide_anothers(cluster):
    step = launch(cluster, "-N3", env={"RANK": "0", "MASTER_ADDR": "localhost"}, report=False)
    assert [text.split()[0] for text in step.warnings] == ["MASTER_ADDR=localhost", "RANK=0"]


@pytest.mark.parametrize("report", [False, True])
def test_interfaces_that_no_node_has_are_replaced(cluster, report):
    env = {"GLOO_SOCKET_IFNAME": "bond7", "NCCL_SOCKET_IFNAME": "ib,enp"}
    step = launch(cluster, "-N2 -n4", env=env, report=report)
    assert step.values("GLOO_SOCKET_IFNAME") == ["mgmt0"] * 4
    assert step.values("NCCL_SOCKET_IFNAME") == ["=mgmt0"] * 4
    for warning, (name, value) in zip(step.warnings, env.items(), strict=True):
        assert warning.startswith(f"{name}={value} names no interface of any node")
    assert not env.keys() & launch(cluster, "-N1", env=env).tasks[0].keys()


def test_a_list_that_fails_only_in_part_is_kept_and_warned_of(cluster):
    env = {"GLOO_SOCKET_IFNAME": "mgmt0,bond7", "NCCL_SOCKET_IFNAME": "mgmt,bond7"}
    step = launch(cluster, "-N2", env=env)
    assert all(env.items() <= task.items() for task in step.tasks)
    (warning,) = step.warnings
    assert warning.startswith("GLOO_SOCKET_IFNAME=mgmt0,bond7") and "n1 lacks" in warning


def test_more_threads_than_cpus_are_warned_of_once(cluster):
    step = launch(cluster, "-N2 -n4", env={"OMP_NUM_THREADS": "4096,2"})
    (warning,) = step.warnings
    assert step.values("OMP_NUM_THREADS") == ["4096,2"] * 4
    assert warning.startswith("OMP_NUM_THREADS=4096 is kept, but rank 0 has only")
    assert not launch(cluster, "-N2 -n4", env={"OMP_NUM_THREADS": "1"}).warnings


def test_more_variables_are_opt_in(cluster):
    step = launch(cluster, "-N2", env={"GCOLL_EXPORT": ",".join(OPT_INS)})
    task = step.tasks[1]
    assert [task.get(name) for name in OPT_INS[:3]] == [None, "mgmt0", "mgmt0"]
    assert int(task["OMP_NUM_THREADS"]) >= 1 and task["RANK"] == "1"


def test_export_none_leaves_only_gcolls_own(cluster):
    step = launch(cluster, "-N2", env={"GCOLL_EXPORT": "none", "RANK": "0"})
    others = {name for name in step.tasks[1] if not name.startswith("GCOLL_")}
    assert (
        others == {"RANK", "SLURM_PROCID", "SLURM_NODEID", "CPUS", "POLICY"} and not step.warnings
    )


def test_an_unknown_opt_in_lists_the_choices(cluster):
    result = cluster.run("srun --gcoll true", env={"GCOLL_EXPORT": "NCCL_ALGO"})
    assert result.returncode != 0
    assert "'NCCL_ALGO'" in result.stderr and "NCCL_IB_HCA" in result.stderr
