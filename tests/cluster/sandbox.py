"""The outer namespaces, which keep clusters away from the host and end them with this process."""

import grp
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from .waiting import ClusterError

USER = "tester"
STATE = Path("/run/cluster")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_MARK = "THROWAWAY_CLUSTER_SANDBOX"
_NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid"]
_UNSHARE = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
_PACKAGE_OF = {
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "srun": "slurm-client",
    "munged": "munge",
    "ip": "iproute2",
    "mount": "mount",
    "setpriv": "util-linux",
}

_visible_paths: list[Path] = []


def enter_sandbox(visible_paths: Iterable[str | Path] = ()) -> None:
    """Run this Python program again from its start, inside the sandbox; return only there.

    Every host of every cluster shows `visible_paths` to the unprivileged user, at the same place.
    Under pytest, call this from pytest_configure, where output is not being captured.
    """
    if not in_sandbox():
        _run_again_inside()
    _visible_paths.extend(Path(path).absolute() for path in visible_paths)
    if not STATE.exists():
        _furnish()


def sandboxed_python() -> list[str]:
    """The command that starts this interpreter in a new sandbox, which ends with its caller."""
    _check_machine()
    reaper = [sys.executable, "-I", str(Path(__file__).with_name("reaper.py"))]
    launcher = ["env", f"{_MARK}=1", "setpriv", "--pdeathsig", "KILL", *_UNSHARE]
    return [*launcher, *reaper, sys.executable]


def in_sandbox() -> bool:
    return _MARK in os.environ


def visible_paths() -> list[Path]:
    if not in_sandbox():
        raise ClusterError("call enter_sandbox() before starting a cluster")
    return list(_visible_paths)


def _check_machine() -> None:
    if os.geteuid() != 0:
        sys.exit("The throwaway cluster needs root to create its namespaces: run this with sudo.")
    missing = [p for tool, p in _PACKAGE_OF.items() if not shutil.which(tool, path=SYSTEM_PATH)]
    if missing:
        sys.exit(f"The throwaway cluster needs more programs: apt-get install {' '.join(missing)}")
    trial = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        sys.exit(
            f"The throwaway cluster cannot create its namespaces ({trial.stderr.strip()}): "
            "a container must be privileged to run it."
        )


def _run_again_inside() -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    # unshare ignores SIGTERM. This process stays as its parent, so that killing it ends everything.
    sandbox = subprocess.Popen([*sandboxed_python(), *sys.orig_argv[1:]])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    code = sandbox.wait()
    os._exit(code if code >= 0 else 128 - code)


def _furnish() -> None:
    os.umask(0o022)
    subprocess.run(["mount", "-n", "-t", "tmpfs", "-o", "mode=755", "run", "/run"], check=True)
    STATE.mkdir()
    taken = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    number = next(n for n in itertools.count(2000) if n not in taken)
    _add_private_entry("passwd", f"{USER}:*:{number}:{number}::/tmp:/bin/bash")
    _add_private_entry("group", f"{USER}:x:{number}:")


def _add_private_entry(database: str, entry: str) -> None:
    original, copy = Path("/etc", database), STATE / database
    others = [line for line in original.read_text().splitlines() if line.split(":")[0] != USER]
    copy.write_text("\n".join([*others, entry, ""]))
    subprocess.run(["mount", "-n", "--bind", copy, original], check=True)
