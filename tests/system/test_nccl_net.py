"""The NCCL network plugin, driven by a harness as NCCL would drive it."""

import time

import pytest
from gpu_doubles import workshop  # noqa: F401
from steps import finish, output_of, running, variables_of
from test_faults import cut_off
from test_networks import ARP_SYSCTLS, NO_IPV6, RAILS, assert_all_carry, everywhere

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
    assert_right(cluster.run(f"{launcher} {harness} {version} messages"))


@pytest.mark.parametrize("ipv6", [True, False])
def test_four_nics_in_one_subnet_all_send_and_receive(make_cluster, harness, ipv6):
    with make_cluster(rails=4, one_subnet=True, rate="1gbit", management_rate="100mbit") as cluster:
        if not ipv6:
            everywhere(cluster, NO_IPV6 + "".join(f" net.ipv4.conf.all.{s}" for s in ARP_SYSCTLS))
        assert_right(cluster.run(f"{TWO} {harness} v8 bulk"))
        ports = [(node, name) for node in cluster.nodes for name in RAILS]
        assert_all_carry({port: cluster.counters(*port) for port in ports})


def test_silent_connections_do_not_keep_a_peer_out(cluster, harness):
    assert_right(cluster.run(f"{TWO} {harness} v8 silent"))


def test_a_peer_that_is_cut_off_fails_a_receive_after_the_peer_timeout(cluster, harness):
    command = f"{TWO} -w n1,n2 {harness} v8 idle"
    with running(cluster, command, env={"GCOLL_PEER_TIMEOUT": "2"}) as srun:
        assert [srun.stdout.readline() for _ in range(2)] == ["waiting\n"] * 2
        with cut_off(cluster, "n2"):
            began = time.monotonic()
            result = finish(srun)
    assert output_of(result).split() == [REMOTE_ERROR] * 2 and time.monotonic() - began < 15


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
