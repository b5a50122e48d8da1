"""On any network, a job that works without --gcoll works with it."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest
import site_networks
from cluster import sandbox
from showing import launch
from site_networks import NETWORKS
from steps import assert_right, output_of

STOCK_GLOO = Path(__file__).resolve().parent / "programs" / "stock_gloo.py"
BY_HAND = "MASTER_ADDR=n1 MASTER_PORT=29500 RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS"
LOSSY = "it loses packets of full size"
PROXY = {"http_proxy": "http://127.0.0.1:9"}


@pytest.fixture
def site(make_cluster):
    """site(network) is a running cluster that has it."""
    with contextlib.ExitStack() as clusters:

        def start(network):
            cluster = clusters.enter_context(make_cluster(**network.options))
            network(cluster)
            return cluster

        yield start


@pytest.fixture(scope="module")
def stock_gloo(torch_python):
    """The command of a task."""
    path = Path(sandbox.STATE) / "stock-gloo"
    command = [torch_python, STOCK_GLOO, "serve", path]
    with subprocess.Popen(command, env={"OMP_NUM_THREADS": "1"}, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            yield f"python3 -S {STOCK_GLOO} ask {path}"
        finally:
            server.kill()
            path.unlink(missing_ok=True)


def all_nodes(cluster):
    return f"-N{len(cluster.nodes)}"


def told(step):
    """What the last node's task is told."""
    names = ["MASTER_ADDR", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"]
    task = step.tasks[-1]
    assert set(step.values("MASTER_ADDR")) == {task["MASTER_ADDR"]}
    assert task["JAX_COORDINATOR_ADDRESS"].rsplit(":", 1)[0] == task["MASTER_ADDR"]
    return [task.get(name) for name in names]


def collectives_check(cluster, exercise, options=""):
    command = f"srun --gcoll {all_nodes(cluster)} {options} {exercise} 3 20 200000"
    assert_right(cluster.run(command, timeout=40), len(cluster.nodes))


def sockets_of(result, ranks):
    """How many each rank of a stock job had, once it has passed."""
    counts = re.findall(rf"of {ranks} is right with (\d+) sockets", result.stdout)
    assert len(counts) == ranks and result.returncode == 0, result.stdout + result.stderr
    return sorted(map(int, counts))


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_stock_job_and_gcolls_collectives_pass(site, stock_gloo, exercise, name):
    cluster = site(NETWORKS[name])
    nodes, ranks = all_nodes(cluster), len(cluster.nodes)
    alone = sockets_of(cluster.run(f"srun {nodes} sh -c '{BY_HAND} {stock_gloo}'"), ranks)
    helped = sockets_of(cluster.run(f"srun --gcoll {nodes} {stock_gloo}"), ranks)
    assert helped == alone
    collectives_check(cluster, exercise)


MANAGEMENT = ["10.0.0.1", "mgmt0", "=mgmt0"]
EIGHT = [f"rail{index}" for index in range(8)]


@pytest.mark.parametrize(
    ("name", "rails", "expected"),
    [
        ("eight_rails", EIGHT, ["10.1.0.1", "rail0", "=" + ",".join(EIGHT)]),
        ("gateways", ["rail0"], ["10.80.1.1", "rail0", "=rail0"]),
        ("routes_by_source_address", ["rail0", "rail1"], MANAGEMENT),
        ("routes_by_source_address_and_a_wide_one", ["rail0", "rail1"], MANAGEMENT),
        ("asymmetric_routes", ["mgmt0"], MANAGEMENT),
        ("second_address", ["rail0"], ["10.1.0.1", "mgmt0", "=mgmt0"]),
        ("one_subnet", EIGHT[:4], ["10.100.0.1", "rail0", "=rail0"]),
        ("ipv6_only_rails", EIGHT[:2], ["10.0.0.1", "rail0", "=rail0,rail1"]),
        ("addresses_on_lo", ["lo"], ["10.0.0.1", None, None]),
        ("host_addresses", ["mgmt0", "rail0"], ["10.0.0.1", "mgmt0", "=mgmt0,rail0"]),
        ("masks_that_differ", ["mgmt0"], MANAGEMENT),
        ("firewalls_on_the_rails", EIGHT[:2], MANAGEMENT),
        ("a_firewall_on_one_node", ["mgmt0"], MANAGEMENT),
    ],
)
def test_other_libraries_are_told_only_what_they_can_use(site, name, rails, expected):
    cluster = site(NETWORKS[name])
    step = launch(cluster, all_nodes(cluster))
    assert told(step) == expected
    assert step.rails()[-1] == rails
    costs_a_rail = name in ("asymmetric_routes", "a_firewall_on_one_node")
    assert [line.startswith("port rail0 on n") for line in step.warnings] == [True] * costs_a_rail


def test_a_fast_nic_that_other_libraries_cannot_reach_is_named_once(site):
    step = launch(site(site_networks.overlapping_masks), "-N2")
    (warning,) = step.warnings
    assert step.rails() == [["rail1"]] * 2 and "rail1" not in str(told(step))
    assert "rail1 on n1, because the slower rail0" in warning and "do not overlap" in warning


def test_a_firewall_on_the_management_network_leaves_them_the_open_rail(make_cluster):
    with make_cluster(rails=1, plugin_arguments=f"ports={site_networks.PORTS}") as cluster:
        assert told(launch(cluster, "-N2")) == ["10.0.0.1", "mgmt0", "=mgmt0,rail0"]
        site_networks.open_only_the_range(cluster, "n2", "mgmt0", "drop")
        # Most ports that the kernel chooses there are open too, but not all.
        cluster.on_node("n2", "echo 50000 51249 >/proc/sys/net/ipv4/ip_local_port_range")
        assert told(launch(cluster, "-N2 --mpi=none")) == ["10.1.0.1", "rail0", "=rail0"]
        assert told(launch(cluster, "-N2 --mpi=none --gcoll-rails=mgmt0")) == [
            "10.0.0.1",
            None,
            None,
        ]


@pytest.mark.parametrize("exchange", ["pmix", "none"])
def test_a_port_that_loses_large_packets_costs_its_node_the_rail(site, exercise, exchange):
    cluster = site(site_networks.a_switch_port_with_a_small_mtu)
    step = launch(cluster, f"-N4 --mpi={exchange}")
    both = ["rail0", "rail1"]
    assert step.rails() == [both, ["rail1"], both, both]
    assert step.unused("n2")["rail0"] == LOSSY
    (warning,) = step.warnings
    assert warning.startswith("rail0 on n2 loses packets of full size") and "MTU" in warning
    assert told(step) == ["10.2.0.1", "rail1", "=rail1"]

    # Where nothing else joins the nodes, small packets still do.
    only = f"--mpi={exchange} --gcoll-rails=rail0"
    step = launch(cluster, f"-N4 {only}")
    assert told(step) == ["10.0.0.1", None, None] and "sends small ones" in step.warnings[0]
    collectives_check(cluster, exercise, only)


@pytest.mark.parametrize("victim", ["n1", "n2"])
def test_large_packets_are_tried_in_both_directions(make_cluster, victim):
    with make_cluster(rails=1) as cluster:
        site_networks.filter_input(cluster, victim, "iifname rail0 meta length 9000 drop")
        step = launch(cluster, "-N2")
    assert step.rails() == [["mgmt0"]] * 2
    assert step.unused("n1") == step.unused("n2") == {"rail0": LOSSY}


def test_a_trunk_that_loses_large_packets_costs_all_nodes_the_rail(site):
    step = launch(site(site_networks.a_trunk_with_a_small_mtu), "-N4")
    assert step.rails() == [["rail1"]] * 4
    assert step.unused("n4")["rail0"] == LOSSY and len(step.warnings) == 1


@pytest.mark.parametrize(
    ("name", "tunnels"), [("vpn", ["tun0"]), ("overlays", ["a-vxlan", "a-bridge"])]
)
def test_a_tunnel_is_the_last_resort(site, exercise, name, tunnels):
    cluster = site(NETWORKS[name])
    step = launch(cluster, "-N2")
    assert step.rails() == [["mgmt0"]] * 2 and told(step) == MANAGEMENT
    assert all("it is a tunnel" in step.unused("n1")[tunnel] for tunnel in tunnels)
    only = f"--gcoll-rails={tunnels[0]}"
    assert told(launch(cluster, f"-N2 {only}"))[1] == tunnels[0]
    collectives_check(cluster, exercise, only)


@pytest.mark.parametrize(
    ("layout", "variables", "host"),
    [
        ("-N2", {**PROXY, "no_proxy": "localhost,n1,n2"}, "n1"),
        ("-N1", {**PROXY, "no_proxy": "localhost,n1,n2"}, "n1"),
        ("-N2", {"https_proxy": "http://127.0.0.1:9"}, "n1"),
        ("-N2", {**PROXY, "no_proxy": "10.0.0.0/8", "no_grpc_proxy": "n1"}, "n1"),
        ("-N2", {**PROXY, "no_proxy": "localhost, 10.0.0.0/8"}, "10.0.0.1"),
        ("-N1", {**PROXY, "no_proxy": "localhost,127.0.0.1"}, "127.0.0.1"),
        ("-N2", {**PROXY, "grpc_proxy": ""}, "10.0.0.1"),
    ],
)
def test_jax_is_given_a_host_that_it_dials_without_the_proxy(cluster, layout, variables, host):
    command = f"srun --gcoll {layout} -w n1 printenv JAX_COORDINATOR_ADDRESS"
    addresses = output_of(cluster.run(command, env=variables)).split()
    assert {address.split(":")[0] for address in addresses} == {host}
