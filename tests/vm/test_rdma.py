"""libibverbs, and libfabric's provider over it, on two rails of soft-RoCE."""

import re

import pytest
from conformance import Conformance, Route
from steps import assert_right, output_of, sentences_of

from vm.guests import DEVICES

# By default ofi_rxm sizes a queue for more peers than soft-RoCE has room for.
WRAPPERS = {"verbs": "", "ofi:verbs": "env FI_UNIVERSE_SIZE=16"}


def packets_sent(guests):
    """By n2, on each rail."""
    files = [
        f"/sys/class/infiniband/{device}/ports/1/hw_counters/sent_pkts"
        for device in DEVICES["n2"].values()
    ]
    return [int(count) for count in guests.on_node("n2", f"cat {' '.join(files)}").stdout.split()]


@pytest.fixture(scope="class", params=WRAPPERS)
def route(request, guests):
    before = packets_sent(guests)
    yield Route(guests, request.param, WRAPPERS[request.param], emulated=True)
    shares = [now - earlier for now, earlier in zip(packets_sent(guests), before, strict=True)]
    assert min(shares) > sum(shares) / 10, "both rails must have carried data"


class TestConformance(Conformance):
    pass


def test_the_guests_differ_in_their_devices_and_gids(guests):
    """So that every test here shows that rails pair by network, and GIDs are chosen by port."""
    for node, index in (("n1", 3), ("n2", 7)):
        gids = f"/sys/class/infiniband/{DEVICES[node]['rail0']}/ports/1/gids"
        own = guests.on_node(node, f"cat {gids}/{index}; ! cat {gids}/../gid_attrs/types/1").stdout
        assert own == f"0000:0000:0000:0000:0000:ffff:0a01:000{node[1]}\n"


def test_verbs_is_chosen_and_a_prepared_request_registers_once(guests, build):
    """Under a soft limit on locked memory that is far too low."""
    listing = "echo $RANK $(rdma resource show mr | grep -w 'mrlen 2097152' | cut -d' ' -f2,4)"
    task = f"sh -c 'ulimit -Sl 64; exec {build('conformance')} restarts'"
    result = guests.run(f"srun --gcoll-report -N2 {task}", env={"OBSERVER": listing})
    assert_right(result, 2)
    assert "transport: verbs\n" in result.stderr and "warning" not in result.stderr
    for rank in "01":
        seen = [line.split()[1:] for line in result.stdout.splitlines() if line[0] == rank]
        first, second, third, freed = seen
        assert set(first[::2]) == {"rxe0", "rxe1"} and first == second == third and not freed


def test_a_low_hard_limit_on_locked_memory_is_named(guests, build):
    task = f"sh -c '[ $RANK = 0 ] || ulimit -l $KIB; exec {build('conformance')} remapped'"
    advice = "the limit on locked memory is (64|8192) KiB: raise `ulimit -Hl`, or set LimitMEMLOCK"
    result = guests.run(f"srun --gcoll -N2 {task}", env={"KIB": "8192"})
    assert_right(result, 2)
    assert re.search(f"rank 1 on n2 uses TCP in place of verbs, because .*{advice}", result.stderr)
    result = guests.run(f"srun --gcoll-transport=verbs -N2 {task}", env={"KIB": "64"})
    assert result.returncode != 0
    assert re.search(f"on n2: --gcoll-transport=verbs cannot be met, .*{advice}", result.stderr)


def test_a_fabric_behind_a_firewall_gives_way_to_tcp(guests, build):
    chain = "chain in { type filter hook input priority 0; udp dport 4791 drop; }"
    guests.on_node("n2", f"nft 'table ip cut {{ {chain}; }}'")
    try:
        command = f"srun --gcoll -N2 {build('conformance')} one-way"
        result = guests.run(command, env={"GCOLL_PEER_TIMEOUT": "10"})
    finally:
        guests.on_node("n2", "nft delete table ip cut")
    assert_right(result, 2)
    assert re.search("uses TCP in place of verbs, because a probe to n. failed", result.stderr)


def test_a_modest_nic_carries_everything_in_the_sites_traffic_class(guests, build):
    """The firewall admits RoCE only with DSCP 26."""
    modest = build("modest_nic", more=["-shared", "-fPIC", "-ldl"], suffix=".so")
    rule = "udp dport 4791 ip dscp != 26 drop"
    chain = f"chain in {{ type filter hook input priority 0; {rule}; }}"
    guests.on_node("n2", f"nft 'table ip class {{ {chain}; }}'")
    try:
        route = Route(guests, "verbs", f"env LD_PRELOAD={modest}")
        program = f"{build('conformance')} sizes unexpected last-words"
        result = route.run(program, env={"NCCL_IB_TC": "104"})
    finally:
        guests.on_node("n2", "nft delete table ip class")
    assert_right(result, 6)


def test_nics_in_one_subnet_carry_roce_by_their_link_local_addresses(guests, build):
    """The firewall admits RoCE only over IPv6."""
    chain = "chain in { type filter hook input priority 0; udp dport 4791 drop; }"
    changes = [
        (f"n{node}", f"10.7.{rail}.{node}/16 dev rail{rail}") for node in (1, 2) for rail in (0, 1)
    ]
    guests.on_node("n2", f"nft 'table ip cut {{ {chain}; }}'")
    try:
        for node, address in changes:
            guests.on_node(node, f"ip address add {address}")
        before = packets_sent(guests)
        options = "--gcoll-transport=verbs --gcoll-rails=10.7.0.0/16"
        command = f"srun {options} -N2 {build('conformance')} restarts"
        result = guests.run(command, env={"OBSERVER": "true"})
    finally:
        guests.on_node("n2", "nft delete table ip cut")
        for node, address in changes:
            guests.on_node(node, f"ip address delete {address}")
    assert_right(result, 2)
    assert "warning" not in result.stderr
    shares = [now - earlier for now, earlier in zip(packets_sent(guests), before, strict=True)]
    assert min(shares) > sum(shares) / 10, "both rails must have carried data"


def test_one_node_opens_no_fabric(guests, hello):
    task = f"sh -c 'ulimit -l 0; exec {hello}'"
    result = guests.run(f"srun --gcoll-transport=verbs -N1 -n2 {task}")
    assert output_of(result).count("of 2,") == 2 and result.stderr == ""


def plugstack_edit(guests, script):
    for node in guests.nodes:
        guests.on_node(node, f"sed -i '{script}' /etc/slurm/plugstack.conf")


def test_a_node_without_a_device_is_named(guests, hello):
    guests.on_node("n2", "rdma link delete rxe0; rdma link delete rxe1")
    try:
        fallen = guests.run(f"srun --gcoll -N2 {hello}")
        refused = guests.run("srun --gcoll-transport=verbs -N2 true")
        plugstack_edit(guests, "s/$/ default=on/")
        unasked = guests.run(f"srun -N2 sh -c '[ $GCOLL_RANK = 1 ] || echo began >&2; {hello}'")
    finally:
        plugstack_edit(guests, "s/ default=on//")
        for rail, device in DEVICES["n2"].items():
            guests.on_node("n2", f"rdma link add {device} type rxe netdev {rail}")
        guests.on_node("n2", "chmod 666 /dev/infiniband/*")
    assert output_of(fallen).count("of 2,") == 2
    assert fallen.stderr.count("goes over TCP though n1 has RoCE, because n2 has no RoCE port") == 1
    assert unasked.stderr == f"began\n{fallen.stderr}", "the program says it, not the launch"
    assert "cannot be met, because n2 has no RoCE port" in sentences_of(refused)[0]
