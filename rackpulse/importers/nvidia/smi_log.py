"""Builds a `GpuLog` from nvidia-smi's rows, in any format. A sweep is one pass over all GPUs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise, product
from typing import Any

from rackpulse.importers.contents import GpuId, GpuLog
from rackpulse.importers.nvidia.smi_fields import BUS_ID, INDEX, MODEL, SLOWDOWN, UUID
from rackpulse.importers.text import BadCellError, count_notes
from rackpulse.importers.times import TIME_FORMAT_FIX, median_tick_ms, oldest_first
from rackpulse.model import GpuInventory
from rackpulse.model.catalogue import GPU
from rackpulse.model.gpus.pcie import is_placeholder
from rackpulse.model.metrics import Gauge
from rackpulse.model.units import MICRO, MILLI

# GPUs are read about 25 ms apart, and `nvidia-smi -l` pauses for a second or more.
_MIN_PAUSE_US = 50_000
_SURE_PAUSE_US = 900_000


def gpu_log(
    rows: Sequence[int], gpu_ids: dict[int, GpuId], times_us: list[int], values: dict[str, list[Any]]
) -> GpuLog:
    """Group rows into sweeps. `rows` are the numbers of those to keep, in order of time."""
    times_us_by_gpu = defaultdict(list)
    for row in rows:
        times_us_by_gpu[gpu_ids[row].uuid].append(times_us[row])
    tick_ms = median_tick_ms(*times_us_by_gpu.values())
    # A sweep ends at a pause, or when a GPU appears again.
    sweeps = [{gpu_ids[rows[0]].uuid: rows[0]}]
    for before, row in pairwise(rows):
        if gpu_ids[row].uuid in sweeps[-1] or times_us[row] - times_us[before] > tick_ms * MILLI / 2:
            sweeps.append({})
        sweeps[-1][gpu_ids[row].uuid] = row
    return GpuLog(gpu_ids, times_us, values, [list(sweep.values()) for sweep in sweeps], tick_ms)


def named_gpus(columns: Mapping[str, Sequence[Any]], row_count: int) -> list[GpuId | None]:
    """The GPU that each row names by its UUID, index or PCI address, if it has any of them."""
    unnamed = [None] * row_count
    names = list(zip(*(columns.get(name, unnamed) for name in (UUID, INDEX, BUS_ID)), strict=True))
    # A lost GPU keeps its index, but no longer reports its UUID.
    uuids = {index or address: uuid for uuid, index, address in names if uuid and (index or address)}

    @cache
    def gpu(uuid: str | None, index: str | None, address: str | None) -> GpuId | None:
        stand_in = f"index-{index}" if index else address and f"pci-{address}"
        key = uuid or uuids.get(index or address) or stand_in
        return GpuId(key, index or address) if key else None

    return [gpu(*name) for name in names]


def add_inventory(log: GpuLog, columns: Mapping[str, Sequence[Any]]) -> list[str]:
    """Set each GPU's inventory from the last row that names its model, and return notes on the result."""
    if MODEL not in columns:
        return []
    rows = {log.gpu_ids[row]: row for sweep in log.sweeps for row in sweep if columns[MODEL][row]}
    facts = {"name": MODEL, "pci": BUS_ID, "slowdown_temp_c": SLOWDOWN}
    for (uuid, device), row in rows.items():
        known = {fact: columns[name][row] for fact, name in facts.items() if name in columns}
        if device:
            log.inventory.append(GpuInventory(uuid, device, **known))
    return _forget_placeholder_links(log)


def _forget_placeholder_links(log: GpuLog) -> list[str]:
    """Set placeholder PCIe links to NULL. Rules cannot tell them, since they do not see a GPU's model."""
    uuids = {gpu.uuid for gpu in log.inventory if is_placeholder(gpu.name, None)}
    rows = [row for row, gpu in log.gpu_ids.items() if gpu.uuid in uuids] if uuids else []
    columns = [log.values[name] for name in ("pcie_gen", "pcie_width") if name in log.values]
    for column, row in product(columns, rows):
        column[row] = None
    note = "A GPU that is attached by NVLink-C2C reports a placeholder for its PCIe link, which is NULL."
    return [note] if rows and columns else []


def range_notes(values: Mapping[str, Sequence[Any]]) -> list[str]:
    """A note on the values that are outside their metric's valid range, if there are any."""
    ranges = {name: gauge.valid for name, gauge in GPU.of_kind(Gauge).items() if name in values}
    count = sum(
        value is not None and not least <= value <= greatest
        for name, (least, greatest) in ranges.items()
        for value in values[name]
    )
    return count_notes({"Impossible values, stored as NULL": count})


def places_in_sweep(times_us: Sequence[int], gpus: int | None) -> dict[int, int]:
    """For a log that names no GPU, each row's place in its sweep. Unclear rows are left out."""
    in_file = oldest_first(list(range(len(times_us))), times_us)
    if gpus == 1:
        return dict.fromkeys(in_file, 0)
    # Rows with identical times may be duplicates. Their values decide that later.
    bursts = _bursts(sorted(in_file, key=times_us.__getitem__), times_us)
    if gpus is None:
        sizes = [len({times_us[row] for row in burst}) for burst in bursts]
        if sum(size for size in sizes if size > 1) >= sum(sizes) / 2:
            [(size, _)] = Counter(size for size in sizes if size > 1).most_common(1)
            raise BadCellError(
                bursts[sizes.index(size)][0],
                f"starts a burst of {size} rows, as if several GPUs took turns, and no column names the "
                "GPU; give their number with --gpus, which may be 1",
            )
        return dict.fromkeys(in_file, 0)
    if len(bursts) in (1, len(in_file)):  # No pauses mark the sweeps.
        _refuse_disorder(in_file, times_us)
        return {row: number % gpus for number, row in enumerate(in_file)}
    if any(times_us[before] == times_us[after] for burst in bursts for before, after in pairwise(burst)):
        _refuse_disorder(in_file, times_us)
    is_cut_off = len(bursts[-1]) < gpus
    odd = [burst for burst in bursts[: len(bursts) - is_cut_off] if len(burst) != gpus]
    # Times in whole seconds split sweeps, and halves of two sweeps can look like a whole one.
    if odd and (sum(map(len, odd)) > len(in_file) / 2 or not any(time_us % MICRO for time_us in times_us)):
        raise BadCellError(odd[0][0], f"starts a sweep of {len(odd[0])}, which does not fit --gpus {gpus}")
    whole = [burst for burst in bursts if len(burst) == gpus] + bursts[-1:] * is_cut_off
    return {row: place for burst in whole for place, row in enumerate(burst)}


def _refuse_disorder(rows: list[int], times_us: Sequence[int]) -> None:
    for before, after in pairwise(rows):
        if times_us[after] < times_us[before]:
            reason = "is out of order, and only order tells the GPUs apart; use the original"
            raise BadCellError(after, reason)


def _bursts(rows: list[int], times_us: Sequence[int]) -> list[list[int]]:
    """Split the rows wherever nvidia-smi seems to have paused between two sweeps."""
    steps_us = sorted(times_us[after] - times_us[before] for before, after in pairwise(rows)) or [0]
    long_us = steps_us[int(len(steps_us) * 0.97)]  # With up to 32 GPUs, over 3% of steps are between sweeps.
    pause_us = min(max(long_us / 2, _MIN_PAUSE_US), _SURE_PAUSE_US)
    bursts = [rows[:1]]
    for before, row in pairwise(rows):
        if times_us[row] - times_us[before] >= pause_us:
            bursts.append([])
        bursts[-1].append(row)
    return bursts


def distinct_rows(
    gpu_ids: Mapping[int, GpuId], times_us: Sequence[int], columns: Sequence[Sequence[object]]
) -> list[int]:
    """The rows in order of time, without duplicates. Different readings of a GPU at one time are refused."""
    last: dict[str, int] = {}
    rows = []
    for row in sorted(gpu_ids, key=times_us.__getitem__):
        previous = last.get(gpu_ids[row].uuid)
        if previous is None or times_us[previous] != times_us[row]:
            last[gpu_ids[row].uuid] = row
            rows.append(row)
        elif gpu_ids[previous] != gpu_ids[row] or any(column[previous] != column[row] for column in columns):
            fix = f"if times were cut short, {TIME_FORMAT_FIX}; if GPUs take turns unnamed, give --gpus"
            raise BadCellError(row, f"is the time of two different readings of one GPU; {fix}")
    return rows


def first_rows(gpu_ids: Mapping[int, GpuId], times_us: Sequence[int]) -> list[int]:
    """The first row of each GPU at each time, in order. It is for logs that have only whole seconds."""
    firsts: dict[tuple[int, str], int] = {}
    for row in sorted(gpu_ids, key=times_us.__getitem__):
        firsts.setdefault((times_us[row], gpu_ids[row].uuid), row)
    return list(firsts.values())
