"""What an administrator does, and the job that shows that it worked."""

import contextlib
import subprocess
from pathlib import Path

from cluster import Cluster

REPOSITORY = Path(__file__).resolve().parent.parent / "gcoll.git"
CLONE = Path("/srv/gcoll")
SNIPPET = Path("/etc/slurm/plugstack.conf.d/gcoll.conf")


def attempt(command, directory="/"):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(["bash", "-ec", command], cwd=directory, timeout=1800, **options)


def shell(command, directory="/"):
    result = attempt(command, directory)
    assert result.returncode == 0, f"{command}\n{result.stdout[-6000:]}"
    return result.stdout


def clone(directory, flags, commit="HEAD"):
    shell(f"git clone {REPOSITORY} {directory}")
    shell(f"git checkout {commit}; autoreconf -i; ./configure {flags}", directory)


@contextlib.contextmanager
def site(*visible):
    """Two nodes that read this machine's plugstack.conf.d, and cannot see the clone."""
    include = f"include /run/site/{SNIPPET.parent.name}/*.conf"
    plugstack = dict.fromkeys(["login", "n1", "n2"], include)
    shell("mkdir -p /run/site; mount --bind /etc/slurm /run/site")
    try:
        with Cluster(plugstack=plugstack, visible=visible) as cluster:
            for host in "login", *cluster.nodes:
                cluster.on_node(host, f"mount -t tmpfs hidden {CLONE.parent}")
            (cluster.work / "hello.c").write_text((CLONE / "examples" / "hello.c").read_text())
            yield cluster
    finally:
        shell("umount /run/site")


def output_of(cluster, command):
    result = cluster.run(command)
    assert result.returncode == 0, result.stderr
    return result.stdout


def compile_hello(cluster):
    output_of(cluster, "cc hello.c $(pkg-config --cflags --libs gcoll) -o hello")


def assert_hello(output):
    expected = [f"rank {rank} of 4, one of 2 on its node" for rank in range(4)]
    assert sorted(output.splitlines()) == expected


def assert_main_job_runs(cluster):
    assert_hello(output_of(cluster, "srun --gcoll -N2 --ntasks-per-node=2 ./hello"))
    assert_hello(output_of(cluster, "salloc --gcoll -N2 --ntasks-per-node=2 srun ./hello"))


def assert_slurm_runs_without_gcoll(cluster):
    assert output_of(cluster, "srun -N2 echo alive") == "alive\nalive\n"
    assert "unrecognized option '--gcoll'" in cluster.run("srun --gcoll true").stderr
