"""Ranks that read and write each other's buffers: gcoll_alloc's, and others through the kernel."""

import re
from pathlib import Path

import pytest
from steps import assert_right, fresh_directory

OWN_PIDS = "unshare --user --map-current-user --pid --fork"
# How many ranks survive each fate, and what they are told.
FATES = {
    "owner-dies": (1, r"rank 0 on \w+ was killed"),
    "visitor-dies": (1, r"rank 1 on \w+ was killed"),
    "owner-overwrites": (2, r"rank 0 on \w+ called gcoll_comm_abort"),
    "owner-frees": (2, r"rank 0 on \w+ called gcoll_comm_abort"),
}


def kernel_copies():
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    unfiltered = "Seccomp:\t0" in Path("/proc/self/status").read_text()
    return unfiltered and (not yama.exists() or int(yama.read_text()) == 0)


def results_of(cluster, command, ranks, **options):
    """The bytes that the kernel copied, and how many ranks mapped a peer's memory."""
    result = cluster.run(f"srun --gcoll -K -n{ranks} {command}", **options)
    assert_right(result, ranks)
    return [
        sum(map(int, re.findall(rf"{name}=(\d+)", result.stdout))) for name in ("kernel", "mapped")
    ]


@pytest.mark.parametrize(("nodes", "ranks"), [(1, 2), (1, 3), (1, 6), (2, 4)])
def test_every_operation_gives_the_same_bits_on_any_memory(cluster, build, nodes, ranks):
    command = f"-N{nodes} --ntasks-per-node={ranks // nodes} {build('memory_results')}"
    kernel, mapped = results_of(cluster, command, ranks)
    assert mapped == ranks
    assert kernel > 0 or not kernel_copies()


def test_a_progress_thread_gives_the_same_bits(cluster, build):
    environment = {"GCOLL_PROGRESS": "thread"}
    assert results_of(cluster, f"-N1 {build('memory_results')}", 2, env=environment)[1] == 2


@pytest.mark.parametrize("hindrance", ["namespace", "filter", "late-filter", "undumpable"])
def test_results_are_right_where_the_kernel_must_not_copy(cluster, build, hindrance):
    wrapper = OWN_PIDS if hindrance == "namespace" else ""
    command = f"-N1 {wrapper} {build('memory_results')} {hindrance}"
    # The leak checker needs to trace its process.
    kernel, mapped = results_of(cluster, command, 2, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert mapped == 2
    assert kernel == 0


@pytest.mark.parametrize("cramped", ["0", "1", "01"])
def test_results_are_right_without_room_to_map_a_peer(cluster, build, cramped):
    _, mapped = results_of(cluster, f"-N1 {build('memory_results')} cramped-{cramped}", 2)
    assert mapped == 2 - len(cramped)


@pytest.mark.parametrize(
    "scenario", ["bad-pointers", "active-requests", "forked-child", "different-counts"]
)
def test_misuse_is_an_error_that_changes_nothing(cluster, build, scenario):
    assert_right(cluster.run(f"srun --gcoll -K -N1 -n2 {build('memory_rules')} {scenario}"), 2)


@pytest.mark.parametrize("limit", ["-f", "-v"])
def test_a_limit_refuses_only_what_is_beyond_it(cluster, build, pytestconfig, limit):
    if limit == "-v" and pytestconfig.getoption("sanitize"):
        pytest.skip("the sanitizers reserve terabytes")
    command = f"ulimit {limit} 900000; gcoll run -n 2 {build('memory_rules')} limited"
    assert_right(cluster.run(command), 2)


def test_a_tasks_second_program_gets_fresh_memory(cluster, build):
    program = f"{build('memory_rules')} untidy"
    assert_right(cluster.run(f"srun --gcoll -K -N1 -n2 sh -c '{program} && {program}'"), 4)


@pytest.mark.parametrize("way", ["allreduce", "scatter", "message", "kernel"])
@pytest.mark.parametrize("fate", FATES)
def test_a_fault_during_a_visit_is_a_named_error(cluster, build, way, fate):
    survivors, words = FATES[fate]
    if way == "kernel" and not kernel_copies():
        pytest.skip("this machine forbids process_vm_readv")
    launch = f"srun --gcoll -K0 -N1 -n2 -D {fresh_directory(cluster)}"
    result = cluster.run(f"{launch} {build('memory_faults')} {way} {fate}")
    assert len(re.findall(f"is right: .*{words}", result.stdout)) == survivors, result


@pytest.mark.parametrize("ranks", [2, 5])
def test_an_abort_at_any_moment_gives_no_wrong_result(cluster, build, ranks):
    assert_right(cluster.run(f"srun --gcoll -K -N1 -n{ranks} {build('memory_aborts')}"), ranks)
