"""Device buffers and NCCL communicators: the real modules, against the doubles in tests/gpu."""

import json
import re
import subprocess
import sys

import pytest
from gpu_doubles import TOP, bundle, cuda_root, doubles, workshop  # noqa: F401
from steps import fresh_directory, output_of

ARGUMENT, STATE, SYSTEM, PEER, MISMATCH, ABORTED, TIMEOUT = -1, -2, -5, -6, -7, -8, -9
ENGINE, NCCL, HIP_ENGINE, RCCL = "cuda none", "cuda nccl", "hip none", "hip rccl"
BOTH_PATHS = pytest.mark.parametrize("libraries", [ENGINE, NCCL])
TWO = "gcoll run -n 2"
RECONNECT = {"DOUBLE_RECONNECT": "1"}
OWN_GPU = "sh -c 'GCOLL_TASK_DEVICE=$GCOLL_LOCAL_RANK exec \"$@\"' sh"


@pytest.fixture
def launch(cluster, doubles):  # noqa: F811
    """Gives each rank a GPU of its own, unless it is `shared`."""

    def run(launcher, command, libraries, *, shared=False, **variables):
        env = {
            "LD_LIBRARY_PATH": ":".join(str(doubles / name) for name in libraries.split()),
            "DOUBLE_NCCL_DIR": str(fresh_directory(cluster)),
            "DOUBLE_GPUS": "1" if shared else "8",
            "DOUBLE_TRACE": "1",
            **variables,
        }
        result = cluster.run(f"{launcher} {'' if shared else OWN_GPU} {command}", env=env)
        assert "misuse" not in result.stderr, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def rules(workshop):  # noqa: F811
    return workshop.program("gpu_rules", "rules.c", "device.c")


@pytest.fixture(scope="session")
def check(bundle):  # noqa: F811
    return bundle / "check"


def used(result):
    return set(re.findall(r"double: used (.*)", result.stderr))


def told(result):
    """(code, sentence) for each line, rank by rank."""
    lines = sorted(result.stdout.splitlines(), key=lambda line: line.split(":")[0])
    return [(int(line.split(" ", 2)[1]), line.split(" ", 2)[2]) for line in lines]


def assert_told(result, count, code, *words):
    assert [each for each, _ in told(result)] == [code] * count, result.stdout + result.stderr
    assert all(word in sentence for _, sentence in told(result) for word in words), result.stdout


@pytest.mark.parametrize("libraries", [ENGINE, HIP_ENGINE])
def test_the_doubles_guard_their_memory_and_defer_their_work(launch, rules, libraries):
    assert_told(launch("gcoll run -n 1", f"{rules} strictness", libraries), 1, 0)


def test_the_check_passes_on_the_doubles_wherever_it_is_put(launch, bundle):  # noqa: F811
    result = launch("", f"{bundle}/run --quick", NCCL, shared=True)
    assert output_of(result).endswith("\n0 stages failed\n")
    assert result.stdout.count("are right") == 8 and result.stdout.count("% of the copy") == 10
    assert {"IPC", "the plugin", "ncclCommSplit", "ncclCommInitRankScalable"} <= used(result)


@pytest.mark.parametrize("program", ["check", "gcoll", "gcoll-agent", "gcoll-task"])
def test_the_check_needs_only_the_c_library(bundle, program):  # noqa: F811
    """The last two are started without the loader's variables."""
    environment = {} if "-" in program else {"LD_LIBRARY_PATH": str(bundle / "lib")}
    listing = subprocess.check_output(["ldd", bundle / program], env=environment, text=True)
    outside = {name for name, path in re.findall(r"(\S+) => (\S+)", listing) if "moved" not in path}
    assert outside <= {"libc.so.6", "libm.so.6"}


def test_the_check_fails_without_a_gpu(launch, bundle):  # noqa: F811
    result = launch("", f"{bundle}/run", ENGINE, shared=True, DOUBLE_GPUS="0")
    assert result.returncode == 1 and "finds no GPU (CUDA_ERROR_NO_DEVICE)" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "libraries", "path", "variables", "expected"),
    [
        ("srun --gcoll -N2 -n5", ENGINE, "engine", {}, {"IPC", "a reduction kernel"}),
        ("srun --gcoll -N3 -n5 -m cyclic", NCCL, "nccl", RECONNECT, {"ncclAllReduce", "ncclSend"}),
        ("srun --gcoll -N3 -n5", ENGINE, "engine", {"GCOLL_ALGORITHM": "relayed"}, {"IPC"}),
        (TWO, HIP_ENGINE, "engine", {"DOUBLE_HIP_6": "1"}, {"IPC", "the move kernel"}),
        ("srun --gcoll-nccl-net -N2 -n3", RCCL, "nccl", {}, {"ncclCommInitRank", "the plugin"}),
    ],
)
def test_every_collective_is_right(launch, check, launcher, libraries, path, variables, expected):
    result = launch(launcher, f"{check} collectives {path} --quick", libraries, **variables)
    assert "are right" in output_of(result) and expected <= used(result)


@pytest.mark.parametrize("failure", ["share", "borrow"])
def test_data_is_staged_where_ipc_is_refused(launch, failure):
    options = "--device --json -c all -b 256K -e 256K --milliseconds 1"
    result = launch(TWO, f"gcoll bench {options}", ENGINE, DOUBLE_FAIL=failure)
    assert {row["wrong"] for row in json.loads(output_of(result))["results"]} == {0}
    assert "IPC" not in used(result)


def test_staged_messages_cross_a_fabric(launch):
    """Some are large enough to be registered."""
    options = "--device --json -c allreduce,allgather -a all -b 16M -e 16M --milliseconds 1"
    result = launch("srun --gcoll-transport=ofi:tcp -N2 -n2", f"gcoll bench {options}", ENGINE)
    assert {row["wrong"] for row in json.loads(output_of(result))["results"]} == {0}


def test_one_rank_without_nccl_takes_all_to_the_engine(launch, doubles):  # noqa: F811
    hiding = f"[ $GCOLL_RANK = 0 ] || LD_LIBRARY_PATH={doubles}/none:$LD_LIBRARY_PATH"
    bench = "gcoll bench --device -b 8 -e 8 --milliseconds 1"
    result = launch(TWO, f"sh -c '{hiding}; exec {bench}'", NCCL)
    assert "CUDA buffers" in output_of(result) and "recursive-doubling" in result.stdout
    assert not any(name.startswith("nccl") for name in used(result))


def test_the_bench_names_what_runs_on_nccl(launch):
    options = "--device --json --prepared -c allreduce,alltoall -b 64 -e 64K -f 1024"
    result = launch("srun --gcoll -N2 -n4", f"gcoll bench {options} --milliseconds 1", NCCL)
    report = json.loads(output_of(result))
    assert report["device"] == "CUDA" and {row["wrong"] for row in report["results"]} == {0}
    chosen = [row["algorithm"] for row in report["results"]]
    assert chosen == ["nccl", "nccl", "aggregated", "pairwise"]


def test_bad_buffers_are_rejected_by_name(launch, rules):
    result = launch(TWO, f"{rules} rejections", ENGINE)
    assert output_of(result) and [code for code, _ in told(result)] == [ARGUMENT] * 4
    causes = ["input is in host memory", "output is in host memory"]
    causes += ["output is on GPU 1, but this rank's GPU is 0", "aligned to its 4-byte"]
    assert all(cause in line for cause, (_, line) in zip(causes, told(result), strict=True))


@BOTH_PATHS
@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ("host-first", ["sum) on device buffers", "sum) on host buffers"]),
        ("host-later", ["sum) on device buffers", "sum) on host buffers"]),
        ("counts", ["count 100000", "count 99999"]),
    ],
)
def test_ranks_that_disagree_are_told(launch, rules, libraries, scenario, words):
    assert_told(launch(TWO, f"{rules} {scenario}", libraries), 2, MISMATCH, *words)


@BOTH_PATHS
def test_a_bundled_block_of_another_count_is_found(launch, rules, libraries):
    result = launch("srun --gcoll -N2 -n4", f"{rules} block-counts", libraries)
    assert_told(result, 4, MISMATCH, "in alltoallv, rank 0 on n1 sends rank 3")


@BOTH_PATHS
def test_a_rank_without_buffers_still_carries_bundles(launch, rules, libraries):
    result = launch("srun --gcoll -N2 -n3", f"{rules} idle-rank", libraries)
    assert output_of(result)
    assert_told(result, 3, 0)


@BOTH_PATHS
@pytest.mark.parametrize("scenario", ["background", "queued", "not-a-number", "hasty-exit"])
def test_the_hosts_rules_hold(launch, rules, libraries, scenario):
    result = launch(TWO, f"{rules} {scenario}", libraries)
    assert output_of(result)
    assert_told(result, 2, 0)
    assert ("ncclCommDestroy" in used(result)) == ((libraries, scenario) == (NCCL, "queued"))


def test_an_exit_waits_until_nccl_has_destroyed_a_communicator(launch, rules):
    result = launch(TWO, f"{rules} hasty-free", NCCL)
    assert output_of(result) and result.stderr.count("used ncclCommDestroy") == 2


@BOTH_PATHS
def test_pythons_managed_and_empty_arrays_take_the_right_path(launch, libraries):
    command = f"{sys.executable} -B {TOP}/tests/gpu/arrays.py"
    result = launch("gcoll run -n 3", command, libraries, PYTHONPATH=f"{TOP}/runtime/python")
    assert output_of(result).count("right") == 3


@pytest.mark.parametrize(
    ("libraries", "scenario", "code", "words"),
    [
        (ENGINE, "order", 0, ""),
        (NCCL, "order", MISMATCH, "start collectives in one order"),
        (ENGINE, "capture", STATE, "the stream is being captured"),
        (NCCL, "capture", 0, ""),
    ],
)
def test_where_the_paths_differ(launch, rules, libraries, scenario, code, words):
    result = launch(TWO, f"{rules} {scenario}", libraries)
    assert output_of(result)
    assert_told(result, 2, code, words)


@BOTH_PATHS
@pytest.mark.parametrize(("scenario", "cause"), [("death", "signal 9"), ("desertion", "exited")])
def test_a_lost_rank_ends_the_stream_and_is_named(launch, rules, libraries, scenario, cause):
    result = launch("gcoll run -n 3", f"{rules} {scenario}", libraries)
    assert_told(result, 2, PEER, "rank 1", cause)
    assert ("ncclCommAbort" in used(result)) == (libraries == NCCL)


@pytest.mark.parametrize("prebuilt", ["", "world"])
def test_nccl_is_not_aborted_under_a_call_that_waits_for_a_dead_peer(launch, rules, prebuilt):
    command = f"{rules} death-unconnected libnccl.so.2"
    result = launch(TWO, command, NCCL, GCOLL_NCCL_PREBUILD=prebuilt)
    assert_told(result, 1, PEER, "rank 1", "signal 9")
    assert "ncclCommAbort" in used(result)


def test_an_old_nccl_gets_a_blocking_communicator_that_is_still_aborted(launch, rules):
    result = launch("gcoll run -n 3", f"{rules} death", NCCL, DOUBLE_OLD="1")
    assert_told(result, 2, PEER, "rank 1", "signal 9")
    assert "ncclCommAbort" in used(result)


def test_a_build_for_gcolls_own_use_is_aborted_at_its_deadline(launch, rules):
    result = launch(TWO, f"{rules} plain", NCCL, DOUBLE_FAIL="hang:1", GCOLL_COLLECTIVE_TIMEOUT="2")
    assert_told(result, 2, TIMEOUT)
    assert result.stderr.count("used ncclCommAbort") == 2


def test_a_rank_that_fails_with_its_call_queued_is_named(launch, rules):
    assert_told(launch(TWO, f"{rules} failure-queued", NCCL), 1, PEER, "rank 1", "status 3")


def test_a_rank_that_dies_in_a_build_is_named(launch, rules):
    result = launch(TWO, f"{rules} plain", NCCL, DOUBLE_FAIL="die:1")
    assert_told(result, 1, PEER, "rank 1", "signal 9")


def test_the_deadline_ends_a_call_that_waits_for_room_on_its_stream(launch, rules):
    variables = {"DOUBLE_QUEUE": "6", "GCOLL_COLLECTIVE_TIMEOUT": "2"}
    result = launch(TWO, f"timeout 25 {rules} flood", NCCL, **variables)
    assert_told(result, 1, TIMEOUT, "seconds: rank 1 on")


@BOTH_PATHS
def test_the_lock_is_free_whenever_work_goes_on_the_programs_stream(launch, rules, libraries):
    assert_told(launch(TWO, f"{rules} launch-unlocked", libraries), 2, 0)


@pytest.mark.parametrize(
    ("wrapper", "code"), [("", 0), ("env -u NCCL_NET_PLUGIN_REF_COUNT", SYSTEM)]
)
def test_the_plugin_outlasts_nccls_last_communicator(launch, rules, wrapper, code):
    result = launch(f"{TWO} --nccl-net", f"{wrapper} {rules} rebuild", NCCL)
    assert_told(result, 2, code)
    assert "the plugin" in used(result)


def test_nccl_is_aborted_while_gcoll_waits_for_a_stream_behind_it(launch, rules):
    assert_told(launch(TWO, f"{rules} one-queue", NCCL), 1, ABORTED)


@BOTH_PATHS
def test_the_deadline_ends_the_stream_and_names_the_absent_rank(launch, rules, libraries):
    result = launch(TWO, f"{rules} absence", libraries, GCOLL_COLLECTIVE_TIMEOUT="2")
    assert_told(result, 1, TIMEOUT, "seconds: rank 1 on")


@pytest.mark.parametrize(
    ("failure", "cause"), [("late:0", "NCCL failed"), ("init:0", "ncclCommInitRank failed")]
)
def test_nccls_failure_on_one_rank_reaches_all(launch, rules, failure, cause):
    result = launch(TWO, f"{rules} plain", NCCL, DOUBLE_FAIL=failure)
    assert_told(result, 2, SYSTEM, "on rank 0", cause)


def test_a_driver_that_is_loaded_late_is_noticed(launch, rules):
    result = launch(TWO, f"{rules} late-driver", ENGINE, shared=True, GCOLL_TASK_DEVICE="0")
    assert output_of(result)
    assert_told(result, 2, 0)


def test_a_host_program_loads_no_gpu_library(launch, hello):
    variables = {"LD_DEBUG": "files", "GCOLL_NCCL_PREBUILD": "world"}
    result = launch(f"{TWO} --nccl-net", hello, NCCL, **variables)
    loaded = set(re.findall(r"file=(\S+)", result.stderr))
    assert output_of(result) and "libgcoll.so.0" in loaded
    assert not [name for name in loaded if re.search("cuda|hip|[nr]ccl", name)]


@pytest.mark.parametrize(
    ("library", "variables", "code", "words"),
    [
        ("", {}, SYSTEM, "has loaded neither NCCL nor RCCL"),
        ("libnccl.so.2", {"shared": True}, STATE, "ranks 0 and 1 share a GPU"),
        ("libnccl.so.2", {"DOUBLE_GPUS": "1"}, SYSTEM, "is 1, but CUDA shows 1 GPUs"),
        ("libnccl.so.2", {"shared": True, "GCOLL_TASK_DEVICE": "one"}, SYSTEM, "=one is not valid"),
        ("libnccl.so.2", {"DOUBLE_FAIL": "hang:1", "GCOLL_COLLECTIVE_TIMEOUT": "1"}, TIMEOUT, ""),
    ],
)
def test_a_communicator_that_cannot_be_had_is_an_error_on_all(
    launch, rules, library, variables, code, words
):
    result = launch(TWO, f"{rules} get {library}", NCCL, **variables)
    assert output_of(result)
    assert_told(result, 2, code, words)


@pytest.fixture(scope="module")
def gpu_cluster(make_cluster):
    with make_cluster(nodes=1, cpus=4, gpus=2) as running:
        yield running


@pytest.mark.parametrize(
    ("visible", "chosen", "gpus"),
    [
        ("0,1", "", ["0 0000:c1:00.0", "1 0000:c2:00.0"]),
        ("1,0", "", ["1 0000:c1:00.0", "0 0000:c2:00.0"]),
        ("$SLURM_LOCALID", "", ["0 0000:c1:00.0", "0 0000:c2:00.0"]),
        ("$((1 - SLURM_LOCALID))", "", ["0 0000:c2:00.0", "0 0000:c1:00.0"]),
        ("0,1", "GCOLL_TASK_DEVICE=$((1 - SLURM_LOCALID))", ["1 0000:c2:00.0", "0 0000:c1:00.0"]),
    ],
)
def test_a_rank_finds_its_gpu_behind_a_wrapper(gpu_cluster, doubles, which, visible, chosen, gpus):  # noqa: F811
    wrapper = f'export CUDA_VISIBLE_DEVICES={visible} {chosen}\nexec "$@"\n'
    (gpu_cluster.work / "wrapper").write_text(wrapper)
    assert opened(gpu_cluster, doubles, f"sh wrapper {which}") == gpus


def test_a_rank_takes_the_gpu_that_its_program_chose(gpu_cluster, doubles, which):  # noqa: F811
    command = f"sh -c '{which} $((1 - SLURM_LOCALID))'"
    assert opened(gpu_cluster, doubles, command) == ["1 0000:c2:00.0", "0 0000:c1:00.0"]


@pytest.fixture(scope="module")
def which(workshop, doubles):  # noqa: F811
    source = TOP / "tests/system/programs/which_gpu.c"
    return workshop.program("which_gpu", source, doubles / "cuda/libcuda.so.1")


def opened(cluster, libraries, command):
    env = {"LD_LIBRARY_PATH": f"{libraries}/cuda:{libraries}/none", "DOUBLE_GPUS": "2"}
    result = cluster.run(f"srun --gcoll -l -n2 --gpus-per-node=2 {command}", env=env)
    return [line.split(": ")[1] for line in sorted(output_of(result).splitlines())]


def test_a_failed_build_can_be_tried_again(launch, rules):
    result = launch(TWO, f"{rules} get-again libnccl.so.2", NCCL, DOUBLE_FAIL="init:1")
    assert output_of(result) and [code for code, _ in told(result)] == [SYSTEM, 0] * 2


@pytest.mark.parametrize(
    ("libraries", "library", "function"),
    [(NCCL, "libnccl.so.2", "ncclCommSplit"), (RCCL, "librccl.so.1", "ncclCommInitRank")],
)
def test_communicators_are_built_while_the_program_starts(
    launch, rules, libraries, library, function
):
    launcher = "srun --gcoll-mesh=dp=2,tp=2 -N2 -n4"
    command = f"{rules} get-late {library}"
    result = launch(launcher, command, libraries, GCOLL_NCCL_PREBUILD=" tp, World,,tp ")
    assert_told(result, 4, 0)
    assert function in used(result)


def test_an_exit_lets_a_build_leave_nccl(launch, rules):
    command = f"{rules} exit-in-build libnccl.so.2"
    result = launch(TWO, command, NCCL, GCOLL_NCCL_PREBUILD="node,cross", DOUBLE_FAIL="slow")
    assert output_of(result)
    assert_told(result, 1, 0)


def test_a_build_that_hangs_does_not_hold_an_exit_beyond_its_deadline(launch, rules):
    variables = {"DOUBLE_FAIL": "hang", "GCOLL_COLLECTIVE_TIMEOUT": "1"}
    command = f"timeout 20 {rules} exit-in-build libnccl.so.2"
    result = launch("gcoll run -n 1", command, NCCL, GCOLL_NCCL_PREBUILD="world", **variables)
    assert result.returncode == 0 and "ncclCommInitRankScalable" in used(result)


def test_an_exit_does_not_wait_for_a_rank_that_has_not_begun_to_build(launch, rules, cluster):
    gone = fresh_directory(cluster) / "gone"
    script = f"[ $GCOLL_RANK = 0 ] || until [ -e {gone} ]; do sleep 0.01; done; "
    script += f"timeout 20 {rules} exit-soon libnccl.so.2; s=$?; touch {gone}; exit $s"
    result = launch(TWO, f"sh -c '{script}'", NCCL, GCOLL_NCCL_PREBUILD="world,node")
    assert output_of(result) and result.stderr == ""
    assert_told(result, 2, 0)


def test_a_part_does_not_wait_for_the_rest_of_the_world(launch, rules):
    result = launch("srun --gcoll-mesh=dp=2,tp=2 -N2 -n4", f"{rules} get-part libnccl.so.2", NCCL)
    assert output_of(result)
    assert_told(result, 2, 0)


def test_nccl_gets_its_stack_whatever_the_limit(launch, rules):
    """A thread's stack is as small under `ulimit -s unlimited`."""
    result = launch(TWO, f"prlimit --stack=2097152 {rules} get libnccl.so.2", NCCL)
    assert_told(result, 2, 0)


def test_an_unknown_name_to_build_ahead_is_an_error(launch, hello):
    result = launch(TWO, hello, NCCL, GCOLL_NCCL_PREBUILD="world,tp")
    assert result.returncode != 0 and "'tp' for GCOLL_NCCL_PREBUILD" in result.stderr


def test_the_example_needs_no_preamble(launch, workshop, doubles):  # noqa: F811
    source, libraries = TOP / "examples/nccl.c", cuda_root() / "lib64"
    workshop.program("nccl_real", source, f"-L{libraries}", "-lnccl", "-lcudart")
    linked = [doubles / "nccl/libnccl.so.2", doubles / "cuda/libcuda.so.1"]
    result = launch(
        "srun --gcoll -N2 --ntasks-per-node=2", workshop.program("nccl", source, *linked), NCCL
    )
    expected = [f"rank {rank} on GPU {rank % 2}: the ranks add up to 6" for rank in range(4)]
    assert sorted(output_of(result).splitlines()) == expected


def test_kernels_for_another_gpu_are_explained(launch):
    result = launch("gcoll run -n 1", "gcoll bench --device", ENGINE, DOUBLE_FAIL="load")
    assert result.returncode == 1 and "with this GPU in CUDA_ARCHS" in result.stderr


def test_only_a_call_that_needs_the_kernels_fails_without_them(launch, rules):
    options = {"shared": True, "GCOLL_TASK_DEVICE": "0", "DOUBLE_FAIL": "load"}
    result = launch("gcoll run -n 1", f"{rules} late-driver", NCCL, **options)
    assert output_of(result) and "ncclAllReduce" in used(result)
    result = launch(TWO, f"{rules} late-driver", ENGINE, **options)
    assert result.returncode != 0 and "with this GPU in CUDA_ARCHS" in result.stdout


def test_host_buffers_do_not_start_hips_runtime(launch, rules):
    result = launch(TWO, f"{rules} host-only libamdhip64.so", HIP_ENGINE)
    assert_told(result, 2, 0)
    assert "HIP's runtime" not in used(result)


def test_a_missing_driver_is_named(launch, rules, workshop):  # noqa: F811
    """With the real NCCL and the real HIP runtime, which sees no GPU in the cluster."""
    (workshop.folder / "doubles/driverless").mkdir(exist_ok=True)
    (workshop.folder / "doubles/driverless/libcuda.so.1").touch()
    result = launch(TWO, f"{rules} get {cuda_root()}/lib64/libnccl.so.2", "driverless")
    assert_told(result, 2, SYSTEM, "the CUDA driver is missing")
    result = launch(
        "gcoll run -n 1", "gcoll bench --device", "driverless", HIP_VISIBLE_DEVICES="-1"
    )
    assert result.returncode == 1 and "the HIP driver finds no GPU" in result.stderr


def test_host_buffers_work_beside_the_real_hip_runtime(launch, rules):
    """The ranks learn through host buffers that none has NCCL."""
    variables = {"LD_DEBUG": "files", "HIP_VISIBLE_DEVICES": "-1"}
    result = launch(TWO, f"{rules} get libamdhip64.so", "none", **variables)
    assert output_of(result) and "gpu-hip.so" in result.stderr
    assert_told(result, 2, SYSTEM, "has loaded neither")


def test_the_module_finds_its_functions_in_cudas_own_stub(launch, workshop):  # noqa: F811
    link = workshop.folder / "doubles/stub/libcuda.so.1"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(cuda_root() / "lib64/stubs/libcuda.so")
    result = launch("gcoll run -n 1", "gcoll bench --device", "stub", HIP_VISIBLE_DEVICES="-1")
    assert "the CUDA driver finds no GPU" in result.stderr
