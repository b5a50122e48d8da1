"""Under --wait-for-children a task ends once its cgroup is empty, and the agent is in the first
task's. That needs cgroup v2, and so virtual machines."""

import pytest
from steps import assert_right, output_of
from system.conftest import visible_paths
from vm.guests import Guests

pytestmark = pytest.mark.wait_for_children

SRUN = "srun --wait-for-children -N2 -n4"
FLAGS = ["--gcoll=off", "--gcoll", ""]


@pytest.fixture(scope="module")
def guests(pytestconfig, prefix):
    kernel = pytestconfig.getoption("kernel")
    with Guests(prefix, kernel, visible_paths(pytestconfig), cgroups=(2, 2)) as running:
        for node in running.nodes:
            running.on_node(
                node, "sed -i 's/$/ default=on default-timeout=60/' /etc/slurm/plugstack.conf"
            )
        yield running


@pytest.fixture(autouse=True)
def nothing_is_left(guests):
    yield
    agents = [guests.on_node(node, "pgrep gcoll-agent", check=False) for node in guests.nodes]
    guests.on_node("n1", "scancel --partition=main")
    assert [found.stdout for found in agents] == ["", ""]


@pytest.mark.parametrize("flag", FLAGS)
def test_a_step_ends_with_its_last_child(guests, flag):
    result = guests.run(f"{SRUN} {flag} sh -c '(sleep 2; echo child) & echo task'")
    assert sorted(output_of(result).split()) == ["child"] * 4 + ["task"] * 4
    assert "gcoll" not in result.stderr


@pytest.mark.parametrize("flag", FLAGS)
def test_the_first_tasks_status_is_kept(guests, flag):
    assert guests.run(f"{SRUN} {flag} sh -c 'exit $((SLURM_PROCID ? 0 : 7))'").returncode == 7


@pytest.mark.parametrize("flag", FLAGS)
def test_the_first_tasks_death_kills_the_step(guests, flag):
    task = "[ $SLURM_PROCID = 0 ] && kill -9 $$; sleep 600"
    assert guests.run(f"{SRUN} -K {flag} sh -c '{task}'").returncode not in (0, 124)


def test_a_child_that_outlives_its_task_is_a_rank(guests, build):
    assert_right(guests.run(f"{SRUN} --gcoll sh -c '(sleep 2; {build('token')} 1) &'"), 4)


def test_the_agent_outlives_the_first_task_for_the_other_ranks(guests, hello):
    task = f"{hello}; [ $RANK = 0 ] || {{ sleep 3; {hello}; }}"
    result = guests.run(f"srun --wait-for-children --gcoll -N1 -n2 sh -c '{task}'")
    assert result.stdout.count(" of 2,") == 2 and "failed: rank 0 on n" in result.stderr


def test_a_step_ends_where_a_filter_has_set_the_option(guests):
    guests.on_node("n1", "sed -i '1i CliFilterPlugins=user_defaults' /etc/slurm/slurm.conf")
    defaults = "mkdir -p /tmp/.slurm; echo srun:*:wait-for-children=set >/tmp/.slurm/defaults"
    guests.on_node("n1", defaults)
    result = guests.run("srun -N1 sh -c '(sleep 2; echo child) &'")
    guests.on_node("n1", "rm /tmp/.slurm/defaults")
    assert output_of(result) == "child\n"


def test_a_task_that_moves_to_another_cgroup_keeps_its_agent(guests, hello):
    """As root, who may move. It sleeps through two of the agent's looks at its cgroup."""
    move = "mkdir /sys/fs/cgroup/moved; echo $$ >/sys/fs/cgroup/moved/cgroup.procs"
    result = guests.on_node("n1", f"srun --gcoll -N1 sh -ec '{move}; sleep 23; {hello}'")
    assert " of 1," in result.stdout
