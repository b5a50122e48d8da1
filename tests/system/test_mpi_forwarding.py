"""--gcoll-mpi runs the collectives of unmodified MPI programs, and harms no other program."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from cluster import wait_until
from mpi_libraries import UNBOUND, counts_of, library_named, profiled, system_has_open_mpi_5
from steps import (
    assert_right,
    finish,
    fresh_directory,
    output_of,
    running,
    sentences_of,
    variables_of,
)

pytestmark = [pytest.mark.pmix, pytest.mark.slow]

PROGRAMS = Path(__file__).resolve().parent / "programs"
LIBRARIES = ["openmpi4", "openmpi5", "mpich", "standard"]
SUMS = "3 in all, 2 here\n" * 2 + "3 in all, 1 here\n"
OFF = "gcoll: warning: --gcoll-mpi is off, because "


@pytest.fixture
def library(request):
    return library_named(request, getattr(request, "param", "openmpi4"))


@pytest.fixture
def mpi_sum(library, build):
    return library.build(build, "mpi_sum")


def pmi_option(library):
    """gcoll finds the PMI by itself, except that the standard ABI does not show its MPI."""
    return "--mpi=pmi2" if library.name == "standard" else ""


def assert_sums(result):
    assert sorted(re.findall(r".* here\n", output_of(result))) == sorted(SUMS.splitlines(True))


def gcolls_lines(result):
    return [line for line in result.stderr.splitlines() if "gcoll" in line]


@pytest.mark.parametrize("library", LIBRARIES, indirect=True)
def test_the_traps_of_blocking_collectives(cluster, build, library):
    program = library.build(build, "mpi_blocking")
    options = f"-N2 -n4 {pmi_option(library)}"
    result, profile = profiled(cluster, options, program, library.environment)
    assert_right(result, 4)
    assert counts_of(profile, "left") == {"allreduce": 4 * 8, "bcast": 4 * 3, "others": 4}
    assert len(counts_of(profile, "taken")) == 11 and profile["taken"] >= 4 * 75


@pytest.mark.parametrize("library", LIBRARIES, indirect=True)
def test_the_traps_of_progress_and_persistent_collectives(cluster, build, library):
    program = library.build(build, "mpi_progress")
    options = f"-N2 -n4 {pmi_option(library)}"
    result, profile = profiled(cluster, options, program, library.environment)
    assert_right(result, 4)
    taken = counts_of(profile, "taken")
    assert taken.pop("allreduce") >= 4 * 16
    assert taken == {"barrier": 36, "reduce": 12, "bcast": 16, "allgather": 16, "alltoall": 16}
    assert counts_of(profile, "left") == {"allreduce": 4}


@pytest.mark.parametrize("library", LIBRARIES[:3], indirect=True)
def test_fortran(cluster, pytestconfig, library):
    program = pytestconfig.getoption("programs").resolve() / f"mpi_bindings.{library.name}"
    compiler, flags = "gfortran", [*library.flags, "-DONLY_MPIF"]
    if library.name == "openmpi4":
        compiler, flags = "mpif90.openmpi", [] if system_has_open_mpi_5() else ["-DEXTENSION"]
    elif library.name == "openmpi5":
        flags = [*library.flags, "-lmpi_usempif08", "-lmpi_usempi_ignore_tkr", "-lmpi_mpifh"]
    else:
        flags.append("-lmpifort")
    options = ["-ffree-line-length-none", "-fallow-argument-mismatch", "-w", "-o", program]
    subprocess.run([compiler, PROGRAMS / "mpi_bindings.F90", *options, *flags], check=True)
    result, profile = profiled(cluster, "-N2", program, library.environment)
    assert_right(result, 2)
    bindings = 1 if "-DONLY_MPIF" in flags else 3
    assert counts_of(profile, "taken") == {"allreduce": 4 * bindings, "bcast": 2 * bindings}


@pytest.mark.parametrize(
    ("selection", "taken"),
    [
        ("' MPI_Allreduce , BROADCAST'", {"allreduce": 6}),
        ("multinode", {"allreduce": 3, "barrier": 3}),
    ],
)
def test_the_list_selects(cluster, library, mpi_sum, selection, taken):
    options = f"-N2 -n3 --gcoll-mpi={selection}"
    result, profile = profiled(cluster, options, mpi_sum, library.environment)
    assert_sums(result)
    assert counts_of(profile, "taken") == taken and profile["left"] == 3


def test_a_wrong_list_is_refused(cluster):
    [sentence] = sentences_of(cluster.run("srun --gcoll-mpi=allreduce,MPI_Scan true"))
    assert "gcoll takes no 'MPI_Scan' from MPI; use off, all, barrier, bcast," in sentence


def test_the_profile_as_a_table(cluster, library, mpi_sum):
    flag = "--gcoll-profile"
    result = cluster.run(f"gcoll run -n 2 --mpi {flag} env", env=library.environment)
    assert "libgcoll-mpi.so" in output_of(result)
    result = cluster.run(f"srun --gcoll-mpi {flag} -n1 {mpi_sum}", env=library.environment)
    assert output_of(result) == "1 in all, 1 here\n"
    assert re.search(r"^allreduce +2 +0\nall +3 +0$", result.stderr, re.MULTILINE)


def test_a_profile_without_mpi_preloads_nothing(cluster):
    result = cluster.run("srun --gcoll-profile env")
    assert "LD_PRELOAD" not in variables_of(output_of(result))
    assert "no call of gcoll's was completed" in result.stderr


def test_status_names_the_missing_rank_and_the_communicator(cluster, library, mpi_sum):
    def calls():
        job = cluster.run("squeue --noheader --format=%i").stdout.strip()
        result = cluster.run(f"gcoll status --json {job}")
        steps = json.loads(result.stdout)["steps"] if job and result.returncode == 0 else []
        return [call for step in steps for call in step["calls"] if len(call["ranks"]) == 2]

    directory = fresh_directory(cluster)
    command = f"cd {directory}; exec srun --gcoll-mpi {UNBOUND} -N2 -n3 {mpi_sum} stall"
    with running(cluster, command, env=library.environment) as srun:
        wait_until(lambda: any(call["missing"] for call in calls()), "a missing rank", 60)
        [call] = calls()
        (directory / "go").touch()
        assert_sums(finish(srun))
    assert (call["communicator"], call["call"]) == (
        'the "solver"',
        "allreduce(count 1, int32, sum)",
    )
    assert [(rank["rank"], rank["node"]) for rank in call["missing"]] == [(1, "n1")]


def test_a_mismatch_is_fatal_by_default(cluster, library, mpi_sum):
    command = f"srun --gcoll-mpi {UNBOUND} -N2 {mpi_sum} differ"
    result = cluster.run(command, env=library.environment)
    assert re.search(r"""gcoll, rank .*'the "solver"'.*int32, max""", result.stderr)
    assert result.returncode != 0 and "in all" not in result.stdout


@pytest.mark.parametrize("how", ["preloaded", "linked"])
def test_a_profiler_still_sees_the_calls(cluster, build, library, mpi_sum, how):
    tool = build("mpi_tool", more=["-shared", "-fPIC", *library.flags], suffix=".so")
    environment = library.environment
    if how == "linked":
        mpi_sum = build("mpi_sum", more=[tool, *library.flags], suffix=".tool")
    else:
        mpi_sum, environment = f"sh -c '{mpi_sum}; echo $LD_PRELOAD'", {**environment}
        environment["LD_PRELOAD"] = tool
    result, profile = profiled(cluster, "-N2 -n3", mpi_sum, environment)
    assert_sums(result)
    assert (result.stdout.count("the tool saw"), profile["taken"]) == (6, 9)
    assert how == "linked" or f"{tool}:/" in result.stdout


def test_other_programs_run_as_before(cluster, build):
    serial = build("mpi_optional")
    stubs = build("mpi_optional", more=["-DSTUBS", "-shared", "-fPIC"], suffix=".so")
    stubbed = build("mpi_optional", more=["-Wl,--no-as-needed", stubs], suffix=".stubbed")
    script = f"{serial}; {stubbed}; ls -d /; /usr/bin/python3 -c print\\(1\\)"
    result = cluster.run(f"srun --gcoll-mpi -N2 sh -c '{script}'")
    assert sorted(output_of(result).splitlines()) == sorted(
        ["serial", "barrier 42, old", "/", "1"] * 2
    )
    [line] = gcolls_lines(result)
    assert line.startswith(f"{OFF}{stubs} has neither")


def test_a_program_with_the_address_sanitizer_runs(cluster, build):
    program = build("mpi_optional", more=["-fsanitize=address"], suffix=".asan")
    result = cluster.run(f"srun --gcoll-mpi {program}", env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert output_of(result) == "serial\n"


def test_an_inner_step_decides_for_itself(cluster):
    show = "sh -c 'echo ${GCOLL_TASK_MPI:-off} $LD_PRELOAD'"
    for flag, state in ("", "2047"), ("--gcoll-mpi=off", "off"):
        command = f"salloc -Q --gcoll-mpi -n1 srun srun --overlap {flag} {show}"
        selection, preload = output_of(cluster.run(command)).split()
        assert (selection, preload.count("libgcoll-mpi.so")) == (state, 1)


@pytest.mark.parametrize("library", ["mpich"], indirect=True)
@pytest.mark.parametrize(
    ("launch", "size", "cause"),
    [
        ("srun --gcoll-mpi --mpi=none -N2", 1, "has size 1 and the step 2; for one world, give"),
        ("srun --gcoll-mpi --gcoll-workers=2 -N2", 2, "leave out --gcoll-workers"),
        (
            "srun --gcoll-mpi -n1 sh -c '{mpiexec} -launcher fork -hosts localhost -n 2 $0'",
            2,
            "mpirun started",
        ),
        ("salloc -Q --gcoll-mpi -N2 {mpiexec}", 2, "it starts another launcher"),
    ],
)
def test_ranks_that_are_not_gcolls_are_left_to_mpi(cluster, library, mpi_sum, launch, size, cause):
    command = f"{launch.format(mpiexec=f'{library.home}/bin/mpiexec')} {mpi_sum}"
    result = cluster.run(command, env=library.environment)
    assert output_of(result).count(f"{size} in all") == 2
    [line] = gcolls_lines(result)
    assert cause in line


def test_one_gpu_driver_switches_all_ranks_off(cluster, build, library, mpi_sum):
    empty = Path(
        build(
            "mpi_optional",
            more=["-shared", "-fPIC", "-DMPI_Init=unused", "-Dmain=unseen"],
            suffix=".empty",
        )
    )
    driver = fresh_directory(cluster) / "libze_intel_gpu.so.1"
    driver.write_bytes(empty.read_bytes())
    command = f"sh -c '[ $SLURM_PROCID != 2 ] || LD_PRELOAD=$LD_PRELOAD:{driver}; exec {mpi_sum}'"
    result, profile = profiled(cluster, "-N2 -n3", command, library.environment)
    assert_sums(result)
    assert (profile["taken"], profile["left"]) == (0, 9)
    assert gcolls_lines(result) == [
        f"{OFF}rank 2 has loaded libze_intel_gpu, and its buffers may be on a GPU"
    ]


@pytest.mark.parametrize(
    ("library", "layout"), [("mpich", "-N2"), ("openmpi4", "-n1")], indirect=["library"]
)
def test_a_hidden_mpi_gets_an_error_that_names_the_flag(cluster, library, mpi_sum, layout):
    command = f"srun --gcoll-mpi {layout} sh -c 'p={mpi_sum}; $p'"
    result = cluster.run(command, env=library.environment)
    if library.name == "openmpi4" and system_has_open_mpi_5():
        # One task of that needs no PMI.
        assert output_of(result) == "1 in all, 1 here\n" and not gcolls_lines(result)
    else:
        assert sentences_of(result)[0].endswith(f"give srun --mpi={library.pmi}")
