"""How GPUs are linked to each other, and to the NVLink domain that spans machines."""

import ctypes
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

import pynvml

from rackpulse.model import GpuInventory, Link
from rackpulse.model.readings.gpu import FABRIC_DEGRADED, FABRIC_OK
from rackpulse.producers.gpu.nvidia.client import NvmlClient, newest
from rackpulse.producers.gpu.nvidia.devices import NvmlDevice, pci_address
from rackpulse.producers.gpu.nvidia.nvlinks import link_states
from rackpulse.producers.runtime.guard import Guard

_SWITCH = "switch"
_PCIE_PATHS = {0: "PIX", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}  # 0 is the same board.
_DOMAIN_STATES = {1: "not started", 2: "joining", 3: "joined"}
_DOMAIN_BANDWIDTHS = {1: "degraded", 2: "full"}
# Each fault's shift and bit mask within NVML's health mask, and the values there that mean the fault.
_FABRIC_FAULTS = [
    (FABRIC_DEGRADED, 0, 0x3, [1]),
    ("route recovery", 2, 0x3, [1]),
    ("unhealthy route", 4, 0x3, [1]),
    ("access timeout recovery", 6, 0x3, [1]),
    ("incorrect configuration", 8, 0xF, list(range(2, 16))),
    ("fabric manager disconnected", 14, 0x3, [2]),
]


def find_links(guard: Guard, gpus: Sequence[NvmlDevice]) -> Iterator[Link]:
    """Yield the path between each ordered pair of GPUs. A pair whose links cannot be read is left out."""
    far_ends = {
        one.facts.uuid: NvmlClient(guard, one.label).call("NVLink peers", _far_ends, one) for one in gpus
    }
    for one, other in permutations(gpus, 2):
        nvml = NvmlClient(guard, one.label)
        ours, theirs, pair = far_ends[one.facts.uuid], far_ends[other.facts.uuid], (one.handle, other.handle)
        if ours is None or theirs is None or other.facts.pci is None:
            continue
        count = ours[other.facts.pci]
        # Links to an NVSwitch do not name the peer, and the switch may keep two GPUs apart.
        if switched := min(ours[_SWITCH], theirs[_SWITCH]):
            capability = pynvml.NVML_P2P_CAPS_INDEX_NVLINK
            status = nvml.call("NVLink peers", pynvml.nvmlDeviceGetP2PStatus, *pair, capability)
            if status is None:
                continue
            count += switched if status == pynvml.NVML_P2P_STATUS_OK else 0
        if count:
            yield Link(one.facts.device, "gpu", other.facts.device, f"NV{count}")
        elif path := _PCIE_PATHS.get(
            nvml.call("PCIe paths", pynvml.nvmlDeviceGetTopologyCommonAncestor, *pair)
        ):
            yield Link(one.facts.device, "gpu", other.facts.device, path)


def _far_ends(gpu: NvmlDevice) -> Counter[str]:
    """Count the GPU's active links by where they lead: to a PCI address, or to a switch."""

    def far_end(link: int) -> str:
        kind = newest(lambda: pynvml.nvmlDeviceGetNvLinkRemoteDeviceType(gpu.handle, link), lambda: None)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            return _SWITCH
        return pci_address(pynvml.nvmlDeviceGetNvLinkRemotePciInfo(gpu.handle, link))

    states = link_states(gpu.handle, gpu.facts.nvlinks or pynvml.NVML_NVLINK_MAX_LINKS)
    return Counter(far_end(link) for link, is_active in states.items() if is_active)


def read_domain(nvml: NvmlClient, handle: object, facts: GpuInventory) -> str | None:
    """Fill in the GPU's NVLink domain, and return the value of `nvlink_fabric`."""
    if not (fabric := nvml.call("the NVLink domain", _fabric, handle)):
        return None
    cluster = bytes(fabric.clusterUuid)
    state = "failed" if fabric.state == 3 and fabric.status else _DOMAIN_STATES.get(fabric.state)
    # An all-zero UUID means that NVLink ends at this machine, even once the GPU has joined.
    is_member = state == "joined" and any(cluster)
    facts.nvlink_domain = f"{uuid.UUID(bytes=cluster)}.{fabric.cliqueId}" if is_member else None
    facts.nvlink_domain_state = state
    health = getattr(fabric, "healthMask", 0)
    facts.nvlink_domain_bandwidth = _DOMAIN_BANDWIDTHS.get(health & 3)
    if state != "joined":
        return state
    faults = [fault for fault, shift, mask, values in _FABRIC_FAULTS if health >> shift & mask in values]
    return ", ".join(faults) or FABRIC_OK


def _fabric(handle: object) -> Any:
    def filled(function: Any, answer: Any) -> Any:
        function(handle, ctypes.byref(answer))
        return answer

    return newest(
        lambda: filled(pynvml.nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfoV_t()),
        lambda: filled(pynvml.nvmlDeviceGetGpuFabricInfo, pynvml.c_nvmlGpuFabricInfo_t()),
    )
