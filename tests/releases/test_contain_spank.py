"""With contain_spank, slurmstepd runs some hooks in children that have their own descriptors."""

import os
import signal
from pathlib import Path

import pytest
from steps import await_file, finish, fresh_directory, logged_outcome, output_of, running

WAIT = "touch ready; until [ -e go ]; do sleep 0.01; done"


@pytest.fixture(scope="module")
def contained(make_cluster):
    lines = ["SlurmdParameters=config_overrides,contain_spank"]
    with make_cluster(nodes=2, slurm_conf=lines, plugin_arguments="default=on") as cluster:
        yield cluster


def sockets_of(pid):
    targets = {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
    return {target for target in targets if target.startswith("socket:")}


@pytest.mark.parametrize("flag", ["", "--gcoll"])
def test_slurmstepd_keeps_no_socket_of_the_agents(contained, flag):
    """Or it would not see the agent's end, and wait for it at the end of every step."""
    directory = fresh_directory(contained)
    with running(contained, f"srun {flag} -D {directory} sh -c '{WAIT}'") as srun:
        await_file(directory / "ready")
        [agent] = contained.processes("gcoll-agent")
        held = [sockets_of(pid) for pid in contained.processes("slurmstepd")]
        own = sockets_of(agent)
        (directory / "go").touch()
        assert finish(srun).returncode == 0
    assert own and held and not own & set().union(*held)


def test_a_step_is_served_and_logged(contained, hello):
    with logged_outcome(contained) as lines:
        assert output_of(contained.run(f"srun -N2 -n4 {hello}")).count(" of 4,") == 4
    assert len(lines) == 1 and "launched in" in lines[0]


def test_a_dead_rank_is_named(contained, build):
    command = f"srun --gcoll -N2 -n4 -D {fresh_directory(contained)} {build('desertion')} 1 kill"
    assert contained.run(command).stdout.count("rank 1 on n1 was killed by signal 9") == 3


def test_a_program_is_refused_once_its_agent_has_died(contained, hello):
    directory = fresh_directory(contained)
    with running(contained, f"srun --gcoll -D {directory} sh -c '{WAIT}; {hello}'") as srun:
        await_file(directory / "ready")
        [agent] = contained.processes("gcoll-agent")
        os.kill(agent, signal.SIGKILL)
        (directory / "go").touch()
        result = finish(srun)
    assert result.returncode != 0 and "no agent listens" in result.stderr, result.stderr
