"""Which exchange a step gets, and that every kind of step is one world by either."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cluster import wait_until
from steps import (
    EXCHANGES,
    assert_right,
    fresh_directory,
    logged_outcome,
    mounted,
    output_of,
    run_batch,
    sentences_of,
)

ASYNC = "OMPI_MCA_pmix_base_async_modex"


def exchange_of(cluster, command, size, **options):
    with logged_outcome(cluster) as lines:
        assert output_of(cluster.run(command, **options)).count(f" of {size},") == size
    [exchange] = {line.split(";")[0].split()[-1] for line in lines}
    return exchange


@pytest.mark.pmix
@pytest.mark.parametrize(
    ("options", "environment", "expected"),
    [
        ("", {}, "pmix"),
        ("--mpi=none", {}, "direct"),
        ("--mpi=pmi2", {}, "direct"),
        ("--mpi=cray_shasta", {}, "direct"),
        ("", {"SLURM_MPI_TYPE": "pmi2"}, "direct"),
        ("--gcoll-exchange=direct", {}, "direct"),
        ("--gcoll-exchange=direct --mpi=pmix --export=NONE", {}, "direct"),
        ("--gcoll-exchange DIRECT", {"GCOLL_EXCHANGE": "pmix"}, "direct"),
        ("", {"GCOLL_EXCHANGE": "direct"}, "direct"),
        ("", {ASYNC: "1"}, "direct"),
        ("", {ASYNC: "false"}, "pmix"),
        ("", {"PMIX_MCA_gds": "^ds12"}, "direct"),
        ("--gcoll-exchange=pmix", {ASYNC: "1"}, "pmix"),
    ],
)
def test_the_exchange_suits_the_step(cluster, hello, options, environment, expected):
    command = f"srun --gcoll {options} -N3 -n5 -m cyclic {hello}"
    assert exchange_of(cluster, command, 5, env=environment) == expected


def test_async_modex_in_the_users_file_is_seen(cluster, hello):
    home = fresh_directory(cluster)
    (home / ".openmpi").mkdir()
    lines = "# mine\npmix_base_async_modex = 0\npmix_base_async_modex = true\r\n"
    (home / ".openmpi" / "mca-params.conf").write_text(lines)
    assert exchange_of(cluster, f"srun --gcoll -N2 {hello}", 2, env={"HOME": home}) == "direct"


@contextlib.contextmanager
def paths_looked_up(cluster, node, log):
    """Afterwards `log` has the calls on paths by all that the node's slurmd has started."""
    [slurmd] = cluster.processes("slurmd", node)
    command = ["strace", "-f", "-e", "trace=%file", "-o", log, "-p", str(slurmd)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            assert "attached" in tracer.stderr.readline()
            yield
        finally:
            tracer.terminate()
            tracer.communicate()


@pytest.mark.parametrize("exchange", EXCHANGES)
def test_a_node_looks_at_each_file_in_the_home_once(cluster, hello, exchange):
    home, log = fresh_directory(cluster), fresh_directory(cluster) / "log"
    (home / ".rccl.conf").write_text("NCCL_DEBUG=WARN\n")
    command = f"srun --gcoll --mpi={'pmix' if exchange == 'pmix' else 'none'} -w n[1-2] -n8 {hello}"
    with paths_looked_up(cluster, "n1", log):
        assert exchange_of(cluster, command, 8, env={"HOME": home}) == exchange
    names = re.findall(rf'"{home}/([^"]+)"', log.read_text())
    assert ".rccl.conf" in names and sorted(names) == sorted(set(names))


@pytest.mark.pmix
def test_the_users_pmix_settings_reach_every_task(cluster, hello):
    home, log = fresh_directory(cluster), fresh_directory(cluster) / "log"
    (home / ".pmix").mkdir()
    (home / ".pmix" / "mca-params.conf").write_text("# mine\n")
    command = f"srun --gcoll -w n[1-2] -n4 -m cyclic {hello}"
    with paths_looked_up(cluster, "n1", log):
        assert exchange_of(cluster, command, 4, env={"HOME": home}) == "pmix"
    assert log.read_text().count(f"{home}/.pmix/mca-params.conf") >= 2


@pytest.mark.pmix
def test_an_outer_steps_pmix_is_not_mistaken_for_ones_own(cluster, hello):
    inner = f"srun --overlap --gcoll --mpi=none -N2 -n2 {hello}"
    assert exchange_of(cluster, f"salloc -N2 srun --mpi=pmix -N1 -n1 {inner}", 2) == "direct"


def test_a_nodes_own_problem_is_named_in_the_direct_exchange(cluster):
    cluster.set_plugstack(cluster.plugstack_line(arguments="tuning=/nonesuch"), ["n2", "n3"])
    for _ in range(10):
        [sentence] = sentences_of(cluster.run("srun --gcoll-exchange=direct -w n[1-3] true"))
        assert sentence.startswith("on node n2, ") and "/nonesuch" in sentence


def test_pmix_that_is_asked_for_and_absent_is_an_error(cluster):
    [sentence] = sentences_of(cluster.run("srun --gcoll-exchange=pmix --mpi=pmi2 -N3 true"))
    assert "this step has no PMIx" in sentence


@pytest.mark.pmix
@pytest.mark.parametrize("missing", ["mpi_pmix_v*.so", "libpmix.so.2.*"])
def test_a_slurm_without_pmix_goes_direct(make_cluster, hello, missing):
    [path] = {found.resolve() for found in Path("/usr/lib").glob(f"*-linux-gnu/**/{missing}")}
    with make_cluster(nodes=2) as cluster, mounted(cluster, ["login"], "--bind /dev/null", path):
        assert cluster.run("srun --mpi=pmix true").returncode != 0
        assert exchange_of(cluster, f"srun --gcoll -N2 {hello}", 2) == "direct"


def test_the_sites_own_mpi_default_is_kept(make_cluster, hello):
    with make_cluster(nodes=2, slurm_conf=["MpiDefault=pmi2"]) as cluster:
        command = f"srun --gcoll -N2 sh -c '[ $PMI_FD ] && {hello}'"
        assert exchange_of(cluster, command, 2) == "direct"
        [sentence] = sentences_of(cluster.run("srun --gcoll-exchange=pmix -N2 true"))
        assert "use --mpi=pmix" in sentence


@pytest.mark.parametrize(
    "launch",
    [
        "srun -n2 {0} : -n1 {0}",
        "salloc -N2 -n2 : -N1 -n1 srun {0} : --export=NONE {0}",
        "salloc -N2 -n2 : -N1 -n1 srun --het-group=0,1 {0}",
        "salloc -N2 -n2 : -N1 -n1 srun --mpi=none --pack-group=0,1 {0}",
        "salloc -N3 -n6 srun -N2 -n2 {0} : -N1 -n1 {0}",
    ],
)
def test_a_heterogeneous_step_is_one_world(cluster, exercise, launch):
    assert_right(cluster.run(launch.format(f"--gcoll {exercise} 1 10 70000"), timeout=20), 3)


@pytest.mark.pmix
def test_a_heterogeneous_step_is_given_pmix_from_slurm_24_11(cluster):
    release = output_of(cluster.run("srun --version")).split()[1]
    variables = output_of(cluster.run("srun --gcoll env : --gcoll env"))
    assert ("PMIX_RANK" in variables) == (release >= "24.11")


@pytest.mark.parametrize(("first", "second"), [("--gcoll", ""), ("", "--gcoll")])
def test_gcoll_on_only_some_components_is_an_error(cluster, first, second):
    [sentence] = sentences_of(cluster.run(f"srun {first} -n2 true : {second} -n1 true"))
    assert "give --gcoll to each" in sentence


def test_components_share_their_settings(cluster):
    step = "srun -N1 -n1 --gcoll-rails=nonesuch0 true : -N1 -n1 {} true"
    [sentence] = sentences_of(cluster.run(f"salloc -N2 {step.format('--gcoll-rails=mgmt0')}"))
    assert "differ in --gcoll-rails" in sentence
    # What is typed for one beats what the next inherits.
    [sentence] = sentences_of(cluster.run(f"salloc -N2 --gcoll-rails=mgmt0 {step.format('')}"))
    assert "'nonesuch0'" in sentence


@pytest.mark.parametrize("exchange", EXCHANGES)
def test_a_failed_launch_is_explained_under_pty(cluster, exchange):
    cluster.set_plugstack(cluster.plugstack_line(arguments="colour=red"), ["n3"])
    terminal = ["python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
    srun = ["srun", "--pty", f"--gcoll-exchange={exchange}", "-N3", "-n6", "-w", "n[1-3]", "true"]
    assert cluster.run([*terminal, *srun]).stdout.count("gcoll: on node n3, ") == 1


def test_a_heterogeneous_batch_job_hands_gcoll_to_every_component(cluster, hello):
    script = f"#SBATCH --gcoll -n2\n#SBATCH hetjob\n#SBATCH -n1\nsrun {hello} : {hello}"
    assert run_batch(cluster, "", script).count(" of 3,") == 3


@pytest.mark.parametrize("exchange", EXCHANGES)
def test_array_elements_and_overlapping_steps_keep_apart(cluster, build, exchange):
    step = f"srun --overlap {build('token')} ${{SLURM_ARRAY_TASK_ID}}"
    options = f"--gcoll-exchange={exchange} --array=1-3 --open-mode=append -N2 -n2 -w n1,n2"
    assert run_batch(cluster, options, f"{step}1 & {step}2; wait").count("is right") == 12


def test_multi_prog_is_one_world_by_the_direct_exchange(cluster, hello):
    listing = fresh_directory(cluster) / "programs"
    listing.write_text(f"0 {hello}\n1-2 /usr/bin/env {hello}\n")
    command = f"srun --gcoll --mpi=none -N2 -n3 --multi-prog {listing}"
    assert exchange_of(cluster, command, 3) == "direct"


@pytest.mark.parametrize("exchange", EXCHANGES)
@pytest.mark.parametrize("bare", [["n1"], ["n2", "n4"]])
def test_nodes_without_the_plugin_are_named(cluster, exchange, bare):
    cluster.set_plugstack("", bare)
    result = cluster.run(f"srun --gcoll-exchange={exchange} --gcoll-timeout=1 -N4 -n8 true")
    [sentence] = sentences_of(result)
    assert re.search(rf"nodes? {', '.join(bare)} did not report", sentence)
    wait_until(lambda: not cluster.processes("gcoll-meet"), "gcoll-meet to end", 5)


@contextlib.contextmanager
def another_release(cluster, node):
    """Gives the node the same programs under another number."""
    # The compiler may keep only the first four letters together.
    own = output_of(cluster.run("gcoll --version")).split()[1].encode()[:4]
    # The prefix may have the number in its name.
    prefix = bytes(cluster.prefix)
    copy = fresh_directory(cluster)
    with contextlib.ExitStack() as mounts:
        for directory in ("lib/slurm", "libexec/gcoll"):
            shutil.copytree(cluster.prefix / directory, copy / directory)
            for path in (copy / directory).iterdir():
                parts = path.read_bytes().split(prefix)
                path.write_bytes(prefix.join(part.replace(own, b"9" + own[1:]) for part in parts))
            bind = f"--bind {copy / directory}"
            mounts.enter_context(mounted(cluster, [node], bind, cluster.prefix / directory))
        yield


@pytest.mark.parametrize("exchange", EXCHANGES)
def test_a_node_with_another_release_is_named_without_a_wait(cluster, exchange):
    with another_release(cluster, "n3"):
        result = cluster.run(f"srun --gcoll-exchange={exchange} -N4 -n8 true", timeout=30)
    [sentence] = sentences_of(result)
    assert sentence.startswith("node n3 has gcoll 9.")


@pytest.mark.pmix
@pytest.mark.slow
def test_64_nodes_launch_by_either_exchange(make_cluster, hello):
    with make_cluster(nodes=64, cpus=1) as cluster:
        for exchange in ("pmix", "direct"):
            command = f"srun --gcoll-exchange={exchange} -N64 {hello}"
            assert exchange_of(cluster, command, 64) == exchange
