"""The MPI libraries that --gcoll-mpi is tested under, and launches with a profile."""

import json
import shlex
import subprocess
from dataclasses import dataclass

import pytest
from steps import MPI_ENVIRONMENT, MPICH_ENVIRONMENT, fresh_directory

# The nodes share this machine's cores, and each would bind its ranks to the same ones.
UNBOUND = "--gcoll-bind=none --kill-on-bad-exit"
# Without these, MPICH spins through its time slice while it waits.
MPICH_YIELDS = {
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "32",
}


@dataclass
class Library:
    name: str
    flags: list[str]
    environment: dict[str, str]
    # What srun needs without --gcoll-mpi, or for a command that does not show the library.
    pmi: str
    home: str = ""

    def build(self, build, name):
        return build(name, more=self.flags, suffix=f".{self.name}")


def conda_flags(home, *more):
    return [f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", *more]


def system_has_open_mpi_5():
    """Then the library that the tests call openmpi4, which is the system's, is that."""
    return subprocess.call(["pkg-config", "--atleast-version=5", "ompi-c"]) == 0


def library_named(request, name):
    if name == "openmpi4":
        query = ["pkg-config", "--cflags", "--libs", "ompi-c"]
        flags = shlex.split(subprocess.check_output(query, text=True))
        # Debian 12 switches off the only component that has windows over TCP. Debian 13 has
        # Open MPI 5, which lacks that component.
        windows = {} if system_has_open_mpi_5() else {"OMPI_MCA_osc": "pt2pt"}
        return Library(name, flags, {**MPI_ENVIRONMENT, **windows}, "pmix")
    if name == "openmpi5":
        if not (home := request.config.getoption("openmpi")):
            pytest.skip("needs --openmpi=PREFIX")
        return Library(name, conda_flags(home, "-lmpi"), MPI_ENVIRONMENT, "pmix", home)
    home = request.getfixturevalue("mpich")
    linking = ["-DMPI_ABI", "-lmpi_abi"] if name == "standard" else ["-lmpi"]
    environment = {**MPICH_ENVIRONMENT, **MPICH_YIELDS}
    return Library(name, conda_flags(home, *linking), environment, "pmi2", home)


def profiled(cluster, options, command, env, timeout=120):
    """The result of a step with --gcoll-mpi, which must succeed, and its profile's MPI part."""
    directory = fresh_directory(cluster)
    flags = f"--gcoll-mpi {UNBOUND} --gcoll-profile='the profile' {options}"
    result = cluster.run(f"cd {directory}; srun {flags} {command}", env=env, timeout=timeout)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    return result, json.loads((directory / "the profile").read_text())["mpi"]


def counts_of(profile, kind):
    """The collectives' counts of "taken" or "left" that are not 0."""
    return {name: counts[kind] for name, counts in profile["collectives"].items() if counts[kind]}
