"""Records, beside the spool, the node's peak counts of GPUs, links and lanes, and when it was last repaired.

A single sample cannot tell a GPU that has vanished from one that was never there, so `rackpulse health`
compares its sample with these peaks.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from rackpulse.model import Sample
from rackpulse.model.readings.nic import UP_STATES
from rackpulse.system.errors import describe
from rackpulse.system.json_files import read_json, save_json
from rackpulse.system.logs import log

FILE, REPAIR_FILE = "hardware.json", "repaired"
_CONFIRM_EVERY_S = 3600


class Peak(msgspec.Struct, array_like=True):
    value: int
    seen_s: int


class KnownHardware(msgspec.Struct):
    gpus: dict[str, Peak] = {}  # It has one entry, `count`.
    nvlinks: dict[str, Peak] = {}  # By the GPU's UUID.
    pcie_lanes: dict[str, Peak] = {}  # By the GPU's UUID.
    rates_mbps: dict[str, Peak] = {}  # Of the RDMA ports that were up, by `DEVICE:PORT`.


def read_known_hardware(spool_folder: Path, forget_after_s: float) -> KnownHardware:
    """Leave out old peaks. Like the alert rules, this assumes that a lasting drop is intended."""
    known = read_json(spool_folder / FILE, KnownHardware) or KnownHardware()
    _forget(known, time.time() - forget_after_s)
    return known


def _forget(known: KnownHardware, before_s: float) -> None:
    for peaks in msgspec.structs.astuple(known):
        for name in [name for name, peak in peaks.items() if peak.seen_s < before_s]:
            del peaks[name]


def note_repair(spool_folder: Path, repaired_s: float) -> None:
    """Store the time as a file's modification time, which the agent can read even if root owns the file."""
    try:
        (path := spool_folder / REPAIR_FILE).unlink(missing_ok=True)
        with path.open("x") as file:
            os.utime(file.fileno(), (repaired_s, repaired_s))
    except OSError as error:
        log.error("Later checks will not know of the repair: cannot write %s: %s", path, describe(error))


def last_repair_s(spool_folder: Path) -> float | None:
    """A time in the future is ignored, since it would hide new Xids."""
    with suppress(OSError):
        if (repaired_s := (spool_folder / REPAIR_FILE).stat().st_mtime) <= time.time():
            return repaired_s
    return None


class HardwareRecorder:
    def __init__(self, spool_folder: Path, forget_after_s: float) -> None:
        self._path, self._forget_after_s = spool_folder / FILE, forget_after_s
        self._known = KnownHardware()
        with suppress(OSError):
            self._known = read_known_hardware(spool_folder, forget_after_s)

    @property
    def peak_gpu_count(self) -> int | None:
        peak = self._known.gpus.get("count")
        return peak.value if peak else None

    def note(self, sample: Sample) -> None:
        """Save any new peak, and confirm the others once an hour. That also makes up for a failed write."""
        known, now_s, has_changed = self._known, int(time.time()), False
        _forget(known, now_s - self._forget_after_s)
        up = (port for port in sample.nic if port.kind == "rdma" and port.state in UP_STATES)
        for peaks, name, value in [
            (known.gpus, "count", len(sample.gpu)),
            *((known.nvlinks, gpu.uuid, gpu.nvlinks_up) for gpu in sample.gpu),
            *((known.pcie_lanes, gpu.uuid, gpu.pcie_width) for gpu in sample.gpu),
            *((known.rates_mbps, f"{port.device}:{port.port}", port.rate_mbps or 1) for port in up),
        ]:
            peak = peaks.get(name) or Peak(0, 0)
            is_due = now_s > peak.seen_s + _CONFIRM_EVERY_S
            if value and (value > peak.value or (value == peak.value and is_due)):
                peaks[name], has_changed = Peak(value, now_s), True
        if has_changed:
            with suppress(OSError):
                save_json(self._path, known)
