"""gcoll's launch needs no port but Slurm's own, and those of ports= if the site names any."""

import contextlib
import json
import re

import pytest
from steps import assert_right, logged_outcome, output_of

SRUN_PORTS, OWN_PORTS = "20000-20100", "50000-50099"
ACTIONS = ["drop", "reject with icmpx admin-prohibited"]
LAUNCHES = [
    "srun --gcoll",
    "srun --gcoll --mpi=none",
    "srun",
    pytest.param("srun --gcoll --mpi=pmix", marks=pytest.mark.pmix),
    pytest.param("srun --gcoll-exchange=pmix --export=NONE", marks=pytest.mark.pmix),
]


@contextlib.contextmanager
def firewall(cluster, hosts, ports, action):
    """Closes all other ports of the management network. A node that so much as tried one of the
    login host's would have waited for it. Between nodes, gcoll looks whether one is open."""
    rule = f"iifname mgmt0 tcp dport != {{ 6817-6818, {ports} }} tcp flags & (syn | ack) == syn"
    chain = f"chain in {{ type filter hook input priority 0; {rule} counter name tries {action}; }}"
    for host in hosts:
        cluster.on_node(host, ["nft", f"table inet wall {{ counter tries {{}}; {chain}; }}"])
    try:
        yield
        if "login" in hosts:
            listing = cluster.on_node("login", "nft --json list counter inet wall tries").stdout
            assert json.loads(listing)["nftables"][-1]["counter"]["packets"] == 0
    finally:
        cluster.cancel_jobs()
        for host in hosts:
            cluster.on_node(host, "nft delete table inet wall")


def configure(cluster, arguments=""):
    cluster.set_plugstack(cluster.plugstack_line(arguments=f"default=on timeout=10 {arguments}"))


def assert_launches(cluster, launch, exercise):
    result = cluster.run(f"{launch} -N3 -n5 {exercise} 1 5 70000", timeout=30)
    assert_right(result, 5)
    assert "gcoll" not in result.stderr


@pytest.fixture(scope="module")
def ranged(make_cluster):
    with make_cluster(nodes=3, slurm_conf=[f"SrunPortRange={SRUN_PORTS}"]) as cluster:
        yield cluster


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("launch", LAUNCHES)
def test_between_nodes_only_the_sites_ports_are_used(cluster, exercise, launch, action):
    configure(cluster, f"ports={OWN_PORTS}")
    with firewall(cluster, cluster.nodes, OWN_PORTS, action):
        assert_launches(cluster, launch.replace("srun", "srun -w n[1-3]"), exercise)


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("launch", LAUNCHES)
def test_srun_port_range_is_enough(ranged, exercise, launch, action):
    configure(ranged)
    with firewall(ranged, ["login", *ranged.nodes], SRUN_PORTS, action):
        assert_launches(ranged, launch, exercise)


@pytest.mark.parametrize("launch", ["srun --gcoll", "srun"])
def test_each_range_serves_its_own_machines(ranged, exercise, launch):
    configure(ranged, f"ports={OWN_PORTS}")
    with (
        firewall(ranged, ["login"], SRUN_PORTS, "drop"),
        firewall(ranged, ranged.nodes, OWN_PORTS, "drop"),
    ):
        assert_launches(ranged, launch, exercise)


@pytest.mark.pmix
@pytest.mark.parametrize(
    ("environment", "exchange"), [({}, "direct"), ({"SLURM_PMIX_DIRECT_CONN": "true"}, "pmix")]
)
def test_where_a_range_is_named_pmix_is_used_only_on_the_users_word(ranged, environment, exchange):
    configure(ranged, "exchange=pmix")
    with logged_outcome(ranged) as lines:
        output_of(ranged.run("srun --gcoll -N3 true", env=environment))
    assert [line.split(";")[0].split()[-1] for line in lines] == [exchange]


@pytest.mark.parametrize("spare", [0, 4])
def test_the_last_ports_of_srun_port_range_are_left_to_srun(ranged, hello, spare):
    configure(ranged)
    low, high = map(int, SRUN_PORTS.split("-"))
    fill = (
        "import socket, subprocess, sys;"
        f"held = [socket.create_server(('', port)) for port in range({low}, {high + 1 - spare})];"
        "sys.exit(subprocess.call(sys.argv[1:]))"
    )
    look = "ss -Hltnp | sed s/^/$SLURMD_NODENAME/"
    # The task of a plain step holds the node's ports, while the login host starts another step.
    script = (
        'srun --gcoll=off -N1 -n1 -w n2 python3 -c "$0" sh -c '
        "'touch full; until [ -e done ]; do sleep 0.01; done' & "
        "until [ -e full ]; do sleep 0.01; done; "
        f"srun --overlap --gcoll --mpi=none sh -c '{look}; {hello}'"
        "; touch done; wait; rm full done"
    )
    output = output_of(ranged.run(["salloc", "-N3", "sh", "-c", script, fill]))
    [port] = re.findall(r"^n2.*:(\d+) .*gcoll-agent", output, re.MULTILINE)
    assert output.count(" of 3,") == 3 and not low <= int(port) <= high
