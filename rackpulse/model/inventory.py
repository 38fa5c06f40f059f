"""A node's hardware and software. Fields are sent and stored by name, and None means unknown."""

import msgspec

from rackpulse.model.readings.base import Name, Quantity, Str


class GpuInventory(msgspec.Struct, omit_defaults=True):
    uuid: Name
    device: Name
    name: Str = None
    pci: Str = None
    serial: Str = None
    vbios: Str = None
    firmware: Str = None
    compute_capability: Str = None
    numa_node: Quantity = None
    slowdown_temp_c: Quantity = None
    nvlinks: Quantity = None
    nvlink_mbps: Quantity = None
    """Each link's rate, each way, in 10^6 bits a second."""
    nvlink_domain: Str = None
    """The cluster UUID and clique id. None if NVLink does not reach beyond this machine."""
    nvlink_domain_state: Str = None
    nvlink_domain_bandwidth: Str = None
    nearest_adapters: list[Name] = []
    nearest_path: Str = None


class AdapterInventory(msgspec.Struct, omit_defaults=True):
    device: Name
    driver: Str = None
    model: Str = None
    board: Str = None
    firmware: Str = None
    guid: Str = None
    pci: Str = None
    numa_node: Quantity = None
    pcie_speed: Str = None
    pcie_width: Quantity = None


class Link(msgspec.Struct, omit_defaults=True):
    """The connection from a GPU to another GPU, or to an adapter."""

    device: Name
    peer_kind: Name
    peer: Name
    path: Name
    """As `nvidia-smi topo -m` spells it: `NV18`, `PIX`, `PXB`, `PHB`, `NODE` or `SYS`; or `XGMI`."""


class Inventory(msgspec.Struct, omit_defaults=True):
    vendor: Str = None
    product: Str = None
    bios: Str = None
    cpu_model: Str = None
    numa_nodes: Quantity = None
    kernel: Str = None
    agent_version: Str = None
    gpu_driver: Str = None
    cuda_version: Str = None
    imex_state: Str = None
    imex_channels: Quantity = None
    gpus: list[GpuInventory] = []
    adapters: list[AdapterInventory] = []
    links: list[Link] = []
