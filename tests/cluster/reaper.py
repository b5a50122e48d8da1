"""Pid 1 of the sandbox: runs one command and reaps orphans, which would otherwise look alive.

When it exits, the kernel kills every other process in the sandbox.
"""

import os
import signal
import sys


def main(argv: list[str]) -> int:
    # The terminal sends Ctrl-C to the command too, which decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    command = os.posix_spawn(argv[0], argv, os.environ)
    while True:
        pid, status = os.wait()
        if pid == command:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
