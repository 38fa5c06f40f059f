"""How the cards are linked to each other."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from rackpulse.model import Link
from rackpulse.producers.gpu.amd.devices import AmdDevice
from rackpulse.producers.gpu.amd.kfd import Topology
from rackpulse.producers.host.pci import locate, path_between

XgmiRates = dict[str, dict[str, int]]  # In MB/s or else 0, by the PCI addresses of a card and of its peer.


def read_xgmi_rates(topology: Topology) -> XgmiRates:
    """Sharing a hive does not prove a link, so the links themselves are read."""
    cards = {node.number: pci for pci, nodes in topology.nodes.items() for node in nodes}
    return {
        # Links also lead to the card's own partitions, and on an APU to its CPU.
        pci: {
            cards[peer]: rate for peer, rate in nodes[0].xgmi_peers().items() if cards.get(peer, pci) != pci
        }
        for pci, nodes in topology.nodes.items()
    }


def find_links(cards: Sequence[AmdDevice], rates: XgmiRates, numa_nodes: int | None) -> Iterator[Link]:
    """Yield the path between each ordered pair of cards. A pair whose links are unknown is left out."""
    places = {card.identity.pci: locate(card.identity.folder) for card in cards}
    for one, other in permutations((card.identity for card in cards if card.identity.pci in rates), 2):
        if other.pci in rates[one.pci]:
            yield Link(one.device, "gpu", other.device, "XGMI")
        elif (ours := places[one.pci]) and (theirs := places[other.pci]):
            yield Link(one.device, "gpu", other.device, path_between(ours, theirs, numa_nodes))
