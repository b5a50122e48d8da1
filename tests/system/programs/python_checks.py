"""What the Python programs of the tests share."""

import contextlib
import os
import re
import sys
import threading
import time
import traceback
from pathlib import Path


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error), re.DOTALL), f"{pattern!r} is not in {str(error)!r}"
    else:
        raise AssertionError(f"no {kind.__name__} with {pattern!r}")


def gate(name):
    """A file by which ranks order themselves without calling gcoll."""
    return Path(f"gate.{os.environ['SLURM_JOB_ID']}.{name}")


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def once_waiting(action):
    """Acts from another thread, which can run only if the main thread's wait frees the GIL."""
    main = threading.get_ident()

    def act():
        until(lambda: is_waiting(main))
        action()

    threading.Thread(target=act).start()


def is_waiting(thread):
    frames = traceback.extract_stack(sys._current_frames()[thread])
    names, waiters = ("wait", "_finish"), ("_request.py", "_order.py")
    return any(frame.name in names and frame.filename.endswith(waiters) for frame in frames)


def run_checks(names):
    for name, check in list(names.items()):
        if name.startswith("check_"):
            check()
    print(f"rank {os.environ['GCOLL_RANK']} is right\n", end="", flush=True)
