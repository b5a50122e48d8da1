"""Ways in which one node's port on a rail fails. Each lasts as long as its `with` block."""

import contextlib
from collections.abc import Callable, Iterator

from .network import Rail


@contextlib.contextmanager
def down(rail: Rail, node: str) -> Iterator[None]:
    """The node's interface is switched off."""
    port = rail.ports[node]
    port.host.run(["ip", "link", "set", port.interface, "down"])
    try:
        yield
    finally:
        port.host.run(["ip", "link", "set", port.interface, "up"])


@contextlib.contextmanager
def drop(rail: Rail, node: str) -> Iterator[None]:
    """The switch discards everything to and from the node, whose carrier stays on."""
    rail.set_switch_port(node, "nomaster")
    try:
        yield
    finally:
        rail.set_switch_port(node, f"master {rail.bridge}")


@contextlib.contextmanager
def reset(rail: Rail, node: str) -> Iterator[None]:
    """A firewall answers all TCP to and from the node with resets."""
    rule = "meta l4proto tcp tcp flags & rst == 0 reject with tcp reset"
    address = rail.ports[node].addresses[0].split("/")[0]
    for name, port in rail.ports.items():
        source = "" if name == node else f"ip saddr {address}"
        chain = f"type filter hook input priority 0; iifname {port.interface} {source} {rule};"
        port.host.run(["nft", f"table inet {rail.bridge} {{ chain in {{ {chain} }}; }}"])
    try:
        yield
    finally:
        for port in rail.ports.values():
            port.host.run(["nft", f"delete table inet {rail.bridge}"])


@contextlib.contextmanager
def mtu(rail: Rail, node: str) -> Iterator[None]:
    """The switch discards the node's large frames."""
    rail.set_switch_mtu(node, 1500)
    try:
        yield
    finally:
        rail.set_switch_port(node, "mtu 9000")


@contextlib.contextmanager
def lossy(rail: Rail, node: str, percent: int = 5) -> Iterator[None]:
    """The switch discards that share of the packets to and from the node."""
    with rail.switch_drops(node, percent):
        yield


@contextlib.contextmanager
def slow(rail: Rail, node: str, rate: str) -> Iterator[None]:
    """The switch delivers to the node at that rate only, which no host can see."""
    rail.throttle_switch_port(node, rate)
    try:
        yield
    finally:
        rail.throttle_switch_port(node, rail.ports[node].rate)


PORT_FAULTS: dict[str, Callable[[Rail, str], contextlib.AbstractContextManager[None]]] = {
    "down": down,
    "drop": drop,
    "reset": reset,
    "mtu": mtu,
}
