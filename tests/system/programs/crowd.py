"""crowd.py ADDRESS PORT, or crowd.py NAME for an agent's Unix socket: opens connections that say
nothing, half a header, or rubbish, and keeps them until its input ends."""

import contextlib
import random
import resource
import socket
import struct
import sys

IDLE = 300


def connection():
    if len(sys.argv) == 3:
        return socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=20)
    opened = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    opened.connect(f"\0{sys.argv[1]}")
    return opened


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
seeded = random.Random(5)
rubbish = [seeded.randbytes(size) for size in (1, 7, 8, 24, 63, 64, 100, 5000) for _ in range(4)]
for kind in range(9):
    rubbish += [struct.pack("II", kind, size) + bytes(60) for size in (0, 15, 60, 1024, 2**32 - 1)]
held = [connection() for _ in range(IDLE)]
for words in rubbish:
    held.append(connection())
    with contextlib.suppress(ConnectionError):
        held[-1].sendall(words)
print("crowded", flush=True)
sys.stdin.read()
