"""caller.py ADDRESS PORT TICKET: says hello to gcoll-meet as a node of another release, and prints
whether it is answered."""

import hashlib
import socket
import struct
import sys

address, port, ticket = sys.argv[1:]
kind = struct.pack("I", 0)
hello = b"0.0.0".ljust(256, b"\0")
proof = hashlib.blake2b(kind + hello, key=ticket.encode(), digest_size=16).digest()
with socket.create_connection((address, int(port)), timeout=20) as connection:
    connection.sendall(kind + struct.pack("I", len(hello + proof)) + hello + proof)
    print("answered" if connection.recv(1) else "refused")
