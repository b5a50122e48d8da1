"""An unmodified PyTorch job on Gloo, without the seconds that each import of PyTorch takes.

`serve SOCKET` imports it once, as root. A task then runs `ask SOCKET`, and the server forks a
process that takes on the task's host, user and variables, and does the job in its place.
"""

import ctypes
import datetime
import os
import signal
import socket
import struct
import sys
import traceback
from pathlib import Path

PATIENCE_SECONDS = 20


def job() -> str:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=PATIENCE_SECONDS))
    rank, size = dist.get_rank(), dist.get_world_size()
    # Gloo gives each collective to the next of its interfaces.
    for turn in range(8):
        values = torch.full((30_000,), float(rank + turn))
        dist.all_reduce(values)
        assert bool((values == size * (size - 1) / 2 + size * turn).all())
    sockets = sum(str(fd.resolve()).count("socket:") for fd in Path("/proc/self/fd").iterdir())
    dist.barrier()
    return f"rank {rank} of {size} is right with {sockets} sockets"


def become(task: socket.socket) -> None:
    credentials = task.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    pid, user, group = struct.unpack("3i", credentials)
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    os.environ.clear()
    os.environ.update(entry.split("=", 1) for entry in entries if entry)
    for fd in [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in ("net", "uts", "mnt")]:
        if ctypes.CDLL(None).setns(fd, 0) != 0:
            raise OSError("cannot enter the task's host")
    os.setgid(group)
    os.setuid(user)


def serve(path: str) -> None:
    import torch.distributed

    assert torch.distributed.is_gloo_available()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o777)
    listener.listen()
    print("ready", flush=True)
    while True:
        with listener.accept()[0] as task:
            if os.fork() == 0:
                signal.alarm(2 * PATIENCE_SECONDS)
                try:
                    become(task)
                    task.sendall(job().encode())
                except Exception:
                    task.sendall(traceback.format_exc().encode())
                finally:
                    os._exit(0)


def ask(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        outcome = server.makefile().read()
    print(outcome)
    sys.exit(" is right " not in outcome)


if __name__ == "__main__":
    {"serve": serve, "ask": ask}[sys.argv[1]](sys.argv[2])
