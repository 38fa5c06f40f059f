"""Reads the folder `ras`: each hardware block's error counts, and the memory's bad pages."""

import re
from collections import Counter

from rackpulse.producers.gpu.amd.files import GpuFiles

_BLOCK_FILE = re.compile(r"aca_(\w+)|(\w+)_err_count")
_COUNT = re.compile(r"^(ue|ce|de): (\d{1,18})$", re.ASCII | re.MULTILINE)
_PAGE_STATE = re.compile(r": ([RPF])$", re.MULTILINE)
_MEMORY_BLOCK, _XGMI_BLOCK = "umc", "xgmi_wafl"
_MEMORY_FIELDS = {"ue": "ecc_uncorrected", "ce": "ecc_corrected", "de": "ecc_deferred"}
_XGMI_FIELDS = {"ue": "xgmi_uncorrected_errors", "ce": "xgmi_corrected_errors"}


def read_errors(files: GpuFiles, answered: set[str]) -> dict[str, int]:
    """`answered` holds the files that have ever given counts, and this function adds to it."""
    # A block may have a file in each form, with the same counts.
    names = filter(None, map(_BLOCK_FILE.fullmatch, files.names("ras")))
    blocks = {name[1] or name[2]: name[0] for name in names if "pcie_" not in name[0]}
    xgmi_files = [blocks.pop(_XGMI_BLOCK)] if _XGMI_BLOCK in blocks else []
    return (
        _sum_blocks(files, list(blocks.values()), _MEMORY_FIELDS, answered)
        | _sum_blocks(files, xgmi_files, _XGMI_FIELDS, answered)
        | _bad_pages(files)
    )


def _sum_blocks(
    files: GpuFiles, names: list[str], fields: dict[str, str], answered: set[str]
) -> dict[str, int]:
    """Give no sums if a block stops answering, since they would fall and later seem to grow."""
    totals: Counter[str] = Counter()
    for name in names:
        # During a reset the driver answers `Query currently inaccessible`.
        if counts := _COUNT.findall(files.text(f"ras/{name}") or ""):
            answered.add(name)
        elif name in answered or _MEMORY_BLOCK in name:
            return {}
        totals.update({fields[kind]: int(count) for kind, count in counts if kind in fields})
    return dict(totals)


def _bad_pages(files: GpuFiles) -> dict[str, int]:
    if (text := files.text("ras/gpu_vram_bad_pages")) is None:
        return {}
    states = _PAGE_STATE.findall(text)
    return {
        "pages_retired": states.count("R"),
        "retirement_pending": int("P" in states),
        "remap_failed": int("F" in states),
    }
