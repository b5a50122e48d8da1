"""What the tests of launches share."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import pytest
from cluster import wait_until

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
MPI_ENVIRONMENT = {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader,tcp",
    "ASAN_OPTIONS": "detect_leaks=0",
}
MPICH_ENVIRONMENT = {
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    # MPICH would take the sockets provider, where MPI_Init hangs now and then, also without gcoll.
    "FI_PROVIDER": "tcp",
    "ASAN_OPTIONS": "detect_leaks=0",
}
# For a test that has an exchange as its parameter.
EXCHANGES = [pytest.param("pmix", marks=pytest.mark.pmix), "direct"]


def output_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_right(result, ranks):
    assert output_of(result).count("is right") == ranks, result.stderr


def sentences_of(result):
    """What gcoll said about a command that failed, without Slurm's own lines."""
    assert result.returncode != 0, result.stdout
    return [line.split("gcoll: ", 1)[1] for line in result.stderr.splitlines() if "gcoll: " in line]


def errors_without_pmix(result):
    """Slurm 22.05 now and then complains of its own PMIx messages."""
    lines = result.stderr.splitlines()
    return [line for line in lines if not line.startswith("slurmstepd") or "gcoll" in line]


def variables_of(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def fresh_directory(cluster):
    """For the gate files of one launch."""
    directory = Path(tempfile.mkdtemp(dir=cluster.work))
    directory.chmod(0o777)
    return directory


def await_file(path):
    wait_until(path.exists, f"{path.name} to appear")


@contextlib.contextmanager
def running(cluster, command, **options):
    with cluster.start(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    output, errors = process.communicate(timeout=40)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run_batch(cluster, options, script):
    """The job's output and errors together."""
    directory = fresh_directory(cluster)
    submission = f"sbatch -D {directory} -o output {options}"
    output_of(cluster.run(submission, input=f"#!/bin/bash\n{script}\n"))
    cluster.await_jobs()
    return (directory / "output").read_text()


@contextlib.contextmanager
def mounted(cluster, nodes, arguments, target):
    for node in nodes:
        cluster.on_node(node, f"mount -n {arguments} {target}")
    try:
        yield
    finally:
        for node in nodes:
            cluster.on_node(node, f"umount -n --lazy {target}")


def leftovers(cluster, nodes):
    """gcoll's files, shared memory, sockets and processes."""
    listing = "find /dev/shm /tmp -xdev -iname '*gcoll*'; ls -A /dev/shm; ipcs | grep ^0x"
    listing += "; grep -o @gcoll-.* /proc/net/unix; ss -Htlnp | grep -v -e slurm -e munge"
    things = [cluster.on_node(node, listing, check=False).stdout for node in nodes]
    programs = ["gcoll-agent", "gcoll-task", "gcoll-pmix", "gcoll-meet"]
    return sorted("".join(things).split()) + [n for n in programs if cluster.processes(n)]


@contextlib.contextmanager
def logged_outcome(cluster):
    """A list that afterwards holds what gcoll wrote meanwhile to the nodes' logs."""
    starts = {log: log.stat().st_size for log in map(cluster.slurmd_log, cluster.nodes)}
    lines = []
    yield lines
    for log, start in starts.items():
        fresh = log.read_bytes()[start:].decode(errors="replace").splitlines()
        lines += [line.split("gcoll: ", 1)[1] for line in fresh if "gcoll: step=" in line]
