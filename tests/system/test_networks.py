"""Rails are the networks that really join the nodes, whatever their interfaces are called."""

import pytest
import site_networks
from showing import launch
from site_networks import ARP_SYSCTLS, NO_IPV6, drop_everything, everywhere
from steps import errors_without_pmix

TWO = "-N2 -n2"
NO_MANAGEMENT = "--gcoll-rails=^mgmt0"
RAILS = [f"rail{index}" for index in range(4)]


@pytest.fixture
def pair(make_cluster):
    """Two nodes whose networks the test may spoil."""
    with make_cluster(nodes=2) as running:
        yield running


@pytest.fixture
def traffic(exercise):
    """Runs checked collectives."""

    def run(cluster, options):
        result = cluster.run(f"srun --gcoll {options} {exercise} 3 40 200000", timeout=30)
        assert result.returncode == 0 and "is right" in result.stdout, result.stderr

    return run


@pytest.fixture
def flood(build):
    """Runs large allreduces, and gives (received, sent) for each (node, interface)."""

    def run(cluster, interfaces, options=""):
        ports = [(node, name) for node in ("n1", "n2") for name in interfaces]
        before = {port: cluster.counters(*port) for port in ports}
        result = cluster.run(f"srun --gcoll {TWO} {options} {build('flood')}", timeout=30)
        assert result.returncode == 0, result.stderr
        return {
            port: [now - then for now, then in zip(cluster.counters(*port), old, strict=True)]
            for port, old in before.items()
        }

    return run


def assert_all_carry(moved):
    """Each has at least a third of the mean, in both directions."""
    counts = [count for both in moved.values() for count in both]
    assert min(counts) > max(100_000, sum(counts) / len(counts) / 3), moved


def test_an_address_on_two_nodes_is_never_used(pair, traffic):
    site_networks.container_bridges(pair)
    step = launch(pair, TWO)
    assert step.rails() == [["mgmt0"]] * 2
    assert step.unused("n2")["docker0"] == "another node has the same address"
    assert step.values("MASTER_ADDR") == ["10.0.0.1"] * 2
    assert step.values("NCCL_SOCKET_IFNAME") == ["=mgmt0"] * 2
    traffic(pair, TWO)


def test_a_veth_that_leads_nowhere_is_left_out(pair, traffic):
    site_networks.veths_that_lead_nowhere(pair)
    step = launch(pair, TWO)
    assert step.rails() == [["mgmt0"]] * 2
    assert step.unused("n1") == {
        "aaa": "no other node answered on it",
        "end": "no other node has a port to pair with it",
    }
    assert step.values("MASTER_ADDR") == ["10.0.0.1"] * 2
    traffic(pair, TWO)


def test_addresses_never_come_from_names(pair, traffic):
    for node in pair.nodes:
        pair.on_node(node, f"printf '127.0.0.1 localhost\\n127.0.1.1 {node}\\n' > /etc/hosts")
    step = launch(pair, TWO)
    assert step.values("MASTER_ADDR") == ["10.0.0.1"] * 2
    assert step.values("GLOO_SOCKET_IFNAME") == ["mgmt0"] * 2
    traffic(pair, TWO)


@pytest.mark.parametrize("on_n2", [["enp6s0", "enp7s0"], ["enp5s0", "enp4s0"]])
@pytest.mark.parametrize("subnets", [2, 1])
def test_rails_pair_by_network_and_not_by_name(pair, traffic, on_n2, subnets):
    on_n1 = ["enp4s0", "enp5s0"]
    for index in range(2):
        prefix = 24 if subnets == 2 else 16
        pair.add_rail(
            interfaces={"n1": on_n1[index], "n2": on_n2[index]},
            addresses={f"n{node}": f"10.7.{index}.{node}/{prefix}" for node in (1, 2)},
        )
    step = launch(pair, f"{TWO} {NO_MANAGEMENT}")
    assert step.rails() == [on_n1, on_n2]
    assert step.values("GLOO_SOCKET_IFNAME") == [on_n1[0], on_n2[0]]
    traffic(pair, f"{TWO} {NO_MANAGEMENT}")


def test_one_physical_link_is_one_rail(pair, traffic):
    site_networks.macvlan_and_alias(pair)
    step = launch(pair, f"{TWO} {NO_MANAGEMENT}")
    assert step.values("NCCL_SOCKET_IFNAME") == ["=eth1"] * 2
    assert step.unused("n1")["eth10"] == "its physical link is already a rail"
    assert launch(pair, f"{TWO} --gcoll-rails=eth10").rails() == [["eth10"]] * 2
    traffic(pair, f"{TWO} --gcoll-rails=eth10")


@pytest.fixture
def one_subnet(make_cluster):
    with make_cluster(**site_networks.ONE_SUBNET) as running:
        yield running


def test_four_nics_in_one_subnet_all_send_and_receive(one_subnet, flood):
    step = launch(one_subnet, TWO)
    assert step.rails() == [RAILS] * 2 and not step.warnings
    assert [rail["link_local"] for rail in step.report["rails"]] == [True] * 4
    assert "under half the speed" in step.unused("n1")["mgmt0"]
    assert_all_carry(flood(one_subnet, RAILS))


@pytest.mark.parametrize("without_ipv6", [["n1", "n2"], ["n2"]])
@pytest.mark.parametrize("arp_ignore", [0, 3])
def test_one_subnet_without_ipv6_names_the_sysctls(one_subnet, traffic, without_ipv6, arp_ignore):
    for node in without_ipv6:
        one_subnet.on_node(node, NO_IPV6)
    if arp_ignore:
        everywhere(one_subnet, "sysctl net.ipv4.conf.all.{arp_ignore=3,arp_announce=2}")
    (warning,) = launch(one_subnet, TWO, report=False).warnings
    assert all(f"net.ipv4.conf.all.{setting}" in warning for setting in ARP_SYSCTLS)
    traffic(one_subnet, TWO)


def test_one_subnet_with_the_sysctls_needs_no_ipv6(one_subnet, flood):
    site_networks.one_subnet_with_the_sysctls(one_subnet)
    step = launch(one_subnet, TWO)
    assert step.rails() == [RAILS] * 2 and not step.warnings
    assert_all_carry(flood(one_subnet, RAILS))


def test_a_dead_nic_in_one_subnet_spares_the_others(one_subnet, flood):
    site_networks.one_subnet_with_a_dead_nic(one_subnet)
    assert launch(one_subnet, TWO).rails() == [RAILS[1:]] * 2
    assert_all_carry(flood(one_subnet, RAILS[1:]))


@pytest.mark.parametrize("how", ["by link-local addresses", "by routing rules", "and nothing else"])
def test_crossed_cables_both_carry(make_cluster, flood, how):
    options = NO_MANAGEMENT if how == "and nothing else" else ""
    with make_cluster(**site_networks.SLOW) as cluster:
        site_networks.crossed_cables(cluster)
        if how == "by routing rules":
            everywhere(cluster, f"{NO_IPV6} net.ipv4.conf.all.arp_filter=1")
            for port in range(2):
                everywhere(
                    cluster,
                    f"ip route add 169.254.0.0/16 dev port{port} table 10{port}",
                    f"ip rule add from 169.254.1{port}.$i table 10{port}",
                )
        step = launch(cluster, f"{TWO} {options}")
        assert step.rails() == [["port0", "port1"], ["port1", "port0"]] and not step.warnings
        moved = flood(cluster, ["port0", "port1"], options)
        assert min(min(both) for both in moved.values()) > 100_000, moved


def imitate_roce(cluster):
    """Lists an RDMA device for rail0 in each node's sysfs. That is all that a launch looks at."""
    port = "/sys/class/infiniband/roce0/ports/1"
    everywhere(
        cluster,
        "mkdir /tmp/net; mount --bind /sys/class/net /tmp/net; mount -t tmpfs tmpfs /sys/class",
        "mkdir /sys/class/net; mount --move /tmp/net /sys/class/net",
        f"mkdir -p {port}/gid_attrs/ndevs {port}/../../device",
        f"echo Ethernet > {port}/link_layer; echo rail0 > {port}/gid_attrs/ndevs/0",
    )


def test_roce_is_kept_behind_a_firewall_but_not_on_a_dead_port(pair):
    pair.add_rail()
    imitate_roce(pair)
    for node in pair.nodes:
        site_networks.filter_input(pair, node, "iifname rail0 meta l4proto tcp drop")
    step = launch(pair, TWO)
    assert step.values("GCOLL_TASK_RDMA") == ["roce0:1"] * 2
    assert step.values("GCOLL_TASK_NICS") == ["mgmt0"] * 2
    drop_everything(pair, "n2", "rail0")
    everywhere(pair, "ip neighbour flush dev rail0")
    step = launch(pair, TWO)
    assert step.report["transport"] == "tcp" and step.values("GCOLL_TASK_RDMA") == [""] * 2


def test_a_slow_management_link_is_left_out(make_cluster, flood):
    with make_cluster(rails=4, rate="1gbit", management_rate="100mbit") as cluster:
        step = launch(cluster, TWO)
        assert step.rails() == [RAILS] * 2
        assert step.values("MASTER_ADDR") == ["10.1.0.1"] * 2
        moved = flood(cluster, [*RAILS, "mgmt0"])
        assert max(moved.pop(("n1", "mgmt0")) + moved.pop(("n2", "mgmt0"))) < 100_000
        assert_all_carry(moved)


def test_a_node_without_the_fast_rail_is_reached_by_the_slow_one(make_cluster, traffic):
    with make_cluster(nodes=3, management_rate="1gbit") as cluster:
        cluster.add_rail(nodes=["n1", "n2"])
        step = launch(cluster, "-N3 -n3")
        assert step.rails() == [["rail0"], ["rail0"], ["mgmt0"]]
        assert step.values("GLOO_SOCKET_IFNAME") == ["mgmt0"] * 3
        traffic(cluster, "-N3 -n3")


def test_a_rail_that_one_node_lacks_is_named(pair, traffic):
    site_networks.a_rail_on_one_node(pair)
    step = launch(pair, f"{TWO} {NO_MANAGEMENT}")
    assert step.rails() == [["rail0", "rail2", "rail3"]] * 2
    assert step.unused("n1")["rail1"] == "no other node has a port to pair with it"
    traffic(pair, TWO)


@pytest.mark.parametrize("dead", ["n1", "n3"])
def test_a_dead_port_costs_only_its_own_node_the_rail(cluster, traffic, dead):
    with cluster.add_rail(subnets=["9.0.0.0/24"]):
        drop_everything(cluster, dead, "rail0")
        step = launch(cluster, "-N4 -n4")
        assert step.rails() == [
            ["mgmt0"] if node == dead else ["rail0", "mgmt0"] for node in cluster.nodes
        ]
        assert step.unused(dead) == {"rail0": "no other node answered on it"}
        assert step.values("MASTER_ADDR") == ["10.0.0.1"] * 4
        traffic(cluster, "-N4 -n4")


@pytest.mark.parametrize("halves", [("12", "34"), ("13", "24")])
def test_a_subnet_on_two_unjoined_switches_is_no_rail(cluster, traffic, halves):
    first, second = ([f"n{number}" for number in half] for half in halves)
    with (
        cluster.add_rail("split", nodes=first, subnets=["9.0.0.0/24"]),
        cluster.add_rail("split", nodes=second, subnets=["9.0.0.0/24"]),
    ):
        step = launch(cluster, "-N4 -n4 --gcoll-timeout=5")
        assert step.rails() == [["mgmt0"]] * 4
        assert "cannot reach each other" in step.unused("n1")["split"]
        assert step.values("MASTER_ADDR") == ["10.0.0.1"] * 4
        traffic(cluster, "-N4 -n4")


def test_no_common_network_names_both_nodes(pair):
    pair.add_rail(addresses={"n1": "10.5.0.1/24", "n2": "10.6.0.2/24"})
    result = pair.run(f"srun {NO_MANAGEMENT} {TWO} echo ran", timeout=20)
    assert result.returncode != 0 and not result.stdout
    assert result.stderr.count("no network in common") == 1
    assert all(part in result.stderr for part in ("n1 (", "n2 (", "10.5.0.0/24", "10.6.0.0/24"))


@pytest.mark.parametrize("count", [1, 2])
def test_only_dead_networks_fail_at_the_deadline(pair, count):
    for name in RAILS[:count]:
        pair.add_rail()
        drop_everything(pair, "n2", name)
    result = pair.run(f"srun {NO_MANAGEMENT} --gcoll-timeout=1 {TWO} echo ran", timeout=20)
    assert result.returncode != 0 and not result.stdout
    assert all(part in result.stderr for part in ("n1 (", "n2 (", "10.1.0.0/24")), result.stderr


def test_rails_may_have_only_ipv6(pair, flood):
    site_networks.ipv6_only_rails(pair)
    step = launch(pair, f"{TWO} {NO_MANAGEMENT}")
    assert [rail["network"] for rail in step.report["rails"]] == ["fd00:1::/64", "fd00:2::/64"]
    assert step.values("MASTER_ADDR") == ["fd00:1::1"] * 2
    assert step.tasks[1]["JAX_COORDINATOR_ADDRESS"].startswith("[fd00:1::1]:")
    moved = flood(pair, RAILS[:2], NO_MANAGEMENT)
    assert min(min(both) for both in moved.values()) > 100_000


@pytest.mark.parametrize("second_rate", ["2gbit", "1gbit"])
def test_subnets_are_joined_through_a_gateway(pair, traffic, second_rate):
    pair.on_node("login", "sysctl net.ipv4.ip_forward=1")
    for number, rate in ((1, "2gbit"), (2, second_rate)):
        node, subnet = f"n{number}", f"10.50.{number}"
        pair.add_rail(
            f"rack{number}", nodes=[node, "login"], subnets=[f"{subnet}.0/24"], rate={node: rate}
        )
        pair.on_node(node, f"ip route add 10.50.0.0/16 via {subnet}.254")
    step = launch(pair, f"{TWO} {NO_MANAGEMENT}")
    assert step.rails() == [["rack1"], ["rack2"]]
    assert step.report["rails"][0]["network"] == "routed"
    traffic(pair, f"{TWO} {NO_MANAGEMENT}")


def test_the_user_narrows_the_rails(pair):
    for name in ("eth1", "eth10", "eth2"):
        pair.add_rail(name)
    for choice, expected in {
        "eth1": ["eth1"],
        "eth2,10.2.0.0/24": ["eth10", "eth2"],
        "^mgmt0,eth1": ["eth10", "eth2"],
        "10.0.0.0/8,^10.0.0.0/15": ["eth10", "eth2"],
    }.items():
        step = launch(pair, f"{TWO} --gcoll-rails={choice}")
        assert step.rails() == [expected] * 2, choice
        assert step.unused("n2")["mgmt0"] == "--gcoll-rails leaves it out"


def test_a_rail_that_matches_nothing_lists_what_exists(cluster):
    result = cluster.run(f"srun --gcoll-rails=mgmt0,ib7 {TWO} echo ran")
    assert result.returncode != 0 and not result.stdout
    assert result.stderr.count("'ib7' in --gcoll-rails matches nothing") == 1
    assert "(mgmt0 10.0.0.0/24)" in result.stderr
    (warning,) = launch(cluster, f"{TWO} --gcoll-rails=^ib7", report=False).warnings
    assert "'ib7'" in warning


def test_the_table_folds_like_nodes(cluster):
    lines = errors_without_pmix(cluster.run("srun --gcoll-report -N4 -n4 true"))
    assert lines[0].split() == ["RANK", "NODE", "CPUS", "NUMA", "GPU", "RAILS"]
    assert lines[1].split()[:2] == ["0-3", "n[1-4]"]
    assert lines[2] == "rail mgmt0: ethernet, 10.0.0.0/24, 10 Gbit/s, 4 nodes"
    assert lines[3].startswith("launch: tasks and placement") and len(lines) == 4
