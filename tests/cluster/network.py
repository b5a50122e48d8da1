"""Rails: a veth pair from each host to a bridge.

The bridges live on a host of their own, so the others see nothing but their own NICs.
"""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .host import Host
from .waiting import ClusterError, wait_until

_HAS_IPV6 = Path("/proc/net/if_inet6").exists()

SWITCH_SETUP = [
    "for f in /proc/sys/net/bridge/bridge-nf-call-*; do [ ! -e $f ] || echo 0 > $f; done",
    "f=/proc/sys/net/ipv6/conf/default/disable_ipv6; [ ! -e $f ] || echo 1 > $f",
]


@dataclass(frozen=True)
class Port:
    """One host's end of a rail."""

    host: Host
    interface: str
    addresses: Sequence[str]
    rate: str | None


@dataclass
class Rail:
    """Also a context manager, which removes the rail."""

    name: str
    bridge: str
    ports: dict[str, Port]
    _network: "Network"
    _group: int

    def remove(self) -> None:
        self._network.disconnect(self._group)

    def throttle_switch(self, rate: str) -> None:
        """Slow the rail at the bridge, where no host can see it."""
        self._network.throttle(self._group, rate)

    def throttle_switch_port(self, host: str, rate: str | None) -> None:
        self._network.throttle_port(self._group, self.ports[host], rate)

    def switch_drops(self, host: str, percent: int) -> contextlib.AbstractContextManager[None]:
        return self._network.dropping(self._group, self.ports[host], percent)

    def set_switch_port(self, host: str, setting: str) -> None:
        """Give the bridge's end of the host's cable a setting of `ip link set`."""
        self._network.set_port(self._group, self.ports[host], setting)

    def set_switch_mtu(self, host: str, mtu: int) -> None:
        """The bridge then discards the host's larger frames, and tells nobody."""
        self.set_switch_port(host, f"mtu {mtu}")
        # A veth would pass segments as one oversized packet, whose size nothing checks.
        for port in self.ports.values():
            port.host.run(["ip", "link", "set", "dev", port.interface, "gso_max_segs", "1"])

    def __enter__(self) -> "Rail":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Network:
    def __init__(self, switch: Host) -> None:
        self._switch = switch
        self._rails: dict[int, Rail] = {}
        # The kernel delays a veth's carrier by up to a second if both ends have the same index.
        self._numbers = itertools.count(100_000)

    @property
    def rails(self) -> dict[str, Rail]:
        return {rail.name: rail for rail in self._rails.values()}

    def connect(
        self, name: str, ports: Sequence[Port], mtu: int, beside: Rail | None = None
    ) -> Rail:
        """Join the ports by a new bridge, or by the bridge of the rail `beside`."""
        group = next(self._numbers)
        bridge = beside.bridge if beside else f"bridge{group}"
        links = [] if beside else [f"link add {bridge} up type bridge mcast_snooping 0"]
        shapers = []
        for port in ports:
            index = next(self._numbers)
            links.append(
                f"link add port{index} index {index} group {group} mtu {mtu} master {bridge} up "
                f"type veth peer name {port.interface} mtu {mtu} netns {port.host.pid}"
            )
            shapers += _shaper(f"port{index}", port.rate)
        _batch(self._switch, "ip", links)
        _batch(self._switch, "tc", shapers)
        rail = Rail(name, bridge, {port.host.name: port for port in ports}, self, group)
        self._rails[group] = rail
        for port in ports:
            _bring_up(port)
        wait_until(lambda: self._forwards(group), f"{name} to come up")
        wait_until(lambda: all(map(_has_link_local, ports)), f"link-local addresses on {name}")
        return rail

    def disconnect(self, group: int) -> None:
        rail = self._rails.pop(group, None)
        if rail is None:
            return
        # From the bridge's side, since the host may have renamed its end.
        commands = [f"link delete group {group}"] if self._links(group) else []
        if all(other.bridge != rail.bridge for other in self._rails.values()):
            commands.append(f"link delete {rail.bridge}")
        _batch(self._switch, "ip", commands)

    def throttle(self, group: int, rate: str) -> None:
        ports = [link["ifname"] for link in self._links(group)]
        _batch(self._switch, "tc", [line for port in ports for line in _shaper(port, rate)])

    def throttle_port(self, group: int, port: Port, rate: str | None) -> None:
        end = self._end(group, port)
        _batch(self._switch, "tc", _shaper(end, rate) or [f"qdisc delete dev {end} root"])

    @contextlib.contextmanager
    def dropping(self, group: int, port: Port, percent: int) -> Iterator[None]:
        end = self._end(group, port)
        rules = "".join(
            f"{side} {end} numgen random mod 100 < {percent} drop; "
            for side in ("iifname", "oifname")
        )
        chain = f"chain loss {{ type filter hook forward priority 0; {rules}}};"
        self._switch.run(["nft", f"table bridge {end} {{ {chain} }}"])
        try:
            yield
        finally:
            self._switch.run(["nft", f"delete table bridge {end}"])

    def set_port(self, group: int, port: Port, setting: str) -> None:
        _batch(self._switch, "ip", [f"link set dev {self._end(group, port)} {setting}"])

    def _end(self, group: int, port: Port) -> str:
        """The bridge's end of a port's cable."""
        links = sorted(self._links(group), key=lambda link: link["ifindex"])
        return links[list(self._rails[group].ports.values()).index(port)]["ifname"]

    def _links(self, group: int) -> list[dict]:
        listing = self._switch.run(["ip", "-json", "-details", "link", "show", "group", str(group)])
        return [link for link in json.loads(listing.stdout) if link]

    def _forwards(self, group: int) -> bool:
        states = (link["linkinfo"]["info_slave_data"]["state"] for link in self._links(group))
        return all(state == "forwarding" for state in states)


def pin_neighbours(rail: Rail) -> None:
    """Spare the rail ARP. All namespaces share one table of 1,024 learnt entries by default,
    which some 32 hosts that all talk to each other overflow; permanent entries do not count."""
    hardware = {
        port.addresses[0].split("/")[0]: Path(
            f"/proc/{port.host.pid}/root/sys/class/net/{port.interface}/address"
        ).read_text()
        for port in rail.ports.values()
    }
    for port in rail.ports.values():
        entries = [
            f"neighbour replace {address} lladdr {mac.strip()} dev {port.interface} nud permanent"
            for address, mac in hardware.items()
        ]
        _batch(port.host, "ip", entries)


def byte_counters(host: Host, interface: str) -> tuple[int, int]:
    for fields in host.network_table("dev"):
        if fields[:1] == [f"{interface}:"]:
            return int(fields[1]), int(fields[9])
    raise ClusterError(f"{host.name} has no interface {interface}")


def _bring_up(port: Port) -> None:
    commands = [f"address add {address} dev {port.interface}" for address in port.addresses]
    _batch(port.host, "ip", [*commands, f"link set dev {port.interface} up"])
    _batch(port.host, "tc", _shaper(port.interface, port.rate))


def _has_link_local(port: Port) -> bool:
    switched_off = ["cat", f"/proc/sys/net/ipv6/conf/{port.interface}/disable_ipv6"]
    if not _HAS_IPV6:
        return True
    tentative = 0x40
    for fields in port.host.network_table("if_inet6"):
        if fields[5:] == [port.interface] and fields[0].startswith("fe80"):
            return not int(fields[4], 16) & tentative
    return port.host.run(switched_off, check=False).stdout.strip() != "0"


def _shaper(interface: str, rate: str | None) -> list[str]:
    if rate is None:
        return []
    return [f"qdisc replace dev {interface} root tbf rate {rate} burst 256k latency 20ms"]


def _batch(host: Host, tool: str, commands: Sequence[str]) -> None:
    if commands:
        host.run([tool, "-batch", "-"], input="\n".join([*commands, ""]))
