"""`gcoll check` on rails that are so slow that the CPUs are no limit. The unit tests have the
pairing and the blame at all sizes."""

import json
import os
import re
from pathlib import Path

import pytest
from cluster import faults
from steps import run_batch

RATE, A_THIRD = "40mbit", "13mbit"
REPEATS = int(os.environ.get("GCOLL_TEST_REPEATS", "1"))
MANUAL = Path(__file__).resolve().parents[2] / "docs" / "check.md"


@pytest.fixture(scope="module")
def site(make_cluster):
    with make_cluster(nodes=16, cpus=2, rails=2, rate=RATE, management_rate=RATE) as cluster:
        yield cluster


def check(site, options, milliseconds=200):
    command = f"srun --gcoll {options} gcoll check --json --milliseconds={milliseconds}"
    result = site.run(command, timeout=240)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == bool(report["problems"]), result.stderr
    return report


def assert_named(report, expected):
    named = {(each["node"], each["interface"]): each["text"] for each in report["problems"]}
    assert named.keys() == expected.keys() and len(report["problems"]) == len(expected), named
    for port, pattern in expected.items():
        assert re.search(pattern, named[port]), named


@pytest.mark.parametrize("repeat", range(REPEATS))
def test_a_sound_cluster_has_no_problem(site, repeat):
    report = check(site, "-N16 -c2 --gcoll-rails=rail0,rail1")
    assert_named(report, {})
    assert [port["state"] for port in report["ports"]] == ["ok"] * 32
    assert all(port["loss_percent"] == 0 and port["send_mbps"] > 0 for port in report["ports"])


@pytest.mark.parametrize("repeat", range(REPEATS))
def test_four_bad_ports_are_named_and_nothing_else(site, repeat):
    rail0, rail1 = site.rails["rail0"], site.rails["rail1"]
    with (
        faults.slow(rail0, "n3", A_THIRD),
        faults.lossy(rail0, "n5"),
        faults.mtu(rail1, "n10"),
        faults.drop(rail1, "n12"),
    ):
        report = check(site, "-N16")
    print(*(problem["text"] for problem in report["problems"]), sep="\n")
    expected = {
        ("n3", "rail0"): "is slow",
        ("n5", "rail0"): r"loses [\d.]+% of its packets",
        ("n10", "rail1"): "wrong MTU",
        ("n12", "rail1"): "is dead",
    }
    assert_named(report, expected)
    assert max(rail["rounds"] for rail in report["rails"]) == 5


def test_an_odd_number_of_nodes_with_two_tasks_each_and_a_port_that_is_down(site):
    command = (
        "srun --gcoll-rails=rail0,rail1 -w n[1-3] -n6 -m cyclic gcoll check --milliseconds=100"
    )
    with faults.down(site.rails["rail1"], "n1"):
        result = site.run(command, timeout=120)
    lines = result.stdout.splitlines()
    assert result.returncode == 1
    assert lines[0].split()[:2] == ["NODE", "PORT"]
    states = {tuple(line.split()[:2]): line.split()[-1] for line in lines[1:7]}
    assert states.pop(("n1", "rail1")) == "absent" and list(states.values()) == ["ok"] * 5
    [problem] = [line for line in lines if line.startswith("problem")]
    assert "rail1 on n1 is down" in problem
    assert "gcoll: rail 1 of 2 (rail0), round 3: 1 pair\n" in result.stderr


def test_of_two_nodes_neither_is_blamed_and_the_manuals_batch_script_stops(site):
    script = re.findall(r"```bash\n(.*?)```", MANUAL.read_text(), re.S)[0]
    script = script.replace("--json", "--json --milliseconds=20")
    with faults.lossy(site.rails["rail0"], "n2"):
        output = run_batch(site, "-w n[1-2] --gcoll-rails=rail0", f"{script}echo went on")
    assert re.search(r"^the paths to rail0 on 2 of its 2 nodes \(n1, n2\) lose", output, re.M)
    assert "went on" not in output


def test_one_node_is_told_that_nothing_was_measured(site):
    report = check(site, "-N1 -n2")
    assert_named(report, {})
    assert [port["state"] for port in report["ports"]] == ["unmeasured"] * 3
    assert "nothing was measured" in report["notes"][0]


def test_mistakes_are_explained_once(site):
    result = site.run("srun --gcoll -N2 gcoll check --milliseconds=0")
    assert result.returncode == 2 and result.stderr.count("is not valid") == 1
    result = site.run("gcoll check")
    assert result.returncode == 1 and "--gcoll" in result.stderr


def test_the_manuals_prolog_fails_where_an_expected_rail_is_down(site):
    script = re.findall(r"```bash\n(.*?)```", MANUAL.read_text(), re.S)[2]
    script = "export SLURMD_NODENAME=n2; " + script.replace("/usr/bin", f"{site.prefix}/bin")
    site.set_gcoll_conf("rails = rail0,rail1")
    try:
        assert site.on_node("n2", script, check=False).returncode == 0
        with faults.down(site.rails["rail1"], "n2"):
            assert site.on_node("n2", script, check=False).returncode == 1
    finally:
        site.set_gcoll_conf(None)
