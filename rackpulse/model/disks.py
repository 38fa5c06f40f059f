"""Which block devices count each byte once, and how full a file system is."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TypeVar

from rackpulse.model.rows import Row

T = TypeVar("T")
# Partitions, device-mapper and RAID volumes, and NVMe paths such as nvme3c3n1 repeat these disks' traffic.
_WHOLE_DISK = re.compile(r"(sd|vd|xvd|hd|dasd)[a-z]+|nvme\d+n\d+|(mmcblk|pmem|rbd|nbd)\d+")
_NVME_PATH = re.compile(r"(nvme\d+)c\d+(n\d+)")
"""One path to a multipath NVMe disk. Joining the two groups gives the disk's name."""

FULLNESS_COLUMNS = ("used_bytes", "free_bytes", "used_inodes", "total_inodes", "read_only")
"""The columns of `filesystem` that the functions below read."""


def whole_disks(devices: Mapping[str, T], is_unused: Callable[[T], bool]) -> dict[str, list[T]]:
    """For each whole disk, the devices whose counts add up to its traffic: itself, or else its paths.

    Older kernels count a multipath disk's traffic on its paths alone.
    """
    paths = defaultdict(list)
    for path in filter(None, map(_NVME_PATH.fullmatch, devices)):
        paths[path[1] + path[2]].append(devices[path[0]])
    return {
        name: paths[name] if paths[name] and is_unused(devices[name]) else [devices[name]]
        for name in filter(_WHOLE_DISK.fullmatch, devices)
    }


def space_used_pct(filesystem: Row) -> float | None:
    """The `Use%` of df, in which the blocks reserved for root are neither used nor free."""
    used, free = filesystem["used_bytes"], filesystem["free_bytes"]
    return None if used is None or free is None or not used + free else 100 * used / (used + free)


def inodes_used_pct(filesystem: Row) -> float | None:
    """The `IUse%` of `df -i`."""
    used, total = filesystem["used_inodes"], filesystem["total_inodes"]
    return None if used is None or not total else 100 * used / total


def full_pct(filesystem: Row) -> float | None:
    """How close a file system is to refusing writes, for lack of either space or inodes.

    None for one that is mounted read-only: images such as squashfs are always full, and that is no fault.
    """
    if filesystem["read_only"] or (space_pct := space_used_pct(filesystem)) is None:
        return None
    return max(space_pct, inodes_used_pct(filesystem) or 0)


FULL_PCT_SQL = """100 * greatest(
    used_bytes / nullif(used_bytes + free_bytes, 0), used_inodes / nullif(total_inodes, 0)
) * if(read_only > 0, NULL, 1)"""
"""`full_pct` for a row of the `filesystem` views."""
