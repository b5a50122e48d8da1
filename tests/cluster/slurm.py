"""Slurm's configuration and daemons."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .host import Host
from .waiting import ClusterError, wait_until

_CONTROLLER_PORT = 6817

# Debian builds Slurm 26.05 without it.
HAS_PMIX = any(Path("/usr/lib").glob("*/slurm-wlm/mpi_pmix.so"))

# Without this, slurmd probes /sys/fs/cgroup, which a fresh sysfs lacks, and stops.
CGROUP_CONF = "CgroupPlugin=cgroup/v1\n"


def slurm_conf(
    state: Path,
    addresses: Mapping[str, str],
    cpus: Mapping[str, int],
    proctrack: str,
    task_plugin: str,
    extra_lines: Sequence[str],
    gpus: int,
) -> str:
    settings = {
        "ClusterName": "throwaway",
        "SlurmctldHost": f"login({addresses['login']})",
        "SlurmctldPort": _CONTROLLER_PORT,
        "SlurmUser": "root",
        "AuthInfo": f"socket={state}/munge/socket",
        "StateSaveLocation": f"{state}/controller",
        "SlurmctldPidFile": f"{state}/controller/pid",
        "SlurmctldLogFile": f"{state}/log/slurmctld.log",
        "SlurmdSpoolDir": f"{state}/%n/spool",
        "SlurmdPidFile": f"{state}/%n/pid",
        "SlurmdLogFile": f"{state}/log/%n.log",
        "SlurmdParameters": "config_overrides",
        "PlugStackConfig": "/etc/slurm/plugstack.conf",
        "ProctrackType": f"proctrack/{proctrack}",
        "TaskPlugin": f"task/{task_plugin}",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "MpiDefault": "none",
        "MailProg": "/bin/true",
        "ReturnToService": 2,
        "KillWait": 2,
        # Heterogeneous jobs start only through backfill.
        "SchedulerParameters": "bf_interval=1,sched_interval=1,sched_min_interval=0,"
        "batch_sched_delay=0",
    }
    replaced = {line.split("=")[0].lower() for line in extra_lines}
    lines = [f"{key}={value}" for key, value in settings.items() if key.lower() not in replaced]
    lines += ["GresTypes=gpu", f"NodeName=DEFAULT Gres=gpu:{gpus}"] if gpus else []
    lines += [
        f"NodeName={node} NodeAddr={addresses[node]} CPUs={count} Sockets=1 "
        f"CoresPerSocket={count} ThreadsPerCore=1 RealMemory=4096"
        for node, count in cpus.items()
    ]
    lines.append("PartitionName=main Nodes=ALL Default=YES State=UP")
    return "\n".join([*lines, *extra_lines, ""])


class Daemons:
    def __init__(self, state: Path, login: Host) -> None:
        self._state = state
        self._login = login
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, nodes: Sequence[Host]) -> None:
        # In this order, because a client that is refused sleeps for a second before it tries again.
        self._start_munge()
        (self._state / "controller").mkdir()
        self._launch("slurmctld", self._login, ["slurmctld", "-D", "-c"])
        self._await(self._controller_listens, "slurmctld to listen")
        for node in nodes:
            (self._state / node.name / "spool").mkdir()
            self._launch(node.name, node, ["slurmd", "-D", "-N", node.name])
        self._await(lambda: set(self.node_states().values()) == {"idle"}, "the nodes to register")

    def kill(self) -> None:
        for daemon in self._running.values():
            daemon.kill()
        for daemon in self._running.values():
            daemon.wait()

    def node_states(self) -> dict[str, str]:
        listing = self._login.run(["sinfo", "--noheader", "--Node", "--format=%N %T"]).stdout
        return dict(line.split() for line in listing.splitlines())

    def _start_munge(self) -> None:
        home = self._state / "munge"
        home.mkdir()
        (home / "key").touch(0o600)
        (home / "key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={home}/{kind}" for kind in ("key", "pid", "seed")]
        self._launch("munged", self._login, ["munged", "-F", f"--socket={home}/socket", *files])
        self._await((home / "pid").exists, "munged to listen")

    def _controller_listens(self) -> bool:
        listener = [f"00000000:{_CONTROLLER_PORT:04X}", "00000000:0000", "0A"]
        return any(fields[1:4] == listener for fields in self._login.network_table("tcp"))

    def _launch(self, name: str, host: Host, argv: Sequence[str]) -> None:
        self._running[name] = host.start_daemon(argv, self._output(name))

    def _output(self, name: str) -> Path:
        return self._state / "log" / f"{name}.out"

    def _await(self, condition: Callable[[], bool], what: str) -> None:
        def holds() -> bool:
            for name, daemon in self._running.items():
                if daemon.poll() is not None:
                    raise ClusterError(f"{name} stopped:\n{self._output(name).read_text()}")
            return condition()

        wait_until(holds, what, timeout=60)
