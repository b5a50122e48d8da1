"""bare_rank.py COUNT [GATE]: attaches to its agent without libgcoll, waits for the file GATE, and
reports COUNT failed communicators, each of which the agent keeps and logs. Prints the agent's last
words if it dies, and otherwise "served"."""

import contextlib
import os
import re
import socket
import struct
import sys
import time
from pathlib import Path

HEADER = Path(__file__).resolve().parents[3] / "runtime" / "proto" / "message.h"
VERSION = int(re.search(r"WIRE_VERSION = (\d+)", HEADER.read_text())[1])
KINDS = [
    None,
    *re.findall(r"^    MESSAGE_(\w+)", HEADER.read_text().split("message_kind")[1], re.M),
]
REFUSAL, ATTACH, COMM_FAILED = map(KINDS.index, ["REFUSAL", "ATTACH", "COMM_FAILED"])

agent = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def ask(kind, comm):
    with contextlib.suppress(ConnectionError):
        agent.send(struct.pack("HHiIIQ", VERSION, kind, -1, 0, 0, comm) + b"0 it has failed")
    try:
        answer = agent.recv(4096)
    except ConnectionResetError:
        answer = agent.recv(4096)
    if struct.unpack_from("2xH", answer) == (REFUSAL,):
        print(answer[24:].decode())
        sys.exit()


agent.connect("\0" + os.environ["GCOLL_AGENT"])
ask(ATTACH, 0)
for gate in sys.argv[2:]:
    Path(f"{gate}.ready").touch()
    while not Path(gate).exists():
        time.sleep(0.01)
for comm in range(int(sys.argv[1]) + 1):
    ask(COMM_FAILED, comm)
print("served")
