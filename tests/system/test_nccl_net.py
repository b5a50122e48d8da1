"""The NCCL network plugin, driven by a harness as NCCL would drive it."""

import contextlib
import random
import re
import time

import pytest
from cluster import wait_until
from gpu_doubles import workshop  # noqa: F401
from site_networks import ONE_SUBNET, drop_everything
from steps import finish, fresh_directory, output_of, running, variables_of
from test_faults import cut_off
from test_networks import ARP_SYSCTLS, NO_IPV6, RAILS, everywhere

TWO = "srun --gcoll-nccl-net -N2 -n2"
INVALID_USAGE, REMOTE_ERROR = "5", "6"


@pytest.fixture(scope="session")
def harness(workshop):  # noqa: F811
    return workshop.program("net_harness", "net_harness.c")


def assert_right(result):
    assert output_of(result).count("the plugin is right") == 2


@pytest.mark.parametrize("launcher", [TWO, "gcoll run -n 2 --nccl-net"])
@pytest.mark.parametrize("version", ["v6", "v8"])
def test_messages_of_all_sizes_arrive_in_order(cluster, harness, launcher, version):
    result = cluster.run(f"{launcher} {harness} {version} messages")
    assert_right(result)
    assert len(re.findall(r"a peer on \S+ has closed its connection", result.stderr)) == 2


@pytest.mark.parametrize("ipv6", [True, False])
def test_four_nics_in_one_subnet_all_send_and_receive(make_cluster, harness, ipv6):
    with make_cluster(rails=4, one_subnet=True, rate="1gbit", management_rate="100mbit") as cluster:
        if not ipv6:
            everywhere(cluster, NO_IPV6 + "".join(f" net.ipv4.conf.all.{s}" for s in ARP_SYSCTLS))
        assert_right(cluster.run(f"{TWO} {harness} v8 bulk"))
        ports = [(node, name) for node in cluster.nodes for name in RAILS]
        moved = {port: cluster.counters(*port) for port in ports}
        # One flow each way. How evenly it spreads its 200 MiB depends on the machine's load.
        assert min(min(both) for both in moved.values()) > 1 << 20, moved


def test_silent_connections_do_not_keep_a_peer_out(cluster, harness):
    assert_right(cluster.run(f"{TWO} {harness} v8 silent"))


def test_a_peer_that_is_cut_off_fails_a_receive_after_the_peer_timeout(cluster, harness):
    command = f"{TWO} -w n1,n2 {harness} v8 idle"
    with running(cluster, command, env={"GCOLL_PEER_TIMEOUT": "2"}) as srun:
        assert [srun.stdout.readline() for _ in range(2)] == ["running\n"] * 2
        with cut_off(cluster, "n2"):
            began = time.monotonic()
            result = finish(srun)
    assert output_of(result).split() == [REMOTE_ERROR] * 2 and time.monotonic() - began < 20


@pytest.fixture(scope="module")
def four_rails(make_cluster):
    ports = "ports=20000-20063"
    with make_cluster(
        rails=4, rate="1gbit", management_rate="100mbit", plugin_arguments=ports
    ) as it:
        yield it


@contextlib.contextmanager
def faulty(cluster, fault, *rails, node="n2"):
    """At one node's end. Only `down` is visible to it."""
    filters = {"drop": "drop", "reset": "tcp flags & rst == 0 reject with tcp reset"}

    def switch(broken):
        if fault in filters:
            rule = f"iifname {{ {','.join(rails)} }} {filters[fault]}"
            chain = f"chain in {{ type filter hook input priority 0; {rule}; }}"
            table = f"table inet {rails[0]}"
            cluster.on_node(
                node, ["nft", f"{table} {{ {chain}; }}" if broken else f"delete {table}"]
            )
        elif fault == "mtu":
            cluster.rails[rails[0]].set_switch_mtu(node, 1500 if broken else 9000)
        else:
            cluster.on_node(node, f"ip link set {rails[0]} {'down' if broken else 'up'}")

    switch(True)
    try:
        yield
    finally:
        switch(False)


class Launch:
    def __init__(self, srun, gates):
        self.srun, self.gates = srun, gates

    def expect(self, *lines):
        assert [self.srun.stdout.readline().strip() for _ in lines] == list(lines), finish(
            self.srun
        )

    def open(self, gate):
        (self.gates / gate).touch()

    def connect(self):
        self.open("connect")
        self.expect("running", "running")

    def end(self):
        self.open("end")
        return finish(self.srun)


@pytest.fixture
def launch(four_rails, harness):
    """Starts a scenario, which then waits to connect. srun ends one that hangs."""
    with contextlib.ExitStack() as stack:

        def start(scenario, cluster=four_rails, **env):
            gates = fresh_directory(cluster)
            command = f"{TWO} timeout 50 {harness} v8 {scenario} {gates}"
            launched = Launch(stack.enter_context(running(cluster, command, env=env)), gates)
            launched.expect("ready", "ready")
            return launched

        yield start
    four_rails.cancel_jobs()


def await_traffic(cluster, rails, megabytes=8):
    """In both directions, and far more than probes would make."""
    before = {rail: cluster.counters("n1", rail) for rail in rails}

    def carried():
        pairs = (zip(cluster.counters("n1", rail), before[rail], strict=True) for rail in rails)
        return all(now - then > megabytes << 20 for pair in pairs for now, then in pair)

    wait_until(carried, f"traffic on {rails}", 20)


def test_a_flow_keeps_to_the_rail_of_its_device(four_rails, harness):
    def sent():
        return [four_rails.counters("n1", rail)[1] for rail in RAILS]

    before = sent()
    assert_right(four_rails.run(f"{TWO} {harness} v8 paced"))
    shares = [now - then for now, then in zip(sent(), before, strict=True)]
    assert shares[2] > 0.7 * sum(shares), shares


@pytest.mark.parametrize("version", ["v6", "v8"])
def test_each_rail_is_a_device_with_its_pci_path(four_rails, harness, prefix, version):
    slot = "/sys/devices/pci0000:40/0000:40:01.0/0000:41:00.0"
    rails = "0/rail0/10.0.0.1/0/25000/1000,3/rail3/10.0.3.1/0/100000/1000"
    script = [
        f"mount -n -t tmpfs tmpfs /sys; mkdir -p {slot} /sys/class/net/rail3",
        f"ln -s ../../..{slot.removeprefix('/sys')} /sys/class/net/rail3/device",
        f"export GCOLL_TASK_NCCL_RAILS={rails} NCCL_NET_PLUGIN=gcoll",
        f"LD_LIBRARY_PATH={prefix}/lib/gcoll {harness} {version} devices",
    ]
    result = four_rails.on_node("n1", ["unshare", "-m", "bash", "-ec", "\n".join(script)])
    assert result.stdout.splitlines() == ["rail0 25000 virtual", f"rail3 100000 {slot}"]


def longest_round_s(result):
    assert_right(result)
    return max(map(int, re.findall(r"longest round: (\d+)", result.stdout))) / 1000


def warnings_of(result):
    return sorted(re.findall(r"gcoll: warning: NCCL's path from port (.*)", result.stderr))


@pytest.mark.parametrize("fault", ["reset", "down", "drop", "mtu"])
def test_traffic_leaves_a_faulty_rail_and_returns(four_rails, launch, fault):
    ranks = launch("traffic")
    ranks.connect()
    await_traffic(four_rails, RAILS)
    with faulty(four_rails, fault, "rail2"):
        time.sleep(3)
        await_traffic(four_rails, ["rail0", "rail1", "rail3"])
    await_traffic(four_rails, RAILS)
    result = ranks.end()
    print(result.stdout)
    assert longest_round_s(result) < 5
    lines = [line for line in warnings_of(result) if line.startswith("rail2 on n1")]
    assert lines == [
        "rail2 on n1 to n2 is down; its traffic has moved to the other rails",
        "rail2 on n1 to n2 works again",
    ]


def test_bytes_stay_right_amid_random_faults(four_rails, launch):
    ranks, draw = launch("traffic"), random.Random(14)
    ranks.connect()
    for _ in range(12):
        with contextlib.ExitStack() as faults:
            for rail in draw.sample(RAILS, draw.randint(1, len(RAILS))):
                fault = draw.choice(["reset", "reset", "drop", "down"])
                faults.enter_context(
                    faulty(four_rails, fault, rail, node=draw.choice(["n1", "n2"]))
                )
            time.sleep(draw.uniform(0, 0.5))
        time.sleep(draw.uniform(0, 0.3))
    await_traffic(four_rails, RAILS)
    assert_right(ranks.end())


def test_one_ipv4_subnet_outlives_the_rail_that_has_its_route(make_cluster, launch):
    with make_cluster(**ONE_SUBNET) as cluster:
        everywhere(cluster, NO_IPV6 + "".join(f" net.ipv4.conf.all.{s}" for s in ARP_SYSCTLS))
        ranks = launch("traffic", cluster, GCOLL_PEER_TIMEOUT="5")
        ranks.connect()
        drop_everything(cluster, "n2", "rail0")
        await_traffic(cluster, RAILS[1:])
        assert longest_round_s(ranks.end()) < 5


def test_a_new_flow_needs_only_one_rail(four_rails, launch):
    ranks = launch("traffic")
    with faulty(four_rails, "drop", "rail0", "rail1"), faulty(four_rails, "reset", "rail3"):
        ranks.connect()
        await_traffic(four_rails, ["rail2"])
    await_traffic(four_rails, RAILS)
    assert longest_round_s(ranks.end()) < 5


@pytest.mark.parametrize("fault", ["reset", "down", "drop"])
def test_an_outage_of_the_only_rail_is_survived(four_rails, launch, fault):
    ranks = launch("traffic", GCOLL_RAILS="rail2", GCOLL_PEER_TIMEOUT="6")
    ranks.connect()
    with faulty(four_rails, fault, "rail2"):
        time.sleep(3.5)
    await_traffic(four_rails, ["rail2"])
    result = ranks.end()
    assert longest_round_s(result) > 3 and not warnings_of(result)


def test_the_only_rail_takes_small_packets_at_a_wrong_mtu(four_rails, launch):
    ranks = launch("traffic", GCOLL_RAILS="rail2")
    ranks.connect()
    with faulty(four_rails, "mtu", "rail2"):
        time.sleep(3)
        await_traffic(four_rails, ["rail2"])
        result = ranks.end()
    assert_right(result)
    assert "rail2 on n1 to n2 passes only small packets" in result.stderr


@pytest.mark.parametrize("then", ["quiet", "close", "exit", "untested"])
def test_the_last_message_arrives_although_its_rails_die(four_rails, launch, then):
    """No rail works until the send is done, or for `untested` posted."""
    ranks = launch(f"last-{then}")
    ranks.connect()
    with faulty(four_rails, "drop", *RAILS[1:]):
        with faulty(four_rails, "drop", RAILS[0]):
            ranks.open("send")
            ranks.expect("sent")
        ranks.expect("received")
    output_of(ranks.end())


@pytest.mark.parametrize(("fault", "unread_s"), [("drop", 4), ("reset", 7)])
def test_a_receiver_that_does_not_read_is_not_lost_even_when_a_rail_dies(
    four_rails, launch, fault, unread_s
):
    """The sender's kernel probes a closed window ever more rarely, so it would notice late."""
    ranks = launch("unread", GCOLL_PEER_TIMEOUT="2")
    ranks.connect()
    time.sleep(unread_s)
    with faulty(four_rails, fault, "rail2", node="n1"), faulty(four_rails, fault, "rail2"):
        began = time.monotonic()
        ranks.open("read")
        ranks.expect("0", "0")
        print(f"stall: {time.monotonic() - began:.2f} s")
        assert time.monotonic() - began < 5
    output_of(ranks.end())


def test_a_stopped_sender_is_not_lost_while_any_link_stands(cluster, harness):
    command = f"gcoll run -n 1 --nccl-net {harness} v8 late-link"
    assert output_of(cluster.run(command, env={"GCOLL_PEER_TIMEOUT": "1"})) == "first\n"


def test_a_receiver_that_dies_with_unread_data_fails_a_send_at_once(launch):
    ranks = launch("unread-dies", GCOLL_PEER_TIMEOUT="300")
    ranks.connect()
    time.sleep(0.5)
    ranks.open("read")
    result = ranks.end()
    assert output_of(result).split() == [REMOTE_ERROR]
    assert "a peer on n2 has closed its connection or has died" in result.stderr


def test_a_peer_that_is_cut_off_fails_a_send_after_the_peer_timeout(four_rails, launch):
    ranks = launch("unread-dies", GCOLL_PEER_TIMEOUT="2", GCOLL_RAILS="rail2")
    ranks.connect()
    began = time.monotonic()
    with faulty(four_rails, "drop", "rail2"):
        ranks.expect(REMOTE_ERROR)
        assert 2 < time.monotonic() - began < 15
    ranks.open("read")
    assert "no path to a peer on n2 has worked for 2 s" in ranks.end().stderr


def test_only_the_key_redials_and_a_closed_port_fails_a_connect(cluster, harness):
    result = cluster.run(f"gcoll run -n 1 --nccl-net {harness} v8 redials")
    assert output_of(result).split() == ["abcdef", REMOTE_ERROR]


def test_threads_open_close_and_abort_flows_at_once_and_leave_nothing(cluster, harness):
    assert output_of(cluster.run(f"gcoll run -n 1 --nccl-net {harness} v8 threads")) == "0\n"


def test_idle_flows_keep_little_memory_and_wake_no_thread(cluster, harness, pytestconfig):
    result = cluster.run(f"gcoll run -n 1 --nccl-net {harness} v8 idle-flows")
    print(result.stdout)
    kib_for_both_ends, wakeups = map(int, output_of(result).split())
    assert pytestconfig.getoption("sanitize") or (kib_for_both_ends < 24 and wakeups < 5)


def test_all_listeners_of_a_process_share_one_port_in_the_sites_range(cluster, harness):
    cluster.set_plugstack(cluster.plugstack_line(True, "ports=20000-20015"))
    ports = output_of(cluster.run(f"srun --gcoll-nccl-net -N1 -n2 {harness} v8 crowd")).split()
    assert len(set(ports)) == 2 and all(20000 <= int(port) <= 20007 for port in ports)
    assert_right(cluster.run(f"{TWO} {harness} v8 messages"))


def test_a_range_that_is_used_up_is_named(cluster, harness):
    """The range has one port for listeners."""
    command = f"env GCOLL_TASK_NCCL_PORTS=20100-20101 {harness} v8 messages"
    result = cluster.run(f"gcoll run -n 2 --nccl-net {command}")
    assert result.returncode != 0
    assert "ports 20100-20101 is used up; ask the site to widen ports=" in result.stderr


def test_a_fragment_never_lands_outside_its_receive(cluster, harness):
    result = cluster.run(f"gcoll run -n 1 --nccl-net {harness} v8 bad-fragments")
    assert output_of(result).split() == [REMOTE_ERROR] * 4 + [INVALID_USAGE]
    assert "a message of 101 bytes came for a receive of 100" in result.stderr


def test_the_option_outranks_another_plugin_and_keeps_the_library_path(cluster, prefix):
    env = {"NCCL_NET_PLUGIN": "ofi", "LD_LIBRARY_PATH": "/opt/my libs"}
    on = variables_of(output_of(cluster.run("srun --gcoll-nccl-net -n1 env", env=env)))
    assert (on["NCCL_NET_PLUGIN"], on["NCCL_NET"]) == ("gcoll", "gcoll")
    assert on["LD_LIBRARY_PATH"] == f"/opt/my libs:{prefix}/lib/gcoll"
    off = variables_of(output_of(cluster.run("srun --gcoll -n1 env", env=env)))
    assert env.items() <= off.items() and "NCCL_NET" not in off


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ("-u GCOLL_TASK_NCCL_RAILS", "srun --gcoll-nccl-net"),
        ("GCOLL_TASK_NCCL_RAILS=0/lo", "is not as gcoll set it"),
        ("GCOLL_TASK_NCCL_PORTS=20000", "=20000 is not as gcoll set it"),
        ("GCOLL_TASK_NCCL_RAILS=0/absent0/10.0.0.1/0/1000/30000", "has no interface absent0"),
    ],
)
def test_the_plugin_says_why_it_cannot_start(cluster, harness, change, advice):
    result = cluster.run(f"gcoll run -n 1 --nccl-net env {change} {harness} v8 messages")
    assert result.returncode == 1 and advice in result.stderr
