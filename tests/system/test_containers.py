"""A program in its own user, mount and PID namespaces, with only libc and the snippet's mounts."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from steps import fresh_directory, output_of

ENTER = Path(__file__).parent / "programs" / "enter_image.sh"
UNSHARE = "unshare --user --mount --pid --ipc --uts --fork --keep-caps"


@pytest.fixture
def image(cluster, hello):
    root = fresh_directory(cluster)
    listing = subprocess.check_output(["ldd", hello], text=True)
    for library in re.findall(r"(/\S+) \(0x", listing):
        if "libgcoll" not in library:
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    shutil.copy(hello, root)
    return root


def run_inside(cluster, image, fstab, options):
    task = f"{UNSHARE} {options} sh {ENTER} {image} {fstab} /hello"
    return cluster.run(f"srun --gcoll -N2 --ntasks-per-node=2 {task}")


@pytest.fixture
def snippet(prefix):
    return prefix / "share" / "gcoll" / "containers" / "gcoll.fstab"


@pytest.mark.parametrize("identity", ["--map-root-user", "--map-current-user"])
def test_a_contained_program_gets_its_communicators(cluster, image, snippet, identity):
    lines = output_of(run_inside(cluster, image, snippet, identity)).splitlines()
    assert sorted(lines) == [f"rank {rank} of 4, one of 2 on its node" for rank in range(4)]


def test_it_is_the_snippet_that_brings_the_library(cluster, image):
    result = run_inside(cluster, image, "/dev/null", "--map-root-user")
    assert "libgcoll.so.0: cannot open shared object file" in result.stderr


def test_a_network_namespace_is_named_as_the_cause(cluster, image, snippet):
    result = run_inside(cluster, image, snippet, "--map-root-user --net")
    assert "has a network namespace of its own" in result.stderr


def test_a_libgcoll_of_another_release_is_told_the_fix(cluster):
    """This is the attach request of release 0.2, which reads the refusal in this way."""
    program = """
import os, socket, struct
agent = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
agent.connect("\\0" + os.environ["GCOLL_AGENT"])
agent.send(struct.pack("HHiIIQ", 1, 2, 1, 0, 0, 0))
answer = agent.recv(4096)
print(*struct.unpack_from("2xHi", answer), answer[24:].decode())
"""
    answer = output_of(cluster.run(["srun", "--gcoll", "-n1", "python3", "-Sc", program]))
    assert answer.startswith("1 -3 this libgcoll is from another release than gcoll ")
    assert "mount the host's libgcoll into the container" in answer
