"""A Lustre client's traffic, metadata calls and waits."""

import re
import secrets
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.model import LustreReading
from rackpulse.model.readings.base import wire_text
from rackpulse.model.readings.host import METADATA_OPERATIONS
from rackpulse.producers.host.sysfs import list_names, parse_count, read_text
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError, explain_error
from rackpulse.producers.runtime.timer import monotonic_us

_PROC = "proc/fs/lustre"
_DEBUGFS = "sys/kernel/debug/lustre"
_SYSFS = "sys/fs/lustre"  # It has no statistics, but shows any user which ones should exist.
_COUNT, _SUM = 1, 6
_MODULUS = 2**62

_Counts = dict[tuple[str, int], int]  # One stats file's numbers, by line and column.


class _Layer(NamedTuple):
    what: str
    instance: str  # Matches a client's folder, which ends in a mount's id, and captures the file system.
    fields: dict[str, list[tuple[str, int]]]  # The lines and columns that add up to each field.


_LAYERS = {
    "llite": _Layer(
        "traffic and metadata calls",
        r"(.+)-[0-9a-f]+",
        {
            "read_bytes": [("read_bytes", _SUM)],
            "written_bytes": [("write_bytes", _SUM)],
            "metadata_ops": [(name, _COUNT) for name in METADATA_OPERATIONS],
            "opens_and_closes": [("open", _COUNT), ("close", _COUNT)],
        },
    ),
    "mdc": _Layer(
        "requests to metadata servers",
        r"(.+)-MDT[0-9a-f]{4}-mdc-[0-9a-f]+",
        {"mdc_requests": [("req_waittime", _COUNT)], "mdc_wait_us": [("req_waittime", _SUM)]},
    ),
    "osc": _Layer(
        "requests to storage servers",
        r"(.+)-OST[0-9a-f]{4}-osc-[0-9a-f]+",
        {"osc_requests": [("req_waittime", _COUNT)], "osc_wait_us": [("req_waittime", _SUM)]},
    ),
}


class LustreCollector(ThreadedCollector[LustreReading]):
    name, sample_field, is_slow = "lustre", "lustre", True

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        # Each file system's epoch, and the counts of its instances.
        self._last: dict[str, tuple[int, dict[str, _Counts]]] = {}

    def read(self, guard: Guard) -> Readings[LustreReading]:
        filesystems = guard.attempt("Lustre's mounts", self._list_instances)
        if filesystems is None:
            return
        if not filesystems:
            guard.report("Lustre", "absent", "no such file system is mounted")
        self._last = {name: last for name, last in self._last.items() if name in filesystems}
        for name, instances in filesystems.items():
            if not self.settings.excludes(name) and (reading := self._sum_up(guard, name, instances)):
                yield name, reading

    def _list_instances(self) -> dict[str, dict[str, set[str]]]:
        """Return the instances by file system and layer. There is one for each mount and target."""
        found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for folder in (_SYSFS, _PROC, _DEBUGFS):
            for layer in _LAYERS:
                for instance in _names(self.settings.root / folder / layer):
                    if match := re.fullmatch(_LAYERS[layer].instance, instance):
                        found[wire_text(match[1])][layer].add(instance)
        return found

    def _sum_up(self, guard: Guard, name: str, instances: dict[str, set[str]]) -> LustreReading | None:
        reading = LustreReading(monotonic_us(), name)
        files: dict[str, _Counts] = {}
        for layer in _LAYERS:
            if of_layer := self._read_layer(guard, name, layer, instances[layer]):
                files |= of_layer
                for field, cells in _LAYERS[layer].fields.items():
                    total = sum(counts[cell] for counts in of_layer.values() for cell in cells)
                    setattr(reading, field, total % _MODULUS)
        last = self._last.get(name)
        reading.epoch = last[0] if last and _has_only_grown(last[1], files) else secrets.randbits(48)
        self._last[name] = reading.epoch, files
        return reading if files else None

    def _read_layer(self, guard: Guard, name: str, layer: str, instances: set[str]) -> dict[str, _Counts]:
        """Read all instances or none, since a sum over some targets would pass for the file system's."""
        what, files = _LAYERS[layer].what, {}
        if not instances:
            guard.report(what, "absent", f"the client has no {layer} statistics", device=name)
        for instance in instances:
            try:
                counts = guard.call(name, what, self._read_stats, layer, instance)
            except (OSError, ValueError) as error:
                guard.errors.append(self._explain(error, what, name))
                return {}
            if counts is None:
                return {}
            files[instance] = counts
        return files

    def _read_stats(self, layer: str, instance: str) -> _Counts:
        try:
            table = read_text(self.settings.root / _PROC / layer / instance / "stats")
        except FileNotFoundError:
            table = read_text(self.settings.root / _DEBUGFS / layer / instance / "stats")
        lines = {columns[0]: columns for columns in map(str.split, table.splitlines()) if columns}
        return {
            # Lustre omits a line whose count is 0.
            (line, column): _number(lines[line], column) if line in lines else 0
            for cells in _LAYERS[layer].fields.values()
            for line, column in cells
        }

    def _explain(self, error: Exception, what: str, name: str) -> CollectionError:
        if isinstance(error, PermissionError):
            fix = "Run the agent as root, or give it CAP_DAC_READ_SEARCH."
            return CollectionError(what, "denied", "only root may read Lustre's statistics", fix, name)
        fix = f"Mount debugfs at {(self.settings.root / _DEBUGFS).parent}."
        return explain_error(error, what, name, if_absent=fix)


def _names(folder: Path) -> list[str]:
    with suppress(PermissionError):  # Debugfs is closed to users whether or not it holds Lustre.
        return list_names(folder)
    return []


def _number(columns: list[str], column: int) -> int:
    if column >= len(columns) or (number := parse_count(columns[column])) is None:
        raise ValueError(f"the line {columns[0]} is garbled")
    return number


def _has_only_grown(before: dict[str, _Counts], now: dict[str, _Counts]) -> bool:
    """Whether no count fell. Writing to a stats file clears it, and the others' growth could hide that."""
    return before.keys() == now.keys() and all(
        count >= before[instance][cell] for instance, counts in now.items() for cell, count in counts.items()
    )
