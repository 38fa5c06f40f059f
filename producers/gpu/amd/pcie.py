"""Converts the driver's descriptions of a PCIe link to generations and lanes."""

import re

from rackpulse.producers.gpu.amd.files import CardFiles

_GENERATIONS = {2.5: 1, 5: 2, 8: 3, 16: 4, 32: 5, 64: 6}
_SPEED = re.compile(r"(\d{1,3}\.?\d?) ?GT/s", re.ASCII)
_LEVEL = re.compile(rf"{_SPEED.pattern}, x(\d{{1,2}})", re.ASCII)


def generation(gt_per_s: float) -> int | None:
    return _GENERATIONS.get(gt_per_s)


def lanes(width: int | None) -> int | None:
    """Virtual functions report 0 or 255."""
    return width if width and width <= 32 else None


def parse_speed(text: str | None) -> float:
    """The speed in GT/s, or 0 if the text gives none."""
    return float(speed[1]) if (speed := _SPEED.match(text or "")) else 0


def read_top_link(files: CardFiles, slot_lanes: int | None) -> dict[str, int | None]:
    """The driver's power levels allow for the slot, so they are preferred to the card's own maximum."""
    if levels := _LEVEL.findall(files.text("pp_dpm_pcie") or ""):
        gt_per_s = max(float(speed) for speed, _ in levels)
        width = lanes(max(int(width) for _, width in levels))
    else:
        gt_per_s, width = parse_speed(files.text("max_link_speed")), lanes(files.count("max_link_width"))
    return {"pcie_gen_top": generation(gt_per_s), "pcie_width_top": width and min(width, slot_lanes or width)}
