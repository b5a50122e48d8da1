"""unauthenticated.py ADDRESS PORT: says hello to an agent without a node's key, in each role and
with rubbish, and prints how many bytes each attempt got back after the challenge."""

import socket
import struct
import sys

CHALLENGE_BYTES = 16
PURPOSES = range(5)


def answer_to(said):
    with socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=20) as connection:
        assert len(connection.recv(CHALLENGE_BYTES, socket.MSG_WAITALL)) == CHALLENGE_BYTES
        try:
            connection.sendall(said)
            return connection.recv(100)
        except ConnectionError:
            return b""


hellos = [struct.pack("9I", purpose, 0, 1, 0, 1, 1, 0, 0, 0) + bytes(32) for purpose in PURPOSES]
print(*(len(answer_to(said)) for said in [*hellos, b"\xff" * 5000]))
