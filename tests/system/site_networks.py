"""Networks that sites have. Each function builds one in a fresh cluster of the size that it states.

The hosts' names resolve to their addresses on mgmt0, which is where a library goes by itself.
"""

from pathlib import Path

NETWORKS = {}
NO_IPV6 = "sysctl net.ipv6.conf.all.disable_ipv6=1"
ARP_SYSCTLS = ["arp_ignore=1", "arp_announce=2", "rp_filter=2"]
STRICT_RP_FILTER = "sysctl net.ipv4.conf.all.rp_filter=1"
VPN = f"python3 -S {Path(__file__).resolve().parent}/programs/vpn.py"
PORTS = "50000-50999"
SLOW = {"management_rate": "1gbit"}
ONE_SUBNET = {"rails": 4, "one_subnet": True, "rate": "1gbit", "management_rate": "100mbit"}


def network(**options):
    """`options` are the cluster's."""

    def register(build):
        build.options = options
        NETWORKS[build.__name__] = build
        return build

    return register


def everywhere(cluster, *commands):
    """$i is the node's number."""
    for number, node in enumerate(cluster.nodes, 1):
        cluster.on_node(node, "\n".join([f"set -e; i={number}", *commands]))


def drop_everything(cluster, node, interface):
    cluster.on_node(node, f"tc qdisc replace dev {interface} root pfifo limit 0")


def connect_to_router(cluster, name, subnet):
    """Gives each node a /31 of its own to the login host, which has the even address."""
    cluster.on_node("login", "sysctl net.ipv4.ip_forward=1")
    for i, node in enumerate(cluster.nodes, 1):
        cluster.add_rail(
            f"{name}-{node}",
            nodes=[node, "login"],
            interfaces={node: name},
            addresses={node: f"{subnet}.{i}.1/31", "login": f"{subnet}.{i}.0/31"},
        )


# Ordinary rails.


@network(nodes=3, rails=8, **SLOW)
def eight_rails(cluster):
    pass


@network()
def names_that_differ(cluster):
    cluster.add_rail(interfaces={"n1": "enp4s0", "n2": "enp5s0"})
    cluster.add_rail(interfaces={"n1": "enp5s0", "n2": "enp4s0"})


@network()
def a_rail_on_one_node(cluster):
    for index in range(4):
        cluster.add_rail(nodes=["n1"] if index == 1 else None)


@network(**SLOW)
def macvlan_and_alias(cluster):
    cluster.add_rail("eth1")
    everywhere(
        cluster,
        "ip link add link eth1 name eth10 up type macvlan",
        "ip address add 10.8.0.$i/24 dev eth10",
        "ip address add 10.9.0.$i/24 dev eth1 label eth1:1",
    )


@network(**SLOW)
def ipv6_only_rails(cluster):
    for index in range(2):
        cluster.add_rail(subnets=[f"fd00:{index + 1}::/64"])


@network(**SLOW)
def ipv4_on_one_end_of_an_ipv6_rail(cluster):
    cluster.add_rail(addresses={"n1": ["fd00:1::1/64", "10.9.0.1/24"], "n2": "fd00:1::2/64"})


# Several NICs in one subnet.


@network(**ONE_SUBNET)
def one_subnet(cluster):
    pass


@network(**ONE_SUBNET)
def one_subnet_without_ipv6(cluster):
    everywhere(cluster, NO_IPV6)


@network(**ONE_SUBNET)
def one_subnet_with_the_sysctls(cluster):
    everywhere(cluster, NO_IPV6 + "".join(f" net.ipv4.conf.all.{s}" for s in ARP_SYSCTLS))


@network(**ONE_SUBNET)
def one_subnet_with_a_dead_nic(cluster):
    """It is the one that has the subnet's first route."""
    drop_everything(cluster, "n2", "rail0")


@network(**ONE_SUBNET)
def one_subnet_with_strict_reverse_paths(cluster):
    everywhere(cluster, NO_IPV6, STRICT_RP_FILTER)


@network(**SLOW)
def overlapping_masks(cluster):
    """A slow NIC and a fast one share a /20, and the slow one's route comes first."""
    slow = cluster.add_rail(addresses={f"n{i}": f"192.168.3.{i}/20" for i in (1, 2)}, rate="1gbit")
    cluster.add_rail(addresses={f"n{i}": f"192.168.5.{i}/20" for i in (1, 2)}, beside=slow)


@network(**SLOW)
def crossed_cables(cluster):
    """Port 0 of each node leads to port 1 of the other, and all have self-assigned addresses."""
    for own, other in ((0, 1), (1, 0)):
        cluster.add_rail(
            f"cable{own}",
            interfaces={"n1": f"port{own}", "n2": f"port{other}"},
            addresses={"n1": f"169.254.1{own}.1/16", "n2": f"169.254.1{other}.2/16"},
        )


# Addresses that mislead.


@network()
def container_bridges(cluster):
    everywhere(
        cluster,
        "ip link add name docker0 up type bridge",
        "ip address add 172.17.0.1/16 dev docker0",
        "ip link add name box up master docker0 type veth peer name inner",
        "ip link set inner up",
    )


@network()
def veths_that_lead_nowhere(cluster):
    everywhere(
        cluster,
        "ip link add name aaa up type veth peer name end",
        "ip link set end up",
        "ip address add 9.0.0.$i/24 dev aaa",
        "ip address add 9.$i.0.1/24 dev end",
    )


@network(**SLOW)
def second_address(cluster):
    """The rail's first address is in a subnet of the node's own."""
    cluster.add_rail(addresses={f"n{i}": [f"192.168.{i}.1/24", f"10.1.0.{i}/24"] for i in (1, 2)})


@network(**SLOW)
def shared_first_address(cluster):
    cluster.add_rail(addresses={f"n{i}": ["169.254.0.2/30", f"10.1.0.{i}/24"] for i in (1, 2)})


@network(nodes=3)
def service_addresses_on_lo(cluster):
    """One that all nodes have, and one each that no route leads to."""
    everywhere(cluster, "ip address add 10.96.0.1/32 dev lo", "ip address add 10.97.0.$i/32 dev lo")


# Routes.


@network(**SLOW)
def gateways(cluster):
    connect_to_router(cluster, "rail0", "10.80")
    everywhere(cluster, "ip route add 10.80.0.0/16 via 10.80.$i.0")


@network(**SLOW)
def gateways_of_two_speeds(cluster):
    gateways(cluster)
    cluster.on_node("n2", "tc qdisc add dev rail0 root tbf rate 2gbit burst 256k latency 20ms")


@network(**SLOW)
def routes_by_source_address(cluster):
    for r in range(2):
        connect_to_router(cluster, f"rail{r}", f"10.8{r}")
        everywhere(
            cluster,
            f"ip route add default via 10.8{r}.$i.0 table 10{r}",
            f"ip rule add from 10.8{r}.$i.1 table 10{r}",
        )


@network(**SLOW)
def routes_by_source_address_and_a_wide_one(cluster):
    """An unbound socket has a route to the rails, on which the router discards its packets."""
    routes_by_source_address(cluster)
    everywhere(cluster, "ip route add 10.80.0.0/15 via 10.0.0.254")
    cluster.on_node("login", "ip rule add iif mgmt0 to 10.80.0.0/15 blackhole")


@network(nodes=3, **SLOW)
def asymmetric_routes(cluster):
    """n3 sends to the rail's subnet by way of mgmt0, where n1 takes no such packets."""
    cluster.add_rail()
    cluster.on_node("n3", "ip route add 10.1.0.0/25 dev mgmt0")
    cluster.on_node("n1", STRICT_RP_FILTER)


@network(nodes=3)
def addresses_on_lo(cluster):
    """Each node routes for itself, and its NIC has only a link-local address."""
    cluster.on_node("login", "sysctl net.ipv4.ip_forward=1; ip address add fe80::fe/64 dev mgmt0")
    everywhere(
        cluster,
        "ip address add 10.0.0.$i/32 dev lo",
        "ip -4 address flush dev mgmt0",
        "ip -4 route add 10.0.0.0/24 via inet6 fe80::fe dev mgmt0 src 10.0.0.$i",
    )


@network()
def host_addresses(cluster):
    """Each NIC has a /32, and a route with no gateway."""
    cluster.add_rail(addresses={"n1": "10.1.0.1/32", "n2": "10.1.0.2/32"})
    everywhere(
        cluster,
        "ip address add 10.0.0.$i/32 dev mgmt0",
        "ip address delete 10.0.0.$i/24 dev mgmt0",
        "ip route add 10.0.0.0/24 dev mgmt0",
        "ip route add 10.1.0.0/24 dev rail0",
    )


@network(nodes=3)
def masks_that_differ(cluster):
    cluster.on_node("n3", "ip address add 10.0.0.3/16 dev mgmt0")
    cluster.on_node("n3", "ip address delete 10.0.0.3/24 dev mgmt0")


# Faults.


@network(nodes=3, **SLOW)
def a_node_without_the_rail(cluster):
    cluster.add_rail(nodes=["n1", "n2"])


@network(nodes=4, rails=1, **SLOW)
def a_dead_port(cluster):
    drop_everything(cluster, "n3", "rail0")


@network(nodes=4, **SLOW)
def unjoined_switches(cluster):
    for half in (["n1", "n3"], ["n2", "n4"]):
        cluster.add_rail("split", nodes=half, subnets=["9.0.0.0/24"])


@network(nodes=4, rails=2, **SLOW)
def a_switch_port_with_a_small_mtu(cluster):
    cluster.rails["rail0"].set_switch_mtu("n2", 1500)


@network(nodes=4, rails=2, **SLOW)
def a_trunk_with_a_small_mtu(cluster):
    """n1 and n2 are on one side of it."""
    for node, far in (("n1", "3,4"), ("n2", "3,4"), ("n3", "1,2"), ("n4", "1,2")):
        sources = ",".join(f"10.1.0.{i}" for i in far.split(","))
        filter_input(cluster, node, f"ip saddr {{ {sources} }} meta length > 1500 drop")


# Tunnels.


@network(**SLOW)
def vpn(cluster):
    """A tun device states 10 Gbit/s."""
    everywhere(
        cluster,
        "ip tuntap add tun0 mode tun",
        "ip address add 9.8.0.$i/24 dev tun0",
        "ip link set tun0 mtu 1400 up",
        f"{VPN} tun0 10.0.0.$((3 - i))",
    )


@network(**SLOW)
def overlays(cluster):
    """A VXLAN that is tied to its NIC, and one under a bridge."""
    remote = "remote 10.0.0.$((3 - i)) dstport 4789"
    everywhere(
        cluster,
        f"ip link add name a-vxlan up type vxlan id 1 {remote} dev mgmt0",
        "ip address add 9.1.0.$i/24 dev a-vxlan",
        "ip link add name a-bridge up type bridge",
        f"ip link add name member up master a-bridge type vxlan id 2 {remote}",
        "ip address add 9.2.0.$i/24 dev a-bridge",
    )


# Firewalls.


def filter_input(cluster, node, rule):
    chain = "chain input { type filter hook input priority 0; " + rule + "; }"
    cluster.on_node(node, ["nft", f"table inet site {{ {chain}; }}"])


def open_only_the_range(cluster, node, interface, action):
    """Between nodes, that is; slurmd's port stays open too."""
    new = f"iifname {interface} ip saddr != 10.0.0.254 tcp flags & (syn | ack) == syn"
    filter_input(cluster, node, f"{new} tcp dport != {{ 6818, {PORTS} }} {action}")


@network(nodes=3, rails=2, plugin_arguments=f"ports={PORTS}", **SLOW)
def firewalls_on_the_rails(cluster):
    open_only_the_range(cluster, "n2", "rail0", "drop")
    open_only_the_range(cluster, "n3", "rail1", "reject with icmp type host-prohibited")


@network(nodes=4, rails=1, **SLOW)
def a_firewall_on_one_node(cluster):
    """n4 can dial the others on the rail, but they cannot dial it."""
    filter_input(cluster, "n4", "iifname rail0 tcp flags & (syn | ack) == syn drop")
