"""impostor.py NAME: listens under an agent's name and accepts the first attach request. It also
keeps twenty such names whose queues are full, until its input ends."""

import os
import select
import socket
import struct
import sys

VERSION, ATTACH_REPLY = 1, 3


def listener_on(name):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"\0{name}")
    listener.listen(0)
    return listener


agent = listener_on(sys.argv[1])
full = [listener_on(f"{sys.argv[1][:-2]}x{letter}") for letter in "abcdefghijklmnopqrst"]
fillers = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in full]
for filler, listener in zip(fillers, full, strict=True):
    filler.connect(listener.getsockname())
print("listening", flush=True)
if agent in select.select([agent, sys.stdin], [], [])[0]:
    client, _ = agent.accept()
    memory = os.memfd_create("memory")
    os.ftruncate(memory, 1 << 20)
    socket.send_fds(client, [struct.pack("HH", VERSION, ATTACH_REPLY)], [memory] * 3)
sys.stdin.read()
