"""One machine of the cluster: a set of namespaces, kept open by an idle process."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from .processes import host_id_of
from .sandbox import SYSTEM_PATH
from .waiting import ClusterError

ROOT_ENVIRONMENT = {"PATH": SYSTEM_PATH, "SLURM_CONF": "/etc/slurm/slurm.conf"}

_NAMESPACES = ["--net", "--mount", "--uts", "--ipc"]

# Link-local addresses are usable at once, and an idle link carries nothing.
_QUIET_IPV6 = """
if cd /proc/sys/net/ipv6/conf 2>/dev/null; then
    echo 0 > all/accept_dad; echo 0 > default/accept_dad; echo 0 > default/router_solicitations
fi"""


class Host:
    def __init__(self, name: str, setup: Sequence[str] = ()) -> None:
        """Begin creating the host, which runs the `setup` commands. Call await_ready next."""
        self.name = name
        script = [
            f"echo {name} > /proc/sys/kernel/hostname",
            _QUIET_IPV6,
            "ip link set lo up",
            *setup,
            "cd /; exec sleep infinity >&- 2>&-",
        ]
        self._holder = subprocess.Popen(
            ["unshare", *_NAMESPACES, "sh", "-ec", "\n".join(script)],
            env=ROOT_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.pid = self._holder.pid
        self.id = ""

    def await_ready(self) -> None:
        assert self._holder.stdout is not None
        with self._holder.stdout as output:
            complaint = output.read()
        if complaint:
            raise ClusterError(f"cannot set up {self.name}: {complaint}")
        self.id = host_id_of(self.pid)

    def close(self) -> None:
        self._holder.kill()
        self._holder.wait()

    def inside(self, argv: Sequence[str]) -> list[str]:
        """The command line that runs argv on this host, in the same process."""
        return ["nsenter", f"--target={self.pid}", *_NAMESPACES, *argv]

    def run(
        self, argv: Sequence[str], input: str = "", check: bool = True, timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            self.inside(argv),
            env=ROOT_ENVIRONMENT,
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and result.returncode != 0:
            raise ClusterError(f"`{' '.join(argv)}` failed on {self.name}: {result.stderr}{input}")
        return result

    def start_daemon(self, argv: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
        with log.open("ab") as output:
            return subprocess.Popen(
                self.inside(argv),
                env=ROOT_ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def network_table(self, name: str) -> list[list[str]]:
        """The fields of each line of this host's /proc/net/NAME."""
        return [row.split() for row in Path(f"/proc/{self.pid}/net/{name}").read_text().split("\n")]
