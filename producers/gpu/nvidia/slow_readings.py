"""The values that are read once in each slow interval, in their own thread so that no tick waits for them."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import pynvml
from msgspec.structs import replace

from rackpulse.model import GpuProcessReading, Inventory, Link, MigReading
from rackpulse.model.gpus.pcie import PCIE_FIELDS, is_placeholder
from rackpulse.model.gpus.remedies import RECOVERY_ACTIONS
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.gpu.backend import GpuProcesses
from rackpulse.producers.gpu.nvidia.client import NvmlClient, newest
from rackpulse.producers.gpu.nvidia.devices import NvmlDevice, NvmlDevices
from rackpulse.producers.gpu.nvidia.events import XidListener
from rackpulse.producers.gpu.nvidia.mig import MigInstances
from rackpulse.producers.gpu.nvidia.nvlinks import NvLinks
from rackpulse.producers.gpu.nvidia.topology import find_links, read_domain
from rackpulse.producers.gpu.report import SlowReport
from rackpulse.producers.host.pci import slot_lanes
from rackpulse.producers.host.system import is_in_container
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.timer import monotonic_us
from rackpulse.system.text import to_text

_NO_INSTANCE = 0xFFFFFFFF
_ADA = (8, 9)
# These drivers' process lists have a layout that the binding misreads.
_SCRAMBLES_PIDS = re.compile(r"535\.\d\d\.")
_IN_CONTAINER = CollectionError(
    "the GPUs' processes",
    "absent",
    "NVML leaves out those outside the agent's container",
    "Share the host's PID namespace.",
)
_TEXTS = {
    "name": ("the name", pynvml.nvmlDeviceGetName),
    "serial": ("the serial number", pynvml.nvmlDeviceGetSerial),
    "vbios": ("the VBIOS version", pynvml.nvmlDeviceGetVbiosVersion),
    "firmware": ("the firmware version", pynvml.nvmlDeviceGetGspFirmwareVersion),
}
_RECOVERY_ACTIONS = dict(enumerate(RECOVERY_ACTIONS))
_ECC_COUNTS = {
    "ecc_corrected": (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_VOLATILE_ECC),
    "ecc_corrected_lifetime": (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_AGGREGATE_ECC),
    "ecc_uncorrected_lifetime": (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_AGGREGATE_ECC),
}
_REMAP_FIELDS = ("rows_remapped_corrected", "rows_remapped_uncorrected", "remap_pending", "remap_failed")


class SlowReader:
    def __init__(self, gpus: NvmlDevices, xids: XidListener, root: Path) -> None:
        self._gpus, self._xids, self._root = gpus, xids, root
        self._is_in_container = is_in_container(root)
        self._mig: dict[str, MigInstances] = defaultdict(MigInstances)
        self._nvlinks: dict[str, NvLinks] = defaultdict(NvLinks)
        self._links: list[Link] = []
        self._mapped_state: object = None

    def read(self, guard: Guard) -> Readings[SlowReport]:
        nvml = NvmlClient(guard, "")
        driver = nvml.call("the driver's version", pynvml.nvmlSystemGetDriverVersion)
        cuda = nvml.call("the CUDA version", pynvml.nvmlSystemGetCudaDriverVersion)
        mig: list[MigReading] = []
        processes: list[GpuProcessReading] = []
        has_every_gpu = self._gpus.are_all_found()
        gpus, has_every_process = self._gpus.answering(), has_every_gpu
        why_hidden = _IN_CONTAINER if self._is_in_container and gpus else None
        if why_hidden:
            guard.errors.append(why_hidden)
        for gpu in gpus:
            nvml = NvmlClient(guard, gpu.label)
            _read_facts(nvml, gpu)
            nvml.call("Xids", self._xids.watch, gpu)
            instances = self._mig[gpu.facts.uuid].read(nvml, gpu)
            its_processes = None if why_hidden else _read_processes(nvml, gpu, driver)
            sm_clock = gpu.handle, pynvml.NVML_CLOCK_SM
            gpu.slow_values = {
                **_read_memory_errors(nvml, gpu.handle),
                **_read_pcie(nvml, gpu, self._root),
                "sm_clock_top_mhz": nvml.call("top SM clock", pynvml.nvmlDeviceGetMaxClockInfo, *sm_clock),
                "nvlink_fabric": read_domain(nvml, gpu.handle, gpu.facts),
                **self._nvlinks[gpu.facts.uuid].read(nvml, gpu),
                "mig_instances": None if instances is None else len(instances),
                "processes": None if its_processes is None else len({one.pid for one in its_processes}),
            }
            mig += instances or ()
            processes += its_processes or ()
            has_every_process &= its_processes is not None
        self._find_links(guard, gpus)
        inventory = Inventory(
            gpu_driver=driver,
            cuda_version=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
            gpus=[replace(gpu.facts) for gpu in self._gpus.known()],
            links=self._links,
        )
        on_gpus = GpuProcesses(processes, has_every_process, why_hidden)
        yield "report", SlowReport(inventory, has_every_gpu, mig, on_gpus)

    def _find_links(self, guard: Guard, gpus: list[NvmlDevice]) -> None:
        """Map the links between GPUs. Only a change or a failure repeats these hundreds of calls."""
        state = [
            (gpu.facts.uuid, gpu.facts.nvlink_domain_state, self._nvlinks[gpu.facts.uuid].active)
            for gpu in gpus
        ]
        if state != self._mapped_state:
            self._links = list(find_links(guard, gpus))
            self._mapped_state = state if len(self._links) == len(gpus) * (len(gpus) - 1) else None


def _read_facts(nvml: NvmlClient, gpu: NvmlDevice) -> None:
    facts, handle = gpu.facts, gpu.handle
    for name, (what, function) in _TEXTS.items():
        if getattr(facts, name) is None and (text := nvml.call(what, function, handle)):
            setattr(facts, name, wire_text(to_text(text) if isinstance(text, bytes) else text))
    if capability := nvml.call("compute capability", pynvml.nvmlDeviceGetCudaComputeCapability, handle):
        facts.compute_capability = "{}.{}".format(*capability)
        if capability < _ADA and facts.slowdown_temp_c is None:  # Later GPUs report the margin.
            slowdown = pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
            facts.slowdown_temp_c = nvml.call(
                "temperature margin", pynvml.nvmlDeviceGetTemperatureThreshold, handle, slowdown
            )
    if facts.numa_node is None:
        scope = pynvml.NVML_AFFINITY_SCOPE_NODE
        [nodes] = nvml.call("the NUMA node", pynvml.nvmlDeviceGetMemoryAffinity, handle, 1, scope) or [0]
        facts.numa_node = nodes.bit_length() - 1 if nodes.bit_count() == 1 else None


def _read_memory_errors(nvml: NvmlClient, handle: object) -> dict[str, int | str | None]:
    values = {
        name: nvml.call("ECC errors", pynvml.nvmlDeviceGetTotalEccErrors, handle, *kind)
        for name, kind in _ECC_COUNTS.items()
    }
    if remapped := nvml.call("remapped rows", pynvml.nvmlDeviceGetRemappedRows, handle):
        values |= zip(_REMAP_FIELDS, remapped, strict=True)
    fields = [
        pynvml.NVML_FI_DEV_RETIRED_SBE,
        pynvml.NVML_FI_DEV_RETIRED_DBE,
        pynvml.NVML_FI_DEV_RETIRED_PENDING,
        pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    ]
    single, double, values["retirement_pending"], action = nvml.fields("retired pages", handle, fields)
    if single is not None and double is not None:
        values["pages_retired"] = single + double
    if action is not None:
        values["recovery_action"] = _RECOVERY_ACTIONS.get(action, f"action {action}")
    return values


def _read_pcie(nvml: NvmlClient, gpu: NvmlDevice, root: Path) -> dict[str, int | None]:
    generation = nvml.call("top PCIe generation", pynvml.nvmlDeviceGetMaxPcieLinkGeneration, gpu.handle)
    if is_placeholder(gpu.facts.name, generation):
        nvml.report("the PCIe link", "absent", "the GPU reports only a placeholder")
        return dict.fromkeys(PCIE_FIELDS)
    top = nvml.call("top PCIe width", pynvml.nvmlDeviceGetMaxPcieLinkWidth, gpu.handle)
    slot = nvml.call("the slot's width", slot_lanes, root / f"sys/bus/pci/devices/{gpu.facts.pci}")
    # NVML's width may ignore the slot. But a virtual machine's slot may claim fewer lanes than are in use.
    if top and slot and slot < top:
        lanes = nvml.call("PCIe width", pynvml.nvmlDeviceGetCurrPcieLinkWidth, gpu.handle)
        top = slot if lanes and lanes <= slot else top
    return {"pcie_gen_top": generation, "pcie_width_top": top}


def _read_processes(nvml: NvmlClient, gpu: NvmlDevice, driver: str | None) -> list[GpuProcessReading] | None:
    if _SCRAMBLES_PIDS.match(driver or ""):
        nvml.report("processes", "absent", f"driver {driver} garbles their list", "Upgrade the driver.")
        return None
    computing = nvml.call("processes", _running, "Compute", gpu.handle)
    if computing is None:
        return None
    processes = {}
    # A process that both computes and draws is in both lists, with all of its memory in each.
    for process in [*(nvml.call("graphics processes", _running, "Graphics", gpu.handle) or ()), *computing]:
        instance = None if process.gpuInstanceId == _NO_INSTANCE else process.gpuInstanceId
        reading = GpuProcessReading(monotonic_us(), gpu.facts.uuid, process.pid, instance, gpu.facts.device)
        reading.gpu_mem_bytes = process.usedGpuMemory
        processes[process.pid, instance] = reading
    return list(processes.values())


def _running(kind: str, handle: object) -> Any:
    function = f"nvmlDeviceGet{kind}RunningProcesses"
    return newest(
        lambda: getattr(pynvml, f"{function}_v3")(handle), lambda: getattr(pynvml, f"{function}_v2")(handle)
    )
