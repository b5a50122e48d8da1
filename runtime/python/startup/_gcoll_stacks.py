"""Answers `gcoll status --stacks` from inside a Python process, which needs no right to trace it.

The process holds a deleted file, which its owner can open through /proc. The file begins with a
header. The command sends a signal, and reads what the process appends:

  ASK           every thread's stack in faulthandler's format, and then a line of JSON. This holds
                the GIL, so the main thread answers only between two instructions of Python.
  ASK + 1       the main thread's stack alone, straight from faulthandler's handler. The command
                sends this when that thread stays in C.

A process with a PyTorch process group has a thread that takes ASK, because the flight recorder must
be read while the main thread waits in a collective. No other process gets a thread, which would
disturb fork() and unshare(). runtime/cli/stacks/python_stack.c is the other side.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import faulthandler
import os
import sys

TYPE_CHECKING = False  # Importing typing would slow every start.
if TYPE_CHECKING:
    from typing import Any

ASK = _signal.SIGRTMAX - 6
HEADER_BYTES = 128
C10D = "torch.distributed.distributed_c10d"


class _Answerer:
    def __init__(self) -> None:
        self.fd = -1
        self.identity = (0, 0)

    def open(self) -> None:
        """Also in a forked child, which must not share its parent's file."""
        self.close()
        self.has_thread = False
        self.rank = -1  # PyTorch's. The header has it, for a process that cannot run Python.
        self.main = _thread.get_ident()
        self.thread = _thread.get_native_id()  # the one that answers
        # Many builds of Python lack os.memfd_create.
        for folder in "/dev/shm", "/tmp":
            path = f"{folder}/gcoll-stacks-{os.urandom(8).hex()}"
            try:
                self.fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
                os.unlink(path)
                self.identity = os.fstat(self.fd)[1:3]
                faulthandler.register(ASK + 1, self.fd, all_threads=False)
                self.write_header()
                return
            except OSError:
                self.close()

    def is_open(self) -> bool:
        """The program may have closed the descriptor, and opened a file of its own under it."""
        try:
            return os.fstat(self.fd)[1:3] == self.identity
        except OSError:
            return False

    def close(self) -> None:
        if self.is_open():
            os.close(self.fd)
        self.fd = -1

    def write_header(self) -> None:
        header = f"{self.fd} {os.getpid()} {self.thread} {ASK} {self.main} {self.rank}"
        os.ftruncate(self.fd, 0)
        os.write(self.fd, header.ljust(HEADER_BYTES - 1).encode() + b"\n")

    def update_header(self) -> None:
        try:
            if self.is_open():
                self.write_header()
        except OSError:
            self.close()

    def answer(self, *unused: object) -> None:
        try:
            if self.is_open():
                faulthandler.dump_traceback(self.fd)
                os.write(self.fd, (_torch_state() if self.has_thread else b"{}") + b"\n")
        except Exception:
            pass  # It would be raised in the program's own code.

    def serve(self, started: _thread.LockType) -> None:
        self.thread = _thread.get_native_id()
        started.release()
        while True:
            _signal.sigwait([ASK])
            self.answer()

    def start_thread(self) -> None:
        if self.has_thread:
            return
        # The thread inherits this mask, so that it takes none of the program's signals.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        started = _allocate_lock()
        started.acquire()
        try:
            _start_new_thread(self.serve, (started,))
            self.has_thread = True
            started.acquire(timeout=10)
        except RuntimeError:
            pass
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def finish(self) -> None:
        """The interpreter is about to restore a handled signal's default, which is to kill."""
        self.close()
        if _thread.get_ident() == self.main:
            _signal.signal(ASK, _signal.SIG_IGN)


def _torch_state() -> bytes:
    """The process's rank, and the last collective of each group in the flight recorders."""
    import json

    c10d: Any = sys.modules[C10D]
    last = {}
    # Gloo and NCCL each have a recorder. A build without NCCL lacks the second function.
    for name in "_dump_fr_trace_json", "_dump_nccl_trace_json":
        dump = getattr(sys.modules["torch._C._distributed_c10d"], name, None)
        for entry in json.loads(dump()).get("entries", []) if dump else []:
            if not entry.get("is_p2p"):
                backend, _, call = entry["profiling_name"].partition(":")
                group, description = entry["process_group"]
                last[group, backend] = {
                    "group": group,
                    "description": description,
                    "backend": backend,
                    "call": call,
                    "number": entry["collective_seq_id"],
                    "finished": bool(entry["retired"]) or entry["state"] == "completed",
                }
    rank = c10d.get_rank() if c10d.is_initialized() else None
    return json.dumps({"rank": rank, "collectives": list(last.values())}).encode()


class _TorchWatch:
    """A finder that finds nothing. It waits for PyTorch, to learn when that makes a group."""

    is_done = False

    def find_spec(self, *unused: object, **more: object) -> None:
        c10d: Any = sys.modules.get(C10D)
        if self.is_done or not hasattr(c10d, "_update_default_pg"):
            return
        self.is_done = True
        update = c10d._update_default_pg

        def update_and_serve(*arguments: object, **named: object) -> None:
            update(*arguments, **named)
            if c10d.is_initialized():
                _answerer.rank = c10d.get_rank()
            _answerer.start_thread()
            _answerer.update_header()

        c10d._update_default_pg = update_and_serve


# Bound now, because gevent and the like replace them.
_start_new_thread = _thread.start_new_thread
_allocate_lock = _thread.allocate_lock
_answerer = _Answerer()


def prepare() -> None:
    if any(_signal.getsignal(n) not in (_signal.SIG_DFL, _signal.SIG_IGN) for n in (ASK, ASK + 1)):
        return
    _signal.signal(ASK, _answerer.answer)
    _signal.siginterrupt(ASK, False)
    # What faulthandler restores at the interpreter's end.
    _signal.signal(ASK + 1, _signal.SIG_IGN)
    _answerer.open()
    os.register_at_fork(after_in_child=_answerer.open)
    atexit.register(_answerer.finish)
    sys.meta_path.insert(0, _TorchWatch())
