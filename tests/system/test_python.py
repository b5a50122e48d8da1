"""The Python package, installed by pip, with NumPy and no LD_LIBRARY_PATH."""

import shutil
import subprocess

import pytest
from python_package import (
    PROGRAMS,
    TOP,
    emptied,
    environment_with,
    manual_examples,
    run_example,
    wheel,
)
from steps import assert_right, output_of

pytestmark = pytest.mark.slow

EXAMPLES = manual_examples(with_torch=False)
FETCH = "-c 'import gcoll; print(gcoll.comm())'"


@pytest.fixture(scope="module")
def python(pytestconfig):
    return environment_with(pytestconfig, "from-wheel", wheel(pytestconfig))


@pytest.mark.parametrize(
    ("launcher", "ranks"), [("srun --gcoll -K -N2 -n5", 5), ("gcoll run -n 1", 1)]
)
def test_every_operation_agrees_with_numpy(cluster, python, launcher, ranks):
    assert_right(cluster.run(f"{launcher} {python} -B {PROGRAMS}/python_operations.py"), ranks)


@pytest.mark.parametrize("nodes", [1, 2])
def test_failures_become_exceptions(cluster, python, nodes):
    command = f"srun --gcoll -K -N{nodes} -n2 {python} -B {PROGRAMS}/python_failures.py"
    assert_right(cluster.run(command), 2)


def test_the_memory_of_alloc_lasts_until_its_last_view(cluster, python):
    assert_right(cluster.run(f"srun --gcoll -K -n2 {python} -B {PROGRAMS}/python_memory.py"), 2)


def test_device_arrays_bring_their_stream(cluster, python, prefix):
    recorder = cluster.work / "stream_recorder.so"
    link = [f"-L{prefix}/lib", f"-Wl,--no-as-needed,-rpath,{prefix}/lib", "-lgcoll"]
    source = PROGRAMS / "stream_recorder.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, *link, "-o", recorder], check=True)
    command = f"srun --gcoll -K -n2 {python} -B {PROGRAMS}/python_streams.py"
    assert_right(cluster.run(command, env={"GCOLL_LIBRARY": str(recorder)}), 2)


@pytest.mark.parametrize("command", EXAMPLES)
def test_the_manual_is_right(cluster, python, command):
    run_example(cluster, command, EXAMPLES[command], {"PATH": f"{python.parent}:/usr/bin"})


def test_pip_installs_from_a_git_url(cluster, pytestconfig):
    # The tree under test may be an unpacked release, or have changes that are not committed.
    repository = emptied(pytestconfig, "repository")
    shutil.copytree(TOP / "runtime" / "python", repository / "runtime" / "python")
    (repository / "docs").mkdir()
    for name in "pyproject.toml", "configure.ac", "docs/python.md":
        shutil.copy(TOP / name, repository / name)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in ["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]:
        subprocess.run([*git, *arguments], check=True)
    python = environment_with(pytestconfig, "from-git", f"git+file://{repository}")
    shutil.rmtree(repository)
    command = f"srun --gcoll -K -N2 {python} -B {PROGRAMS}/python_operations.py"
    assert_right(cluster.run(command), 2)
    assert list(python.parents[1].glob("lib/*/site-packages/gcoll/py.typed"))


def test_a_missing_library_says_where_it_was_looked_for(cluster, python):
    errors = cluster.run(f"GCOLL_LIBDIR=/nowhere {python} {FETCH}").stderr
    assert "LibraryError: cannot load libgcoll" in errors
    assert "GCOLL_LIBDIR: /nowhere/libgcoll.so.0" in errors and "LD_LIBRARY_PATH" in errors
    errors = cluster.run(f"GCOLL_LIBRARY=/absent.so srun --gcoll {python} {FETCH}").stderr
    assert "by GCOLL_LIBRARY: /absent.so" in errors
    errors = cluster.run(f"GCOLL_LIBRARY=libm.so.6 {python} {FETCH}").stderr
    assert "LibraryError" in errors and "undefined symbol: gcoll_last_error" in errors


def test_the_loader_serves_where_the_nodes_folder_is_absent(cluster, python, prefix):
    variables = f"env GCOLL_LIBDIR=/nowhere LD_LIBRARY_PATH={prefix}/lib"
    assert "rank 0 of 1" in output_of(cluster.run(f"srun --gcoll {variables} {python} {FETCH}"))


def test_outside_a_step_it_says_how_to_start(cluster, python, prefix):
    errors = cluster.run(f"GCOLL_LIBRARY={prefix}/lib {python} {FETCH}").stderr
    assert "LaunchError: gcoll: this program was not started by gcoll" in errors
