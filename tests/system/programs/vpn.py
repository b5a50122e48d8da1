"""vpn.py DEVICE PEER: a VPN in user space. Packets of a tun device travel to the peer by UDP."""

import fcntl
import os
import selectors
import socket
import struct
import sys

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
PORT, MAX_PACKET = 1194, 65536

device, peer = sys.argv[1:]
tun = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", device.encode(), IFF_TUN | IFF_NO_PI))
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("", PORT))
if os.fork():
    sys.exit()
os.closerange(0, 3)
selector = selectors.DefaultSelector()
selector.register(
    tun, selectors.EVENT_READ, lambda: udp.sendto(os.read(tun, MAX_PACKET), (peer, PORT))
)
selector.register(udp, selectors.EVENT_READ, lambda: os.write(tun, udp.recv(MAX_PACKET)))
while True:
    for key, _ in selector.select():
        key.data()
