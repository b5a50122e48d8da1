"""Real binding on two NUMA nodes, under Slurm's task/affinity and task/cgroup, on cgroup v2.

n1 has CPUs 0-3 and rail0 on NUMA node 0, and CPUs 4-7 and rail1 on node 1. A core has two threads.
"""

import json

import pytest
from steps import output_of

SHOW = """echo $SLURM_PROCID $(grep Cpus_allowed_list /proc/self/status | cut -f2) \
$(cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpuset.cpus.effective) \
$(grep -m1 heap /proc/self/numa_maps | grep -oE "(prefer|bind|default)[^ ]*|N[0-9]")"""


def launch(guests, options):
    """By rank: its CPUs, its cgroup's, its memory policy and where its heap lies; and the plan."""
    result = guests.run(f"srun --gcoll-report=json -w n1 -N1 {options} sh -c '{SHOW}'")
    tasks = [line.split()[1:] for line in sorted(output_of(result).splitlines())]
    return tasks, json.loads(result.stderr)["tasks"]


def test_each_task_gets_a_numa_node_with_its_memory_and_rail(guests):
    tasks, plan = launch(guests, "-n2 -c4 -m '*:fcyclic'")
    assert tasks == [["0-3", "0-7", "prefer:0", "N0"], ["4-7", "0-7", "prefer:1", "N1"]]
    assert [task["cpus"] for task in plan] == ["0-3", "4-7"]
    assert [[r for r in task["rails"] if r != "mgmt0"] for task in plan] == [["rail0"], ["rail1"]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param(
            "-n2 -c2 -m '*:block'",
            [["0-1", "0-3", "prefer:0", "N0"], ["2-3", "0-3", "prefer:0", "N0"]],
            id="a part of the node",
        ),
        pytest.param(
            "-n2 -c4 --cpu-bind=map_cpu:5,0 --mem-bind=map_mem:0,1",
            [["5", "0-7", "bind:0", "N0"], ["0", "0-7", "bind:1", "N1"]],
            id="the user's binding",
        ),
    ],
)
def test_the_cgroup_and_the_user_are_obeyed(guests, options, expected):
    assert launch(guests, options)[0] == expected
