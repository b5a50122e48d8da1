"""Steps with more pairs of ranks than their agents may have open files."""

import resource

import pytest
from steps import assert_right

FILES = 512


@pytest.fixture(scope="module")
def tight_cluster(make_cluster):
    with make_cluster(nodes=8, cpus=24) as cluster:
        daemons = [pid for node in cluster.nodes for pid in cluster.processes("slurmd", node)]
        assert len(daemons) == 8
        for pid in daemons:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (FILES, FILES))
        assert cluster.run("srun -N8 sh -c 'ulimit -Hn'").stdout.split() == [str(FILES)] * 8
        yield cluster


def test_an_alltoall_with_more_pairs_than_files(tight_cluster, build):
    command = f"srun --gcoll -N4 --ntasks-per-node=24 {build('every_collective')} alltoall 32768"
    assert_right(tight_cluster.run(command, timeout=200), 96)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["tcp", "ofi:tcp"])
def test_every_collective_on_8_nodes_of_16_ranks(tight_cluster, build, transport):
    options = f"--gcoll-transport={transport} -N8 --ntasks-per-node=16"
    command = f"srun {options} {build('every_collective')} all 8 2000 65536"
    assert_right(tight_cluster.run(command, timeout=400), 128)
