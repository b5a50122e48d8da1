"""System tests use the installed product as an unprivileged user, in a throwaway cluster."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from cluster import Cluster, enter_sandbox, wait_until  # noqa: E402
from cluster.sandbox import sandboxed_python  # noqa: E402

STRICT_FORTRAN = "-O2 -std=f2018 -pedantic -Wall -Wextra -Werror"


def pytest_addoption(parser):
    parser.addoption("--prefix", type=Path, required=True, help="where gcoll is installed")
    parser.addoption("--programs", type=Path, required=True, help="where to build test programs")
    parser.addoption("--sanitize", default="", help="the sanitizer flags that gcoll was built with")
    parser.addoption("--torch", default="", help="a Python interpreter that has PyTorch")
    parser.addoption("--frameworks", default="", help="a Python with the training frameworks")
    parser.addoption("--mpich", default="", help="where MPICH is installed")
    parser.addoption("--openmpi", default="", help="where Open MPI 5 is installed")
    parser.addoption("--mpi4py", default="", help="a directory with mpi4py and its `test` folder")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: repeats launches; left out under the sanitizers")
    config.addinivalue_line("markers", "pmix: needs Slurm's PMIx plugin")
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        config.option.programs = Path(f"{config.option.programs}-{worker}")
    elif config.getoption("numprocesses", None):
        return
    config.getoption("programs").mkdir(parents=True, exist_ok=True)
    enter_sandbox(visible_paths(config))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Under `-n`, each worker has a sandbox, and so clusters and processes, of its own."""
    for spec in specs:
        spec.python = shlex.join([*sandboxed_python(), "-B"])


def visible_paths(config):
    paths = [config.getoption("prefix"), config.getoption("programs"), HERE.parent.parent]
    for option in "torch", "frameworks":
        if config.getoption(option):
            paths.append(Path(config.getoption(option)).parent.parent)
    for option in "mpich", "openmpi", "mpi4py":
        if config.getoption(option):
            paths.append(Path(config.getoption(option)))
    if os.environ.get("GCOLL_TEST_TOPOLOGIES"):
        paths.append(Path(os.environ["GCOLL_TEST_TOPOLOGIES"]))
    return [path.resolve() for path in paths]


@pytest.fixture(scope="session")
def prefix(pytestconfig):
    return pytestconfig.getoption("prefix").resolve()


@pytest.fixture(scope="session")
def build(pytestconfig, prefix):
    """build("a", "b") compiles programs/a.c and b.c as a user would, and gives the program."""
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    query = ["pkg-config", "--cflags", "--libs", "gcoll"]
    flags = shlex.split(subprocess.check_output(query, env=environment, text=True))
    flags += shlex.split(pytestconfig.getoption("sanitize"))
    flags += ["-std=c11", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]
    built = set()

    def compile_once(*names, compiler="cc", more=(), suffix=""):
        sources = [
            name if isinstance(name, Path) else HERE / "programs" / f"{name}.c" for name in names
        ]
        program = pytestconfig.getoption("programs").resolve() / sources[-1].stem
        program = program.with_suffix(suffix)
        if program not in built:
            subprocess.run([compiler, *sources, *flags, *more, "-lm", "-o", program], check=True)
            built.add(program)
        return str(program)

    return compile_once


@pytest.fixture(scope="session")
def fortran(pytestconfig, prefix):
    """fortran(SOURCE) compiles a program as docs/fortran.md says, and gives it."""
    directory = pytestconfig.getoption("programs").resolve()
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}

    def gfortran(words, *arguments):
        command = ["sh", "-c", f"gfortran {STRICT_FORTRAN} {words}", "sh", *arguments]
        subprocess.run(command, cwd=directory, env=environment, check=True)

    def program(source, flags=""):
        flags += f" {pytestconfig.getoption('sanitize')}"
        gfortran(f'{flags} "$1" gcoll.o $(pkg-config --libs gcoll) -o {source.stem}', source)
        return directory / source.stem

    gfortran('-c "$(pkg-config --variable=fortran_source gcoll)"')
    return program


@pytest.fixture(scope="session")
def hello(build):
    return build(HERE.parent.parent / "examples" / "hello.c")


@pytest.fixture(scope="session")
def exercise(build):
    return build("exercise", "exercise_model")


@pytest.fixture(scope="session")
def torch_python(pytestconfig):
    if not (python := pytestconfig.getoption("torch")):
        pytest.skip("needs --torch=PYTHON, an interpreter that has PyTorch")
    return python


@pytest.fixture(scope="session")
def torch_env(torch_python):
    """In which `python` and `torchrun` have PyTorch."""
    return {"PATH": f"{Path(torch_python).parent}:/usr/bin:/bin", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="session")
def mpich(pytestconfig):
    """Where MPICH is installed."""
    if not (home := pytestconfig.getoption("mpich")):
        pytest.skip("needs --mpich=PREFIX")
    return home


@pytest.fixture(scope="session")
def build_with_mpich(build, mpich):
    library = [f"-I{mpich}/include", f"-L{mpich}/lib", f"-Wl,-rpath,{mpich}/lib", "-lmpi"]
    return lambda name: build(name, more=library, suffix=".mpich")


@pytest.fixture(scope="session")
def make_cluster(pytestconfig, prefix):
    """For `with make_cluster(nodes=..., ...) as cluster`."""
    return lambda **options: Cluster(prefix, visible=visible_paths(pytestconfig), **options)


@pytest.fixture(scope="session")
def shared_cluster(make_cluster):
    with make_cluster(nodes=4, cpus=8) as running:
        yield running


@pytest.fixture
def cluster(shared_cluster):
    """4 nodes of 8 CPUs. A test must leave no agent behind, and no node drained."""
    yield shared_cluster
    shared_cluster.cancel_jobs()
    shared_cluster.set_plugstack(shared_cluster.plugstack_line())
    wait_until(lambda: not shared_cluster.processes("gcoll-agent"), "the agents to end", 5)
    # Backfill, which starts heterogeneous jobs, leaves idle nodes marked as planned for a moment.
    assert set(shared_cluster.node_states().values()) <= {"idle", "planned"}
