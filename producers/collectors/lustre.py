"""A Lustre client's traffic, metadata calls and waits."""

import re
import secrets
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.model.lustre import METADATA_OPERATIONS
from rackpulse.model.readings import LustreReading, wire_text
from rackpulse.producers.host.sysfs import parse_count
from rackpulse.producers.runtime.guard import Guard, monotonic_us
from rackpulse.producers.runtime.health import Gap, gap_from
from rackpulse.system.text import file_text

_PROC = "proc/fs/lustre"
_DEBUGFS = "sys/kernel/debug/lustre"
_SYSFS = "sys/fs/lustre"
"""It has no statistics, but tells anyone which there should be."""
_COUNT, _SUM = 1, 6
_MODULUS = 2**62

_Counts = dict[tuple[str, int], int]
"""One file's numbers, by line and column."""


class _Layer(NamedTuple):
    what: str
    instance: str
    """A pattern whose group is the file system. It ends in the mount's id, which a server's entries lack."""
    fields: dict[str, list[tuple[str, int]]]
    """The lines and columns that add up to each field."""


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


class LustreSource:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._root = settings.root
        self._last: dict[str, tuple[int, dict[str, _Counts]]] = {}
        """Each file system's epoch, and the counts of its instances."""

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, LustreReading]]:
        filesystems = guard.attempt("Lustre's mounts", self._list_instances)
        if filesystems is None:
            return
        if not filesystems:
            guard.note(Gap("Lustre", "absent", "no such file system is mounted"))
        self._last = {name: last for name, last in self._last.items() if name in filesystems}
        for name, instances in filesystems.items():
            if not self._settings.excludes(name) and (reading := self._sum_up(guard, name, instances)):
                yield name, reading

    def _list_instances(self) -> dict[str, dict[str, set[str]]]:
        """By file system and layer. There is one for each mount and target."""
        found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for folder in (_SYSFS, _PROC, _DEBUGFS):
            for layer in _LAYERS:
                for instance in _names(self._root / folder / layer):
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
        reading.epoch = last[0] if last and _follows(last[1], files) else secrets.randbits(48)
        self._last[name] = reading.epoch, files
        return reading if files else None

    def _read_layer(self, guard: Guard, name: str, layer: str, instances: set[str]) -> dict[str, _Counts]:
        """All instances or none, since some targets' requests are not the file system's."""
        what, files = _LAYERS[layer].what, {}
        if not instances:
            guard.note(Gap(what, "absent", f"the client has no {layer} statistics", device=name))
        for instance in instances:
            try:
                counts = guard.call(name, what, self._read_stats, layer, instance)
            except (OSError, ValueError) as error:
                guard.note(self._explain(error, what, name))
                return {}
            if counts is None:
                return {}
            files[instance] = counts
        return files

    def _read_stats(self, layer: str, instance: str) -> _Counts:
        try:
            table = file_text(self._root / _PROC / layer / instance / "stats")
        except FileNotFoundError:
            table = file_text(self._root / _DEBUGFS / layer / instance / "stats")
        lines = {columns[0]: columns for columns in map(str.split, table.splitlines()) if columns}
        return {
            (line, column): _number(lines[line], column) if line in lines else 0  # Zero has no line.
            for cells in _LAYERS[layer].fields.values()
            for line, column in cells
        }

    def _explain(self, error: Exception, what: str, name: str) -> Gap:
        if isinstance(error, PermissionError):
            fix = "Run the agent as root, or give it CAP_DAC_READ_SEARCH."
            return Gap(what, "denied", "only root may read Lustre's statistics", fix, name)
        fix = f"Mount debugfs at {(self._root / _DEBUGFS).parent}."
        return gap_from(error, what, name, if_absent=fix)


def _names(folder: Path) -> list[str]:
    try:
        return [entry.name for entry in folder.iterdir()]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []  # Debugfs is closed to users whether or not it holds Lustre.


def _number(columns: list[str], column: int) -> int:
    if column >= len(columns) or (number := parse_count(columns[column])) is None:
        raise ValueError(f"the line {columns[0]} is garbled")
    return number


def _follows(before: dict[str, _Counts], now: dict[str, _Counts]) -> bool:
    """A write clears a file. The others' growth could hide that in the sum."""
    return before.keys() == now.keys() and all(
        count >= before[instance][cell] for instance, counts in now.items() for cell, count in counts.items()
    )
