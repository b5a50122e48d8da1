"""proctrack/cgroup and task/cgroup, with cgroup v2 on n1 and v1 on n2."""

import json

from cluster import wait_until
from steps import output_of

# The line that tracks a process: the only one under v2, and the freezer's under v1.
TRACKER = "^0::/.*step_|freezer:"
SHOW = f"""echo on $SLURMD_NODENAME $(stat -f -c %T /sys/fs/cgroup) \
$(grep Cpus_allowed_list /proc/self/status | cut -f2) \
$(grep -hE "{TRACKER}" /proc/self/cgroup /proc/$(pgrep -nx gcoll-agent)/cgroup)"""


def test_a_step_spans_both_versions_and_its_agents_are_tracked_with_it(guests, hello):
    options = "--mpi=pmix --gcoll-exchange=pmix --gcoll-report=json -N2 -c2"
    result = guests.run(f"srun {options} sh -c '{SHOW}; exec {hello}'")
    assert output_of(result).count(" of 2,") == 2
    lines = sorted(line.split()[2:] for line in result.stdout.splitlines() if line[:3] == "on ")
    kinds, cpus, tasks, agents = zip(*lines, strict=True)
    assert kinds == ("cgroup2fs", "tmpfs")
    plan, _ = json.JSONDecoder().raw_decode(result.stderr, result.stderr.index("{"))
    assert list(cpus) == [task["cpus"] for task in plan["tasks"]] == ["0-1", "0-1"]
    assert agents == tasks and all("/step_0" in path for path in tasks)

    def is_clean(node):
        return guests.on_node(node, "pgrep gcoll", check=False).returncode == 1

    wait_until(lambda: all(map(is_clean, guests.nodes)), "the agents to end", 60)
