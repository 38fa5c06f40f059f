"""Formats figures and GPU faults for both the terminal and the pages."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import median_low

from rackpulse.model.gpus import pcie
from rackpulse.model.gpus.remedies import recovery
from rackpulse.model.gpus.vendors import is_amd, link_name
from rackpulse.model.readings.gpu import FABRIC_OK
from rackpulse.model.rows import Row

HARMLESS_THROTTLE_REASONS = ("", "power cap")
ALARMING_SOURCE_STATES = ("paused", "failed", "stalled")


def age(ts: datetime, now: datetime) -> str:
    return f"{duration(now - ts)} {'ago' if now - ts > -timedelta(seconds=1) else 'ahead of this clock'}"


def clock_skew(skew: timedelta) -> str:
    """The skew in words, rounded so that a second in transit does not turn 8 h into 7 h."""
    minutes = round(skew / timedelta(minutes=1))
    rounded = timedelta(minutes=minutes) if abs(minutes) >= 2 else skew
    return f"clock {duration(rounded)} {'ahead' if skew > timedelta() else 'behind'}"


def duration(span: timedelta) -> str:
    seconds = abs(span.total_seconds())
    for unit, unit_s in [("days", 86_400), ("h", 3600), ("min", 60)]:
        if seconds >= 2 * unit_s:
            return f"{seconds // unit_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def duration_s(span_s: float) -> str:
    return duration(timedelta(seconds=span_s))


def _scaled(value: float, step: int, units: list[str]) -> str:
    while value >= 999.5 and len(units) > 1:
        value, units = value / step, units[1:]
    return f"{value:.{2 if 0 < value < 9.995 else 1 if 0 < value < 99.95 else 0}f} {units[0]}"


def bit_rate(mbps: float) -> str:
    return _scaled(mbps * 1e6, 1000, ["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"])


def size(size_bytes: float) -> str:
    return _scaled(size_bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"])


def amount(value: float) -> str:
    """Three significant digits, or a whole number from 100 up. A small value never shows as 0."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")


def percent(value_pct: float) -> str:
    return f"{value_pct:.1f}%"


def slurm_duration(span_s: float) -> str:
    """A duration in Slurm's format, `[D-]HH:MM:SS`."""
    minutes, seconds = divmod(round(span_s), 60)
    days, minutes = divmod(minutes, 24 * 60)
    return f"{f'{days}-' if days else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """The names as in a sentence: `a, b and c`, or `a, b and 5 more`."""
    shown = [*names] if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def shortened(text: str, most_characters: int = 200) -> str:
    return text if len(text) <= most_characters else f"{text[:most_characters]}…"


def gpu_name(gpu: Row) -> str:
    """The node and GPU of a row of `job_gpus`."""
    return f"{gpu['node']} {gpu['label']}"


def port_name(port: Row) -> str:
    """`adapter:port`, or only the adapter's name for port 1, since most adapters have one port."""
    return str(port["device"]) if port["port"] in (None, 1) else f"{port['device']}:{port['port']}"


def gpu_faults(gpu: Row, peers: Sequence[Row]) -> list[str]:
    """The faults of a GPU that need an operator. Its peers show how many links should be up."""
    of_amd, links = is_amd(gpu["uuid"]), f"{link_name(gpu['uuid'])}s"
    peers = [peer for peer in peers if is_amd(peer["uuid"]) == of_amd]
    usual_links = median_low([peer["nvlinks_up"] for peer in peers if peer["nvlinks_up"] is not None] or [0])
    lacks_links = gpu["nvlinks_up"] is not None and gpu["nvlinks_up"] < usual_links
    is_narrow = pcie.is_narrow(gpu) and pcie.is_working(gpu) and pcie.is_only_narrow_one(gpu, peers)
    remedy = recovery(gpu["recovery_action"])
    uncorrected = gpu["ecc_uncorrected_total"]
    faults = {
        "off the bus": gpu["state"] == "lost",
        "needs a reset": gpu["state"] == "reset required",
        f"the driver asks for: {remedy and remedy.asked}": remedy,
        f"NVLink fabric: {gpu['nvlink_fabric']}": gpu["nvlink_fabric"] not in (None, FABRIC_OK),
        counted(uncorrected or 0, "uncorrected ECC error"): uncorrected,
        "a bad page could not be retired" if of_amd else "a row could not be remapped": gpu["remap_failed"],
        "a row remap waits for a reset": gpu["remap_pending"],
        "a page retirement waits for a reset": gpu["retirement_pending"],
        f"PCIe x{gpu['pcie_width']} of x{gpu['pcie_width_top']}": is_narrow,
        f"{gpu['nvlinks_up']} {links} up, against {usual_links} on its peers": lacks_links,
    }
    return [fault for fault, holds in faults.items() if holds]


def gpu_wear(gpu: Row) -> list[str]:
    """A GPU's accumulated error counts, which matter only if they keep growing."""
    counters = {
        "corrected ECC error": ["ecc_corrected"],
        "remapped row": ["rows_remapped_corrected", "rows_remapped_uncorrected"],
        "retired page": ["pages_retired"],
        "PCIe replay": ["pcie_replays"],
        "NVLink replay": ["nvlink_replays"],
        "NVLink retrain": ["nvlink_recoveries"],
        "NVLink CRC error": ["nvlink_crc_errors"],
        "bad NVLink packet": ["nvlink_rcv_errors"],
        "deferred ECC error": ["ecc_deferred"],
        "XGMI error": ["xgmi_corrected_errors", "xgmi_uncorrected_errors"],
    }
    totals = {noun: sum(gpu[f"{name}_total"] or 0 for name in names) for noun, names in counters.items()}
    return [counted(total, noun) for noun, total in totals.items() if total]
