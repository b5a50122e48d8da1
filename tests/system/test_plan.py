"""`gcoll plan` shows a node's placement without running a job."""

import json
import os
from pathlib import Path

import pytest

TOPOLOGIES = os.environ.get("GCOLL_TEST_TOPOLOGIES")
needs_topologies = pytest.mark.skipif(
    not TOPOLOGIES, reason="needs GCOLL_TEST_TOPOLOGIES, a directory of hwloc XML files"
)


def plan(cluster, *options):
    result = cluster.run(["gcoll", "plan", "--json", *options])
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def cpu_set(text):
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    return {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}


def test_this_machine_has_a_plan(cluster):
    (task,) = plan(cluster, "--tasks=1")["tasks"]
    assert cpu_set(task["cpus"]) == os.sched_getaffinity(0)
    assert task["rails"] == ["mgmt0"] and task["nics"] == [] and task["numa"]


def test_the_cpu_list_confines_the_tasks(cluster):
    cpu = str(max(os.sched_getaffinity(0)))
    assert [task["cpus"] for task in plan(cluster, "-n2", "--cpus", cpu)["tasks"]] == [cpu] * 2


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ("--cpus=1-x", ["'1-x'", "has CPUs 0"]),
        ("--cpus=3-1", ["'3-1'", "has CPUs 0"]),
        ("--cpus=", ["''", "CPUs 0"]),
        ("--cpus=8000", ["8000", "only CPUs 0"]),
        ("--tasks=0", ["--tasks", "4096"]),
        ("--topology=absent.xml", ["absent.xml", "No such file"]),
        ("--topology=cut.xml", ["cut.xml", "lstopo"]),
        ("--topology=/dev/null", ["/dev/null", "lstopo"]),
        ("--topology=.", ["lstopo"]),
        ("--rails=ib7", ["'ib7'", "(mgmt0 10.0.0.0/24)"]),
        ("--rails=10.0.0.0/33", ["'10.0.0.0/33'", "10.1.0.0/16"]),
        ("machine.xml", ["--topology"]),
    ],
)
def test_bad_input_is_named(cluster, options, parts):
    (cluster.work / "cut.xml").write_text('<?xml version="1.0"?>\n<topology version="2.0"><obj')
    result = cluster.run(["gcoll", "plan", options])
    assert result.returncode in (1, 2) and not result.stdout
    assert all(part in result.stderr for part in parts), result.stderr


GPU, EFA, ENA = "0302 [10de:2901]", "0200 [1d0f:efa3]", "0200 [1d0f:ec20]"
INFINIBAND, ROCE, WI_FI = "0207 [15b3:1021]", "0200 [15b3:1021]", "0280 [8086:2725]"
INTERFACE, RDMA_DEVICE = 2, 3


def save_machine(cluster, devices=(), kinds=(), version="2.0"):
    """Eight cores. A device is its PCI type, GB/s, name and kind of name. A kind of core is a mask
    and MHz, the slowest first."""

    def place(mask):
        return (
            f'cpuset="{mask:#x}" complete_cpuset="{mask:#x}" nodeset="0x1" complete_nodeset="0x1"'
        )

    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<!DOCTYPE topology SYSTEM "hwloc2.dtd">']
    lines += [f'<topology version="{version}">', f'<object type="Machine" {place(255)}>']
    lines.append(f'<object type="NUMANode" os_index="0" {place(255)}/>')
    for cpu in range(8):
        core = f'os_index="{cpu}" {place(1 << cpu)}'
        lines.append(f'<object type="Core" {core}><object type="PU" {core}/></object>')
    lines.append('<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[01-01]">')
    for slot, (pci_type, speed, name, kind) in enumerate(devices):
        lines.append(
            f'<object type="PCIDev" pci_busid="0000:01:{slot:02x}.0" '
            f'pci_type="{pci_type} [0000:0000] 00" pci_link_speed="{speed}">'
        )
        lines += [f'<object type="OSDev" name="{name}" osdev_type="{kind}"/>'] if name else []
        lines.append("</object>")
    lines.append("</object></object>")
    for mask, mhz in kinds:
        info = f'<info name="FrequencyMaxMHz" value="{mhz}"/>'
        lines.append(f'<cpukind cpuset="{mask:#x}">{info}</cpukind>')
    (cluster.work / "saved.xml").write_text("\n".join([*lines, "</topology>", ""]))
    return "--topology=saved.xml"


@pytest.mark.parametrize("data", [EFA, ROCE])
def test_the_ports_that_manage_a_switch_are_no_rails(cluster, data):
    devices = [(data, 63, f"data{i}", RDMA_DEVICE) for i in range(2)]
    devices += [(INFINIBAND, 3.9, f"switch{i}", RDMA_DEVICE) for i in range(4)]
    tasks = plan(cluster, save_machine(cluster, [*devices, *[(GPU, 63, "", 0)] * 2]))["tasks"]
    assert [task["rails"] for task in tasks] == [["data0"], ["data1"]]


@pytest.mark.parametrize("wired", [["eth0"], []])
def test_a_wi_fi_card_is_no_rail(cluster, wired):
    devices = [(WI_FI, 0.5, "wlan0", INTERFACE), *((ENA, 0.25, name, INTERFACE) for name in wired)]
    assert plan(cluster, save_machine(cluster, devices))["tasks"][0]["rails"] == wired


def test_the_best_kind_is_found_among_the_nics_that_the_user_leaves(cluster):
    efas = [f"efa{i}" for i in range(4)]
    devices = [(ENA, 0, f"ens{i}", INTERFACE) for i in range(4)]
    saved = save_machine(cluster, devices + [(EFA, 0, name, RDMA_DEVICE) for name in efas])
    for choice, expected in {
        "^ens0": efas,
        "^efa0": efas[1:],
        f"^{','.join(efas)},ens0": ["ens1", "ens2", "ens3"],
        "ens1,efa2": ["ens1", "efa2"],
    }.items():
        assert plan(cluster, saved, f"--rails={choice}")["tasks"][0]["rails"] == expected, choice


@pytest.mark.parametrize(
    ("kinds", "cpus"),
    [
        ([(0xF0, 3800), (0x0F, 5000)], ["0-1,4-5", "2-3,6-7"]),
        ([(0x3F, 3800), (0xC0, 5000)], ["0-2,6", "3-5,7"]),
        ([(0xFC, 3800), (0x01, 4900), (0x02, 5000)], ["1-4", "0,5-7"]),
        ([(0xF0, 4900), (0x0F, 5000)], ["0-3", "4-7"]),
    ],
)
def test_tasks_get_equal_shares_of_fast_and_slow_cores(cluster, kinds, cpus):
    tasks = plan(cluster, save_machine(cluster, kinds=kinds), "--tasks=2")["tasks"]
    assert [task["cpus"] for task in tasks] == cpus


def test_a_later_format_is_named_with_the_fix(cluster):
    result = cluster.run(["gcoll", "plan", save_machine(cluster, version="9.0")])
    assert result.returncode == 1 and not result.stdout
    assert "XML format 9" in result.stderr and "--export-xml-flags v2" in result.stderr


@needs_topologies
@pytest.mark.parametrize("path", sorted(Path(TOPOLOGIES).glob("*.xml")) if TOPOLOGIES else [])
def test_a_saved_machine_is_shared_out_whole(cluster, path):
    (whole,) = plan(cluster, "--topology", path, "--tasks=1")["tasks"]
    tasks = plan(cluster, "--topology", path, "--tasks=2")["tasks"]
    first, second = (cpu_set(task["cpus"]) for task in tasks)
    assert not first & second and first | second == cpu_set(whole["cpus"])
    for devices in ("gpus", "nics"):
        assert {*tasks[0][devices], *tasks[1][devices]} == set(whole[devices])
    assert cluster.run(["gcoll", "plan", "--topology", path]).stdout.startswith("RANK")


@needs_topologies
def test_each_gpu_of_tioga_gets_the_nic_of_its_numa_node(cluster):
    tasks = plan(cluster, "--topology", f"{TOPOLOGIES}/tioga.xml", "--tasks", 8)["tasks"]
    first = {"cpus": "48-55,112-119", "numa": [3], "gpus": ["0000:c1:00.0"]}
    assert first.items() <= tasks[0].items()
    nics = {3: "0000:c5:00.0", 1: "0000:cd:00.0", 0: "0000:d5:00.0", 2: "0000:dd:00.0"}
    assert [task["nics"] for task in tasks] == [[nics[task["numa"][0]]] for task in tasks]
