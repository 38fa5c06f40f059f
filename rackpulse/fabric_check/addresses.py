"""Chooses each node's IP address. Host names are not resolved, as they often point to a slower network."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Interface, IPv6Interface, ip_interface, ip_network
from typing import NamedTuple

from rackpulse.producers.check_worker.orders import Equipment, NetworkPort


class Address(NamedTuple):
    interface: str
    ip: IPv4Interface | IPv6Interface
    link: NetworkPort | None

    @property
    def gbps(self) -> float | None:
        return self.link.data_gbps if self.link else None


def choose_addresses(
    equipment: Mapping[str, Equipment], network: str, *, is_for_load: bool
) -> dict[str, Address]:
    """Each node's address on a subnet that most nodes share.

    Of several such subnets, test traffic (`is_for_load`) takes the fastest, and perftest's handshake the most
    common. A node outside that subnet is reached by a route, through the same interface if it has one.
    """
    # Debian's perftest does its handshake only over IPv4.
    candidates = {
        node: usable
        for node, own in _candidates(equipment, network).items()
        if (usable := [one for one in own if is_for_load or one.ip.version == 4])
    }
    if not candidates:
        return {}
    sharers = Counter(subnet for own in candidates.values() for subnet in {one.ip.network for one in own})
    name_counts = Counter(name for own in candidates.values() for name in {one.interface for one in own})

    def is_common(one: Address) -> bool:
        return 2 * sharers[one.ip.network] > len(candidates)

    def merit(one: Address) -> tuple[object, ...]:
        gbps, shared = one.gbps or 0, sharers[one.ip.network]
        fit = (gbps, shared) if is_for_load else (shared, -gbps)
        return one.ip.version == 4, is_common(one), fit, name_counts[one.interface], str(one.ip.network)

    # All nodes follow the majority, so a slow or down link cannot move its node to another network.
    favourites = [max(own, key=merit) for own in candidates.values()]
    [(subnet, _)] = Counter(one.ip.network for one in favourites).most_common(1)
    [(interface, _)] = Counter(one.interface for one in favourites).most_common(1)
    choices = {
        node: max(own, key=lambda one: (one.ip.network == subnet, one.interface == interface, merit(one)))
        for node, own in candidates.items()
    }
    return {
        node: one
        for node, one in choices.items()
        if one.ip.network == subnet or not is_common(one) or not is_for_load
    }


def _candidates(equipment: Mapping[str, Equipment], network: str) -> dict[str, list[Address]]:
    """Each node's addresses, without those that several nodes have, as on a container bridge."""
    stacks = {one.network_stack for one in equipment.values()}
    holders = defaultdict(set)
    for one in equipment.values():
        for _, text in one.addresses:
            holders[text].add(one.network_stack)
    candidates = {}
    for node, one in equipment.items():
        links = {link.reading.device: link for link in one.links if link.reading.kind == "netdev"}
        own = [
            Address(name, ip_interface(text), links.get(name))
            for name, text in one.addresses
            if len(holders[text]) == 1
        ]
        is_local = len(stacks) == 1 and len(equipment) > 1
        candidates[node] = [
            address
            for address in own
            if (_is_on(address, network) if network else address.ip.is_loopback == is_local)
            and not address.ip.is_link_local
        ]
    return candidates


def _is_on(address: Address, network: str) -> bool:
    with suppress(ValueError):
        return address.ip.ip in ip_network(network, strict=False)
    return fnmatchcase(address.interface, network)
