"""Tells which vendors' GPUs a node has, without asking any GPU."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from rackpulse.producers.host.sysfs import list_names, read_text

AMD_GPUS, NVIDIA_GPUS = "sys/bus/pci/drivers/amdgpu", "proc/driver/nvidia/gpus"
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


def has_amd_driver(root: Path) -> bool:
    return os.path.isdir(root / AMD_GPUS)


def has_nvidia_gpus(root: Path) -> bool:
    """Whether NVIDIA's driver has a GPU, or will get one from the bus when it loads."""
    return os.path.isdir(root / NVIDIA_GPUS) or _is_nvidia_on_the_bus(root / "sys/bus/pci/devices")


@cache  # It reads hundreds of files.
def _is_nvidia_on_the_bus(devices: Path) -> bool:
    return any(_is_for_nvidia_driver(devices / address) for address in list_names(devices))


def _is_for_nvidia_driver(device: Path) -> bool:
    with suppress(OSError):
        return (
            read_text(device / "vendor").startswith(_NVIDIA_VENDOR)
            and read_text(device / "class").startswith(_DISPLAY_CLASS)
            and (not (driver := device / "driver").is_symlink() or driver.readlink().name == "nvidia")
        )
    return False
