"""What a simulated node says that it is made of."""

from collections.abc import Sequence
from itertools import permutations

from msgspec.structs import replace

from rackpulse.model import Inventory, Link
from rackpulse.simulator.cards import SimulatedGpu
from rackpulse.simulator.ports import SimulatedPort


def take_inventory(present: Sequence[SimulatedGpu], ports: Sequence[SimulatedPort]) -> Inventory:
    cards, adapters = [replace(card.facts) for card in present], [port.facts for port in ports]
    compute_ports = sum(port.role == "compute" for port in ports)
    links = [
        Link(one.device, "gpu", other.device, f"NV{one.nvlinks}" if one.nvlinks else "NODE")
        for one, other in permutations(cards, 2)
    ]
    for card_number, card in zip((card.index for card in present), cards, strict=True):
        nearest = adapters[min(card_number, compute_ports - 1)]
        card.nearest_adapters, card.nearest_path = [nearest.device], "PIX" if card.nvlinks else "PXB"
        for adapter in adapters:
            far = "NODE" if adapter.numa_node == card.numa_node else "SYS"
            links.append(
                Link(
                    card.device,
                    "adapter",
                    adapter.device,
                    card.nearest_path if adapter is nearest else far,
                )
            )
    return Inventory(
        product="Simulated server",
        cpu_model="Simulated 48-core processor",
        numa_nodes=2,
        gpu_driver="simulated" if cards else None,
        imex_state="not installed" if cards else None,
        imex_channels=0 if cards else None,
        gpus=cards,
        adapters=adapters,
        links=links,
    )
