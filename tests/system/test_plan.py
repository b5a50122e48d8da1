"""`gcoll plan` shows a node's placement without running a job."""

import json
import os
from pathlib import Path

import pytest

TOPOLOGIES = os.environ.get("GCOLL_TEST_TOPOLOGIES")
needs_topologies = pytest.mark.skipif(
    not TOPOLOGIES, reason="needs GCOLL_TEST_TOPOLOGIES, a directory of hwloc XML files"
)


def plan(cluster, *options):
    result = cluster.run(["gcoll", "plan", "--json", *options])
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def cpu_set(text):
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    return {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}


def test_this_machine_has_a_plan(cluster):
    (task,) = plan(cluster, "--tasks=1")["tasks"]
    assert cpu_set(task["cpus"]) == os.sched_getaffinity(0)
    assert task["rails"] == ["mgmt0"] and task["nics"] == [] and task["numa"]


def test_the_cpu_list_confines_the_tasks(cluster):
    cpu = str(max(os.sched_getaffinity(0)))
    assert [task["cpus"] for task in plan(cluster, "-n2", "--cpus", cpu)["tasks"]] == [cpu] * 2


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ("--cpus=1-x", ["'1-x'", "has CPUs 0"]),
        ("--cpus=3-1", ["'3-1'", "has CPUs 0"]),
        ("--cpus=", ["''", "CPUs 0"]),
        ("--cpus=8000", ["8000", "only CPUs 0"]),
        ("--tasks=0", ["--tasks", "4096"]),
        ("--topology=absent.xml", ["absent.xml", "No such file"]),
        ("--topology=cut.xml", ["cut.xml", "lstopo"]),
        ("--topology=/dev/null", ["/dev/null", "lstopo"]),
        ("--topology=.", ["lstopo"]),
        ("--rails=ib7", ["'ib7'", "(mgmt0 10.0.0.0/24)"]),
        ("--rails=10.0.0.0/33", ["'10.0.0.0/33'", "10.1.0.0/16"]),
        ("machine.xml", ["--topology"]),
    ],
)
def test_bad_input_is_named(cluster, options, parts):
    (cluster.work / "cut.xml").write_text('<?xml version="1.0"?>\n<topology version="2.0"><obj')
    result = cluster.run(["gcoll", "plan", options])
    assert result.returncode in (1, 2) and not result.stdout
    assert all(part in result.stderr for part in parts), result.stderr


@needs_topologies
@pytest.mark.parametrize("path", sorted(Path(TOPOLOGIES).glob("*.xml")) if TOPOLOGIES else [])
def test_a_saved_machine_is_shared_out_whole(cluster, path):
    (whole,) = plan(cluster, "--topology", path, "--tasks=1")["tasks"]
    tasks = plan(cluster, "--topology", path, "--tasks=2")["tasks"]
    first, second = (cpu_set(task["cpus"]) for task in tasks)
    assert not first & second and first | second == cpu_set(whole["cpus"])
    for devices in ("gpus", "nics"):
        assert {*tasks[0][devices], *tasks[1][devices]} == set(whole[devices])
    assert cluster.run(["gcoll", "plan", "--topology", path]).stdout.startswith("RANK")


@needs_topologies
def test_each_gpu_of_tioga_gets_the_nic_of_its_numa_node(cluster):
    tasks = plan(cluster, "--topology", f"{TOPOLOGIES}/tioga.xml", "--tasks", 8)["tasks"]
    first = {"cpus": "48-55,112-119", "numa": [3], "gpus": ["0000:c1:00.0"]}
    assert first.items() <= tasks[0].items()
    nics = {3: "0000:c5:00.0", 1: "0000:cd:00.0", 0: "0000:d5:00.0", 2: "0000:dd:00.0"}
    assert [task["nics"] for task in tasks] == [[nics[task["numa"][0]]] for task in tasks]
