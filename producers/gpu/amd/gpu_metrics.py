"""Decodes `gpu_metrics`, the firmware's binary table. Its layouts are in Linux's kgd_pp_interface.h."""

import struct
from contextlib import suppress
from typing import NamedTuple

_HEADER = struct.Struct("<HBB")  # The size, the format and its revision.
_DISCRETE_GPU = 1  # The formats of APUs have other fields and units.
_SELF_DESCRIBING = 9
_Values = tuple[int | None, ...]


class _Field(NamedTuple):
    id: int | None  # In revision 9.
    format: str
    offsets: tuple[int | None, ...]  # In the revisions 3, 4, 5, 6, and 7 and 8.


_FIELDS = {
    "junction_c": _Field(0, "H", (6, 4, 4, 4, 4)),
    "memory_c": _Field(1, "H", (8, 6, 6, 6, 6)),
    "power_w": _Field(3, "H", (22, 10, 10, 10, 10)),
    "busy_pct": _Field(4, "H", (16, 12, 12, 12, 12)),
    "memory_busy_pct": _Field(5, "H", (18, 14, 14, 14, 14)),
    "energy": _Field(7, "Q", (24, 24, 88, 16, 24)),
    # The driver always writes 0 into the throttle status of revisions 4 and 5, so that is not read.
    "throttle_bits": _Field(None, "Q", (112, None, None, None, None)),
    "ticks": _Field(9, "I", (None, None, None, 32, 40)),
    "prochot_ticks": _Field(10, "I", (None, None, None, 36, 44)),
    "power_ticks": _Field(11, "I", (None, None, None, 40, 48)),
    "socket_heat_ticks": _Field(12, "I", (None, None, None, 44, 52)),
    "regulator_heat_ticks": _Field(13, "I", (None, None, None, 48, 56)),
    "memory_heat_ticks": _Field(14, "I", (None, None, None, 52, 60)),
    "pcie_width": _Field(16, "H", (74, 48, 112, 60, 68)),
    "pcie_tenth_gt_per_s": _Field(17, "H", (76, 50, 114, 62, 70)),
    "pcie_replays": _Field(25, "Q", (None, 88, 152, 104, 112)),
    "xgmi_read_kib": _Field(29, "8Q", (None, 104, 176, 128, 136)),
    "xgmi_written_kib": _Field(30, "8Q", (None, 168, 240, 192, 200)),
    "xgmi_is_up": _Field(31, "8H", (None, None, None, None, 264)),
    "clock_mhz": _Field(33, "H", (54, 240, 312, 264, 296)),
    "memory_clock_mhz": _Field(37, "H", (58, 280, 352, 304, 336)),
    "chiplet_busy_pct": _Field(40, "8I", (None,) * 5),
}
_COLUMNS = {3: 0, 4: 1, 5: 2, 6: 3, 7: 4, 8: 4}
_NAMES = {field.id: name for name, field in _FIELDS.items()}
# The table ends in a block for each of 8 partitions, which starts with its chiplets' loads.
_FIRST_BLOCK = {6: 312, 7: 344, 8: 344}
_BLOCK_SIZES = (168, 232, 376, 440)  # Drivers differ even within one revision.
_TYPES = "BbHhIiQq"


class MetricsTable(dict[str, _Values]):
    """Each field's values. One that the table lacks, or marks as absent by setting all its bits, is None."""

    def value(self, name: str) -> int | None:
        return next(iter(self.get(name, ())), None)

    def per_unit(self, name: str) -> list[int]:
        """Return the field's value for each link or chiplet that has one."""
        return [value for value in self.get(name, ()) if value is not None]


def parse_table(content: bytes) -> MetricsTable:
    """The table is empty if it is cut short, or if its version is unknown."""
    with suppress(struct.error, IndexError):
        size, form, revision = _HEADER.unpack_from(content)
        if form == _DISCRETE_GPU and revision == _SELF_DESCRIBING:
            return MetricsTable(_tagged_fields(content))
        if form == _DISCRETE_GPU and revision in _COLUMNS:
            return MetricsTable(_fixed_fields(content[:size], revision))
    return MetricsTable()


def _fixed_fields(content: bytes, revision: int) -> dict[str, _Values]:
    fields = {
        name: _unpack(field.format, content, offset)
        for name, field in _FIELDS.items()
        if (offset := field.offsets[_COLUMNS[revision]]) is not None
    }
    if (first := _FIRST_BLOCK.get(revision)) and (size := (len(content) - first - 8) // 8) in _BLOCK_SIZES:
        blocks = (_unpack("8I", content, first + size * number) for number in range(8))
        fields["chiplet_busy_pct"] = tuple(busy for block in blocks for busy in block)
    return fields


def _tagged_fields(content: bytes) -> dict[str, _Values]:
    """After the count, each field has a tag and then its values, with no padding."""
    fields, offset = {}, _HEADER.size + 4
    for _ in range(*struct.unpack_from("<I", content, _HEADER.size)):
        [tag] = struct.unpack_from("<Q", content, offset)
        form = f"{tag & 0x3FF}{_TYPES[tag >> 20 & 0xF]}"
        if name := _NAMES.get(tag >> 10 & 0x3FF):
            fields[name] = _unpack(form, content, offset + 8)
        offset += 8 + struct.calcsize(f"<{form}")
    return fields


def _unpack(form: str, content: bytes, offset: int) -> _Values:
    absent = struct.unpack(f"<{form[-1]}", b"\xff" * struct.calcsize(f"<{form[-1]}"))
    return tuple(None if one in absent else one for one in struct.unpack_from(f"<{form}", content, offset))
