"""Claims its rank as the libgcoll of release 0.1 does. Like that, it skips the frames of a fabric.
It prints the refusal, or else answers the first message on its link with a copy, which is all that
an allreduce between two ranks needs."""

import os
import socket
import struct
import sys

VERSION, REFUSAL, CLAIM, LINK = 1, 1, 2, 5
FIRST_FABRIC_KIND = 128
MESSAGE = struct.Struct("HHiIIQ")
FRAME = struct.Struct("48xI4xI4x")

agent = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
agent.connect(f"\0{os.environ['GCOLL_AGENT']}")
agent.send(MESSAGE.pack(VERSION, CLAIM, 0, int(os.environ["GCOLL_RANK"]), 0, 0))
kind = None
while kind != LINK:
    message, descriptors, _, _ = socket.recv_fds(agent, 4096, 64)
    kind = MESSAGE.unpack_from(message)[1]
    if kind == REFUSAL:
        sys.exit(message[MESSAGE.size :].rstrip(b"\0").decode())

os.set_blocking(descriptors[0], True)
with socket.socket(fileno=descriptors[0]) as link:
    kind = FIRST_FABRIC_KIND
    while kind >= FIRST_FABRIC_KIND:
        frame = link.recv(FRAME.size, socket.MSG_WAITALL)
        length, kind = FRAME.unpack(frame)
        frame += link.recv(length, socket.MSG_WAITALL) if length else b""
    link.sendall(frame)
