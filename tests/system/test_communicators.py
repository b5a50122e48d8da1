"""Who is in the prebuilt communicators."""

import itertools

import pytest
from steps import fresh_directory, output_of


def groups_of(output):
    """Maps (rank, name) to the members."""
    rows = (line.split() for line in output.splitlines())
    return {(int(rank), name): [int(m) for m in members] for rank, name, *members in rows}


def test_mesh_groups_are_in_device_mesh_order(cluster, build):
    """A DeviceMesh is arange(n).reshape(sizes), and a group is a slice of it."""
    axes = ["dp", "pp", "tp"]
    places = list(itertools.product(range(2), range(3), range(2)))
    names = ["+".join(some) for n in (1, 2, 3) for some in itertools.combinations(axes, n)]
    names.append("tp+dp")

    def group(rank, name):
        fixed = [i for i, axis in enumerate(axes) if axis not in name]
        return [r for r, at in enumerate(places) if all(at[i] == places[rank][i] for i in fixed)]

    launch = ["srun", "--gcoll-mesh=dp=*,pp=3,tp=2", "-N3", "-n12", "-m", "cyclic"]
    found = groups_of(output_of(cluster.run([*launch, build("members"), *names])))
    assert found == {(rank, name): group(rank, name) for rank in range(12) for name in names}


@pytest.mark.parametrize("hosts", ["n1 n1 n1 n2 n3 n3", "n2 n1 n3 n1 n1 n2", "n3 n2 n2 n1"])
def test_node_and_cross_follow_an_uneven_layout(cluster, build, hosts):
    hostfile = fresh_directory(cluster) / "hosts"
    hostfile.write_text("\n".join(hosts.split()) + "\n")
    placed = hosts.split()
    command = f"srun --gcoll -n{len(placed)} -m arbitrary {build('members')} node cross"
    found = groups_of(output_of(cluster.run(command, env={"SLURM_HOSTFILE": str(hostfile)})))
    nodes = [[r for r, at in enumerate(placed) if at == host] for host in dict.fromkeys(placed)]
    for ranks in nodes:
        for local, rank in enumerate(ranks):
            assert found[rank, "node"] == ranks
            assert found[rank, "cross"] == [other[local] for other in nodes if local < len(other)]


@pytest.mark.parametrize(
    ("option", "name", "advice"),
    [
        ("--gcoll", "dp", "use world, node, cross, or name axes with --gcoll-mesh"),
        ("--gcoll-mesh=a=1,b=1", "a+a", "use world, node, cross, a, b, or axes joined by '+'"),
        ("--gcoll-mesh=a=1", "", "use world, node, cross, a"),
    ],
)
def test_an_unknown_name_lists_the_known_ones(cluster, build, option, name, advice):
    result = cluster.run(["srun", option, "-n1", build("members"), name])
    assert f"rank 0 on n1: there is no communicator '{name}'; {advice}\n" in result.stderr


@pytest.mark.parametrize("launcher", ["", "srun", "srun --gcoll=off"])
def test_a_program_without_gcoll_is_told_how_to_start(cluster, hello, launcher):
    result = cluster.run(f"{launcher} {hello}")
    assert result.returncode == 1
    assert "start it with `srun --gcoll PROGRAM` or `gcoll run -n N PROGRAM`" in result.stderr


def test_fetching_waits_for_nobody_and_sends_nothing(cluster, build):
    def bytes_sent():
        launch = f"srun --gcoll-mesh=a=2,b=* -N3 -n6 -D {fresh_directory(cluster)}"
        return int(output_of(cluster.run(f"{launch} {build('fetch_alone')} world node cross a b")))

    # Slurm's own traffic may fall into one attempt; gcoll's would fall into all.
    assert any(bytes_sent() == 0 for _ in range(4))
