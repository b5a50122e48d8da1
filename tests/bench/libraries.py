"""The libraries that are compared: how each is compiled, launched and tuned."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

GCOLL = "gcoll"
NAMES = (GCOLL, "openmpi-debian", "openmpi5", "ucc", "mpich")

_SOURCES = Path(__file__).parent


class Unavailable(Exception):
    """The library is not installed, or a program does not compile against it."""


@dataclass(frozen=True)
class Conditions:
    """What an expert would tell a peer about the job. gcoll is told nothing."""

    oversubscribed: bool
    rails: Sequence[str]


@dataclass(frozen=True)
class Library:
    name: str
    version: str
    srun_option: str
    backend: str
    flags: Sequence[str]
    tuning: Callable[[Conditions], dict[str, str]]


def compile_program(program: str, libraries: Sequence[Library], directory: Path) -> Path:
    """The first library is the backend. A binary is kept until its command or a source changes."""
    units = {program, libraries[0].backend, "workload", "process"}
    units |= {"call_gcoll"} if libraries[-1].name == GCOLL else set()
    units |= {"floor"} if program == "paired" else set()
    binary, stamp = directory / program, directory / f"{program}.stamp"
    argv = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-O3", "-march=native", "-Wall"]
    argv += ["-o", str(binary), *(f"{_SOURCES / unit}.c" for unit in sorted(units))]
    argv += [flag for library in libraries for flag in library.flags]
    changes = {source.name: source.stat().st_mtime_ns for source in sorted(_SOURCES.glob("*.[ch]"))}
    inputs = repr([argv, changes, [library.version for library in libraries]])
    if not binary.exists() or not stamp.exists() or stamp.read_text() != inputs:
        directory.mkdir(parents=True, exist_ok=True)
        _output(argv)
        stamp.write_text(inputs)
    return binary


def find(name: str, prefix: Path, peers: Path) -> Library:
    if name == GCOLL:
        return _gcoll(prefix)
    if name == "openmpi-debian":
        return _debian_open_mpi(name)
    if name == "mpich":
        return _conda(name, peers / "mpich", ["mpich"], "--mpi=pmi2", _tune_mpich)
    if name == "ucc":
        return _conda(name, peers / "openmpi", ["openmpi", "ucc", "ucx"], "--mpi=pmix", _tune_ucc)
    return _conda(name, peers / "openmpi", ["openmpi"], "--mpi=pmix", _tune_open_mpi)


def _gcoll(prefix: Path) -> Library:
    description = prefix / "lib/pkgconfig/gcoll.pc"
    if not description.exists():
        raise Unavailable(f"{description} does not exist")
    version = _output(["pkg-config", "--modversion", description])
    flags = shlex.split(_output(["pkg-config", "--cflags", "--libs", description]))
    flags.append(f"-Wl,-rpath,{prefix}/lib")
    return Library(GCOLL, version, "--gcoll", "backend_gcoll", flags, lambda conditions: {})


def _debian_open_mpi(name: str) -> Library:
    if not shutil.which("mpicc.openmpi"):
        raise Unavailable("libopenmpi-dev is not installed")
    version = _output(["pkg-config", "--modversion", "ompi-c"])
    flags = shlex.split(_output(["pkg-config", "--cflags", "--libs", "ompi-c"]))
    return Library(name, version, "--mpi=pmix", "backend_mpi", flags, _tune_open_mpi)


def _conda(
    name: str,
    home: Path,
    packages: Sequence[str],
    srun_option: str,
    tuning: Callable[[Conditions], dict[str, str]],
) -> Library:
    if not (home / "lib/libmpi.so").exists():
        raise Unavailable(f"not installed in {home}")
    records = [r for package in packages for r in home.glob(f"conda-meta/{package}-[0-9]*.json")]
    version = ", ".join(" ".join(record.name.split("-")[:2]) for record in records)
    flags = [f"-I{home}/include", f"-L{home}/lib", "-lmpi", f"-Wl,-rpath,{home}/lib"]
    return Library(name, version, srun_option, "backend_mpi", flags, tuning)


def _tune_open_mpi(conditions: Conditions) -> dict[str, str]:
    return {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader,tcp",
        "OMPI_MCA_btl_tcp_if_include": ",".join(conditions.rails),
        "OMPI_MCA_mpi_yield_when_idle": str(int(conditions.oversubscribed)),
    }


def _tune_ucx(conditions: Conditions) -> dict[str, str]:
    return {
        "UCX_NET_DEVICES": ",".join(conditions.rails),
        "UCX_MAX_RNDV_RAILS": str(len(conditions.rails)),
    }


def _tune_ucc(conditions: Conditions) -> dict[str, str]:
    return {
        **_tune_open_mpi(conditions),
        **_tune_ucx(conditions),
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
        "OMPI_MCA_coll_ucc_enable": "1",
        "OMPI_MCA_coll_ucc_priority": "100",
    }


def _tune_mpich(conditions: Conditions) -> dict[str, str]:
    # MPICH's yield settings do not give up the CPU; this does, and is up to 50 times faster.
    throttle = {
        "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
        "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "32",
    }
    return _tune_ucx(conditions) | (throttle if conditions.oversubscribed else {})


def _output(argv: Sequence[str | Path]) -> str:
    result = subprocess.run(argv, capture_output=True, text=True)
    if result.returncode != 0:
        raise Unavailable(f"{argv[0]} failed: {result.stderr.strip()}")
    return result.stdout.strip()
