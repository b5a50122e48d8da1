"""A login host and compute nodes n1..nN, running real Slurm."""

import contextlib
import ipaddress
import itertools
import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import fake_gpus, network, sandbox, slurm
from .host import ROOT_ENVIRONMENT, Host
from .mounts import mount_commands
from .network import Network, Port, Rail
from .processes import live_processes
from .waiting import ClusterError, wait_until

Command = str | Sequence[str | int | Path]
Rate = str | Mapping[str, str] | None

_LOGIN_NUMBER = 254
# What srun says by chance, when the job or step before it is still ending.
_WAITING = re.compile(
    r"^srun: (job \d+ (queued and waiting|has been allocated)"
    r"|Job \d+ step creation|Step created for job).*\n",
    re.MULTILINE,
)


class Cluster:
    """A context manager. Several may run in one sandbox, in turn or at once.

    Node nI has 10.0.0.I/24 on mgmt0, and the login host 10.0.0.254. On railR it has
    10.(R+1).0.I/24; with `one_subnet` it has 10.100.R.I/16 and the rails share a bridge.

    `cpus` is one count, or one per node. `plugstack` maps a host to the whole text of its
    plugstack.conf. `gpus` are files that look like GPUs to Slurm and gcoll, and compute nothing.
    A line of `slurm_conf` replaces the default that has the same key.
    """

    def __init__(
        self,
        prefix: str | Path | None = None,
        nodes: int = 2,
        cpus: int | Sequence[int] = 4,
        *,
        gpus: int = 0,
        rails: int = 0,
        one_subnet: bool = False,
        rate: Rate = None,
        management_rate: Rate = None,
        proctrack: str = "linuxproc",
        task_plugin: str = "none",
        required: bool = False,
        plugin_arguments: str = "",
        plugstack: Mapping[str, str] | None = None,
        slurm_conf: Sequence[str] = (),
        visible: Iterable[str | Path] = (),
    ) -> None:
        if not 0 < nodes < _LOGIN_NUMBER:
            raise ClusterError(f"a cluster has 1 to {_LOGIN_NUMBER - 1} nodes, not {nodes}")
        self.prefix = Path(prefix).resolve() if prefix else None
        self.nodes = [f"n{number}" for number in range(1, nodes + 1)]
        counts = [cpus] * nodes if isinstance(cpus, int) else cpus
        self.cpus = dict(zip(self.nodes, counts, strict=True))
        if task_plugin == "affinity" and max(counts) > (os.cpu_count() or 1):
            raise ClusterError(f"task/affinity allows at most {os.cpu_count()} CPUs per node here")
        self._numbers = {"login": _LOGIN_NUMBER} | {n: int(n[1:]) for n in self.nodes}
        self.addresses = {host: f"10.0.0.{number}" for host, number in self._numbers.items()}
        self._visible = sandbox.visible_paths() + [Path(path).absolute() for path in visible]
        self._visible += [Path(prefix).absolute()] if prefix else []
        default = self.plugstack_line(required, plugin_arguments) if prefix else ""
        self._plugstack = dict.fromkeys(self._numbers, default) | dict(plugstack or {})
        self._slurm_settings = (proctrack, task_plugin, slurm_conf, gpus)
        self._gpus = gpus
        self._rail_count, self._one_subnet = rails, one_subnet
        self._rate, self._management_rate = rate, management_rate
        self._user = pwd.getpwnam(sandbox.USER)
        self._hosts: dict[str, Host] = {}

    def __enter__(self) -> "Cluster":
        with contextlib.ExitStack() as cleanup:
            self._state = Path(tempfile.mkdtemp(prefix="", dir=sandbox.STATE))
            cleanup.callback(shutil.rmtree, self._state)
            self._write_files()
            cleanup.callback(self._destroy_hosts)
            self._create_hosts()
            self._create_networks()
            self._daemons = slurm.Daemons(self._state, self._hosts["login"])
            cleanup.callback(self._daemons.kill)
            self._daemons.start([self._hosts[node] for node in self.nodes])
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def work(self) -> Path:
        """The user's home and working directory, shared by all hosts and this process."""
        return self._state / "work"

    @property
    def rails(self) -> dict[str, Rail]:
        return {name: rail for name, rail in self._network.rails.items() if name != "mgmt0"}

    @property
    def slurmctld_log(self) -> Path:
        return self._state / "log" / "slurmctld.log"

    def slurmd_log(self, node: str) -> Path:
        """slurmstepd, and so the plugin, write here too."""
        return self._state / "log" / f"{node}.log"

    def user_command(self, command: Command, env: Mapping[str, str] | None = None) -> list[str]:
        """The command line that runs `command` as the user on the login host."""
        path = f"{self.prefix}/bin:{sandbox.SYSTEM_PATH}" if self.prefix else sandbox.SYSTEM_PATH
        identity = {"HOME": self.work, "USER": sandbox.USER, "LOGNAME": sandbox.USER}
        variables = {**ROOT_ENVIRONMENT, **identity, "PATH": path, "SHELL": "/bin/bash"}
        assignments = [f"{name}={value}" for name, value in {**variables, **(env or {})}.items()]
        ids = [f"--reuid={self._user.pw_uid}", f"--regid={self._user.pw_gid}", "--clear-groups"]
        return self._hosts["login"].inside(
            ["setpriv", *ids, "env", "-i", f"--chdir={self.work}", *assignments, *_argv(command)]
        )

    def start(
        self, command: Command, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[str]:
        """Start a command as the user, with its output piped. `options` go to Popen."""
        defaults = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "errors": "replace",
            "start_new_session": True,
        }
        argv = self.user_command(command, env)
        return subprocess.Popen(argv, env=ROOT_ENVIRONMENT, text=True, **(defaults | options))

    def run(
        self,
        command: Command,
        env: Mapping[str, str] | None = None,
        timeout: float = 60,
        input: str = "",
    ) -> subprocess.CompletedProcess[str]:
        """Run a command as the user. At the timeout, end it and raise TimeoutExpired."""
        with self.start(command, env, stdin=subprocess.PIPE) as process:
            try:
                output, errors = process.communicate(input, timeout)
            except BaseException:
                _end_group(process)
                raise
        return subprocess.CompletedProcess(
            command, process.returncode, output, _WAITING.sub("", errors)
        )

    def on_node(
        self, node: str, command: Command, check: bool = True, timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Run a command as root on a node, or on "login"."""
        return self._hosts[node].run(_argv(command), check=check, timeout=timeout)

    def add_rail(
        self,
        name: str | None = None,
        *,
        nodes: Sequence[str] | None = None,
        interfaces: Mapping[str, str] | None = None,
        subnets: Sequence[str] | None = None,
        addresses: Mapping[str, str | Sequence[str]] | None = None,
        rate: Rate = None,
        mtu: int = 9000,
        beside: Rail | None = None,
    ) -> Rail:
        """Add a rail, by default the first free railR with its usual subnet, on every node.

        A node's interface has the rail's name unless `interfaces` gives another. Node nI gets the
        Ith address of each of `subnets` (IPv4 or IPv6) unless `addresses` gives its own, with
        prefix lengths. `beside` plugs the rail into the bridge of another.
        """
        used = [address for rail in self.rails.values() for address in _addresses_of(rail)]
        index = next(
            r
            for r in itertools.count()
            if f"rail{r}" not in self.rails and not any(a.startswith(f"10.{r + 1}.") for a in used)
        )
        name = name or f"rail{index}"
        ports = []
        for node in nodes or self.nodes:
            usual = [
                f"{subnet[self._numbers[node]]}/{subnet.prefixlen}"
                for subnet in map(
                    ipaddress.ip_network, [f"10.{index + 1}.0.0/24"] if subnets is None else subnets
                )
            ]
            own = (addresses or {}).get(node, usual)
            ports.append(
                Port(
                    self._hosts[node],
                    (interfaces or {}).get(node, name),
                    [own] if isinstance(own, str) else own,
                    rate.get(node) if isinstance(rate, Mapping) else rate,
                )
            )
        return self._network.connect(name, ports, mtu, beside)

    def counters(self, node: str, interface: str) -> tuple[int, int]:
        """Bytes received and sent."""
        return network.byte_counters(self._hosts[node], interface)

    def processes(self, name: str, node: str | None = None) -> list[int]:
        """The live processes of that name, in the whole sandbox or on one host."""
        return [
            process.pid
            for process in live_processes()
            if process.name == name[:15] and (not node or process.host_id == self._hosts[node].id)
        ]

    def node_states(self) -> dict[str, str]:
        """As sinfo has them: idle, mixed, allocated, completing, drained, down..."""
        return self._daemons.node_states()

    def cancel_jobs(self) -> None:
        """Cancel every job, and wait until the nodes are free."""
        self.on_node("login", ["scancel", f"--user={sandbox.USER}"], check=False)
        self.await_jobs()

    def await_jobs(self, timeout: float = 60) -> None:
        """Wait until the queue is empty. `sbatch --wait` looks only every few seconds."""
        queue = ["squeue", "--noheader"]
        wait_until(lambda: not self.on_node("login", queue).stdout, "all jobs to end", timeout)

    def plugstack_line(self, required: bool = False, arguments: str = "") -> str:
        need = "required" if required else "optional"
        # Debian's packages put it under the machine's triplet.
        packaged = self.prefix.glob("lib/*-linux-gnu/slurm/spank_gcoll.so") if self.prefix else []
        plugin = next(iter(packaged), f"{self.prefix}/lib/slurm/spank_gcoll.so")
        return f"{need} {plugin} {arguments}"

    def set_plugstack(self, text: str, hosts: Iterable[str] | None = None) -> None:
        """Replace plugstack.conf, by default everywhere. The next step reads it."""
        for host in hosts or self._numbers:
            (self._state / host / "slurm" / "plugstack.conf").write_text(f"{text}\n")

    @property
    def site_directory(self) -> Path:
        """Where gcoll looks for gcoll.conf. Each host has its own copy of what is installed."""
        prefix = self.prefix or Path("/usr")
        return Path("/etc/gcoll") if prefix == Path("/usr") else prefix / "etc" / "gcoll"

    def set_gcoll_conf(self, text: str | None, hosts: Iterable[str] | None = None) -> None:
        """Replace gcoll.conf, by default everywhere; None removes it. The next step reads it."""
        if not self.site_directory.is_dir():
            raise ClusterError(f"gcoll's installation has no {self.site_directory}")
        for host in hosts or self._numbers:
            path = self._state / host / "gcoll" / "gcoll.conf"
            path.unlink(missing_ok=True)
            if text is not None:
                path.write_text(text, encoding="utf-8")

    def _write_files(self) -> None:
        self._state.chmod(0o755)
        for directory in ("log", "staging", "work"):
            (self._state / directory).mkdir()
        os.chown(self.work, self._user.pw_uid, self._user.pw_gid)
        names = "".join(f"{address} {host}\n" for host, address in self.addresses.items())
        conf = slurm.slurm_conf(self._state, self.addresses, self.cpus, *self._slurm_settings)
        for host, plugstack in self._plugstack.items():
            home = self._state / host
            (home / "slurm").mkdir(parents=True)
            (home / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
            (home / "slurm" / "slurm.conf").write_text(conf)
            (home / "slurm" / "cgroup.conf").write_text(slurm.CGROUP_CONF)
            if self._gpus:
                (home / "slurm" / "gres.conf").write_text(fake_gpus.gres_conf(self._gpus))
            self.set_plugstack(plugstack, [host])
            if self.site_directory.is_dir():
                shutil.copytree(self.site_directory, home / "gcoll")

    def _create_hosts(self) -> None:
        mounts = mount_commands(self._visible, self._state / "staging")
        mounts += fake_gpus.mount_commands(self._gpus) if self._gpus else []
        self._hosts["switch"] = Host("switch", network.SWITCH_SETUP)
        for name in self._numbers:
            etc = [f"mount -n --bind {self._state}/{name}/{f} /etc/{f}" for f in ("hosts", "slurm")]
            if self.site_directory.is_dir():
                site = shlex.quote(str(self.site_directory))
                etc.append(f"mount -n --bind {self._state}/{name}/gcoll {site}")
            self._hosts[name] = Host(name, mounts + etc)
        for host in self._hosts.values():
            host.await_ready()

    def _create_networks(self) -> None:
        self._network = Network(self._hosts["switch"])
        management = self.add_rail(
            "mgmt0", nodes=list(self._numbers), subnets=["10.0.0.0/24"], rate=self._management_rate
        )
        network.pin_neighbours(management)
        for index in range(self._rail_count):
            if self._one_subnet:
                shared = {node: f"10.100.{index}.{self._numbers[node]}/16" for node in self.nodes}
                self.add_rail(addresses=shared, rate=self._rate, beside=self.rails.get("rail0"))
            else:
                self.add_rail(rate=self._rate)

    def _destroy_hosts(self) -> None:
        ids = {host.id for host in self._hosts.values()}

        def kill_the_rest() -> bool:
            survivors = [process.pid for process in live_processes() if process.host_id in ids]
            for pid in survivors:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not survivors

        wait_until(kill_the_rest, "the cluster's processes to end")
        while self._hosts:
            self._hosts.popitem()[1].close()


def _argv(command: Command) -> list[str]:
    return ["bash", "-c", command] if isinstance(command, str) else [str(w) for w in command]


def _addresses_of(rail: Rail) -> list[str]:
    return [address for port in rail.ports.values() for address in port.addresses]


def _end_group(process: subprocess.Popen[str]) -> None:
    """SIGTERM comes first because it lets srun cancel its step."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, ending)
            process.communicate(timeout=3)
