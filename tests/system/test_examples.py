"""The examples check their own answers."""

from pathlib import Path

import pytest
from steps import output_of

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize(
    ("options", "tiles"),
    [
        ("-N2 -n4 --gcoll-mesh='y=2,x=*'", "2 x 2"),
        ("-N2 -n3 --gcoll-mesh='y=1,x=*'", "1 x 3"),
        ("-N2 -n6 --gcoll-mesh=y=3,x=2 -m cyclic", "3 x 2"),
        ("-N1 -n1 --gcoll-mesh=y=1,x=1", "1 x 1"),
    ],
)
def test_the_halo_exchange_matches_the_exact_solution(cluster, build, options, tiles):
    output = output_of(cluster.run(f"srun {options} {build(EXAMPLES / 'halo.c')}"))
    assert output.startswith(f"{tiles} tiles")
    assert float(output.split()[-1]) < 1e-12


@pytest.mark.parametrize(("nodes", "ranks"), [(1, 1), (1, 3), (2, 7)])
def test_the_transpose_is_right(cluster, build, nodes, ranks):
    result = cluster.run(f"srun --gcoll -N{nodes} -n{ranks} {build(EXAMPLES / 'transpose.c')}")
    assert output_of(result) == f"1000 x 701 over {ranks} ranks: 0 wrong\n"


def test_the_survivors_of_a_kill_finish_the_sum(make_cluster, build):
    """On a site whose defaults would end the step."""
    with make_cluster(slurm_conf=["KillOnBadExit=1", "WaitTime=1"]) as cluster:
        flags = "--no-kill --kill-on-bad-exit=0 --wait=0"
        result = cluster.run(f"srun --gcoll {flags} -N2 -n4 {build(EXAMPLES / 'survive.c')}")
        assert "rank 3 on n2 was killed by signal 9" in result.stdout, result.stderr
        assert result.stdout.endswith("3 ranks are left, and pi is about 3.141592\n")
        assert result.returncode == 128 + 9
