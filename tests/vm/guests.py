"""Two QEMU guests, n1 and n2, that run the host's programs on Debian's kernel.

They are joined by mgmt0, rail0 and rail1, and by nothing to the host's network. The rails have
soft-RoCE. n1 has two NUMA nodes with a rail on each, and runs the controller. The nodes differ as
real ones do: in their devices' names, in where a rail's GID lies, in one rail's MTU, and in their
version of cgroups.
"""

import contextlib
import itertools
import os
import pwd
import shlex
import shutil
import socket
import stat
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from cluster import ClusterError, sandbox, wait_until

HERE = Path(__file__).resolve().parent
NETWORKS = ["mgmt0", "rail0", "rail1"]
DEVICES = {"n1": {"rail0": "rxe0", "rail1": "rxe1"}, "n2": {"rail0": "rxe1", "rail1": "rxe0"}}

_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay", "virtio_net", "crc32_generic"]
_MODULES += ["rdma_rxe", "rdma_ucm", "ib_uverbs", "nf_tables", "sch_tbf"]
_SHAPES = {"n1": (2, 2, 2), "n2": (1, 4, 1)}
# Without random addresses, QEMU can use its translations of a library again in the next process.
_KERNEL_OPTIONS = (
    "console=ttyS0 loglevel=5 panic=-1 mitigations=off norandmaps init_on_alloc=0 audit=0 "
    "cryptomgr.notests"
)
_CGROUP_CONF = "IgnoreSystemd=yes\nConstrainCores=yes\n"
# With PMI-2 as the default, a step does not spend seconds on loading PMIx.
_SLURM_CONF = """\
ClusterName=guests
SlurmctldHost=n1
SlurmUser=root
StateSaveLocation=/run/slurm/controller
SlurmdSpoolDir=/run/slurm/spool
SlurmctldLogFile={state}/slurmctld.log
SlurmdLogFile={state}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/cgroup
TaskPlugin=task/affinity,task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,sched_min_interval=0
MpiDefault=pmi2
MailProg=/bin/true
MessageTimeout=60
ReturnToService=2
{nodes}
PartitionName=main Nodes=ALL Default=YES State=UP
"""


class Guests:
    """A context manager, with the part of Cluster's interface that the shared tests use.

    `cgroups` are the versions that n1 and n2 mount.
    """

    nodes = list(_SHAPES)

    def __init__(
        self, prefix: Path, kernel: Path, visible: Iterable[Path], cgroups: Iterable[int] = (2, 1)
    ) -> None:
        self._cgroups = dict(zip(self.nodes, cgroups, strict=True))
        self._prefix, self._kernel, self._visible = prefix, kernel, list(visible)
        self._user = pwd.getpwnam(sandbox.USER)
        self._lines: dict[str, socket.socket] = {}
        self._numbers = itertools.count()

    def __enter__(self) -> "Guests":
        with contextlib.ExitStack() as cleanup:
            self._state = Path(
                cleanup.enter_context(tempfile.TemporaryDirectory(dir=sandbox.STATE))
            )
            self.work = self._state / "work"
            self._write_files()
            self._pack_initramfs()
            try:
                cleanup.enter_context(self._boot_both(timeout=240))
            except ClusterError as error:
                # QEMU's emulation of several CPUs now and then hangs, before any of gcoll has run.
                warnings.warn(f"booting again, because {error}", stacklevel=1)
                cleanup.enter_context(self._boot_both(timeout=300))
            self.on_node("n1", "slurmctld -c")
            for node in self.nodes:
                self.on_node(node, "slurmd")
            states = "sinfo --noheader --format=%T"
            wait_until(lambda: self.on_node("n1", states).stdout == "idle\n", "the nodes", 120)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def run(
        self, command: str, env: Mapping[str, str] | None = None, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        """Run a shell command as the user on n1."""
        variables = {"PATH": f"{self._prefix}/bin:{sandbox.SYSTEM_PATH}", **(env or {})}
        ids = [f"--reuid={self._user.pw_uid}", f"--regid={self._user.pw_gid}", "--clear-groups"]
        argv = ["setpriv", *ids, "env", "-i", f"--chdir={self.work}"]
        argv += [*(f"{name}={value}" for name, value in variables.items()), "sh", "-c", command]
        return self.on_node("n1", shlex.join(argv), check=False, timeout=timeout)

    def on_node(
        self, node: str, command: str, check: bool = True, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        """Run a shell command as root. At the timeout it is ended, with status 124."""
        script = self._state / "scripts" / str(next(self._numbers))
        script.write_text(f"exec timeout -k 10 {timeout} sh -ec {shlex.quote(command)}\n")
        self._lines[node].sendall(f"{script}\n".encode())
        status = int(self._answer(node, timeout + 30))
        output, errors = (Path(f"{script}.{end}").read_text() for end in ("out", "err"))
        if check and status != 0:
            raise ClusterError(f"`{command}` failed on {node}: {errors}")
        return subprocess.CompletedProcess(command, status, output, errors)

    def _answer(self, node: str, timeout: float) -> str:
        self._lines[node].settimeout(timeout)
        line = b""
        with contextlib.suppress(OSError):
            while byte := self._lines[node].recv(1):
                if byte == b"\n":
                    return line.decode()
                line += byte
        console = (self._state / f"{node}.console").read_text(errors="replace")
        raise ClusterError(f"{node} does not answer; its console ends:\n{console[-4000:]}")

    def _write_files(self) -> None:
        self._state.chmod(0o755)
        slurm = self._state / "etc" / "slurm"
        for directory in (slurm, self.work, self._state / "scripts"):
            directory.mkdir(parents=True)
        os.chown(self.work, self._user.pw_uid, self._user.pw_gid)
        nodes = "\n".join(
            f"NodeName={node} Sockets={sockets} CoresPerSocket={cores} ThreadsPerCore={threads}"
            for node, (sockets, cores, threads) in _SHAPES.items()
        )
        above = {step for path in self._visible for step in (path, *path.parents)}
        files = {
            "etc/hosts": "127.0.0.1 localhost\n10.0.0.1 n1\n10.0.0.2 n2\n",
            "etc/slurm/slurm.conf": _SLURM_CONF.format(state=self._state, nodes=nodes),
            "etc/slurm/cgroup.conf": _CGROUP_CONF,
            "etc/slurm/plugstack.conf": f"required {self._prefix}/lib/slurm/spank_gcoll.so\n",
            "barriers": "".join(f"{d}\n" for d in above if not d.stat().st_mode & stat.S_IXOTH),
        }
        for node in self.nodes:
            files[f"{node}.ip"] = "".join(f"{line}\n" for line in _ip_commands(node))
            files[f"{node}.rdma"] = "".join(
                f"link add {device} type rxe netdev {rail}\n"
                for rail, device in DEVICES[node].items()
            )
        for name, text in files.items():
            (self._state / name).write_text(text)
        (self._state / "munge.key").write_bytes(os.urandom(128))

    def _pack_initramfs(self) -> None:
        root = self._state / "initramfs"
        (root / "modules").mkdir(parents=True)
        [release] = (self._kernel / "lib" / "modules").iterdir()
        query = ["/sbin/modprobe", f"--dirname={self._kernel}", f"--set-version={release.name}"]
        listing = subprocess.check_output([*query, "--show-depends", "--all", *_MODULES], text=True)
        paths = [line.split()[1] for line in listing.splitlines() if line.startswith("insmod")]
        for place, path in enumerate(dict.fromkeys(paths)):
            shutil.copy(path, root / "modules" / f"{place:02}-{Path(path).name}")
        shutil.copy("/bin/busybox", root)
        shutil.copy(HERE / "guest-init", root / "init")
        shutil.copy(HERE / "guest-setup", root / "setup")
        pack = "find . | cpio --quiet --create --format=newc >../initramfs.cpio"
        subprocess.run(pack, shell=True, cwd=root, check=True)

    def _boot_both(self, timeout: float) -> contextlib.ExitStack:
        with contextlib.ExitStack() as cleanup:
            cables = [socket.socketpair() for _ in NETWORKS]
            for node, ends in zip(self.nodes, zip(*cables, strict=True), strict=True):
                self._boot(node, [cleanup.enter_context(end) for end in ends], cleanup)
            for node in self.nodes:
                self._answer(node, timeout)
            return cleanup.pop_all()

    def _boot(self, node: str, ends: list[socket.socket], cleanup: contextlib.ExitStack) -> None:
        self._lines[node], line = socket.socketpair()
        cleanup.enter_context(self._lines[node])
        [image] = (self._kernel / "boot").glob("vmlinuz-*")
        options = f"{_KERNEL_OPTIONS} number={node[1]} cgroups={self._cgroups[node]}"
        share = "local,security_model=none,multidevs=remap"
        argv = [
            *"qemu-system-x86_64 -accel tcg,thread=multi -M q35 -cpu Nehalem -m 2G".split(),
            *"-nodefaults -display none -no-reboot".split(),
            *("-kernel", str(image), "-initrd", f"{self._state}/initramfs.cpio"),
            *("-append", f"{options} state={self._state}"),
            *("-virtfs", f"{share},path=/,mount_tag=host,readonly=on"),
            *("-virtfs", f"{share},path={self._state},mount_tag=state"),
            *("-serial", "stdio"),
            *("-chardev", f"socket,id=line,fd={line.fileno()}", "-serial", "chardev:line"),
            *_hardware(node, [end.fileno() for end in ends]),
        ]
        with line, (self._state / f"{node}.console").open("w") as console:
            machine = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
                pass_fds=[end.fileno() for end in (line, *ends)],
            )
        cleanup.enter_context(machine)
        cleanup.callback(machine.kill)


def _hardware(node: str, cables: list[int]) -> list[str]:
    sockets, cores, threads = _SHAPES[node]
    words = [f"-smp {sockets * cores * threads},sockets={sockets},cores={cores},threads={threads}"]
    for numa in range(sockets):
        words += [
            f"-object memory-backend-ram,id=memory{numa},size={2048 // sockets}M",
            f"-numa node,nodeid={numa},memdev=memory{numa}",
            f"-numa cpu,node-id={numa},socket-id={numa}",
        ]
    for index, cable in enumerate(cables):
        numa = max(index - 1, 0) % sockets
        words += [
            f"-device pxb-pcie,id=bus{index},bus=pcie.0,bus_nr={64 * index + 64},numa_node={numa}",
            f"-device pcie-root-port,id=port{index},bus=bus{index},chassis={index + 1}",
            f"-netdev socket,id=cable{index},fd={cable}",
            f"-device virtio-net-pci,netdev=cable{index},bus=port{index},romfile=,"
            f"rx_queue_size=1024,mac=52:54:00:00:0{node[1]}:0{index}",
        ]
    return " ".join(words).split()


def _ip_commands(node: str) -> list[str]:
    """Addresses that come before a rail's own push its GID down the table."""
    number = node[1]
    commands = ["link set lo up"]
    for spare in range({"n1": 2, "n2": 6}[node]):
        commands.append(f"address add 10.9.{number}.{spare + 1}/32 dev rail0")
    if node == "n2":
        commands.append("link set rail1 mtu 2200")
    for index, name in enumerate(NETWORKS):
        commands += [f"address add 10.{index}.0.{number}/24 dev {name}", f"link set {name} up"]
    return commands
