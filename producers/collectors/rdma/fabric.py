"""Identifies a port's transport, its network interface, and the fabric that it is on."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Address
from pathlib import Path

from rackpulse.config.agent import AgentSettings
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.host.sysfs import Device, read_text
from rackpulse.producers.runtime.guard import Guard

_PHYSICAL_NAMES = "Sleep Polling Disabled PortConfigurationTraining LinkUp LinkErrorRecovery PhyTest"
PHYSICAL_STATES = {str(number): name for number, name in enumerate(_PHYSICAL_NAMES.split(), 1)}
_TRANSPORTS_OF_DRIVERS = {"efa": "EFA", "hfi1": "Omni-Path"}
_SUBNET_SCHEMES = {"InfiniBand": "ib", "Omni-Path": "opa"}
_DEFAULT_PREFIX = "fe80::"


def identify_port(
    guard: Guard, settings: AgentSettings, adapter: Device, port: int, *, is_active: bool
) -> dict[str, str | None]:
    """Return the fields of the port's reading that say what it is and where it leads."""
    physical = (adapter.fact(guard, f"ports/{port}/phys_state") or "").partition(":")[0]
    transport, netdev = _transport(guard, adapter, port), _netdev(guard, adapter, port)
    fields = {"phys_state": PHYSICAL_STATES.get(physical), "transport": transport, "netdev": netdev}
    if is_active:  # A port that is down may keep its old addresses.
        if transport in _SUBNET_SCHEMES:
            fields["fabric_id"] = _managed_subnet(guard, adapter, port, _SUBNET_SCHEMES[transport])
        elif netdev:
            fields["fabric_id"] = guard.attempt("routes", lambda: _ip_subnet(settings.root, netdev))
        names = [name for name in (fields.get("fabric_id"), adapter.name, netdev) if name]
        fields["fabric"] = _declared_name(settings.fabrics, names)
    return fields


def _transport(guard: Guard, adapter: Device, port: int) -> str | None:
    if transport := _TRANSPORTS_OF_DRIVERS.get(adapter.driver(guard) or ""):
        return transport
    match adapter.fact(guard, f"ports/{port}/link_layer"):
        case "InfiniBand":
            return "InfiniBand"
        case "Ethernet":
            return "iWARP" if "RNIC" in (adapter.fact(guard, "node_type") or "") else "RoCE"
    return None


def _netdev(guard: Guard, adapter: Device, port: int) -> str | None:
    if of_first_address := adapter.fact(guard, f"ports/{port}/gid_attrs/ndevs/0"):  # This also covers bonds.
        return of_first_address
    # The shortest name is the parent of any others, such as ib0.8001.
    for name in sorted(adapter.names(guard, "device/net") or (), key=len):
        folder = f"device/net/{name}"
        index = adapter.fact(guard, f"{folder}/dev_port") or adapter.fact(guard, f"{folder}/dev_id")
        with suppress(ValueError):
            if int(index or "0", 0) == port - 1:
                return wire_text(name)
    return None


def _managed_subnet(guard: Guard, adapter: Device, port: int, scheme: str) -> str | None:
    """Name the subnet by its prefix. Most keep the default one, so the manager's LID is added to that."""
    with suppress(ValueError):
        prefix = _prefix(adapter.fact(guard, f"ports/{port}/gids/0"))
        if prefix != _DEFAULT_PREFIX:
            return f"{scheme}:{prefix}"
        if manager_lid := int(adapter.fact(guard, f"ports/{port}/sm_lid") or "0", 16):
            return f"{scheme}:{prefix}/sm{manager_lid}"
    return None


@lru_cache
def _prefix(gid: str | None) -> str:
    return str(IPv6Address(int(IPv6Address(gid)) >> 64 << 64))


def _ip_subnet(root: Path, netdev: str) -> str | None:
    """Name the widest IPv4 network that the interface, or a VLAN on it, reaches without a gateway."""
    # Under a mounted host's /proc, `net` would show the container's routes.
    table = root / "proc/1/net/route"
    if root == Path("/") or not table.exists():
        table = root / "proc/net/route"
    networks = []
    for line in read_text(table).splitlines()[1:]:
        interface, destination, gateway, _, _, _, _, mask, *_ = line.split()
        if netdev in (interface, interface.rpartition(".")[0]) and not int(gateway, 16) and int(mask, 16):
            address = int(destination, 16).to_bytes(4, sys.byteorder)
            networks.append(IPv4Network((address, int(mask, 16).bit_count()), strict=False))
    networks = [network for network in networks if not network.is_link_local]
    return f"ip:{min(networks, key=lambda network: network.prefixlen)}" if networks else None


def _declared_name(fabrics: Mapping[str, Sequence[str]], names: Sequence[str]) -> str | None:
    for fabric, patterns in fabrics.items():
        if any(_matches(name, pattern) for pattern in patterns for name in names):
            return fabric
    return None


def _matches(name: str, pattern: str) -> bool:
    with suppress(ValueError):
        network = IPv4Network(pattern.removeprefix("ip:"), strict=False)
        return IPv4Network(name.removeprefix("ip:")).subnet_of(network)
    return fnmatchcase(name, pattern)
